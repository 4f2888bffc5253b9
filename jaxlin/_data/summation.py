"""Sums whose rounding does not grow with the number of terms.

A running sum of many like terms rounds the same way at each. So terms are split into multiples
of a grain, and remainders. The multiples add exactly if the grain is `epsilon` times a power of two
above the total of the terms' sizes.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxlin._data.precision import epsilon

TILE = 16  # terms


def power_above(sizes: Array) -> Array:
    """The next power of two, by which division is exact."""
    return jnp.ldexp(1.0, jnp.frexp(jax.lax.stop_gradient(sizes))[1])


def split(terms: Array, grain: ArrayLike) -> tuple[Array, Array]:
    coarse = jax.lax.stop_gradient(jnp.round(terms / grain) * grain)
    return coarse, terms - coarse


def careful_sums(terms: Float[Array, "rows terms"]) -> Float[Array, "rows 1"]:
    units = power_above(jnp.abs(terms).sum(axis=1, keepdims=True))
    coarse, fine = (part.sum(axis=1, keepdims=True) for part in split(terms / units, epsilon()))
    return units * (coarse + fine)


def running_sums(terms: Float[Array, "terms ..."]) -> Float[Array, "terms+1 ..."]:
    """The sums of the first 0, 1, 2 and so on, up to all of them.

    They are products with a triangle of ones, tile by tile, and again over the tiles' totals. On a
    CPU, that takes a third of the time of XLA's `cumsum`.
    """
    count, rest = len(terms), terms.shape[1:]
    if count <= 5 * TILE:
        return jnp.tensordot(np.tri(count + 1, count, -1, terms.dtype), terms, axes=1)
    padded = jnp.pad(terms, [(0, TILE - count % TILE)] + [(0, 0)] * len(rest))
    tiles = padded.reshape(-1, TILE, *rest)
    within = jnp.einsum("ab,tb...->ta...", np.tri(TILE, k=-1, dtype=terms.dtype), tiles)
    earlier = running_sums((within[:, -1] + tiles[:, -1])[:-1])
    return (within + earlier[:, None]).reshape(-1, *rest)[: count + 1]
