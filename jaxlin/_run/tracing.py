"""Telling concrete values from traced ones."""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import get_opaque_trace_state

P = ParamSpec("P")
T = TypeVar("T")

with jax.core.eval_context():
    _UNTRANSFORMED = get_opaque_trace_state()


def is_traced(*trees: Any) -> bool:
    """Whether `jit`, `vmap` or `grad` is tracing any leaf."""
    kinds = set(map(type, jax.tree.leaves(trees)))  # a warm call asks this dozens of times
    return any(issubclass(kind, jax.core.Tracer) for kind in kinds)


def if_concrete(tree: T) -> T | None:
    """`tree`, computed, or `None` if it is traced by more than `grad`."""
    if is_traced(tree):
        tree = jax.lax.stop_gradient(tree)
    # Ctrl-C interrupts `block_until_ready`, but not the wait inside `np.asarray`.
    return None if is_traced(tree) else jax.block_until_ready(tree)


def runs_traced(*arguments: Any) -> bool:
    """Whether a verb with these arguments must be one program, without Python between its parts."""
    return is_traced(*arguments) or in_trace()


def surely(test: Callable[..., Any], *values: Any) -> bool:
    """Whether the values are concrete, and `test` of them holds anywhere.

    Checks go through this. A traced value passes them, and a bad one then gives `INVALID_INPUT`.
    """
    return not is_traced(values) and bool(np.any(test(*values)))


def refuse_traced(tree: Any, error: Exception) -> None:
    if is_traced(tree):
        raise error


def on_host(tree: T) -> T:
    """As NumPy arrays, unless any leaf is traced."""
    return tree if is_traced(tree) else jax.tree.map(np.asarray, tree)


def as_index(value: Any) -> int | None:
    """A Python integer, or `None` for one that is traced or stacked."""
    return None if is_traced(value) or np.ndim(value) else int(value)


def in_trace() -> bool:
    """Whether operations are being staged, as under `jit`, even those on concrete values."""
    return in_transform() and is_traced(jax.lax.stop_gradient(0.0))


def in_transform() -> bool:
    """Whether the caller runs under any of JAX's transforms, `vmap` and `grad` included."""
    return get_opaque_trace_state() != _UNTRANSFORMED


def unchanged(tree: T) -> T:
    return tree


def opaque(tree: T) -> T:
    """Hides constants from XLA, which would work through the data slowly while it compiles."""
    return jax.tree.map(jax.lax.optimization_barrier, tree)


def namespace(*trees: Any) -> ModuleType:
    """NumPy for concrete bookkeeping, where each `jnp` call would compile a program."""
    return jnp if is_traced(*trees) else np


def pinned(fn: Callable[P, T]) -> Callable[P, T]:
    """Run `fn` with matrix products at full precision: a GPU's default is TF32."""

    @functools.wraps(fn)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        with jax.default_matmul_precision("highest"):
            return fn(*args, **kwargs)

    return wrapper
