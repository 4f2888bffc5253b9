"""The values to try for each setting."""

import itertools
import math
import numbers
from collections.abc import Callable, Iterator, Mapping, Set
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jaxlin._data.numbers import as_array
from jaxlin._data.record import static
from jaxlin._data.settings import Settings
from jaxlin._data.text import show
from jaxlin._run.memory import check_fits
from jaxlin._run.tracing import as_index, is_traced, namespace
from jaxlin.evaluation._choice._paths import Setting, find_setting, with_settings
from jaxlin.evaluation._common._runs import pick
from jaxlin.families import Family

POINT_BYTES = 2000  # of a model, its scores and its status


@dataclass(frozen=True)
class Options(Settings):
    """The axes that cannot be traced: switches, shapes and whole records."""

    values: dict[str, tuple[Any, ...]]

    def pick(self, path: str, index: Any) -> Any:
        """The value at one index, or an array of those at many."""
        values = self.values[path]
        if (place := as_index(index)) is not None:
            return values[place]
        if all(isinstance(value, numbers.Real) for value in values):
            return namespace(index).asarray(values)[index]
        if is_traced(index):
            raise TypeError(f"The choice of {path} is no number. Read it outside jit and vmap.")
        return np.fromiter(values, object)[np.asarray(index)]


@dataclass(frozen=True, repr=False)
class Grid(Settings, Mapping[str, Any]):
    """Maps paths, in sorted order, to their values. Its points are numbered in C order."""

    _numbers: dict[str, Any]
    _options: Options = static()

    def __getitem__(self, path: str) -> Any:
        return (self._numbers | self._options.values)[path]

    def __iter__(self) -> Iterator[str]:
        return iter(sorted([*self._numbers, *self._options.values]))

    def __len__(self) -> int:
        return len(self._numbers) + len(self._options.values)

    def __repr__(self) -> str:
        axes = (f"{path!r}: {_describe(values)}" for path, values in self.items())
        return "{" + ", ".join(axes) + "}"

    @property
    def _shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.values()))

    def _places(self, index: Any) -> dict[str, Any]:
        return dict(zip(self, namespace(index).unravel_index(index, self._shape), strict=True))

    def _numbers_at(self, places: dict[str, Any]) -> dict[str, Any]:
        return {path: pick(values, places[path]) for path, values in self._numbers.items()}

    def _at(self, index: Any) -> dict[str, Any]:
        """The settings at one point."""
        values = self._numbers_at(places := self._places(index))
        if self._options.values and is_traced(index):
            raise TypeError(
                f"{list(self._options.values)} cannot be traced. Read it outside jit and vmap."
            )
        values |= {path: self._options.pick(path, places[path]) for path in self._options.values}
        return {path: values[path] for path in self}

    def _columns(self, of_axis: Callable[[Any], list[Any]]) -> dict[str, list[Any]]:
        """Each axis's value at every point, in the form that `of_axis` gives its values."""
        points = zip(*itertools.product(*map(of_axis, self.values())), strict=True)
        return dict(zip(self, map(list, points), strict=True))

    def _variants(self, model: Any) -> list[Any]:
        """`model` with each combination of the options."""
        options = self._options.values
        return [
            with_settings(model, dict(zip(options, values, strict=True)))
            for values in itertools.product(*options.values())
        ]

    def _check_choice_by(self, metric: Any, model: Any) -> None:
        """Refuse an axis whose values `metric`, which is not the log loss, cannot compare."""
        for path, values in self.items():
            allowed = find_setting(model, path).range
            if allowed is not None and allowed.by_log_loss_only and len(values) > 1:
                raise ValueError(
                    f'Only metric="log_loss" can choose {path}, since the other metrics ignore the '
                    "variance, or change their own scale with it."
                )
        for path, values in self._options.values.items():
            families = [each for value in values for each in _families_in(value)]
            if metric == "deviance" and any(each != families[0] for each in families):
                raise ValueError(
                    f"The values of {path} have different families, whose deviances cannot be "
                    'compared. Pass metric="log_loss" or "squared_error".'
                )

    def _ordered(self, model: Any) -> dict[str, np.ndarray]:
        """The axes that run along a line of numbers. A vector lies at its largest entry."""
        lines = {path: v for path, v in self._numbers.items() if np.ndim(v) == 1}
        for path, vectors in self._numbers.items():
            allowed = find_setting(model, path).range if np.ndim(vectors) == 2 else None
            if allowed and allowed.in_multiples and np.linalg.matrix_rank(vectors) == 1:
                lines[path] = np.max(vectors, axis=1)
        lines |= {path: v for path, v in self._options.values.items() if all(map(_is_number, v))}
        lines = {path: np.asarray(lines[path]) for path in self if path in lines}
        return {path: values for path, values in lines.items() if values.min() < values.max()}

    def _edges(self, model: Any, index: int) -> list[str]:
        """A warning for each axis along which a better value may lie beyond the point."""
        places, doubts = self._places(index), []
        for path, values in self._ordered(model).items():
            allowed, value = find_setting(model, path).range, values[places[path]].item()
            limits = () if allowed is None else (allowed.low, allowed.high)
            if value in (values.min(), values.max()) and value not in limits:
                way = "smaller" if value == values.min() else "larger"
                doubts.append(
                    f"The best {path}, {show(value)}, lies on the edge of the grid. Add "
                    f"{way} values."
                )
        return doubts


def read_grid(model: Any, grid: Any) -> Grid:
    if not isinstance(grid, Mapping):
        raise TypeError(f'grid must map fields to values, as in {{"l2": [0.1, 1]}}, not {grid!r}.')
    if not grid:
        raise ValueError('grid is empty. Name a field and its values, as in {"l2": [0.1, 1]}.')
    arrays, options = {}, {}
    for path in sorted(grid, key=str):
        values = _read_axis(path, grid[path], find_setting(model, path))
        if isinstance(values, tuple):
            options[path] = values
            model = with_settings(model, {path: values[0]})  # later paths may lead into it
        else:
            arrays[path] = values
    count = math.prod(len(values) for values in (arrays | options).values())
    remedy = "Give each field fewer values, or use jl.tune."
    check_fits(POINT_BYTES * count, f"A grid of {count:,} points", remedy)
    return Grid(arrays, Options(options))


def _read_axis(path: str, values: Any, setting: Setting) -> Any:
    """An array if the values can be traced, and otherwise a tuple."""
    name = f"grid[{path!r}]"
    if isinstance(values, str | Set | Mapping) or not np.iterable(values):
        raise TypeError(f"{name} must be a list of values, not {values!r}.")
    if not isinstance(values, np.ndarray | jax.Array) or values.dtype.kind not in "iuf":
        values = list(values)
    if len(values) == 0:
        raise ValueError(f"{name} is empty. Give it at least one value.")
    if not setting.static and (not isinstance(values, list) or all(map(_is_number, values))):
        values = as_array(values, name)
        return values.astype(float) if values.ndim == 1 or values.dtype.kind == "f" else values
    if is_traced(values):
        raise TypeError(
            f"{name} is traced, but holds switches, shapes or records. Pass a concrete list, or "
            "the path of a number."
        )
    return tuple(map(_hashable if setting.static else _as_leaf, values))


def of_one_type(values: Any) -> list[Any]:
    """An axis as a data frame's column must be: all booleans, integers, floats, or else text."""
    plain: list[Any] = [
        v.tolist() if isinstance(v, np.ndarray | np.generic | jax.Array) else v for v in values
    ]
    if all(isinstance(v, bool) for v in plain) or all(type(v) is int for v in plain):
        return plain
    return [float(v) for v in plain] if all(map(_is_number, plain)) else [str(v) for v in plain]


def _families_in(value: Any) -> list[Family]:
    nodes = jax.tree.leaves(value, lambda node: isinstance(node, Family))
    return [node for node in nodes if isinstance(node, Family)]


def _is_number(value: Any) -> bool:
    if isinstance(value, np.ndarray | jax.Array):
        return value.ndim == 0 and value.dtype.kind in "iuf"
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def _hashable(value: Any) -> Any:
    value = value.tolist() if isinstance(value, np.ndarray | np.generic | jax.Array) else value
    return tuple(map(_hashable, value)) if isinstance(value, list) else value


def _as_leaf(value: Any) -> Any:
    numeric = isinstance(value, list | tuple) and all(map(_is_number, value))
    return np.array(value, float) if numeric else value


def _describe(values: Any) -> str:
    if isinstance(values, tuple):
        return repr(list(values))
    return f"<{show(values)}>" if np.ndim(values) == 1 and not is_traced(values) else "<array>"
