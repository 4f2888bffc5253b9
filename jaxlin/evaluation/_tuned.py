"""The `Tuned` model."""

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxlin._data.data import Data, is_valid
from jaxlin._data.features import Names, Takes
from jaxlin._data.inputs import Table
from jaxlin._data.record import Record, static
from jaxlin._data.status import Status, any_flag, converged, explain_flags, warn_of
from jaxlin._data.text import show_settings
from jaxlin._data.tracing import compiled
from jaxlin._engine.estimate import Estimate, nan_unless
from jaxlin._engine.folds import Folds, without
from jaxlin._engine.hold_out import progress_bar
from jaxlin._engine.model import Model
from jaxlin._engine.rule import Outcome, Task
from jaxlin._engine.summary import Request, Summary
from jaxlin._engine.wrapper import Wrapper
from jaxlin._quadratic import Quadratic
from jaxlin.evaluation._arguments import count_folds, settled
from jaxlin.evaluation._candidates import Candidates
from jaxlin.evaluation._grid import read_grid
from jaxlin.evaluation._runs import Tick, run_each
from jaxlin.evaluation._scores import SMOOTH, check_metric, metrics_of
from jaxlin.evaluation._trial import Score, Trial, first_best
from jaxlin.evaluation._tuned_params import TunedParams
from jaxlin.linear import Linear
from jaxlin.optim._solver import Solver


@dataclass(frozen=True)
class Tuned(Wrapper):
    """`model`, with the settings that a `sweep` of its training rows finds best.

    So `loo` of it is nested cross-validation. Its `params` have `chosen` and `inner`.

    Attributes:
        model: Any model.
        grid: As for `sweep`. A setting at which a fold fails is passed over.
        metric: What the choice minimises. A tie goes to the first in the grid.

    Examples:
        >>> import jaxlin as jl
        >>> model = Tuned(jl.LDA(), grid={"class_alpha": [0, 1, 1000]})
        >>> jl.fit(model, [0, 1, 2, 6, 3, 8, 9], [0, 0, 0, 0, 1, 1, 1]).params.chosen.keys()
        dict_keys(['class_alpha'])
    """

    grid: Any
    metric: str = static("log_loss")
    _settled: Candidates | None = field(default=None, init=False, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "grid", read_grid(self.model, self.grid))
        kinds = self.grid._kinds(self.model)
        if len(set(map(metrics_of, kinds))) > 1:
            raise ValueError("The grid's models do not all have the same metrics.")
        check_metric(self.metric, kinds[0])

    def init(self, data: Data) -> TunedParams:
        candidates = self._candidates
        fits = tuple(family.first.init(data) for family in candidates.families)
        flags = np.zeros(len(candidates.homes), np.int32)
        return TunedParams.of(self.grid, candidates, np.int32(0), fits, flags)

    def log_likelihood(self, params: TunedParams, data: Data) -> Float[Array, " rows"]:
        return self._chosen(params, lambda model, inner: model.log_likelihood(inner, data))

    def log_prior(self, params: TunedParams, data: Data) -> Float[Array, ""]:
        return self._chosen(params, lambda model, inner: model.log_prior(inner, data))

    def log_proba(self, params: TunedParams, X: Any) -> Float[Array, "rows classes"]:
        return self._chosen(params, lambda model, inner: model.log_proba(inner, X))

    def _chosen(self, params: TunedParams, fn: Callable[[Model, Any], Any]) -> Any:
        return self._candidates.call(params._point, lambda model, f: fn(model, params._fits[f]))

    @property
    def _candidates(self) -> Candidates:
        return self._settled or Candidates.of(self.model, self.grid, lambda model: model)

    @property
    def _kinds(self) -> list[Model]:
        """Models that between them have all the static settings."""
        if self._settled is None:
            return self.grid._kinds(self.model)
        return [family.first for family in self._settled.families]

    @property
    def _takes(self) -> Takes:
        return functools.reduce(operator.and_, (model._takes for model in self._kinds))

    @property
    def _is_classifier(self) -> bool:
        return self._kinds[0]._is_classifier

    @property
    def _is_closed_form(self) -> bool:
        return all(model._is_closed_form for model in self._kinds)

    def _ambiguous(self, scores: Array) -> Bool[Array, " rows"] | None:
        return self._kinds[0]._ambiguous(scores)

    def _checked(self, table: Table) -> Self:
        super()._checked(table)
        _check_enough_folds(table.data, 2)
        candidates = Candidates.of(self.model, self.grid, lambda model: settled(model, table))
        checked = replace(self)
        object.__setattr__(checked, "_settled", candidates)
        return checked

    def _check_rows(self, X: Any, columns: Names) -> None:
        for model in self._kinds:
            model._check_rows(X, columns)

    def _check_optimizer(self) -> None:
        for family in self._candidates.families:
            for model in family.members():
                model._check_optimizer()

    def _accepts(self, data: Data) -> Bool[Array, ""]:
        return is_valid(data, missing=self._takes.missing)

    def _workspace(self, data: Data) -> int:
        return max(model._workspace(data) for model in self._kinds) * len(data.weights)

    def _log_posterior(self, data: Data) -> Callable[[Any], Float[Array, ""]]:
        return lambda params: self._chosen(params, lambda m, inner: m._log_posterior(data)(inner))

    def _scores(self, params: TunedParams, X: Any) -> Float[Array, "rows classes"]:
        return self._chosen(params, lambda model, inner: model._scores(inner, X))

    def _log_score(self, params: TunedParams, data: Data) -> Float[Array, " rows"]:
        return self._chosen(params, lambda model, inner: model._log_score(inner, data))

    def _optimise(self, data: Data, solver: Solver) -> Estimate:
        trial = replace(Trial.of(self, data, solver, (self.metric,)), traced=True)
        candidates, trial = trial.frozen(self._candidates)
        return _fit_chosen(self, data, solver, _choose(candidates.scores(trial)))

    def _hold_out(self, task: Task, folds: Folds, *, plain: bool, progress: bool | None) -> Outcome:
        _check_enough_folds(task.data, 3)
        inner = Trial.of(self, task.data, task.solver, (self.metric,))
        inner = replace(inner, plain=plain, traced=task.traced, differentiable=task.differentiable)
        if task.traced:
            return _nested_traced(self, inner, folds, task)
        total = folds.count * len(self._candidates.homes)
        with progress_bar(total, "loo", progress) as bar:
            return _nested(self, inner, folds, task, bar.update)

    def _passed_over(self, flags: Any) -> list[str]:
        flags = np.asarray(flags).reshape(-1, flags.shape[-1])
        failed = np.bitwise_or.reduce(np.where(converged(flags), 0, flags))
        if not failed.any():
            return []
        example = show_settings(self.grid._at(np.argmax(failed != 0)))
        lines = explain_flags(failed, self._singular_advice, "settings")
        return [f"Tuned passed over settings at which a fold failed, such as {example}.", *lines]

    def _doubts(self, params: TunedParams) -> list[str]:
        model = self._candidates.at(params._point)
        edges = (
            self.grid._edges(model, int(params._point)) if converged(params._flags).any() else []
        )
        return [*self._passed_over(params._flags), *edges, *model._doubts(params.inner)]

    def _evidence(self, params: TunedParams, data: Data) -> Any:
        return self._candidates.only_at(
            params._point, lambda model, family: model._evidence(params._fits[family], data)
        )

    def _summary(self, params: TunedParams, evidence: Any, request: Request) -> Summary:
        request = request.noting(f"Chosen on these rows: {show_settings(params.chosen)}.")
        request = request.objecting("they would ignore that choice")
        model = self._candidates.at(params._point)
        return model._summary(params.inner, evidence[int(params._family)], request)

    def _concretely(self, params: TunedParams, fn: Callable[[Model, Any], Any]) -> Any:
        if np.ndim(params._point):
            return jax.vmap(lambda model, one: model._chosen(one, fn))(self, params)
        return self._chosen(params, fn)

    def _linear(self, params: TunedParams) -> Linear:
        return self._concretely(params, lambda model, inner: model._linear(inner))

    def _quadratic(self, params: TunedParams) -> Quadratic:
        return self._concretely(params, lambda model, inner: model._quadratic(inner))

    def _n_parameters(self, params: TunedParams) -> int:
        return self._chosen(params, lambda model, inner: model._n_parameters(inner))


@dataclass(frozen=True)
class _Choice(Record):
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


@compiled
def _choose(scores: Score) -> _Choice:
    losses, flags = scores.values[:, 0], any_flag(scores.status, axis=0)
    point = first_best(losses)
    # Without any flag but a missing class, there was no row whose class could be predicted.
    futile = jnp.where(converged(flags), flags | int(Status.SINGULAR), flags)
    status = jnp.where(jnp.isnan(losses[point]), futile, flags & int(Status.INVALID_INPUT))
    rivals = losses - losses[point] < scores.slack + scores.slack[point]
    return _Choice(point, scores.status, status, rivals.at[point].set(False).any())


@compiled
def _fit_chosen(model: Tuned, data: Data, solver: Solver, choice: _Choice) -> Estimate:
    candidates = model._candidates
    found = candidates.only_at(choice.point, lambda chosen, _: chosen._estimate(data, solver))
    fits = nan_unless(choice.status == 0, tuple(each.params for each in found))
    status = functools.reduce(operator.or_, (each.status for each in found), choice.status)
    return Estimate(
        TunedParams.of(model.grid, candidates, choice.point, fits, choice.flags), status
    )


def _nested(
    model: Tuned, inner: Trial, folds: Folds, task: Task, tick: Tick = lambda count: None
) -> Outcome:
    """Each fold's choice comes from a sweep in which its rows have weight 0."""
    members = folds.members(np.arange(folds.count), len(task.data.weights))

    def run(candidate: Model, trial: Trial) -> tuple[Score, Outcome]:
        fixed, training = trial.frozen(candidate)
        scores = run_each(_score_without, training, fixed, members, tick)
        return scores, replace(trial, folds=folds).outcome(candidate)

    scores, outcomes = model._candidates.each(run, inner)
    choices, outcome = _gather(scores, outcomes, folds, model)
    if not inner.traced:
        choices, outcome = jax.tree.map(np.asarray, (choices, outcome))
        warn_of(model._passed_over(choices.flags))
    if not task.keep_params:
        return outcome

    def refit(fold: Any) -> Any:
        choice = jax.tree.map(lambda each: each[fold], choices)
        held_out = folds.members(fold, len(task.data.weights))
        return _fit_chosen(model, without(task.data, held_out), task.solver, choice).params

    return replace(outcome, params=inner.each(refit, np.arange(folds.count)))


_nested_traced = compiled(_nested)


def _score_without(trial: Trial, model: Model, members: Int[Array, " width"]) -> Score:
    return replace(trial, data=without(trial.data, members)).score(model)


@compiled
def _gather(
    scores: Score, outcomes: Outcome, folds: Folds, model: Tuned
) -> tuple[_Choice, Outcome]:
    """Each fold's choice, and its outcome there. The arguments have the grid's points first."""
    choices = jax.vmap(_choose, 1)(scores)
    owners, entries = folds.owners, jnp.arange(len(folds.rows))
    point, failed = choices.point[owners], choices.status[owners] != 0
    unproven = failed | choices.close[owners] & (model.metric in SMOOTH)
    return choices, Outcome(
        values=jax.vmap(nan_unless)(~failed, outcomes.values[point, entries]),
        error_bound=jnp.where(unproven, jnp.inf, outcomes.error_bound[point, entries]),
        status=outcomes.status[choices.point, jnp.arange(folds.count)] | choices.status,
        params=None,
    )


def _check_enough_folds(data: Data, least: int) -> None:
    if (count := count_folds(data)) is not None and count < least:
        unit = "row" if data.groups is None else "group"
        raise ValueError(
            f"There are {count} {unit}(s) of positive weight, and at least {least} are needed: the "
            f"settings are chosen by holding out one {unit} of the training rows."
        )
