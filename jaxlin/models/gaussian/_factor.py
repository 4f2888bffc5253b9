"""The Cholesky factor of a shrunk covariance, from the rows themselves."""

from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Bool, Float

from jaxlin._data.precision import negligible
from jaxlin._data.record import Record
from jaxlin.models._means import nonzero


@dataclass(frozen=True)
class Factor(Record):
    """Of a positive definite matrix.

    Attributes:
        inflation: The largest variance inflation factor: how many times a column's variance exceeds
            the part that the others do not explain. NaN if the factorisation failed.
    """

    root: Float[Array, "size size"]
    inverse: Float[Array, "size size"]
    inflation: Float[Array, ""]

    @property
    def singular(self) -> Bool[Array, ""]:
        """Whitened vectors are good to about `epsilon * sqrt(inflation)`."""
        return ~(self.inflation * negligible() < 1)


def factorise(
    vectors: Float[Array, "size count"], weights: Float[Array, " count"], ridge: Array
) -> Factor:
    """Of `vectors @ diag(weights) @ vectors.T + diag(ridge)`.

    Forming that product squares the condition number. So its factor only serves to whiten the
    vectors roughly, and their product, which is near the identity, is factorised again.
    """
    rough = jax.lax.stop_gradient((vectors * weights[None]) @ vectors.T + jnp.diag(ridge))
    diagonal, size = jnp.diagonal(rough), len(rough)
    first = jnp.linalg.cholesky(rough + jnp.diag(size * negligible() * nonzero(diagonal)))
    whiten = solve_triangular(first, jnp.eye(size), lower=True)
    white = whiten @ vectors
    second = jnp.linalg.cholesky(
        (white * weights[None]) @ white.T + (whiten * ridge[None]) @ whiten.T
    )
    inverse = solve_triangular(second, whiten, lower=True)
    return Factor(first @ second, inverse, jnp.max(diagonal * jnp.sum(inverse**2, axis=0)))


@dataclass(frozen=True)
class Shrunk(Record):
    r"""$(1 - s) S + s \operatorname{tr}(S) / d \cdot I$, in units where no square overflows.

    Attributes:
        unit: Each column's. It has no derivative.
        total: The rows' weight.
        variances: The diagonal of $S$.
        ridge: The diagonal that shrinkage adds.
        log_floor: The logarithm of $s \operatorname{tr}(S) / d$ in the units of `X`, or 0.
    """

    factor: Factor
    unit: Float[Array, " size"]
    total: Float[Array, ""]
    variances: Float[Array, " size"]
    ridge: Float[Array, " size"]
    log_floor: Float[Array, ""]

    @property
    def log_det(self) -> Float[Array, ""]:
        return 2 * jnp.sum(jnp.log(jnp.diagonal(self.factor.root) * self.unit))

    @property
    def whitening(self) -> Float[Array, "size size"]:
        """Takes a vector in the units of `X` to one whose length is its Mahalanobis distance."""
        return self.factor.inverse / self.unit[None]

    @property
    def trace_scale(self) -> Float[Array, ""]:
        r"""$1 / \sqrt{\operatorname{tr}(S)}$, in the units of `X`."""
        return jax.lax.rsqrt(nonzero(_trace(self.variances, self.unit))) / self.unit.max()


def shrink(
    residuals: Float[Array, "size rows"], weights: Array, span: Array, shrinkage: Array, d: int
) -> Shrunk:
    """The covariance of `d` columns, or of as many of them as the residuals span.

    Without any weight it is the identity, so that an absent class stays finite.

    Args:
        span: Each column's range, which is 0 if it is constant.
    """
    total, widest = jnp.sum(weights), nonzero(span.max())
    # A column that is narrower than the ridge is measured by the ridge.
    unit = jax.lax.stop_gradient(jnp.maximum(span, jnp.sqrt(shrinkage) * widest))
    unit = jnp.where(unit == 0, widest, unit)
    shares, scaled = weights / nonzero(total), residuals / unit[:, None]
    variances = jnp.sum(scaled * shares[None] * scaled, axis=1)
    floor = shrinkage * _trace(variances, unit) / d
    ridge = floor * jnp.minimum(unit.max() / unit, np.finfo(unit.dtype).max ** 0.4) ** 2
    factor = factorise(scaled, (1 - shrinkage) * shares, jnp.where(total > 0, ridge, 1))
    # A constant column's rounding is no variance, though it factors like one.
    flat = (total > 0) & jnp.where(shrinkage == 0, jnp.any(span == 0), jnp.all(span == 0))
    factor = replace(factor, inflation=jnp.where(flat, jnp.nan, factor.inflation))
    log_floor = jnp.log(nonzero(floor)) + 2 * jnp.log(unit.max())
    return Shrunk(factor, unit, total, variances, ridge, log_floor)


def _trace(variances: Array, unit: Array) -> Array:
    """In the largest unit."""
    return jnp.sum(variances * (unit / unit.max()) ** 2)
