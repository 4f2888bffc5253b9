"""Reading `X`: arrays, lists, frames and sparse matrices."""

from collections.abc import Callable, Hashable
from dataclasses import astuple, dataclass
from typing import Any, TypeAlias

import jax.numpy as jnp
import narwhals.stable.v2 as nw
import numpy as np
import scipy.sparse
from jax.experimental.sparse import BCOO

from jaxlin._data.categories import Kinds, NewLevels, encode_columns, encode_traced, split_columns
from jaxlin._data.matrix import dense, entries
from jaxlin._data.memory import check_array
from jaxlin._data.numbers import BEYOND_NUMPY, as_array, as_floats, as_narwhals, warn_of_narrowing
from jaxlin._data.sparse import Sparse
from jaxlin._run.program import Program
from jaxlin._run.tracing import is_traced

Names: TypeAlias = tuple[Hashable, ...] | None

_as_dense = Program(dense)


@dataclass(frozen=True)
class Takes:
    """What a model takes besides a dense array of finite numbers.

    Attributes:
        fractions: False for a model of counts.
        new_levels: What becomes of a level that the fit has not seen.
    """

    sparse: bool = False
    missing: bool = False
    text: bool = False
    fractions: bool = True
    new_levels: NewLevels = NewLevels.GAP

    def __and__(self, other: "Takes") -> "Takes":
        return Takes(*map(min, astuple(self), astuple(other)))


NUMBERS = Takes(sparse=True)


def read_features(X: Any, takes: Takes = NUMBERS) -> tuple[Any, Names, Kinds]:
    """`X` as a matrix in the working precision, its columns' names if any, and their kinds."""
    X, names = _open(X, takes)
    return _convert(X, names, takes, None)


def read_new_rows(
    X: Any,
    n_features: int,
    columns: Names = None,
    takes: Takes = NUMBERS,
    kinds: Kinds | None = None,
) -> Any:
    """`X` for a fit that has seen `n_features` columns, named `columns`."""
    X, names = _open(X, takes)
    if names is not None and columns is not None and names != columns:
        missing = [name for name in columns if name not in names]
        extra = [name for name in names if name not in columns]
        faults = [f"lacks {missing[:5]}"] * bool(missing) + [f"adds {extra[:5]}"] * bool(extra)
        raise ValueError(
            f"X does not have the columns of the fit: it "
            f"{' and '.join(faults) or 'has them in another order'}. "
            + ("Add what it lacks." if missing else "Select them with X[list(fitted.columns)].")
        )
    if X.shape[1] != n_features:
        flat = X.shape == (n_features, 1)
        raise ValueError(
            f"X has {X.shape[1]} column(s), but the fit has {n_features}. "
            + (
                "A single row needs shape (1, features): X[[i]], or frame.iloc[[i]]."
                if flat
                else "Pass the columns that it was given."
            )
        )
    return _convert(X, names, takes, kinds or Kinds())[0]


def refuse_entries(X: Any, names: Names, is_bad: Callable[[Any], Any], remedy: str) -> None:
    """Raise at the first of a concrete matrix's stored entries that `is_bad` marks."""
    if is_traced(X) or not (bad := is_bad(values := np.asarray(entries(X)))).any():
        return
    index = tuple(np.argwhere(bad)[0])
    row, column = (X.rows[index], X.columns[index]) if isinstance(X, Sparse) else index
    value = f"{values[index]:g}".replace("nan", "NaN")
    raise ValueError(f"X holds {value} at {_place(names)(row, column)}. {remedy}")


def _open(X: Any, takes: Takes) -> tuple[Any, Names]:
    """A `Sparse`, a narwhals frame or an array, of a matrix's shape."""
    if isinstance(X, Sparse):
        return X, None
    if isinstance(X, BCOO) or scipy.sparse.issparse(X):
        if not takes.text:
            return _read_sparse(X), None
        _check_dense(X.shape)
        X = X.todense()
    if isinstance(frame := as_narwhals(X), nw.DataFrame):
        _check_shape(frame.shape)
        too_wide = [name for name, dtype in frame.schema.items() if dtype in BEYOND_NUMPY]
        if too_wide:
            frame = frame.with_columns(nw.col(*too_wide).cast(nw.Float64))
        return frame, tuple(frame.columns)
    if takes.text and isinstance(frame, nw.Series):
        return frame.to_frame(), None
    given = as_array(X, "X")
    if takes.text and isinstance(X, list | tuple) and not is_traced(given):
        given = np.asarray(X, dtype=object)  # NumPy would give all columns one type
    given = given[:, None] if given.ndim == 1 else given
    _check_shape(given.shape)
    return given, None


def _check_dense(shape: tuple[int, ...]) -> None:
    alternative = (
        "Choose fewer columns, or a model that keeps X sparse: Logistic, MultinomialNB, "
        "BernoulliNB or PoissonNB."
    )
    check_array(shape, "This model makes X dense. That array", alternative, copies=2)


def _convert(X: Any, names: Names, takes: Takes, known: Kinds | None) -> tuple[Any, Names, Kinds]:
    if isinstance(X, Sparse):
        if takes.sparse:
            return X, names, Kinds()
        _check_dense(X.shape)
        return as_array(_as_dense(X), "X"), names, Kinds()
    plain = not isinstance(X, nw.DataFrame) and X.dtype.kind in "iuf" and not (known and known.text)
    if takes.text and not plain and not is_traced(X):
        values, kinds = encode_columns(split_columns(X), _place(names), known, takes.new_levels)
        return values, names, kinds
    if known and known.text and is_traced(X):
        return encode_traced(X, known), names, known
    given = _frame_values(X) if isinstance(X, nw.DataFrame) else X
    values = as_floats(given, "X", _place(names), missing=takes.missing)
    # NumPy widens a mixture of narrow types, which loses nothing on the way back.
    mixture = (
        isinstance(X, nw.DataFrame) and given.dtype == np.float64 and values.dtype != given.dtype
    )
    if not (
        mixture and nw.Float64 not in X.schema.dtypes() and np.array_equal(values, given, True)
    ):
        warn_of_narrowing(given)
    return values, names, Kinds()


def _place(names: Names) -> Callable[[int, int], str]:
    return lambda row, column: (
        f"row {row}, column {int(column) if names is None else names[column]!r}"
    )


def _check_shape(shape: tuple[int, ...]) -> None:
    if len(shape) != 2:
        raise ValueError(f"X must have shape (rows, features), but has shape {shape}.")
    if 0 in shape:
        raise ValueError(f"X has no {'columns' if shape[0] else 'rows'}: its shape is {shape}.")


def _frame_values(frame: nw.DataFrame[Any]) -> np.ndarray:
    for name, dtype in frame.schema.items():
        numeric = dtype.is_numeric() or dtype in (nw.Boolean, nw.Object, nw.Unknown)
        if not numeric and frame.get_column(name).null_count() < len(frame):
            raise TypeError(
                f"Column {name!r} of X holds {dtype}, not numbers. Convert it to numbers or drop "
                "it. If it holds categories, put jl.Encoded around the whole model."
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
