r"""Iterating a block of folds together, around the Hessian of the fit to all rows.

Each fold starts from the fit to all rows, and takes *shared steps*

$$w \leftarrow w - P^{-1} g(w) - \text{a BFGS correction},$$

where $g$ is its true gradient, and $P$ the shared Hessian without its held-out rows. For all folds
of a block, the gradients are two matrix products with the design. A fold stops once `bound.py`
proves it near enough to its optimum.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxlin._data.matrix import take_rows
from jaxlin._data.record import Record
from jaxlin._glm.bound import distance_after_step, drift_from_share
from jaxlin._glm.folds.changes import Changes
from jaxlin._glm.folds.preconditioner import Preconditioner
from jaxlin._glm.folds.rows import Rows
from jaxlin._glm.folds.saturation import Saturation
from jaxlin._glm.newton import Point
from jaxlin._glm.problem import Problem
from jaxlin.linear import Linear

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
        moved: At least the most that a training row's `eta` has moved from the full fit.
        error: A bound on that of `gradient`, in the norm of the full fit's inverse Hessian.
    """

    gradient: Float[Array, "size scores folds"]
    moved: Float[Array, " folds"]
    error: Float[Array, " folds"]


@dataclass(frozen=True)
class Block(Record):
    """A block of folds, and the fit to all rows that they start from.

    `y` is read only for balanced classes.
    """

    problem: Problem
    full: Point
    saturation: Saturation
    members: Int[Array, "folds width"]
    changes: Changes
    preconditioner: Preconditioner
    y: Any

    most_steps: ClassVar[int] = MAX_SHARED_STEPS

    @property
    def reach_growth(self) -> Float[Array, " folds"]:
        """The most that a row's reach grows from the full fit's norm to the fold's."""
        return jnp.sqrt(self.preconditioner.growth)

    def reach(self) -> Float[Array, "folds width"]:
        """The held-out rows' reach in their fold's norm."""
        own = jnp.take(self.full.reach, self.members, mode="fill", fill_value=0)
        return self.reach_growth[:, None] * own

    def run(self, allowed: Float[Array, " folds"], max_steps: Array) -> Iterate:
        """Step until each fold is proven within its `allowed` distance, or is hopeless."""

        def advance(previous: Iterate, v: Array, first: Array) -> tuple[Iterate, Array]:
            latest = self._inspect(v, allowed, first)
            step = jnp.where(latest.settled[None, None], 0, _corrected_step(previous, latest))
            return latest, v - step

        folds = len(self.members)
        start = jnp.repeat(self.full.w[..., None], folds, axis=2)
        # A previous point equal to the first one gives no secant, so the first step is Newton's.
        blank = Iterate(start, start, start, start, jnp.zeros(folds), jnp.zeros(folds, bool))
        return until_settled(advance, blank, jnp.minimum(self.most_steps, max_steps))

    def params(self, end: Iterate) -> Linear:
        """Each fold's `w - step`, in the units of `X`."""
        space, loss = self.problem.space, self.problem.loss
        shared, intercept = jax.vmap(space.expand, 2, -1)(loss.centred(end.v - end.step))
        coef = shared
        if self._bends:
            coef += space.scale[:, None, None] * self._bend(loss.centred(end.v))
        if self.changes.constant is not None:
            coef = jnp.where(self.changes.constant[:, None], 0, coef)
            intercept -= jnp.tensordot(space.scaling.shift, coef - shared, axes=1)
        return jax.vmap(loss.to_linear, -1)(coef, intercept)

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
        numbers, factors = jnp.arange(len(self.problem.weights))[index], self.changes.factors
        held_out = jnp.any(numbers[:, None, None] == self.members[None], axis=2)
        weights = jnp.where(held_out, 0, self.problem.weights[index][:, None])
        return weights if factors is None else weights * factors[self.y[index]]

    def _inspect(self, v: Array, allowed: Array, at_start: Array) -> Iterate:
        full, saturation, w = self.full, self.saturation, self._point(v)
        if self.changes.factors is not None or self._bends:
            found = self._pass(w)
        else:
            found = jax.lax.cond(at_start, lambda _: self._first_pass(), self._pass, w)
        gradient = found.gradient + self.penalty() * self.problem.loss.centred(v)
        step = self.preconditioner.solve(full.inverse, gradient)
        decrement = jnp.sqrt(jnp.abs(fold_sums(gradient * step)))

        # The m and the R of the bound, in the norm of the fold's own preconditioner.
        rate = self.problem.loss.curvature_rate
        drift = rate * found.moved + self.changes.drift + self.preconditioner.drift
        drift += drift_from_share(2 * saturation.share * self.preconditioner.growth)
        reach = rate * self.reach_growth * saturation.farthest
        noise = self.reach_growth * (full.noise + found.error)
        distance = distance_after_step(decrement, noise, drift, reach)
        # Farther away, a saturated class might gain curvature.
        near = self.reach_growth * (decrement + distance) <= saturation.radius
        distance = jnp.where(near, distance, jnp.inf)
        # Even a gradient of 0 would then prove too little.
        hopeless = ~(jnp.exp(drift) * noise <= allowed)
        return Iterate(v, w, gradient, step, distance, (distance <= allowed) | hopeless)

    def _pass(self, w: Array) -> Pass:
        rows = Rows.of(self.problem, self.full.eta, self.saturation)
        gradient, moved = rows.gradient_by_tiles(w - self.full.w[..., None], self.weights)
        return Pass(gradient, moved, jnp.zeros_like(moved))

    def _first_pass(self) -> Pass:
        """`_pass` at the full fit, where only the held-out rows need be touched."""
        full, zeros = self.full, jnp.zeros(len(self.members))
        every_row = full.gradient - self.problem.space.penalty[:, None] * full.w
        held_out = self.preconditioner.pull_back(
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


def _corrected_step(previous: Iterate, latest: Iterate) -> Array:
    s, y = latest.v - previous.v, latest.gradient - previous.gradient
    Hy = latest.step - previous.step
    a, b = bfgs_correction(s, y, Hy, latest.gradient, latest.step)
    return latest.step + a * s + b * Hy


def bfgs_correction(s: Array, y: Array, Hy: Array, g: Array, Hg: Array) -> Array:
    """The `(a, b)` with `H₊g = Hg + a·s + b·Hy`, after a step `s` that changed the gradient by `y`.

    H is the inverse of P, and H₊ its BFGS update. One update is enough, since a fold's curvature
    changes mostly along its path. Without a previous step, `s` is 0, and so are `a` and `b`.
    """
    products = jnp.stack([s * y, s * g, y * Hg, y * Hy], axis=2)
    sy, sg, yHg, yHy = fold_sums(products)[:, None, None]
    alpha = sg / sy
    return jnp.where(sy[None] > 0, jnp.stack([alpha - (yHg - alpha * yHy) / sy, -alpha]), 0)


def fold_sums(terms: Float[Array, "size scores ..."]) -> Array:
    """Sums over the first two axes. As a product this is one kernel; as a reduction, three."""
    return jnp.tensordot(jnp.ones(terms.shape[:2]), terms, axes=2)
