"""Running a rule over all folds, a chunk at a time.

A fold goes to the rule's screen if it has one, then to a block, then to `single`, until it is no
longer pending.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from jaxlin._data.data import largest_factor
from jaxlin._data.record import Record, static
from jaxlin._engine.chunk import run_blocks, run_single, run_whole
from jaxlin._engine.devices import count_devices, fetch, replicated, spread
from jaxlin._engine.folds import Folds, holds_any
from jaxlin._engine.progress import progress_bar
from jaxlin._engine.refits import Refits
from jaxlin._engine.rule import Outcome, Rule, Task
from jaxlin._engine.schedule import empty, in_chunks, schedule, store
from jaxlin._run.program import Program, on_device
from jaxlin._run.threads import blas_threads_for
from jaxlin._run.tracing import opaque

LARGE = 2**18  # bytes, from which copying an array costs more than asking JAX to keep it


@dataclass(frozen=True)
class _AllFolds(Record):
    task: Task
    folds: Folds
    plain: bool = static()

    def prepare(self) -> Rule:
        task = self.task
        return Refits(task) if self.plain else task.model._fast_rule(task, self.folds.count)

    def members(self, numbers: Int[Array, "..."]) -> Int[Array, "... width"]:
        return self.folds.members(numbers, len(self.task.data.weights))


def hold_out(task: Task, folds: Folds, *, plain: bool, progress: bool | None) -> Outcome:
    """`values` and `error_bound` for each entry of `folds`; `status` and `params` for each fold."""
    job = _AllFolds(task, folds, plain)
    if task.traced:
        stored = _run_traced(job)
    else:
        with blas_threads_for(largest_factor(task.data)):
            stored = _run_on_host(job, progress)
    return jax.tree.map(lambda array: array[:-1], stored)


def _run_on_host(job: _AllFolds, progress: bool | None) -> Outcome:
    """Python drives equal chunks, so that Ctrl-C and a progress bar work between them.

    The programs for pending folds are only traced if there are any.
    """
    rule, folds, devices = job.prepare(), job.folds, count_devices(job.task.mesh)
    rule = on_device(rule, LARGE)  # or each chunk would copy the rows
    stored: Outcome | None = None

    def run(fn: Callable[..., Outcome], rule: Rule, chunks: Any) -> Any:
        """Gives the folds that are still pending."""
        nonlocal stored
        left = [np.zeros(0, int)]
        for numbers, outcome in _outcomes(job, fn, rule, chunks):
            stored = store(stored or empty(outcome, folds, np), outcome, numbers, folds)
            real = numbers < folds.count
            left.append(left[0] if outcome.pending is None else numbers[real & outcome.pending])
            bar.update(int(real.sum()) - len(left[-1]))
        return np.concatenate(left)

    with progress_bar(folds.count, "fold", progress) as bar:
        first, *later = _stages(rule)
        left = run(run_blocks, first, schedule(first, folds))
        for stage in later:
            left = run(run_blocks, stage, in_chunks(left, folds, devices, stage.sizes()[0]))
        if (marks := rule.overlooked()) is not None:
            again = np.flatnonzero(
                holds_any(marks, folds.members(np.arange(folds.count), len(marks)))
            )
            bar.update(-len(np.setdiff1d(again, left)))
            left = np.union1d(left, again)
        if len(left):
            run(run_single, rule, in_chunks(left, folds, devices))
    assert stored is not None
    return replace(stored, route=rule.route)


def _stages(rule: Rule) -> list[Rule]:
    """The quickest first. Only here can a screen have a screen of its own."""
    return [rule] if (screen := rule.screen()) is None else [*_stages(screen), rule]


def _outcomes(
    job: _AllFolds, fn: Callable[..., Outcome], rule: Rule, chunks: Any
) -> Iterator[tuple[Any, Outcome]]:
    """Each chunk's folds and their outcome. The devices work on the next while that is stored."""
    mesh, queued = job.task.mesh, []
    if rule.in_turn and mesh is None:
        calls = [(fn, mesh, rule, job.members(numbers)) for numbers in chunks]
        if (outcomes := spread.side_by_side(calls)) is not None:
            yield from map(fetch, zip(map(np.ravel, chunks), outcomes, strict=True))
            return
    rule = replicated(mesh, rule) if len(chunks) > 1 else rule
    for done, numbers in enumerate(chunks):
        arguments = fn, mesh, rule, job.members(numbers)
        if len(chunks) > 1:
            spread.expect(len(chunks) - done, *arguments)
        queued.append((numbers.ravel(), spread(*arguments)))
        if len(queued) > 1:
            yield fetch(queued.pop(0))
    yield from map(fetch, queued)


@Program
def _run_traced(job: _AllFolds) -> Outcome:
    job = opaque(job)
    rule = job.prepare()
    screen = rule.screen()
    chunks = jnp.asarray(schedule(screen or rule, job.folds))

    def run(numbers: Array) -> Outcome:
        return spread(run_whole, job.task.mesh, (screen, rule), job.members(numbers))

    def step(stored: Outcome, numbers: Array) -> tuple[Outcome, None]:
        return store(stored, run(numbers), numbers.ravel(), job.folds), None

    stored = empty(jax.eval_shape(run, chunks[0]), job.folds, jnp)
    if len(chunks) == 1:
        stored, _ = step(stored, chunks[0])
    else:
        # Without the checkpoint, reverse mode would keep rows x folds.
        stored, _ = jax.lax.scan(jax.checkpoint(step), stored, chunks)
    # JAX 0.10 cannot transpose a scan whose output has a cotangent known to be zero, as when the
    # loss leaves `params` out. The barrier's transpose writes those zeros out.
    return jax.lax.optimization_barrier(replace(stored, route=rule.route))
