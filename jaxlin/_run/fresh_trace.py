"""Tracing a user's function as it is now, and leaving the arrays that it reads as they were.

Two of JAX's caches stand in the way.

- The body of a `scan`, `while_loop`, `cond` or `checkpoint` is traced once, and then found again by
  its identity.
- While any jaxpr holds a NumPy array, JAX gives that very array the jaxpr's precision everywhere.
  So a user's float32 code would round it for us, and our float64 jaxprs would break that code.
"""

import weakref
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.extend import core

CACHED_BODIES = {"scan", "while", "cond", "checkpoint", "remat", "remat2"}

_occasion = jax.make_user_context()  # a part of the key of each of JAX's caches


def trace_afresh(fn: Callable[..., Any], *args: Any) -> tuple[core.ClosedJaxpr, Any]:
    """The jaxpr of `fn`, with copies of its NumPy constants, and the shapes of its results."""
    found = _trace(fn, args)
    if found is None:
        jax.clear_caches()  # the only way to make JAX let go of the user's float32 jaxprs
        found = _trace(fn, args)
    if found is None:
        raise ValueError(
            "Your function reads a NumPy array that a float32 jaxpr of yours holds, and JAX then "
            "rounds that array in this float64 call too. Let the function read a copy of it, or "
            'call jax.config.update("jax_enable_x64", True) first.'
        )
    return found


def _trace(fn: Callable[..., Any], args: tuple[Any, ...]) -> tuple[core.ClosedJaxpr, Any] | None:
    """`None` if JAX has rounded a constant."""

    def trace() -> tuple[core.ClosedJaxpr, Any]:
        closed, shapes = jax.make_jaxpr(lambda *values: fn(*values), return_shape=True)(*args)
        for part in _parts(closed):
            constants = getattr(part, "consts", [])
            rounded.extend(map(_is_rounded, constants))
            # In place, since JAX's cache keeps the list of a function that the user has jitted.
            for place, each in enumerate(constants):
                if isinstance(each, np.ndarray) and (part is closed or _is_cached(each)):
                    constants[place] = each.copy()
        return closed, shapes

    rounded: list[bool] = []
    found = trace()
    if any(eqn.primitive.name in CACHED_BODIES for part in _parts(found[0]) for eqn in part.eqns):
        with _occasion(object()):  # only then, since every `jnp` function is traced again too
            found = trace()
    return None if any(rounded) else found


def _parts(value: Any) -> Iterator[Any]:
    """Each jaxpr in `value`, however deep."""
    if isinstance(value, tuple | list):
        for each in value:
            yield from _parts(each)
    elif isinstance(value, core.Jaxpr | core.ClosedJaxpr):
        yield value
        yield from _parts([list(eqn.params.values()) for eqn in value.eqns])


def _is_cached(array: Any) -> bool:
    """JAX's cache refers weakly to a user's array, and to the view that it gives for it."""
    return weakref.getweakrefcount(array) > 0


def _is_rounded(constant: Any) -> bool:
    """Whether the cache gave a float64 call a view of a float32 copy of the user's array."""
    narrow = isinstance(constant, np.ndarray) and constant.dtype == np.float32
    return (
        narrow and jax.enable_x64.value and _is_cached(constant) and not _is_cached(constant.base)
    )
