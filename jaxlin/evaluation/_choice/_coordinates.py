"""Settings as one unconstrained vector: logarithms, or log odds where there are two limits."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxlin._data.ranges import POSITIVE, Range
from jaxlin._data.text import brief
from jaxlin._run.tracing import namespace
from jaxlin.evaluation._choice._paths import Setting, find_setting
from jaxlin.evaluation._choice._tuned import Tuned


@dataclass(frozen=True)
class Coordinate:
    path: str
    shape: tuple[int, ...]
    low: float
    high: float

    @property
    def is_free(self) -> bool:
        return math.isinf(self.low) and math.isinf(self.high)

    def value(self, place: Any) -> Any:
        if self.is_free:
            return place
        if math.isinf(self.high):
            return self.low + namespace(place).exp(place)
        if math.isinf(self.low):
            return self.high - namespace(place).exp(place)
        xp = namespace(place)
        share = xp.exp(-xp.logaddexp(0, -place))  # the sigmoid
        return self.low + (self.high - self.low) * share

    def place(self, value: np.ndarray) -> np.ndarray:
        """The inverse of `value`. A value that is not inside the limits gets place 0."""
        if self.is_free:
            return value
        gaps = [gap for gap in (value - self.low, self.high - value) if np.isfinite(gap).all()]
        inside = np.min(gaps, axis=0) > 0
        first, *second = np.log(np.where(inside, gaps, 1))
        return first - sum(second)


@dataclass(frozen=True)
class Coordinates:
    coordinates: tuple[Coordinate, ...]

    @property
    def paths(self) -> tuple[str, ...]:
        return tuple(coordinate.path for coordinate in self.coordinates)

    def settings(self, place: Any) -> dict[str, Any]:
        return {
            coordinate.path: coordinate.value(place[np.flatnonzero(own)]).reshape(coordinate.shape)
            for coordinate, own in zip(self.coordinates, self._entries(), strict=True)
        }

    def scans(self) -> list[np.ndarray]:
        """The directions that multiply all entries of one setting. A free one has no such scale."""
        return [
            own
            for coordinate, own in zip(self.coordinates, self._entries(), strict=True)
            if not coordinate.is_free
        ]

    def _entries(self) -> np.ndarray:
        return np.repeat(
            np.eye(len(self.coordinates)), [math.prod(d.shape) for d in self.coordinates], axis=1
        )


def read_coordinates(model: Any, over: Any) -> tuple[Coordinates, np.ndarray]:
    """Also the place that the model's settings have now."""
    paths = [over] if isinstance(over, str) else over
    if not np.iterable(paths) or not (paths := list(dict.fromkeys(paths))):
        raise ValueError(f'over must name at least one field, as in over="l2", not {over!r}.')
    coordinates, places = [], []
    for path in paths:
        setting = find_setting(model, path)
        value = _read_value(path, setting)
        limits = over[path] if isinstance(over, Mapping) else None
        coordinates.append(
            Coordinate(path, value.shape, *_read_limits(path, setting, value, limits))
        )
        places.append(coordinates[-1].place(value.ravel()))
    return Coordinates(tuple(coordinates)), np.concatenate(places)


def _read_value(path: str, setting: Setting) -> np.ndarray:
    if any(isinstance(owner, Tuned) for owner in setting.within):
        raise ValueError(
            f"{path} lies within Tuned, which chooses for itself. Tune the model within."
        )
    if setting.static or (value := np.asarray(setting.value)).dtype.kind not in "iuf":
        raise ValueError(
            f"{path} is {brief(setting.value)}, which has no gradient. Name a real-valued "
            "field, or use sweep."
        )
    return value.astype(float)


def _read_limits(path: str, setting: Setting, value: Any, limits: Any) -> tuple[float, float]:
    allowed = setting.range
    if limits is not None:
        if np.shape(limits) != (2,) or not limits[0] < limits[1]:
            raise ValueError(f"over[{path!r}] must be limits (low, high), not {limits!r}.")
        allowed = allowed or Range(low=-math.inf)
        low, high = max(float(limits[0]), allowed.low), min(float(limits[1]), allowed.high)
        if not low < high:
            raise ValueError(f"over[{path!r}] is {limits!r}, but {path} must be {allowed}.")
        return low, high
    if allowed is None and (setting.is_built_in or not POSITIVE.holds(value).all()):
        raise ValueError(
            f"The range of {path} is not known. Give its limits, as in over={{{path!r}: (0, "
            "np.inf)}, or use sweep."
        )
    return (allowed or POSITIVE).low, (allowed or POSITIVE).high
