"""Reading `X`: arrays, lists, frames and sparse matrices."""

from collections.abc import Hashable
from typing import Any, TypeAlias

import jax.numpy as jnp
import narwhals.stable.v2 as nw
import numpy as np
import scipy.sparse
from jax.experimental.sparse import BCOO

from jaxlin._data.numbers import as_array, as_floats, as_narwhals, warn_of_narrowing
from jaxlin._data.sparse import Sparse
from jaxlin._data.tracing import is_traced

Names: TypeAlias = tuple[Hashable, ...] | None


def read_features(X: Any) -> tuple[Any, Names]:
    """`X` as a matrix in the working precision, and its columns' names if it is a frame."""
    if isinstance(X, Sparse):
        return X, None
    if isinstance(X, BCOO) or scipy.sparse.issparse(X):
        return _read_sparse(X), None
    frame = as_narwhals(X)
    names = tuple(frame.columns) if isinstance(frame, nw.DataFrame) else None
    if names is None:
        given = as_array(X, "X")
        given = given[:, None] if given.ndim == 1 else given
        _check_shape(given.shape)
    else:
        _check_shape(frame.shape)
        given = _frame_values(frame)

    def place(row: int, column: int) -> str:
        return f"row {row}, column {column if names is None else names[column]!r}"

    values = as_floats(given, "X", place)
    warn_of_narrowing(given)
    return values, names


def read_new_rows(X: Any, n_features: int, columns: Names = None) -> Any:
    """`X` for a fit that has seen `n_features` columns, named `columns`."""
    values, names = read_features(X)
    if names is not None and columns is not None and names != columns:
        missing = [name for name in columns if name not in names]
        extra = [name for name in names if name not in columns]
        faults = [f"lacks {missing[:5]}"] * bool(missing) + [f"adds {extra[:5]}"] * bool(extra)
        raise ValueError(
            f"X does not have the columns of the fit: it "
            f"{' and '.join(faults) or 'has them in another order'}. "
            "Select them with X[list(fitted.columns)]."
        )
    if values.shape[1] != n_features:
        flat = values.shape == (n_features, 1)
        raise ValueError(
            f"X has {values.shape[1]} column(s), but the fit has {n_features}. "
            + (
                "A single row needs shape (1, features): X[[i]], or frame.iloc[[i]]."
                if flat
                else "Pass the columns that it was given."
            )
        )
    return values


def _check_shape(shape: tuple[int, ...]) -> None:
    if len(shape) != 2:
        raise ValueError(f"X must have shape (rows, features), but has shape {shape}.")
    if 0 in shape:
        raise ValueError(f"X has no {'columns' if shape[0] else 'rows'}: its shape is {shape}.")


def _frame_values(frame: nw.DataFrame[Any]) -> np.ndarray:
    for name, dtype in frame.schema.items():
        if not (dtype.is_numeric() or dtype in (nw.Boolean, nw.Object, nw.Unknown)):
            raise TypeError(
                f"Column {name!r} of X holds {dtype}, not numbers. Convert it to numbers or to "
                "indicator columns, or drop it."
            )
    return frame.to_numpy()


def _read_sparse(X: Any) -> Sparse:
    _check_shape(X.shape)
    if isinstance(X, BCOO):
        if X.n_batch or X.n_dense:
            raise ValueError("X is a BCOO with batch or dense axes. Use X.update_layout(...).")
        if is_traced(X):
            X = X if X.unique_indices else X.sum_duplicates(nse=X.nse)
            rows, columns = X.indices.T
            real = (rows < X.shape[0]) & (columns < X.shape[1])
            values = jnp.where(real, X.data.astype(float), 0)
            return Sparse(values, rows, jnp.where(real, columns, X.shape[1]), X.shape)
        real = np.all(np.asarray(X.indices) < X.shape, axis=1)
        X = scipy.sparse.coo_array(
            (np.asarray(X.data)[real], np.asarray(X.indices)[real].T), X.shape
        )
    X = scipy.sparse.csr_array(X, copy=True)
    X.sum_duplicates()
    X = X.tocoo()

    def place(entry: int) -> str:
        return f"row {X.row[entry]}, column {X.col[entry]}"

    values = as_floats(X.data, "X", place)
    warn_of_narrowing(X.data)
    return Sparse(values, X.row.astype(np.int32), X.col.astype(np.int32), X.shape)
