"""Columns whose type says categories, though they are unlikely to be meant as such."""

import re
from typing import Any

from jaxlin._data.categories import Kinds, Levels

FEW_LEVELS = 20  # above which a column needs at least two rows for each level, on average
NUMBER = re.compile(r"\s*[-+]?[\d.,]+([eE][-+]?\d+)?\s*")


def refuse_misread(kinds: Kinds, names: tuple[Any, ...], n_rows: int) -> None:
    for position, levels in kinds.text:
        if fault := _fault(levels, n_rows, position in kinds.declared):
            raise ValueError(f"Column {names[position]!r} of X {fault}")


def _fault(levels: Levels, n_rows: int, declared: bool) -> str | None:
    words = [level for level in levels if not (isinstance(level, str) and NUMBER.fullmatch(level))]
    if not declared and len(levels) > FEW_LEVELS / 2 and len(words) < len(levels) / 4:
        return (
            f"holds numbers as text{f', and also {words[:5]}' * bool(words)}. Convert it to "
            "numbers, or to a categorical type if they are codes."
        )
    if len(levels) > max(FEW_LEVELS, n_rows / 2):
        return (
            f"has {len(levels)} levels in {n_rows} rows, such as {levels[0]!r} and {levels[-1]!r}, "
            "like identifiers or dates. Convert it to numbers, or drop it."
        )
    if not declared and any(isinstance(level, str) and not level.strip() for level in levels):
        return "holds blank text. Write None for a gap, or give that level a name."
    return None
