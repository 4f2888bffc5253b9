"""What the models with a closed-form estimate have in common."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxlin._data.data import Data
from jaxlin._data.features import Takes
from jaxlin._data.inputs import Table
from jaxlin._data.status import Status, flag
from jaxlin._engine.estimate import Estimate, loss, nan_unless, run_optimizer
from jaxlin._engine.fit_reader import FitReader
from jaxlin._engine.folds import Folds
from jaxlin._engine.model import Model
from jaxlin._engine.posterior import OfParams, Posterior
from jaxlin._engine.stage import Plan
from jaxlin._engine.task import Task
from jaxlin._engine.traits import Traits, customises
from jaxlin._run.tracing import surely
from jaxlin.models._shortcut import Downdate, plan_downdates
from jaxlin.optim._implicit import implicit
from jaxlin.optim._solver import Solver


@dataclass(frozen=True)
class ClosedForm(Model):
    """A model whose `params` are unconstrained, so that an optimizer can find them as well.

    `init` leaves `None` in the fields that are no free parameters.
    """

    _singular_advice: ClassVar[str | None] = None

    @property
    def _takes(self) -> Takes:
        return Takes()

    def _closed_form(self, data: Data) -> Any:
        """The estimate, with NaN where the training rows do not determine it."""
        raise NotImplementedError

    def _downdate(self, task: Task) -> Downdate:
        raise NotImplementedError

    def _can_downdate(self, task: Task) -> bool:
        return not task.keep_params

    def _held_out(
        self, log_densities: Float[Array, "rows classes"], totals: Float[Array, " classes"]
    ) -> Float[Array, "rows ..."]:
        """A fold's values, from its densities and its classes' weights."""
        return log_densities[:, 0]

    @property
    def _shrinkage(self) -> Any:
        """Above 0, it takes the estimate away from the maximum."""
        return getattr(self, "shrinkage", 0.0)

    def _log_jacobian(self, params: Any) -> Float[Array, ""]:
        """As in `Posterior`."""
        raise NotImplementedError

    def _n_parameters(self, params: Any) -> int:
        raise NotImplementedError

    @property
    def _traits(self) -> Traits:
        exact = not customises(self, "log_likelihood", "log_prior", "fit")
        advice = self._singular_advice
        return replace(
            super()._traits, takes=self._takes, closed_form=exact, singular_advice=advice
        )

    def _checked(self, table: Table) -> Self:
        for name, allowed in self._ranges.items():
            allowed.check_scalar(name, getattr(self, name))
        return self

    def _accepts(self, data: Data) -> Bool[Array, ""]:
        return super()._accepts(data) & self._is_valid()

    def _is_valid(self) -> Bool[Array, ""]:
        """What `_checked` would say of traced settings."""
        held = [allowed.holds(getattr(self, name)) for name, allowed in self._ranges.items()]
        return jnp.all(jnp.array(held))

    def _check_optimizer(self) -> None:
        if surely(bool, self._shrinkage):
            raise ValueError(
                "With shrinkage, the estimate is not the maximum of log_posterior, so an optimizer "
                "would find another. Leave out the optimizer, or set shrinkage=0."
            )

    @property
    def _optimizer_view(self) -> Posterior:
        return _CompletedPosterior(self)

    def _fit_reader(self, params: Any) -> FitReader:
        return ClosedFormReader(self, params)

    def _optimise(self, data: Data, solver: Solver) -> Estimate:
        closed = self._closed_form(data)
        unknown = jnp.any(jnp.stack([jnp.isnan(leaf).any() for leaf in jax.tree.leaves(closed)]))
        singular = flag(unknown, Status.SINGULAR)
        if solver.optimizer is None and not customises(self, "log_likelihood", "log_prior"):
            return Estimate(closed, singular)
        found = run_optimizer(self, data, solver)
        params = _completed(implicit(loss, found.params, (self, data)), closed)
        status, valid = jnp.where(unknown, singular, found.status), self._shrinkage == 0
        return Estimate(
            nan_unless(valid, params), jnp.where(valid, status, np.int32(Status.INVALID_INPUT))
        )

    def _plan(self, task: Task, folds: Folds) -> Plan:
        own = self._traits.closed_form and not customises(self, "log_proba")
        if own and task.design is None and self._can_downdate(task):
            return plan_downdates(task)
        return super()._plan(task, folds)


class _CompletedPosterior(Posterior):
    def objective(self, data: Data) -> OfParams:
        objective, closed = super().objective(data), self.model._closed_form(data)
        return lambda params, *batch: objective(_completed(params, closed), *batch)

    def log_jacobian(self, params: Any) -> Float[Array, ""]:
        return self.model._log_jacobian(params)

    def check_optimizer(self) -> None:
        self.model._check_optimizer()


class ClosedFormReader(FitReader):
    def n_parameters(self) -> int:
        return self.model._n_parameters(self.params)


def _completed(params: Any, closed: Any) -> Any:
    """`params`, with what no optimizer finds: fields that are not free, and logarithms of 0."""

    def complete(free: Any, known: Any) -> Any:
        if free is None:
            return known
        return jnp.where(jnp.isfinite(known), free, jax.lax.stop_gradient(known))

    return jax.tree.map(complete, params, closed, is_leaf=lambda leaf: leaf is None)
