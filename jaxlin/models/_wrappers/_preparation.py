"""Wrappers that learn a map of the columns from the training rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxlin._data.data import Data
from jaxlin._data.status import Status
from jaxlin._engine.estimate import Estimate, nan_unless
from jaxlin._engine.folds import without
from jaxlin._engine.model import Model
from jaxlin._engine.refits import Refits
from jaxlin._engine.rule import Outcome, Rule, Task
from jaxlin._engine.wrapper import Wrapper
from jaxlin.optim._solver import Solver


@dataclass(frozen=True)
class Preparation(Wrapper):
    """Its `params` hold the map, which `_features` applies, and the `inner` parameters."""

    _likes_pairs = True  # each fold is a refit

    def _learn(self, data: Data) -> Any:
        """The params, with `inner` left `None`."""
        raise NotImplementedError

    def _features(self, params: Any, X: Any) -> Any:
        raise NotImplementedError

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

    def _log_posterior(self, data: Data) -> Callable[[Any], Float[Array, ""]]:
        def log_posterior(params: Any) -> Array:
            mapped = self._mapped(jax.lax.stop_gradient(params), data)  # no optimizer moves the map
            return self.model._log_posterior(mapped)(params.inner)

        return log_posterior

    def _log_jacobian(self, params: Any) -> Float[Array, ""]:
        return self.model._log_jacobian(params.inner)

    def _unwrapped(self, data: Data) -> tuple[Model, Data]:
        return self.model._unwrapped(self._mapped(self._learn(data), data))

    def _scores(self, params: Any, X: Any) -> Float[Array, "rows classes"]:
        return self.model._scores(params.inner, self._features(params, X))

    def _log_score(self, params: Any, data: Data) -> Float[Array, " rows"]:
        return self.model._log_score(params.inner, self._mapped(params, data))

    def _optimise(self, data: Data, solver: Solver) -> Estimate:
        params = self._learn(data)
        mapped = self._mapped(params, data)
        found, valid = self.model._estimate(mapped, solver), self.model._accepts(mapped)
        status = jnp.where(valid, found.status, np.int32(Status.INVALID_INPUT))
        return Estimate(replace(params, inner=nan_unless(valid, found.params)), status)

    def _fast_rule(self, task: Task, n_folds: int) -> Rule:
        return InTurn(task)

    def _doubts(self, params: Any) -> list[str]:
        return self.model._doubts(params.inner)

    def _evidence(self, params: Any, data: Data) -> Any:
        return self.model._evidence(params.inner, self._mapped(params, data))

    def _n_parameters(self, params: Any) -> int:
        return self.model._n_parameters(params.inner)


@dataclass(frozen=True)
class InTurn(Refits):
    """Refits one fold after another: each has its own columns, so a `vmap` would share nothing."""

    def block(self, members: Int[Array, "folds width"]) -> Outcome:
        return jax.lax.map(jax.checkpoint(self.single), members)

    def single(self, members: Int[Array, " width"]) -> Outcome:
        model = cast(Preparation, self.task.model)
        return self.given(model._learn(without(self.task.data, members)), members)

    def given(self, params: Any, members: Int[Array, " width"]) -> Outcome:
        """A fold whose map is known."""
        model = cast(Preparation, self.task.model)
        task = replace(self.task, model=model.model, data=model._mapped(params, self.task.data))
        outcome = Refits(task).single(members)
        outcome = outcome.unless_invalid(task.model._accepts(without(task.data, members)))
        kept = replace(params, inner=outcome.params) if task.keep_params else None
        return replace(outcome, params=kept)
