r"""Newton steps for sparse rows and one score, which never form the Hessian $H$.

Conjugate gradients find each step from products with the rows. The proof needs an upper limit on
$H^{-1}$, and the penalty gives one. Let $c$ be the intercept's curvature, and $\mu$ the mean row
under the rows' curvatures. Once the columns are centred at $\mu$, the intercept is apart from them,
and their own Hessian is at least the penalty $\Lambda$. So for any $g = (g_0, g_1)$,

$$g^\top H^{-1} g \le g_0^2 / c + (g_1 - g_0 \mu)^\top \Lambda^{-1} (g_1 - g_0 \mu).$$

That limits each row's reach, and what is left of a step that is not fully solved.
"""

from dataclasses import dataclass

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from jaxlin._data.matrix import map_entries
from jaxlin._data.record import Record
from jaxlin._glm.conjugate_gradients import Vectors, conjugate_gradients
from jaxlin._glm.problem import Problem

MAX_PRODUCTS = 1000  # for one step. A Hessian that needs more is quicker to factor
DIAGONAL_SHARE = 0.01  # the whole diagonal would undo the clustering of eigenvalues at the penalty


@dataclass(frozen=True)
class Unfactored(Record):
    """A Hessian, in place of its `Inverse`, whose `condition` and `jitter_share` it has too.

    Attributes:
        curvature: Each row's, weighted.
        mean: $\\mu$, after a 0 for the intercept.
        floor: $c$, and then $\\Lambda$.
    """

    curvature: Float[Array, " rows"]
    diagonal: Float[Array, " size"]
    mean: Float[Array, " size"]
    floor: Float[Array, " size"]
    condition: Float[Array, ""]
    jitter_share: Float[Array, ""]

    def centred_solve(self, diagonal: Float[Array, " size"], g: Vectors) -> Vectors:
        """With the Hessian that has this `diagonal` in the centred columns."""
        mean = self.mean[:, None, None]
        step = (g - mean * g[:1]) / diagonal[:, None, None]
        return step.at[0].add(-jnp.sum(mean * step, axis=0))


@dataclass(frozen=True)
class MatrixFree(Problem):
    """Its space has no span. Where a column has no penalty, it proves nothing and stops at once."""

    def inverse_hessian(self, eta: Float[Array, "rows 1"], jitter: ArrayLike) -> Unfactored:  # type: ignore[override]
        design, penalty = self.space.design, self.space.penalty
        curvature = self.weights * self.loss.curvature(eta)(0, 0)
        diagonal = map_entries(design, jnp.square).T @ curvature + penalty
        mean = (design.T @ (curvature * self._constant) / diagonal[0]).at[0].set(0)
        floor = penalty.at[0].set(diagonal[0])
        condition = 1 + jnp.max(diagonal / floor) + diagonal[0] * jnp.sum(mean**2 / floor)
        return Unfactored(curvature, diagonal, mean, floor, condition, jitter_share=jnp.zeros(()))

    def newton_step(self, inverse: Unfactored, gradient: Array) -> tuple[Array, Array]:  # type: ignore[override]
        def hessian_times(v: Vectors) -> Vectors:
            image = self.pull_back(inverse.curvature[:, None, None] * self.change(v))
            return image + self.space.penalty[:, None, None] * v

        def norm(g: Vectors) -> Array:
            return jnp.sqrt(jnp.vdot(g, inverse.centred_solve(inverse.floor, g)))

        g = jnp.where(self.loss.movable(inverse.floor[:1])[None], gradient, 0)[..., None]
        blend = inverse.floor + DIAGONAL_SHARE * (inverse.diagonal - inverse.floor)
        step, solved = conjugate_gradients(
            hessian_times,
            lambda residual: inverse.centred_solve(blend, residual),
            g,
            # Far from the optimum a rough step does as well. Near it, each doubles the digits.
            rtol=jnp.clip(norm(g), 1e-4, 0.1),
            max_steps=MAX_PRODUCTS,
            skipped=~jnp.isfinite(inverse.condition),
        )
        # It enters twice: in the gradient, and between the decrement and the step's own length.
        return step[..., 0], jnp.where(solved[0], 2 * norm(g - hessian_times(step)), jnp.inf)

    def reach(self, inverse: Unfactored) -> Float[Array, " rows"]:  # type: ignore[override]
        squares = map_entries(self.space.design, jnp.square) @ (1 / inverse.floor).at[0].set(0)
        centred = jnp.sqrt(squares) + jnp.sqrt(jnp.sum(inverse.mean**2 / inverse.floor))
        return jnp.sqrt(self._constant / inverse.floor[0] + centred**2)

    @property
    def _constant(self) -> Float[Array, ""]:
        """The design's first column: 1, or 0 if a penalty holds the intercept at 0."""
        return 1 - self.space.penalty[0]
