r"""One fit by damped Newton steps, which ends with a proof or with the reason why there is none.

Each step is $w \leftarrow w - t\, H^{-1} g$, with the length $t$ from a line search. A fold starts
near its optimum, where the Hessian changes little. So after each Newton step it takes the cheap
steps of `chord.py`, and mostly needs only one Hessian.
"""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxlin._data.precision import epsilon
from jaxlin._data.record import Record
from jaxlin._data.status import Status, flag
from jaxlin._glm.bound import drift_from_share
from jaxlin._glm.cholesky import least_jitter
from jaxlin._glm.chord import LONGEST, take_chord_steps
from jaxlin._glm.coupled.loss import CoupledLoss
from jaxlin._glm.point import SHORT, Point, inspect_point, span_error
from jaxlin._glm.problem import Problem
from jaxlin.optim._solver import Solver

WHOLE = 0.25  # in the log of a row's curvature: a shorter step needs no line search


@dataclass(frozen=True)
class WarmStart(Record):
    """Says that a fold starts from the fit to all rows, which knows its held-out rows.

    Attributes:
        used: False if that fit has failed, so that the start is a cold one after all.
        eta: Its linear predictors, if the fold starts from those and not from coefficients.
    """

    used: Bool[Array, ""]
    eta: Float[Array, "rows scores"] | None = None


@dataclass(frozen=True, kw_only=True)
class _State(Record):
    """Where the next step is from. `warm` is true while that descends from a warm start."""

    w: Float[Array, "size scores"]
    jitter: Float[Array, ""]
    steps: Int[Array, ""]
    warm: Bool[Array, ""]
    finished: Bool[Array, ""]


def solve(
    problem: Problem,
    start: Float[Array, "size scores"],
    solver: Solver,
    margin: ArrayLike,
    warm: WarmStart | None = None,
) -> Point:
    """Step until every row, of any weight, is proven within `margin * tol`, or it is hopeless."""
    loss = problem.loss
    unpenalised, chords = may_separate(problem), warm is not None and problem.has_inverse
    first = _State(
        w=start,
        jitter=jnp.array(least_jitter(start.size), float),
        steps=jnp.zeros((), jnp.int32),
        warm=jnp.array(False) if warm is None else warm.used,
        finished=jnp.array(False),
    )

    @jax.jit  # traced once, for its shapes and for the loop
    def advance(at: _State) -> tuple[_State, Point]:
        origin = None if warm is None or warm.eta is None else (at.warm & (at.steps == 0), warm.eta)
        longest = LONGEST if chords else SHORT
        point = inspect_point(problem, at.w, at.jitter, longest=longest, origin=origin)
        hopeless = (point.decrement <= 4 * point.noise) | (point.unsolved == jnp.inf)
        hopeless |= is_hopeless(
            problem,
            unpenalised,
            at.jitter,
            point.inverse.jitter_share,
            decrement=point.decrement,
            total_residual=point.total_residual,
            moving=point.moving,
        )
        whole = np.False_ if origin is None else origin[0]
        along = problem, point.w, point.step, point.eta, point.change, point.moving
        length = _line_search(*along) if warm is None else step_length(*along, whole)
        # A Hessian that could not be factored is tried again at the same point, with more jitter.
        factored = jnp.isfinite(point.decrement)
        w, steps = jnp.where(factored, at.w - length * point.step, at.w), at.steps + 1

        allowed = margin * (loss.tol_share * solver.tol - loss.output_rounding(point.eta))
        if chords:
            limit = jnp.min(allowed / point.reach)
            point, w = take_chord_steps(problem, point, w, limit, solver.max_steps)
        proven = jnp.all(point.reach * point.distance <= allowed)
        after = _State(
            w=w,
            jitter=jnp.where(factored, at.jitter, 16 * at.jitter),
            steps=steps,
            warm=at.warm,
            finished=proven | hopeless & ~whole | (steps > solver.max_steps),
        )
        if not chords:
            return after, point
        # Only a unique optimum forgets its start. Any other end could leak the held-out rows.
        again = after.finished & at.warm & (point.distance == jnp.inf)
        cold = replace(first, w=problem.cold_start(), warm=jnp.array(False))
        return jax.tree.map(lambda a, b: jnp.where(again, a, b), cold, after), point

    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(advance, first)[1])
    return jax.lax.while_loop(
        lambda state: ~state[0].finished, lambda state: advance(state[0]), (first, blank)
    )[1]


def is_hopeless(
    problem: Problem,
    unpenalised: Bool[Array, ""],
    jitter: Array,
    jitter_share: Array,
    *,
    decrement: Array,
    total_residual: Array,
    moving: Array,
) -> Bool[Array, ""]:
    """True if the steps have failed, or lead to no optimum. The arguments are as in `Point`."""
    loss, weights = problem.loss, problem.weights
    lightest = jnp.min(jnp.where(weights > 0, weights, jnp.inf))
    negligible = epsilon() ** 0.5 * lightest * jnp.minimum(loss.typical_curvature, 1)
    all_rows_right = total_residual < negligible
    # Once a vanishing curvature has sunk below the jitter, the steps to infinity only creep.
    # Below the loss's own rounding, they would go anywhere.
    total = jnp.sum(weights) * loss.typical_curvature
    sunk = (jitter_share >= 0.5) & (decrement**2 <= 16 * jitter * total)
    sunk |= decrement**2 < 32 * lightest * loss.least_residual
    if isinstance(loss, CoupledLoss):  # whose residuals stay large, and round the gradient
        sunk |= decrement**2 < 64 * epsilon() * jnp.sqrt(total * lightest)
    running_off = sunk & (loss.curvature_rate * moving > 0.1)
    failed = (jitter > 1) | ~jnp.isfinite(total_residual)
    return unpenalised & (all_rows_right | running_off) | failed


def step_length(
    problem: Problem, w: Array, step: Array, eta: Array, change: Array, moving: Array, whole: Any
) -> Float[Array, ""]:
    """By a line search, unless the `whole` step is asked for or is short, as most folds' are."""
    if not problem.loss.assumed_drift:
        whole |= problem.loss.curvature_rate * moving < WHOLE
    search = partial(_line_search, problem, w, step, eta, change, moving)
    return jax.lax.cond(whole, lambda: jnp.ones(()), search)


def explain(problem: Problem, point: Point, bound: Array, tol: Array) -> Int[Array, ""]:
    """`OK` if `bound` meets `tol`, and otherwise the reason."""
    scale = jnp.maximum(point.total_residual, problem.typical_weight)
    flat = point.decrement**2 <= 4 * epsilon() ** 0.5 * scale
    separated = may_separate(problem) & (point.distance == jnp.inf) & flat & (point.moving > 1e-3)
    mostly_jitter = drift_from_share(point.inverse.jitter_share) == jnp.inf
    singular = mostly_jitter | (span_error(problem, point) > tol)
    overflowed = ~jnp.isfinite(point.total_residual)
    if isinstance(problem.loss, CoupledLoss):
        # Each step has descended, so this is a fit that improves until its hazards underflow.
        separated |= overflowed & may_separate(problem) & jnp.isfinite(point.eta).all()
        overflowed &= ~separated
    faults = [bound <= tol, overflowed, separated, singular]
    kinds = [Status.OK, Status.DIVERGED, Status.SEPARATED, Status.SINGULAR]
    return jnp.select(faults, [flag(True, kind) for kind in kinds], flag(True, Status.MAX_STEPS))


def _line_search(
    problem: Problem, w: Array, step: Array, eta: Array, change: Array, moving: Array
) -> Float[Array, ""]:
    """A length near the minimum along `-step`. It goes by slopes, which round later than values."""
    loss = problem.loss
    # The curvature grows by at most exp(length * rate), so the slope is still negative here.
    rate = loss.curvature_rate * moving
    safe = jnp.where(rate > 0, jnp.log1p(rate) / rate, 1)
    lengths = jnp.maximum(safe, np.array([0, 1 / 32, 1 / 8, 1 / 2, 1, 2, 4], safe.dtype))
    if loss.assumed_drift:  # then nothing is known to be safe
        lengths = jnp.append(safe * 4 ** np.arange(-10, 0, dtype=safe.dtype), lengths)
        safe = lengths[0]
    residuals = loss.residual(eta[..., None] - lengths[None, None] * change[..., None])
    pulled = problem.space.penalty[:, None] * step
    slopes = lengths * jnp.vdot(pulled, step) - jnp.vdot(pulled, w)
    slopes -= jnp.tensordot(problem.weights[:, None] * change, residuals, axes=2)
    if problem.l1 is not None:  # along the step, that penalty lies below its chord
        slopes += jnp.sum(problem.l1 @ (jnp.abs(w - step) - jnp.abs(w)))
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


def may_separate(problem: Problem) -> Bool[Array, ""]:
    """True if some unknown has no penalty, so that there may be no finite optimum."""
    penalty, loss = problem.space.penalty, problem.loss
    if problem.l1 is not None:
        penalty += problem.l1
    free = jnp.any(penalty[problem.space.n_intercepts :] == 0)
    free |= (penalty[0] == 0) & loss.intercept_may_run_off()
    return free & (loss.curvature_rate > 0)
