"""From labels and group names to codes, and back."""

import datetime
import numbers
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import narwhals.stable.v2 as nw
import numpy as np
from jaxtyping import Array, Int

from jaxlin._data.numbers import (
    as_narwhals,
    as_objects,
    has_rounded_integers,
    is_container,
    is_missing,
    is_number,
)
from jaxlin._data.record import Stored
from jaxlin._data.spelling import is_verbatim, merge_spellings, stripped
from jaxlin._data.status import warn_of
from jaxlin._data.typed_numbers import is_missing_mark, misread_level
from jaxlin._run.tracing import is_traced

MANY_CLASSES, FEW_ROWS = 20, 5
MOST_LEVELS = 200  # of an ordered y. Each is an unknown, and a column of every prediction


@dataclass(frozen=True)
class Labels(Stored):
    """The labels, in their codes' order. Hashable, so that a result carries them through `jit`."""

    values: tuple[Any, ...]
    dtype: str

    @classmethod
    def of(cls, values: np.ndarray) -> "Labels":
        return cls(tuple(values.tolist()), values.dtype.str)

    @property
    def array(self) -> np.ndarray:
        objects = np.dtype(self.dtype) == object
        return as_objects(self.values) if objects else np.array(self.values, dtype=self.dtype)

    def decode(self, codes: Int[Array, "..."]) -> Any:
        if not is_traced(codes):
            return self.array[np.asarray(codes)]
        if self.array.dtype.kind not in "biuf":
            raise TypeError(
                "Traced predictions cannot be text. Take log_proba's argmax, and look it up in "
                "`classes` outside jit, vmap and grad."
            )
        return jnp.asarray(self.array)[codes]


def encode(values: Any, name: str, count: int | None, count_name: str) -> tuple[Any, Labels]:
    """Codes from 0 in sorted order, and the value that each stands for.

    Args:
        values: A vector of anything sortable, or of codes if it is traced.
        name: The argument's name, for messages.
        count: The number of codes, if the user gave it. Not all of them need occur.
        count_name: That argument's name.
    """
    if count is not None and (not isinstance(count, numbers.Integral) or count < 1):
        raise ValueError(f"{count_name} must be a positive Python integer, not {count!r}.")
    if is_traced(values):
        if count is None:
            raise ValueError(f"{name} is traced, so it must be codes from 0: pass {count_name}.")
        codes = values.astype(np.int32)
        whole = codes.astype(values.dtype) == values
        return jnp.where(whole, codes, -1), Labels.of(np.arange(count))
    distinct, codes = _merged(*_sort(values, name), name)
    if count is None or count == len(distinct):
        return codes.astype(np.int32), Labels.of(distinct)
    if distinct.dtype.kind not in "biuf" or not np.isin(distinct, np.arange(count)).all():
        raise ValueError(
            f"{count_name} is {count}, but {name} has {len(distinct)} distinct values, which are "
            f"not all codes from 0 to {count - 1}. Leave {count_name} out."
        )
    return distinct[codes].astype(np.int32), Labels.of(np.arange(count))


def encode_classes(y: Any, n_classes: int | None, order: Sequence[Any] = ()) -> tuple[Any, Labels]:
    """`encode`, refusing what cannot be class labels. They follow an `order` that has them all."""
    codes, labels = _encode_in_order(y, n_classes, order)
    classes = labels.array
    if (
        classes.dtype.kind == "f"
        and not (whole := np.isfinite(classes) & (classes == np.trunc(classes))).all()
    ):
        row = np.argmin(whole[codes])
        raise ValueError(
            f"y holds continuous values, such as {classes[codes[row]]:g} at row {row}. Class "
            "labels must be whole numbers, booleans or text. For amounts, use jl.GLM."
        )
    if n_classes is None and len(classes) == len(codes) > MANY_CLASSES:
        raise ValueError(
            f"Each of the {len(codes)} rows of y has a different label, like a continuous value "
            "or an identifier. Pass class labels, or n_classes if these are."
        )
    if len(classes) < 2:
        raise ValueError(f"y has a single class, {labels.values[0]!r}. At least two are needed.")
    return codes, labels


def encode_levels(y: Any, n_classes: int | None, order: Sequence[Any]) -> tuple[Any, Labels]:
    """`encode`, for labels that have an order: the declared one, or that of numbers."""
    codes, labels = _encode_in_order(y, n_classes, order)
    levels = labels.values
    if not order and not all(is_number(level) and np.isfinite(float(level)) for level in levels):
        level = next(each for each in levels if not (is_number(each) and np.isfinite(float(each))))
        level = misread_level(levels) or level
        raise TypeError(
            f"y holds {level!r} at row {np.argmax(codes == levels.index(level))}, which has no "
            "order. Pass finite numbers, or declare the levels from the lowest up, as in "
            "pd.Categorical(y, ['low', 'mid', 'high'], ordered=True) or with a Polars Enum."
        )
    if not 2 <= len(levels) <= MOST_LEVELS:
        raise ValueError(
            f"y has {len(levels)} level(s), and an ordered outcome takes 2 to {MOST_LEVELS}."
            + " Round it, or for amounts use jl.GLM." * (len(levels) > 1)
        )
    return codes, labels


def _encode_in_order(y: Any, n_classes: int | None, order: Sequence[Any]) -> tuple[Any, Labels]:
    codes, labels = encode(y, "y", n_classes, "n_classes")
    places = {label: place for place, label in enumerate(order)}
    if not places or not all(label in places for label in labels.values):
        return codes, labels
    ranked = np.argsort([places[label] for label in labels.values])
    return np.argsort(ranked).astype(np.int32)[codes], Labels.of(labels.array[ranked])


def are_amounts(labels: Labels, n_rows: int) -> bool:
    """Whether these are finite numbers that cannot be class labels."""
    if not all(map(is_number, labels.values)):
        return False
    values = np.array(labels.values, float)
    continuous = np.any(values != np.trunc(values)) or len(values) == n_rows > MANY_CLASSES
    return bool(continuous and np.isfinite(values).all())


def warn_of_amounts(y: Any, codes: np.ndarray, labels: Labels) -> None:
    """Of classes that are more likely counts or measurements, or a mark for a missing label."""
    slip = misread_level(labels.values)
    if slip is not None and is_missing_mark(slip) and not (is_verbatim() or _is_categorical(y)):
        row = np.argmax(codes == labels.values.index(slip))
        warn_of(
            [
                f"y holds {slip!r} at row {row}, among numbers, and that is taken as a class. If "
                "it marks a missing label, drop those rows. If it is meant, make y categorical."
            ]
        )
    if len(labels.values) <= MANY_CLASSES:
        return
    counts, first = np.bincount(codes), labels.values[0]
    amounts = is_number(first) or isinstance(first, datetime.date | datetime.timedelta)
    # Classes of one size were made so by design.
    sparse = np.ptp(counts) > 0 and (counts.min() == 1 or counts.mean() < FEW_ROWS)
    if amounts and sparse and not _is_categorical(y):
        warn_of(
            [
                f"y has {len(counts)} distinct values in {len(codes)} rows, and looks like a "
                "number rather than a label. Each value is taken as a class, in no order. If that "
                "is meant, make y text or categorical. For counts or amounts, use jl.GLM."
            ]
        )


def _dtype(y: Any) -> Any:
    """That of narwhals, for a series or a single column."""
    column = as_narwhals(y)
    return (
        column.schema.dtypes()[0]
        if isinstance(column, nw.DataFrame)
        else getattr(column, "dtype", None)
    )


def _is_categorical(y: Any) -> bool:
    dtype = _dtype(y)
    return isinstance(dtype, nw.Categorical) or hasattr(dtype, "categories")


def declared_order(y: Any) -> list[Any]:
    """The levels of an ordered categorical. scikit-learn's estimators sort them like any labels."""
    if is_verbatim() or isinstance(y, np.ndarray | list):
        return []
    column = as_narwhals(y)
    if isinstance(column, nw.DataFrame) and column.shape[1] == 1:
        column = column.get_column(column.columns[0])
    if isinstance(column, nw.Series):
        if isinstance(column.dtype, nw.Enum):
            return list(column.dtype.categories)
        # A Categorical of Polars has no order of its own.
        ordered = not column.implementation.is_polars() and nw.is_ordered_categorical(column)
        return column.cat.get_categories().to_list() if ordered else []
    dtype: Any = getattr(y, "dtype", None)  # of a bare pandas Categorical
    return list(dtype.categories) if getattr(dtype, "ordered", False) else []


def _sort(values: np.ndarray, name: str) -> tuple[np.ndarray, np.ndarray]:
    objects = values.dtype == object
    missing = np.array(list(map(_has_gap, values))) if objects else values != values
    if missing.any():
        raise ValueError(
            f"{name} has a missing value (None or NaN) at row {np.argmax(missing)}. "
            "Fill it in or drop the row."
        )
    try:
        distinct, codes = np.unique(values, return_inverse=True)
    except (TypeError, ValueError) as error:
        kinds = sorted({type(value).__name__ for value in values})
        raise TypeError(f"{name} cannot be sorted: it holds {kinds}. Use one type.") from error
    if objects and not any(map(is_container, distinct)):
        plain = np.array(distinct.tolist())
        exact = not has_rounded_integers(plain) or all(isinstance(v, float) for v in distinct)
        distinct = plain if exact else distinct
    return distinct, codes


def _merged(distinct: np.ndarray, codes: np.ndarray, name: str) -> tuple[np.ndarray, np.ndarray]:
    """With one spelling of each text."""
    if distinct.dtype.kind not in "OSU" or not all(isinstance(v, Hashable) for v in distinct):
        return distinct, codes
    places = {value: place for place, value in enumerate(distinct.tolist())}
    if not (merged := merge_spellings(dict(zip(places, np.bincount(codes), strict=True)), name)):
        return distinct, codes
    # In the order of the clean labels, or a leading blank could change which class is the event.
    kept = sorted((value for value in places if value not in merged), key=stripped)
    code_of = {value: code for code, value in enumerate(kept)}
    renumbered = np.array([code_of[merged.get(value, value)] for value in places])
    return distinct[[places[value] for value in kept]], renumbered[codes]


def _has_gap(name: Any) -> bool:
    return any(map(_has_gap, name)) if isinstance(name, tuple) else is_missing(name)
