r"""The proof that an iterate $w$ is near the optimum. docs/exactness.md derives it.

Let $P$ be the matrix that the steps use. If the curvature at distance $t$ from $w$ is at least
$e^{-m - Rt} P$, the objective's slope turns positive within a distance that follows from the
gradient alone. A row's outputs then move by at most its reach times that distance.
"""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array

from jaxlin._glm.loss import Loss


def prove(
    loss: Loss,
    decrement: Array,
    noise: Array,
    *,
    farthest: Array,
    shares: Sequence[Array],
    moved: Any = 0.0,
    log_ratio: Any = 0.0,
) -> tuple[Array, Array]:
    """The drift, and the distance that it proves. All is in the norm of $P$.

    Args:
        farthest: The largest reach of a training row.
        shares: For each way in which $P$ may misstate the Hessian, the share of it at stake.
        moved: The largest spread of a training row's `eta`, from where $P$ was formed.
        log_ratio: The largest log ratio of a weight or a penalty to the one in $P$.
    """
    rate = loss.curvature_rate
    drift = rate * moved + log_ratio + sum(map(drift_from_share, shares)) + loss.assumed_drift
    return drift, distance_after_step(decrement, noise, drift, rate * farthest)


def distance_after_step(decrement: Array, noise: Array, drift: Array, reach: Array) -> Array:
    r"""How far the optimum can be from $w - P^{-1} g$, in the norm of $P$; `inf` if unproven.

    $$\frac{-\log(1 - R\, e^m \lVert g \rVert)}{R} - \lVert g \rVert$$

    Args:
        decrement: $\lVert g \rVert$, the gradient at $w$ in the norm of $P^{-1}$.
        noise: An allowance for rounding in the gradient.
        drift: $m$, such that the Hessian at $w$ lies between $e^{-m} P$ and $e^m P$.
        reach: $R$, the largest reach of a training row, times the loss's `curvature_rate`.
    """
    least = jnp.exp(drift) * (decrement + noise)
    pull = reach * least
    distance = least * jnp.where(pull > 0, -jnp.log1p(-pull) / pull, 1)
    return jnp.where(pull < 1, jnp.maximum(distance - decrement, 0), jnp.inf)


def drift_from_share(share: Array) -> Array:
    """The drift of a Hessian that is within this share of $P$, or else `inf`."""
    return jnp.where(share < 0.5, 2 * share, jnp.inf)


def row_bounds(reach: Array, distance: Array, rounding: Array) -> Array:
    """The error in a row's outputs that a distance allows; `inf` in place of NaN."""
    bound = reach * distance + rounding
    return jnp.where(bound < jnp.inf, bound, jnp.inf)
