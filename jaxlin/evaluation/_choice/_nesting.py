"""Choosing among candidates on training rows, for one fit and for every fold."""

import functools
import operator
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
from jaxlin._engine.refits import most_in_block
from jaxlin._engine.route import Route
from jaxlin._engine.stage import Derivatives, Sizes, Stage, block_of_one
from jaxlin._engine.task import Cache, Outcome, Task
from jaxlin._engine.traits import Prediction
from jaxlin._run.program import Program
from jaxlin.evaluation._choice._candidates import Candidates
from jaxlin.evaluation._choice._grid import Grid
from jaxlin.evaluation._choice._tuned_params import TunedParams
from jaxlin.evaluation._common._metrics import look_up
from jaxlin.evaluation._common._ranking import first_best
from jaxlin.evaluation._common._runs import Tick, run_each
from jaxlin.evaluation._common._validation import Score, Validation, stack
from jaxlin.optim._solver import Solver

PAIRED = 2**22  # log probabilities of all pairs of rows, up to which they are held at once
FORECAST = 4  # those that a `Forecast` counts for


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

    in_pairs, cache = _can_pair(inner, folds), Cache()

    def inner_scores(candidate: Model, validation: Validation) -> Score:
        fixed, training = validation.to_choose(candidate).frozen(candidate)
        if in_pairs and fixed._traits.likes_pairs:
            return _scores_by_pairs(
                fixed, replace(training, cache=cache), folds.rows[:, None], tick
            )
        return run_each(
            _score_without, replace(training, outer=folds), fixed, np.arange(folds.count), tick
        )

    def outer(candidate: Model, validation: Validation) -> Outcome:
        return replace(validation, folds=folds, metrics=()).outcome(candidate)

    if inner.traced:
        scores, outcomes = candidates.each(lambda *job: (inner_scores(*job), outer(*job)), inner)
        choices = _choose_each(scores)
    else:
        jobs = candidates.simplified(inner, same_weights=in_pairs)
        choices = _choose_each(stack([inner_scores(*job) for job in jobs]))
        # The outcome of a point that no fold chose is never read, and another stands in for it.
        chosen = {point: outer(*jobs[point]) for point in np.unique(choices.point).tolist()}
        outcomes = stack([chosen.get(point, chosen[min(chosen)]) for point in range(len(jobs))])
    return choices, _gather(choices, outcomes, folds, look_up(inner.metrics[0]).smooth)


@dataclass(frozen=True)
class Nested(Stage):
    """For a `Tuned` model whose folds have their own columns: a whole nest for each fold."""

    route = Route.NESTED

    @property
    def in_turn(self) -> bool:
        return True

    def sizes(self, width: int) -> Sizes:
        return Sizes(1, most_in_block(self.task.model, self.task.data))

    def solve(self, members: Int[Array, "1 width"]) -> Outcome:
        return block_of_one(jax.checkpoint(partial(self.task.on_own_columns, _nest_one)), members)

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


def _can_pair(inner: Validation, folds: Folds) -> bool:
    data = inner.data
    single_rows = data.groups is None and folds.width == 1
    per_row = FORECAST if inner.prediction is Prediction.FORECAST else data.n_classes or 1
    fits = len(data.weights) ** 2 * per_row <= PAIRED
    return single_rows and fits and not inner.traced


def _scores_by_pairs(model: Model, inner: Validation, members: Any, tick: Tick) -> Score:
    """The fit without rows i and j serves i's inner loop and j's, which halves the work."""
    n_rows = len(inner.data.weights)
    pairs = np.column_stack(np.triu_indices(n_rows, 1))
    outcome = replace(inner, folds=Folds.of_members(pairs)).outcome(model)
    entries = np.zeros((n_rows, n_rows), np.int32)  # where the diagonal leads has weight 0
    entries[pairs[:, ::-1], pairs] = np.arange(pairs.size).reshape(-1, 2)
    tick(len(members))
    return jax.tree.map(np.asarray, _score_rows(inner, outcome, entries[members[:, 0]], members))


@Program
def _score_rows(inner: Validation, pairs: Outcome, entries: Array, members: Array) -> Score:
    def score(fold: tuple[Array, Array]) -> Score:
        own, held_out = fold
        values, bound = rows_of((pairs.values, pairs.error_bound), own)
        outcome = Outcome(values, bound, pairs.status[own // 2], None)
        return replace(inner, data=without(inner.data, held_out)).influences(outcome)[0]

    return jax.lax.map(score, (entries, members))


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
