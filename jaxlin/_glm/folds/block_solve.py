"""Solving with each fold's Hessian, by conjugate gradients around the shared one."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxlin._data.precision import negligible
from jaxlin._data.record import Record
from jaxlin._glm.folds.shared_steps import MAX_SHARED_STEPS, Block, fold_sums


@dataclass(frozen=True)
class _State(Record):
    x: Array
    residual: Array
    direction: Array
    size: Float[Array, " folds"]
    steps: Array


def conjugate_gradients(
    block: Block,
    hessian_times: Callable[[Array], Array],
    b: Float[Array, "size scores folds"],
    tol: Array,
    skipped: Bool[Array, " folds"],
) -> tuple[Array, Bool[Array, " folds"]]:
    """Each fold's solution, and whether it was found."""
    # With a largest entry of 1, no square underflows, however small the derivative.
    unit = jnp.max(jnp.abs(b), axis=(0, 1), keepdims=True)
    b = b / jnp.where(unit > 0, unit, 1)

    def advance(state: _State, residual: Array) -> _State:
        step = block.preconditioner.solve(block.full.inverse, residual)
        size = fold_sums(residual * step)
        carried = jnp.where(state.size > 0, size / state.size, 0)[None, None]
        return _State(state.x, residual, step + carried * state.direction, size, state.steps + 1)

    zero = jnp.zeros_like(b)
    start = advance(_State(zero, b, zero, jnp.zeros(b.shape[2]), jnp.zeros((), jnp.int32)), b)
    goal = jnp.maximum(tol / 10, negligible()) ** 2 * start.size

    def moving(state: _State) -> Array:
        return (state.size > goal) & ~skipped

    def iterate(state: _State) -> _State:
        v = state.direction
        image = hessian_times(v)
        length = jnp.where(moving(state), state.size / fold_sums(v * image), 0)[None, None]
        return advance(replace(state, x=state.x + length * v), state.residual - length * image)

    end = jax.lax.while_loop(
        lambda s: moving(s).any() & (s.steps <= MAX_SHARED_STEPS), iterate, start
    )
    return unit * end.x, (end.size <= goal) & ~skipped
