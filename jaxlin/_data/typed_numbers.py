"""Numbers that were read as text, for one cell or for the way in which all were typed."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

WHOLE = r"\d+([.,'\u2019\s]\d{3}|,\d\d(?=,))*"  # perhaps in thousands or lakhs
DIGITS = rf"[-+\u2212]?({WHOLE}([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?"
# With a decimal comma, separators of thousands, a currency, a per cent sign or degrees.
TYPED = re.compile(
    rf"[-+]?[$\u20ac\u00a3\u00a5]?\s*{DIGITS}\s*([%\u2030$\u20ac\u00a3]|\u00b0[CF]?)?"
)
WITH_UNIT = re.compile(rf"{DIGITS}\s*(?!(st|nd|rd|th)$)(?P<unit>[^\W\d][\w/]*)")
LIMIT = re.compile(rf"([<>]=?|[\u2264\u2265])\s*{DIGITS}|{DIGITS}\s*\+")  # such as <0.1 or 4+
MISSING = re.compile(r"[?.*-]+|\u2013|n[./]?[ad]\.?|nan|null|missing|unknown|#.+", re.IGNORECASE)
MANY = 10  # levels, above which numbers are no codes, even if they are all plain or have a unit
NUMBERS_FOR_A_WORD = 3  # above which the words are taken for slips


def first_non_number(values: Iterable[Any]) -> Any:
    """The first text that is no plain number, or `None`."""
    return next((each for each in values if isinstance(each, str) and not _is_plain(each)), None)


def misread_level(levels: Sequence[Any]) -> str | None:
    """If these levels are more likely numbers than categories, the one that shows it best."""
    if not levels or not all(isinstance(level, str) for level in levels):
        return None
    words = [level for level in levels if not TYPED.fullmatch(level.strip())]
    numbers, many = set(levels) - set(words), len(levels) > MANY
    marks = [word for word in words if is_missing_mark(word)]
    if numbers and not words:
        return first_non_number(levels) or (levels[0] if many else None)
    if numbers and marks and (marks == words or len(numbers) >= len(words)):
        return marks[0]
    if numbers and all(LIMIT.fullmatch(word.strip()) for word in words):
        are_codes = not many and all(number.strip().isdigit() for number in numbers)
        return None if are_codes else words[0]
    if len(numbers) > NUMBERS_FOR_A_WORD * len(words):
        return words[0]
    measured = [WITH_UNIT.fullmatch(word.strip()) for word in set(words) - set(marks)]
    units = {found and found["unit"] for found in measured}
    return (marks or words)[0] if many and len(units) == 1 and None not in units else None


def is_missing_mark(text: str) -> bool:
    return MISSING.fullmatch(text.strip()) is not None


def _is_plain(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return text.strip().lower() != "nan"
