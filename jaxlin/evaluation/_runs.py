"""Many runs of `loo` that differ in their settings, labels or weights."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin._data.tracing import is_traced, namespace, pinned, to_device
from jaxlin._engine.model import Model
from jaxlin.evaluation._trial import Score, Trial

SMALL = 2**26  # numbers in all folds' fits, up to which a run is over too soon to need watching
BATCH = 32  # small runs in one call, at most
SECONDS = 0.25  # that such a call should last, for the progress bar and Ctrl-C

Run: TypeAlias = Callable[[Trial, Model, Any], Score]
Tick: TypeAlias = Callable[[int], Any]


def run_each(run: Run, trial: Trial, model: Model, items: Any, tick: Tick) -> Score:
    """`run(trial, model, item)` along the first axis of the pytree `items`, stacked.

    Args:
        run: A module's own function, so that its compiled program is found again.
        tick: Told of the runs that have ended, unless `trial` is traced.
    """
    if trial.traced:
        return jax.lax.map(jax.checkpoint(partial(run, trial, model)), items)
    count, parts = len(jax.tree.leaves(items)[0]), []
    if model._workspace(trial.data) * trial.folds.count > SMALL:
        for place in range(count):
            score = run(trial, model, _picked(items, place))
            parts.append(jax.tree.map(lambda each: np.asarray(each)[None], score))
            tick(1)
        return join(parts)

    # Going back to Python after each small run would take as long as the run.
    staged = to_device((replace(trial, traced=True, differentiable=False), model))
    done, size = 0, 1
    while done < count:
        size, start = min(size, count - done), time.perf_counter()
        batch = _picked(items, np.minimum(done + np.arange(BATCH), count - 1))
        scores = jax.block_until_ready(_run_batch(run, *staged, batch, size))
        parts.append(_picked(scores, np.arange(size)))
        tick(size)
        done += size
        size = int(np.clip(size * SECONDS / (time.perf_counter() - start), 1, BATCH))
    return join(parts)


def join(parts: list[Any]) -> Any:
    return jax.tree.map(lambda *each: namespace(each).concatenate(each), *parts)


def pick(values: Any, index: Any) -> Any:
    """`values[index]`. A concrete number becomes a float, for which programs are compiled."""
    if is_traced(values, index):
        return jnp.asarray(values)[index]
    value = np.asarray(values)[np.asarray(index)]
    return value.item() if value.ndim == 0 and value.dtype.kind == "f" else value


def _picked(tree: Any, index: Any) -> Any:
    return jax.tree.map(lambda each: pick(each, index), tree)


@partial(jax.jit, static_argnums=0)
@pinned
def _run_batch(run: Run, trial: Trial, model: Model, items: Any, count: int) -> Score:
    """Only the first `count` are run, and the rest are zeros."""
    one = jax.jit(lambda place: run(trial, model, _picked(items, place)))
    shapes = jax.eval_shape(one, count)

    def store(place: Any, scores: Score) -> Score:
        return jax.tree.map(lambda every, new: every.at[place].set(new), scores, one(place))

    blank = jax.tree.map(lambda each: jnp.zeros((BATCH, *each.shape), each.dtype), shapes)
    return jax.lax.fori_loop(0, count, store, blank)
