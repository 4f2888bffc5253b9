"""The lasso's fit to all rows, and the stage for folds that select from many columns."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from jaxlin._data.matrix import take_rows
from jaxlin._data.record import Record, static
from jaxlin._data.status import Status, flag
from jaxlin._engine.route import Route
from jaxlin._engine.stage import Sizes, Stage, block_of_one
from jaxlin._engine.task import Outcome, Task
from jaxlin._glm.fit import Newton, Start, pose_search
from jaxlin._glm.folds.changes import find_changes
from jaxlin._glm.folds.full_fit import Doubts
from jaxlin._glm.folds.own_newton import sizes_in_turn
from jaxlin._glm.newton import WarmStart
from jaxlin._glm.shapes import Shapes
from jaxlin._glm.specification import Specification
from jaxlin._glm.working_set import Search, Selection, on_working_sets, select
from jaxlin._run.program import Program

MOST_STEPS = 60  # by then a fold has a fault, which the next stage will name


@dataclass(frozen=True, kw_only=True)
class LassoFit(Record):
    """The fit to all rows under an `l1` penalty, as its search found it and as a warm start."""

    search: Search
    selection: Selection
    start: Start
    doubts: Doubts


def select_on_all_rows(fit: Newton, task: Task) -> LassoFit:
    """A concrete run starts from the fit that the last one left in the task's cache."""
    shapes, cache = Shapes.of(fit.spec, fit.data), None if task.traced else task.cache
    coef: Any = np.zeros((shapes.n_features, shapes.n_scores))
    start = Start(coef=(coef, coef.sum(axis=0)), eta=None, found=coef.any())
    if cache is not None and cache.fit is not None and cache.fit.coef[0].shape == coef.shape:
        start = cache.fit
    search, first = pose_search(replace(fit, start=start))
    search = replace(search, unique_for=np.zeros(shapes.n_rows, bool))  # each fold has its own
    selection = select(search, first)
    start, doubts = _describe(fit.spec, search, selection, fit.solver.scored)
    if cache is not None:
        cache.fit = start.for_folds(by_eta=False)
    doubts = doubts.with_pivotal(fit.data, task.width)
    return LassoFit(search=search, selection=selection, start=start, doubts=doubts)


@Program
def _describe(
    spec: Specification, search: Search, full: Selection, scored: Any
) -> tuple[Start, Doubts]:
    start = Start(coef=search.problem.expand(full.w), eta=full.eta, found=full.status == 0)
    return start, Doubts.of(spec, search.problem, full.eta, scored)


@dataclass(frozen=True)
class WorkingSets(Stage):
    """`OwnNewton` without its passes to scale all columns: each fold only changes the penalties.

    Attributes:
        size: The columns in a fold's working set. A fold that outgrows it stays pending.
    """

    spec: Specification
    full: LassoFit
    size: int = static()

    route = Route.WORKING_SETS

    @property
    def in_turn(self) -> bool:
        return True

    def sizes(self, width: int) -> Sizes:
        return sizes_in_turn(self.task, Shapes.of(self.spec, self.task.data), width)

    def solve(self, members: Int[Array, "1 width"]) -> Outcome:
        return self.full.doubts.unless_refuted(block_of_one(self._fit, members))

    def _fit(self, members: Int[Array, " width"]) -> Outcome:
        search, data, w = self.full.search, self.task.data, self.full.selection.w
        problem, solver = search.problem, self.task.solver
        assert problem.l1 is not None
        changes = find_changes(self.spec, data, problem, members[None])
        changes = jax.tree.map(lambda each: each[..., 0], changes)
        held_out = jnp.zeros(len(problem.weights), bool).at[members].set(True, mode="drop")
        own = replace(problem, weights=jnp.where(held_out, 0, problem.weights))
        if changes.factors is not None:
            own = replace(own, weights=own.weights * changes.factors[data.y])
        if changes.variance is not None and changes.constant is not None:
            variance = jnp.pad(changes.variance, (1, 0), constant_values=1)
            space = replace(problem.space, penalty=problem.space.penalty * variance)
            own = replace(own, space=space, l1=problem.l1 * jnp.sqrt(variance))
            # Such a column is 0 in the training rows, so the full fit's `eta` holds for them.
            w = jnp.where(jnp.pad(changes.constant, (1, 0))[:, None], 0, w)

        doubtful = (
            ~(changes.drift < jnp.inf) | self.full.doubts.about(self.task, members[None]).any()
        )
        steps = jnp.where(doubtful, 0, jnp.minimum(solver.max_steps, MOST_STEPS))
        search = replace(
            search,
            problem=own,
            solver=replace(solver, max_steps=steps, scored=None),
            decisive=held_out,
            warm=WarmStart(jnp.array(True)),
        )
        found = on_working_sets(self.size, search, replace(self.full.selection, w=w))
        return Outcome(
            values=problem.loss.outputs(take_rows(found.eta, members)),
            error_bound=problem.loss.unit * take_rows(found.error_bound, members),
            status=flag(~problem.loss.seen.all(), Status.MISSING_CLASS),
            params=own.to_linear(found.w) if self.task.needs_params else None,
            pending=doubtful | (found.status != 0),
        )
