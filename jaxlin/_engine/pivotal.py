"""The rows without which a column may be constant but for rounding.

A shortcut takes a fold's variances from those of all rows, which do not show its range. So the few
folds that hold such a *pivotal* row are left to a fit of their own.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxlin._data.constant import is_constant, is_nearly_constant
from jaxlin._data.data import Data
from jaxlin._data.sparse import Sparse
from jaxlin._run.program import Program
from jaxlin._run.tracing import surely


def find_pivotal(
    data: Data, width: int, any_nearly_constant: Bool[Array, ""] | None, *, by_class: bool
) -> Bool[Array, " rows"] | None:
    """For folds of up to `width` rows. `None` if there are known to be none, as is usual.

    Args:
        any_nearly_constant: If no column is nearly constant, the rows are not read.
        by_class: Whether it also matters that a column becomes constant within one class.
    """
    if any_nearly_constant is None or isinstance(data.X, Sparse):
        return None
    return (
        None
        if surely(np.logical_not, any_nearly_constant)
        else _search(width, by_class, data, any_nearly_constant)
    )


@partial(Program, n_static=2)
def _search(
    width: int, by_class: bool, data: Data, any_nearly_constant: Array
) -> Bool[Array, " rows"]:
    X, weights = jax.lax.stop_gradient((data.X, data.weights))
    subsets = (weights > 0)[None]
    if by_class and data.n_classes is not None:
        classes = jax.nn.one_hot(data.y, data.n_classes, axis=0, dtype=bool)
        subsets = jnp.concatenate([subsets, subsets & classes])

    def search() -> Array:
        return jax.lax.map(partial(_pivotal_among, X, width), subsets).any(axis=0)

    return jax.lax.cond(any_nearly_constant, search, lambda: jnp.zeros(len(X), bool))


def _pivotal_among(X: Float[Array, "rows features"], width: int, rows: Array) -> Array:
    """A fold narrows a column's range only if it holds all the rows at one end of it."""
    counted, depth = rows[:, None] & ~jnp.isnan(X), min(width + 1, len(X))
    highs, negated = (
        jax.lax.top_k(jnp.where(counted, values, -jnp.inf).T, depth)[0].T for values in (X, -X)
    )
    # No fold's range is narrower than from `inner_low` to `inner_high`.
    low, inner_low, inner_high, high = -negated[:1], -negated[-1:], highs[-1:], highs[:1]
    at_risk = (
        is_nearly_constant(high - low, high)
        & ~is_constant(low, high)
        & is_constant(inner_low, inner_high)
    )
    at_an_end = (high == X) & (high > inner_high) | (low == X) & (low < inner_low)
    return jnp.any(counted & at_risk & at_an_end, axis=1)
