"""`jax.jit`, except that a program is compiled only when that pays.

Compiling takes about a second, and a small fit a few milliseconds. So a concrete call on a CPU is
traced as usual, and its jaxpr is then evaluated with NumPy. Each program keeps an account of that
work, for each shape of its arguments, and is compiled once the work nears the cost of compiling.
As with renting skis until the rent adds up to their price, that costs at most about twice the
better choice.

Work is counted from the equations and their sizes, and never read from a clock. So a script
switches at the same call in each run, and gives the same digits.
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, ParamSpec, TypeVar
from weakref import WeakKeyDictionary

import jax

from jaxlin._run.evaluator import Evaluator, Meter, TooMuchWork
from jaxlin._run.memory_maps import make_room, note_new_program
from jaxlin._run.mode import current_mode
from jaxlin._run.primitives import NotUnderstood
from jaxlin._run.threads import on_threads
from jaxlin._run.tracing import in_transform, pinned, unchanged

# Work is in nanoseconds of a nominal core. Only its ratio to these costs matters.
COMPILING = 15e6  # the smallest program
COMPILING_EQUATION = 3e6
CALL = 100e3  # finding the jaxpr again
CALL_ARRAY = 30e3  # taking an array from JAX, or handing one back
LARGEST = 2**21  # elements of an array. NumPy fuses nothing, so larger ones would cost memory
ACCOUNTS = 4096  # kept, for all programs together

P = ParamSpec("P")
T = TypeVar("T")


@dataclass
class Account:
    """What one program has cost, for one shape of its arguments.

    Attributes:
        spent: The work of all its evaluated calls.
        latest: That of the last one.
        compiled: Once true, it stays so.
    """

    spent: float = 0
    latest: float | None = None
    compiled: bool = False


class Program(Generic[P, T]):
    """A pure function of pytrees, with matrix products at full precision.

    What is static lives in static fields of records, or in the first `n_static` arguments.
    """

    def __init__(self, fn: Callable[P, T], n_static: int = 0) -> None:
        # Not `fn`'s own attributes: a transform of another program carries that one's.
        functools.update_wrapper(self, fn, updated=())
        self._n_static = n_static
        self._jitted = jax.jit(pinned(_strongly_typed(fn)), static_argnums=range(n_static))

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> T:
        make_room()
        if (account := self._open_account(args, kwargs)) is not None:
            try:
                return self._evaluate(account, args, kwargs)
            except (NotUnderstood, TooMuchWork):
                account.compiled = True  # the call is pure, so it can start again
                note_new_program()
        return self._jitted(*args, **kwargs)

    def expect(self, calls: int, *args: Any) -> bool:
        """Announce this many calls like this one, so that none is evaluated in vain.

        Returns:
            Whether they are known to be compiled.
        """
        if (account := self._open_account(args, {})) is None:
            return True
        try:
            _allowance(_evaluator_of(self._jitted.trace(*args)), account, calls)
        except (NotUnderstood, TooMuchWork):
            account.compiled = True
            note_new_program()
            return True
        return False

    def side_by_side(self, calls: Sequence[tuple[Any, ...]]) -> Iterator[T] | None:
        """The results of `calls` that differ only in their values, each run on a core of its own.

        `None` where they must be made in turn: if they may be evaluated, on an accelerator, or if
        threads could wait for each other for ever.
        """
        if len(calls) < 2 or not (_on_a_plain_cpu() and self.expect(len(calls), *calls[0])):
            return None
        traced = self._jitted.trace(*calls[0])
        try:
            if _evaluator_of(traced).factors_a_batch:
                return None
        except NotUnderstood:
            return None
        make_room()
        # Settings such as `jax.enable_x64` hold for one thread, so this one does all that they
        # bear on.
        executable = traced.lower().compile()
        return on_threads(executable, jax.device_put([call[self._n_static :] for call in calls]))

    def _open_account(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Account | None:
        """`None` if the call must be compiled.

        This is all that a warm call pays. The key only steers the choice: which jaxpr is run is
        left to JAX's own cache, which knows every setting that tracing depends on.
        """
        if in_transform() or not _on_a_plain_cpu():
            return None
        leaves, tree = jax.tree.flatten((args[self._n_static :], kwargs))
        types = tuple((getattr(leaf, "shape", ()), getattr(leaf, "dtype", None)) for leaf in leaves)
        account = _account(self, args[: self._n_static], tree, types, jax.enable_x64.value)
        mode = current_mode()
        account.compiled |= mode == "always"
        if account.compiled and mode != "never":
            return None
        # The results of an array that was placed on certain devices belong there too.
        return None if any(getattr(leaf, "committed", False) for leaf in leaves) else account

    def _evaluate(self, account: Account, args: tuple[Any, ...], kwargs: dict[str, Any]) -> T:
        traced = self._jitted.trace(*args, **kwargs)
        evaluator, leaves = _evaluator_of(traced), jax.tree.leaves((args[self._n_static :], kwargs))
        meter = Meter(limit=_allowance(evaluator, account, calls=1))
        results = evaluator.evaluate(leaves, meter)
        account.latest = meter.work + CALL + CALL_ARRAY * (len(leaves) + len(results))
        account.spent += account.latest
        return jax.tree.unflatten(traced.out_tree, jax.device_put(results))


def _allowance(evaluator: Evaluator, account: Account, calls: int) -> float:
    """The work that may still be evaluated. Raises if the next `calls` are likely to need more."""
    if current_mode() == "never":
        return math.inf
    left = COMPILING + COMPILING_EQUATION * evaluator.n_equations - account.spent
    each = evaluator.predicted_work if account.latest is None else account.latest
    if calls * each > left or evaluator.largest_array > LARGEST:
        raise TooMuchWork
    return left


@functools.lru_cache(maxsize=ACCOUNTS)
def _account(*key: Any) -> Account:
    return Account()


# An evaluator lives as long as JAX keeps its jaxpr, so `jax.clear_caches()` frees it too.
_evaluators: WeakKeyDictionary[Any, Evaluator] = WeakKeyDictionary()


def _evaluator_of(traced: Any) -> Evaluator:
    if traced.jaxpr not in _evaluators:
        # `lojax` has expanded the primitives that only stand for others.
        _evaluators[traced.jaxpr] = Evaluator(traced.lojax.jaxpr)
    return _evaluators[traced.jaxpr]


def _on_a_plain_cpu() -> bool:
    """Also false under JAX's debugging switches, which act on its own way of running."""
    flags: Any = jax.config
    debugging = flags.jax_disable_jit or flags.jax_debug_nans or flags.jax_debug_infs
    cpu = jax.default_backend() == "cpu" and jax.sharding.get_abstract_mesh().empty
    return cpu and not debugging


def _strongly_typed(fn: Callable[P, T]) -> Callable[P, T]:
    """A NumPy array cannot be weakly typed, and both ways must give the same types."""

    def strong(leaf: Any) -> Any:
        aval = jax.typeof(leaf)
        return jax.lax.convert_element_type(leaf, aval.dtype) if aval.weak_type else leaf

    @functools.wraps(fn)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        note_new_program()  # this runs only when JAX traces
        return jax.tree.map(strong, fn(*args, **kwargs))

    return wrapper


to_device = Program(unchanged)  # as `jax.device_put`, but quicker once it is compiled
