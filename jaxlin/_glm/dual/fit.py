"""A fit of one score to wide sparse rows, through their inner products alone.

In units where the penalty is 1, the coefficients are `rows.T @ alpha`, and with an intercept
`alpha` sums to 0. A gradient is `rows.T @ g` too, and is held as `g = residual + alpha`.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax.scipy.linalg import cho_solve
from jaxtyping import Array, Bool, Float

from jaxlin._data.data import Data
from jaxlin._data.matrix import Matrix, dot, gram
from jaxlin._data.precision import epsilon
from jaxlin._data.record import Record
from jaxlin._data.summation import careful_sums
from jaxlin._glm.loss import Loss
from jaxlin._glm.newton import line_search
from jaxlin._glm.scaling import choose_scaling, rescale
from jaxlin._glm.specification import Specification, totals_of
from jaxlin.optim._solver import Solver

NEAR = 1e-3  # a step that moves no `eta` farther is left for the folds to take


@dataclass(frozen=True)
class Dual(Record):
    """A point near the optimum for all rows. The vectors are columns, with one entry per row.

    Attributes:
        shift: `rows` is `(X - shift) * scale`.
        lengths: Those of the `rows`.
        hat: The rows' inner products under the inverse Hessian. A Newton step for `g` changes
            `eta` by `hat @ g`, and `alpha` by `g - curvature * (hat @ g)`.
        lever: The same step changes the intercept by `lever.T @ g`.
        jitter_share: An allowance for rounding in `hat`, as in `Inverse`.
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
    found: Bool[Array, ""]

    def expand(self, alpha: Float[Array, "rows k"], intercept: Array) -> tuple[Array, Array]:
        """The coefficients and intercepts in the units of `X`."""
        coef = self.scale[:, None] * dot(self.rows.T, alpha)
        return coef, intercept - self.shift @ coef


@dataclass(frozen=True)
class _Step(Record):
    """A point, and the Newton step from it.

    Attributes:
        lower: The Cholesky factor of `I + root * kernel * root.T`, where `root**2` is `curvature`.
        shifting: What a unit step of the intercept asks of `alpha`.
    """

    alpha: Array
    intercept: Array
    eta: Array
    curvature: Array
    lower: Array
    shifting: Array
    moving: Array
    next_alpha: Array
    next_intercept: Array
    count: Array


def fit_dual(spec: Specification, data: Data, solver: Solver) -> Dual:
    scaling, loss = choose_scaling(spec, data.X, data.weights), spec.likelihood.loss(data)
    scale = scaling.scale / jnp.sqrt(scaling.penalty)
    rows = rescale(data.X, scaling.shift, scale)
    kernel, weights = gram(rows, rows.T), data.weights[:, None]

    @jax.jit  # traced once, for its shapes and for the loop
    def advance(alpha: Array, intercept: Array, count: Array) -> _Step:
        eta = careful_sums(kernel * alpha.T) + intercept
        curvature = weights * loss.curvature(eta)(0, 0)[:, None]
        root, g = jnp.sqrt(curvature), weights * loss.residual(eta) + alpha
        matrix = jax.lax.optimization_barrier(jnp.eye(len(g)) + root * kernel * root.T)
        lower = jax.lax.linalg.cholesky(matrix.T, symmetrize_input=False)
        right = jnp.hstack([root * dot(kernel, g), root])
        absorbed, shifting = jnp.split(root * cho_solve((lower, True), right), 2, axis=1)
        shift = jnp.sum(g - absorbed - alpha) / jnp.sum(shifting) if spec.intercept else 0.0
        step = g - absorbed - shift * shifting
        change = dot(kernel, step) + shift
        moving = jnp.max(jnp.where(weights > 0, jnp.abs(change), 0))
        penalty = jnp.vdot(change, step), jnp.vdot(change, alpha)
        length = line_search(loss, data.weights, eta, change, moving, penalty)
        ahead = alpha - length * step, intercept - length * shift, count + 1
        return _Step(alpha, intercept, eta, curvature, lower, shifting, moving, *ahead)

    first = jnp.zeros_like(weights), jnp.zeros(()), jnp.zeros((), jnp.int32)
    end = jax.lax.while_loop(
        lambda at: (
            (at.count == 0) | (at.moving > NEAR) & (at.count < jnp.minimum(solver.max_steps, 50))
        ),
        lambda at: advance(at.next_alpha, at.next_intercept, at.count),
        jax.tree.map(jnp.zeros_like, jax.eval_shape(advance, *first)),
    )
    hat, lever = _hat(kernel, end, spec.intercept)
    return Dual(
        rows=rows,
        shift=scaling.shift,
        scale=scale,
        loss=loss,
        totals=totals_of(data),
        lengths=jnp.sqrt(jnp.diag(kernel)),
        alpha=end.alpha,
        intercept=end.intercept,
        eta=end.eta,
        curvature=end.curvature,
        hat=hat,
        lever=lever,
        jitter_share=8 * epsilon() * (1 + jnp.max(end.curvature[:, 0] * jnp.diag(kernel))),
        found=(loss.curvature_rate * end.moving <= 1) & loss.seen.all() & (spec.penalty.l2 > 0),
    )


def _hat(kernel: Array, end: _Step, intercept: bool) -> tuple[Array, Array]:
    """By Woodbury's identity, with a term of rank one for the intercept."""
    # LAPACK reads columns, so neither transpose costs a copy.
    right = jax.lax.optimization_barrier(kernel * jnp.sqrt(end.curvature).T).T
    solved = jax.lax.linalg.triangular_solve(end.lower, right, left_side=True, lower=True)
    explained = jax.lax.optimization_barrier(solved.T)
    left = 1 - dot(kernel, end.shifting)
    lever = left / jnp.sum(end.shifting) if intercept else jnp.zeros_like(left)
    return kernel - explained @ explained.T + left * lever.T, lever
