"""Results as a few readable lines, or as a table in a notebook."""

import math
import re
import textwrap
from html import escape
from typing import Any

import numpy as np

from jaxlin._run.tracing import is_traced

MAX_LINES = 40
MAX_ITEMS = 10  # of an array, a list or a dict that is shown whole


def is_printable(result: Any, leaf: Any, ndim: int = 0) -> bool:
    """Whether a result is concrete and not stacked, which that rank of this leaf shows."""
    return not is_traced(result) and getattr(leaf, "ndim", None) == ndim


def show(value: Any) -> str:
    """A number in four digits, an array by its range, and anything else as it prints."""
    if getattr(value, "ndim", 0):
        return f"{np.size(value)} values from {show(np.min(value))} to {show(np.max(value))}"
    value = value.item() if hasattr(value, "item") else value
    if isinstance(value, float):
        return f"{value:.4g}"
    return escaped(brief(value) if isinstance(value, dict | list | tuple) else str(value))


def span(low: float, high: float) -> str:
    """An interval in three digits, or in as many more as tell its ends apart."""
    for digits in range(3, 10):
        if low == high or not abs(high - low) < 10.0 ** (1 - digits) * max(abs(low), abs(high)):
            break
    return f"{low:.{digits}g} to {high:.{digits}g}"


def brief(value: Any) -> str:
    """`repr`, but a long array by its size and range, and a long list or dict by its start."""
    if type(value) in (dict, list, tuple):
        items = list(value.items() if isinstance(value, dict) else value)
        shown = items if len(items) <= MAX_ITEMS else items[:3]
        parts = [
            f"{each[0]!r}: {brief(each[1])}" if isinstance(value, dict) else brief(each)
            for each in shown
        ]
        parts += [f"... and {len(items) - 3} more"] * (shown is not items)
        ends = repr(type(value)())
        return ends[0] + ", ".join(parts) + "," * (ends == "()" and len(items) == 1) + ends[1]
    shape = value.shape if hasattr(value, "ndim") else ()
    if is_traced(value) or math.prod(shape) <= MAX_ITEMS:
        return re.sub(r"\n\s*", " ", repr(value))
    array, size = np.asarray(value), " x ".join(map(str, shape))
    if array.dtype.kind not in "iuf":
        return f"<{size} values>"
    return f"<{size} values from {show(array.min())} to {show(array.max())}>"


def escaped(text: str) -> str:
    """On one line: a newline in a column's name would otherwise print as a row of its own."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def show_settings(values: dict[str, Any]) -> str:
    return ", ".join(f"{name} = {show(value)}" for name, value in values.items())


def tabulate(columns: dict[str, Any]) -> list[str]:
    """Indented lines, the first column flush left and the others flush right."""
    cells = [[title, *map(show, values[:MAX_LINES])] for title, values in columns.items()]
    widths = [max(map(len, column)) for column in cells]
    lines = [
        "  ".join(["", first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]).rstrip()
        for first, *rest in zip(*cells, strict=True)
    ]
    hidden = len(next(iter(columns.values()))) - MAX_LINES
    return lines + [f"  ... and {hidden} more"] * (hidden > 0)


def with_notes(lines: list[str], notes: list[str]) -> str:
    """The lines, and under them the notes as one indented paragraph."""
    wrapped = textwrap.wrap(" ".join(notes), 100, initial_indent="  ", subsequent_indent="  ")
    return "\n".join([*lines, *wrapped])


def as_html(title: str, *tables: dict[str, Any], notes: str = "") -> str:
    """The same for a notebook. All of it is escaped, so that a name stays text."""

    def row(tag: str, values: Any) -> str:
        return "<tr>" + "".join(f"<{tag}>{_inert(show(each))}</{tag}>" for each in values) + "</tr>"

    parts = [f"<p>{_inert(title)}</p>"]
    for columns in tables:
        lines = zip(*(values[:MAX_LINES] for values in columns.values()), strict=True)
        body = "".join(row("td", line) for line in lines)
        parts.append(f"<table><thead>{row('th', columns)}</thead><tbody>{body}</tbody></table>")
        hidden = len(next(iter(columns.values()))) - MAX_LINES
        parts += [f"<p>... and {hidden} more</p>"] * (hidden > 0)
    parts += [f"<p>{_inert(notes)}</p>"] * bool(notes)
    # These classes keep a notebook from reading the text between two dollar signs as a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _inert(text: str) -> str:
    return escape(escaped(text))
