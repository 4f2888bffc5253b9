"""Branches that Python takes on concrete values, and that stay cheap on traced ones."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin._run.blockwise import blockwise, in_any_member
from jaxlin._run.tracing import is_traced

T = TypeVar("T")


def only_if(condition: Any, fn: Callable[[Any], T], argument: Any, *, otherwise: T) -> T:
    """`fn(argument)` if `condition` holds. It has no derivative.

    A concrete call that does not need `fn` never traces it. Under `vmap`, where `lax.cond` would
    always run it, it runs only if some member needs it.
    """
    if not is_traced(condition):
        return fn(argument) if np.asarray(condition) else otherwise

    def once(state: tuple[Any, T]) -> tuple[Any, T]:
        # Tied to the state, the work cannot be moved out of the loop.
        _, tied = jax.lax.optimization_barrier((state[0], argument))
        return jnp.array(False), fn(tied)

    return jax.lax.while_loop(lambda state: state[0], once, (condition, otherwise))[1]


def seldom(condition: Any, fn: Callable[[Any], T], argument: Any, *, otherwise: T) -> T:
    """`only_if`, for work that a `Program` should not expect when it decides whether to compile."""

    def run() -> T:
        return only_if(condition, fn, argument, otherwise=otherwise)

    return jax.lax.cond(condition, run, lambda: otherwise) if is_traced(condition) else run()


def mostly(condition: Any, usual: Callable[[], T], rare: Callable[[], T]) -> T:
    """`lax.cond`. Under `vmap`, `rare` runs only for the members that need it, on a CPU."""

    def member_by_member() -> T:
        return blockwise(lambda: jax.lax.cond(condition, usual, rare))

    return jax.lax.cond(in_any_member(~condition), member_by_member, usual)
