"""Reading `X`: arrays, lists, frames and sparse matrices."""

from collections.abc import Callable
from dataclasses import astuple, dataclass, replace
from typing import Any

import jax.numpy as jnp
import narwhals.stable.v2 as nw
import numpy as np
import scipy.sparse
from jax.experimental.sparse import BCOO

from jaxlin._data.categories import (
    Kinds,
    NewLevels,
    encode_columns,
    encode_traced,
    find_kinds,
    refuse_unhashable,
    split_columns,
)
from jaxlin._data.matrix import dense, entries
from jaxlin._data.memory import check_array
from jaxlin._data.names import Names
from jaxlin._data.numbers import (
    BEYOND_NUMPY,
    FROM_DATES,
    FROM_DURATIONS,
    as_array,
    as_floats,
    as_narwhals,
)
from jaxlin._data.precision import float_dtype
from jaxlin._data.sparse import Sparse
from jaxlin._data.typed_numbers import misread_level
from jaxlin._run.program import Program
from jaxlin._run.tracing import is_traced

_as_dense = Program(dense)


@dataclass(frozen=True)
class Takes:
    """What a model takes besides a dense array of finite numbers.

    Attributes:
        fractions: False for a model of counts.
        no_columns: Whether `X` may have none.
        new_levels: What becomes of a level that the fit has not seen.
        used: The positions of the only columns that the model looks at, or `None` for all.
    """

    sparse: bool = False
    missing: bool = False
    text: bool = False
    fractions: bool = True
    no_columns: bool = False
    new_levels: NewLevels = NewLevels.GAP_WITH_WARNING
    used: tuple[int, ...] | None = None

    def __and__(self, other: "Takes") -> "Takes":
        used = self.used and other.used and (*self.used, *other.used)
        stricter: Any = map(min, astuple(self)[:-1], astuple(other)[:-1])
        return replace(Takes(*stricter), used=used)


NUMBERS = Takes(sparse=True)


def read_features(X: Any, takes: Takes = NUMBERS) -> tuple[Any, Names, Kinds]:
    """`X` as a matrix in the working precision, its columns' names if any, and their kinds."""
    X, names = open_features(X, takes)
    return convert_features(X, names, takes, None)


def refuse_entries(X: Any, names: Names, is_bad: Callable[[Any], Any], remedy: str) -> None:
    """Raise at the first of a concrete matrix's stored entries that `is_bad` marks."""
    if fault := find_entry(X, names, is_bad):
        raise ValueError(f"{fault}. {remedy}")


def find_entry(X: Any, names: Names, is_bad: Callable[[Any], Any]) -> str | None:
    """The value and the place of that entry, in words."""
    if is_traced(X) or not (bad := is_bad(values := np.asarray(entries(X)))).any():
        return None
    index = tuple(np.argwhere(bad)[0])
    row, column = (X.rows[index], X.columns[index]) if isinstance(X, Sparse) else index
    value = f"{values[index]:g}".replace("nan", "NaN")
    return f"X holds {value} at {_place(names)(row, column)}"


def open_features(X: Any, takes: Takes) -> tuple[Any, Names]:
    """A `Sparse`, a narwhals frame or an array, of a matrix's shape."""
    if isinstance(X, Sparse):
        return X, None
    if isinstance(X, BCOO) or scipy.sparse.issparse(X):
        if not takes.text:
            return _read_sparse(X, takes), None
        _check_dense(X.shape)
        X = X.todense()
    if isinstance(frame := as_narwhals(X), nw.DataFrame):
        _check_shape(frame.shape, takes)
        too_wide = [name for name, dtype in frame.schema.items() if dtype in BEYOND_NUMPY]
        if too_wide:
            frame = frame.with_columns(nw.col(*too_wide).cast(nw.Float64))
        return frame, tuple(frame.columns)
    if takes.text and isinstance(frame, nw.Series):
        return frame.to_frame(), None
    given = as_array(X, "X")
    if (
        takes.text
        and isinstance(X, list | tuple)
        and not is_traced(given)
        and given.dtype != object
    ):
        given = np.asarray(X, dtype=object)  # NumPy would give all columns one type
    given = given[:, None] if given.ndim == 1 else given
    _check_shape(given.shape, takes)
    return given, None


def _check_dense(shape: tuple[int, ...]) -> None:
    alternative = (
        "Choose fewer columns, or a model that keeps X sparse: Logistic, GLM, MultinomialNB, "
        "BernoulliNB or PoissonNB."
    )
    check_array(shape, "This model makes X dense. That array", alternative, copies=2)


def convert_features(
    X: Any, names: Names, takes: Takes, known: Kinds | None, kept: Any = slice(None)
) -> tuple[Any, Names, Kinds]:
    """Training rows have no `known` kinds. Their levels are those of the `kept` rows."""
    if isinstance(X, Sparse):
        if takes.sparse:
            return X, names, Kinds()
        _check_dense(X.shape)
        return as_array(_as_dense(X), "X"), names, Kinds()
    subject = None if known else _subject(names)
    plain = not isinstance(X, nw.DataFrame) and X.dtype.kind in "iuf" and not (known and known.text)
    if takes.text and not plain and not is_traced(X):
        refuse_unhashable(columns := split_columns(X), _place(names))
        kinds = known or find_kinds(columns, kept, _subject(names), _place(names))
        new = takes.new_levels
        if known is None:  # a level is then new only in a row of weight 0
            new = NewLevels.FIRST if new == NewLevels.REFUSED else NewLevels.GAP
        values = encode_columns(columns, _place(names), kinds, new, takes.used, subject)
        return values, names, kinds
    if known and known.text and is_traced(X):
        return encode_traced(X, known), names, known
    given = _frame_values(X) if isinstance(X, nw.DataFrame) else X
    values = as_floats(given, "X", _place(names), missing=takes.missing, subject=subject)
    return values, names, Kinds()


def _subject(names: Names) -> Callable[[int], str]:
    return lambda column: f"Column {column if names is None else names[column]!r} of X"


def _place(names: Names) -> Callable[[int, int], str]:
    return lambda row, column: (
        f"row {row}, column {int(column) if names is None else names[column]!r}"
    )


def _check_shape(shape: tuple[int, ...], takes: Takes) -> None:
    if len(shape) != 2:
        raise ValueError(f"X must have shape (rows, features), but has shape {shape}.")
    if shape[0] == 0 or (shape[1] == 0 and not takes.no_columns):
        raise ValueError(f"X has no {'columns' if shape[0] else 'rows'}: its shape is {shape}.")


def _frame_values(frame: nw.DataFrame[Any]) -> np.ndarray:
    for name, dtype in frame.schema.items():
        numeric = dtype.is_numeric() or dtype in (nw.Boolean, nw.Object, nw.Unknown)
        if not numeric and frame.get_column(name).null_count() < len(frame):
            remedy = "If it holds categories, put jl.Encoded around the whole model."
            if dtype in (nw.Duration, nw.Date, nw.Datetime):
                remedy = FROM_DURATIONS if dtype == nw.Duration else FROM_DATES
            elif dtype.is_nested() or dtype == nw.Time:
                remedy = "A cell must be one number."
            cells = frame.get_column(name).to_list() if dtype == nw.String else []
            slip = misread_level([cell for cell in dict.fromkeys(cells) if isinstance(cell, str)])
            row = next((row for row, cell in enumerate(cells) if cell is slip), None)
            where = "" if slip is None else f", with {slip!r} at row {row}"
            raise TypeError(
                f"Column {name!r} of X holds {dtype}, not numbers{where}. Convert it to numbers "
                f"or drop it. {remedy}"
            )
    return frame.to_numpy() if frame.columns else np.zeros(frame.shape, float_dtype())


def _read_sparse(X: Any, takes: Takes) -> Any:
    _check_shape(X.shape, takes)
    if X.shape[1] == 0:
        return np.zeros(X.shape, float_dtype())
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
    return Sparse(values, X.row.astype(np.int32), X.col.astype(np.int32), X.shape)
