"""Labels, levels and names of groups that were typed in more than one way."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any

from jaxlin._data.status import warn_of
from jaxlin._run.context import holding

SHOWN = 3  # sets of spellings

_verbatim = ContextVar("verbatim", default=False)


def verbatim() -> AbstractContextManager[None]:
    """A block that takes rows as scikit-learn does: text as it is spelt, and no value as odd."""
    return holding(_verbatim, True)


def is_verbatim() -> bool:
    return _verbatim.get()


def merge_spellings(counts: Mapping[Any, int], subject: str) -> dict[Any, Any]:
    """For each value that differs from a commoner one only by blanks around it, that other one.

    This warns of those, and of values that differ only by case, which stay apart.

    Args:
        counts: How often each value occurs. A tie goes to the first.
    """
    if is_verbatim():
        return {}
    merged: dict[Any, Any] = {}
    doubts = []
    for spellings in (alike := _alike(counts, stripped)):
        commonest = max(spellings, key=counts.__getitem__)
        merged |= {each: commonest for each in spellings if each is not commonest}
    if alike:
        doubts.append(
            f"{subject} has spellings that differ only by blanks: {_listed(alike)}. They are "
            f"merged into the commonest, such as {next(iter(merged.values()))!r}."
        )
    if cased := _alike((each for each in counts if each not in merged), _folded):
        doubts.append(
            f"{subject} has spellings that differ only by case: {_listed(cased)}. They stay apart. "
            "If they mean the same, spell them alike."
        )
    warn_of(doubts)
    return merged


def code_finder(levels: Iterable[Any]) -> Callable[[Any], int | None]:
    """Gives a value's place among `levels`: by its exact spelling, or else without its blanks."""
    exact = {level: code for code, level in enumerate(levels)}
    loose: dict[Any, int | None] = {}
    for level, code in () if is_verbatim() else exact.items():
        loose[stripped(level)] = None if stripped(level) in loose else code  # if it is only one
    return lambda value: exact.get(value, loose.get(stripped(value)))


def _alike(values: Iterable[Any], key: Callable[[Any], Any]) -> list[list[Any]]:
    by_key = defaultdict(list)
    for value in values:
        by_key[key(value)].append(value)
    return [spellings for spellings in by_key.values() if len(spellings) > 1]


def _listed(sets: list[list[Any]]) -> str:
    shown = "; ".join(" and ".join(map(repr, spellings)) for spellings in sets[:SHOWN])
    return shown + f"; and {len(sets) - SHOWN} more" * (len(sets) > SHOWN)


def stripped(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(stripped, value))
    return value.strip() if isinstance(value, str | bytes) else value


def _folded(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_folded, value))
    return value.strip().lower() if isinstance(value, str | bytes) else value
