"""Wide rows in the coordinates of their own span, which keep all distances between them."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxlin._data.data import Data
from jaxlin._run.tracing import pinned
from jaxlin.models._means import Means, gaps


def in_row_space(residuals: Array, means: Means, data: Data) -> tuple[Array, Means]:
    """Residuals and means are mapped apart, so that a class's small spread keeps its digits."""
    apart = gaps(means.mean, means.remainder, jnp.argmax(means.total[:, 0]))
    mapped = _coordinates(jnp.concatenate([residuals, apart]))
    residuals, mean = jnp.split(mapped, [len(residuals)])
    sizes = jnp.where(data.weights[:, None] > 0, jnp.abs(jax.lax.stop_gradient(residuals)), 0)
    zeros = jnp.zeros_like(mean)
    # The rows of a class that is constant in every column differ only by rounding here too.
    high = jnp.where(means.span.any(axis=1, keepdims=True), zeros.at[data.y].max(sizes), 0)
    return residuals, Means(means.total[:, : mean.shape[1]], mean, zeros, low=zeros, high=high)


@jax.custom_jvp
def _coordinates(X: Float[Array, "rows features"]) -> Float[Array, "rows size"]:
    return jnp.linalg.qr(X.T, mode="r").T


@_coordinates.defjvp
@pinned
def _coordinates_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    # To first order, a move out of the span changes no distance.
    basis, triangle = _qr(primals[0].T)
    return triangle.T, tangents[0] @ basis


@jax.custom_jvp
def _qr(matrix: Array) -> tuple[Array, Array]:
    basis, triangle = jnp.linalg.qr(matrix)
    return basis, triangle


@_qr.defjvp
def _qr_jvp(primals: Any, tangents: Any) -> Any:
    raise NotImplementedError(
        'With more columns than rows, second derivatives in X or weights need method="refit".'
    )
