r"""Solving $H x = b$ from products with $H$, for several Hessians at once.

These are the usual preconditioned conjugate gradients. Each *system*, such as a fold, has its own
step lengths. It stops once its residual is small in the preconditioner's norm, or at a direction
that does not curve upwards.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxlin._data.precision import negligible
from jaxlin._data.record import Record

Vectors: TypeAlias = Float[Array, "size scores systems"]


@dataclass(frozen=True)
class _State(Record):
    """`size` is the squared norm of `residual`."""

    x: Vectors
    residual: Vectors
    direction: Vectors
    size: Float[Array, " systems"]
    steps: Array
    going: Bool[Array, " systems"]


def conjugate_gradients(
    hessian_times: Callable[[Vectors], Vectors],
    precondition: Callable[[Vectors], Vectors],
    b: Vectors,
    *,
    rtol: ArrayLike,
    max_steps: int = 30,
    skipped: ArrayLike = False,
) -> tuple[Vectors, Float[Array, " systems"]]:
    """Each system's solution, and its residual relative to that of 0, or 0 once within `rtol`."""
    # With a largest entry of 1, no square underflows, however small `b` is.
    unit = jnp.max(jnp.abs(b), axis=(0, 1), keepdims=True)
    b = b / jnp.where(unit > 0, unit, 1)

    def turn(state: _State, residual: Vectors) -> _State:
        step = precondition(residual)
        size = column_sums(residual * step)
        carried = jnp.where(state.size > 0, size / state.size, 0)[None, None]
        direction = step + carried * state.direction
        return _State(state.x, residual, direction, size, state.steps + 1, state.going)

    zero, wanted = jnp.zeros_like(b), jnp.broadcast_to(jnp.logical_not(skipped), b.shape[2])
    start = turn(_State(zero, b, zero, jnp.zeros(b.shape[2]), jnp.zeros((), jnp.int32), wanted), b)
    goal = jnp.maximum(rtol, negligible()) ** 2 * start.size

    def moving(state: _State) -> Array:
        return (state.size > goal) & state.going

    def advance(state: _State) -> _State:
        v = state.direction
        image = hessian_times(v)
        going = moving(state) & ((curvature := column_sums(v * image)) > 0)
        length = jnp.where(going, state.size / curvature, 0)[None, None]
        moved = replace(state, x=state.x + length * v, going=going)
        return turn(moved, state.residual - length * image)

    end = jax.lax.while_loop(lambda at: moving(at).any() & (at.steps <= max_steps), advance, start)
    left = jnp.where(end.size <= goal, 0, jnp.sqrt(end.size / start.size))
    return unit * end.x, jnp.where(wanted, left, jnp.inf)


def column_sums(terms: Float[Array, "size scores ..."]) -> Array:
    """Sums over the first two axes. As a product this is one kernel; as a reduction, three."""
    return jnp.tensordot(jnp.ones(terms.shape[:2]), terms, axes=2)
