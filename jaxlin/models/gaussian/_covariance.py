"""A covariance as a parameter: a Cholesky factor, or the rows themselves if there are fewer."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_solve, solve_triangular
from jaxtyping import Array, Float

from jaxlin._data.data import Data
from jaxlin._data.memory import check_array
from jaxlin._data.precision import epsilon
from jaxlin._data.record import Record
from jaxlin._engine.estimate import nan_unless
from jaxlin._run.program import Program
from jaxlin.models._means import Means, nonzero
from jaxlin.models.gaussian._factor import factorise, shrink

SINGULAR_ADVICE = (
    "the covariance is singular in this precision. A column is constant (within a class, for a "
    "classifier) or a combination of others, or the rows are too few for the columns. Set "
    "`shrinkage` above 0, such as 0.1, or drop such columns. Shrinkage needs rows that differ, "
    "in every class for QDA"
)


@dataclass(frozen=True, eq=False)
class Triangular(Record):
    """`L @ L.T`, where `L = exp(log_scale)[:, None] * (I + tril(lower, -1))`, for any values."""

    log_scale: Float[Array, "*classes features"]
    lower: Float[Array, "*classes features features"]

    @classmethod
    def of(cls, root: Array, unit: Array | float = 1.0) -> "Triangular":
        pivots = jnp.diagonal(root)
        return cls(jnp.log(pivots * unit), jnp.tril(root / pivots[:, None], -1))

    @property
    def log_det(self) -> Float[Array, ""]:
        return 2 * jnp.sum(self.log_scale)

    def matrix(self) -> Float[Array, "features features"]:
        root = jnp.exp(self.log_scale)[:, None] * self._unit_root
        return root @ root.T

    def mahalanobis(self, vectors: Float[Array, "rows features"]) -> Float[Array, " rows"]:
        scaled = vectors * jnp.exp(-self.log_scale)[None]
        return jnp.sum(solve_triangular(self._unit_root, scaled.T, lower=True) ** 2, axis=0)

    def solve(self, vectors: Float[Array, "rows features"]) -> Float[Array, "rows features"]:
        scale = jnp.exp(-self.log_scale)[None]
        return cho_solve((self._unit_root, True), (vectors * scale).T).T * scale

    @property
    def _unit_root(self) -> Array:
        return jnp.tril(self.lower, -1) + jnp.eye(len(self.lower))


@dataclass(frozen=True, eq=False)
class LowRank(Record):
    """`unit**2 * (share * rows.T @ rows + floor * I)`, solved by Woodbury's identity.

    Attributes:
        inverse: Of the Cholesky factor of `share * rows @ rows.T + floor * I`.
    """

    rows: Float[Array, "*classes rows features"]
    inverse: Float[Array, "*classes rows rows"]
    share: Float[Array, "*classes"]
    floor: Float[Array, "*classes"]
    unit: Float[Array, "*classes"]

    @property
    def log_det(self) -> Float[Array, ""]:
        n, d = self.rows.shape
        spanned = -2 * jnp.sum(jnp.log(jnp.diagonal(self.inverse)))
        return spanned + (d - n) * jnp.log(self.floor) + 2 * d * jnp.log(self.unit)

    def matrix(self) -> Float[Array, "features features"]:
        ridge = self.floor * jnp.eye(self.rows.shape[1])
        return self.unit**2 * (self.share * self.rows.T @ self.rows + ridge)

    def mahalanobis(self, vectors: Float[Array, "rows features"]) -> Float[Array, " rows"]:
        """As a sum of squares, since Woodbury's own form is a difference that cancels."""
        dual, rest = self._split(vectors)
        return jnp.sum(rest**2, axis=1) / self.floor + self.share * jnp.sum(dual**2, axis=1)

    def solve(self, vectors: Float[Array, "rows features"]) -> Float[Array, "rows features"]:
        return self._split(vectors)[1] / self.floor / self.unit

    def _split(self, vectors: Array) -> tuple[Array, Array]:
        scaled = vectors / self.unit
        dual = scaled @ self.rows.T @ self.inverse.T @ self.inverse
        return dual, scaled - self.share * dual @ self.rows


Covariance: TypeAlias = Triangular | LowRank


def estimate_covariance(
    residuals: Float[Array, "rows features"], weights: Array, span: Array, shrinkage: Array
) -> Covariance:
    """The shrunk maximum-likelihood covariance, or NaN if it is singular."""
    n, d = residuals.shape
    if d <= n:
        shrunk = shrink(residuals.T, weights, span, shrinkage, d)
        return nan_unless(~shrunk.factor.singular, Triangular.of(shrunk.factor.root, shrunk.unit))
    total, unit = jnp.sum(weights), nonzero(span.max())
    rows = _rooted(residuals / unit, weights / nonzero(total))
    share, varies = jnp.asarray(1 - shrinkage, float), jnp.any(span > 0)
    floor = jnp.where(total > 0, shrinkage * jnp.sum(rows**2) / d, 1)
    factor = factorise(rows, jnp.full(d, share), jnp.full(n, floor))
    regular = ~factor.singular & (floor > 0) & (varies | (total == 0))
    return nan_unless(regular, LowRank(rows, factor.inverse, share, floor, unit))


def _rooted(rows: Float[Array, "rows features"], shares: Float[Array, " rows"]) -> Array:
    """Each row times the root of its share.

    A root has no derivative at 0, but the covariance has. So such a row stays, far below rounding.
    """
    size = jax.lax.stop_gradient(jnp.maximum(jnp.abs(rows).max(axis=1), 1))
    return _root(shares, epsilon() ** 2 / size)[:, None] * rows


@jax.custom_jvp
def _root(shares: Array, least: Array) -> Array:
    return jnp.where(shares > 0, jnp.sqrt(shares), least)


@_root.defjvp
def _root_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    return (root := _root(*primals)), tangents[0] / (2 * root)


def pooled_covariance(means: Means, data: Data, shrinkage: Array) -> Covariance:
    """`estimate_covariance` of all rows, each about its own class's mean."""
    residuals = means.residuals(data.X, data.y)
    return estimate_covariance(residuals, data.weights, means.span.max(axis=0), shrinkage)


def starting_covariance(residuals: Float[Array, "rows features"], weights: Array) -> Covariance:
    """For optimizers: no correlations, and of the type that the estimate has."""
    n, d = residuals.shape
    span = jnp.max(jnp.where(weights[:, None] > 0, jnp.abs(residuals), 0), axis=0)
    if d > n:
        return estimate_covariance(residuals, weights, span, jnp.ones(()))
    return Triangular(jnp.log(nonzero(span)), jnp.zeros((d, d)))


def log_jacobian(covariance: Covariance) -> Float[Array, ""]:
    r"""Of the map from the factors' free entries to those of the covariances, in all.

    $$\lvert \partial\Sigma / \partial(\text{log\_scale}, \text{lower}) \rvert
    = 2^d \textstyle\prod_j L_{jj}^{d + 1}$$
    """
    if not isinstance(covariance, Triangular):
        raise ValueError(
            "With more columns than rows, a covariance is kept as its rows, which have no density. "
            "Leave out jacobian=True, or fit fewer columns."
        )
    d = covariance.log_scale.shape[-1]
    return jnp.sum((d + 1) * covariance.log_scale + float(np.log(2)))


def log_density(covariance: Covariance, residuals: Float[Array, "rows features"]) -> Array:
    d = residuals.shape[1]
    return log_normal(covariance.mahalanobis(residuals), covariance.log_det, d)


def log_normal(mahalanobis: Array, log_det: Array, d: int) -> Array:
    return -(mahalanobis + log_det + d * float(np.log(2 * np.pi))) / 2


@partial(Program, n_static=1)
def matrices(leading_axes: int, covariance: Covariance) -> Array:
    """`matrix()` of each of a stack."""
    if leading_axes == 0:
        return covariance.matrix()
    return jax.vmap(partial(matrices, leading_axes - 1))(covariance)


def check_matrices(stack: Sequence[int], n_features: int, name: str) -> None:
    """Before a stack of covariances is written out."""
    shape = (*stack, n_features, n_features)
    check_array(shape, name, "Predicting and scoring do without it. To see it, fit fewer columns.")


def check_separate(n_classes: int, *shape: int, copies: int) -> None:
    """Before each class's covariance is factored."""
    alternative = "Use LDA or GaussianNB, or fewer columns through SelectFeatures."
    check_array((n_classes, *shape), "QDA's factored covariances", alternative, copies)
