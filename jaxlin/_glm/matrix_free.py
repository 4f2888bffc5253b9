r"""Newton steps that never form the Hessian $H$, for sparse rows or for many unknowns.

Conjugate gradients find each step from products with the rows. The proof needs an upper limit on
$H^{-1}$, and the penalty gives one. Let $C$ be the intercepts' block of $H$, and $M C$ the block
that links the columns with them, so that $M$ is the mean row under the rows' curvatures. Once the
columns are centred at $M$, the intercepts are apart from them, and their own Hessian is at least
the penalty $\Lambda$. So for any $g = (g_0, g_1)$,

$$g^\top H^{-1} g \le g_0^\top C^{-1} g_0 + (g_1 - M g_0)^\top \Lambda^{-1} (g_1 - M g_0).$$

That limits each row's reach, and what is left of a step that is not fully solved.
"""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxlin._data.matrix import dot, map_entries
from jaxlin._data.record import Record
from jaxlin._glm.problem import Problem
from jaxlin.optim._linear_solve import Vectors, conjugate_gradients

MAX_PRODUCTS = 1000  # for one step. A Hessian that needs more is quicker to factor
DIAGONAL_SHARE = 0.01  # the whole diagonal would undo the clustering of eigenvalues at the penalty


@dataclass(frozen=True)
class Unfactored(Record):
    """A Hessian, in place of its `Inverse`, whose `condition` and `jitter_share` it has too.

    Attributes:
        eta: Where it is taken.
        diagonal: Its diagonal, as a mean over the scores.
        mean: $M$, after zeros for the intercepts.
        intercepts: $C^{-1}$, on the changes that move the outputs.
    """

    eta: Float[Array, "rows scores"]
    diagonal: Float[Array, " size"]
    mean: Float[Array, "size scores scores"]
    intercepts: Float[Array, "scores scores"]
    condition: Float[Array, ""]
    jitter_share: Float[Array, ""]

    def centred_solve(self, diagonal: Float[Array, " size"], g: Vectors) -> Vectors:
        """Solve with the Hessian whose centred columns have this `diagonal`."""
        step = (g - jnp.tensordot(self.mean, g[0], axes=1)) / diagonal[:, None, None]
        step = step.at[0].set(self.intercepts @ g[0])
        return step.at[0].add(-jnp.tensordot(self.mean, step, axes=((0, 1), (0, 1))))


@dataclass(frozen=True)
class MatrixFree(Problem):
    """Where a column has no penalty, it proves nothing and stops at once."""

    has_inverse = False

    def inverse_hessian(self, eta: Float[Array, "rows scores"], jitter: ArrayLike) -> Unfactored:  # type: ignore[override]
        (design, penalty), scores = (self.space.design, self.space.penalty), self.shape[1]
        pairs = np.indices((scores, scores))
        curvature = self.weights[:, None, None] * self.loss.curvature(eta)(*pairs)
        traces = jnp.trace(curvature, axis1=1, axis2=2) / scores
        diagonal = map_entries(design, jnp.square).T @ traces + penalty
        linked = self.pull_back(self._constant * curvature)

        # A common shift of the scores moves no output, and gets a curvature only to be inverted.
        centring, eye = self.loss.centring(), jnp.eye(scores)
        own = linked[0] + penalty[0] * eye + diagonal[0] * (eye - centring)
        intercepts = 1 / own if scores == 1 else centring @ jnp.linalg.inv(own) @ centring
        mean = (linked @ intercepts[None]).at[0].set(0)
        condition = jnp.max(diagonal[1:] / penalty[1:], initial=0) + 1
        condition += diagonal[0] * jnp.trace(self._of_intercepts(intercepts, mean))
        return Unfactored(eta, diagonal, mean, intercepts, condition, jitter_share=jnp.zeros(()))

    def newton_step(self, inverse: Unfactored, gradient: Array) -> tuple[Array, Array]:  # type: ignore[override]
        curvature = self.loss.hessian_times(inverse.eta[..., None], self.weights[:, None])
        floor = self.space.penalty.at[0].set(1)

        def hessian_times(v: Vectors) -> Vectors:
            image = self.pull_back(curvature(self.change(v)))
            return image + self.space.penalty[:, None, None] * v

        def norm(g: Vectors) -> Array:
            return jnp.sqrt(jnp.abs(jnp.vdot(g, inverse.centred_solve(floor, g))))

        g = self.centred(gradient)[..., None]
        blend = floor + DIAGONAL_SHARE * (inverse.diagonal - floor)
        step, left = conjugate_gradients(
            hessian_times,
            lambda residual: self.centred(inverse.centred_solve(blend, residual)),
            g,
            # Far from the optimum a rough step does as well. Near it, each doubles the digits.
            rtol=jnp.clip(norm(g), 1e-4, 0.1),
            max_steps=MAX_PRODUCTS,
            skipped=~jnp.isfinite(inverse.condition),
        )
        # It enters twice: in the gradient, and between the decrement and the step's own length.
        return step[..., 0], jnp.where(left[0] == 0, 2 * norm(g - hessian_times(step)), jnp.inf)

    def reach(self, inverse: Unfactored) -> Float[Array, " rows"]:  # type: ignore[override]
        """By the triangle inequality, over a row's columns and its 1 for the intercepts."""
        squares = dot(map_entries(self.space.design, jnp.square), self._per_penalty[:, None])[:, 0]
        of_intercepts = jnp.diag(self._of_intercepts(inverse.intercepts, inverse.mean))
        each = jnp.sqrt(squares) + self._constant * jnp.sqrt(jnp.max(of_intercepts))
        return each if self.shape[1] == 1 else 2 * each  # as in `Problem.reach`

    def _of_intercepts(self, intercepts: Array, mean: Array) -> Float[Array, "scores scores"]:
        """The limit above, for a $g$ that is 0 but in the intercepts."""
        return intercepts + jnp.einsum("jka,jkb,j->ab", mean, mean, self._per_penalty)

    @property
    def _per_penalty(self) -> Float[Array, " size"]:
        return (1 / self.space.penalty).at[0].set(0)

    @property
    def _constant(self) -> Float[Array, ""]:
        """The design's first column: 1, or 0 if a penalty holds the intercept at 0."""
        return 1 - self.space.penalty[0]
