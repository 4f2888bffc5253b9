r"""One fit by damped Newton steps, which ends with a proof or with the reason why there is none.

Each step is $w \leftarrow w - t\, H^{-1} g$, with the length $t$ from `line_search`. The Newton
decrement $\sqrt{g^\top H^{-1} g}$ gives the distance to the optimum, by `bound.py`. Under an
`l1` penalty, `proximal.py` gives the step and the decrement.
"""

import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxlin._data.data import mean_weight
from jaxlin._data.precision import epsilon
from jaxlin._data.record import Record
from jaxlin._data.status import Status, flag
from jaxlin._glm.bound import distance_after_step, drift_from_share, row_bounds
from jaxlin._glm.cholesky import least_jitter
from jaxlin._glm.problem import Inverse, Problem
from jaxlin._glm.proximal import Face, proximal_step
from jaxlin.optim._solver import Solver


@dataclass(frozen=True, kw_only=True)
class Point(Record):
    """An iterate `w`, and what its own Hessian says of it.

    Attributes:
        residual: The gradient of the weighted loss in `eta`.
        misfit: The sum of the residuals' sizes.
        step: The Newton step, to be subtracted.
        change: What that step does to `eta`.
        moving: The largest spread of that change in a training row.
        noise: An allowance for rounding in `decrement`.
        unsolved: See `Problem.newton_step`.
        reach: See `Problem.reach`. It is `inf` while the step is too long for any proof.
        farthest: The largest `reach` of a training row.
        distance: A bound on how far `w - step` is from the optimum, in the Hessian's norm.
    """

    w: Float[Array, "size scores"]
    eta: Float[Array, "rows scores"]
    residual: Float[Array, "rows scores"]
    misfit: Float[Array, ""]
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


@dataclass(frozen=True)
class _State(Record):
    point: Point
    w_next: Float[Array, "size scores"]
    jitter: Float[Array, ""]
    steps: Int[Array, ""]
    finished: Bool[Array, ""]


def solve(
    problem: Problem, start: Float[Array, "size scores"], solver: Solver, margin: ArrayLike
) -> Point:
    """Step until every row, of any weight, is proven within `margin * tol`, or it is hopeless."""
    unpenalised = _may_separate(problem)
    lightest = jnp.min(jnp.where(problem.weights > 0, problem.weights, jnp.inf))
    lost = lightest * problem.loss.least_residual
    lightest *= jnp.minimum(problem.loss.typical_curvature, 1)
    total = jnp.sum(problem.weights) * problem.loss.typical_curvature

    @jax.jit  # traced once, for its shapes and for the loop
    def advance(w: Array, jitter: Array, steps: Array) -> _State:
        point = inspect_point(problem, w, jitter)
        allowed = margin * (solver.tol - problem.loss.output_rounding(point.eta))
        proven = jnp.all(point.reach * point.distance <= allowed)
        stalled = point.decrement <= 4 * point.noise
        all_rows_right = unpenalised & (point.misfit < epsilon() ** 0.5 * lightest)
        # Once a vanishing curvature has sunk below the jitter, the steps to infinity only creep.
        # Below the loss's own rounding, they would go anywhere.
        sunk = (point.inverse.jitter_share >= 0.5) & (point.decrement**2 <= 16 * jitter * total)
        sunk |= point.decrement**2 < 32 * lost
        running_off = unpenalised & sunk & (problem.loss.curvature_rate * point.moving > 0.1)
        spent = (steps >= solver.max_steps) | (jitter > 1) | ~jnp.isfinite(point.misfit)
        spent |= point.unsolved == jnp.inf
        # A Hessian that could not be factored is tried again at the same point, with more jitter.
        factored = jnp.isfinite(point.decrement)
        w_next = jnp.where(factored, w - line_search(problem, point) * point.step, w)
        finished = proven | stalled | all_rows_right | running_off | spent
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
    rounding = span_error(problem, point) + problem.loss.output_rounding(point.eta)
    return row_bounds(point.reach, point.distance, rounding)


def span_error(problem: Problem, point: Point, growth: Array | float = 1.0) -> Float[Array, "..."]:
    """How far a span's jitter, which gives each row a column of its own, can move an output.

    The fit answers a shift in one row's `eta` by moving the others, and far more so if rows with
    different responses nearly coincide. A fold magnifies that by its `growth`.
    """
    span, loss = problem.space.span, problem.loss
    if span is None:
        return jnp.zeros(jnp.shape(growth))
    shift = span.noise[:, None] * point.residual
    pulled = problem.pull_back(loss.hessian_times(point.eta, problem.weights)(shift))
    passed_on = 2 * growth * jnp.max(loss.spread(problem.change(point.inverse(pulled))))
    return jnp.max(jnp.abs(shift)) + passed_on


def explain(problem: Problem, point: Point, bound: Array, tol: Array) -> Int[Array, ""]:
    """`OK` if `bound` meets `tol`, and otherwise the reason."""
    scale = jnp.maximum(point.misfit, _typical_weight(problem))
    flat = point.decrement**2 <= 4 * epsilon() ** 0.5 * scale
    separated = _may_separate(problem) & (point.distance == jnp.inf) & flat & (point.moving > 1e-3)
    mostly_jitter = drift_from_share(point.inverse.jitter_share) == jnp.inf
    singular = mostly_jitter | (span_error(problem, point) > tol)
    faults = [bound <= tol, ~jnp.isfinite(point.misfit), separated, singular]
    kinds = [Status.OK, Status.DIVERGED, Status.SEPARATED, Status.SINGULAR]
    return jnp.select(faults, [flag(True, kind) for kind in kinds], flag(True, Status.MAX_STEPS))


def line_search(problem: Problem, point: Point) -> Float[Array, ""]:
    """A length near the minimum along `-step`. It goes by slopes, which round later than values."""
    loss, eta, change = problem.loss, point.eta, point.change
    # The curvature grows by at most exp(length * rate), so the slope is still negative here.
    rate = loss.curvature_rate * point.moving
    safe = jnp.where(rate > 0, jnp.log1p(rate) / rate, 1)
    lengths = jnp.maximum(safe, np.array([0, 1 / 32, 1 / 8, 1 / 2, 1, 2, 4], safe.dtype))
    if loss.assumed_drift:  # then nothing is known to be safe
        lengths = jnp.append(safe * 4 ** np.arange(-10, 0, dtype=safe.dtype), lengths)
        safe = lengths[0]
    residuals = loss.residual(eta[..., None] - lengths[None, None] * change[..., None])
    pulled = problem.space.penalty[:, None] * point.step
    slopes = lengths * jnp.vdot(pulled, point.step) - jnp.vdot(pulled, point.w)
    slopes -= jnp.tensordot(problem.weights[:, None] * change, residuals, axes=2)
    if problem.l1 is not None:  # along the step, that penalty lies below its chord
        slopes += jnp.sum(problem.l1 @ (jnp.abs(point.w - point.step) - jnp.abs(point.w)))
    short, fall, rise = lengths[:-1], -slopes[:-1], jnp.maximum(slopes[1:], 0)
    # A secant that at most doubles a descending length cannot give back what that length gained.
    guesses = short + jnp.minimum(lengths[1:] - short, short) * fall / (fall + rise)
    best = jnp.max(jnp.where((fall > 0) & (guesses > 0), guesses, safe))
    if problem.l1 is None:
        return best
    # Only a whole step leaves exact zeros, so it is taken whenever it is sure to descend.
    half = lengths[-4]
    descends = half * slopes[-4] + (1 - half) * slopes[-3] < 0
    return jnp.where(descends | (rate <= math.exp(-loss.assumed_drift)), 1, jnp.minimum(best, 1))


def inspect_point(problem: Problem, w: Array, jitter: Any, *, always_reach: bool = False) -> Point:
    loss, rate, eta = problem.loss, problem.loss.curvature_rate, problem.eta(w)
    residual = problem.weights[:, None] * loss.residual(eta)
    misfit = jnp.abs(residual).ravel() @ jnp.ones(residual.size)
    gradient = problem.pull_back(residual) + problem.space.penalty[:, None] * w
    if problem.l1 is None:
        inverse = problem.inverse_hessian(eta, jitter)
        step, unsolved = problem.newton_step(inverse, gradient)
        decrement = jnp.sqrt(jnp.abs(jnp.vdot(gradient, step)))
    else:
        inverse, step, decrement, unsolved = proximal_step(problem, w, eta, gradient, jitter)

    step = problem.centred(step)
    change = problem.change(step)
    moving = jnp.max(jnp.where(problem.weights > 0, loss.spread(change), 0))
    # The reach costs as much as the Hessian, and after a long step nothing could be proven.
    reach = jax.lax.cond(
        True if always_reach else rate * moving < 0.5,
        problem.reach,
        lambda _: jnp.full(len(eta), jnp.inf, float),
        inverse,
    )
    farthest = jnp.max(jnp.where(problem.weights > 0, reach, 0))
    drift = drift_from_share(inverse.jitter_share) + loss.assumed_drift
    noise = gradient_noise(problem, w, eta, misfit, inverse, reach)
    return Point(
        w=w,
        eta=eta,
        residual=residual,
        misfit=misfit,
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
        distance=distance_after_step(decrement, noise + unsolved, drift, rate * farthest),
    )


def gradient_noise(
    problem: Problem, w: Array, eta: Array, misfit: Array, inverse: Inverse, reach: Array
) -> Float[Array, ""]:
    """An allowance for rounding in the gradient's norm. The arguments are as in `Point`."""
    # Each term of the gradient is rounded in proportion to its residual.
    terms = epsilon() * jnp.sqrt(inverse.condition * jnp.minimum(misfit, _typical_weight(problem)))
    noise = terms + (inverse.rounding if isinstance(inverse, Face) else 0)
    if (rounding := problem.loss.rounding(eta, jnp.linalg.norm(w[1:]))) is None:
        noise += terms  # as much again, for the rounding of `eta`
    else:
        pulls = jnp.where(reach < jnp.inf, problem.weights * reach, 0)
        # Residuals that round to 0 all err the same way, and could pass for an optimum.
        noise += jnp.linalg.norm(rounding * pulls) + problem.loss.least_residual * jnp.sum(pulls)
    return noise


def _may_separate(problem: Problem) -> Bool[Array, ""]:
    """Whether there may be no finite optimum."""
    penalty, loss = problem.space.penalty, problem.loss
    if problem.l1 is not None:
        penalty += problem.l1
    free = jnp.any(penalty[1:] == 0) | (penalty[0] == 0) & loss.intercept_may_run_off()
    return free & (loss.curvature_rate > 0)


def _typical_weight(problem: Problem) -> Float[Array, ""]:
    """That of a row in the Hessian."""
    return mean_weight(problem.weights) * problem.loss.typical_curvature
