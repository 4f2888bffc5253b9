r"""The leading eigenvectors of a weighted covariance, with their derivatives.

They come from the singular values of the rows, since the covariance would lose half the digits.
JAX's own derivative of that is NaN wherever any two values tie, as the zeros of held-out rows do.
So each is taken as an implicit one: with the covariance $C$, $u = \sqrt\lambda\, v$ is a root of
$\lVert u \rVert^2 u - C u$.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxlin._data.precision import epsilon, negligible
from jaxlin._data.record import Record
from jaxlin.optim._implicit import implicit_root


@dataclass(frozen=True)
class _Covariance(Record):
    """In units of its largest eigenvalue. `values` and `axes` have no derivatives."""

    rows: Float[Array, "rows features"]
    shares: Float[Array, " rows"]
    values: Float[Array, " rank"]
    axes: Float[Array, "rank features"]


def principal_axes(
    rows: Float[Array, "rows features"], shares: Float[Array, " rows"], k: int
) -> tuple[Float[Array, "k features"], Float[Array, " k+1"]]:
    """The axes of centred rows whose `shares` sum to 1, and the spread along one axis more."""
    fixed, weights = jax.lax.stop_gradient((rows, shares))
    _, sd, axes = jnp.linalg.svd(jnp.sqrt(weights)[:, None] * fixed, full_matrices=False)
    unit = jnp.where(sd[0] > 0, sd[0], 1)
    covariance = _Covariance(rows / unit, shares, (sd / unit) ** 2, axes)
    leading = oriented(axes[:k], fixed, weights)
    lengths = jnp.where(sd[:k] > negligible() * unit, sd[:k] / unit, 1)
    u = implicit_root(_gradient, lengths[:, None] * leading, covariance, _solve)
    return u / jnp.linalg.norm(u, axis=1, keepdims=True), jnp.append(sd, 0)[: k + 1]


def axes_by_inner_products(
    rows: Float[Array, "rows features"], shares: Float[Array, " rows"], k: int
) -> tuple[Float[Array, "k features"], Float[Array, " k+1"]]:
    """`principal_axes` without derivatives, and several times as quick if the variances are apart.

    Rounding turns an eigenvector by about epsilon times the largest variance over its gap.
    """
    weighted = jnp.sqrt(shares)[:, None] * rows
    transposed, wide = jax.lax.optimization_barrier(weighted.T), rows.shape[1] > len(rows)
    variances, vectors = jnp.linalg.eigh(weighted @ transposed if wide else transposed @ weighted)
    variances, axes = jnp.append(variances[::-1], 0)[: k + 1], vectors.T[::-1][:k]
    if wide:
        axes = axes @ weighted * jax.lax.rsqrt(variances[:k, None])
    apart = jnp.all(variances[:-1] - variances[1:] > epsilon() ** 0.4 * variances[0])
    return jax.lax.cond(
        apart,
        lambda: (oriented(axes, rows, shares), jnp.sqrt(jnp.maximum(variances, 0))),
        lambda: principal_axes(rows, shares, k),
    )


def oriented(
    axes: Float[Array, "k features"], rows: Float[Array, "rows features"], weights: Array
) -> Float[Array, "k features"]:
    """The row that lies farthest along an axis is on its positive side, in any basis of `X`."""
    scores = jnp.where(weights[None] > 0, axes @ rows.T, 0)
    sizes = jnp.abs(scores)
    far = sizes >= (1 - negligible() ** 0.5) * sizes.max(axis=1, keepdims=True)
    # The first of those, by a maximum of floats: XLA's `argmax` takes several times as long.
    earliness = jnp.where(far, jnp.arange(len(rows), 0, -1, dtype=float)[None], 0)
    first = earliness == earliness.max(axis=1, keepdims=True)
    return jnp.where(jnp.sum(jnp.where(first, scores, 0), axis=1, keepdims=True) < 0, -axes, axes)


def _gradient(u: Float[Array, "k features"], C: _Covariance) -> Array:
    return jnp.sum(u**2, axis=1, keepdims=True) * u - (u @ C.rows.T * C.shares[None]) @ C.rows


def _solve(u: Array, C: _Covariance, b: Float[Array, "k features"]) -> Array:
    """The Jacobian for axis i has 2 λᵢ along it, λᵢ - λⱼ along axis j, and λᵢ across all axes."""
    own, along = C.values[: len(u), None], b @ C.axes.T
    gaps = jnp.where(jnp.eye(len(u), len(C.values), dtype=bool), 2 * own, own - C.values[None])
    # Tied axes do not turn into each other: a model that would notice is flagged.
    apart = jnp.abs(gaps) > negligible() * own
    across = (b - along @ C.axes) / own if C.axes.shape[0] < C.axes.shape[1] else 0
    return jnp.where(apart, along / jnp.where(apart, gaps, 1), 0) @ C.axes + across
