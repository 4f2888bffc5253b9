"""Running a jaxpr with NumPy, one equation at a time.

Every variable gets a numbered slot. Calls are inlined, and equations that no result needs are
dropped. That much tells how dear the jaxpr is. At its first run, each equation becomes a kernel:
a function of NumPy arrays, with the parameters already worked in.
"""

from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import Literal

from jaxlin._run.context import holding
from jaxlin._run.lapack import unguarded
from jaxlin._run.primitives import (
    Equation,
    Kernel,
    NotUnderstood,
    called_jaxpr,
    is_key,
    pack_keys,
    read_equation,
)

FOLDED = 2**12  # elements, up to which a result of constants alone is computed once and kept


class TooMuchWork(Exception):
    """Compiling would be cheaper than going on."""


@dataclass
class Meter:
    """The work of one call so far. A `while` loop's is not known beforehand."""

    limit: float
    work: float = 0

    def charge(self, work: float) -> None:
        self.work += work
        if self.work > self.limit:
            raise TooMuchWork


_meter: ContextVar[Meter] = ContextVar("meter")


class _Line(NamedTuple):
    """An equation, and the slots that it reads and writes."""

    equation: Equation
    reads: list[int]
    writes: list[int]


class _Step(NamedTuple):
    """A kernel, and the slots that it reads, writes, and is the last to need."""

    kernel: Kernel
    reads: list[int]
    writes: int | list[int]
    frees: list[int]


class Evaluator:
    """A jaxpr as a function of NumPy arrays. The bodies of loops and branches are evaluators too.

    Attributes:
        n_equations: With those of the bodies.
        largest_array: The most elements in any result.
        predicted_work: Of one run, with a guess at the length of each `while` loop.

    Raises:
        NotUnderstood: At any effect, primitive, parameter or type that has no rule.
    """

    def __init__(self, jaxpr: Any, *, in_loop: bool = False) -> None:
        if jaxpr.effects:
            raise NotUnderstood(f"the effects {jaxpr.effects}")
        self._input_types = [var.aval for var in jaxpr.invars]
        self._output_types = [var.aval for var in jaxpr.outvars]
        self._n_slots = len(jaxpr.invars)
        self._constants: dict[int, tuple[Any, Any]] = {}
        equations: list[tuple[Any, list[int], list[int]]] = []
        self._outputs = self._inline(jaxpr, range(self._n_slots), equations)
        lines = [
            _Line(read_equation(eqn, Evaluator, in_loop=in_loop), reads, writes)
            for eqn, reads, writes in _needed(equations, self._outputs)
        ]
        self._folded, self._lines = _split_off_constants(lines, set(self._constants))

        running = [line.equation for line in self._lines]
        bodies = [body for equation in running for body in equation.bodies]
        self.n_equations: int = len(running) + sum(body.n_equations for body in bodies)
        self.largest_array: int = max(
            [0, *(each.size for each in running), *(body.largest_array for body in bodies)]
        )
        # A body charges for itself, each time that it runs.
        self._own_work = sum(each.work() for each in running if not each.bodies)
        self.predicted_work: float = self._own_work + sum(e.work() for e in running if e.bodies)

    def evaluate(self, arguments: Sequence[Any], meter: Meter) -> list[np.ndarray]:
        """Run a whole program, from arguments of any kind to arrays that share no memory."""
        if len(arguments) != len(self._input_types):
            raise NotUnderstood("hidden arguments")
        if any(is_key(aval) or aval.dtype == jax.dtypes.float0 for aval in self._output_types):
            raise NotUnderstood("a key, or an integer's tangent, among the results")
        with holding(_meter, meter), np.errstate(all="ignore", under="raise"):
            results = self(*map(_as_numpy, arguments, self._input_types))
        for result, aval in zip(results, self._output_types, strict=True):
            if (result.shape, result.dtype) != (aval.shape, aval.dtype):
                raise NotUnderstood(f"a result that is no {aval}")
        return [np.array(result, order="C") for result in results]

    def __call__(self, *arguments: Any) -> list[Any]:
        _meter.get().charge(self._own_work)
        values, steps = self._prepared
        values = values.copy()
        values[: len(arguments)] = arguments
        _run(steps, values)
        return [values[slot] for slot in self._outputs]

    def _inline(self, jaxpr: Any, arguments: Sequence[int], equations: list[Any]) -> list[int]:
        """Append the equations of `jaxpr` and of all that it calls. Gives its results' slots."""
        slots = dict(zip(jaxpr.invars, arguments, strict=True))
        for var, value in zip(jaxpr.constvars, getattr(jaxpr, "consts", ()), strict=True):
            slots[var] = self._constant(value, var.aval)

        def slot_of(atom: Any) -> int:
            return self._constant(atom.val, atom.aval) if type(atom) is Literal else slots[atom]

        for eqn in map(unguarded, jaxpr.eqns):
            reads = [slot_of(atom) for atom in eqn.invars]
            if (call := called_jaxpr(eqn, reads)) is not None:
                writes = self._inline(*call, equations)
            else:
                writes = [self._new_slot() for _ in eqn.outvars]
                equations.append((eqn, reads, writes))
            slots.update(zip(eqn.outvars, writes, strict=True))
        return [slot_of(atom) for atom in jaxpr.outvars]

    def _new_slot(self) -> int:
        self._n_slots += 1
        return self._n_slots - 1

    def _constant(self, value: Any, aval: Any) -> int:
        slot = self._new_slot()
        self._constants[slot] = value, aval
        return slot

    @cached_property
    def _prepared(self) -> tuple[list[Any], list[_Step]]:
        """The slots with their constants, and the steps. A branch that is never taken has none."""
        values: list[Any] = [None] * self._n_slots
        read = {slot for line in self._folded + self._lines for slot in line.reads}
        for slot in self._constants.keys() & {*read, *self._outputs}:
            values[slot] = _as_numpy(*self._constants[slot])
        _run(_steps(self._folded, kept=set(range(self._n_slots))), values)
        return values, _steps(self._lines, kept=set(self._outputs))


def _needed(equations: list[Any], outputs: list[int]) -> list[Any]:
    """Those that the `outputs` depend on."""
    live, needed = set(outputs), []
    for eqn, reads, writes in reversed(equations):
        if not live.isdisjoint(writes):
            live.update(reads)
            needed.append((eqn, reads, writes))
    return needed[::-1]


def _split_off_constants(lines: list[_Line], known: set[int]) -> tuple[list[_Line], list[_Line]]:
    """The lines whose small results follow from the `known` slots alone, and the others."""
    folded, others = [], []
    for line in lines:
        equation = line.equation
        if known.issuperset(line.reads) and equation.size <= FOLDED and not equation.bodies:
            known.update(line.writes)
            folded.append(line)
        else:
            others.append(line)
    return folded, others


def _steps(lines: list[_Line], kept: set[int]) -> list[_Step]:
    """Going backwards, the first sight of a slot is its last use."""
    steps = []
    for equation, reads, writes in reversed(lines):
        frees = [slot for slot in (*reads, *writes) if slot not in kept]
        kept.update(frees)
        target = writes if equation.multiple_results else writes[0]
        steps.append(_Step(equation.kernel(), reads, target, frees))
    return steps[::-1]


def _run(steps: list[_Step], values: list[Any]) -> None:
    for kernel, reads, writes, frees in steps:
        operands = [values[slot] for slot in reads]
        try:
            result = kernel(*operands)
        except FloatingPointError:  # an underflow
            with np.errstate(under="ignore"):
                result = jax.tree.map(_without_denormals, kernel(*operands))
        if isinstance(writes, int):
            values[writes] = result
        else:
            for slot, each in zip(writes, result, strict=True):
                values[slot] = each
        for slot in frees:
            values[slot] = None


def _as_numpy(value: Any, aval: Any) -> np.ndarray:
    if is_key(aval):
        return pack_keys(jax.random.key_data(value))
    # The order of a sum follows the layout in memory, and the digits must not.
    with np.errstate(under="ignore"):
        return _without_denormals(np.asarray(value, aval.dtype, order="C"))


def _without_denormals(array: Any) -> Any:
    """XLA takes them as 0. With them, a test such as `x > 0` could pass where `1 / x` is inf."""
    if array.dtype.kind != "f":
        return array
    denormal = (np.abs(array) < np.finfo(array.dtype).tiny) & (array != 0)
    return np.where(denormal, array * 0, array) if denormal.any() else array
