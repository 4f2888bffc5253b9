r"""Newton's method on a working set, which ends with a proof or gives up.

Each Newton step goes to the minimum that `active_set.py` finds. *Chord steps* then reuse its
factor $P$, with a BFGS correction, for as long as the support and the signs hold. On that face the
penalty is linear, so $v = g + \mathrm{l1} \cdot \mathrm{sign}(w)$ is a subgradient at $w$, and
`bound.py` turns $\lVert v \rVert$ into a distance from the optimum.

A path runs this loop thousands of times on small arrays, where the time goes by the number of
kernels. So it finds only what its own proof needs, and takes its sums together.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxlin._data.precision import epsilon
from jaxlin._data.record import Record
from jaxlin._glm.bound import prove
from jaxlin._glm.cholesky import least_jitter
from jaxlin._glm.chord import LONGEST, MOST_STEPS, SLOWEST
from jaxlin._glm.l1.active_set import minimise
from jaxlin._glm.l1.hessian import Factor, Hessian
from jaxlin._glm.l1.working_set import WorkingSet
from jaxlin._glm.newton import WarmStart, is_hopeless, may_separate, step_length
from jaxlin._glm.point import gradient_at, gradient_noise
from jaxlin._glm.secant import Visit, secant_factors
from jaxlin._run.control import only_if
from jaxlin._run.reductions import reduce_together

USUAL_REACH = 30.0  # a guess that only says when to find the true one


@dataclass(frozen=True, kw_only=True)
class Descent(Record):
    """Where the steps have led.

    Attributes:
        distance: A bound on how far `w` is from the optimum on its support, in the Hessian's norm.
        reach: That of the watched rows, in that norm.
        leeway: How far that can move the gradient of a column of length 1.
        converged: Whether further steps would change nothing that matters.
    """

    w: Float[Array, "size 1"]
    distance: Float[Array, ""]
    reach: Float[Array, " watched"]
    leeway: Float[Array, ""]
    converged: Bool[Array, ""]
    jitter: Float[Array, ""]
    steps: Int[Array, ""]
    finished: Bool[Array, ""]


@dataclass(frozen=True, kw_only=True)
class _Face(Record):
    """What the chord steps keep from a Newton step. The other fields are as in `prove`.

    Attributes:
        eta: Where the Hessian was formed.
        allowed: The distance at which they may stop.
    """

    hessian: Hessian
    factor: Factor
    signs: Float[Array, " size"]
    eta: Float[Array, "rows scores"]
    allowed: Float[Array, ""]
    noise: Float[Array, ""]
    farthest: Float[Array, ""]
    jitter_share: Float[Array, ""]


@dataclass(frozen=True, kw_only=True)
class _Chord(Record):
    """The `best` point so far with what is known of it, the `last` visit, and the next `w`.

    Attributes:
        drift: That of the curvature, as far as the optimum.
    """

    best: Float[Array, " size"]
    decrement: Float[Array, ""]
    distance: Float[Array, ""]
    drift: Float[Array, ""]
    last: Visit
    w: Float[Array, " size"]
    count: Int[Array, ""]
    going: Bool[Array, ""]


def descend(
    problem: WorkingSet,
    start: Float[Array, "size 1"],
    watched: Float[Array, "watched size"],
    allowed: Float[Array, ""],
    max_steps: Int[Array, ""],
    warm: WarmStart | None,
) -> Descent:
    """Step until the `watched` rows of the design have their `eta` within `allowed`, if it can."""
    loss, l1, unpenalised = problem.loss, problem.l1, may_separate(problem)
    # The reach of many rows costs as much as a Hessian, so it is guessed until the end is near.
    each, many = np.arange(loss.n_scores), len(watched) >= len(start)

    def advance(at: Descent) -> Descent:
        whole: Any = np.False_  # a step from linear predictors has no line to search along
        origin = None
        if warm is not None and warm.eta is not None:
            origin = (whole := warm.used & (at.steps == 0)), warm.eta
        at = replace(at, w=problem.centred(at.w))
        eta, residual, gradient = gradient_at(problem, at.w, origin)
        hessian, w = problem.solver_at(eta, at.jitter), at.w[:, 0]
        end = minimise(hessian, w, gradient[:, 0], l1, problem.moving, problem.admit)
        step = (w - end.z)[:, None]
        change = problem.change(step)
        curvature = problem.weights[:, None] * loss.curvature(eta)(each, each)
        (total_residual,), (moving, steepest) = reduce_together(
            sums=[jnp.abs(residual).sum(axis=1)],
            maxima=[jnp.where(problem.weights > 0, loss.spread(change), 0), curvature.max(axis=1)],
        )
        length = step_length(problem, at.w, step, eta, change, moving, whole)

        # A Hessian that could not be factored is tried again at the same point, with more jitter.
        factored = jnp.isfinite(end.decrement)
        near = factored & (length == 1) & (loss.curvature_rate * moving < LONGEST)

        condition, jitter_share = hessian.conditioning(end.factor)
        per_diagonal = jnp.where(end.factor.on, 1 / hessian.diagonal, 0)
        (longest, balanced), _ = reduce_together(
            sums=[per_diagonal * problem.lengths**2, per_diagonal * l1 * l1]
        )
        # No entry exceeds its column's length. That is crude, but only enters the second order.
        farthest = min(loss.n_scores, 2) * jnp.sqrt(condition * longest)
        leveraged = jnp.minimum(farthest, jax.lax.rsqrt(curvature[:, 0]))  # no leverage exceeds 1
        noise = gradient_noise(problem, at.w, eta, total_residual, condition, leveraged)
        noise += epsilon() * jnp.sqrt(condition * balanced)  # where the gradient balances `l1`
        find_reach = partial(problem.reach_of, watched)
        norms = jax.tree_util.Partial(type(hessian).squared_norms, hessian, end.factor)
        reach = at.reach if many else find_reach(norms)
        face = _Face(
            hessian=hessian,
            factor=end.factor,
            signs=jnp.sign(end.z),
            eta=eta,
            allowed=allowed / jnp.max(reach),
            noise=noise,
            farthest=farthest,
            jitter_share=jitter_share,
        )
        after = jnp.where(factored, w - length * step[:, 0], w)
        chord = _take_chord_steps(problem, face, after, jnp.where(near, max_steps, 0))
        if many:
            ends = chord.distance <= jnp.maximum(face.allowed, 1e3 * noise)
            reach = only_if(ends, find_reach, norms, otherwise=reach)
            chord = replace(chord, distance=jnp.where(ends, chord.distance, jnp.inf))
        stalled = ~whole & (end.decrement <= 4 * noise)
        converged = stalled | (chord.distance * jnp.max(reach) <= allowed)
        hopeless = is_hopeless(
            problem,
            unpenalised,
            at.jitter,
            jitter_share,
            decrement=end.decrement,
            total_residual=total_residual,
            moving=moving,
        )
        return Descent(
            w=chord.best[:, None],
            distance=chord.distance,
            reach=reach,
            leeway=jnp.exp(chord.drift) * jnp.sqrt(steepest) * chord.distance,
            converged=converged,
            jitter=jnp.where(factored, at.jitter, 16 * at.jitter),
            steps=at.steps + 1,
            finished=converged | hopeless & ~whole | (at.steps >= max_steps),
        )

    first = Descent(
        w=start,
        distance=jnp.zeros(()),
        reach=jnp.full(len(watched), USUAL_REACH, float),
        leeway=jnp.zeros(()),
        converged=jnp.array(False),
        jitter=jnp.array(least_jitter(len(start)), float),
        steps=jnp.zeros((), np.int32),
        finished=jnp.array(False),
    )
    return jax.lax.while_loop(lambda at: ~at.finished, advance, first)


def _take_chord_steps(problem: WorkingSet, face: _Face, start: Array, most: Any) -> _Chord:
    loss, l1, on = problem.loss, problem.l1, face.factor.on
    most = jnp.minimum(most, MOST_STEPS)

    def advance(at: _Chord) -> _Chord:
        eta, _, gradient = gradient_at(problem, at.w[:, None])
        slope = jnp.where(on, gradient[:, 0] + l1 * face.signs, 0)
        visit = Visit(at.w, slope, face.hessian.solve(face.factor, slope[None])[0])
        s, y, Hy = (new - old for new, old in zip(visit, at.last, strict=True))
        excess = (jnp.abs(gradient[:, 0]) - l1) * jax.lax.rsqrt(face.hessian.diagonal)
        (squared, *products), (entering, crossed) = reduce_together(
            sums=[slope * visit.step, s * y, s * slope, y * visit.step, y * Hy],
            maxima=[
                jnp.where(on | ~problem.moving, 0, excess),
                jnp.where(l1 > 0, jnp.abs(jnp.sign(at.w) - face.signs), 0),
            ],
        )
        moves = jnp.where(problem.weights > 0, loss.spread(eta - face.eta), 0)
        decrement = jnp.sqrt(jnp.abs(squared))
        drift, beyond = prove(
            loss,
            decrement,
            face.noise,
            farthest=face.farthest,
            shares=[face.jitter_share],
            moved=jnp.max(moves),
        )
        better = (crossed == 0) & (decrement < SLOWEST * at.decrement)
        # No gradient moves by more than the root of its diagonal, for each unit of distance.
        holds = entering <= 2 * (decrement + face.noise)
        distance = jnp.where(holds, decrement + beyond, jnp.inf)
        a, b = secant_factors(*products)
        first = at.count == 0  # which has no secant
        return _Chord(
            best=jnp.where(better, at.w, at.best),
            decrement=decrement,
            distance=jnp.where(better, distance, at.distance),
            drift=jnp.where(
                better, drift + loss.curvature_rate * face.farthest * distance, at.drift
            ),
            last=visit,
            w=at.w - visit.step - jnp.where(first, 0, a * s + b * Hy),
            count=at.count + 1,
            going=better & holds & (distance > face.allowed) & (at.count + 1 < most),
        )

    far = jnp.array(jnp.inf, float)
    first = _Chord(
        best=start,
        decrement=far,
        distance=far,
        drift=far,
        last=Visit(start, start, start),
        w=start,
        count=jnp.zeros((), np.int32),
        going=most > 0,
    )
    return jax.lax.while_loop(lambda at: at.going, advance, first)
