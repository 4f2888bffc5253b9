"""Which of a grid's points gives the simplest model."""

from typing import Any

import numpy as np
from jaxtyping import Float, Int

from jaxlin.evaluation._choice._grid import Grid, paths_of
from jaxlin.evaluation._choice._paths import find_setting

SIGNS = {"larger": 1, "smaller": -1}


class Unordered(ValueError):
    """The grid does not say which of its models are simpler."""


def simplest_among(
    points: Int[np.ndarray, " some"], best: int, grid: Grid, model: Any, simpler: dict[str, Any]
) -> int:
    """`model` is that of the `best` point, and `simpler` is as for `Sweep.simplest`."""
    if set(simpler) - set(grid._by_path) or set(simpler.values()) - set(SIGNS):
        raise ValueError(
            f'simpler must map some of {tuple(grid._by_path)} to "larger" or "smaller".'
        )
    ranks = {paths_of(axis)[0]: _ranks(grid, paths_of(axis), model, simpler) for axis in grid}
    if all(rank is None for rank in ranks.values()) and max(grid._shape) > 1:
        raise Unordered(
            f"No value of {' or '.join(grid._by_path)} is known to be simpler than another, since "
            'they are not numbers. Sweep a number within them, by a path such as "model.l1".'
        )
    for path in (path for path, rank in ranks.items() if rank is None):
        points = points[grid._places(points)[path] == grid._places(best)[path]]
    for path, rank in ranks.items():
        if rank is not None:
            along = rank[grid._places(points)[path]]
            points = points[along == along.max()]
    return int(points[0])


def _ranks(
    grid: Grid, paths: tuple[str, ...], model: Any, simpler: dict[str, Any]
) -> Float[np.ndarray, " values"] | None:
    """Higher for the simpler values of one axis. `None` if it has no numbers."""
    lines, named = grid._ordered(model), [path for path in paths if path in simpler]
    varying = [path for path in named or paths if _varies(grid._by_path[path])]
    for path in varying:
        if path not in lines and np.ndim(grid._by_path[path][0]) and path in grid._numbers:
            raise Unordered(
                f"The vectors of {path} are not multiples of one, so none is known to be simpler. "
                "Sweep a single number, with any differences between columns in penalty_factor."
            )
    if not (ordered := [path for path in varying if path in lines]):
        return None
    signed = np.array([_sign(model, path, simpler) * lines[path] for path in ordered])
    ranks = np.unique(signed.T, axis=0, return_inverse=True)[1].ravel()
    agree = np.all(np.diff(signed[:, np.argsort(ranks)]) >= 0) and ordered == varying
    if not (agree or named):
        raise Unordered(
            f"Along {paths}, the fields do not agree on which model is simpler. Name the one "
            f'that decides, as in simplest({{"{ordered[0]}": "larger"}}).'
        )
    return ranks


def _sign(model: Any, path: str, simpler: dict[str, Any]) -> int:
    allowed = find_setting(model, path).range
    if (direction := simpler.get(path, allowed and allowed.simpler)) is None:
        raise Unordered(
            f'Say which values of {path} are simpler: simplest({{"{path}": "larger"}}), '
            'or "smaller".'
        )
    return SIGNS[direction]


def _varies(values: Any) -> bool:
    if isinstance(values, tuple):
        return any(not np.array_equal(each, values[0]) for each in values)
    return bool(np.any(np.asarray(values) != np.asarray(values)[0]))
