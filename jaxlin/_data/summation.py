"""Sums whose rounding does not grow with the number of terms.

A running sum of many like terms rounds the same way at each. So terms are split into multiples
of a grain, and remainders. The multiples add exactly if the grain is `epsilon` times a power of two
above the total of the terms' sizes.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from jaxlin._data.precision import epsilon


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
