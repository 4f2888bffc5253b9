"""From the classes' scores to their log probabilities."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float


def log_softmax(z: Float[Array, "rows classes ..."]) -> Array:
    """Keeps the 1 of the top class out of the sum, where it would round the others away.

    The top class's gap is set to 0 and not computed. XLA may work out `z` twice, with and without a
    fused multiply-add, so that `z - max(z)` is off by the last digit of a vast `z`.
    """
    classes = jnp.arange(z.shape[1]).reshape(1, -1, *[1] * (z.ndim - 2))
    top = classes == jnp.argmax(z, axis=1, keepdims=True)
    gaps = jnp.where(top, 0, z - jnp.sum(jnp.where(top, z, 0), axis=1, keepdims=True))
    return gaps - jnp.log1p(jnp.sum(jnp.where(top, 0, jnp.exp(gaps)), axis=1, keepdims=True))


def log_sigmoid(z: Array) -> Array:
    """Keeps its second derivative in both tails, where that of `jax.nn.log_sigmoid` rounds to 0."""
    return jnp.where(z >= 0, 0, z) - jnp.log1p(jnp.exp(jnp.where(z >= 0, -z, z)))


def two_class_log_proba(score: Float[Array, " rows"]) -> Float[Array, "rows 2"]:
    """From the log odds of the second class."""
    return log_sigmoid(score[:, None] * np.array([[-1.0, 1.0]]))
