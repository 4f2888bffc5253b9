"""When a column counts as constant: its values are equal but for rounding.

A total of shares is 1 in some rows and 1 - 1e-16 in others. Divided by its standard deviation, that
difference would become a feature like any other. So every variance, scaling, F statistic and rank
decision asks `is_constant` of the training rows.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxlin._data.precision import epsilon
from jaxlin._run.tracing import namespace

ULPS = 16  # units in the last place, from the smallest value to the largest


def rounding_at(size: Any) -> Any:
    """The widest range that a constant column of this size has."""
    # Its exponent's bits, which are those of infinity, give the power of two at or below it.
    # That is a single instruction, where `nextafter` would slow a small fit.
    integers, eps = f"i{size.dtype.itemsize}", np.finfo(size.dtype).eps
    exponent = np.array(np.inf, size.dtype).view(integers)
    return ULPS * eps * (size.view(integers) & exponent[()]).view(size.dtype)


def is_constant(low: Any, high: Any) -> Any:
    """Of columns with these extremes. Also true of one without values, where `low > high`."""
    return ~(high - low > rounding_at(namespace(low, high).maximum(abs(low), abs(high))))


def is_nearly_constant(spread: Array, size: Array) -> Array:
    """Whether a column is so near to constant that a fold could make it so unnoticed.

    A fold that takes away a larger spread cancels a variance, and is refitted for that reason.
    """
    return spread * epsilon() ** 0.5 <= rounding_at(size)


def extremes(X: Any, counted: Any) -> tuple[Any, Any]:
    """Each column's smallest and largest value among the `counted` cells."""
    xp = namespace(X, counted)
    return xp.where(counted, X, xp.inf).min(axis=0), xp.where(counted, X, -xp.inf).max(axis=0)


def levelled(X: Float[Array, "rows features"], weights: Float[Array, " rows"]) -> Array:
    """`X` with one value throughout each constant column's training rows, and its derivatives."""
    fixed, kept = jax.lax.stop_gradient(X), weights[:, None] > 0
    low, high = extremes(fixed, kept)
    return X - jnp.where(kept & is_constant(low, high)[None], fixed - low[None], 0)


def without_float32_rounding(X: Any, was_float32: Bool[np.ndarray, "..."], kept: Any) -> Any:
    """A concrete float64 matrix, in which what was constant as float32 still is.

    Widened, a float32's last place is half a billion of float64's. So the values within rounding
    of a column's bulk get one value, if all others are far away: then no real spread is lost.
    Only the `kept` rows count.
    """
    if not isinstance(X, np.ndarray) or X.dtype != np.float64 or not was_float32.any():
        return X
    # A few rows show the bulk's value, in the columns that have one. Gaps sort last.
    sample = np.sort(X[np.flatnonzero(kept)[:: -(-kept.sum() // 15)]], axis=0)
    counts = np.sum(~np.isnan(sample), axis=0)
    middle = sample[counts // 2, np.arange(X.shape[1])]
    rounding = rounding_at(middle.astype(np.float32))
    crowded = 2 * np.sum(np.abs(sample - middle) <= rounding, axis=0) > counts
    chosen = np.flatnonzero(was_float32 & crowded & (middle != 0))

    values, middle, rounding = X[:, chosen], middle[chosen], rounding[chosen]
    near, nearby = (np.abs(values - middle) <= factor * rounding for factor in (1, 1000))
    low, high = extremes(values, nearby & kept[:, None])
    # Whole numbers may well be exact, and in float64 are far apart.
    noisy = (high - low <= rounding) & np.any(near & (values != np.floor(values)), axis=0)
    if not (noisy & (low < high)).any():
        return X
    X = X.copy()
    X[:, chosen] = np.where(near & noisy, middle, values)
    return X
