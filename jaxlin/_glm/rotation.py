"""Wide rows in a basis of their span, for many runs that differ in all but `X`."""

from functools import partial

import jax.numpy as jnp
import numpy as np
import scipy.linalg
from jaxtyping import Array, Float

from jaxlin._data.columns import median_of_three
from jaxlin._data.precision import least_share
from jaxlin._engine.shared import Shared
from jaxlin._glm.cholesky import cholesky
from jaxlin._run.program import Program


def in_own_span(rows: Shared, *, centre: bool) -> Shared:
    """Wide rows, `rotated` once for all runs. Others stay as they are."""
    wide = rows.X.shape[1] > rows.X.shape[0]
    return rows.derived((rotated, centre), partial(rotated, centre=centre)) if wide else rows


def rotated(X: Float[Array, "rows features"], *, centre: bool) -> Float[np.ndarray, "rows rows"]:
    """Concrete rows that have the same inner products, after a shift if `centre`."""
    factor, condition, origin = _by_gram(centre, X)
    # A Gram matrix squares the condition number. QR does not, but takes several times as long.
    if float(condition) < 1 / least_share():
        return np.asarray(factor)
    rows = np.asarray(X, np.float64) - np.asarray(origin)
    # With pivoting, and the largest columns first, these do not round the smallest away.
    by_size = np.argsort(-np.abs(rows).max(axis=0))
    upper, order = scipy.linalg.qr(rows.T[by_size], mode="r", pivoting=True)
    return np.array(upper[: len(rows), np.argsort(order)].T, X.dtype, order="C")


@partial(Program, n_static=1)
def _by_gram(centre: bool, X: Array) -> tuple[Array, Array, Array]:
    origin = (
        median_of_three(*X[np.array([1, 3, 5]) * len(X) // 6]) if centre else jnp.zeros(X.shape[1])
    )
    rows = X - origin[None]
    factor = cholesky(rows @ rows.T, 0.0)
    return factor.factor, factor.condition(), origin
