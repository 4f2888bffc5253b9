"""Solving with the Hessian of any smooth function."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Float

from jaxlin._data.precision import epsilon
from jaxlin.optim._linear_solve import conjugate_gradients

MAX_EXPLICIT = 512  # parameters, above which the Hessian is never formed
MAX_PRODUCTS = 5000  # Hessian-vector products in one solve


@dataclass(frozen=True)
class Curvature:
    """A function's Hessian at one point, over the flattened parameters.

    Attributes:
        solve: Maps `b` to `x` and whether `x` can be trusted, where `H x = b` with `H` made
            positive definite, so that `x` is a direction of ascent when `b` is the gradient.
        convex: False if the Hessian is known to have a clearly negative eigenvalue.
    """

    solve: Callable[[Float[Array, " size"]], tuple[Float[Array, " size"], Bool[Array, ""]]]
    convex: Bool[Array, ""]


def flatten(
    fn: Callable[[Any], Array], params: Any
) -> tuple[Callable[[Array], Array], Array, Callable[[Array], Any]]:
    """`fn` as a function of one vector, `params` as that vector, and the way back."""
    point, unravel = ravel_pytree(params)
    return lambda vector: fn(unravel(vector)), point, unravel


def second_derivative(fn: Callable[[Array], Array], point: Array, direction: Array) -> Array:
    """`direction @ H @ direction`."""

    def slope(at: Array) -> Array:
        return jax.jvp(fn, (at,), (direction,))[1]

    return jax.jvp(slope, (point,), (direction,))[1]


def curvature(fn: Callable[[Array], Array], point: Array, rtol: float | None = None) -> Curvature:
    """The Hessian of `fn` at `point`. `rtol` limits the residual where solving is iterative."""
    if point.size <= MAX_EXPLICIT:
        return _from_matrix(jax.hessian(fn)(point))
    _, product = jax.linearize(jax.grad(fn), point)
    return Curvature(lambda b: _iterate(product, b, rtol or epsilon() ** 0.6), jnp.array(True))


def scaled_eigh(hessian: Array) -> tuple[Array, Array, Array]:
    """The scale s that gives s H s a unit diagonal, and that matrix's eigenvalues and vectors.

    A floor on those eigenvalues does not depend on the parameters' units.
    """
    diagonal = jnp.abs(jnp.diag(hessian))
    scale = jax.lax.rsqrt(jnp.where(diagonal > 0, diagonal, 1))
    values, vectors = jnp.linalg.eigh(scale[:, None] * hessian * scale[None, :])
    return scale, values, vectors


def _from_matrix(hessian: Array) -> Curvature:
    scale, values, vectors = scaled_eigh(hessian)
    floor = 8 * epsilon() * jnp.maximum(jnp.max(jnp.abs(values)), 1)
    vectors = scale[:, None] * vectors

    def solve(b: Array) -> tuple[Array, Array]:
        return vectors @ (b @ vectors / jnp.maximum(jnp.abs(values), floor)), jnp.array(True)

    return Curvature(solve, values[0] > -jnp.sqrt(floor))


def _iterate(product: Callable[[Array], Array], b: Array, rtol: float) -> tuple[Array, Array]:
    """Solve by conjugate gradients. If their first direction does not curve upwards, `x` is `b`."""
    size = jnp.linalg.norm(b)
    unit = b / jnp.where(size > 0, size, 1)
    # Rounding leaves a little of `b` along flat directions; a ridge keeps that from blowing up.
    ridge = 8 * epsilon() * jnp.abs(unit @ product(unit))

    def hessian_times(v: Array) -> Array:
        return product(v.ravel()).reshape(v.shape) + ridge * v

    x, left = conjugate_gradients(
        hessian_times, lambda v: v, b[:, None, None], rtol=rtol, max_steps=MAX_PRODUCTS
    )
    return jnp.where(x.any(), x.ravel(), b), left[0] <= rtol**0.5
