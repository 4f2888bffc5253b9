"""The proof that an iterate is near the optimum. docs/exactness.md derives it."""

import jax.numpy as jnp
from jaxtyping import Array


def distance_after_step(decrement: Array, noise: Array, drift: Array, reach: Array) -> Array:
    r"""How far the optimum can be from $w - P^{-1} g$, in the norm of $P$; `inf` if unproven.

    $$\frac{-\log(1 - R\, e^m \lVert g \rVert)}{R} - \lVert g \rVert$$

    Args:
        decrement: $\lVert g \rVert$, the gradient at $w$ in the norm of $P^{-1}$.
        noise: An allowance for rounding in the gradient.
        drift: $m$, such that the Hessian at $w$ lies between $e^{-m} P$ and $e^m P$.
        reach: $R$, the most that a step of length 1 moves a training row's log probabilities.
    """
    least = jnp.exp(drift) * (decrement + noise)
    pull = reach * least
    distance = least * jnp.where(pull > 0, -jnp.log1p(-pull) / pull, 1)
    return jnp.where(pull < 1, jnp.maximum(distance - decrement, 0), jnp.inf)


def drift_from_slack(slack: Array) -> Array:
    """The drift of a Hessian that is at least `1 - slack` times $P$, or else `inf`."""
    return jnp.where(slack < 0.5, 2 * slack, jnp.inf)


def row_bounds(reach: Array, distance: Array, blur: Array) -> Array:
    """The error in log probabilities that a distance allows; `inf` in place of NaN."""
    bound = reach * distance + blur
    return jnp.where(bound < jnp.inf, bound, jnp.inf)
