"""The `Tuned` model."""

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxlin._data.data import Data, is_valid
from jaxlin._data.inputs import Table
from jaxlin._data.names import Names
from jaxlin._data.record import static
from jaxlin._data.status import converged, explain_flags, warn_of
from jaxlin._data.text import show_settings
from jaxlin._engine.estimate import Estimate
from jaxlin._engine.fit_reader import FitReader, Selected, Sources
from jaxlin._engine.folds import Folds
from jaxlin._engine.information import Information, NoInformation
from jaxlin._engine.model import Model
from jaxlin._engine.posterior import OfParams, Posterior
from jaxlin._engine.progress import Progress, counting
from jaxlin._engine.route import Route
from jaxlin._engine.stage import Plan
from jaxlin._engine.summary import Summary
from jaxlin._engine.summary_request import Request
from jaxlin._engine.task import Outcome, Task
from jaxlin._engine.traits import Traits
from jaxlin._engine.wrapper import Wrapper, WrapperPosterior
from jaxlin._quadratic import Quadratic
from jaxlin._run.program import Program
from jaxlin.evaluation._choice._candidates import Candidates, stacking_key
from jaxlin.evaluation._choice._grid import read_grid
from jaxlin.evaluation._choice._nesting import Nested, choose, fit_chosen, fit_each_fold, nest
from jaxlin.evaluation._choice._tuned_params import TunedParams
from jaxlin.evaluation._common._arguments import count_folds, settled
from jaxlin.evaluation._common._families import incomparable
from jaxlin.evaluation._common._scores import check_metric, metrics_of
from jaxlin.evaluation._common._validation import Validation
from jaxlin.linear import Linear
from jaxlin.optim._solver import Solver


@dataclass(frozen=True)
class Tuned(Wrapper):
    """`model`, with the settings that a `sweep` of its training rows finds best.

    So `loo` of it is nested cross-validation. Its `params` have `chosen` and `inner`.

    Attributes:
        model: Any model.
        grid: As for `sweep`. A setting at which a fold fails is passed over.
        metric: What the choice minimises, as for `sweep`. A tie goes to the first in the grid.

    Examples:
        >>> import jaxlin as jl
        >>> X, y = [[3, 0], [2, 1], [2, 0], [1, 2], [0, 3], [2, 1]], [0, 0, 0, 1, 1, 1]
        >>> model = Tuned(jl.MultinomialNB(), grid={"alpha": [0.001, 1, 1000]})
        >>> float(jl.fit(model, X, y).params.chosen["alpha"])
        1.0
    """

    grid: Any
    metric: Any = static("log_loss")
    _settled: Candidates | None = field(default=None, init=False, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "grid", read_grid(self.model, self.grid))
        variants = self.grid._variants(self.model)
        kinds = {(metrics_of(e), e._traits.prediction, e._traits.ties) for e in variants}
        if len(kinds) > 1:
            raise ValueError("The grid's models do not all have the same metrics.")
        for variant in variants:
            check_metric(self.metric, variant)
        if self.metric != "log_loss":
            self.grid._check_choice_by(self.metric, variants[0])

    def init(self, data: Data) -> TunedParams:
        candidates = self._candidates
        fits = tuple(cohort.first.init(data) for cohort in candidates.cohorts)
        flags = np.zeros(len(candidates.homes), np.int32)
        return TunedParams._of(self.grid, candidates, np.int32(0), fits, flags)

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
    def _variants(self) -> list[Model]:
        """Models that between them have all the static settings."""
        if self._settled is None:
            return self.grid._variants(self.model)
        return [cohort.first for cohort in self._settled.cohorts]

    @property
    def _traits(self) -> Traits:
        each = [model._traits.around(model) for model in self._variants]
        return replace(
            each[0],
            takes=functools.reduce(operator.and_, (traits.takes for traits in each)),
            takes_offset=all(traits.takes_offset for traits in each),
            ordered=any(traits.ordered for traits in each),
            has_mean=all(traits.has_mean for traits in each),
            supports=tuple(dict.fromkeys(one for traits in each for one in traits.supports)),
            closed_form=all(traits.closed_form for traits in each),
            follows_path=False,
            nests=True,
        )

    def _checked(self, table: Table) -> Self:
        super()._checked(table)
        _check_enough_folds(table.data, 2)
        candidates = Candidates.of(self.model, self.grid, lambda model: settled(model, table))
        checked = replace(self)
        object.__setattr__(checked, "_settled", candidates)
        if why := checked._incomparable().get(self.metric):
            raise ValueError(f"The {self.metric} cannot choose among these models, since {why}.")
        return checked

    def _incomparable(self) -> dict[str, str]:
        """The metrics that must not rank the grid's models, and why."""
        may_differ = self.grid._options.values or any(
            "family" in path for path in self.grid._by_path
        )
        return incomparable(self._candidates.members()) if may_differ else {}

    def _check_rows(self, X: Any, columns: Names) -> None:
        for model in self._variants:
            model._check_rows(X, columns)

    def _accepts(self, data: Data) -> Bool[Array, ""]:
        return is_valid(data, missing=self._traits.takes.missing)

    def _workspace(self, data: Data) -> int:
        return max(model._workspace(data) for model in self._variants) * len(data.weights)

    @property
    def _optimizer_view(self) -> Posterior:
        return _ChosenPosterior(self)

    def _fit_reader(self, params: Any) -> FitReader:
        return _ChosenReader(self, params)

    def _row_values(self, params: TunedParams, data: Data) -> Any:
        return self._chosen(params, lambda model, inner: model._row_values(inner, data))

    def _optimise(self, data: Data, solver: Solver) -> Estimate:
        if solver.init is not None:
            raise TypeError(
                "Tuned makes many fits, and takes no init: a start that has seen the rows could "
                "leak them into its choice. Pass it to a fit of the model within."
            )
        validation = replace(Validation.of(self, data, solver, (self.metric,)), traced=True)
        candidates, validation = validation.frozen(self._candidates)
        choice = choose(candidates.scores(validation))
        return fit_chosen(self.grid, self._candidates, choice, data, solver)

    def _plan(self, task: Task, folds: Folds) -> Plan:
        return Plan((Nested(task),))

    def _hold_out(self, task: Task, folds: Folds, progress: Progress) -> Outcome:
        _check_enough_folds(task.data, 3)
        if task.design is not None:
            return super()._hold_out(task, folds, progress)
        inner = Validation.of(self, task.data, task.solver, (self.metric,))
        inner = replace(
            inner,
            plain=task.plain,
            traced=task.traced,
            differentiable=task.differentiable,
            mesh=task.mesh,
        )
        candidates = self._candidates
        if task.traced:
            choices, outcome = _nest_traced(candidates, inner, folds)
        else:
            with counting(folds.count * len(candidates.homes), "loo", progress) as tick:
                choices, outcome = jax.tree.map(np.asarray, nest(candidates, inner, folds, tick))
            warn_of(self._passed_over(choices.flags))
        outcome = replace(outcome, route=Route.NESTED)
        if not task.keep_params:
            return outcome
        fit = _fit_each_fold_traced if task.traced else fit_each_fold
        return replace(outcome, params=fit(self.grid, candidates, choices, inner, folds))

    def _passed_over(self, flags: Any) -> list[str]:
        flags = np.asarray(flags).reshape(-1, flags.shape[-1])
        failed = np.bitwise_or.reduce(np.where(converged(flags), 0, flags))
        if not failed.any():
            return []
        example = show_settings(self.grid._at(np.argmax(failed != 0)))
        lines = explain_flags(failed, self._traits.advice, "settings")
        return [f"Tuned passed over settings at which a fold failed, such as {example}.", *lines]


class _ChosenPosterior(WrapperPosterior):
    def log_density(self, data: Data) -> OfParams:
        def of_chosen(model: Model, inner: Any) -> Array:
            return model._optimizer_view.log_density(data)(inner)

        return lambda params: self.model._chosen(params, of_chosen)

    def log_jacobian(self, params: TunedParams) -> Float[Array, ""]:
        return self.model._chosen(params, lambda m, inner: m._optimizer_view.log_jacobian(inner))

    def innermost(self, data: Data, columns: tuple[Any, ...]) -> tuple[Model, Data, Any]:
        return self.model._variants[0]._optimizer_view.innermost(data, columns)

    def check_optimizer(self) -> None:
        for model in self.model._candidates.members():
            model._optimizer_view.check_optimizer()


class _ChosenReader(FitReader):
    def means(self, data: Data) -> Float[Array, "rows ..."]:
        return self._ask(lambda chosen: chosen.means(data))

    def spreads(self, data: Data) -> Float[Array, " rows"]:
        return self._ask(lambda chosen: chosen.spreads(data))

    def families(self) -> list[Any]:
        models = self.model._candidates.members()
        return [family for model in models for family in model._fit_reader(None).families()]

    def features(self, columns: tuple[Any, ...]) -> tuple[Any, ...]:
        return self._concrete_choice().features(columns)

    def sources(self, of_columns: Sources) -> Sources | None:
        return self._concrete_choice().sources(of_columns)

    def doubts(self) -> list[str]:
        tuned, params, chosen = self.model, self.params, self._concrete_choice()
        any_fitted = converged(np.asarray(params._flags)).any()
        edges = tuned.grid._edges(chosen.model, int(params._point)) if any_fitted else []
        return [*tuned._passed_over(params._flags), *edges, *chosen.doubts()]

    def evidence(self, data: Data, *, jackknife: bool) -> Any:
        def of_cohort(model: Model, cohort: int) -> Any:
            return model._fit_reader(self.params._fits[cohort]).evidence(data, jackknife=jackknife)

        return self.model._candidates.only_at(self.params._point, of_cohort)

    def summary(self, evidence: Any, request: Request) -> Summary:
        request = request.noting(f"Chosen on these rows: {show_settings(self.params.chosen)}.")
        request = request.objecting("they would ignore that choice")
        return self._concrete_choice().summary(evidence[int(self.params._cohort)], request)

    def linear(self) -> Linear:
        return self._ask(lambda chosen: chosen.linear())

    def coefficients(self) -> Linear:
        return self._ask(lambda chosen: chosen.coefficients())

    def coefficient_names(self, columns: tuple[Any, ...]) -> tuple[Any, ...]:
        fits = zip(self.model._variants, self.params._fits, strict=True)
        first, *others = {model._fit_reader(fit).coefficient_names(columns) for model, fit in fits}
        if others:
            raise TypeError(
                "The models in this Tuned's grid have different features, so the coefficients of "
                "two fits cannot be compared. Pass the chosen model."
            )
        return first

    def information(self, data: Data) -> Information | NoInformation:
        """That of the chosen model, as if its settings had been fixed."""

        def of_cohort(model: Model, cohort: int) -> Information | NoInformation:
            return model._fit_reader(self.params._fits[cohort]).information(data)

        each = self.model._candidates.only_at(self.params._point, of_cohort)
        if lacking := [one for one in each if isinstance(one, NoInformation)]:
            return lacking[0]
        if len(set(map(stacking_key, each))) > 1:
            return NoInformation("the grid's models are of different kinds")
        return jax.tree.map(lambda *leaves: jnp.stack(leaves)[self.params._cohort], *each)

    def pearson_statistic(self, data: Data) -> Float[Array, ""]:
        return self._ask(lambda chosen: chosen.pearson_statistic(data))

    def selects(self) -> bool:
        return any(model._fit_reader(None).selects() for model in self.model._variants)

    def selection(self, columns: tuple[Any, ...]) -> Selected:
        return self._concrete_choice().selection(columns)

    def quadratic(self) -> Quadratic:
        return self._ask(lambda chosen: chosen.quadratic())

    def n_parameters(self) -> int:
        return self._ask(lambda chosen: chosen.n_parameters())

    def _concrete_choice(self) -> FitReader:
        return self.model._candidates.at(self.params._point)._fit_reader(self.params.inner)

    def _ask(self, question: Callable[[FitReader], Any]) -> Any:
        """Of the chosen fit, which may be traced or stacked."""

        def of_one(tuned: Tuned, params: TunedParams) -> Any:
            return tuned._chosen(params, lambda model, inner: question(model._fit_reader(inner)))

        stacked = np.ndim(self.params._point) > 0
        return (jax.vmap(of_one) if stacked else of_one)(self.model, self.params)


_nest_traced, _fit_each_fold_traced = Program(nest), Program(fit_each_fold)


def _check_enough_folds(data: Data, least: int) -> None:
    if (count := count_folds(data)) is not None and count < least:
        unit = "row" if data.groups is None else "group"
        raise ValueError(
            f"There are {count} {unit}(s) of positive weight, and at least {least} are needed: the "
            f"settings are chosen by holding out one {unit} of the training rows."
        )
