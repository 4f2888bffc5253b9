"""Iterating a block of folds together, around the Hessian of the fit to all rows.

Such a shared step costs two matrix products with the design, and one sigmoid per row and fold.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxlin._data.matrix import take_rows
from jaxlin._data.record import Record
from jaxlin.linear import Linear
from jaxlin.models.logistic._bound import distance_after_step, drift_from_slack
from jaxlin.models.logistic._changes import Changes
from jaxlin.models.logistic._downdate import Downdate
from jaxlin.models.logistic._newton import Point
from jaxlin.models.logistic._problem import Problem
from jaxlin.models.logistic._rows import Rows
from jaxlin.models.logistic._saturation import Saturation

MAX_SHARED_STEPS = 30  # by then a fold's own Newton steps are cheaper


@dataclass(frozen=True)
class Iterate(Record):
    """Each fold's latest point, and what the preconditioner P says of it.

    Attributes:
        v: What the steps update. It equals `w`, except where `Block._point` says otherwise.
        step: `inv(P) @ gradient`.
        distance: A bound on how far `w - step` is from the fold's optimum, in the norm of P.
        settled: Whether the fold is proven, or has moved too far ever to be.
    """

    v: Float[Array, "size scores folds"]
    w: Float[Array, "size scores folds"]
    gradient: Float[Array, "size scores folds"]
    step: Float[Array, "size scores folds"]
    distance: Float[Array, " folds"]
    settled: Bool[Array, " folds"]


@dataclass(frozen=True)
class Pass(Record):
    """The gradient of each fold's loss.

    Attributes:
        moved: At least the most that a training row's logits have moved from the full fit.
        error: A bound on that of `gradient`, in the norm of the full fit's inverse Hessian.
    """

    gradient: Float[Array, "size scores folds"]
    moved: Float[Array, " folds"]
    error: Float[Array, " folds"]


@dataclass(frozen=True)
class Block(Record):
    """A block of folds, and the fit to all rows that they start from."""

    problem: Problem
    full: Point
    saturation: Saturation
    members: Int[Array, "folds width"]
    changes: Changes
    downdate: Downdate
    y: Int[Array, " rows"]

    most_steps: ClassVar[int] = MAX_SHARED_STEPS

    @property
    def stretch(self) -> Float[Array, " folds"]:
        """The most that a row's reach grows from the full fit's norm to the fold's."""
        return jnp.sqrt(self.downdate.growth)

    def reach(self) -> Float[Array, "folds width"]:
        """The held-out rows' reach in their fold's norm."""
        own = jnp.take(self.full.reach, self.members, mode="fill", fill_value=0)
        return self.stretch[:, None] * own

    def run(self, allowed: Float[Array, " folds"], max_steps: Array) -> Iterate:
        """Step until each fold is proven within its `allowed` distance, or is hopeless."""

        def advance(previous: Iterate, v: Array, first: Array) -> tuple[Iterate, Array]:
            latest = self._inspect(v, allowed, first)
            step = jnp.where(latest.settled[None, None], 0, _secant_step(previous, latest))
            return latest, v - step

        folds = len(self.members)
        start = jnp.repeat(self.full.w[..., None], folds, axis=2)
        # A previous point equal to the first one gives no secant, so the first step is Newton's.
        blank = Iterate(start, start, start, start, jnp.zeros(folds), jnp.zeros(folds, bool))
        return until_settled(advance, blank, jnp.minimum(self.most_steps, max_steps))

    def params(self, end: Iterate) -> Linear:
        """Each fold's `w - step`, in the units of `X`."""
        space, link = self.problem.space, self.problem.link
        shared, intercept = jax.vmap(space.expand, 2, -1)(link.centred(end.v - end.step))
        coef = shared
        if self._bends:
            coef += space.scale[:, None, None] * self._bend(link.centred(end.v))
        if self.changes.constant is not None:
            coef = jnp.where(self.changes.constant[:, None], 0, coef)
            intercept -= jnp.tensordot(space.scaling.shift, coef - shared, axes=1)
        return jax.vmap(link.to_linear, -1)(coef, intercept)

    @property
    def _bends(self) -> bool:
        return self.problem.space.span is not None and self.changes.variance is not None

    def _point(self, v: Array) -> Array:
        """The coordinates `w` for `v`.

        A fold's own scaling bends the span of the rows. In the shared span's coordinates its
        penalty is `w @ inv(S) @ w`, where only S is cheap to apply. So `v` is `inv(S) @ w`.
        """
        span = self.problem.space.span
        if span is None or not self._bends:
            return v
        return v.at[1 + len(span.apart) :].add(span.project(self._bend(v)))

    def _bend(self, v: Array) -> Float[Array, "features scores folds"]:
        """What a fold's own scaling adds to the coefficients that `v` has in the shared span."""
        span, variance = self.problem.space.span, self.changes.variance
        assert span is not None and variance is not None
        return (1 / variance - 1)[:, None] * span.expand(v[1 + len(span.apart) :])

    def penalty(self) -> Float[Array, "size 1 folds"]:
        """Each fold's own."""
        space, variance = self.problem.space, self.changes.variance
        penalty = space.penalty[:, None]
        if variance is not None:
            own = variance if space.span is None else variance[space.span.apart]
            penalty *= jnp.pad(own, ((1, len(penalty) - 1 - len(own)), (0, 0)), constant_values=1)
        return penalty[:, None]

    def weights(self, index: Any = slice(None)) -> Float[Array, "rows folds"]:
        """Each fold's own, for the rows `[index]`."""
        numbers, factors = jnp.arange(len(self.y))[index], self.changes.factors
        held_out = jnp.any(numbers[:, None, None] == self.members[None], axis=2)
        weights = jnp.where(held_out, 0, self.problem.weights[index][:, None])
        return weights if factors is None else weights * factors[self.y[index]]

    def _inspect(self, v: Array, allowed: Array, at_start: Array) -> Iterate:
        full, saturation, w = self.full, self.saturation, self._point(v)
        if self.changes.factors is not None or self._bends:
            found = self._pass(w)
        else:
            found = jax.lax.cond(at_start, lambda _: self._first_pass(), self._pass, w)
        gradient = found.gradient + self.penalty() * self.problem.link.centred(v)
        step = self.downdate.solve(full.inverse, gradient)
        decrement = jnp.sqrt(jnp.abs(totals(gradient * step)))
        drift = found.moved + self.changes.drift + self.downdate.drift
        drift += drift_from_slack(2 * saturation.share * self.downdate.growth)
        noise = self.stretch * (full.noise + found.error)
        distance = distance_after_step(decrement, noise, drift, self.stretch * saturation.farthest)
        # Farther away, a saturated class might gain curvature.
        near = self.stretch * (decrement + distance) <= saturation.radius
        distance = jnp.where(near, distance, jnp.inf)
        hopeless = ~(jnp.exp(drift) * noise <= allowed)
        return Iterate(v, w, gradient, step, distance, (distance <= allowed) | hopeless)

    def _pass(self, w: Array) -> Pass:
        rows = Rows.of(self.problem, self.full.logits, self.saturation)
        gradient, moved = rows.gradient_by_tiles(w - self.full.w[..., None], self.weights)
        return Pass(gradient, moved, jnp.zeros_like(moved))

    def _first_pass(self) -> Pass:
        """`_pass` at the full fit, where only the held-out rows need be touched."""
        full, zeros = self.full, jnp.zeros(len(self.members))
        every_row = full.gradient - self.problem.space.penalty[:, None] * full.w
        held_out = self.downdate.pull_back(
            take_rows(full.residual, self.members).transpose(1, 2, 0)
        )
        return Pass(every_row[..., None] - held_out, zeros, zeros)


def until_settled(advance: Callable[..., tuple[Any, Any]], blank: Any, most_steps: Array) -> Any:
    """Repeats `advance(previous, v, first)`, which gives the iterate at `v` and the next `v`."""

    def unfinished(state: tuple[Any, Any, Array]) -> Array:
        return ~jnp.all(state[0].settled) & (state[2] <= most_steps)

    def step(state: tuple[Any, Any, Array]) -> tuple[Any, Any, Array]:
        previous, v, steps = state
        return *advance(previous, v, steps == 0), steps + 1

    return jax.lax.while_loop(unfinished, step, (blank, blank.v, jnp.zeros((), jnp.int32)))[0]


def _secant_step(previous: Iterate, latest: Iterate) -> Array:
    moved, swerve = latest.v - previous.v, latest.step - previous.step
    a, b = secant(moved, latest.gradient - previous.gradient, swerve, latest.gradient, latest.step)
    return latest.step + a * moved + b * swerve


def secant(moved: Array, turned: Array, swerve: Array, gradient: Array, step: Array) -> Array:
    """What one BFGS update of P adds to `step`, as multiples of `moved` and `swerve`.

    A fold's curvature changes mostly along its path. The first three arguments are the latest
    changes in the point, the gradient and the step.
    """
    pairs = (moved * turned, moved * gradient, turned * step, turned * swerve)
    bend, slope, push, twist = totals(jnp.stack(pairs, axis=2))[:, None, None]
    along = slope / bend
    return jnp.where(bend[None] > 0, jnp.stack([along - (push - along * twist) / bend, -along]), 0)


def totals(terms: Float[Array, "size scores ..."]) -> Array:
    """Sums over the first two axes. As a product this is one kernel; as a reduction, three."""
    return jnp.tensordot(jnp.ones(terms.shape[:2]), terms, axes=2)
