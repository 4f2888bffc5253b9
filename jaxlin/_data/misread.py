"""Columns whose type says categories, though they are unlikely to be meant as such."""

import datetime
from typing import Any

import numpy as np

from jaxlin._data.categories import Kinds, Levels
from jaxlin._data.numbers import FROM_DATES, FROM_DURATIONS, is_container
from jaxlin._data.status import warn_of
from jaxlin._data.typed_numbers import misread_level

FEW_LEVELS = 20  # above which a column needs at least two rows for each level, on average
IF_MEANT = "If they are meant as levels, make the column text or categorical."


def refuse_misread(kinds: Kinds, names: tuple[Any, ...], X: Any, n_kept: int) -> None:
    """For a model that would take any column of other things than numbers for categories.

    Args:
        X: In which text has become codes.
        n_kept: Its rows of positive weight.
    """
    for position, levels in kinds.text:
        declared = position in kinds.declared
        if not declared and (level := misread_level(levels)) is not None:
            row = np.argmax(X[:, position] == levels.index(level))
            raise ValueError(
                f"Column {names[position]!r} of X holds numbers as text, and {level!r} at row "
                f"{row}. Convert it to numbers, with None or NaN for a missing value; or to a "
                "categorical type, if they are levels."
            )
        if fault := _fault(levels, n_kept, declared):
            raise ValueError(f"Column {names[position]!r} of X {fault}")


def warn_of_odd_levels(kinds: Kinds, names: tuple[Any, ...]) -> None:
    """Dates, durations and containers, unless their column's type says that they are levels."""
    warn_of(
        [
            f"Column {names[position]!r} of X holds {sort}, and each value becomes a level. "
            f"{remedy} {IF_MEANT}"
            for position, levels in kinds.text
            if position not in kinds.declared
            for sort, remedy in _odd_sort(levels).items()
        ]
    )


def _odd_sort(levels: Levels) -> dict[str, str]:
    """What they are, and what to do about it; or nothing."""
    if any(isinstance(level, datetime.timedelta) for level in levels):
        return {"durations": FROM_DURATIONS}
    if any(isinstance(level, datetime.date) for level in levels):
        return {"dates or times": FROM_DATES}
    # Of the two, only pandas' Period has a timestamp.
    if any(isinstance(level, datetime.time) or hasattr(level, "to_timestamp") for level in levels):
        return {"dates or times": "Convert them to numbers, such as hours or months."}
    return {"containers": "Split it into columns."} if any(map(is_container, levels)) else {}


def _fault(levels: Levels, n_rows: int, declared: bool) -> str | None:
    odd = {} if declared else _odd_sort(levels)
    if len(levels) > max(FEW_LEVELS, n_rows / 2):
        return (
            f"has {len(levels)} levels in {n_rows} rows, such as {levels[0]!r} and {levels[-1]!r}, "
            "like identifiers or dates. Convert it to numbers, or drop it."
            + "".join(f" {remedy}" for remedy in odd.values())
        )
    for sort in odd.keys() - {"dates or times"}:  # a few dates are often batches, and only warn
        return f"holds {sort}. {odd[sort]} {IF_MEANT}"
    if not declared and any(isinstance(level, str) and not level.strip() for level in levels):
        return "holds blank text. Write None for a missing value, or give that level a name."
    return None
