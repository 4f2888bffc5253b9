"""Running a model's plan: each bucket of folds goes through the stages until none is pending."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from jaxlin._data.data import largest_factor
from jaxlin._engine.devices import fetch, replicated, spread
from jaxlin._engine.folds import Bucket, Folds
from jaxlin._engine.programs import run_all_stages, run_blocks, run_some_blocks
from jaxlin._engine.progress import Progress, counting
from jaxlin._engine.refits import Refits
from jaxlin._engine.route import Route
from jaxlin._engine.schedule import empty, schedule, schedule_pending, store
from jaxlin._engine.stage import Plan, Stage
from jaxlin._engine.task import Outcome, Task
from jaxlin._run.blockwise import blockwise
from jaxlin._run.program import Program, on_device
from jaxlin._run.threads import blas_threads_for
from jaxlin._run.tracing import opaque

LARGE = 2**18  # bytes, from which copying an array costs more than asking JAX to keep it


def hold_out(task: Task, folds: Folds, progress: Progress) -> Outcome:
    """`values` and `error_bound` for each entry of `folds`; `status` and `params` for each fold."""
    if task.traced:
        return _run_traced(task, folds)
    with blas_threads_for(largest_factor(task.data)):
        return _run_on_host(task.sent(), folds, progress)


def _plan(task: Task, folds: Folds) -> Plan:
    return Plan((Refits(task),)) if task.plain else task.model._plan(task, folds)


def _run_on_host(task: Task, folds: Folds, progress: Progress) -> Outcome:
    """Python drives equal chunks, so that Ctrl-C and a progress bar work between them.

    A later stage is only traced if a fold reaches it.
    """
    plan, pending = _plan(task, folds), folds.buckets()
    stored: Outcome | None = None

    def solve(stage: Stage, bucket: Bucket, *, first: bool) -> Bucket:
        """Gives the folds that are still pending."""
        nonlocal stored
        run, chunks = (run_blocks, schedule) if first else (run_some_blocks, schedule_pending)
        left = []
        for numbers, found in _outcomes(
            run, stage, folds, bucket.width, chunks(stage, folds, bucket)
        ):
            stored = store(stored or empty(found, folds, np), found, numbers, folds)
            real = numbers < folds.count
            left.append(numbers[real & (found.pending is not None and found.pending)])
            tick(int(real.sum()) - len(left[-1]))
        return Bucket(np.concatenate(left), bucket.width)

    with counting(folds.count, "fold", progress, plan.n_settings) as tick:
        # On the device, or each chunk would copy the rows.
        for place, stage in enumerate(on_device(plan.stages, LARGE)):
            pending = [
                solve(stage, bucket, first=place == 0) if stage.takes(bucket.width) else bucket
                for bucket in (folds.joined(pending) if stage.in_turn else pending)
            ]
            if not (pending := [bucket for bucket in pending if len(bucket.numbers)]):
                break
    assert stored is not None
    return _finished(plan, folds, stored)


def _stages_for(stages: tuple[Stage, ...], width: int) -> tuple[Stage, ...]:
    return tuple(stage for stage in stages if stage.takes(width))


def _outcomes(
    run: Callable[..., Outcome], stage: Stage, folds: Folds, width: int, chunks: Any
) -> Iterator[tuple[Any, Outcome]]:
    """Each chunk's folds and their outcome. The devices work on the next while that is stored."""
    mesh, n_rows, queued = stage.task.mesh, len(stage.task.data.weights), []
    if stage.in_turn and mesh is None:
        calls = [(run, mesh, stage, folds.members(numbers, n_rows, width)) for numbers in chunks]
        if (outcomes := spread.side_by_side(calls)) is not None:
            yield from map(fetch, zip(map(np.ravel, chunks), outcomes, strict=True))
            return
    stage = replicated(mesh, stage) if len(chunks) > 1 else stage
    for done, numbers in enumerate(chunks):
        arguments = run, mesh, stage, folds.members(numbers, n_rows, width)
        if len(chunks) > 1:
            spread.expect(len(chunks) - done, *arguments)
        queued.append((numbers.ravel(), spread(*arguments)))
        if len(queued) > 1:
            yield fetch(queued.pop(0))
    yield from map(fetch, queued)


@Program
def _run_traced(task: Task, folds: Folds) -> Outcome:
    def run() -> Outcome:
        hidden = opaque((task, folds))
        return trace_plan(_plan(*hidden), *hidden)

    return blockwise(run)


def trace_plan(plan: Plan, task: Task, folds: Folds) -> Outcome:
    """`hold_out` by this plan, within a program."""
    stored = None
    alone = [each for each in folds.buckets() if _stages_for(plan.stages, each.width)[0].in_turn]
    for bucket in [*folds.joined(alone), *folds.buckets()[len(alone) :]]:
        stored = _run_bucket(task, _stages_for(plan.stages, bucket.width), folds, bucket, stored)
    # JAX 0.10 cannot transpose a scan whose output has a cotangent known to be zero, as when the
    # loss leaves `params` out. The barrier's transpose writes those zeros out.
    return _finished(plan, folds, jax.lax.optimization_barrier(stored))


def _run_bucket(
    task: Task, stages: tuple[Stage, ...], folds: Folds, bucket: Bucket, stored: Outcome | None
) -> Outcome:
    chunks = jnp.asarray(schedule(stages[0], folds, bucket))

    def run(numbers: Int[Array, "blocks folds"]) -> Outcome:
        members = folds.members(numbers, len(task.data.weights), bucket.width)
        return spread(run_all_stages, task.mesh, (task, stages), members)

    def step(stored: Outcome, numbers: Array) -> tuple[Outcome, None]:
        return store(stored, run(numbers), numbers.ravel(), folds), None

    stored = stored or empty(jax.eval_shape(run, chunks[0]), folds, jnp)
    if len(chunks) == 1:
        return step(stored, chunks[0])[0]
    # Without the checkpoint, reverse mode would keep rows x folds.
    return jax.lax.scan(jax.checkpoint(step), stored, chunks)[0]


def _finished(plan: Plan, folds: Folds, stored: Outcome) -> Outcome:
    """Without the room for padding, and with the route of the bucket that has most folds."""
    route: Route = _stages_for(plan.stages, max(folds.shapes)[1])[0].route
    found = replace(jax.tree.map(lambda array: array[:-1], stored), route=route)
    if plan.n_settings == 1:
        return plan.convert(found)
    first, *later = (
        plan.convert(jax.tree.map(itemgetter((..., place)), found))
        for place in range(plan.n_settings)
    )
    return replace(first, later=tuple(later))
