"""Wide rows in a basis of their span, for many runs that differ in all but `X`."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxlin._data.columns import median_of_three
from jaxlin._data.precision import least_share
from jaxlin._data.tracing import pinned
from jaxlin.models.logistic._cholesky import cholesky


def rotated(X: Float[Array, "rows features"], *, centre: bool) -> Float[np.ndarray, "rows rows"]:
    """Concrete rows that have the same inner products, after a shift if `centre`."""
    factor, condition, origin = _by_gram(X, centre)
    # A Gram matrix squares the condition number. QR does not, but takes several times as long.
    if float(condition) < 1 / least_share():
        return np.asarray(factor)
    upper = np.linalg.qr((np.asarray(X, np.float64) - np.asarray(origin)).T, mode="r")
    return np.array(np.transpose(upper), X.dtype, order="C")


@partial(jax.jit, static_argnums=1)
@pinned
def _by_gram(X: Array, centre: bool) -> tuple[Array, Array, Array]:
    origin = (
        median_of_three(*X[np.array([1, 3, 5]) * len(X) // 6]) if centre else jnp.zeros(X.shape[1])
    )
    rows = X - origin[None]
    factor = cholesky(rows @ rows.T, 0.0)
    condition = jnp.where(jnp.all(factor.lengths > 0), jnp.sum(factor.unit_inverse() ** 2), jnp.inf)
    return factor.factor, condition, origin
