"""Naive Bayes for features that are present or absent."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxlin._data.data import Data, class_count
from jaxlin._data.entry import follows_values
from jaxlin._data.features import Takes
from jaxlin._data.matrix import Matrix, map_entries, row_sums
from jaxlin._data.sparse import Sparse
from jaxlin._engine.task import Task
from jaxlin._run.program import Program
from jaxlin.linear import Linear
from jaxlin.models._counts import Tally, by_class, class_sums
from jaxlin.models._generative import Classes, sum_of_finite
from jaxlin.models._shortcut import Lookup
from jaxlin.models.naive_bayes._absences import Absences, sum_over_absent
from jaxlin.models.naive_bayes._family import Smoothed, dot_logs


@dataclass(frozen=True, eq=False, kw_only=True)
class BernoulliParams(Classes):
    """`logits` has shape `(classes, features)`."""

    logits: Any

    @property
    @follows_values
    @Program
    def probability(self) -> Float[Array, "classes features"]:
        """The probability that each feature is present in each class."""
        return jax.nn.sigmoid(self.logits)

    @property
    def _n_features(self) -> int:
        return self.logits.shape[-1]

    @property
    def _n_free(self) -> int:
        return self.logits.size

    @property
    def _logs(self) -> tuple[Array, Array]:
        """The log probabilities of presence, and of absence."""
        return jax.nn.log_sigmoid(self.logits), jax.nn.log_sigmoid(-self.logits)

    def _log_densities(self, X: Matrix) -> Array:
        (if_present, if_absent), present = self._logs, _present(X)
        if not isinstance(present, Sparse):
            return dot_logs(present, if_present) + dot_logs(_absent(X), if_absent)
        return dot_logs(present, if_present) + sum_over_absent(present, if_absent)

    def _as_linear(self) -> Linear:
        return Linear(coef=self.logits, intercept=self._logs[1].sum(axis=1))


@dataclass(frozen=True, kw_only=True)
class BernoulliNB(Smoothed):
    r"""Each feature is present, if above 0, or absent. A missing cell of dense data is skipped.

    $$\theta_{kj} = (n_{kj} + \alpha) \big/ (n_k + 2 \alpha)$$

    On sparse rows, `loo` makes a pass over the columns for each distinct value in `weights`, and
    refits each fold if there are groups.

    Attributes:
        alpha: Added to the counts of both presence and absence.
        class_prior: Fixed probabilities, in the order of the classes, in place of estimated ones.
        class_alpha: Added to each class's weight, where its probability is estimated.

    Examples:
        >>> import jaxlin as jl
        >>> fitted = jl.fit(BernoulliNB(), [True, True, False, True], [0, 0, 1, 1])
        >>> [round(p, 6) for p in fitted.proba([True])[0].tolist()]
        [0.6, 0.4]
    """

    _takes = Takes(sparse=True, missing=True)

    def _start(self, data: Data) -> BernoulliParams:
        return BernoulliParams(logits=jnp.zeros((class_count(data), data.X.shape[1])))

    def _densities(self, data: Data) -> BernoulliParams:
        present, alpha = _present(data.X), self._smoothing(data)
        if isinstance(present, Sparse):
            absent = Absences.of(present, data).without(jnp.zeros(()), ...)
        else:
            absent = class_sums(_absent(data.X), data)
        return BernoulliParams(
            logits=jnp.log(class_sums(present, data) + alpha) - jnp.log(absent + alpha)
        )

    def _log_density_prior(self, params: BernoulliParams, data: Data) -> Array:
        return self._dirichlet(jnp.stack(params._logs))

    def _can_downdate(self, task: Task) -> bool:
        sparse_groups = isinstance(task.data.X, Sparse) and task.data.groups is not None
        return super()._can_downdate(task) and not sparse_groups

    def _log_density_jacobian(self, params: BernoulliParams) -> Array:
        return sum_of_finite(jnp.stack(params._logs))

    def _downdate(self, task: Task) -> Lookup:
        data = task.data
        held_out = self._sparse_rows(data) if isinstance(data.X, Sparse) else self._dense_rows(data)
        return Lookup(by_class(held_out, lambda: self._densities(data)._contrasts(data.X), data))

    def _dense_rows(self, data: Data) -> Any:
        outcomes = jnp.hstack([_present(data.X), _absent(data.X)])
        tally = Tally.of(outcomes, data)

        def held_out(k: Array | None) -> Array:
            counts = tally.remaining(k) + self.alpha
            others = jnp.roll(counts, data.X.shape[1], axis=1)
            return jnp.sum(_log_shares(outcomes, counts, others), axis=1)

        return held_out

    def _sparse_rows(self, data: Data) -> Any:
        present = _present(data.X)
        absences = Absences.of(present, data)
        matches = Tally.of(present, data).remaining(None) + self.alpha
        others = absences.without(jnp.zeros(()), (data.y[present.rows], present.columns))
        own = row_sums(present, _log_shares(present.values, matches, others + self.alpha))
        return lambda _: own + absences.held_out(present, data, self.alpha)


def _log_shares(outcomes: Array, counts: Array, others: Array) -> Array:
    """Most shares are near 1. As differences of logarithms, a vocabulary's would lose digits."""
    return jnp.where(outcomes > 0, -jnp.log1p(others / jnp.where(outcomes > 0, counts, 1)), 0)


def _present(X: Matrix) -> Any:
    return map_entries(X, lambda x: (x > 0).astype(float))


def _absent(X: Any) -> Array:
    return (X <= 0).astype(float)
