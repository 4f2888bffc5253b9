"""Several optimizers on the same objective."""

import time
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxlin._data.data import Data
from jaxlin._data.entry import follows_rows
from jaxlin._data.inputs import check_two_classes
from jaxlin._data.numbers import as_array
from jaxlin._data.precision import default_tol, epsilon, float_dtype
from jaxlin._data.ranges import POSITIVE
from jaxlin._data.record import OWN_CLASSES
from jaxlin._data.status import Status, converged, explain_flags, warn_of
from jaxlin._data.text import brief
from jaxlin._engine.model import Model
from jaxlin._engine.progress import progress_bar
from jaxlin._run.memory import check_fits
from jaxlin._run.program import Program, on_device
from jaxlin.evaluation._common._arguments import (
    check_concrete,
    check_folds,
    check_key,
    read_arguments,
    read_count,
)
from jaxlin.evaluation._common._runs import SECONDS
from jaxlin.evaluation._fitting._start import read_init
from jaxlin.evaluation._optimizers._minibatches import Epochs, Minibatches
from jaxlin.evaluation._optimizers._result import OptimizerComparison, OptimizerTrace
from jaxlin.evaluation._optimizers._steps import (
    Entrant,
    Fits,
    Runs,
    find_optima,
    first_params,
)
from jaxlin.optim._solver import Solver, is_optimizer, read_solver

STEPS = 1000


@follows_rows
def compare_optimizers(
    model: Model,
    X: Any,
    y: Any = None,
    *,
    optimizers: Mapping[Any, optax.GradientTransformation | Callable[..., Any]],
    learning_rates: Any = None,
    repeats: int = 1,
    init: Any = None,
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
    """Run each optimizer from one start, and record its gap to the optimum.

    The objective is that of `fit`: minus `log_posterior`, a sum over rows. Its optimum comes from
    the model's own solver. The arguments not listed here are those of `loo`.

    Args:
        optimizers: Optax optimizers by name, with or without schedules and line searches. With
            `learning_rates`, one may be a function of the rate, such as `optax.adam`.
        learning_rates: Each such function runs at all of these.
        repeats: How many seeds of the minibatches each optimizer runs with, at each rate.
        init: The params to start from. By default, those of the model's `init`.
        batch_size: The rows in a minibatch, whose sum is scaled up to all rows. By default every
            step sees all rows.
        key: A JAX key, needed with `batch_size`. It gives every optimizer the same batches.
        leave_one_out: Whether a step moves all the refits of `loo`, in place of the one fit. The
            gap is then the largest of the folds'.
        tol: The gap at which a run has arrived: by default 1e-6 in float64 and 1e-3 in float32.
            With minibatches it runs on, since a gap may dip that low by chance.
        max_steps: By default 1,000.

    Examples:
        >>> import jaxlin as jl
        >>> both = {"descent": optax.sgd(0.1), "newton": jl.optim.newton()}
        >>> race = jl.compare_optimizers(jl.Logistic(), [0, 1, 2, 3], [0, 1, 0, 1], optimizers=both)
        >>> race["newton"].steps, race.status.tolist()
        (2, [0, 0])
    """
    given = model, X, y, weights, groups, offset, key, tol, max_steps, learning_rates, init
    check_concrete("compare_optimizers", *given)
    entrants = _read_entrants(optimizers, learning_rates)
    solver = read_solver(None, tol, STEPS if max_steps is None else max_steps)
    model, table = read_arguments(model, X, y, weights, groups, n_classes, n_groups, offset)
    model._optimizer_view.check_optimizer()
    (check_folds if leave_one_out else check_two_classes)(table)
    n_runs = read_count("repeats", repeats) * np.size(
        1 if learning_rates is None else learning_rates
    )
    check_fits(n_runs * 2**15, f"The gaps of {n_runs:,} runs", "Ask for fewer rates or repeats.")
    if batch_size is not None and model._traits.ties is not None:
        raise ValueError(
            "A minibatch has other risk sets than all rows, so it would change Cox's objective. "
            "Leave out batch_size."
        )
    epochs = _read_epochs(table.data, batch_size, key, repeats)
    batches = None if epochs is None else Minibatches.of(epochs, table.data)
    inner, data = _unwrapped(model, table.data)
    init = None if init is None else _innermost(read_init(model, table, init))
    if (
        epochs
        and batches
        and not _rows_stand_alone(inner, data, batches, epochs.batches(0, 1)[0, 0])
    ):
        raise ValueError(
            f"In {type(inner).__name__}.log_likelihood, a row's value depends on other rows or "
            "on the weights, so minibatches would change the objective. Leave out batch_size."
        )
    start = _first_params(inner, data, init)
    for name, entrant in entrants.items():  # all are checked before the first long run
        _check_steps(name, entrant, start)
    fits = Fits(inner, data, None, batches, init)
    if leave_one_out:
        fits = replace(fits, model=model, data=table.data).on_all_folds(n_runs)
    fits = on_device(fits)
    optima, status = find_optima(fits)
    if not converged(status := np.bitwise_or.reduce(np.asarray(status), axis=None)):
        fault = " ".join(explain_flags(status, model._traits.advice))
        raise ValueError(
            f"There is no optimum to measure gaps from{' in some folds' * leave_one_out}. {fault}"
        )

    traces = tuple(
        _trace(each, Runs(each, fits, optima, epochs), solver, progress, noisy=bool(epochs))
        for each in entrants.values()
    )
    result = OptimizerComparison(names=tuple(optimizers), _traces=traces)
    margin = default_tol() + 64 * epsilon() * np.abs(np.asarray(optima)).max()
    warn_of([line for name in result.names for line in _doubts(name, result[name], margin)])
    return result


def _read_entrants(optimizers: Any, learning_rates: Any) -> dict[Hashable, Entrant]:
    if not isinstance(optimizers, Mapping) or not optimizers:
        raise TypeError(
            f'optimizers must be a dict, such as {{"adam": optax.adam(0.1)}}, not {optimizers!r}.'
        )
    rates = None if learning_rates is None else _read_rates(learning_rates)
    for name, given in optimizers.items():
        if given is None:
            raise TypeError(f"optimizers[{name!r}] is None. For Newton, use jl.optim.newton().")
        if not (is_optimizer(given) or (callable(given) and rates is not None)):
            raise TypeError(
                f"optimizers[{name!r}] must be an optax optimizer, such as optax.adam(0.1), not "
                f"{brief(given)}. A function of the rate, such as optax.adam, needs learning_rates."
            )
    if rates is not None and all(map(is_optimizer, optimizers.values())):
        raise ValueError(
            "learning_rates is given, but every optimizer has its rate already. Pass a function of "
            "the rate, such as optax.adam in place of optax.adam(0.1)."
        )
    return {
        name: Entrant(None if is_optimizer(given) else rates, given)
        for name, given in optimizers.items()
    }


def _read_rates(given: Any) -> Float[np.ndarray, " rates"]:
    rates = np.atleast_1d(as_array(given, "learning_rates"))
    if rates.ndim > 1 or not rates.size or rates.dtype.kind not in "iuf":
        raise ValueError(f"learning_rates must be a list of numbers, not {brief(given)}.")
    POSITIVE.check("learning_rates", rates)
    return rates.astype(float_dtype())


def _read_epochs(data: Data, batch_size: Any, key: Any, repeats: int) -> Epochs | None:
    if batch_size is None:
        if repeats > 1:
            raise ValueError(
                "repeats are seeds of the minibatches, so without batch_size they would all be "
                "alike. Pass batch_size and key, or leave repeats out."
            )
        return None
    check_key(key)
    return Epochs.of(key, data, read_count("batch_size", batch_size), int(repeats))


def _innermost(params: Any) -> Any:
    """Without what wrappers have learned, which is no optimizer's to change."""
    wrapped = type(params) in OWN_CLASSES and hasattr(params, "inner")
    return _innermost(params.inner) if wrapped else params


def _check_steps(name: Hashable, entrant: Entrant, params: Any) -> None:
    try:
        # A new function each time, so that JAX looks again at what the optimizer closes over.
        captured = jax.make_jaxpr(lambda *both: Entrant.trial_step(*both))(entrant, params).consts
        check_concrete("compare_optimizers", list(captured))
    except TypeError as error:
        error.add_note(f"That concerns the optimizer {name!r}.")
        raise


_first_params = Program(first_params)


@Program
def _unwrapped(model: Model, data: Data) -> tuple[Model, Data]:
    return model._optimizer_view.unwrapped(data)


@Program
def _rows_stand_alone(
    model: Model, data: Data, batches: Minibatches, rows: Array
) -> Bool[Array, ""]:
    params = model._optimise(data, read_solver()).params
    alone = model.log_likelihood(params, batches.take(data, rows))
    among_all = model.log_likelihood(params, data)[rows]
    return jnp.allclose(alone, among_all, epsilon() ** 0.4, epsilon() ** 0.4, equal_nan=True)


def _trace(
    entrant: Entrant, runs: Runs, solver: Solver, progress: bool | None, *, noisy: bool
) -> OptimizerTrace:
    """The gaps come from one pass over the steps, and the seconds from another without them."""
    tol = float(solver.tol)
    arrival = -1.0 if noisy else tol  # no gap's size is within -1
    gaps, steps = _follow(runs, arrival, int(solver.max_steps), progress)
    rates = None if entrant.rates is None else np.asarray(entrant.rates)
    return OptimizerTrace._of(
        gaps, steps, rates, tol=tol, seconds=runs.seconds, compile_seconds=runs.compile_seconds
    )


def _follow(
    runs: Runs, arrival: float, max_steps: int, progress: bool | None
) -> tuple[Float[np.ndarray, "rates seeds longest+1"], Int[np.ndarray, "rates seeds"]]:
    """Each run's gaps, and the steps after which they were within `arrival`, or not finite."""

    def ends(gaps: np.ndarray) -> np.ndarray:
        return ~np.isfinite(gaps) | (np.abs(gaps) <= arrival)

    iterate, parts, left, count = runs.start, [], max_steps + 1, 1
    stopped: Any = np.False_
    with progress_bar(left, "step", progress) as bar:
        while left and not stopped.all():
            began, count = time.perf_counter(), min(count, left)
            iterate, gaps = runs.advance(iterate, count)
            parts.append(gaps)
            bar.update(count)
            stopped, left = stopped | ends(gaps).any(axis=2), left - count
            count = min(count * (1 + (time.perf_counter() - began < SECONDS)), runs.most_steps)
    gaps = np.concatenate(parts, axis=2).astype(float)
    steps = np.where(stopped, ends(gaps).argmax(axis=2), max_steps)
    held = np.minimum(np.arange(steps.max() + 1), steps[..., None])
    return np.take_along_axis(gaps, held, axis=2), steps


def _doubts(name: Hashable, trace: OptimizerTrace, margin: float) -> list[str]:
    """Running out of steps is a finding here, and so is diverging at any rate but the best."""
    flags = explain_flags(trace.status & int(Status.DIVERGED), None)
    doubts = [f"For {name!r}, {line}" for line in flags]
    if (below := trace.gaps[np.isfinite(trace.gaps) & (trace.gaps < -margin)]).size:
        doubts.append(
            f"{name!r} went {-below.min():.2g} below the model's own fit, which is therefore not "
            "the lowest minimum. The gaps are measured from that fit."
        )
    return doubts
