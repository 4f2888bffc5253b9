"""Many runs of `loo` that differ in their settings, labels or weights."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from jaxlin._data.record import Record, static
from jaxlin._engine.devices import Mesh, agreed, count_devices, fetch, replicated, spread
from jaxlin._engine.model import Model
from jaxlin._engine.progress import Tick
from jaxlin._run.blockwise import map_blockwise
from jaxlin._run.device import on_cpu, scaled
from jaxlin._run.program import to_device
from jaxlin._run.threads import count_threads
from jaxlin._run.tracing import namespace
from jaxlin.evaluation._common._validation import Score, Validation

SMALL = 2**26  # numbers in all folds' fits, up to which a run is over too soon to need watching
ONE_CORE = 2**24  # such numbers, up to which XLA keeps only one core busy with a run
BATCH = 32  # small runs in one call, at most
SECONDS = 0.25  # that such a call should last, for the progress bar and Ctrl-C

Run: TypeAlias = Callable[[Validation, Model, Any], Score]


@dataclass(frozen=True)
class _Runs(Record):
    validation: Validation
    model: Model
    run: Run = static()


def run_each(run: Run, validation: Validation, model: Model, items: Any, tick: Tick) -> Score:
    """`run(validation, model, item)` along the first axis of the pytree `items`, stacked.

    Args:
        run: A module's own function, so that its compiled program is found again.
        tick: Told of the runs that have ended, unless `validation` is traced.
    """
    count, mesh = len(jax.tree.leaves(items)[0]), validation.mesh
    if count < count_devices(mesh):  # then the devices share each run's folds
        return _in_turn(run, validation, model, items, tick)
    devices, job = count_devices(mesh), _Runs(replace(validation, mesh=None), model, run)
    if validation.traced:
        padded = _picked(items, np.minimum(np.arange(count + -count % devices), count - 1))
        return _picked(spread(_run_all, mesh, job, padded), np.arange(count))
    numbers = model._workspace(validation.data) * validation.folds.count
    small = numbers <= scaled(SMALL) and not (model._traits.selects and on_cpu())
    if not small and mesh is None:
        return _in_turn(run, validation, model, items, tick)

    # Going back to Python after each small run would take as long as the run.
    job = replace(job, validation=replace(job.validation, traced=True, differentiable=False))
    job, slots = replicated(mesh, to_device(job)), scaled(BATCH) if small else 1
    if not on_cpu():
        return _in_batches(job, mesh, items, slots, tick)
    cores = count_threads() if mesh is None and numbers <= ONE_CORE else 1
    return _by_the_clock(job, mesh, items, slots, cores, tick)


def _in_batches(job: _Runs, mesh: Mesh, items: Any, slots: int, tick: Tick) -> Score:
    """Equal calls, in which each device takes up to `slots` runs at once."""
    count, devices, parts = len(jax.tree.leaves(items)[0]), count_devices(mesh), []
    calls = -(-count // (slots * devices))
    size = devices * -(-count // (calls * devices))
    for done in range(0, count, size):
        batch = _picked(items, np.minimum(done + np.arange(size), count - 1))
        taken = min(size, count - done)
        parts.append(_picked(fetch(spread(_run_all, mesh, job, batch)), np.arange(taken)))
        tick(taken)
    return join(parts)


def _by_the_clock(job: _Runs, mesh: Mesh, items: Any, slots: int, cores: int, tick: Tick) -> Score:
    """Rounds of about `SECONDS`, in which each device takes up to `slots` runs in turn.

    Once they are compiled, a round has a call for each of `cores`.
    """
    count, devices = len(jax.tree.leaves(items)[0]), count_devices(mesh)
    turns = np.arange(slots * devices).reshape(slots, devices).T.ravel()

    def call(runs: np.ndarray) -> tuple[Any, ...]:
        batch = _picked(items, np.minimum(runs[0] + turns, count - 1)), turns < len(runs)
        return _run_first, mesh, job, batch

    parts, done, size = [], 0, 1
    while done < count:
        # The clock must not decide at which run compiling sets in, as that changes last digits.
        compiled = spread.expect(count - done, *call(np.arange(1)))
        n_calls = cores if compiled else 1
        runs, start = (
            np.arange(done, min(done + size * devices * n_calls, count)),
            time.perf_counter(),
        )
        shares = np.array_split(runs, min(n_calls, len(runs)))
        calls = list(map(call, shares))
        found = spread.side_by_side(calls) or (spread(*each) for each in calls)
        for own, score in zip(shares, found, strict=True):
            parts.append(_picked(fetch(score), np.argsort(turns)[: len(own)]))
            tick(len(own))
        done += len(runs)
        if compiled:
            in_time = size * SECONDS // (time.perf_counter() - start)
            size = int(agreed(mesh, np.clip(in_time, 1, slots)))
    return join(parts)


def _in_turn(run: Run, validation: Validation, model: Model, items: Any, tick: Tick) -> Score:
    if validation.traced:
        return _run_all(_Runs(validation, model, run), items)
    parts = []
    for place in range(len(jax.tree.leaves(items)[0])):
        score = run(validation, model, _picked(items, place))
        parts.append(jax.tree.map(lambda each: np.asarray(each)[None], score))
        tick(1)
    return join(parts)


def join(parts: list[Any]) -> Any:
    return jax.tree.map(lambda *each: namespace(each).concatenate(each), *parts)


def pick(values: Any, index: Any) -> Any:
    """`values[index]`. A concrete number becomes a float, for which programs are compiled."""
    xp = namespace(values, index)
    value = xp.asarray(values)[xp.asarray(index)]
    return value.item() if isinstance(value, np.floating) else value


def _picked(tree: Any, index: Any) -> Any:
    return jax.tree.map(lambda each: pick(each, index), tree)


def _run_all(job: _Runs, items: Any) -> Score:
    return map_blockwise(partial(job.run, job.validation, job.model), items)


def _run_first(job: _Runs, batch: tuple[Any, Bool[Array, " slots"]]) -> Score:
    """Only those marked are run, which come first. The rest are zeros."""
    items, marked = batch
    count = marked.sum()

    @jax.jit  # so that it is traced once, for its shapes and for the loop
    def one(place: Any) -> Score:
        return job.run(job.validation, job.model, _picked(items, place))

    def store(place: Any, scores: Score) -> Score:
        return jax.tree.map(lambda every, new: every.at[place].set(new), scores, one(place))

    shapes = jax.eval_shape(one, count)
    blank = jax.tree.map(lambda each: jnp.zeros((len(marked), *each.shape), each.dtype), shapes)
    return jax.lax.fori_loop(0, count, store, blank)
