"""K classes from several two-class fits."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import compress
from operator import itemgetter
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxlin._data.data import Data, class_count, class_totals, is_valid
from jaxlin._data.inputs import Table
from jaxlin._data.labels import Labels
from jaxlin._data.names import Names
from jaxlin._data.record import Record
from jaxlin._data.rows import first_entry
from jaxlin._data.status import Status, any_flag, flag
from jaxlin._engine.estimate import Estimate, estimate
from jaxlin._engine.fit_reader import FitReader, Selected
from jaxlin._engine.folds import Folds
from jaxlin._engine.model import Model
from jaxlin._engine.posterior import OfParams, Posterior
from jaxlin._engine.progress import Progress, counting
from jaxlin._engine.shared import Shared
from jaxlin._engine.task import Outcome, Task, tie_width
from jaxlin._engine.traits import Prediction, Traits
from jaxlin._engine.wrapper import Wrapper, WrapperPosterior
from jaxlin._quadratic import Quadratic
from jaxlin._run.program import Program
from jaxlin._run.tracing import on_host
from jaxlin.linear import Linear
from jaxlin.optim._solver import Solver


@dataclass(frozen=True, eq=False, kw_only=True)
class OneVersusParams(Record):
    """`inner` stacks the parameters of the two-class fits."""

    inner: Any
    _absent: Float[Array, " classes"]


@dataclass(frozen=True)
class _OneVersus(Wrapper):
    """A fit is void if one of its sides has no training rows. Its result and status are ignored."""

    def _sides(self, n_classes: int) -> np.ndarray:
        """Shape `(fits, classes)`: -1 for a fit's first side, 1 for its second, else 0."""
        raise NotImplementedError

    def _support(self, odds: Float[Array, "rows fits"], n_classes: int) -> Array:
        """Each class's score. A void fit's log odds are infinite, for the side that has rows."""
        raise NotImplementedError

    def _ambiguous(self, scores: Float[Array, "rows classes"]) -> Bool[Array, " rows"]:
        raise NotImplementedError

    def _linear(self, params: OneVersusParams) -> Linear:
        raise NotImplementedError

    def init(self, data: Data) -> OneVersusParams:
        inner = self._each(self.model.init, data)
        return OneVersusParams(inner=inner, _absent=(class_totals(data) == 0).astype(float))

    def log_likelihood(self, params: OneVersusParams, data: Data) -> Float[Array, " rows"]:
        """The sum over the fits that the row takes part in."""
        terms = self._each(lambda own, one: self.model.log_likelihood(one, own), data, params.inner)
        return jnp.sum(jnp.where(self._sides_of(data)[:, data.y] != 0, terms, 0), axis=0)

    def log_prior(self, params: OneVersusParams, data: Data) -> Float[Array, ""]:
        return self._each(lambda own, one: self.model.log_prior(one, own), data, params.inner).sum()

    def log_proba(self, params: OneVersusParams, X: Any) -> Array:
        raise TypeError(
            f"{type(self).__name__} predicts labels only: its two-class fits do not add up to "
            "probabilities. Use predict and ambiguous, or a model of all classes at once."
        )

    def _sides_of(self, data: Data) -> Array:
        return jnp.asarray(self._sides(class_count(data)))

    def _each(self, fn: Callable[..., Any], data: Data, *stacks: Any) -> Any:
        """`fn(a fit's data, *its slices of stacks)`, stacked."""
        return jax.lax.map(
            lambda one: fn(_two_classes(data, one[0]), *one[1:]), (self._sides_of(data), *stacks)
        )

    @property
    def _traits(self) -> Traits:
        inner = self.model._traits.around(self.model)
        return replace(
            inner,
            prediction=Prediction.LABEL,
            ambiguous=self._ambiguous,
            takes_offset=False,
            follows_path=False,
        )

    def _checked(self, table: Table) -> Self:
        super()._checked(table)
        if self.model._traits.prediction is not Prediction.PROBABILITIES:
            raise TypeError(f"{type(self).__name__} wraps a classifier that gives probabilities.")
        data = replace(table.data, y=table.data.y % 2, n_classes=2)
        two = replace(table, data=data, labels=Labels.of(np.arange(2)))
        return replace(self, model=self.model._checked(two))

    def _check_rows(self, X: Any, columns: Names) -> None:
        self.model._check_rows(X, columns)

    def _accepts(self, data: Data) -> Bool[Array, ""]:
        two = replace(data, y=data.y % 2, n_classes=2)
        return is_valid(data, missing=self._traits.takes.missing) & self.model._accepts(two)

    @property
    def _optimizer_view(self) -> Posterior:
        return _SumOfPosteriors(self)

    def _fit_reader(self, params: Any) -> FitReader:
        return _OneVersusReader(self, params)

    def _optimise(self, data: Data, solver: Solver) -> Estimate:
        def fit(own: Data, init: Any) -> Estimate:
            return estimate(self.model, own, replace(solver, init=init))

        found, seen = self._each(fit, data, solver.init and solver.init.inner), _seen(data)
        void = _forfeits(self._sides_of(data), seen[None])[0] != 0
        status = any_flag(jnp.where(void, 0, found.status), axis=0)
        return Estimate(OneVersusParams(inner=found.params, _absent=(~seen).astype(float)), status)

    def _row_values(self, params: OneVersusParams, data: Data) -> Float[Array, "rows classes"]:
        log_proba = jax.lax.map(lambda one: self.model.log_proba(one, data.X), params.inner)
        return self._combined(log_proba, jnp.zeros(()), params._absent[None] == 0)

    def _combined(self, log_proba: Float[Array, "fits rows 2"], bound: Array, seen: Array) -> Array:
        odds = log_proba[..., 1] - log_proba[..., 0]
        odds = jnp.where(jnp.abs(odds) <= tie_width(bound), 0, odds).T
        forfeits = _forfeits(jnp.asarray(self._sides(seen.shape[1])), seen)
        odds = jnp.where(forfeits == 0, odds, jnp.where(forfeits > 0, jnp.inf, -jnp.inf))
        support = jnp.where(seen, self._support(odds, seen.shape[1]), -jnp.inf)
        return jnp.where(jnp.isnan(odds).any(axis=1, keepdims=True), jnp.nan, support)

    def _hold_out(self, task: Task, folds: Folds, progress: Progress) -> Outcome:
        if task.solver.scored is None:  # a pair's fit also votes on the rows of other classes
            task = replace(task, solver=replace(task.solver, scored=task.data.weights > 0))

        def run(data: Data) -> Outcome:
            inner = replace(task, model=self.model, data=data)
            return self.model._hold_out(inner, folds, progress=False)

        if task.traced:
            return _gather(self, self._each(run, task.data), task.data, folds)
        outcomes, sides = [], self._sides(class_count(task.data))
        with counting(len(sides), "fit", progress) as tick:
            for own in sides:
                outcomes.append(run(_two_classes(task.data, own)))
                tick(1)
        stacked = jax.tree.map(lambda *each: np.stack(each), *outcomes)
        return jax.tree.map(np.asarray, _gather(self, stacked, task.data, folds))

    def _simplified(self, rows: Shared) -> tuple[Self, Shared]:
        model, rows = self.model._simplified(rows)
        return replace(self, model=model), rows


@dataclass(frozen=True)
class OneVsRest(_OneVersus):
    """A two-class fit of each class against all others. It predicts the highest log odds.

    A row is `ambiguous` unless exactly one class claims it, with odds above even.

    Examples:
        >>> import jaxlin as jl
        >>> fitted = jl.fit(OneVsRest(jl.LDA()), [0, 1, 4, 5, 8, 9], [0, 0, 1, 1, 2, 2])
        >>> fitted.predict([0, 4.5]).tolist(), fitted.ambiguous([0, 4.5]).tolist()
        ([0, 1], [False, True])
    """

    def _sides(self, n_classes: int) -> np.ndarray:
        return 2 * np.eye(n_classes, dtype=np.int32) - 1

    def _support(self, odds: Array, n_classes: int) -> Array:
        return odds

    def _ambiguous(self, scores: Array) -> Bool[Array, " rows"]:
        return (scores > 0).sum(axis=1) != 1

    def _linear(self, params: OneVersusParams) -> Linear:
        return _odds_against_the_rest(self.model, params)


@dataclass(frozen=True)
class OneVsOne(_OneVersus):
    """A two-class fit for each pair of classes, in the order (0, 1), (0, 2), ..., (1, 2), ...

    It predicts the class that wins most pairs. A row is `ambiguous` if several do, and the first
    of them is then predicted.

    Examples:
        >>> import jaxlin as jl
        >>> jl.fit(OneVsOne(jl.LDA()), [0, 1, 4, 5, 8, 9], [0, 0, 1, 1, 2, 2]).predict([4]).tolist()
        [1]
    """

    def _sides(self, n_classes: int) -> np.ndarray:
        first, second = np.triu_indices(n_classes, 1)
        classes = np.eye(n_classes, dtype=np.int32)
        return classes[second] - classes[first]

    def _support(self, odds: Array, n_classes: int) -> Array:
        sides = self._sides(n_classes)
        second_wins = (odds > 0).astype(float)
        return second_wins @ (sides > 0).astype(float) + (1 - second_wins) @ (sides < 0).astype(
            float
        )

    def _ambiguous(self, scores: Array) -> Bool[Array, " rows"]:
        return (scores == scores.max(axis=1, keepdims=True)).sum(axis=1) != 1

    def _linear(self, params: OneVersusParams) -> Linear:
        raise TypeError("OneVsOne has no linear form: it counts the votes of its pairs of classes.")


class _SumOfPosteriors(WrapperPosterior):
    def log_density(self, data: Data) -> OfParams:
        def term(own: Data, params: Any) -> Array:
            return self.inner.log_density(own)(params)

        return lambda params: self.model._each(term, data, params.inner).sum()

    def log_jacobian(self, params: OneVersusParams) -> Float[Array, ""]:
        return jax.vmap(self.inner.log_jacobian)(params.inner).sum()


class _OneVersusReader(FitReader):
    def linear(self) -> Linear:
        return self.model._linear(self.params)

    def quadratic(self) -> Quadratic:
        raise TypeError(
            f"{self._name} gives no quadratic form. Fit the model within to all classes at once, "
            "and take that fit's."
        )

    def features(self, columns: tuple[Any, ...]) -> tuple[Any, ...]:
        return self._common([fit.features(columns) for fit in self._each_fit()])

    def coefficient_names(self, columns: tuple[Any, ...]) -> tuple[Any, ...]:
        return self._common([fit.coefficient_names(columns) for fit in self._each_fit()])

    def selects(self) -> bool:
        return self.model.model._fit_reader(None).selects()

    def selection(self, columns: tuple[Any, ...]) -> Selected:
        """A feature is selected if any of the fits uses it."""
        seen = np.asarray(self.params._absent) == 0
        sides = self.model._sides(len(seen))[:, seen]
        real = (sides < 0).any(axis=1) & (sides > 0).any(axis=1)  # the others are void
        each = [fit.selection(columns) for fit in compress(self._each_fit(), real)]
        features = self._common([one.features for one in each])
        return Selected(features, np.any([one.marks for one in each], axis=0))

    def _each_fit(self) -> list[FitReader]:
        sides, inner = self.model._sides(len(self.params._absent)), on_host(self.params.inner)
        fits = (jax.tree.map(itemgetter(fit), inner) for fit in range(len(sides)))
        return [self.model.model._fit_reader(fit) for fit in fits]

    def _common(self, names: list[tuple[Any, ...]]) -> tuple[Any, ...]:
        if len(set(names)) > 1:
            raise TypeError(f"The fits within this {self._name} see different features.")
        return names[0]

    def n_parameters(self) -> int:
        fits = len(self.model._sides(len(self.params._absent)))
        return fits * self.model.model._fit_reader(first_entry(self.params.inner)).n_parameters()


@Program
def _odds_against_the_rest(model: Model, params: OneVersusParams) -> Linear:
    """Each class's log odds, as its score."""
    linear = jax.vmap(lambda one: model._fit_reader(one).linear())(params.inner)
    absent = params._absent > 0
    linear = Linear(
        coef=jnp.where(absent[:, None], 0, linear.coef),
        intercept=jnp.where(absent, -jnp.inf, linear.intercept),
    )
    return linear if len(absent) > 2 else jax.tree.map(lambda two: (two[1] - two[0]) / 2, linear)


def _two_classes(data: Data, sides: Int[Array, " classes"]) -> Data:
    side = sides[data.y]
    return replace(
        data, y=(side > 0).astype(np.int32), weights=data.weights * (side != 0), n_classes=2
    )


def _seen(data: Data) -> Bool[Array, " classes"]:
    return class_totals(data) > 0


def _forfeits(sides: Array, seen: Bool[Array, "rows classes"]) -> Int[Array, "rows fits"]:
    """0 if both sides of a fit have training rows. Else 1 if the second has, and -1 if not."""
    first, second = (seen.astype(float) @ (sides == side).T.astype(float) > 0 for side in (-1, 1))
    return jnp.where(first & second, 0, jnp.where(second, 1, -1))


@Program
def _gather(model: _OneVersus, stacked: Outcome, data: Data, folds: Folds) -> Outcome:
    """One outcome from those of the two-class fits, which are stacked along the first axis."""
    fold_of_entry = folds.owners
    counted = jax.nn.one_hot(data.y, class_count(data), dtype=int) * (data.weights > 0)[:, None]
    held = jax.ops.segment_sum(counted[folds.rows], fold_of_entry, folds.count)
    seen = counted.sum(axis=0, keepdims=True) > held
    void = _forfeits(model._sides_of(data), seen).T != 0
    valid = model._accepts(data) & seen.any(axis=1)

    status = any_flag(jnp.where(void, 0, stacked.status), axis=0)
    status |= flag(~seen.all(axis=1), Status.MISSING_CLASS)
    bound = jnp.where(void[:, fold_of_entry], 0, stacked.error_bound)
    values = model._combined(stacked.values, bound, seen[fold_of_entry])
    params = None
    if stacked.params is not None:
        inner = jax.tree.map(lambda each: jnp.swapaxes(each, 0, 1), stacked.params)
        params = OneVersusParams(inner=inner, _absent=(~seen).astype(float))
    return Outcome(
        values=jnp.where(valid[fold_of_entry, None], values, jnp.nan),
        error_bound=jnp.where(valid[fold_of_entry], bound.max(axis=0), jnp.inf),
        status=jnp.where(valid, status, np.int32(Status.INVALID_INPUT)),
        params=params,
        route=stacked.route,
    )
