"""Minimising a loss that is dear, may have several minima, and is not finite everywhere.

Python drives the search. optax's own line searches would compile the loss again, and could be
neither watched nor interrupted.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import optax

from jaxlin._run.program import Program

DECADES = (0.5, 1, 1.5, 2, 3, 4, 5, 6)  # that a scan tries, to either side
FARTHEST = 30  # decades, to which it goes on while the loss falls
LONGEST_STEP = 3.0  # in any logarithm
TRIES = 12  # in one line search
PATIENCE = 5  # steps, which together must gain more than `tol`

_LBFGS = optax.scale_by_lbfgs()
_no_memory, _direction = Program(_LBFGS.init), Program(_LBFGS.update)


@dataclass(frozen=True)
class Probe:
    place: np.ndarray
    loss: float
    gradient: np.ndarray
    status: int

    @property
    def height(self) -> float:
        return math.inf if math.isnan(self.loss) else self.loss


Evaluate: TypeAlias = Callable[[np.ndarray], Probe]


def scan(evaluate: Evaluate, start: Probe, directions: list[np.ndarray]) -> Probe:
    """The best point along each direction in turn; then again, as each may have moved the rest."""
    best = start
    for direction in directions + directions[:-1]:
        best = _scan_line(evaluate, best, math.log(10) * direction)
    return best


def _scan_line(evaluate: Evaluate, centre: Probe, decade: np.ndarray) -> Probe:
    points, open_sides = {0.0: centre}, []
    for sign in (1, -1):
        failed = [math.isnan(centre.loss)]
        for size in DECADES:
            points[sign * size] = evaluate(centre.place + sign * size * decade)
            failed.append(math.isnan(points[sign * size].loss))
            # A fit that fails takes all its steps, and those beyond it are likely to fail too.
            if failed[-3:] == [False, True, True]:
                break
        else:
            open_sides.append(sign)
    for sign in open_sides:
        # Far from the data's own scale the loss may fail, or stand still, for many decades.
        for size in range(int(DECADES[-1]) + 2, FARTHEST + 1, 2):
            lowest = min(point.height for point in points.values())
            if points[sign * (size - 2)].height > lowest + 1e-3 * abs(lowest):
                break
            points[sign * size] = evaluate(centre.place + sign * size * decade)
    lowest = min(point.height for point in points.values())
    near = [shift for shift, point in points.items() if point.height <= lowest + 1e-9 * abs(lowest)]
    return points[min(near, key=abs)]


def follow_gradient(
    evaluate: Evaluate, start: Probe, steps: int, tol: float
) -> tuple[list[Probe], bool]:
    """The points passed, and whether the loss has stopped falling by more than `tol`."""
    path, finished = _follow_lbfgs(evaluate, [start], steps, tol)
    while finished and (better := _cross_plateaus(evaluate, path[-1], tol)):
        if len(path) > steps:
            return path, False
        path, finished = _follow_lbfgs(evaluate, [*path, better], steps, tol)
    return path, finished


def _cross_plateaus(evaluate: Evaluate, start: Probe, tol: float) -> Probe | None:
    """Walk each entry downhill by decades, for as long as its own slope keeps its sign.

    An entry that is far from its column's scale has almost no slope, and L-BFGS leaves it there.
    """
    downhill, best, here = -np.sign(np.nan_to_num(start.gradient)), start, start
    place, walking = start.place, np.isfinite(start.loss) & (downhill != 0)
    for _ in range(2 * FARTHEST):
        if not walking.any():
            break
        step = math.log(10) * downhill * walking
        previous, here = here, evaluate(place + step)
        passed = walking & ~(here.gradient * downhill < 0)
        best = min(best, here, key=lambda point: point.height)
        if (steep := passed & (np.abs(here.gradient) > tol)).any():
            # These have overshot, which can turn the faint slopes of the others.
            here, walking = previous, walking & ~steep
            continue
        fading = np.abs(here.gradient) < np.minimum(np.abs(previous.gradient), tol / 100)
        place, walking = place + step * ~passed, walking & ~passed & ~fading
    if (place != start.place).any() and (place != here.place).any():
        best = min(best, evaluate(place), key=lambda point: point.height)
    return best if best.height < start.height - 10 * tol else None


def _follow_lbfgs(
    evaluate: Evaluate, path: list[Probe], steps: int, tol: float
) -> tuple[list[Probe], bool]:
    state = None
    while math.isfinite((here := path[-1]).loss):
        if not np.isfinite(here.gradient).all():
            return path, False
        idle = len(path) > PATIENCE and path[-1 - PATIENCE].loss - here.loss <= tol
        if idle or np.abs(here.gradient).sum() <= tol:
            break
        if len(path) > steps:
            return path, False
        fresh, place = state is None, here.place
        ascent, state = _direction(here.gradient, _no_memory(place) if fresh else state, place)
        ascent = np.asarray(ascent, float) / (np.abs(ascent).max() if fresh else 1)
        better = _line_search(evaluate, here, -ascent)
        if better is None and fresh:
            break
        # L-BFGS must only remember steps along which the loss curved upwards.
        if better is None or (better.gradient - here.gradient) @ ascent >= 0:
            state = None
        path += [better] if better else []
    return path, True


def _line_search(evaluate: Evaluate, here: Probe, direction: np.ndarray) -> Probe | None:
    """A point that meets Wolfe's weak conditions, or else any that is clearly lower."""
    slope, found = here.gradient @ direction, None
    if not slope < 0:
        return None
    longest = LONGEST_STEP / np.abs(direction).max()
    short, long, length = 0.0, math.inf, min(1.0, longest)
    for _ in range(TRIES):
        point = evaluate(here.place + length * direction)
        if not point.height <= here.loss + 1e-4 * length * slope:
            long = length
        elif point.gradient @ direction < 0.9 * slope and length < longest:
            short, found = length, point
        else:
            return point
        length = min(4 * length, longest) if math.isinf(long) else (3 * short + long) / 4
    return found
