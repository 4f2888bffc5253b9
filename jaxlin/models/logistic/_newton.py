"""One fit by damped Newton steps, which ends with a proof or with the reason why there is none."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxlin._data.data import mean_weight
from jaxlin._data.precision import epsilon
from jaxlin._data.record import Record
from jaxlin._data.status import Status, flag
from jaxlin.models.logistic._bound import distance_after_step, drift_from_slack, row_bounds
from jaxlin.models.logistic._cholesky import least_jitter
from jaxlin.models.logistic._links import Link
from jaxlin.models.logistic._problem import Inverse, Problem
from jaxlin.optim._solver import Solver


@dataclass(frozen=True)
class Point(Record):
    """An iterate `w`, and what its own Hessian says of it.

    Attributes:
        residual: The gradient of the weighted loss in the logits.
        misfit: The sum of the residuals' sizes.
        step: The Newton step, to be subtracted.
        change: What that step does to the logits.
        moving: The most that it alters a training row's log probabilities.
        noise: An allowance for rounding in `decrement`.
        reach: See `Problem.reach`. It is `inf` while the step is too long for any proof.
        farthest: The largest `reach` of a training row.
        distance: A bound on how far `w - step` is from the optimum, in the Hessian's norm.
    """

    w: Float[Array, "size scores"]
    logits: Float[Array, "rows scores"]
    residual: Float[Array, "rows scores"]
    misfit: Float[Array, ""]
    gradient: Float[Array, "size scores"]
    inverse: Inverse
    step: Float[Array, "size scores"]
    change: Float[Array, "rows scores"]
    moving: Float[Array, ""]
    decrement: Float[Array, ""]
    noise: Float[Array, ""]
    reach: Float[Array, " rows"]
    farthest: Float[Array, ""]
    distance: Float[Array, ""]

    @property
    def best(self) -> Float[Array, "size scores"]:
        return self.w - jnp.where(self.distance < jnp.inf, self.step, 0)


@dataclass(frozen=True)
class _State(Record):
    point: Point
    w_next: Float[Array, "size scores"]
    jitter: Float[Array, ""]
    steps: Int[Array, ""]
    finished: Bool[Array, ""]


def solve(
    problem: Problem, start: Float[Array, "size scores"], solver: Solver, margin: float
) -> Point:
    """Step until every row, of any weight, is proven within `margin * tol`, or it is hopeless."""
    unpenalised, typical_weight = _unpenalised(problem), mean_weight(problem.weights)
    lightest = jnp.min(jnp.where(problem.weights > 0, problem.weights, jnp.inf))

    @jax.jit  # traced once, for its shapes and for the loop
    def advance(w: Array, jitter: Array, steps: Array) -> _State:
        point = _inspect(problem, w, jitter, typical_weight)
        proven = jnp.max(point.reach) * point.distance <= margin * solver.tol
        stalled = point.decrement <= 4 * point.noise
        all_rows_right = unpenalised & (point.misfit < epsilon() ** 0.5 * lightest)
        spent = (steps >= solver.max_steps) | (jitter > 1) | ~jnp.isfinite(point.misfit)
        factored = jnp.isfinite(point.decrement)
        w_next = jnp.where(factored, w - _step_length(problem, point) * point.step, w)
        finished = proven | stalled | all_rows_right | spent
        return _State(point, w_next, jnp.where(factored, jitter, 16 * jitter), steps + 1, finished)

    first = (start, jnp.array(least_jitter(start.size), float), jnp.zeros((), jnp.int32))
    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(advance, *first))
    end = jax.lax.while_loop(
        lambda state: ~state.finished,
        lambda state: advance(state.w_next, state.jitter, state.steps),
        _State(blank.point, *first, blank.finished),
    )
    return end.point


def error_bounds(problem: Problem, point: Point) -> Float[Array, " rows"]:
    return row_bounds(point.reach, point.distance, blur(problem, point))


def blur(problem: Problem, point: Point, growth: Array | float = 1.0) -> Float[Array, "..."]:
    """How far a span's jitter, which gives each row a column of its own, can move a logit.

    The fit answers a shift in one row's logit by moving the others, and far more so if rows of
    different classes nearly coincide. A fold magnifies that by its `growth`.
    """
    span, link = problem.space.span, problem.link
    if span is None:
        return jnp.zeros(jnp.shape(growth))
    shift = span.noise[:, None] * point.residual
    pulled = problem.pull_back(link.curvature(point.logits, problem.weights)(shift))
    passed = 2 * growth * jnp.max(link.spread(problem.logits(point.inverse(pulled))))
    return jnp.max(jnp.abs(shift)) + passed


def explain(problem: Problem, point: Point, bound: Array, tol: Array) -> Int[Array, ""]:
    """`OK` if `bound` meets `tol`, and otherwise the reason."""
    flat = point.decrement**2 <= 4 * epsilon() ** 0.5 * jnp.maximum(
        point.misfit, mean_weight(problem.weights)
    )
    separated = _unpenalised(problem) & (point.distance == jnp.inf) & flat & (point.moving > 1e-3)
    singular = (drift_from_slack(point.inverse.slack) == jnp.inf) | (blur(problem, point) > tol)
    faults = [bound <= tol, ~jnp.isfinite(point.misfit), separated, singular]
    kinds = [Status.OK, Status.DIVERGED, Status.SEPARATED, Status.SINGULAR]
    return jnp.select(faults, [flag(True, kind) for kind in kinds], flag(True, Status.MAX_STEPS))


def _inspect(problem: Problem, w: Array, jitter: Array, typical_weight: Array) -> Point:
    logits = problem.logits(w)
    residual = problem.weights[:, None] * problem.link.residual(logits)
    misfit = jnp.abs(residual).ravel() @ jnp.ones(residual.size)
    gradient = problem.pull_back(residual) + problem.space.penalty[:, None] * w
    inverse = problem.inverse_hessian(logits, jitter)
    step = inverse(gradient)
    decrement = jnp.sqrt(jnp.abs(jnp.vdot(gradient, step)))
    # Each term of the gradient is rounded in proportion to its residual.
    noise = epsilon() * jnp.sqrt(inverse.condition * jnp.minimum(misfit, typical_weight))
    step = problem.link.centred(step)
    change = problem.logits(step)
    moving = jnp.max(jnp.where(problem.weights > 0, problem.link.spread(change), 0))
    reach = jax.lax.cond(
        moving < 0.5, problem.reach, lambda _: jnp.full(len(logits), jnp.inf, float), inverse
    )
    farthest = jnp.max(jnp.where(problem.weights > 0, reach, 0))
    distance = distance_after_step(decrement, noise, drift_from_slack(inverse.slack), farthest)
    return Point(
        w,
        logits,
        residual,
        misfit,
        gradient,
        inverse,
        step,
        change,
        moving,
        decrement,
        noise,
        reach,
        farthest,
        distance,
    )


def _step_length(problem: Problem, point: Point) -> Float[Array, ""]:
    pulled = problem.space.penalty[:, None] * point.step
    penalty = jnp.vdot(pulled, point.step), jnp.vdot(pulled, point.w)
    return step_length(
        problem.link, problem.weights, point.logits, point.change, point.moving, *penalty
    )


def step_length(
    link: Link,
    weights: Array,
    logits: Array,
    change: Array,
    moving: Array,
    bend: Array,
    pull: Array,
) -> Float[Array, ""]:
    """Near the minimum along a step, by slopes: rounding hides the values' changes sooner.

    The penalty's slope along it is `length * bend - pull`. The rest is as in `Point`.
    """
    # The curvature grows by at most exp(length * moving), so the slope is still negative here.
    safe = jnp.where(moving > 0, jnp.log1p(moving) / moving, 1)
    lengths = jnp.maximum(safe, np.array([0, 1 / 32, 1 / 8, 1 / 2, 1, 2, 4], safe.dtype))
    residuals = link.residual(logits[..., None] - lengths[None, None] * change[..., None])
    slopes = lengths * bend - pull - jnp.tensordot(weights[:, None] * change, residuals, axes=2)
    short, fall, rise = lengths[:-1], -slopes[:-1], jnp.maximum(slopes[1:], 0)
    # A secant that at most doubles a descending length cannot give back what that length gained.
    guesses = short + jnp.minimum(lengths[1:] - short, short) * fall / (fall + rise)
    return jnp.max(jnp.where((fall > 0) & (guesses > 0), guesses, safe))


def _unpenalised(problem: Problem) -> Bool[Array, ""]:
    return jnp.any(problem.space.penalty[1:] == 0)
