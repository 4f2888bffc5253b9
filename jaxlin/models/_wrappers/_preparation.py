"""Wrappers that learn a map of the columns from the training rows."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxlin._data.data import Data
from jaxlin._data.features import Takes
from jaxlin._data.status import Status, flag
from jaxlin._engine.estimate import Estimate, estimate, nan_unless
from jaxlin._engine.folds import without
from jaxlin._engine.model import Model
from jaxlin._engine.posterior import OfParams, Posterior
from jaxlin._engine.refits import Refits
from jaxlin._engine.rule import Outcome, Rule, Task
from jaxlin._engine.traits import Traits
from jaxlin._engine.wrapper import Wrapper, WrapperPosterior, WrapperReader
from jaxlin._run.program import Program
from jaxlin.optim._solver import Solver


@dataclass(frozen=True)
class Preparation(Wrapper):
    """Its `params` hold the map, which `_features` applies, and the `inner` parameters."""

    @property
    def _traits(self) -> Traits:
        return replace(super()._traits, takes=self._takes, likes_pairs=True)  # each fold is a refit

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

    def init(self, data: Data) -> Any:
        params = self._learn(data)
        return replace(params, inner=self.model.init(self._mapped(params, data)))

    def log_likelihood(self, params: Any, data: Data) -> Float[Array, " rows"]:
        return self.model.log_likelihood(params.inner, self._mapped(params, data))

    def log_prior(self, params: Any, data: Data) -> Float[Array, ""]:
        return self.model.log_prior(params.inner, self._mapped(params, data))

    def log_proba(self, params: Any, X: Any) -> Float[Array, "rows classes"]:
        return self.model.log_proba(params.inner, self._features(params, X))

    def _mapped(self, params: Any, data: Data) -> Data:
        return replace(data, X=self._features(params, data.X))

    def _handed_on(
        self, data: Data, columns: tuple[Any, ...]
    ) -> tuple[Model, Data, tuple[Any, ...]]:
        params, X = _learn_and_map(self, data)
        names = cast(WrapperReader, self._fit_reader(params)).passed_on(columns)
        return self.model, replace(data, X=X), names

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
        found, valid = estimate(self.model, mapped, solver), self.model._accepts(mapped)
        status = found.status | self._faults_of_map(params)
        status = jnp.where(valid, status, np.int32(Status.INVALID_INPUT))
        return Estimate(replace(params, inner=nan_unless(valid, found.params)), status)

    def _fast_rule(self, task: Task, n_folds: int) -> Rule:
        return InTurn(task)

    def _hold_out_alone(self, task: Task, members: Int[Array, " width"]) -> Outcome:
        return InTurn(task).single(members)


@Program
def _learn_and_map(model: Preparation, data: Data) -> tuple[Any, Any]:
    return (params := model._learn(data)), model._features(params, data.X)


class _MappedPosterior(WrapperPosterior):
    def log_density(self, data: Data) -> OfParams:
        def log_density(params: Any) -> Array:
            fixed = jax.lax.stop_gradient(params)  # no optimizer moves the map
            return self.inner.log_density(self.model._mapped(fixed, data))(params.inner)

        return log_density

    def log_jacobian(self, params: Any) -> Float[Array, ""]:
        return self.inner.log_jacobian(params.inner)

    def unwrapped(self, data: Data) -> tuple[Model, Data]:
        return self.inner.unwrapped(self.model._mapped(self.model._learn(data), data))


class MappedReader(WrapperReader):
    def means(self, data: Data) -> Float[Array, "rows ..."]:
        return self.inner.means(self.model._mapped(self.params, data))

    def spreads(self, data: Data) -> Float[Array, " rows"]:
        return self.inner.spreads(self.model._mapped(self.params, data))

    def evidence(self, data: Data, *, jackknife: bool) -> Any:
        return self.inner.evidence(self.model._mapped(self.params, data), jackknife=jackknife)


@dataclass(frozen=True)
class InTurn(Refits):
    """Refits one fold after another: each has its own columns, so a `vmap` would share nothing."""

    in_turn = True

    def block(self, members: Int[Array, "folds width"]) -> Outcome:
        return jax.lax.map(jax.checkpoint(self.single), members)

    def single(self, members: Int[Array, " width"]) -> Outcome:
        model = cast(Preparation, self.task.model)
        return self.given(model._learn(without(self.task.data, members)), members)

    def given(self, params: Any, members: Int[Array, " width"]) -> Outcome:
        """A fold whose map is known."""
        model = cast(Preparation, self.task.model)
        task = replace(self.task, model=model.model, data=model._mapped(params, self.task.data))
        outcome, faults = task.model._hold_out_alone(task, members), model._faults_of_map(params)
        bound = jnp.where(faults == 0, outcome.error_bound, jnp.inf)
        outcome = replace(outcome, status=outcome.status | faults, error_bound=bound)
        outcome = outcome.unless_invalid(task.model._accepts(without(task.data, members)))
        kept = replace(params, inner=outcome.params) if task.keep_params else None
        return replace(outcome, params=kept)


def with_own_values(task: Task, block: Outcome, members: Int[Array, "folds width"]) -> Outcome:
    """A `block` from the rule of the task's model, in the form that `InTurn` gives."""
    return jax.vmap(partial(task.model._fold_with_own_values, task))(block, members)
