"""Choosing among candidates on training rows, for one fit and for every fold."""

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from jaxlin._data.data import Data
from jaxlin._data.record import Record
from jaxlin._data.status import Status, any_flag, converged
from jaxlin._engine.estimate import Estimate, estimate, nan_unless
from jaxlin._engine.folds import Folds, without
from jaxlin._engine.forecast import rows_of
from jaxlin._engine.model import Model
from jaxlin._engine.progress import Tick
from jaxlin._engine.refits import most_in_block
from jaxlin._engine.route import Route
from jaxlin._engine.stage import Derivatives, FoldByFold
from jaxlin._engine.task import Cache, Outcome, Task
from jaxlin._run.mode import repeated
from jaxlin._run.program import Program
from jaxlin._run.tracing import unchanged
from jaxlin.evaluation._choice._candidates import Candidates
from jaxlin.evaluation._choice._grid import Grid
from jaxlin.evaluation._choice._lasso_paths import scores_along
from jaxlin.evaluation._choice._paired_folds import Pairs
from jaxlin.evaluation._choice._tuned_params import TunedParams
from jaxlin.evaluation._common._metrics import look_up
from jaxlin.evaluation._common._ranking import first_best
from jaxlin.evaluation._common._runs import run_each
from jaxlin.evaluation._common._validation import Score, Validation, stack
from jaxlin.optim._solver import Solver


@dataclass(frozen=True)
class Choice(Record):
    """What a sweep of the training rows chose.

    Attributes:
        flags: Each point's status.
        status: Not `OK` if there was nothing to choose from.
        close: Whether another point's loss is too near for the error bounds to tell them apart.
    """

    point: Int[Array, ""]
    flags: Int[Array, " points"]
    status: Int[Array, ""]
    close: Bool[Array, ""]


@Program
def choose(scores: Score) -> Choice:
    losses, flags = scores.comparable(), any_flag(scores.status, axis=0)
    point = first_best(losses)
    # Without any flag but a missing class, there was no row whose class could be predicted.
    futile = jnp.where(converged(flags), flags | int(Status.SINGULAR), flags)
    status = jnp.where(jnp.isnan(losses[point]), futile, flags & int(Status.INVALID_INPUT))
    rivals = losses - losses[point] < scores.error_bound + scores.error_bound[point]
    # A point that has a loss was not passed over, though a fold of it may have had a tie.
    failures = jnp.where(jnp.isnan(losses), scores.status, scores.status & ~int(Status.SINGULAR))
    return Choice(point, failures, status, rivals.at[point].set(False).any())


@Program
def fit_chosen(
    grid: Grid, candidates: Candidates, choice: Choice, data: Data, solver: Solver
) -> Estimate:
    found = candidates.only_at(choice.point, lambda chosen, _: estimate(chosen, data, solver))
    fits = nan_unless(choice.status == 0, tuple(each.params for each in found))
    status = functools.reduce(operator.or_, (each.status for each in found), choice.status)
    return Estimate(TunedParams._of(grid, candidates, choice.point, fits, choice.flags), status)


def nest(
    candidates: Candidates, inner: Validation, folds: Folds, tick: Tick = lambda count: None
) -> tuple[Choice, Outcome]:
    """Each fold's choice, from a sweep in which its rows have weight 0, and its outcome there."""
    if inner.traced:

        def both(model: Model, validation: Validation) -> tuple[Score, Outcome]:
            return _inner_scores(model, validation, folds, tick), _outer(model, validation, folds)

        scores, outcomes = candidates.each(both, inner)
        choices = _choose_each(scores)
    else:
        choices, outcomes = _nest_on_host(candidates, inner, folds, tick)
    return choices, _gather(choices, outcomes, folds, look_up(inner.metrics[0]).smooth)


def _nest_on_host(
    candidates: Candidates, inner: Validation, folds: Folds, tick: Tick
) -> tuple[Choice, Outcome]:
    lassos = all(cohort.first._traits.follows_path for cohort in candidates.cohorts)
    pairs = Pairs.of(inner, folds, of_groups=lassos)
    cache, scores, outers = Cache(), list[Score](), list[Callable[[], Outcome]]()
    for models, own in candidates.simplified(inner, same_weights=pairs is not None):
        traits = models[0]._traits
        if pairs is not None and (traits.likes_pairs or traits.follows_path):
            found = pairs.solve(models, replace(own.to_choose(models[0]), cache=cache), tick)
            scores += [score for score, _ in found]
            outers += [partial(unchanged, outcome) for _, outcome in found]
        else:
            scores += _scores_of_each(models, own, folds, tick)
            outers += [partial(_outer, model, own, folds) for model in models]
    choices = _choose_each(candidates.in_order([stack(scores)]))
    # The outcome of a point that no fold chose is never read, and another stands in for it.
    places = candidates.in_order([np.arange(len(outers))])
    chosen = {point: outers[places[point]]() for point in np.unique(choices.point).tolist()}
    return choices, stack([chosen.get(point, chosen[min(chosen)]) for point in range(len(outers))])


def _scores_of_each(
    models: tuple[Model, ...], validation: Validation, folds: Folds, tick: Tick
) -> list[Score]:
    """`_inner_scores`. Lassos go through them together, one outer fold after another."""
    if not models[0]._traits.follows_path:
        scores = []
        for done, model in enumerate(models):
            with repeated(len(models) - done):
                scores.append(_inner_scores(model, validation, folds, tick))
        return scores
    data = validation.data
    by_fold = [
        scores_along(models, replace(validation, data=without(data, members)), tick)
        for members in (folds.members(np.array(f), len(data.weights)) for f in range(folds.count))
    ]
    return [stack(list(each)) for each in zip(*by_fold, strict=True)]


def _inner_scores(model: Model, validation: Validation, folds: Folds, tick: Tick) -> Score:
    fixed, training = validation.to_choose(model).frozen(model)
    training = replace(training, outer=folds)
    return run_each(_score_without, training, fixed, np.arange(folds.count), tick)


def _outer(model: Model, validation: Validation, folds: Folds) -> Outcome:
    return replace(validation, folds=folds, metrics=()).outcome(model)


@dataclass(frozen=True)
class Nested(FoldByFold):
    """For a `Tuned` model whose folds have their own columns: a whole nest for each fold."""

    route = Route.NESTED

    def most_in_chunk(self, width: int) -> int:
        return most_in_block(self.task.model, self.task.data)

    def solve_fold(self, members: Int[Array, " width"]) -> Outcome:
        return jax.checkpoint(partial(self.task.on_own_columns, _nest_one))(members)

    def derivatives(self, width: int) -> Derivatives:
        return Derivatives.BY_AUTODIFF


def _nest_one(task: Task, members: Int[Array, " width"]) -> Outcome:
    task = replace(task, width=len(members), traced=True, mesh=None)
    found = task.model._hold_out(task, Folds.of_members(members[None]), False)
    status, params = rows_of((found.status, found.params), 0)
    return Outcome(found.values, found.error_bound, status, params)


def fit_each_fold(
    grid: Grid, candidates: Candidates, choices: Choice, inner: Validation, folds: Folds
) -> TunedParams:
    def refit(fold: Any) -> TunedParams:
        choice = jax.tree.map(lambda each: each[fold], choices)
        data = without(inner.data, folds.members(fold, len(inner.data.weights)))
        return fit_chosen(grid, candidates, choice, data, inner.solver).params

    return inner.each(refit, np.arange(folds.count))


def _score_without(validation: Validation, model: Model, fold: Int[Array, ""]) -> Score:
    assert validation.outer is not None
    members = validation.outer.members(fold, len(validation.data.weights))
    return replace(validation, data=without(validation.data, members)).score(model)


@Program
def _choose_each(scores: Score) -> Choice:
    """`scores` has the grid's points first, and then the folds."""
    return jax.vmap(choose, 1)(scores)


@Program
def _gather(choices: Choice, outcomes: Outcome, folds: Folds, smooth: bool) -> Outcome:
    """`outcomes` has the grid's points first."""
    owners, entries = folds.owners, jnp.arange(len(folds.rows))
    point, failed = choices.point[owners], choices.status[owners] != 0
    unproven = failed | choices.close[owners] & smooth
    return Outcome(
        values=jax.vmap(nan_unless)(~failed, rows_of(outcomes.values, (point, entries))),
        error_bound=jnp.where(unproven, jnp.inf, outcomes.error_bound[point, entries]),
        status=outcomes.status[choices.point, jnp.arange(folds.count)] | choices.status,
        params=None,
    )
