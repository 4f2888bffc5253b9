"""The BFGS correction of a step whose Hessian was formed at another point."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxlin.optim._linear_solve import column_sums


class Visit(NamedTuple):
    """A point `v`, the gradient there, and the step `inv(P) @ gradient`.

    The gradient may have fewer coordinates. It then meets the leading ones of the others.
    """

    v: Float[Array, "coordinates scores ..."]
    gradient: Float[Array, "size scores ..."]
    step: Float[Array, "coordinates scores ..."]


def corrected_step(previous: Visit, latest: Visit) -> Array:
    """`H₊g = Hg + a·s + b·Hy`, after a step `s` that changed the gradient by `y`.

    H is the inverse of P, and H₊ its BFGS update. One update is enough, since a fold's curvature
    changes mostly along its path. If the two points are equal, `s` is 0, and so are `a` and `b`.
    """
    g, Hg, size = latest.gradient, latest.step, len(latest.gradient)
    s, y, Hy = latest.v - previous.v, g - previous.gradient, Hg - previous.step
    products = jnp.stack([s[:size] * y, s[:size] * g, y * Hg[:size], y * Hy[:size]], axis=2)
    a, b = secant_factors(*column_sums(products)[:, None, None])
    return Hg + a * s + b * Hy


def secant_factors(sy: Array, sg: Array, yHg: Array, yHy: Array) -> tuple[Array, Array]:
    """`a` and `b` of `corrected_step`, from the inner products that the arguments name."""
    alpha = sg / sy
    a, b = jnp.where(sy[None] > 0, jnp.stack([alpha - (yHg - alpha * yHy) / sy, -alpha]), 0)
    return a, b
