"""The lasso's fit to all rows, and the stage for folds that select from many columns."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from jaxlin._data.matrix import dense, take_rows
from jaxlin._data.record import Record, static
from jaxlin._data.status import Status, flag
from jaxlin._engine.route import Route
from jaxlin._engine.stage import FoldByFold, settings_last
from jaxlin._engine.task import Outcome, Path, Task
from jaxlin._glm.fit import NEAR, Newton, Start, pose_search
from jaxlin._glm.folds.changes import find_changes
from jaxlin._glm.folds.full_fit import Doubts
from jaxlin._glm.folds.own_newton import most_with_own_hessians
from jaxlin._glm.l1.path import follow
from jaxlin._glm.l1.search import select_simply
from jaxlin._glm.l1.selection import Search, Selection
from jaxlin._glm.lasso.all_rows import foresee
from jaxlin._glm.newton import WarmStart
from jaxlin._glm.problem import Problem, penalised
from jaxlin._glm.shapes import Shapes, WorkingSize
from jaxlin._glm.specification import Specification
from jaxlin._run.program import Program

MOST_STEPS = 60  # by then a fold has a fault, which the next stage will name


@dataclass(frozen=True, kw_only=True)
class LassoFit(Record):
    """The fit to all rows under an `l1` penalty, as its search found it and as a warm start.

    Attributes:
        sizes: The working sets that the folds are likely to need, on their whole path.
    """

    search: Search
    selection: Selection
    start: Start
    doubts: Doubts
    sizes: tuple[WorkingSize, ...] = static()


def select_on_all_rows(fit: Newton, task: Task, *, roughly: bool) -> LassoFit:
    """A concrete run starts from the fit that the last one left in the task's cache."""
    shapes, cache = Shapes.of(fit.spec, fit.data), None if task.traced else task.cache
    coef: Any = np.zeros((shapes.n_features, shapes.n_scores))
    intercept: Any = np.zeros(shapes.n_intercepts * shapes.n_scores)
    start = Start(coef=(coef, intercept), eta=None, found=coef.any())
    if cache is not None and cache.fit is not None and cache.fit.coef[0].shape == coef.shape:
        start = cache.fit
    sizes = shapes.working_sizes(few=task.traced)
    search, first = pose_search(replace(fit, start=start))
    none = np.zeros(len(search.decisive), bool)
    search = replace(search, unique_for=none)  # each fold has its own
    asked = search.roughly(NEAR) if roughly else search
    asked, selection = select_simply(asked, first, sizes)
    search = replace(search, with_ties=asked.with_ties)
    start, doubts = _describe(fit.spec, search, selection, fit.solver.scored)
    if cache is not None:
        cache.fit = start.for_folds(by_eta=False)
    if not task.traced:
        search, sizes = foresee(fit, task.path, search, selection)
    if task.path is not None and task.design is None and shapes.suits_screen:
        screen, is_safe = _in_float32(search)
        search = replace(search, screen=screen if np.asarray(is_safe) else None)
    doubts = doubts.with_pivotal(fit.data, task.width)
    return LassoFit(search=search, selection=selection, start=start, doubts=doubts, sizes=sizes)


@Program
def _in_float32(search: Search) -> tuple[Array, Bool[Array, ""]]:
    """Also whether no column is so short or so long that float32's range would matter."""
    lengths = jnp.where(search.lengths > 0, search.lengths, 1)
    screen = dense(search.problem.space.transposed).astype(np.float32)
    return screen, jnp.all((lengths > 1e-20) & (lengths < 1e20))


@Program
def _describe(
    spec: Specification, search: Search, full: Selection, scored: Any
) -> tuple[Start, Doubts]:
    start = Start(coef=search.problem.expand(full.w), eta=full.eta, found=full.status == 0)
    return start, Doubts.of(spec, search.problem, full.eta, scored)


@dataclass(frozen=True)
class WorkingSets(FoldByFold):
    """`OwnNewton` without its passes to scale all columns: each fold only changes the penalties."""

    spec: Specification
    full: LassoFit

    route = Route.WORKING_SETS

    def most_in_chunk(self, width: int) -> int:
        return most_with_own_hessians(self.task, Shapes.of(self.spec, self.task.data), width)

    def solve(self, members: Int[Array, "folds width"]) -> Outcome:
        return self.full.doubts.unless_refuted(super().solve(members))

    def solve_fold(self, members: Int[Array, " width"]) -> Outcome:
        search, data, w = self.full.search, self.task.data, self.full.selection.w
        task, problem, solver = self.task, search.problem, self.task.solver
        changes = find_changes(self.spec, data, problem, members[None])
        changes = jax.tree.map(lambda each: each[..., 0], changes)
        held_out = jnp.zeros(len(data.weights), bool).at[members].set(True, mode="drop")
        fold, serves = problem.without(members)
        if changes.factors is not None:
            fold = replace(fold, weights=fold.weights * changes.factors[data.y])
        if changes.constant is not None:
            # Such a column is 0 in the training rows, so the full fit's `eta` holds for them.
            w = jnp.where(jnp.pad(changes.constant, (fold.space.n_intercepts, 0))[:, None], 0, w)

        def own(at: Path | None) -> Problem:
            there = fold if at is None else penalised(fold, self.spec.penalty.at(at.l1, at.l2))
            return there if changes.variance is None else there.with_variances(changes.variance)

        doubtful = ~(serves & (changes.drift < jnp.inf))
        doubtful |= self.full.doubts.about(task, members[None]).any()
        steps = jnp.where(doubtful, 0, jnp.minimum(solver.max_steps, MOST_STEPS))
        search = replace(
            search,
            problem=own(None),
            solver=replace(solver, max_steps=steps, scored=None),
            decisive=fold.padded(held_out),
            watched=None if task.keep_params or self.spec.likelihood.is_coupled else members,
            warm=WarmStart(jnp.array(True)),
        )

        def outcome(problem: Problem, found: Selection) -> Outcome:
            return Outcome(
                values=problem.loss.held_out(found.eta, members),
                error_bound=problem.loss.unit * take_rows(found.error_bound, members),
                status=flag(~problem.loss.seen.all(), Status.MISSING_CLASS),
                params=problem.to_linear(found.w) if task.needs_params else None,
                pending=doubtful | (found.status != 0),
            )

        start = Selection.at(search.problem, w, self.full.selection.eta)
        sizes = self.full.sizes[:1] if task.traced else self.full.sizes
        found = follow(task.path, own, search, start, sizes, outcome)
        return found if task.path is None else settings_last(found)
