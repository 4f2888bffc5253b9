"""Columns of mixed types as one matrix, in which text has become codes."""

import enum
from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from datetime import date, datetime, time
from functools import partial
from typing import Any, TypeAlias

import jax.numpy as jnp
import narwhals.stable.v2 as nw
import numpy as np
from jaxtyping import Array

from jaxlin._data.numbers import as_floats, as_objects, is_missing, is_number
from jaxlin._data.precision import float_dtype
from jaxlin._data.record import Stored
from jaxlin._data.spelling import code_finder, merge_spellings, stripped
from jaxlin._data.status import warn_of

Levels: TypeAlias = tuple[Any, ...]


class NewLevels(enum.IntEnum):
    """What a level becomes that the fit has not seen, from the strictest on."""

    REFUSED = 0
    GAP_WITH_WARNING = 1
    GAP = 2
    FIRST = 3


class OtherLevels(ValueError):
    """The levels of some rows are not those that params were fitted to."""


@dataclass(frozen=True)
class Kinds(Stored):
    """The columns that did not hold numbers, by position.

    Attributes:
        text: Each categorical column, with the values that its codes stand for, in sorted or
            declared order.
        declared: Those of them whose type is categorical.
    """

    text: tuple[tuple[int, Levels], ...] = ()
    booleans: tuple[int, ...] = ()
    declared: tuple[int, ...] = field(default=(), compare=False)

    def has_levels_of(self, other: "Kinds") -> bool:
        """Whether each code stands for an equal value, whichever library holds it."""
        ours, theirs = (
            [(position, [*map(_comparable, levels)]) for position, levels in kinds.text]
            for kinds in (self, other)
        )
        return ours == theirs


@dataclass(frozen=True)
class Column:
    """A column as it was given.

    Attributes:
        declared: Whether its type is categorical, even if it holds numbers.
        order: Its levels, if the type gives them an order.
    """

    values: np.ndarray
    declared: bool
    order: Levels = ()


def split_columns(X: Any) -> list[Column]:
    if not isinstance(X, nw.DataFrame):
        if X.dtype.kind in "mM":  # as Python objects, nanoseconds would be plain integers
            X = X.astype(f"{X.dtype.kind}8[us]").astype(object)
        return [Column(values, False) for values in X.T]
    return [_read_series(series) for series in X.iter_columns()]


def encode_columns(
    columns: list[Column],
    place: Callable[[int, int], str],
    kinds: Kinds,
    new: NewLevels,
    used: tuple[int, ...] | None,
    subject: Callable[[int], str] | None,
) -> np.ndarray:
    """Each level as its code, and each missing cell as NaN.

    Args:
        used: The only columns whose new levels matter, or `None` for all.
        subject: As for `as_floats`.
    """
    levels, encoded = dict(kinds.text), []
    for position, column in enumerate(columns):
        locate = partial(place, column=position)  # type: ignore[call-arg]
        if position in levels:
            encoded.append(
                _codes(
                    column.values,
                    levels[position],
                    locate,
                    new if used is None or position in used else NewLevels.GAP,
                )
            )
        else:
            own = None if subject is None else partial(_of_one, subject, position)
            encoded.append(as_floats(column.values, "X", locate, missing=True, subject=own))
    return np.column_stack(encoded)


def _of_one(subject: Callable[[int], str], position: int, _: int) -> str:
    return subject(position)


def encode_traced(X: Array, known: Kinds) -> Array:
    """`encode_columns` for traced rows, which can hold categories that are numbers."""
    X = X.astype(float)
    for position, levels in known.text:
        if not all(map(is_number, levels)):
            raise TypeError(
                f"X is traced, but column {position} of the fit held text. Pass its codes to "
                "fitted.model.log_proba(fitted.params, X)."
            )
        matches = X[:, position, None] == np.array([[*levels, np.nan]], float_dtype())
        X = X.at[:, position].set(jnp.where(matches.any(axis=1), matches.argmax(axis=1), jnp.nan))
    return X


def refuse_unhashable(columns: list[Column], place: Callable[[int, int], str]) -> None:
    for position, column in enumerate(columns):
        for row, value in enumerate(column.values if column.values.dtype == object else ()):
            if not isinstance(value, Hashable):
                raise TypeError(
                    f"X holds a {type(value).__name__} at {place(row, position)}. A cell must be "
                    "one number or level: split the column, or drop it."
                )


def _read_series(series: Any) -> Column:
    # NumPy would hold integers with gaps as float64, which they were not.
    if series.dtype.is_numeric() and not (series.dtype.is_integer() and series.null_count()):
        return Column(series.to_numpy(), False)
    values = as_objects(series.to_list())
    declared = series.dtype in (nw.Categorical, nw.Enum)
    # Of Polars' two types, only Enum has an order that does not depend on the rows.
    if series.dtype == nw.Enum:
        return Column(values, declared, tuple(series.dtype.categories))
    ordered = str(getattr(series.to_native(), "dtype", "")) == "category"
    return Column(values, declared, tuple(series.cat.get_categories().to_list()) if ordered else ())


def find_kinds(
    columns: list[Column],
    kept: Any,
    subject: Callable[[int], str],
    place: Callable[[int, int], str],
) -> Kinds:
    """From the `kept` rows, unless a column has no value in them."""
    text, booleans = [], []
    for position, column in enumerate(columns):
        if column.values.dtype.kind in "iuf":
            continue
        counts = _count_values(column.values[kept])
        present = list(counts or _count_values(column.values))
        if column.declared or not all(map(is_number, present)):
            try:
                rank = {level: place for place, level in enumerate(column.order)}
                levels = sorted(counts, key=rank.__getitem__ if rank else _comparable)
            except TypeError as error:
                row = next(row for row, value in enumerate(column.values) if _is_text(value))
                raise TypeError(
                    f"X holds {column.values[row]!r} at {place(row, position)}, among values of "
                    "another type. Use one type in a column, and None or NaN for a missing cell."
                ) from error
            merged = merge_spellings({level: counts[level] for level in levels}, subject(position))
            if merged and not rank:  # or a leading blank could change the reference level
                levels.sort(key=lambda level: _comparable(stripped(level)))
            text.append((position, tuple(level for level in levels if level not in merged)))
        elif present and all(isinstance(value, bool | np.bool_) for value in present):
            booleans.append(position)
    declared = tuple(position for position, column in enumerate(columns) if column.declared)
    return Kinds(tuple(text), tuple(booleans), declared)


def _count_values(values: np.ndarray) -> Counter[Any]:
    """How often each occurs that is not missing. Equal dates of two types count as one."""
    counts, first = Counter[Any](), dict[Any, Any]()
    for value, count in Counter(values.tolist()).items():
        if not is_missing(value):
            counts[first.setdefault(_comparable(value), _in_python(value))] += count
    return counts


def _codes(
    values: np.ndarray, levels: Levels, locate: Callable[[int], str], new: NewLevels
) -> np.ndarray:
    find, cells = code_finder(map(_comparable, levels)), values.tolist()
    found = {value: find(_comparable(value)) for value in set(cells)}
    code_of = {value: code for value, code in found.items() if code is not None}
    codes = np.array([code_of.get(value, np.nan) for value in cells], float_dtype())
    unseen = [int(row) for row in np.flatnonzero(np.isnan(codes)) if not is_missing(values[row])]
    # A column that was read in as another type would pass for a column of new levels.
    for row in unseen if levels else ():
        if _sort_of(values[row]) != _sort_of(levels[0]):
            raise TypeError(
                f"X holds {values.item(row)!r} at {locate(row)}, where the fit had values such as "
                f"{levels[0]!r}. Convert the column to the type that it had then."
            )
    if new == NewLevels.FIRST:
        codes[unseen] = 0
    elif unseen and new != NewLevels.GAP:
        fault = (
            f"X holds {values.item(unseen[0])!r} at {locate(unseen[0])}, a level that the fit has "
            f"not seen. It has {list(levels[:10])}."
        )
        if new == NewLevels.REFUSED:
            raise ValueError(fault)
        warn_of([f"{fault} Such a value counts as missing."])
    return codes


def _in_python(value: Any) -> Any:
    """NumPy's dates and durations as Python's, which pandas' and Polars' already are."""
    if isinstance(value, np.datetime64 | np.timedelta64):
        return value.astype(f"{value.dtype.kind}8[us]").item()
    return value


def _comparable(value: Any) -> Any:
    """A date as its midnight: Polars has a type for days, and pandas has none."""
    value = _in_python(value)
    day = isinstance(value, date) and not isinstance(value, datetime)
    return datetime.combine(value, time()) if day else value


def _is_text(value: Any) -> bool:
    return not (is_number(value) or is_missing(value))


def _sort_of(value: Any) -> tuple[bool, ...]:
    value = _comparable(value)
    zoned = getattr(value, "tzinfo", None) is not None  # no such time equals one without a zone
    return is_number(value), isinstance(value, str), isinstance(value, datetime), zoned
