"""Backtracking along a direction of descent."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxlin._data.precision import epsilon


def backtrack(
    fn: Callable[[Array], Array], point: Array, value: Array, gradient: Array, step: Array
) -> Array:
    """`step`, halved until it meets Armijo's condition; zero if it never does.

    Near the optimum the decrease is smaller than the rounding of `fn`, where optax's backtracking
    would refuse a good step, so that much is allowed for.
    """
    slope, rounding = gradient @ step, 32 * epsilon() * jnp.abs(value)

    def too_long(length: Array) -> Array:
        enough = fn(point + length * step) <= value + 1e-4 * length * slope + rounding
        return ~enough & (length > 0)

    def halve(length: Array) -> Array:
        return jnp.where(length > epsilon() ** 2, length / 2, 0)

    # Under `vmap` a fit that has diverged still comes here, and all others would wait for it.
    first = jnp.isfinite(value + slope).astype(step.dtype)
    return jax.lax.while_loop(too_long, halve, first) * step
