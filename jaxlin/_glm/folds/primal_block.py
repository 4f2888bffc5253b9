"""A block of folds in the coordinates of a `Space`, whose gradients pass over the rows."""

from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxlin._data.matrix import take_rows
from jaxlin._data.record import Record
from jaxlin._glm.bound import prove
from jaxlin._glm.folds.changes import Changes
from jaxlin._glm.folds.missing import MissingCells
from jaxlin._glm.folds.preconditioner import Preconditioner
from jaxlin._glm.folds.remainder import Remainder
from jaxlin._glm.folds.rows import Rows
from jaxlin._glm.folds.saturation import Saturation
from jaxlin._glm.folds.shared_steps import Block, Iterate
from jaxlin._glm.point import Point, span_error
from jaxlin._glm.problem import Problem, take_offset
from jaxlin.linear import Linear
from jaxlin.optim._linear_solve import column_sums


@dataclass(frozen=True)
class Pass(Record):
    """The gradient of each fold's loss.

    Attributes:
        moved: At least the most that a training row's `eta` has moved from the full fit.
        error: A bound on that of `gradient`, in the norm of the full fit's inverse Hessian.
    """

    gradient: Float[Array, "size scores folds"]
    moved: Float[Array, " folds"]
    error: Float[Array, " folds"]


@dataclass(frozen=True, kw_only=True)
class PrimalBlock(Block):
    """A block whose `v` is the space's `w`, except where `_point` says otherwise.

    Attributes:
        y: The rows' classes, which are read only if they are balanced.
        remainder: What rough gradients need, if there are any.
        missing: The cells that each fold fills for itself, if there are any.
    """

    problem: Problem
    full: Point
    saturation: Saturation
    changes: Changes
    preconditioner: Preconditioner
    y: Any
    remainder: Remainder | None = None
    missing: MissingCells | None = None

    @property
    def has_rough_gradient(self) -> bool:
        return self.remainder is not None

    def take(self, slots: Int[Array, " slots"]) -> Self:
        changes = jax.tree.map(lambda each: each[..., slots], self.changes)
        preconditioner = self.preconditioner.take(slots)
        return replace(
            self, members=self.members[slots], changes=changes, preconditioner=preconditioner
        )

    def start(self) -> tuple[Array, int]:
        return jnp.repeat(self.full.w[..., None], len(self.members), axis=2), len(self.full.w)

    def inspect(self, v: Array, way: Int[Array, ""]) -> Iterate:
        w = self._point(v)
        gradient, found = self.gradient(v, w, way)
        step = self.precondition(gradient)
        decrement = jnp.sqrt(jnp.abs(column_sums(gradient * step)))
        return self.iterate(v, w, gradient, step, decrement, found)

    def gradient(self, v: Array, w: Array, way: Int[Array, ""]) -> tuple[Array, Pass]:
        """The gradient of the objective, and the pass over the rows that it is from."""
        if self.changes.factors is not None or self._rescales_span:
            found = self.full_pass(w)  # even at the start, such a fold differs in every row
        else:
            # `switch` takes a way past the end as the last.
            ways = [self._first_pass, *[self._rough_pass] * self.has_rough_gradient, self.full_pass]
            found = jax.lax.switch(way, ways, w)
        if self.missing is not None and (shifts := self.changes.shifts) is not None:
            step, weights = w - self.full.w[..., None], self.weights(self.missing.numbers)
            added, moved = self.missing.correction(shifts, w, step, weights)
            found = Pass(found.gradient + added, found.moved + moved, found.error)
        return found.gradient + self.penalty_gradient(v), found

    def iterate(
        self, v: Array, w: Array, gradient: Array, step: Array, decrement: Array, found: Pass
    ) -> Iterate:
        """The iterate, with the distance that its decrement proves."""
        saturation, growth, shifts = self.saturation, self._reach_growth, self.changes.shifts
        # Taking rows out of the Hessian magnifies what its jitter and saturated classes misstate.
        shares = [self.preconditioner.jitter_share, 2 * saturation.share * growth**2]
        eta = self.held_out_eta(w - step)
        if shifts is not None:
            shares.append(2 * growth * shifts.share)
            eta += jnp.sum(shifts.held_out[:, :, None] * (w - step)[None], axis=1)
        noise = growth * (self.full.noise + found.error)
        drift, distance = prove(
            self.problem.loss,
            decrement,
            noise,
            farthest=growth * saturation.farthest,
            shares=shares,
            moved=found.moved,
            log_ratio=self.changes.drift,
        )
        # Farther away, a saturated class might gain curvature.
        near = growth * (decrement + distance) <= saturation.radius
        return Iterate(
            v=v,
            gradient=gradient,
            step=step,
            eta=eta,
            decrement=decrement,
            noise=noise,
            drift=drift,
            distance=jnp.where(near, distance, jnp.inf),
        )

    def reach(self) -> tuple[Array, Array]:
        own = jnp.take(self.full.reach, self.members, mode="fill", fill_value=0)
        return self._reach_growth[:, None] * own, self._reach_growth * self.full.reach.max()

    def rounding(self) -> Float[Array, " folds"]:
        return span_error(self.problem, self.full, self.preconditioner.growth)

    def params(self, end: Iterate) -> Linear:
        space, loss = self.problem.space, self.problem.loss
        shared, intercept = jax.vmap(self.problem.expand, 2, -1)(end.v - end.step)
        coef = shared
        if self._rescales_span:
            coef += space.scale[:, None, None] * self._rescaling(loss.centred(end.v))
        if self.changes.constant is not None:
            coef = jnp.where(self.changes.constant[:, None], 0, coef)
            intercept -= jnp.tensordot(space.scaling.shift, coef - shared, axes=1)
        return jax.vmap(loss.to_linear, -1)(coef, intercept)

    def held_out_eta(self, w: Array) -> Float[Array, "width scores folds"]:
        eta, offset = self.preconditioner.eta(w), take_offset(self.problem.offset, self.members.T)
        return eta if offset is None else eta + offset[:, None]

    def precondition(self, gradient: Float[Array, "size scores folds"]) -> Array:
        return self.preconditioner.solve(self.full.inverse, gradient)

    def penalty(self) -> Float[Array, "size 1 folds"]:
        """The diagonal of each fold's `l2` penalty."""
        space, variance = self.problem.space, self.changes.variance
        penalty = space.penalty[:, None]
        if variance is not None:
            own = variance if space.span is None else variance[space.span.apart]
            penalty *= jnp.pad(own, ((1, len(penalty) - 1 - len(own)), (0, 0)), constant_values=1)
        return penalty[:, None]

    def l1(self) -> Float[Array, "size 1 folds"]:
        """Each fold's `l1` for each coordinate."""
        assert self.problem.l1 is not None
        l1, variance = self.problem.l1[:, None], self.changes.variance
        if variance is not None:
            l1 *= jnp.pad(jnp.sqrt(variance), ((1, 0), (0, 0)), constant_values=1)
        return l1[:, None]

    def penalty_gradient(self, v: Array) -> Float[Array, "size scores folds"]:
        return self.penalty() * self.problem.centred(v)

    def weights(self, index: Any = slice(None)) -> Float[Array, "rows folds"]:
        """Each fold's weights of the rows `[index]`."""
        numbers, factors = jnp.arange(len(self.problem.weights))[index], self.changes.factors
        held_out = jnp.any(numbers[:, None, None] == self.members[None], axis=2)
        weights = jnp.where(held_out, 0, self.problem.weights[index][:, None])
        return weights if factors is None else weights * factors[self.y[index]]

    def full_pass(self, w: Array) -> Pass:
        rows = Rows.of(self.problem, self.full.eta, self.saturation)
        gradient, moved = rows.gradient_by_tiles(w - self.full.w[..., None], self.weights)
        return Pass(gradient, moved, jnp.zeros_like(moved))

    def _first_pass(self, w: Array) -> Pass:
        """`full_pass` at the full fit, where only the held-out rows need be touched."""
        full, zeros = self.full, jnp.zeros(len(self.members))
        every_row = full.gradient - self.problem.space.penalty[:, None] * full.w
        held_out = self.preconditioner.pull_back(
            take_rows(full.residual, self.members).transpose(1, 2, 0)
        )
        return Pass(every_row[..., None] - held_out, zeros, zeros)

    def _rough_pass(self, w: Array) -> Pass:
        assert self.remainder is not None
        step = w - self.full.w[..., None]
        change, moved, error = self.remainder.gradient_change(step, self.members)
        held_out = self.preconditioner.held_out_hessian_times(step)
        return Pass(self._first_pass(w).gradient + change - held_out, moved, error)

    @property
    def _reach_growth(self) -> Float[Array, " folds"]:
        """The most that a row's reach grows from the full fit's norm to the fold's."""
        stretch = 1 if self.changes.shifts is None else self.changes.shifts.stretch
        return stretch * jnp.sqrt(self.preconditioner.growth)

    @property
    def _rescales_span(self) -> bool:
        return self.problem.space.span is not None and self.changes.variance is not None

    def _point(self, v: Array) -> Array:
        """The coordinates `w` for `v`.

        A fold's own scaling turns the span of the rows. In the shared span's coordinates its
        penalty is `w @ inv(S) @ w`, where only S is cheap to apply. So `v` is `inv(S) @ w`.
        """
        span = self.problem.space.span
        if span is None or not self._rescales_span:
            return v
        return v.at[1 + len(span.apart) :].add(span.project(self._rescaling(v)))

    def _rescaling(self, v: Array) -> Float[Array, "features scores folds"]:
        """What a fold's own scaling adds to the coefficients that `v` has in the shared span."""
        span, variance = self.problem.space.span, self.changes.variance
        assert span is not None and variance is not None
        return (1 / variance - 1)[:, None] * span.expand(v[1 + len(span.apart) :])
