"""Reading and checking the data arguments that every verb takes."""

import enum
import itertools
from dataclasses import dataclass
from typing import Any

import jax
import narwhals.stable.v2 as nw
import numpy as np

from jaxlin._data.categories import Kinds
from jaxlin._data.constant import without_float32_rounding
from jaxlin._data.data import Data
from jaxlin._data.features import Takes, convert_features, open_features
from jaxlin._data.labels import (
    Labels,
    declared_order,
    encode,
    encode_classes,
    encode_levels,
    warn_of_amounts,
)
from jaxlin._data.lineage import Lineage
from jaxlin._data.names import Names, column_names
from jaxlin._data.numbers import as_array, as_floats, as_narwhals, as_vector
from jaxlin._data.precision import float_dtype
from jaxlin._data.survival import read_censored, refuse_censored
from jaxlin._data.typed_numbers import misread_level
from jaxlin._run.tracing import is_traced, surely


class Response(enum.Enum):
    """What a model takes as `y`."""

    LABELS = "class labels"
    NUMBERS = "one number for each row"
    OPTIONAL = "numbers, labels or nothing"
    ARRAYS = "a number, or an array of numbers, for each row"
    ORDERED = "ordered levels"
    CENSORED = "a time and an event for each row"


NEEDS = {
    Response.LABELS: "A classifier needs a label for each row.",
    Response.NUMBERS: "This model needs a number for each row.",
    Response.ARRAYS: "A model with a method named predict needs a number for each row.",
    Response.ORDERED: "This model needs a level for each row.",
    Response.CENSORED: "This model needs a time and an event for each row.",
}


@dataclass(frozen=True)
class Table:
    """Checked data, with the names that results give back.

    Attributes:
        made: For the features of a wrapper, how they come from the user's `X`.
    """

    data: Data
    labels: Labels | None
    columns: Names
    kinds: Kinds
    groups: Labels | None = None
    made: Lineage | None = None

    @property
    def lineage(self) -> Lineage:
        return self.made or Lineage(column_names(self.columns, self.data.X.shape[1]))

    @property
    def kept(self) -> np.ndarray:
        """Marks the rows of positive weight, or all if the weights are traced."""
        return _kept(self.data.weights)


def _kept(weights: Any) -> np.ndarray:
    return np.ones(len(weights), bool) if is_traced(weights) else np.asarray(weights) > 0


def read_table(
    X: Any,
    y: Any,
    *,
    response: Response,
    takes: Takes,
    weights: Any = None,
    groups: Any = None,
    offset: Any = None,
    n_classes: int | None = None,
    n_groups: int | None = None,
) -> Table:
    """Concrete arguments are checked here, and stay on the host."""
    opened, columns = open_features(X, takes)
    n_rows = opened.shape[0]
    kept = _kept(row_weights := read_weights(weights, n_rows))
    values, columns, kinds = convert_features(opened, columns, takes, None, kept)
    codes, labels = read_response(y, n_rows, n_classes, response)
    if labels is not None and n_classes is None and response is not Response.ORDERED:
        warn_of_amounts(y, codes, labels)
    values = without_float32_rounding(values, _float32_columns(X), kept)
    group_codes = names = None
    if groups is not None:
        group_codes, names = encode(
            as_vector(groups, "groups", n_rows, tuples=True), "groups", n_groups, "n_groups"
        )
        n_groups = len(names.values)
    elif n_groups is not None:
        raise ValueError("n_groups is given without groups. Pass both, or neither.")
    check_same_order(X=X, y=y, weights=weights, groups=groups, offset=offset)
    data = Data(
        X=values,
        y=codes,
        weights=row_weights,
        groups=group_codes,
        offset=read_offset(offset, n_rows, training=True),
        n_classes=None if labels is None else len(labels.values),
        n_groups=n_groups,
    )
    return Table(data, labels, columns, kinds, names)


def check_two_classes(table: Table) -> None:
    """Refuse to fit a single class, also when weights of 0 remove the others."""
    data = table.data
    if table.labels is None or is_traced(data.y, data.weights):
        return
    if (kept := data.y[data.weights > 0]).min() == kept.max():
        raise ValueError(
            f"y has a single class, {table.labels.values[kept[0]]!r}, among the rows of positive "
            "weight. At least two are needed."
        )


def _float32_columns(X: Any) -> Any:
    """A mark for each column, or one for all."""
    if isinstance(frame := as_narwhals(X), nw.DataFrame):
        return np.array([dtype == nw.Float32 for dtype in frame.schema.dtypes()])
    first = X[0] if isinstance(X, list | tuple) else X
    return np.array(isinstance(first, np.ndarray | jax.Array) and first.dtype == np.float32)


def read_response(
    y: Any, n_rows: int, n_classes: int | None, response: Response
) -> tuple[Any, Labels | None]:
    classifier = response is Response.LABELS
    if y is None:
        if response is Response.OPTIONAL:
            return None, None
        raise ValueError(f"y is missing. {NEEDS[response]}")
    numeric = response in (Response.NUMBERS, Response.ARRAYS, Response.CENSORED)
    if numeric and n_classes is not None:
        raise ValueError("n_classes is given, but this model's y is a number. Leave it out.")
    if response is Response.CENSORED:
        return read_censored(y, n_rows), None
    if response is not Response.ARRAYS:
        refuse_censored(y)
    if response is Response.ORDERED:
        return encode_levels(as_vector(y, "y", n_rows), n_classes, declared_order(y))
    if response is Response.ARRAYS and _as_table(y).shape[1:] not in ((), (1,)):
        return _read_arrays(_as_table(y), n_rows), None
    given, y = y, as_vector(y, "y", n_rows)
    text = y.dtype.kind in "US" or (y.dtype == object and any(isinstance(v, str) for v in y))
    if response is Response.NUMBERS or (response is Response.ARRAYS and text):
        return _read_amounts(y), None
    if classifier or n_classes is not None or text:
        codes, labels = encode_classes(y, n_classes, declared_order(given))
        if text and not classifier and n_classes is None and misread_level(labels.values):
            _read_amounts(y)  # which names the cell
        return codes, labels
    # Whole numbers stay integers, so that they can index, unless int32 would wrap them.
    if y.dtype.kind in "biu" and (is_traced(y) or np.array_equal(y.astype(np.int32), y)):
        return y.astype(int), None
    return as_floats(y, "y", subject="y".format), None


def _read_amounts(y: Any) -> Any:
    try:
        return as_floats(y, "y", subject="y".format)
    except TypeError as error:
        raise TypeError(f"{error} For class labels, use a classifier such as Logistic.") from None


def _as_table(y: Any) -> Any:
    frame = as_narwhals(y)
    return as_array(frame.to_numpy() if isinstance(frame, nw.DataFrame) else y, "y")


def _read_arrays(values: Any, n_rows: int) -> Any:
    if len(values) != n_rows:
        raise ValueError(f"y has {len(values)} rows, but X has {n_rows}. They must be equal.")
    return as_floats(
        values, "y", lambda row, *rest: f"row {row}, place {list(rest)}", subject="y".format
    )


def read_offset(offset: Any, n_rows: int, name: str = "offset", *, training: bool = False) -> Any:
    if offset is None:
        return None
    values = as_vector(offset, name, n_rows)
    if values.dtype.kind == "f" and surely(np.isneginf, values):
        rows = np.flatnonzero(np.isneginf(values))
        raise ValueError(
            f"{name} is minus infinity at row {rows[0]}, and in {len(rows)} row(s) in all, as the "
            "log of a zero exposure is. Such a row can have no events, and says nothing of the "
            "rate: drop it, as in X[exposure > 0]."
        )
    return as_floats(values, name, subject=name.format if training else None)


def read_weights(weights: Any, n_rows: int) -> Any:
    if weights is None:
        return np.ones(n_rows, float_dtype())
    weights = as_floats(as_vector(weights, "weights", n_rows), "weights")
    if is_traced(weights):
        return weights
    if (weights < 0).any():
        row = np.argmax(weights < 0)
        raise ValueError(f"weights is negative at row {row}: {weights[row]:g}. Use 0 or more.")
    if not weights.any():
        raise ValueError("weights are all zero. At least one must be positive.")
    return weights


def check_same_order(**arguments: Any) -> None:
    """Rows are matched by position, so refuse pandas indexes that would match them otherwise."""
    for fault in other_orders(**arguments):
        raise ValueError(fault)


def other_orders(**arguments: Any) -> list[str]:
    """A line for each such index."""
    indexes = {
        name: value.index
        for name, value in arguments.items()
        if hasattr(value, "index")
        if nw.dependencies.is_pandas_dataframe(value) or nw.dependencies.is_pandas_series(value)
    }
    pairs = itertools.combinations(indexes.items(), 2)
    faults = [_index_fault(*first, *second) for first, second in pairs]
    return [fault for fault in faults if fault is not None]


def _index_fault(first: str, reference: Any, name: str, index: Any) -> str | None:
    """Indexes that share no label say nothing of each other, and lengths have their own check."""
    if len(index) != len(reference) or index.equals(reference):
        return None
    ours, theirs = set(index), set(reference)
    if ours.isdisjoint(theirs) or list(index) == list(reference):
        return None
    in_line = f"rows are matched by position. If they already line up, pass {name}.to_numpy()."
    if ours == theirs:
        return (
            f"{name} has the index of {first} in another order, and {in_line} To match them by "
            f"index, pass {name}.loc[{first}.index]."
        )
    row, (own, other) = next(
        (row, pair)
        for row, pair in enumerate(zip(index, reference, strict=True))
        if pair[0] != pair[1]
    )
    return (
        f"{name} and {first} have different indexes, {own!r} and {other!r} at row {row}, and "
        f"{in_line} To keep the rows that both have, use "
        f"{first}.align({name}, join='inner', axis=0)."
    )
