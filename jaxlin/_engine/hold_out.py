"""Running a rule over all folds, a chunk at a time."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int
from tqdm.auto import tqdm

from jaxlin._data.record import Record, static
from jaxlin._data.tracing import compiled, namespace, opaque
from jaxlin._engine.folds import Folds, leaves_rows
from jaxlin._engine.refits import Refits
from jaxlin._engine.rule import Outcome, Rule, Task


@dataclass(frozen=True)
class _Job(Record):
    task: Task
    folds: Folds
    plain: bool = static()

    def prepare(self) -> Rule:
        return Refits(self.task) if self.plain else self.task.model._fast_rule(self.task)

    def members(self, numbers: Int[Array, "..."]) -> Int[Array, "... width"]:
        return self.folds.members(numbers, len(self.task.data.weights))


def hold_out(task: Task, folds: Folds, *, plain: bool, progress: bool | None) -> Outcome:
    """`values` and `error_bound` for each entry of `folds`; `status` and `params` for each fold."""
    job = _Job(task, folds, plain)
    stored = _run_traced(job) if task.traced else _run_on_host(job, progress)
    return jax.tree.map(lambda array: array[:-1], stored)


def progress_bar(total: int | None, unit: str, progress: bool | None) -> Any:
    hidden = None if progress is None else not progress
    return tqdm(total=total, unit=unit, disable=hidden, delay=0 if progress else 1, leave=False)


def _run_on_host(job: _Job, progress: bool | None) -> Outcome:
    """Python drives equal compiled chunks, so that Ctrl-C and a progress bar work between them.

    The program for pending folds is only compiled if there are any.
    """
    rule = job.prepare()
    stored = None
    with progress_bar(job.folds.count, "fold", progress) as bar:
        for numbers in _schedule(rule, job.folds):
            outcome = _fetch(_blocks(rule, job.members(numbers)))
            numbers = numbers.ravel()
            stored = _store(stored or _empty(outcome, job.folds, np), outcome, numbers, job.folds)
            real = numbers < job.folds.count
            pending = [] if outcome.pending is None else numbers[real & outcome.pending]
            bar.update(int(real.sum()) - len(pending))
            for number in pending:
                outcome = _fetch(_single(rule, job.members(number)))
                stored = _store(stored, outcome, number, job.folds)
                bar.update()
    assert stored is not None
    return stored


def _fetch(outcome: Outcome) -> Outcome:
    outcome.status.block_until_ready()  # a wait that Ctrl-C interrupts
    return jax.tree.map(np.asarray, outcome)


@compiled
def _run_traced(job: _Job) -> Outcome:
    job = opaque(job)
    rule = job.prepare()
    schedule = jnp.asarray(_schedule(rule, job.folds))

    def run(numbers: Array) -> Outcome:
        return _whole_chunk(rule, job.members(numbers))

    def step(stored: Outcome, numbers: Array) -> tuple[Outcome, None]:
        return _store(stored, run(numbers), numbers.ravel(), job.folds), None

    stored = _empty(jax.eval_shape(run, schedule[0]), job.folds, jnp)
    if len(schedule) == 1:
        stored, _ = step(stored, schedule[0])
    else:
        # Without the checkpoint, reverse mode would keep rows x folds.
        stored, _ = jax.lax.scan(jax.checkpoint(step), stored, schedule)
    # JAX 0.10 cannot transpose a scan whose output has a cotangent known to be zero, as when the
    # loss leaves `params` out. The barrier's transpose writes those zeros out.
    return jax.lax.optimization_barrier(stored)


def _schedule(rule: Rule, folds: Folds) -> Int[Array, "chunks blocks folds"]:
    """Fold numbers, hardest first, in equal blocks and chunks. The padding is `folds.count`."""
    most_in_block, most_in_chunk = rule.sizes()
    chunks = -(-folds.count // most_in_chunk)
    blocks = -(-folds.count // (chunks * most_in_block))
    size = -(-folds.count // (chunks * blocks))
    size = min(most_in_block, -(-size // 8) * 8) if blocks > 1 else size  # fills vector registers
    effort = rule.effort()
    xp = namespace(effort, folds)
    order = xp.arange(folds.count)
    if effort is not None:
        running = xp.append(0, xp.cumsum(xp.nan_to_num(xp.asarray(effort), posinf=0)[folds.rows]))
        order = xp.argsort(-xp.diff(running[folds.starts]))
    padding = xp.full(chunks * blocks * size - folds.count, folds.count)
    return xp.concatenate([order, padding]).reshape(chunks, blocks, size)


@compiled
def _blocks(rule: Rule, members: Int[Array, "blocks folds width"]) -> Outcome:
    outcome = jax.lax.map(rule.block, members)
    return jax.tree.map(lambda array: jax.lax.collapse(array, 0, 2), outcome)


@compiled
def _single(rule: Rule, members: Int[Array, " width"]) -> Outcome:
    return rule.single(members)


@compiled
def _whole_chunk(rule: Rule, members: Int[Array, "blocks folds width"]) -> Outcome:
    outcome, members = _blocks(rule, members), jax.lax.collapse(members, 0, 2)
    if outcome.pending is not None:
        finished = jax.lax.while_loop(_any_pending, partial(_finish_next, rule, members), outcome)
        outcome = replace(finished, pending=outcome.pending)
    task = rule.task
    if task.differentiable:
        outcome = rule.with_derivatives(members, outcome)
    return jax.vmap(Outcome.unless_invalid)(
        replace(outcome, params=outcome.params if task.keep_params else None),
        task.model._accepts(task.data) & leaves_rows(task.data, members),
    )


def _any_pending(outcome: Outcome) -> Array:
    assert outcome.pending is not None
    return jnp.any(outcome.pending)


def _finish_next(rule: Rule, members: Int[Array, "folds width"], outcome: Outcome) -> Outcome:
    assert outcome.pending is not None
    fold = jnp.argmax(outcome.pending)
    finished = replace(_single(rule, members[fold]), pending=jnp.array(False))
    return jax.tree.map(lambda every, one: every.at[fold].set(one), outcome, finished)


def _empty(like: Outcome, folds: Folds, xp: Any) -> Outcome:
    """Room for all entries and folds, and one more of each, where the padding goes."""

    def by_entry(array: Array) -> Any:
        return xp.zeros((len(folds.rows) + 1, *array.shape[2:]), array.dtype)

    def by_fold(array: Array) -> Any:
        return xp.zeros((folds.count + 1, *array.shape[1:]), array.dtype)

    params = jax.tree.map(by_fold, like.params)
    return Outcome(by_entry(like.values), by_entry(like.error_bound), by_fold(like.status), params)


def _store(stored: Outcome, outcome: Outcome, numbers: Any, folds: Folds) -> Outcome:
    def put(index: Any, array: Any, values: Any) -> Any:
        if isinstance(array, np.ndarray):
            array[index] = values
            return array
        return array.at[index].set(values)

    by_entry, by_fold = partial(put, folds.entries(numbers)), partial(put, numbers)
    return Outcome(
        by_entry(stored.values, outcome.values),
        by_entry(stored.error_bound, outcome.error_bound),
        by_fold(stored.status, outcome.status),
        jax.tree.map(by_fold, stored.params, outcome.params),
    )
