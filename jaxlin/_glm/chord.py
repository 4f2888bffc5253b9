r"""Chord steps, which reuse the Hessian $P$ of a Newton step, and cost one pass over the rows each.

$$w \leftarrow w - P^{-1} g(w) - \text{a BFGS correction}$$

The bound allows for how far the rows have moved since $P$ was formed.
"""

from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxlin._data.record import Record
from jaxlin._glm.bound import prove
from jaxlin._glm.point import Point, gradient_at
from jaxlin._glm.problem import Problem
from jaxlin._glm.secant import Visit, corrected_step

LONGEST = 6.0  # in the log of a row's curvature: after a longer Newton step, none is tried
SLOWEST = 0.7  # a step that leaves more of the decrement calls for a new Hessian
MOST_STEPS = 25


@dataclass(frozen=True, kw_only=True)
class _State(Record):
    """The `best` visit so far, with its decrement and distance as in `Point`, and the next `w`."""

    best: Visit
    decrement: Float[Array, ""]
    distance: Float[Array, ""]
    w: Float[Array, "size scores"]
    count: Int[Array, ""]
    going: Bool[Array, ""]


def take_chord_steps(
    problem: Problem, point: Point, w: Array, allowed: Array, most: Array, drift: Any = 0.0
) -> tuple[Point, Array]:
    """Go on from `w`, where the Newton step of `point` has led, for at `most` so many steps.

    Args:
        drift: That of the problem's Hessian at `point`, if $P$ is another's.

    Returns:
        The point, whose step is now the whole way if its end is proven within the `allowed`
        distance; and where the next Newton step should start.
    """
    loss, inverse = problem.loss, point.inverse
    most = jnp.minimum(most, MOST_STEPS)
    allowed /= 2  # the other half is for the rounding of a span
    worthwhile = (point.distance > 2 * allowed) & (allowed > point.noise)
    worthwhile &= inverse.jitter_share < 0.5

    def advance(at: _State) -> _State:
        eta, _, gradient = gradient_at(problem, at.w)
        visit = Visit(at.w, gradient, problem.centred(inverse(gradient)))
        decrement = jnp.sqrt(jnp.abs(jnp.vdot(gradient, visit.step)))
        _, distance = prove(
            loss,
            decrement,
            point.noise,
            farthest=point.farthest,
            shares=[inverse.jitter_share],
            moved=problem.largest_spread(eta - point.eta),
            log_ratio=drift,
        )
        better = (at.count == 0) | (decrement < SLOWEST * at.decrement)
        holds = jnp.isfinite(decrement)
        found = (visit, decrement, jnp.where(holds, distance, jnp.inf))
        best, decrement, distance = jax.tree.map(
            lambda new, old: jnp.where(better, new, old),
            found,
            (at.best, at.decrement, at.distance),
        )
        return _State(
            best=best,
            decrement=decrement,
            distance=distance,
            w=at.w - corrected_step(at.best, visit),
            count=at.count + 1,
            going=better & holds & (distance > allowed) & (at.count + 1 < most),
        )

    far = jnp.array(jnp.inf, float)
    first = _State(
        best=Visit(point.w, point.gradient, point.step),
        decrement=far,
        distance=far,
        w=w,
        count=jnp.zeros((), np.int32),
        going=worthwhile,
    )
    end = jax.lax.while_loop(lambda at: at.going, advance, first)

    proven = (end.distance <= allowed) & (end.distance < jnp.inf)
    step = point.w - (end.best.v - end.best.step)
    change = point.change + problem.change(step - point.step)
    whole_way = replace(
        point,
        step=jnp.where(proven, step, point.step),
        change=jnp.where(proven, change, point.change),
        distance=jnp.where(proven, end.distance, point.distance),
    )
    return whole_way, jnp.where(end.count > 0, end.best.v, w)
