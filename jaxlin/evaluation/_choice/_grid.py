"""The values to try for each setting."""

import itertools
import math
import numbers
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Set
from dataclasses import dataclass
from typing import Any, TypeAlias

import jax
import numpy as np

from jaxlin._data.numbers import as_array
from jaxlin._data.record import added, static
from jaxlin._data.settings import Settings
from jaxlin._data.text import brief, show
from jaxlin._run.memory import check_fits
from jaxlin._run.tracing import as_index, is_traced, namespace
from jaxlin.evaluation._choice._paths import Setting, find_setting, with_settings
from jaxlin.evaluation._common._runs import pick
from jaxlin.families import Family

Axis: TypeAlias = str | tuple[str, ...]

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
class Grid(Settings, Mapping[Axis, Any]):
    """Maps axes, in sorted order, to their values. Its points are numbered in C order.

    An axis is a path, or a tuple of paths that move together. Each path keeps its own values.
    """

    _numbers: dict[str, Any]
    _options: Options = static()
    _together: tuple[tuple[str, ...], ...] = added((), since=3, static=True)

    def __getitem__(self, axis: Axis) -> Any:
        if axis not in self._axes:
            raise KeyError(axis)
        parts = [self._by_path[path] for path in paths_of(axis)]
        if isinstance(axis, str):
            return parts[0]
        if all(path in self._numbers and np.ndim(self._numbers[path]) == 1 for path in axis):
            return namespace(parts).stack(parts, axis=1)
        return tuple(zip(*parts, strict=True))

    def __iter__(self) -> Iterator[Axis]:
        return iter(self._axes)

    def __len__(self) -> int:
        return len(self._axes)

    def __repr__(self) -> str:
        axes = (f"{axis!r}: {self._describe(axis)}" for axis in self)
        return "{" + ", ".join(axes) + "}"

    def _describe(self, axis: Axis) -> str:
        parts = [_describe(self._by_path[path]) for path in paths_of(axis)]
        return " with ".join(parts)

    @property
    def _by_path(self) -> dict[str, Any]:
        return dict(sorted((self._numbers | self._options.values).items()))

    @property
    def _axes(self) -> list[Axis]:
        alone = self._by_path.keys() - set(itertools.chain(*self._together))
        return sorted([*alone, *self._together], key=paths_of)

    @property
    def _shape(self) -> tuple[int, ...]:
        return tuple(len(self._by_path[paths_of(axis)[0]]) for axis in self)

    def _places(self, index: Any) -> dict[str, Any]:
        """For each path, the place on its axis."""
        places = zip(self, namespace(index).unravel_index(index, self._shape), strict=True)
        return {path: place for axis, place in places for path in paths_of(axis)}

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
        return {path: values[path] for path in places}

    def _columns(self, of_axis: Callable[[Any], list[Any]]) -> dict[str, list[Any]]:
        """Each path's value at every point, in the form that `of_axis` gives its values."""
        places = self._places(np.arange(math.prod(self._shape)))
        columns = {path: of_axis(self._by_path[path]) for path in places}
        return {path: [each[place] for place in places[path]] for path, each in columns.items()}

    def _variants(self, model: Any) -> list[Any]:
        """`model` with each combination of the options."""
        options = self._options.values
        axes = [[path for path in paths_of(axis) if path in options] for axis in self]
        choices = [
            [
                dict(zip(paths, each, strict=True))
                for each in zip(*map(options.get, paths), strict=True)
            ]
            for paths in filter(None, axes)
        ]
        return [with_settings(model, dict(ChainMap(*each))) for each in itertools.product(*choices)]

    def _check_choice_by(self, metric: Any, model: Any) -> None:
        """Refuse an axis whose values `metric`, which is not the log loss, cannot compare."""
        for path, values in self._by_path.items():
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
        """The paths that run along a line. Multiples of one vector lie at their largest entries."""
        lines = {}
        for path, values in self._by_path.items():
            if isinstance(values, tuple):
                lines[path] = np.array(values if all(map(_is_number, values)) else [0])
            elif np.ndim(values) == 1:
                lines[path] = np.asarray(values)
            elif find_setting(model, path).range and _are_multiples(np.asarray(values)):
                lines[path] = np.max(values, axis=1)
        return {path: values for path, values in lines.items() if values.min() < values.max()}

    def _edges(self, model: Any, index: int) -> list[str]:
        """A warning for each axis along which a better value may lie beyond the point."""
        places, lines, doubts = self._places(index), self._ordered(model), []
        for axis in self:
            for path in [path for path in paths_of(axis) if path in lines][:1]:
                allowed, values = find_setting(model, path).range, lines[path]
                limits = () if allowed is None else (allowed.low, allowed.high)
                value = values[places[path]].item()
                if value in (values.min(), values.max()) and value not in limits:
                    way = "smaller" if value == values.min() else "larger"
                    doubts.append(
                        f"The best {path}, {show(value)}, lies on the edge of the grid. Add "
                        f"{way} values."
                    )
        return doubts


def paths_of(axis: Axis) -> tuple[str, ...]:
    return axis if isinstance(axis, tuple) else (axis,)


def read_grid(model: Any, grid: Any) -> Grid:
    if not isinstance(grid, Mapping):
        raise TypeError(
            f'grid must map fields to values, as in {{"l2": [0.1, 1]}}, not {brief(grid)}.'
        )
    if not grid:
        raise ValueError('grid is empty. Name a field and its values, as in {"l2": [0.1, 1]}.')
    by_path: dict[str, Any] = {}
    for axis, values in grid.items():
        for path, own in zip(paths_of(axis), _split(axis, values), strict=True):
            if path in by_path:
                raise ValueError(
                    f"grid has {path!r} more than once. A field can be on only one axis."
                )
            by_path[path] = own
    arrays, options = {}, {}
    for path in sorted(by_path, key=str):
        values = _read_axis(path, by_path[path], find_setting(model, path))
        if isinstance(values, tuple):
            options[path] = values
            model = with_settings(model, {path: values[0]})  # later paths may lead into it
        else:
            arrays[path] = values
    found = Grid(arrays, Options(options), tuple(sorted(a for a in grid if isinstance(a, tuple))))
    count, remedy = math.prod(found._shape), "Give each field fewer values, or use jl.tune."
    check_fits(POINT_BYTES * count, f"A grid of {count:,} points", remedy)
    return found


def _split(axis: Axis, values: Any) -> list[Any]:
    """The values of each path."""
    if not isinstance(axis, tuple):
        return [values]
    example = f"grid[{axis!r}] must be a list of tuples, each with a value for each of those fields"
    if not axis or isinstance(values, str | Set | Mapping) or not np.iterable(values):
        raise TypeError(f"{example}, not {brief(values)}.")
    if isinstance(values, jax.Array | np.ndarray) and values.shape[1:] == (len(axis),):
        return list(values.T)
    rows: list[Any] = list(np.asarray(values) if hasattr(values, "columns") else values)
    for place, row in enumerate(rows):
        if (
            isinstance(row, str | Set | Mapping)
            or not np.iterable(row)
            or len(list(row)) != len(axis)
        ):
            raise ValueError(
                f"{example}, but its item {place} is {brief(row)}. For a list of values of each "
                "field, zip the lists."
            )
    return [[row[place] for row in rows] for place in range(len(axis))]


def _read_axis(path: str, values: Any, setting: Setting) -> Any:
    """An array if the values can be traced, and otherwise a tuple."""
    name = f"grid[{path!r}]"
    if isinstance(values, str | Set | Mapping) or not np.iterable(values):
        raise TypeError(f"{name} must be a list of values, not {brief(values)}.")
    if not isinstance(values, np.ndarray | jax.Array) or values.dtype.kind not in "iuf":
        values = list(values)
    if len(values) == 0:
        raise ValueError(f"{name} is empty. Give it at least one value.")
    if not setting.static and (not isinstance(values, list) or all(map(_is_number, values))):
        values = as_array(values, name)
        _refuse_numbers_for_vector(name, values, setting)
        return values.astype(float) if values.ndim == 1 or values.dtype.kind == "f" else values
    if is_traced(values):
        raise TypeError(
            f"{name} is traced, but holds switches, shapes or records. Pass a concrete list, or "
            "the path of a number."
        )
    return tuple(map(_hashable if setting.static else _as_leaf, values))


def _refuse_numbers_for_vector(name: str, values: Any, setting: Setting) -> None:
    if values.ndim == 1 and (isinstance(setting.value, Mapping) or np.ndim(setting.value)):
        remedy = "Pass a list of vectors"
        if hasattr(setting.owner, "penalty_factor") and setting.name in ("l1", "l2"):
            remedy = (
                f"Make {setting.name} one number, and give the columns' shares as penalty_factor"
            )
        raise ValueError(
            f"{name} has single numbers, which would replace all the values that the model has "
            f"for {setting.name}. {remedy}."
        )


def _are_multiples(vectors: np.ndarray) -> bool:
    return vectors.ndim == 2 and vectors.min() >= 0 and np.linalg.matrix_rank(vectors) <= 1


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
        return brief(list(values))
    if is_traced(values):
        return "<array>"
    return f"<{show(values)}>" if np.ndim(values) == 1 else f"<{len(values)} arrays>"
