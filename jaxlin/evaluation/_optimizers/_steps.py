"""Stepping one optimizer at all its rates and seeds, on one fit or on all folds' fits."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int

from jaxlin._data.data import Data
from jaxlin._data.record import Record, static
from jaxlin._engine.devices import fetch
from jaxlin._engine.folds import partition, without
from jaxlin._engine.model import Model
from jaxlin._engine.refits import most_in_block
from jaxlin._run.program import Program, on_device
from jaxlin._run.user_code import call_watched
from jaxlin.evaluation._optimizers._minibatches import Epochs, Minibatches
from jaxlin.optim._descend import as_params, take_step
from jaxlin.optim._solver import is_optimizer, read_solver

MOST_STEPS, MOST_ROWS = 256, 2**20  # in one call; the second counts all its minibatches
LONG = 0.02  # seconds, beside which the cost of a call from Python is nothing
REPEATS = 3  # of a shorter call, whose least time counts


@dataclass(frozen=True)
class Fits(Record):
    """The fit, or all folds' fits, that every optimizer is to make.

    Attributes:
        members: The rows that each fit holds out; `None` for one fit to all rows.
        init: The params to start from, if they are not the model's own.
    """

    model: Model
    data: Data
    members: Int[Array | np.ndarray, "blocks folds width"] | None
    batches: Minibatches | None
    init: Any

    @property
    def most_steps(self) -> int:
        """In one call."""
        rows = 1 if self.batches is None else self.batches.size * self.batches.n_seeds
        return int(np.clip(MOST_ROWS // rows, 1, MOST_STEPS))

    def on_all_folds(self, n_runs: int) -> "Fits":
        """In blocks that leave room for so many runs on each fold."""
        folds = partition(self.data)[0]
        blocks = -(-folds.count // max(1, most_in_block(self.model, self.data) // n_runs))
        numbers = np.resize(np.arange(folds.count), (blocks, -(-folds.count // blocks)))
        return replace(self, members=folds.members(numbers, len(self.data.weights)))

    def each(self, fn: Callable[..., Any], *stacks: Any) -> Any:
        """`fn(a fit's model, its data, *its parts of stacks)`."""
        if self.members is None:
            return fn(self.model, self.data, *stacks)

        def one(fold: tuple[Any, ...]) -> Any:
            return fn(*self.model._optimizer_view.unwrapped(without(self.data, fold[0])), *fold[1:])

        return jax.lax.map(jax.vmap(one), (self.members, *stacks))


@Program
def find_optima(fits: Fits) -> tuple[Array, Array]:
    """Each fit's least objective, and its status."""

    def solve(model: Model, data: Data) -> tuple[Array, Array]:
        found = model._optimise(data, read_solver())
        return model._optimizer_view.objective(data)(found.params), found.status

    return fits.each(solve)


@dataclass(frozen=True)
class Entrant(Record):
    """An optax optimizer, or a function that makes one of each of the `rates`."""

    rates: Float[Array | np.ndarray, " rates"] | None
    given: Any = static()

    def at(self, rate: Any) -> optax.GradientTransformationExtraArgs:
        optimizer = self.given if self.rates is None else self.given(rate)
        if not is_optimizer(optimizer):
            raise TypeError(f"Given a rate, it must give an optax optimizer, not {optimizer!r}.")
        return optax.with_extra_args_support(optimizer)

    def over_rates(self, fn: Callable[..., Any], *stacks: Any) -> Any:
        """`fn(an optimizer, *its parts of stacks)`, stacked."""
        rates = jnp.zeros(1) if self.rates is None else self.rates
        return _over(lambda rate, *parts: fn(self.at(rate), *parts), rates, *stacks)

    def trial_step(self, params: Any) -> Any:
        """A step down a bowl. It fails if any step would, and reads all that any step reads."""
        optimizer = self.at(None if self.rates is None else self.rates[0])
        return _step(optimizer, params, optimizer.init(params), fn=_bowl, same_fn=False)[0]

    def watch(self, params: Any) -> None:
        """Have the program traced anew if a schedule, say, reads a global that has changed."""
        call_watched(lambda: None, probe=(Entrant.trial_step, self, params))


class Iterate(NamedTuple):
    """All runs after `steps`. Within each fit, `params` and `state` are by seed, then by rate."""

    params: Any
    state: Any
    steps: int


class Runs:
    """One optimizer's runs, which one compiled program steps together."""

    def __init__(self, entrant: Entrant, fits: Fits, optima: Array, epochs: Epochs | None) -> None:
        self.most_steps, self._epochs = fits.most_steps, epochs
        params, state = _start(entrant, fits)
        self.start = Iterate(params, state, 0)
        arguments, began = self._arguments(self.start, 1, record=True), time.perf_counter()
        program = _advance.executable(entrant, fits, optima, *arguments)
        self.compile_seconds = time.perf_counter() - began
        self._advance = partial(program, *on_device((entrant, fits, optima)))

    def advance(self, iterate: Iterate, count: int) -> tuple[Iterate, Any]:
        """Also the gaps before each of those steps, by rate, seed and step."""
        params, state, gaps = self._advance(*self._arguments(iterate, count, record=True))
        return Iterate(params, state, iterate.steps + count), fetch(gaps)[:count].T

    def seconds(self, steps: int) -> Float[np.ndarray, " steps+1"]:
        """How long each number of steps takes, without their gaps.

        It is measured as the steps double, or every `LONG` seconds, and interpolated between.
        """
        counts, seconds = [0], [0.0]
        base, spent, stride = self.start, 0.0, 1
        while counts[-1] < steps:
            counts.append(min(counts[-1] + stride, base.steps + self.most_steps, steps))
            stride = counts[-1] - base.steps
            end, took = self._timed(base, stride)
            seconds.append(spent + took)
            if took > LONG or stride == self.most_steps:
                base, spent = end, seconds[-1]
        # Noise only adds time, and fewer steps cannot take longer than more.
        return np.interp(np.arange(steps + 1), counts, np.minimum.accumulate(seconds[::-1])[::-1])

    def _timed(self, iterate: Iterate, count: int) -> tuple[Iterate, float]:
        arguments, times = self._arguments(iterate, count, record=False), list[float]()
        while len(times) < REPEATS and sum(times) < LONG:
            began = time.perf_counter()
            params, state, _ = jax.block_until_ready(self._advance(*arguments))
            times.append(time.perf_counter() - began)
        return Iterate(params, state, iterate.steps + count), min(times)

    def _arguments(self, iterate: Iterate, count: int, *, record: bool) -> Any:
        """On the device, so that sending them is not timed."""
        rows = None
        if self._epochs is not None:
            rows = self._epochs.batches(iterate.steps, count)
            rows = np.pad(rows, ((0, self.most_steps - count), (0, 0), (0, 0)))
        fresh = jax.device_put((rows, np.int32(count), np.bool_(record)))
        return iterate.params, iterate.state, *jax.block_until_ready(fresh)


def first_params(model: Model, data: Data, init: Any) -> Any:
    return as_params(model.init(data) if init is None else init)


@Program
def _start(entrant: Entrant, fits: Fits) -> tuple[Any, Any]:
    n_seeds = 1 if fits.batches is None else fits.batches.n_seeds

    def begin(model: Model, data: Data) -> tuple[Any, Any]:
        params = first_params(model, data, fits.init)
        entrant.watch(params)
        by_rate = entrant.over_rates(lambda optimizer: (params, optimizer.init(params)))
        return jax.tree.map(lambda each: jnp.broadcast_to(each, (n_seeds, *each.shape)), by_rate)

    return fits.each(begin)


@Program
def _advance(
    entrant: Entrant,
    fits: Fits,
    optima: Array,
    params: Any,
    state: Any,
    rows: Int[Array, "steps seeds size"] | None,
    count: Array,
    record: Array,
) -> tuple[Any, Any, Float[Array, "steps seeds rates"]]:
    """Take `count` steps. With `record`, also find the gaps of the fit that is farthest out."""

    def run(model: Model, data: Data, optimum: Array, params: Any, state: Any) -> tuple[Any, ...]:
        objective = model._optimizer_view.objective(data)
        entrant.watch(jax.tree.map(lambda each: each[0, 0], params))

        def of_seed(params: Any, state: Any, rows: Any) -> tuple[Any, Any]:
            batch = () if fits.batches is None else (fits.batches.take(data, rows),)
            move = partial(_step, fn=lambda at: objective(at, *batch), same_fn=not batch)
            return entrant.over_rates(move, params, state)

        def gaps_of(params: Any) -> Array:
            return _over(partial(_over, objective), params) - optimum

        def step(done: Array, carry: tuple[Any, ...]) -> tuple[Any, ...]:
            params, state, gaps = carry
            now = jax.lax.cond(record, gaps_of, lambda _: jnp.zeros_like(gaps[0]), params)
            moved = _over(of_seed, params, state, None if rows is None else rows[done])
            return *moved, gaps.at[done].set(now)

        blank = jnp.zeros((fits.most_steps, *jax.tree.leaves(params)[0].shape[:2]))
        return jax.lax.fori_loop(0, count, step, (params, state, blank))

    params, state, gaps = fits.each(run, optima, params, state)
    gaps = gaps.reshape(-1, *gaps.shape[-3:])
    farthest = jnp.take_along_axis(gaps, jnp.abs(gaps).argmax(axis=0, keepdims=True), axis=0)
    return params, state, farthest[0]


def _bowl(params: Any) -> Array:
    return sum(jnp.sum(leaf**2) for leaf in jax.tree.leaves(params)) + jnp.zeros(())


def _over(fn: Callable[..., Any], *stacks: Any) -> Any:
    """`vmap`, unless there is one member: its line search would run both sides of each branch."""
    if len(jax.tree.leaves(stacks)[0]) > 1:
        return jax.vmap(fn)(*stacks)
    found = fn(*jax.tree.map(lambda each: each[0], stacks))
    return jax.tree.map(lambda each: jnp.asarray(each)[None], found)


def _step(
    optimizer: Any, params: Any, state: Any, *, fn: Callable[[Any], Array], same_fn: bool
) -> tuple[Any, Any]:
    kept = [optax.tree.get_all_with_path(state, name) for name in ("value", "grad")]
    if same_fn and all(len(found) == 1 and found[0][1] is not None for found in kept):
        # A line search has been here already, and should not be charged twice.
        value, gradient = optax.value_and_grad_from_state(fn)(params, state=state)
    else:
        value, gradient = jax.value_and_grad(fn)(params)
    return take_step(optimizer, fn, params, state, value, gradient)
