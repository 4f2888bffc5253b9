"""The `Poisson` model."""

from dataclasses import dataclass
from typing import Any, Self

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxlin._data.data import Data, labelled
from jaxlin._data.entry import follows_values
from jaxlin._data.inputs import Table
from jaxlin._data.names import Names
from jaxlin._data.record import Record
from jaxlin._engine.task import Task
from jaxlin._run.program import Program
from jaxlin.models._checks import refuse_labels
from jaxlin.models._closed_form import ClosedForm
from jaxlin.models._counts import Tally, holds_out_groups, is_no_count, refuse_other_than_counts
from jaxlin.models._shortcut import Lookup
from jaxlin.models.poisson._formulas import log_likelihood, log_predictive
from jaxlin.models.poisson._gamma import Gamma, check_prior


@dataclass(frozen=True, eq=False, kw_only=True)
class PoissonParams(Record):
    """A rate, and its `posterior` if the model has a prior."""

    log_rate: Any
    posterior: Gamma | None = None

    @property
    @follows_values
    @Program
    def rate(self) -> Float[Array, ""]:
        """The maximum-likelihood estimate, or the MAP estimate under a prior."""
        return jnp.exp(self.log_rate)


@dataclass(frozen=True, kw_only=True)
class Poisson(ClosedForm):
    """A density model of one column of counts. It takes no `y`.

    Attributes:
        prior: A `Gamma`. With one, a held-out count is scored by the posterior predictive; without,
            at the maximum-likelihood rate.

    Examples:
        >>> import jaxlin as jl
        >>> round(float(jl.fit(Poisson(prior=Gamma(shape=2, rate=1)), [3, 5, 4]).params.rate), 6)
        3.25
    """

    prior: Gamma | None = None

    def init(self, data: Data) -> PoissonParams:
        return PoissonParams(log_rate=jnp.zeros(()))

    def log_likelihood(self, params: PoissonParams, data: Data) -> Float[Array, " rows"]:
        return log_likelihood(params.rate, data.X[:, 0])

    def log_prior(self, params: PoissonParams, data: Data) -> Float[Array, ""]:
        if self.prior is None:
            return jnp.zeros(())
        log_rate = jnp.where(params.log_rate == -jnp.inf, 0, params.log_rate)
        return (self.prior.shape - 1) * log_rate - self.prior.rate * params.rate

    def _log_jacobian(self, params: PoissonParams) -> Float[Array, ""]:
        return jnp.asarray(params.log_rate, float)

    def _closed_form(self, data: Data) -> PoissonParams:
        return self._from_totals(data.weights @ data.X[:, 0], jnp.sum(data.weights))

    def _from_totals(self, events: Array, time: Array) -> PoissonParams:
        if self.prior is None:
            return PoissonParams(log_rate=_log(events / time))
        shape, rate = self.prior._arrays()
        after = Gamma(shape=shape + events, rate=rate + time)
        return PoissonParams(log_rate=_log(after.mode), posterior=after)

    def _row_values(self, params: PoissonParams, data: Data) -> Float[Array, " rows"]:
        if params.posterior is None or not self._traits.closed_form:
            return self.log_likelihood(params, data)
        return log_predictive(params.posterior, data.X[:, 0])

    def _can_downdate(self, task: Task) -> bool:
        return super()._can_downdate(task) and holds_out_groups(task)

    def _downdate(self, task: Task) -> Lookup:
        data = labelled(task.data)
        events, time = Tally.of(jnp.hstack([data.X, jnp.ones_like(data.X)]), data).remaining(None).T
        return Lookup(self._row_values(self._from_totals(events, time), data)[:, None])

    def _checked(self, table: Table) -> Self:
        refuse_labels(self, table)
        if self.prior is not None:
            check_prior(self.prior)
        if (columns := table.data.X.shape[1]) != 1:
            raise ValueError(
                f"Poisson takes one column of counts, but X has {columns}. For counts with an "
                "exposure, use the functions of jaxlin.models.poisson."
            )
        return self

    def _check_rows(self, X: Any, columns: Names) -> None:
        refuse_other_than_counts(X, columns)

    def _accepts(self, data: Data) -> Bool[Array, ""]:
        proper = self.prior is None or self.prior._is_valid()
        return super()._accepts(data) & proper & ~jnp.any(is_no_count(data.X))

    def _n_parameters(self, params: PoissonParams) -> int:
        return 1


def _log(rate: Array) -> Array:
    """Its derivative at 0 is 0, where a NaN would spoil that of the posterior too."""
    return jnp.where(rate == 0, -jnp.inf, jnp.log(jnp.where(rate == 0, 1, rate)))
