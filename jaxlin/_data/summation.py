"""Sums whose rounding does not grow with the number of terms.

A running sum of many like terms rounds the same way at each. So the terms are scaled until their
sizes total less than 1, and split into multiples of `epsilon`, which add exactly, and remainders.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxlin._data.precision import epsilon


def power_above(sizes: Array) -> Array:
    """The next power of two, by which division is exact."""
    sizes = jax.lax.stop_gradient(jnp.where(sizes > 0, sizes, 1))
    return sizes / jnp.frexp(sizes)[0]


def split(terms: Array) -> tuple[Array, Array]:
    coarse = jnp.round(terms / epsilon()) * epsilon()
    return coarse, terms - coarse


def careful_sums(terms: Float[Array, "rows terms"]) -> Float[Array, "rows 1"]:
    units = power_above(jnp.abs(terms).sum(axis=1, keepdims=True))
    coarse, fine = (part.sum(axis=1, keepdims=True) for part in split(terms / units))
    return units * (coarse + fine)
