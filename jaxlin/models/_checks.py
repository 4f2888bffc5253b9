"""Checks of settings that several models share."""

import math
from dataclasses import dataclass
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from jaxlin._data.inputs import Table
from jaxlin._data.numbers import as_array
from jaxlin._data.tracing import is_traced, namespace


@dataclass(frozen=True)
class Range:
    """The finite values from 0 up to `high`, or above 0 if `positive`."""

    high: float = math.inf
    positive: bool = False

    def holds(self, value: Any) -> Any:
        above = value > 0 if self.positive else value >= 0
        return namespace(value).isfinite(value) & above & (value <= self.high)

    def check(self, name: str, value: Any) -> None:
        """Refuse a concrete number, or array of them, that is out of range."""
        values = as_array(value, name)
        if values.dtype.kind not in "iuf":
            raise TypeError(f"{name} must be a number, not {value!r}.")
        if not is_traced(values) and not (good := self.holds(values)).all():
            place = f"{name}[{np.argmin(good)}]" if values.ndim else name
            raise ValueError(f"{place} is {values.flat[np.argmin(good)]:g}. It must be {self}.")

    def check_scalar(self, name: str, value: Any) -> None:
        self.check(name, value)
        if np.ndim(value):
            raise ValueError(f"{name} must be one number, but has shape {np.shape(value)}.")

    def __str__(self) -> str:
        if self.high < math.inf:
            return f"from 0 to {self.high:g}"
        return "finite and above 0" if self.positive else "finite, and 0 or more"


NOT_NEGATIVE, POSITIVE, FRACTION = Range(), Range(positive=True), Range(high=1)


def check_switches(model: Any, *names: str) -> None:
    for name in names:
        if not isinstance(value := getattr(model, name), bool | np.bool_):
            raise TypeError(f"{name} must be True or False, not {value!r}.")


def is_reordered(setting: Any, names: tuple[Any, ...] | None) -> bool:
    """Whether `setting` is a pandas series, whose index has these names in another order."""
    if names is None or not nw.dependencies.is_pandas_series(setting):
        return False
    return tuple(setting.index) != names and set(setting.index) == set(names)


def refuse_labels(model: Any, table: Table) -> None:
    if table.data.y is not None:
        raise ValueError(f"{type(model).__name__} is a density model of X, and takes no y.")
