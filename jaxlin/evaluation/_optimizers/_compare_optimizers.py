"""Several optimizers on the same objective."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxlin._data.data import Data
from jaxlin._data.entry import follows_rows
from jaxlin._data.inputs import check_two_classes
from jaxlin._data.precision import default_tol, epsilon
from jaxlin._data.record import Record, static
from jaxlin._data.status import Status, converged, describe, explain_flags, warn_of
from jaxlin._data.text import tabulate
from jaxlin._engine.model import Model
from jaxlin._engine.progress import progress_bar
from jaxlin._run.program import Program, to_device
from jaxlin.evaluation._common._arguments import (
    check_concrete,
    check_folds,
    check_key,
    read_arguments,
    read_count,
)
from jaxlin.evaluation._optimizers._minibatches import Minibatches
from jaxlin.evaluation._optimizers._steps import (
    CompiledSteps,
    Fits,
    captured_by,
    find_gap,
    find_optima,
)
from jaxlin.optim._solver import Solver, read_solver

STEPS = 1000


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class OptimizerTrace(Record):
    """One optimizer's way. The arrays have an entry for the start, and one after each step.

    Attributes:
        gap: The objective over all rows, less its minimum.
        seconds: The time since the start, without compiling and without computing `gap`.
        compile_seconds: The time to trace and compile the steps.
        status: `OK` if the gap fell to `tol`, `DIVERGED` if it ended above its start or not
            finite, and otherwise `MAX_STEPS`.
    """

    gap: Float[np.ndarray, " steps+1"]
    seconds: Float[np.ndarray, " steps+1"]
    compile_seconds: float
    status: Any

    @property
    def steps(self) -> int:
        """How many were taken."""
        return len(self.gap) - 1

    def __repr__(self) -> str:
        return (
            f"Gap {self.gap[-1]:.2g} after {self.steps} steps and {self.seconds[-1]:.2g} s: "
            f"{describe(self.status)}"
        )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class OptimizerComparison(Record):
    """`comparison[name]` gives one optimizer's `gap`, `seconds`, `steps` and `compile_seconds`."""

    names: tuple[Hashable, ...] = static()
    _traces: tuple[OptimizerTrace, ...]

    @property
    def status(self) -> np.ndarray:
        """Each optimizer's, in the order of `names`."""
        return np.array([trace.status for trace in self._traces])

    def __getitem__(self, name: Hashable) -> OptimizerTrace:
        if name not in self.names:
            raise KeyError(f"There is no optimizer {name!r}, only {list(self.names)}.")
        return self._traces[self.names.index(name)]

    def __repr__(self) -> str:
        columns = {
            "": self.names,
            "steps": [trace.steps for trace in self._traces],
            "last gap": [f"{trace.gap[-1]:.2g}" for trace in self._traces],
            "seconds": [f"{trace.seconds[-1]:.2g}" for trace in self._traces],
            "compiling": [f"{trace.compile_seconds:.2g}" for trace in self._traces],
            "status": [describe(status) for status in self.status],
        }
        return "\n".join(["OptimizerComparison from one start", *tabulate(columns)])


@follows_rows
def compare_optimizers(
    model: Model,
    X: Any,
    y: Any = None,
    *,
    optimizers: Mapping[Any, optax.GradientTransformation],
    batch_size: int | None = None,
    key: PRNGKeyArray | None = None,
    leave_one_out: bool = False,
    weights: Any = None,
    groups: Any = None,
    offset: Any = None,
    n_classes: int | None = None,
    n_groups: int | None = None,
    tol: float | None = None,
    max_steps: int | None = None,
    progress: bool | None = None,
) -> OptimizerComparison:
    """Run each optimizer from the model's `init`, and record its gap to the optimum.

    The objective is that of `fit`: minus `log_posterior`, a sum over rows. Its optimum comes from
    the model's own solver. The arguments not listed here are those of `loo`.

    Args:
        optimizers: Optax optimizers by name, with or without schedules and line searches.
        batch_size: The rows in a minibatch, whose sum is scaled up to all rows. By default every
            step sees all rows.
        key: A JAX key, needed with `batch_size`. It gives every optimizer the same batches.
        leave_one_out: Whether a step moves all the refits of `loo`, in place of the one fit. The
            gap is then the largest of the folds'.
        tol: The gap at which an optimizer stops: by default 1e-6 in float64 and 1e-3 in float32.
        max_steps: By default 1,000.

    Examples:
        >>> import jaxlin as jl
        >>> both = {"descent": optax.sgd(0.1), "newton": jl.optim.newton()}
        >>> race = jl.compare_optimizers(jl.Logistic(), [0, 1, 2, 3], [0, 1, 0, 1], optimizers=both)
        >>> race["newton"].steps, race.status.tolist()
        (2, [0, 0])
    """
    check_concrete("compare_optimizers", model, X, y, weights, groups, offset, key, tol, max_steps)
    solvers = _read_solvers(optimizers, tol, STEPS if max_steps is None else max_steps)
    model, table = read_arguments(model, X, y, weights, groups, n_classes, n_groups, offset)
    model._optimizer_view.check_optimizer()
    (check_folds if leave_one_out else check_two_classes)(table)
    batches = _read_batches(table.data, batch_size, key)
    inner, data = _unwrapped(model, table.data)
    if batches is not None and not _rows_stand_alone(inner, data, batches):
        raise ValueError(
            f"In {type(inner).__name__}.log_likelihood, a row's value depends on other rows or "
            "on the weights, so minibatches would change the objective. Leave out batch_size."
        )
    fits = Fits(inner, data, None, batches)
    if leave_one_out:
        fits = Fits(model, table.data, None, batches).on_all_folds()
    fits = to_device(fits)
    for name, optimizer in optimizers.items():  # all are checked before the first long run
        try:
            check_concrete("compare_optimizers", captured_by(optimizer, fits))
        except TypeError as error:
            error.add_note(f"That concerns the optimizer {name!r}.")
            raise
    optima, status = find_optima(fits)
    if not converged(status := np.bitwise_or.reduce(np.asarray(status), axis=None)):
        fault = " ".join(explain_flags(status, model._traits.singular_advice))
        raise ValueError(
            f"There is no optimum to measure gaps from{' in some folds' * leave_one_out}. {fault}"
        )

    traces = tuple(_trace(fits, optima, solver, progress) for solver in solvers)
    result = OptimizerComparison(names=tuple(optimizers), _traces=traces)
    margin = default_tol() + 64 * epsilon() * np.abs(np.asarray(optima)).max()
    warn_of([line for name in result.names for line in _doubts(name, result[name], margin)])
    return result


def _read_solvers(optimizers: Any, tol: Any, max_steps: Any) -> list[Solver]:
    if not isinstance(optimizers, Mapping) or not optimizers:
        raise TypeError(
            f'optimizers must be a dict, such as {{"adam": optax.adam(0.1)}}, not {optimizers!r}.'
        )
    if nothing := [name for name, optimizer in optimizers.items() if optimizer is None]:
        raise TypeError(f"optimizers[{nothing[0]!r}] is None. For Newton, use jl.optim.newton().")
    return [read_solver(optimizer, tol, max_steps) for optimizer in optimizers.values()]


def _read_batches(data: Data, batch_size: Any, key: Any) -> Minibatches | None:
    if batch_size is None:
        return None
    check_key(key)
    return Minibatches.of(key, data, read_count("batch_size", batch_size))


@Program
def _unwrapped(model: Model, data: Data) -> tuple[Model, Data]:
    return model._optimizer_view.unwrapped(data)


@Program
def _rows_stand_alone(model: Model, data: Data, batches: Minibatches) -> Bool[Array, ""]:
    params, order = model._optimise(data, read_solver()).params, batches.shuffled(0)
    alone = model.log_likelihood(params, batches.take(data, order, 0))
    among_all = model.log_likelihood(params, data)[order[: batches.size]]
    return jnp.allclose(alone, among_all, epsilon() ** 0.4, epsilon() ** 0.4, equal_nan=True)


def _trace(fits: Fits, optima: Array, solver: Solver, progress: bool | None) -> OptimizerTrace:
    """The gaps come from one run, a step at a time, and the seconds from another without them."""
    steps = CompiledSteps(fits, solver.optimizer)
    iterate = steps.start
    gaps = [float(find_gap(fits, optima, iterate.params))]
    with progress_bar(int(solver.max_steps), "step", progress) as bar:
        while len(gaps) <= solver.max_steps and solver.tol < abs(gaps[-1]) < np.inf:
            iterate = steps.advance(iterate, 1)
            gaps.append(float(find_gap(fits, optima, iterate.params).block_until_ready()))
            bar.update()
        seconds = steps.seconds(len(gaps) - 1)
    stopped = Status.MAX_STEPS if -np.inf < gaps[-1] <= gaps[0] else Status.DIVERGED
    return OptimizerTrace(
        gap=np.array(gaps),
        seconds=seconds,
        compile_seconds=steps.compile_seconds,
        status=np.int32(Status.OK if abs(gaps[-1]) <= solver.tol else stopped),
    )


def _doubts(name: Hashable, trace: OptimizerTrace, margin: float) -> list[str]:
    """Running out of steps is a finding here, and no reason for doubt."""
    flags = explain_flags(trace.status & int(Status.DIVERGED), None)
    doubts = [f"For {name!r}, {line}" for line in flags]
    if (below := trace.gap[trace.gap < -margin]).size:
        doubts.append(
            f"{name!r} went {-below.min():.2g} below the model's own fit, which is therefore not "
            "the lowest minimum. The gaps are measured from that fit."
        )
    return doubts
