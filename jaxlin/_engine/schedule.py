"""Which folds run together, and where their outcomes go.

A block is what a rule works on at once. A chunk is the blocks of one call, on all devices.
"""

import math
from functools import partial
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Int

from jaxlin._engine.devices import agreed, count_devices
from jaxlin._engine.folds import Folds
from jaxlin._engine.rule import Outcome, Rule
from jaxlin._run.tracing import namespace


def schedule(rule: Rule, folds: Folds) -> Int[Array, "chunks blocks folds"]:
    """Fold numbers, hardest first, in equal blocks and chunks. The padding is `folds.count`."""
    (most_in_block, most_in_chunk), devices = rule.sizes(), count_devices(rule.task.mesh)
    share = -(-folds.count // devices)
    chunks = -(-share // most_in_chunk)
    blocks = -(-share // (chunks * most_in_block))
    size = -(-share // (chunks * blocks))
    size = min(most_in_block, -(-size // 8) * 8) if blocks > 1 else size  # fills vector registers
    effort = rule.effort()
    xp = namespace(effort, folds)
    order = xp.arange(folds.count)
    if effort is not None:
        running = xp.pad(xp.cumsum(xp.nan_to_num(xp.asarray(effort), posinf=0)[folds.rows]), (1, 0))
        order = agreed(rule.task.mesh, xp.argsort(-xp.diff(running[folds.starts])))
    dealt = in_chunks(order, folds, chunks * blocks * devices, size)
    # Dealt in turn, so that each device gets hard blocks and easy ones.
    return dealt.reshape(chunks, blocks, devices, size).swapaxes(1, 2).reshape(chunks, -1, size)


def in_chunks(numbers: Int[Array, " some"], folds: Folds, *shape: int) -> Int[Array, "chunks ..."]:
    """Padded to whole chunks of this shape."""
    padding = np.full(-len(numbers) % math.prod(shape), folds.count, numbers.dtype)
    return namespace(numbers).concatenate([numbers, padding]).reshape(-1, *shape)


def empty(like: Outcome, folds: Folds, xp: Any) -> Outcome:
    """Room for all entries and folds, and one more of each, where the padding goes."""

    def by_entry(array: Array) -> Any:
        return xp.zeros((len(folds.rows) + 1, *array.shape[2:]), array.dtype)

    def by_fold(array: Array) -> Any:
        return xp.zeros((folds.count + 1, *array.shape[1:]), array.dtype)

    values, params = jax.tree.map(by_entry, like.values), jax.tree.map(by_fold, like.params)
    return Outcome(values, by_entry(like.error_bound), by_fold(like.status), params)


def store(stored: Outcome, outcome: Outcome, numbers: Int[Array, " some"], folds: Folds) -> Outcome:
    def put(index: Any, array: Any, values: Any) -> Any:
        if isinstance(array, np.ndarray):
            array[index] = values
            return array
        return array.at[index].set(values)

    by_entry, by_fold = partial(put, folds.entries(numbers)), partial(put, numbers)
    return Outcome(
        jax.tree.map(by_entry, stored.values, outcome.values),
        by_entry(stored.error_bound, outcome.error_bound),
        by_fold(stored.status, outcome.status),
        jax.tree.map(by_fold, stored.params, outcome.params),
    )
