"""Wrappers that learn a map of the columns from the training rows."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxlin._data.data import Data
from jaxlin._data.features import Takes
from jaxlin._data.lineage import with_selection
from jaxlin._data.status import Status, flag
from jaxlin._engine.design import Design, FoldColumns, Gaps, Step, learned_by_each, on_all_rows
from jaxlin._engine.estimate import Estimate, estimate, nan_unless
from jaxlin._engine.fit_reader import FitReader
from jaxlin._engine.folds import Folds, without
from jaxlin._engine.model import Model
from jaxlin._engine.posterior import OfParams, Posterior
from jaxlin._engine.progress import Progress
from jaxlin._engine.task import Outcome, Task
from jaxlin._engine.traits import Traits
from jaxlin._engine.wrapper import Wrapper, WrapperPosterior, WrapperReader
from jaxlin._run.program import Program
from jaxlin._run.tracing import on_host
from jaxlin.optim._solver import Solver


@dataclass(frozen=True)
class Preparation(Wrapper):
    """A wrapper whose `params` hold a map of the columns, and the `inner` parameters.

    To hold rows out, it only adds a step to the task's `Design`.
    """

    @property
    def _traits(self) -> Traits:
        return replace(super()._traits, takes=self._takes, likes_pairs=True)

    @property
    def _takes(self) -> Takes:
        raise NotImplementedError

    def _learn(self, data: Data) -> Any:
        """The params, with `inner` left `None`."""
        raise NotImplementedError

    def _features(self, params: Any, X: Any) -> Any:
        raise NotImplementedError

    def _faults_of_map(self, params: Any) -> Int[Array, ""]:
        """Flags, if the training rows can leave the map undetermined."""
        return flag(False, Status.OK)

    def _selected(self, params: Any) -> Int[Array, " k"] | None:
        """The columns that the map keeps, if a setting of the model within must follow them."""
        return None

    def _within(self, params: Any) -> Model:
        """The model within, for the features that these `params` make."""
        selected = self._selected(params)
        return self.model if selected is None else with_selection(self.model, selected)

    def init(self, data: Data) -> Any:
        params = self._learn(data)
        return replace(params, inner=self.model.init(self._mapped(params, data)))

    def log_likelihood(self, params: Any, data: Data) -> Float[Array, " rows"]:
        return self.model.log_likelihood(params.inner, self._mapped(params, data))

    def log_prior(self, params: Any, data: Data) -> Float[Array, ""]:
        return self._within(params).log_prior(params.inner, self._mapped(params, data))

    def log_proba(self, params: Any, X: Any) -> Float[Array, "rows classes"]:
        return self.model.log_proba(params.inner, self._features(params, X))

    def _mapped(self, params: Any, data: Data) -> Data:
        return replace(data, X=self._features(params, data.X))

    @property
    def _optimizer_view(self) -> Posterior:
        return _MappedPosterior(self)

    def _row_values(self, params: Any, data: Data) -> Any:
        return self.model._row_values(params.inner, self._mapped(params, data))

    def _optimise(self, data: Data, solver: Solver) -> Estimate:
        params = self._learn(data)
        mapped = self._mapped(params, data)
        if solver.init is not None:
            solver = replace(solver, init=solver.init.inner)
        found, valid = estimate(self._within(params), mapped, solver), self.model._accepts(mapped)
        status = found.status | self._faults_of_map(params)
        status = jnp.where(valid, status, np.int32(Status.INVALID_INPUT))
        return Estimate(replace(params, inner=nan_unless(valid, found.params)), status)

    def _hold_out(self, task: Task, folds: Folds, progress: Progress) -> Outcome:
        if task.plain:
            return super()._hold_out(task, folds, progress)
        return self._hand_on(task, folds, progress, *self._design(task))

    def _design(self, task: Task) -> tuple[Any, Design]:
        """The features that all rows give, and the design that makes each fold's own."""
        step = Learning(self, task.data)
        return on_all_rows(step, task.data.X), extended(task, step)

    def _hand_on(
        self,
        task: Task,
        folds: Folds,
        progress: Progress,
        features: Any,
        design: Design,
        *,
        shared: bool = False,
    ) -> Outcome:
        """Hold out by the model within. With `shared`, every fold has those same `features`."""
        data = replace(task.data, X=features)
        inner = replace(task, model=self.model, data=data, design=None if shared else design)
        found = self.model._hold_out(inner, folds, progress)
        if task.keep_params:
            maps = on_host(learned_by_each(design, folds))
            found = replace(found, params=replace(maps, inner=found.params))
        return _unless_refused(self, task.data, found) if task.traced else found


@dataclass(frozen=True)
class Learning(Step):
    """The wrapper learns its map from the fold's training rows. `data` gives their `y`."""

    model: Preparation
    data: Data

    def __call__(self, X: Any, members: Int[Array, " width"]) -> FoldColumns:
        params = self.learn(without(replace(self.data, X=X), members), members)
        return FoldColumns(
            self.model._features(params, X),
            self.model._faults_of_map(params),
            params,
            self.model._selected(params),
        )

    def learn(self, training: Data, members: Int[Array, " width"]) -> Any:
        return self.model._learn(training)


def extended(task: Task, step: Step, gaps: Gaps | None = None) -> Design:
    return (task.design or Design(task.data.X)).then(step, gaps)


@Program
def _unless_refused(model: Preparation, data: Data, found: Outcome) -> Outcome:
    """The model within cannot tell whether the traced rows before this step were valid."""
    return found.unless_invalid(model._accepts(data))


@Program
def _learn_and_map(model: Preparation, data: Data) -> tuple[Any, Any]:
    return (params := model._learn(data)), model._features(params, data.X)


class _MappedPosterior(WrapperPosterior):
    def log_density(self, data: Data) -> OfParams:
        def log_density(params: Any) -> Array:
            fixed = jax.lax.stop_gradient(params)  # no optimizer moves the map
            inner = self.model._within(fixed)._optimizer_view
            return inner.log_density(self.model._mapped(fixed, data))(params.inner)

        return log_density

    def log_jacobian(self, params: Any) -> Float[Array, ""]:
        return self.inner.log_jacobian(params.inner)

    def unwrapped(self, data: Data) -> tuple[Model, Data]:
        inner = self.model._within(params := self.model._learn(data))._optimizer_view
        return inner.unwrapped(self.model._mapped(params, data))

    def innermost(self, data: Data, columns: tuple[Any, ...]) -> tuple[Model, Data, Any]:
        params, X = _learn_and_map(self.model, data)
        names = self.model._fit_reader(params).passed_on(columns)
        return self.model._within(params)._optimizer_view.innermost(replace(data, X=X), names)


class MappedReader(WrapperReader):
    @property
    def inner(self) -> FitReader:
        return self.model._within(self.params)._fit_reader(self.params.inner)

    def means(self, data: Data) -> Float[Array, "rows ..."]:
        return self.inner.means(self.model._mapped(self.params, data))

    def spreads(self, data: Data) -> Float[Array, " rows"]:
        return self.inner.spreads(self.model._mapped(self.params, data))

    def model_matrix(self, X: Any) -> Float[Array, "rows features"]:
        return self.inner.model_matrix(self.model._features(self.params, X))

    def evidence(self, data: Data, *, jackknife: bool) -> Any:
        return self.inner.evidence(self.model._mapped(self.params, data), jackknife=jackknife)
