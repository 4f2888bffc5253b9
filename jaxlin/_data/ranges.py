"""The values that a setting or a response may take."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from jaxlin._data.numbers import as_array
from jaxlin._data.text import brief
from jaxlin._run.tracing import namespace, surely


@dataclass(frozen=True)
class Range:
    """The finite values from `low` to `high`, without `low` itself if `strict`.

    Attributes:
        simpler: The values that give the less flexible model, if that is known.
        by_log_loss_only: Whether the other metrics cannot choose among its values.
    """

    low: float = 0
    high: float = math.inf
    strict: bool = False
    simpler: Literal["larger", "smaller"] | None = "larger"
    by_log_loss_only: bool = False

    def holds(self, value: Any) -> Any:
        above = value > self.low if self.strict else value >= self.low
        return namespace(value).isfinite(value) & above & (value <= self.high)

    def check(self, name: str, value: Any) -> None:
        """Refuse a concrete number, or array of them, that is out of range."""
        if isinstance(value, float) and self.low < value < self.high:
            return  # a sweep asks this at every point
        values = as_array(value, name)
        if values.dtype.kind not in "iuf":
            raise TypeError(f"{name} must be a number, not {brief(value)}.")
        if surely(lambda values: ~self.holds(values), values):
            good = self.holds(values)
            place = f"{name}[{np.argmin(good)}]" if values.ndim else name
            raise ValueError(f"{place} is {values.flat[np.argmin(good)]:g}. It must be {self}.")

    def check_scalar(self, name: str, value: Any) -> None:
        self.check(name, value)
        if np.ndim(value):
            raise ValueError(f"{name} must be one number, but has shape {np.shape(value)}.")

    def __str__(self) -> str:
        if self.high < math.inf:
            return f"from {self.low:g} to {self.high:g}"
        return (
            f"finite and above {self.low:g}" if self.strict else f"finite, and {self.low:g} or more"
        )


@dataclass(frozen=True)
class Support:
    """The responses that a family takes.

    Attributes:
        fault: Says which those are, and what to do about others.
        whole: Whether they are counts.
        shares: Whether they are shares of the rows' weights, which then belong to the response.
    """

    range: Range
    fault: str
    whole: bool = False
    shares: bool = False

    def holds(self, y: Any) -> Any:
        inside = self.range.holds(y)
        return inside & (namespace(y).floor(y) == y) if self.whole else inside

    def check(self, y: Any) -> None:
        if surely(lambda y: ~self.holds(y), y):
            row = np.argmin(self.holds(y))
            raise ValueError(f"y is {str(y[row]).removesuffix('.0')} at row {row}. {self.fault}")


NOT_NEGATIVE, POSITIVE, FRACTION = Range(), Range(strict=True), Range(high=1)
REAL = Range(low=-math.inf, simpler=None)
