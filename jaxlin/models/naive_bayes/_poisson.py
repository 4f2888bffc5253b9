"""Naive Bayes for independent counts."""

from dataclasses import dataclass
from typing import Any, Self

import jax.numpy as jnp
from jax.scipy.special import gammaln
from jaxtyping import Array, Bool, Float

from jaxlin._data.data import Data, class_count, class_totals
from jaxlin._data.entry import follows_values
from jaxlin._data.features import Takes
from jaxlin._data.inputs import Table
from jaxlin._data.masses import times_log
from jaxlin._data.matrix import Matrix, entries, row_sums
from jaxlin._data.names import Names
from jaxlin._data.sparse import Sparse
from jaxlin._engine.task import Task
from jaxlin._run.program import Program
from jaxlin.linear import Linear
from jaxlin.models import _counts
from jaxlin.models._counts import Tally, class_sums
from jaxlin.models._generative import Classes
from jaxlin.models._means import nonzero
from jaxlin.models._shortcut import Lookup
from jaxlin.models.naive_bayes._family import Counting, without_gaps
from jaxlin.models.poisson._gamma import Gamma, check_prior


@dataclass(frozen=True, eq=False, kw_only=True)
class PoissonNBParams(Classes):
    """`log_rate` has shape `(classes, features)`."""

    log_rate: Any

    @property
    @follows_values
    @Program
    def rate(self) -> Float[Array, "classes features"]:
        """Each feature's mean count in each class."""
        return jnp.exp(self.log_rate)

    @property
    def _n_features(self) -> int:
        return self.log_rate.shape[-1]

    @property
    def _n_free(self) -> int:
        return self.log_rate.size

    def _log_densities(self, X: Matrix) -> Array:
        return self._contrasts(X) - row_sums(X, gammaln(entries(without_gaps(X)) + 1))[:, None]

    def _contrasts(self, X: Matrix) -> Array:
        rates = self.rate.sum(axis=1, keepdims=True) if isinstance(X, Sparse) else self.rate
        return without_gaps(X) @ self.log_rate.T - _observed(X) @ rates.T

    def _as_linear(self) -> Linear:
        return Linear(coef=self.log_rate, intercept=-self.rate.sum(axis=1))


@dataclass(frozen=True, kw_only=True)
class PoissonNB(Counting):
    r"""A Poisson rate for each class and feature, at its posterior mean. Sparse data stays sparse.

    $$\lambda_{kj} = (n_{kj} + \mathrm{shape}) \big/ (n_k + \mathrm{rate})$$

    Attributes:
        prior: The `Gamma` prior of every rate.
        class_prior: Fixed probabilities, in the order of the classes, in place of estimated ones.
        class_alpha: Added to each class's weight, where its probability is estimated.

    Examples:
        >>> import jaxlin as jl
        >>> rate = jl.fit(PoissonNB(), [0, 2, 6, 8], [0, 0, 1, 1]).params.rate
        >>> [round(each, 6) for each in rate[:, 0].tolist()]
        [1.0, 5.0]
    """

    prior: Gamma = Gamma(shape=1.0, rate=1.0)

    _takes = Takes(sparse=True, fractions=False)
    _singular_advice = "a class has no count of some feature. Give the prior a `rate` above 0"

    def _start(self, data: Data) -> PoissonNBParams:
        return PoissonNBParams(log_rate=jnp.zeros((class_count(data), data.X.shape[1])))

    def _densities(self, data: Data) -> PoissonNBParams:
        events = class_sums(without_gaps(data.X), data) + self.prior.shape
        time = class_sums(_observed(data.X), data) + self._prior_time(data)
        return PoissonNBParams(log_rate=jnp.log(events / jnp.where(time > 0, time, jnp.nan)))

    def _prior_time(self, data: Data) -> Float[Array, "classes 1"]:
        """A class without rows gets some in any case, to stay finite."""
        seen = class_totals(data)[:, None] > 0
        return jnp.where(seen, self.prior.rate, nonzero(self.prior.rate))

    def _log_density_prior(self, params: PoissonNBParams, data: Data) -> Array:
        """The density of the log rates, whose mode is at the mean of the rates."""
        return jnp.sum(self.prior.shape * params.log_rate - self._prior_time(data) * params.rate)

    def _downdate(self, task: Task) -> Lookup:
        data, shape = task.data, self.prior.shape
        X, observed = without_gaps(data.X), _observed(data.X)
        # The columns of sparse data share their exposure, so their sum can stand for them.
        pooled = row_sums(X, entries(X))[:, None] if isinstance(X, Sparse) else X
        pooled_shape = shape * (X.shape[1] / pooled.shape[1])
        tallies = [Tally.of(M, data) for M in (X, pooled, observed)]

        def held_out(k: Array | None) -> Array:
            events, pooled_events, time = (tally.remaining(k) for tally in tallies)
            time = jnp.where(observed > 0, time + self.prior.rate, 1)
            unknown, time = jnp.any(time == 0, axis=1), nonzero(time)
            expected = pooled * jnp.log(time) + observed * (pooled_events + pooled_shape) / time
            values = row_sums(X, times_log(entries(X), events + shape)) - jnp.sum(expected, axis=1)
            return jnp.where(unknown, jnp.nan, values)

        return Lookup(
            _counts.by_class(held_out, lambda: self._densities(data)._contrasts(data.X), data)
        )

    def _checked(self, table: Table) -> Self:
        check_prior(self.prior)
        return super()._checked(table)

    def _is_valid(self) -> Bool[Array, ""]:
        return super()._is_valid() & self.prior._is_valid()

    def _check_rows(self, X: Any, columns: Names) -> None:
        _counts.refuse_other_than_counts(X, columns)

    def _is_known(self, X: Matrix) -> Bool[Array, " rows"]:
        return _counts.rows_without(X, _counts.is_no_count)


def _observed(X: Matrix) -> Float[Array, "rows features"]:
    """Sparse data has no gaps, so one column stands for all."""
    return jnp.ones((X.shape[0], 1)) if isinstance(X, Sparse) else (~jnp.isnan(X)).astype(float)
