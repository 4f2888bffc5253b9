"""Which folds run together, and where their outcomes go.

A block is what a stage works on at once. A chunk is the blocks of one call, on all devices.
"""

import math
from functools import partial
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Int

from jaxlin._engine.devices import agreed, count_devices
from jaxlin._engine.folds import Bucket, Folds
from jaxlin._engine.stage import Stage
from jaxlin._engine.task import Outcome
from jaxlin._run.threads import count_threads
from jaxlin._run.tracing import namespace

PENDING_BLOCKS = 32  # in a chunk of pending folds, at most


def schedule(stage: Stage, folds: Folds, bucket: Bucket) -> Int[Array, "chunks blocks folds"]:
    """Fold numbers, hardest first, in equal blocks and chunks. The padding is `folds.count`."""
    most, order = stage.sizes(bucket.width), bucket.numbers
    share = -(-len(order) // count_devices(stage.task.mesh))
    chunks = _count_chunks(stage, share, most.chunk)
    blocks = -(-share // (chunks * most.block))
    size = -(-share // (chunks * blocks))
    size = min(most.block, -(-size // 8) * 8) if blocks > 1 else size  # fills vector registers
    if (effort := stage.effort()) is not None:
        xp = namespace(effort, folds)
        running = xp.pad(xp.cumsum(xp.nan_to_num(xp.asarray(effort), posinf=0)[folds.rows]), (1, 0))
        hardest = xp.argsort(-xp.diff(running[folds.starts])[order])
        order = agreed(stage.task.mesh, xp.asarray(order)[hardest])
    return _deal(stage, folds, order, chunks, blocks, size)


def schedule_pending(
    stage: Stage, folds: Folds, bucket: Bucket
) -> Int[np.ndarray, "chunks blocks folds"]:
    """`schedule`, in chunks whose shape does not depend on how many folds are pending."""
    most = stage.sizes(bucket.width)
    blocks, size = min(most.chunk // most.block, PENDING_BLOCKS), min(most.block, folds.count)
    share = -(-len(bucket.numbers) // count_devices(stage.task.mesh))
    chunks = _count_chunks(stage, share, blocks * size)
    return _deal(stage, folds, bucket.numbers, chunks, blocks, size)


def _count_chunks(stage: Stage, n_folds: int, most: int) -> int:
    """Chunks that run side by side come in whole rounds, so that no core is left waiting."""
    side_by_side = stage.in_turn and not stage.task.traced and stage.task.mesh is None
    threads = count_threads() if side_by_side else 1
    return min(n_folds, threads * -(-n_folds // (threads * most)))


def _deal(stage: Stage, folds: Folds, order: Any, chunks: int, blocks: int, size: int) -> Any:
    """In turn, so that each device gets hard blocks and easy ones, and has its padding last."""
    devices = count_devices(stage.task.mesh)
    dealt = in_chunks(order, folds, chunks * blocks * devices, size)
    if stage.in_turn:  # and so does each chunk
        dealt = dealt.reshape(blocks, chunks, -1).swapaxes(0, 1)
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

    entries = folds.entries(numbers, outcome.error_bound.shape[1])
    by_entry, by_fold = partial(put, entries), partial(put, numbers)
    return Outcome(
        jax.tree.map(by_entry, stored.values, outcome.values),
        by_entry(stored.error_bound, outcome.error_bound),
        by_fold(stored.status, outcome.status),
        jax.tree.map(by_fold, stored.params, outcome.params),
    )
