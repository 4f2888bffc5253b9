"""Noticing that a user's function has changed since a program was traced.

JAX finds a traced program again by the identity of the functions in it. But a user's basis, metric,
family or model may read a global, an attribute or a file that has changed since, and the user never
asked for `jit`. So a program remembers each call of such a function, as a `Probe`. Before it is run
again, the probes alone are traced anew, which takes about a millisecond each. If they give the same
equations and constants, the program still stands.
"""

import enum
import hashlib
import numbers
from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from jaxlin._run.context import holding
from jaxlin._run.fresh_trace import trace_afresh
from jaxlin._run.tracing import is_traced, pinned

T = TypeVar("T")


@dataclass(frozen=True)
class Probe:
    """A function and its flattened arguments, with each array as a shape and a type."""

    fn: Callable[..., Any]
    structure: Any
    leaves: tuple[Any, ...]


# What a probe traces to at one time: its equations and its constants' digests. `None` if it fails.
Snapshots: TypeAlias = dict[Probe, tuple[Any, ...] | None]

_of_program: ContextVar[Snapshots | None] = ContextVar("of_program", default=None)
_of_call: ContextVar[Snapshots | None] = ContextVar("of_call", default=None)


def one_call() -> AbstractContextManager[None]:
    """A block in which users' functions are taken not to change, so each is probed only once."""
    return holding(_of_call, {})


def within_a_call() -> bool:
    return _of_call.get() is not None


def recording(snapshots: Snapshots) -> AbstractContextManager[None]:
    """A block in which a program is traced. The calls that it makes are added to `snapshots`."""
    return holding(_of_program, snapshots)


def outer_snapshots() -> Snapshots | None:
    """Those of the program that is being traced, if any is."""
    return _of_program.get()


def call_watched(fn: Callable[..., T], *args: Any, probe: tuple[Any, ...] | None = None) -> T:
    """`fn(*args)`, which the program that is being traced will probe before each later run.

    Args:
        probe: Another function and its arguments, which read the same.
    """
    if (snapshots := _of_program.get()) is None or snapshots is _UNWATCHED:
        return fn(*args)
    with recording(_UNWATCHED):  # this probe covers all that the function calls
        result = _with_own_constants(lambda: fn(*args))
    probed, *arguments = probe or (fn, *args)
    leaves, structure = jax.tree.flatten(arguments)
    key = Probe(probed, structure, tuple(map(_as_type, leaves)))
    snapshots[key] = snapshot_now(key)
    return result


def _with_own_constants(fn: Callable[[], T]) -> T:
    """`fn()`, with copies of the NumPy arrays that it reads, which the user may change in place."""
    closed, shapes = trace_afresh(fn)
    leaves = jax.core.eval_jaxpr(closed.jaxpr, closed.consts)
    return jax.tree.unflatten(jax.tree.structure(shapes), leaves)


def snapshot_now(probe: Probe) -> tuple[Any, ...] | None:
    """`None` if the function can no longer be traced on such arguments."""
    known = _of_call.get()
    if known is None:
        return _take_snapshot(probe)
    if probe not in known:
        known[probe] = _take_snapshot(probe)
    return known[probe]


def are_current(snapshots: Snapshots) -> bool:
    return all(
        then is not None and then == snapshot_now(probe) for probe, then in list(snapshots.items())
    )


class _Discarding(dict[Probe, tuple[Any, ...] | None]):
    """Stands for the snapshots within a user's function, where programs add none of theirs."""

    def update(self, *_: Any, **__: Any) -> None:
        pass


_UNWATCHED = _Discarding()


def _as_type(leaf: Any) -> Any:
    is_array = isinstance(leaf, jax.Array | np.ndarray | np.generic)
    return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) if is_array else leaf


def _take_snapshot(probe: Probe) -> tuple[Any, ...] | None:
    leaves = dict(enumerate(probe.leaves))
    types = {place: x for place, x in leaves.items() if isinstance(x, jax.ShapeDtypeStruct)}

    @pinned
    def call(arrays: dict[int, Any]) -> Any:
        return probe.fn(*jax.tree.unflatten(probe.structure, (leaves | arrays).values()))

    try:
        with recording(_UNWATCHED):
            if not types:  # such as a class attribute, for which a trace would be all the cost
                return tuple(map(_digest, jax.tree.leaves(call({}))))
            jaxpr, _ = trace_afresh(call, types)
    except Exception:  # the program is then traced again, which raises whatever is still wrong
        return None
    arrays: list[Any] = []
    return _describe(jaxpr, arrays), list(map(_digest, arrays))


def _describe(value: Any, arrays: list[Any]) -> Any:
    """A jaxpr or a parameter as nested tuples, without its constants, which go to `arrays`."""
    if isinstance(value, str | numbers.Number | np.dtype | enum.Enum):
        return repr(value)
    if isinstance(value, tuple | list):
        return tuple(_describe(part, arrays) for part in value)
    if not isinstance(value, core.Jaxpr | core.ClosedJaxpr):
        return None  # where it runs, or a rule for derivatives
    arrays += getattr(value, "consts", ())
    places = {var: place for place, var in enumerate([*value.constvars, *value.invars])}

    def place_of(atom: Any) -> int | None:
        if isinstance(atom, core.Literal):
            arrays.append(atom.val)
            return None
        return places.setdefault(atom, len(places))

    equations = [
        (
            eqn.primitive.name,
            [place_of(atom) for atom in (*eqn.invars, *eqn.outvars)],
            _describe(list(eqn.params.values()), arrays),
            eqn.params["callback"] if eqn.primitive.name == "pure_callback" else None,
        )
        for eqn in value.eqns
    ]
    return equations, [place_of(atom) for atom in value.outvars]


def _digest(array: Any) -> Any:
    if is_traced(array):
        return object()  # it equals no other
    if isinstance(array, jax.Array) and jnp.issubdtype(array.dtype, jax.dtypes.prng_key):
        with jax.core.eval_context():
            array = jax.random.key_data(array)
    values = np.asarray(array, order="C")
    content = values.reshape(-1).view(np.uint8).data
    return values.shape, values.dtype, hashlib.sha256(content).digest()
