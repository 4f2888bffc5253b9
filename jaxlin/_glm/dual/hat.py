r"""The fit of one score to wide sparse rows, restated in their inner products.

Take units in which the penalty is 1, and let $K = X X^\top$. The coefficients are
$X^\top \alpha$, and with an intercept $\alpha$ sums to 0. A gradient is $X^\top g$ too, for
$g = \text{residual} + \alpha$. With the rows' weighted curvatures $C$, Woodbury's identity gives
the *hat matrix* without an intercept,

$$X H^{-1} X^\top = K - K C^{1/2} (I + C^{1/2} K C^{1/2})^{-1} C^{1/2} K.$$

The intercept adds a term of rank one.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax.scipy.linalg import cho_solve
from jaxtyping import Array, Bool, Float

from jaxlin._data.data import Data, plus_offset
from jaxlin._data.matrix import Matrix, dot, gram
from jaxlin._data.precision import epsilon
from jaxlin._data.record import Record
from jaxlin._data.summation import careful_sums
from jaxlin._glm.loss import Loss
from jaxlin._glm.problem import offset_of
from jaxlin._glm.scaling import choose_scaling, rescale
from jaxlin._glm.specification import Specification, totals_of
from jaxlin._run.program import Program


@dataclass(frozen=True, kw_only=True)
class Dual(Record):
    """A point near the optimum for all rows. The vectors are columns, with one entry per row.

    Attributes:
        shift: `rows` is `(X - shift) * scale`.
        lengths: Those of the `rows`.
        hat: A Newton step for `g` changes `eta` by `hat @ g`, and `alpha` by
            `g - curvature * (hat @ g)`.
        lever: The same step changes the intercept by `lever.T @ g`.
        jitter_share: An allowance for rounding in `hat`, as in `Inverse`.
        influence: Roughly how far holding each row out moves its own `eta`.
        found: Whether there is such a point.
        refuted: See `Loss.is_refuted`.
    """

    rows: Matrix
    shift: Float[Array, " features"]
    scale: Float[Array, " features"]
    loss: Loss
    totals: Float[Array, " classes"]
    lengths: Float[Array, " rows"]
    alpha: Float[Array, "rows 1"]
    intercept: Float[Array, ""]
    eta: Float[Array, "rows 1"]
    curvature: Float[Array, "rows 1"]
    hat: Float[Array, "rows rows"]
    lever: Float[Array, "rows 1"]
    jitter_share: Float[Array, ""]
    influence: Float[Array, " rows"]
    found: Bool[Array, ""]
    refuted: Bool[Array, ""] | None

    def expand(self, alpha: Float[Array, "rows k"], intercept: Array) -> tuple[Array, Array]:
        """The coefficients and intercepts in the units of `X`."""
        coef = self.scale[:, None] * dot(self.rows.T, alpha)
        return coef, intercept - self.shift @ coef


@Program
def find_dual(spec: Specification, data: Data, near: Float[Array, "rows 1"]) -> Dual:
    """From linear predictors that are `near` the optimum's."""
    scaling = choose_scaling(spec, data.X, data.weights)
    loss, scale = spec.likelihood.loss(data), scaling.scale / jnp.sqrt(scaling.penalty)
    rows = rescale(data.X, scaling.shift, scale)
    kernel, weights = gram(rows, rows.T), data.weights[:, None]

    def curvature_at(eta: Array) -> Array:
        return weights * loss.curvature(eta)(0, 0)[:, None]

    # At the optimum g is 0, which gives alpha. Its sum is then 0 but for what `tol` leaves.
    alpha, shares = -weights * loss.residual(near), curvature_at(near)
    shares /= jnp.sum(shares)
    alpha -= spec.intercept * shares * jnp.sum(alpha)
    eta = plus_offset(careful_sums(kernel * alpha.T), offset_of(loss, data))
    intercept = spec.intercept * jnp.vdot(shares, near - eta)
    eta += intercept

    curvature = curvature_at(eta)
    hat, lever = _hat(kernel, jnp.sqrt(curvature), spec.intercept)
    moved = jnp.max(jnp.where(weights > 0, jnp.abs(eta - near), 0))
    return Dual(
        rows=rows,
        shift=scaling.shift,
        scale=scale,
        loss=loss,
        totals=totals_of(data),
        lengths=jnp.sqrt(jnp.diag(kernel)),
        alpha=alpha,
        intercept=intercept,
        eta=eta,
        curvature=curvature,
        hat=hat,
        lever=lever,
        jitter_share=8 * epsilon() * (1 + jnp.max(curvature[:, 0] * jnp.diag(kernel))),
        influence=jnp.abs(alpha[:, 0]) * jnp.diag(hat),
        found=(loss.curvature_rate * moved <= 1) & loss.seen.all() & (spec.penalty.l2 > 0),
        refuted=loss.is_refuted(near),
    )


def _hat(kernel: Array, root: Float[Array, "rows 1"], intercept: bool) -> tuple[Array, Array]:
    """`Dual.hat` and `Dual.lever`, from the square roots of the curvatures."""
    # LAPACK reads columns, so with the barriers none of these transposes costs a copy.
    matrix = jax.lax.optimization_barrier(jnp.eye(len(root)) + root * kernel * root.T)
    lower = jax.lax.linalg.cholesky(matrix.T, symmetrize_input=False)
    right = jax.lax.optimization_barrier(kernel * root.T).T
    solved = jax.lax.linalg.triangular_solve(lower, right, left_side=True, lower=True)
    explained = jax.lax.optimization_barrier(solved.T)
    shifting = root * cho_solve((lower, True), root)  # what a unit of intercept asks of alpha
    left = 1 - dot(kernel, shifting)
    lever = left / jnp.sum(shifting) if intercept else jnp.zeros_like(left)
    return kernel - explained @ explained.T + left * lever.T, lever
