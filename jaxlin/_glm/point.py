r"""One iterate of Newton's method, with all that its own Hessian says of it.

The Newton decrement $\sqrt{g^\top H^{-1} g}$ gives the distance to the optimum, by `bound.py`.
"""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxlin._data.precision import epsilon
from jaxlin._data.record import Record
from jaxlin._glm.bound import prove, row_bounds
from jaxlin._glm.problem import Inverse, Problem

SHORT = 0.5  # in the log of a row's curvature: a longer Newton step proves nothing


@dataclass(frozen=True, kw_only=True)
class Point(Record):
    """An iterate `w`, and what its own Hessian says of it.

    Attributes:
        residual: The gradient of the weighted loss in `eta`.
        total_residual: The sum of the residuals' sizes.
        step: The Newton step, to be subtracted.
        change: What that step does to `eta`.
        moving: The largest spread of that change in a training row.
        noise: An allowance for rounding in `decrement`.
        unsolved: See `NewtonStep`.
        reach: See `Problem.reach`. It is `inf` while the step is too long for any proof.
        farthest: The largest `reach` of a training row.
        distance: A bound on how far `w - step` is from the optimum, in the Hessian's norm.
    """

    w: Float[Array, "size scores"]
    eta: Float[Array, "rows scores"]
    residual: Float[Array, "rows scores"]
    total_residual: Float[Array, ""]
    gradient: Float[Array, "size scores"]
    inverse: Inverse
    step: Float[Array, "size scores"]
    change: Float[Array, "rows scores"]
    moving: Float[Array, ""]
    decrement: Float[Array, ""]
    noise: Float[Array, ""]
    unsolved: Float[Array, ""]
    reach: Float[Array, " rows"]
    farthest: Float[Array, ""]
    distance: Float[Array, ""]

    @property
    def best(self) -> Float[Array, "size scores"]:
        return self.w - jnp.where(self.distance < jnp.inf, self.step, 0)


def inspect_point(
    problem: Problem,
    w: Float[Array, "size scores"],
    jitter: Any,
    *,
    longest: Any = SHORT,
    origin: tuple[Bool[Array, ""], Float[Array, "rows scores"]] | None = None,
) -> Point:
    """Form the Hessian at `w`, and take the Newton step.

    Args:
        longest: The reach is found only if the step changes no log curvature by more than this.
        origin: A switch, and linear predictors that replace those of `w` if it is on. The step is
            then one of reweighted least squares from there, which proves nothing.
    """
    loss, rate = problem.loss, problem.loss.curvature_rate
    eta, residual, gradient = gradient_at(problem, w, origin)
    total_residual = jnp.abs(residual).ravel() @ jnp.ones(residual.size)
    inverse, step, decrement, unsolved, rounding = problem.step_from(w, eta, gradient, jitter)
    change = problem.change(step)
    if origin is not None:
        change += eta - problem.eta(w)
    moving = problem.largest_spread(change)

    # The reach costs as much as the Hessian.
    reach = jax.lax.cond(
        rate * moving < longest,
        problem.reach,
        lambda _: jnp.full(len(eta), jnp.inf, float),
        inverse,
    )
    farthest = jnp.max(jnp.where(problem.weights > 0, reach, 0))
    noise = rounding + gradient_noise(problem, w, eta, total_residual, inverse.condition, reach)
    _, distance = prove(
        loss, decrement, noise + unsolved, farthest=farthest, shares=[inverse.jitter_share]
    )
    return Point(
        w=w,
        eta=eta,
        residual=residual,
        total_residual=total_residual,
        gradient=gradient,
        inverse=inverse,
        step=step,
        change=change,
        moving=moving,
        decrement=decrement,
        noise=noise,
        unsolved=unsolved,
        reach=reach,
        farthest=farthest,
        distance=distance if origin is None else jnp.where(origin[0], jnp.inf, distance),
    )


def gradient_at(
    problem: Problem, w: Array, origin: tuple[Bool[Array, ""], Array] | None = None
) -> tuple[Float[Array, "rows scores"], Float[Array, "rows scores"], Float[Array, "size scores"]]:
    """`eta`, the residuals and the smooth part's gradient. `origin` is as for `inspect_point`."""
    own = problem.eta(w)
    eta = own if origin is None else jnp.where(*origin, own)
    pulls = residual = problem.weighted_residual(eta)
    if origin is not None:  # the residuals at `w`, in the quadratic about the origin
        pulls += problem.loss.hessian_times(eta, problem.weights)(own - eta)
    return eta, residual, problem.pull_back(pulls) + problem.space.penalty[:, None] * w


def error_bounds(problem: Problem, point: Point) -> Float[Array, " rows"]:
    """The most that each row's outputs at `point.best` differ from those at the optimum."""
    rounding = span_error(problem, point) + problem.loss.output_rounding(point.eta)
    return problem.loss.output_bounds(row_bounds(point.reach, point.distance, rounding))


def span_error(problem: Problem, point: Point, growth: Array | float = 1.0) -> Float[Array, "..."]:
    """How far a span's jitter, which gives each row a column of its own, can move an output.

    The fit answers a shift in one row's `eta` by moving the others, and far more so if rows with
    different responses nearly coincide. A fold magnifies that by its `growth`.
    """
    span, loss = problem.space.span, problem.loss
    if span is None:
        return jnp.zeros(jnp.shape(growth))
    shift = problem.padded(span.noise)[:, None] * point.residual
    pulled = problem.pull_back(loss.hessian_times(point.eta, problem.weights)(shift))
    answer, _ = problem.newton_step(point.inverse, pulled)
    passed_on = 2 * growth * jnp.max(loss.spread(problem.change(answer)))
    return jnp.max(jnp.abs(shift)) + passed_on


def gradient_noise(
    problem: Problem, w: Array, eta: Array, total_residual: Array, condition: Array, reach: Array
) -> Float[Array, ""]:
    """An allowance for rounding in the gradient's norm. The arguments are as in `Point`."""
    # Each term of the gradient is rounded in proportion to its residual.
    terms = epsilon() * jnp.sqrt(condition * jnp.minimum(total_residual, problem.typical_weight))
    if (rounding := problem.loss.rounding(eta, jnp.linalg.norm(w[1:]))) is None:
        return 2 * terms  # as much again, for the rounding of `eta`
    pulls = jnp.where(reach < jnp.inf, problem.weights * reach, 0)
    # Residuals that round to 0 all err the same way, and could pass for an optimum.
    return terms + jnp.linalg.norm(rounding * pulls) + problem.loss.least_residual * jnp.sum(pulls)
