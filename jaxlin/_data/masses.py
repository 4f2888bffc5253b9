"""The Poisson and negative binomial mass functions, in forms that large counts do not spoil.

The textbook forms subtract terms of the size of `k log k`. These follow Loader, "Fast and accurate
computation of binomial probabilities" (2000).
"""

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln
from jaxtyping import Array

LARGE = 20  # from here on, Stirling's series below is good to 2e-15


def times_log(count: Array, value: Array) -> Array:
    """`count * log(value)`, which is 0 if both are, with the derivatives that this leaves."""
    return count * jnp.log(jnp.where((count == 0) & (value == 0), 1, value))


def poisson_divergence(k: Array, log_mean: Array) -> Array:
    """`k log(k / mean) - k + mean`, which is half the Poisson deviance."""
    some = k > 0
    log_ratio = jnp.where(some, log_mean - jnp.log(jnp.where(some, k, 1)), 0)
    return k * (jnp.expm1(log_ratio) - log_ratio) + jnp.exp(jnp.where(some, -jnp.inf, log_mean))


def log_poisson(k: Array, mean: Array) -> Array:
    """`k log(mean) - mean - log k!`, for any real `k` above -1."""
    large = (k >= LARGE) & (mean > k / 2)
    direct = times_log(k, mean) - mean - gammaln(k + 1)
    k, mean = jnp.where(large, k, LARGE), jnp.where(large, mean, LARGE)
    excess = (mean - k) / k
    stirling = jnp.polyval(np.array([-1 / 1680, 1 / 1260, -1 / 360, 1 / 12]), k**-2) / k
    near = k * (jnp.log1p(excess) - excess) - jnp.log(2 * np.pi * k) / 2 - stirling
    return jnp.where(large, near, direct)


def log_negative_binomial(k: Array, shape: Array, rate: Array, exposure: Array) -> Array:
    """A binomial mass is a ratio of three Poisson masses, and this one is a multiple of it."""
    trials = shape + k
    each = trials / (rate + exposure)
    binomial = (
        log_poisson(shape, each * rate)
        + log_poisson(k, each * exposure)
        - log_poisson(trials, trials)
    )
    return binomial - jnp.log1p(k / shape)
