"""A block of folds in the dual, where a shared step is one product with the hat matrix.

In the primal it would be four. The allowance for rounding includes what the fit passes on from
other rows, and grows where a fold's curvatures depart from the shared ones. Long sums are split
into parts, so that their rounding does not grow with their length.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxlin._data.matrix import dot
from jaxlin._data.precision import epsilon
from jaxlin._glm.bound import prove
from jaxlin._glm.dual.hat import Dual
from jaxlin._glm.folds.shared_steps import Block, Gradient, Iterate
from jaxlin.linear import Linear
from jaxlin.optim._linear_solve import column_sums


@dataclass(frozen=True)
class DualBlock(Block):
    """Each fold holds out one row. `v` is the change in `eta`, then in `alpha` and the intercept.

    A gradient's product with a step is that of `g` with the change in `eta`, so that comes first.

    Attributes:
        columns: Those of `hat` for the held-out rows.
        reach_growth: The most that a row's reach grows from the full fit's norm to the fold's.
        noise: An allowance for rounding in `eta`, for a row of length 1.
    """

    dual: Dual
    weights: Float[Array, " rows"]
    columns: Float[Array, "rows 1 folds"]
    reach_growth: Float[Array, " folds"]
    noise: Float[Array, " folds"]

    most_steps = 100  # they are cheap beside a fold's own fit

    @classmethod
    def of(cls, dual: Dual, weights: Array, rows: Int[Array, " folds"]) -> "DualBlock":
        gain = 1 / (1 - dual.curvature[rows, 0] * dual.hat[rows, rows])
        sizes = dual.lengths * jnp.abs(dual.alpha[:, 0])
        noise = 2 * epsilon() * (jnp.linalg.norm(sizes) + gain * sizes[rows])
        return cls(rows[:, None], dual, weights, dual.hat[rows].T[:, None], jnp.sqrt(gain), noise)

    def start(self) -> tuple[Array, int]:
        n_rows = len(self.weights)
        return jnp.zeros((2 * n_rows + 1, 1, len(self.members))), n_rows

    def inspect(self, v: Array, way: Int[Array, ""]) -> Iterate:
        dual, rows, folds = self.dual, self.members[:, 0], jnp.arange(len(self.members))
        change, alpha, _ = self._parts(v)
        weights = jnp.where(self._held_out, 0, self.weights[:, None, None])
        g = (
            weights * dual.loss.residual(dual.eta[..., None], change)
            + dual.alpha[..., None]
            + alpha
        )

        def from_columns(_: Array) -> Array:
            residual = self.weights[:, None] * dual.loss.residual(dual.eta)
            shared = dot(dual.hat, residual + dual.alpha)
            return shared[..., None] - self.columns * residual[rows].T[None]

        image = jax.lax.cond(way == Gradient.AT_START, from_columns, lambda g: dot(dual.hat, g), g)
        # Sherman and Morrison's formula takes the held-out row out of the Hessian.
        recoil = self.reach_growth**2 * dual.curvature[rows, 0] * image[rows, 0, folds]
        pushed = g + jnp.where(self._held_out, recoil[None, None], 0)
        move = image + self.columns * recoil[None, None]
        step = [move, pushed - dual.curvature[..., None] * move, dot(dual.lever.T, pushed)]
        decrement = jnp.sqrt(jnp.abs(column_sums(g * move)))

        farthest = jnp.sqrt(jnp.max(jnp.where(self.weights > 0, jnp.diag(dual.hat), 0)))
        noise = self._noise(change, alpha, weights)
        drift, distance = prove(
            dual.loss,
            decrement,
            noise,
            farthest=self.reach_growth * farthest,
            shares=[jnp.where(dual.found, dual.jitter_share * self.reach_growth**2, jnp.inf)],
            moved=jnp.max(jnp.where(weights > 0, jnp.abs(change), 0), axis=(0, 1)),
        )
        return Iterate(
            v=v,
            gradient=g,
            step=jnp.concatenate(step),
            eta=(dual.eta[rows, 0] + change[rows, 0, folds] - move[rows, 0, folds])[None, None],
            decrement=decrement,
            noise=noise,
            drift=drift,
            distance=distance,
        )

    def reach(self) -> tuple[Array, Array]:
        each = jnp.sqrt(jnp.diag(self.dual.hat))
        return self.reach_growth[:, None] * each[self.members], self.reach_growth * each.max()

    def rounding(self) -> Float[Array, " folds"]:
        """The held-out rows' own, and what the fit passes on from the others."""
        dual = self.dual
        passed = self.columns[:, 0] * dual.curvature * dual.lengths[:, None]
        others = jnp.linalg.norm(jnp.where(self._held_out[:, 0], 0, passed), axis=0)
        return self.noise * (dual.lengths[self.members[:, 0]] + self.reach_growth**2 * others)

    def params(self, end: Iterate) -> Linear:
        dual, (_, alpha, intercept) = self.dual, self._parts((end.v - end.step)[:, 0])
        coef, intercept = dual.expand(dual.alpha + alpha, dual.intercept + intercept[0])
        return jax.vmap(dual.loss.to_linear, -1)(coef[:, None], intercept[None])

    @property
    def _held_out(self) -> Array:
        return jnp.arange(len(self.weights))[:, None, None] == self.members.T[None]

    def _parts(self, v: Array) -> tuple[Array, Array, Array]:
        n_rows = len(self.weights)
        return v[:n_rows], v[n_rows:-1], v[-1:]

    def _noise(self, change: Array, alpha: Array, weights: Array) -> Float[Array, " folds"]:
        """An allowance for rounding in the gradient, in the norm of the fold's preconditioner.

        `eta` comes from `hat`, and not from `alpha`. Its rounding would drop out of the
        gradient if the fold's curvature were that of all rows.
        """
        dual, eta = self.dual, self.dual.eta[..., None] + change
        curvature = dual.loss.hessian_times(eta, weights[:, 0])(jnp.ones_like(eta))
        shared, lengths = dual.curvature[..., None], dual.lengths[:, None, None]
        pushed = jnp.sqrt(column_sums((lengths * (alpha + shared * change)) ** 2))
        rounding = lengths * (self.noise + 2 * epsilon() * pushed)[None, None]
        errors = jnp.abs(curvature - shared) * rounding + epsilon() * jnp.abs(dual.alpha[..., None])
        squares = column_sums(jnp.diag(dual.hat)[:, None, None] * errors**2)
        # In float32, the true error on a post of real text has come to 1.7 times that root.
        return 3 * self.reach_growth * jnp.sqrt(squares)
