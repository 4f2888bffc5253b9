"""Stepping an optimizer on one fit, or on all folds' fits, and timing it."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int

from jaxlin._data.data import Data
from jaxlin._data.record import Record
from jaxlin._engine.folds import partition, without
from jaxlin._engine.model import Model
from jaxlin._engine.refits import most_in_block
from jaxlin._run.lapack import without_deadlock
from jaxlin._run.program import Program
from jaxlin._run.threads import compile_safely
from jaxlin._run.tracing import pinned
from jaxlin.evaluation._optimizers._minibatches import Minibatches
from jaxlin.optim._descend import as_params, take_step
from jaxlin.optim._solver import read_solver

LONG = 0.05  # seconds, beside which the cost of a call from Python is nothing
REPEATS = 5  # of a shorter call, whose least time counts


@dataclass(frozen=True)
class Fits(Record):
    """The fit, or all folds' fits, that every optimizer is to make.

    Attributes:
        members: The rows that each fit holds out; `None` for one fit to all rows.
    """

    model: Model
    data: Data
    members: Int[Array | np.ndarray, "blocks folds width"] | None
    batches: Minibatches | None

    def on_all_folds(self) -> "Fits":
        folds = partition(self.data)[0]
        blocks = -(-folds.count // most_in_block(self.model, self.data))
        numbers = np.resize(np.arange(folds.count), (blocks, -(-folds.count // blocks)))
        return replace(self, members=folds.members(numbers, len(self.data.weights)))

    def each(self, fn: Callable[..., Any], *stacks: Any) -> Any:
        """`fn(a fit's model, its data, *its parts of stacks)`."""
        if self.members is None:
            return fn(self.model, self.data, *stacks)

        def one(fold: tuple[Any, ...]) -> Any:
            return fn(*self.model._optimizer_view.unwrapped(without(self.data, fold[0])), *fold[1:])

        return jax.lax.map(jax.vmap(one), (self.members, *stacks))


@dataclass(frozen=True)
class Iterate(Record):
    """An optimizer after `steps`, with the `order` of rows for its next minibatch."""

    params: Any
    state: Any
    order: Any
    steps: Int[Array, ""]


@Program
def find_optima(fits: Fits) -> tuple[Array, Array]:
    """Each fit's least objective, and its status."""

    def solve(model: Model, data: Data) -> tuple[Array, Array]:
        found = model._optimise(data, read_solver())
        return model._optimizer_view.objective(data)(found.params), found.status

    return fits.each(solve)


@Program
def find_gap(fits: Fits, optima: Array, params: Any) -> Float[Array, ""]:
    """Of the fit that is farthest from its optimum."""
    values = fits.each(lambda model, data, own: model._optimizer_view.objective(data)(own), params)
    gaps = jnp.ravel(values - optima)
    return gaps[jnp.argmax(jnp.abs(gaps))]


def captured_by(optimizer: optax.GradientTransformation, fits: Fits) -> list[Any]:
    """The arrays that its steps close over, such as a step size. Raises if it cannot step."""
    extended = optax.with_extra_args_support(optimizer)

    def one_step(fits: Fits) -> Iterate:
        return _advance(extended, fits, _start(extended, fits), jnp.ones((), jnp.int32))

    return list(jax.make_jaxpr(one_step)(fits).consts)


class CompiledSteps:
    """One optimizer's compiled steps."""

    def __init__(self, fits: Fits, optimizer: optax.GradientTransformation) -> None:
        optimizer = optax.with_extra_args_support(optimizer)
        self.start = Program(partial(_start, optimizer))(fits)
        began = time.perf_counter()
        # What is timed is always compiled.
        advance = jax.jit(without_deadlock(pinned(partial(_advance, optimizer))))
        program = compile_safely(advance.lower(fits, self.start, 1))
        self.compile_seconds = time.perf_counter() - began
        self.advance = partial(program, fits)

    def seconds(self, steps: int) -> Float[np.ndarray, " steps+1"]:
        """How long each number of steps takes in one compiled loop.

        It is measured as the steps double, or every `LONG` seconds, and interpolated between.
        """
        counts, seconds = [0], [0.0]
        base, done, spent, stride = self.start, 0, 0.0, 1
        while counts[-1] < steps:
            count = min(counts[-1] + stride, steps)
            end, took = self._timed(base, count - done)
            counts.append(count)
            seconds.append(spent + took)
            stride = count - done
            if took > LONG:
                base, done, spent = end, count, seconds[-1]
        # Noise only adds time, and fewer steps cannot take longer than more.
        return np.interp(np.arange(steps + 1), counts, np.minimum.accumulate(seconds[::-1])[::-1])

    def _timed(self, iterate: Iterate, count: int) -> tuple[Iterate, float]:
        times: list[float] = []
        while len(times) < REPEATS and sum(times) < LONG:
            began = time.perf_counter()
            end = jax.block_until_ready(self.advance(iterate, count))
            times.append(time.perf_counter() - began)
        return end, min(times)


def _start(optimizer: Any, fits: Fits) -> Iterate:
    def begin(model: Model, data: Data) -> tuple[Any, Any]:
        params = as_params(model.init(data))
        return params, optimizer.init(params)

    params, state = fits.each(begin)
    order = None if fits.batches is None else fits.batches.shuffled(0)
    return Iterate(params, state, order, jnp.zeros((), jnp.int32))


def _advance(optimizer: Any, fits: Fits, iterate: Iterate, count: Array) -> Iterate:
    batches, first, last = fits.batches, iterate.steps, iterate.steps + count

    def run(model: Model, data: Data, params: Any, state: Any) -> tuple[Any, Any]:
        objective = model._optimizer_view.objective(data)

        def step(number: Array, carry: tuple[Any, Any, Any]) -> tuple[Any, Any, Any]:
            params, state, order = carry
            if batches is None:
                return *_step(optimizer, objective, params, state, same_fn=True), order
            batch = batches.take(data, order, number)
            moved = _step(optimizer, lambda at: objective(at, batch), params, state, same_fn=False)
            return *moved, batches.order_at(number + 1, order, number)

        return jax.lax.fori_loop(first, last, step, (params, state, iterate.order))[:2]

    params, state = fits.each(run, iterate.params, iterate.state)
    order = None if batches is None else batches.order_at(last, iterate.order, first)
    return Iterate(params, state, order, last)


def _step(
    optimizer: Any, fn: Callable[[Any], Array], params: Any, state: Any, *, same_fn: bool
) -> tuple[Any, Any]:
    kept = [optax.tree.get_all_with_path(state, name) for name in ("value", "grad")]
    if same_fn and all(len(found) == 1 and found[0][1] is not None for found in kept):
        # A line search has been here already, and should not be charged twice.
        value, gradient = optax.value_and_grad_from_state(fn)(params, state=state)
    else:
        value, gradient = jax.value_and_grad(fn)(params)
    return take_step(optimizer, fn, params, state, value, gradient)
