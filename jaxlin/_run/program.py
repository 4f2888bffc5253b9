"""`jax.jit`, except that a program is compiled only when that pays.

Compiling takes about a second, and a small fit a few milliseconds. So a concrete call on a CPU is
traced as usual, and its jaxpr is then evaluated with NumPy. Each program keeps an account of that
work, for each shape of its arguments, and is compiled once the work nears the cost of compiling.
As with renting skis until the rent adds up to their price, that costs at most about twice the
better choice. A call that needs more work than its shapes suggest may lose about the time of
compiling before it is compiled.

Work is counted from the equations and their sizes, and never read from a clock. So a script
switches at the same call in each run, and gives the same digits.
"""

import functools
import math
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, ParamSpec, TypeVar
from weakref import WeakKeyDictionary

import jax
import numpy as np

from jaxlin._run.device import current_device, on_cpu
from jaxlin._run.evaluator import Evaluator, Meter, TooMuchWork
from jaxlin._run.lapack import without_deadlock
from jaxlin._run.memory import check_fits
from jaxlin._run.memory_maps import make_room, note_new_program
from jaxlin._run.mode import count_repeats, current_mode
from jaxlin._run.primitives import NotUnderstood
from jaxlin._run.threads import compile_safely, count_threads, on_threads
from jaxlin._run.tracing import in_transform, pinned, unchanged
from jaxlin._run.user_code import Snapshots, are_current, outer_snapshots, recording, snapshot_now

# Work is in nanoseconds of a nominal core. Only its ratio to these costs matters.
COMPILING = 15e6  # the smallest program
COMPILING_EQUATION = 3e6
CALL = 100e3  # finding the jaxpr again
CALL_ARRAY = 30e3  # taking an array from JAX, or handing one back
LARGEST = 2**21  # elements of an array. NumPy fuses nothing, so larger ones would cost memory
ACCOUNTS = 4096  # kept, for all programs together
STATES = 16  # of users' functions, for which one program keeps an account each
FEWER = "Pass fewer rows or columns, or run it with more memory."

P = ParamSpec("P")
T = TypeVar("T")


@dataclass(eq=False)
class Account:
    """One program, for one shape of its arguments and one state of the users' functions in it.

    It is a static argument of the jitted function, so each account has a trace of its own.

    Attributes:
        snapshots: What those functions were when it was traced.
        spent: The work of all its evaluated calls.
        latest: That of the last one.
        compiled: Once true, it stays so.
        memory: The bytes that a compiled run takes, once it has been compiled.
        executable: A weak reference to what several threads may call, once any have.
    """

    snapshots: Snapshots
    spent: float = 0
    latest: float | None = None
    compiled: bool = False
    memory: int | None = None
    executable: Callable[[], Any] = lambda: None


class Program(Generic[P, T]):
    """A pure function of pytrees, with matrix products at full precision.

    What is static lives in static fields of records, or in the first `n_static` arguments.
    """

    def __init__(self, fn: Callable[P, T], n_static: int = 0) -> None:
        # Not `fn`'s own attributes: a transform of another program carries that one's.
        functools.update_wrapper(self, fn, updated=())
        self._n_static, static = n_static, range(1 + n_static)
        self._traced = jax.jit(_with_account(pinned(fn)), static_argnums=static)
        self._compiled = self._traced
        if (guarded := without_deadlock(self._traced)) is not self._traced:
            self._compiled = jax.jit(guarded, static_argnums=static)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> T:
        account, leaves = self._look_up(args, kwargs)
        if (outer := outer_snapshots()) is not None:  # within another program, which guards both
            result = self._traced(account, *args, **kwargs)
            outer.update(account.snapshots)
            return result
        if _may_evaluate(account, leaves):
            try:
                return self._evaluate(account, leaves, args, kwargs)
            except (NotUnderstood, TooMuchWork):
                account.compiled = True  # the call is pure, so it can start again
        if not (in_transform() or jax.config.jax_disable_jit):  # type: ignore[attr-defined]
            if account.memory is None:
                self._compile(account, args, kwargs)
            _check_memory(account, leaves)
        return self._compiled(account, *args, **kwargs)

    def executable(self, *args: Any) -> Callable[..., T]:
        """The compiled program for such arguments, for calls that are timed."""
        account, leaves = self._look_up(args, {})
        compiled = self._compile(account, args, {})
        _check_memory(account, leaves)
        return compiled

    def expect(self, calls: int, *args: Any) -> bool:
        """Announce this many calls like this one, so that none is evaluated in vain.

        Returns:
            Whether they are known to be compiled.
        """
        account, leaves = self._look_up(args, {})
        if not _may_evaluate(account, leaves):
            return True
        try:
            _allowance(_evaluator_of(self._traced.trace(account, *args)), account, calls)
        except (NotUnderstood, TooMuchWork):
            account.compiled = True
            return True
        return False

    def side_by_side(self, calls: Sequence[tuple[Any, ...]]) -> Iterator[T] | None:
        """The results of `calls` that differ only in their values, each run on a core of its own.

        `None` where they must be made in turn: if they may be evaluated, on an accelerator, if
        there is memory for only one, or if they hold an unknown operation, which might not be safe.
        """
        if len(calls) < 2 or not (_on_a_plain_cpu() and self.expect(len(calls), *calls[0])):
            return None
        account, leaves = self._look_up(calls[0], {})
        try:
            if (executable := account.executable()) is None:
                evaluator = _evaluator_of(self._traced.trace(account, *calls[0]))
                # JAX's settings hold for one thread, so this one does all the tracing.
                executable = _executables[evaluator] = self._compile(account, calls[0], {})
                account.executable = weakref.ref(executable)
            _check_memory(account, leaves, runs=count_threads())
        except (NotUnderstood, MemoryError):
            return None
        return on_threads(executable, on_device([call[self._n_static :] for call in calls]))

    def _look_up(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Account, list[Any]]:
        """The call's account, and its arrays. This is all that a warm call pays."""
        if make_room():
            _accounts.cache_clear()
        leaves, tree = jax.tree.flatten((args[self._n_static :], kwargs))
        types = tuple((getattr(leaf, "shape", ()), getattr(leaf, "dtype", None)) for leaf in leaves)
        setting = jax.enable_x64.value, current_device()
        accounts = _accounts(self, args[: self._n_static], tree, types, setting)
        for account in accounts:
            if are_current(account.snapshots):
                return account, leaves
        # A method that was put on its class later is not watched, so the earlier probes stay.
        now = {probe: snapshot_now(probe) for each in accounts[:1] for probe in each.snapshots}
        account = Account({probe: shot for probe, shot in now.items() if shot is not None})
        accounts[:] = [account, *accounts[: STATES - 1]]
        return account, leaves

    def _compile(self, account: Account, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The executable, which later calls of the jitted function find in JAX's cache."""
        executable = compile_safely(self._compiled.lower(account, *args, **kwargs))
        if account.memory is None:
            note_new_program()
            # An accelerator's allocator raises a clear error of its own.
            needs = executable.memory_analysis() if on_cpu() else None
            account.memory = needs.temp_size_in_bytes + needs.output_size_in_bytes if needs else 0
        return executable

    def _evaluate(
        self, account: Account, leaves: list[Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> T:
        traced = self._traced.trace(account, *args, **kwargs)
        evaluator = _evaluator_of(traced)
        meter = Meter(limit=_allowance(evaluator, account, calls=1))
        results = evaluator.evaluate(leaves, meter)
        account.latest = meter.work + CALL + CALL_ARRAY * (len(leaves) + len(results))
        account.spent += account.latest
        return jax.tree.unflatten(traced.out_tree, jax.device_put(results))


def on_device(tree: T, least_bytes: int = 0) -> T:
    """`tree`, with its NumPy arrays of that size or more on the device: each once, if it recurs."""
    leaves, structure = jax.tree.flatten(tree)
    arrays = {id(leaf): leaf for leaf in leaves if _host_bytes(leaf) >= max(least_bytes, 1)}
    if not arrays:
        return tree
    check_fits(sum(map(_host_bytes, arrays.values())), "JAX's copy of the rows", FEWER)
    placed = jax.device_put(arrays)
    return jax.tree.unflatten(structure, [placed.get(id(leaf), leaf) for leaf in leaves])


def _host_bytes(leaf: Any) -> int:
    return leaf.nbytes if isinstance(leaf, np.ndarray) else 0


def _check_memory(account: Account, leaves: list[Any], runs: int = 1) -> None:
    """XLA may abort the process where it gets no memory. It copies each NumPy argument."""
    if account.memory:
        check_fits(runs * account.memory + sum(map(_host_bytes, leaves)), "This call", FEWER)


def _may_evaluate(account: Account, leaves: list[Any]) -> bool:
    if in_transform() or not _on_a_plain_cpu():
        return False
    mode = current_mode()
    account.compiled |= mode == "always"
    if account.compiled and mode != "never":
        return False
    # The results of an array that was placed on certain devices belong there too.
    return not any(getattr(leaf, "committed", False) for leaf in leaves)


def _allowance(evaluator: Evaluator, account: Account, calls: int) -> float:
    """The work that may still be evaluated. Raises if the next `calls` are likely to need more."""
    if current_mode() == "never":
        return math.inf
    left = COMPILING + COMPILING_EQUATION * evaluator.n_equations - account.spent
    each = evaluator.predicted_work if account.latest is None else account.latest
    if calls * count_repeats() * each > left or evaluator.largest_array > LARGEST:
        raise TooMuchWork
    return left


@functools.lru_cache(maxsize=ACCOUNTS)
def _accounts(*key: Any) -> list[Account]:
    """One for each recent state of the users' functions, the newest first."""
    return []


# An evaluator lives as long as JAX keeps its jaxpr, so `jax.clear_caches()` frees it too.
_evaluators: WeakKeyDictionary[Any, Evaluator] = WeakKeyDictionary()
_executables: WeakKeyDictionary[Evaluator, Any] = WeakKeyDictionary()  # and with it, these


def _evaluator_of(traced: Any) -> Evaluator:
    if traced.jaxpr not in _evaluators:
        # `lojax` has expanded the primitives that only stand for others.
        if not hasattr(traced, "lojax"):
            raise NotUnderstood("a version of JAX without lojax")
        _evaluators[traced.jaxpr] = Evaluator(traced.lojax.jaxpr)
    return _evaluators[traced.jaxpr]


def _on_a_plain_cpu() -> bool:
    """Also false under JAX's debugging switches, which act on its own way of running."""
    flags: Any = jax.config
    debugging = flags.jax_disable_jit or flags.jax_debug_nans or flags.jax_debug_infs
    cpu = on_cpu() and jax.sharding.get_abstract_mesh().empty
    return cpu and not debugging


def _with_account(fn: Callable[..., T]) -> Callable[..., T]:
    """What JAX traces: `fn`, after an `Account` as the first argument."""

    def strong(leaf: Any) -> Any:
        """A NumPy array cannot be weakly typed, and both ways must give the same types."""
        aval = jax.typeof(leaf)
        return jax.lax.convert_element_type(leaf, aval.dtype) if aval.weak_type else leaf

    def wrapper(account: Account, /, *args: Any, **kwargs: Any) -> T:
        note_new_program()
        with recording(account.snapshots):
            return jax.tree.map(strong, fn(*args, **kwargs))

    wrapper.__name__ = wrapper.__qualname__ = fn.__name__  # for JAX's messages and profiles
    return wrapper


to_device = Program(unchanged)  # as `jax.device_put`, but quicker once it is compiled
