r"""A fold's covariance, from that of all rows.

Whitened by all rows, the fold's shrunk scatter is $I - \gamma P - (1 - s) \sum c\, u u^\top$. The
sum is the scatter taken out, $\gamma$ is its share of the trace, and $P$ is the whitened ridge.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Bool, Float

from jaxlin._data.precision import epsilon, negligible
from jaxlin._data.record import Record, static
from jaxlin.models._means import nonzero
from jaxlin.models.gaussian._factor import Shrunk

HOPELESS = 1e3  # times the inflation that counts as singular


@dataclass(frozen=True)
class Reduced(Record):
    """A fold's covariance.

    Attributes:
        whitening: As in `Shrunk`.
        rounding_error: The relative error that the subtraction adds to a Mahalanobis form.
        lost: Whether the subtraction left too few digits.
    """

    whitening: Float[Array, "size size"]
    log_det: Float[Array, ""]
    rounding_error: Float[Array, ""]
    lost: Bool[Array, ""]


@dataclass(frozen=True)
class RankOne(Record):
    """The covariance without one row, in the eigenbasis of $P$.

    Its inverse is `kept * (diag(stretch) + pull * outer(stretch * u, stretch * u) / margin)`.

    Attributes:
        leverage: `stretch @ u**2`.
    """

    stretch: Float[Array, " size"]
    leverage: Float[Array, ""]
    pull: Float[Array, ""]
    margin: Float[Array, ""]
    kept: Float[Array, ""]
    log_det: Float[Array, ""]
    rounding_error: Float[Array, ""]
    lost: Bool[Array, ""]


@dataclass(frozen=True)
class Scatter(Record):
    """One covariance of all rows, ready for rows to be taken out. NaN if it is singular.

    Attributes:
        whitening: As in `Shrunk`.
        ridge: $P$.
        rotated: `whitening` into the eigenbasis of $P$, without derivatives.
        eigenvalues: Those of $P$, without derivatives.
        least_margin: A fold has lost too many digits if its whitened scatter has an eigenvalue
            below this.
        column_scale: Takes a vector to the columns' standard deviations.
        d: The number of columns, of which the rows may span fewer.
    """

    whitening: Float[Array, "size size"]
    ridge: Float[Array, "size size"]
    rotated: Float[Array, "size size"]
    eigenvalues: Float[Array, " size"]
    total: Float[Array, ""]
    shrinkage: Float[Array, ""]
    trace_scale: Float[Array, ""]
    column_scale: Float[Array, " size"]
    log_det: Float[Array, ""]
    least_margin: Float[Array, ""]
    d: int = static()

    @classmethod
    def of(cls, shrunk: Shrunk, shrinkage: Array, d: int) -> "Scatter":
        factor, unspanned = shrunk.factor, d - len(shrunk.unit)
        ridge = (factor.inverse * shrunk.ridge[None]) @ factor.inverse.T
        whitening = jnp.where(factor.singular, jnp.nan, shrunk.whitening)
        eigenvalues, vectors = jnp.linalg.eigh(jax.lax.stop_gradient(jnp.nan_to_num(ridge)))
        # In the rows' span the ridge is the same in every direction, and no column loses digits.
        inflation = jnp.where(factor.singular | (unspanned == 0), factor.inflation, 1)
        return cls(
            whitening=whitening,
            ridge=ridge,
            rotated=vectors.T @ jax.lax.stop_gradient(whitening),
            eigenvalues=eigenvalues,
            total=nonzero(shrunk.total),
            shrinkage=jnp.asarray(shrinkage, float),
            trace_scale=shrunk.trace_scale,
            column_scale=jax.lax.rsqrt(nonzero(shrunk.variances)) / shrunk.unit,
            log_det=shrunk.log_det + unspanned * shrunk.log_floor,
            least_margin=jax.lax.stop_gradient(jnp.sqrt(inflation * negligible())),
            d=d,
        )

    def without(self, vectors: Float[Array, "count size"], weights: Array, held: Array) -> Reduced:
        """Less the scatter `vectors.T @ diag(weights) @ vectors`, and a weight of `held`."""
        size, shares = len(self.ridge), weights / self.total
        trace, white = self._trace_share(vectors, shares), vectors @ self.whitening.T
        removed = (white.T * shares[None]) @ white
        root = jnp.linalg.cholesky(
            jnp.eye(size) - trace * self.ridge - (1 - self.shrinkage) * removed
        )
        inverse = solve_triangular(root, jnp.eye(size), lower=True)
        # No eigenvalue exceeds 1, so this is at most the smallest.
        margin = 1 / (jnp.sum(inverse**2) - (size - 1))
        kept = 1 - held / self.total
        return Reduced(
            whitening=jnp.sqrt(kept) * inverse @ self.whitening,
            log_det=self._log_det(2 * jnp.sum(jnp.log(jnp.diagonal(root))), trace, kept),
            rounding_error=self._rounding_error(margin),
            lost=self._is_lost(margin, vectors, shares),
        )

    def without_one(self, vector: Array, u: Array, weight: Array, held: Array) -> RankOne:
        """`without` for a single `vector`, which is `u` when `rotated`."""
        share = weight / self.total
        trace = self._trace_share(vector[None], share[None])
        diagonal = 1 - trace * self.eigenvalues
        leverage, pull = jnp.sum(u**2 / diagonal), (1 - self.shrinkage) * share
        margin, kept = 1 - pull * leverage, 1 - held / self.total
        log_det = self._log_det(jnp.sum(jnp.log(diagonal)) + jnp.log(margin), trace, kept)
        least = jnp.maximum(margin, 0) * (1 - trace * self.eigenvalues[-1])
        lost = self._is_lost(least, vector[None], share[None])
        return RankOne(
            1 / diagonal, leverage, pull, margin, kept, log_det, self._rounding_error(least), lost
        )

    def _trace_share(self, vectors: Array, shares: Array) -> Array:
        scaled = vectors * self.trace_scale
        return jnp.sum(scaled * shares[:, None] * scaled)

    def _log_det(self, whitened: Array, trace: Array, kept: Array) -> Array:
        unspanned = self.d - len(self.ridge)
        floor = unspanned * jnp.log1p(-trace) if unspanned else 0
        return self.log_det + whitened + floor - self.d * jnp.log(kept)

    def _rounding_error(self, margin: Array) -> Array:
        """0 where a refit would do little better."""
        whitened = 8 * epsilon() * self.least_margin / negligible() ** 0.5
        return jnp.where(margin < 0.1, whitened / margin, 0)

    def _is_lost(self, margin: Array, vectors: Array, shares: Array) -> Bool[Array, ""]:
        # Fewer rows cannot mend a singular covariance, unless an outlier is what made it so.
        hopeless = ~(self.least_margin**2 < HOPELESS)
        column_shares = jnp.sum(shares[:, None] * (vectors * self.column_scale[None]) ** 2, axis=0)
        outlier = (self.d == len(self.ridge)) & jnp.any(column_shares > 0.99)
        return jnp.where(hopeless, outlier, ~(margin > self.least_margin))
