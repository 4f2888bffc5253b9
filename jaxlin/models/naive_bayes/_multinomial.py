"""Naive Bayes for bags of words."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxlin._data.data import Data, class_count
from jaxlin._data.entry import follows_values
from jaxlin._data.features import Takes, refuse_entries
from jaxlin._data.masses import times_log
from jaxlin._data.matrix import Matrix, entries, row_sums
from jaxlin._data.names import Names
from jaxlin._engine.task import Task
from jaxlin._run.program import Program
from jaxlin.linear import Linear
from jaxlin.models._counts import Tally, by_class, class_sums, rows_without
from jaxlin.models._generative import Classes, sum_of_finite
from jaxlin.models._shortcut import Lookup
from jaxlin.models.naive_bayes._family import Smoothed, dot_logs, without_gaps


@dataclass(frozen=True, eq=False, kw_only=True)
class MultinomialParams(Classes):
    """`logits` has shape `(classes, features)`."""

    logits: Any

    @property
    @follows_values
    @Program
    def probability(self) -> Float[Array, "classes features"]:
        """Each word's probability in each class."""
        return jax.nn.softmax(self.logits)

    @property
    def _n_features(self) -> int:
        return self.logits.shape[-1]

    @property
    def _n_free(self) -> int:
        return self.logits.size - len(self.logits)

    def _log_densities(self, X: Matrix) -> Array:
        return dot_logs(without_gaps(X), jax.nn.log_softmax(self.logits))

    def _as_linear(self) -> Linear:
        return Linear(coef=jax.nn.log_softmax(self.logits), intercept=jnp.zeros(len(self.logits)))


@dataclass(frozen=True, kw_only=True)
class MultinomialNB(Smoothed):
    r"""Each class draws a row's words from its own distribution. Sparse data stays sparse.

    $$\theta_{kj} = (n_{kj} + \alpha) \big/ (n_k + \alpha d)$$

    Counts may be fractional, as tf-idf is.

    Attributes:
        alpha: Added to each word's count in each class.
        class_prior: Fixed probabilities, in the order of the classes, in place of estimated ones.
        class_alpha: Added to each class's weight, where its probability is estimated.

    Examples:
        >>> import jaxlin as jl
        >>> fitted = jl.fit(MultinomialNB(alpha=0), [[3, 0], [1, 1]], [0, 1])
        >>> [round(p, 6) for p in fitted.proba([[2, 0]])[0].tolist()]
        [0.8, 0.2]
    """

    _takes = Takes(sparse=True)

    def _start(self, data: Data) -> MultinomialParams:
        return MultinomialParams(logits=jnp.zeros((class_count(data), data.X.shape[1])))

    def _densities(self, data: Data) -> MultinomialParams:
        counts = class_sums(without_gaps(data.X), data) + self._smoothing(data)
        return MultinomialParams(logits=jnp.log(counts / jnp.sum(counts, axis=1, keepdims=True)))

    def _log_density_prior(self, params: MultinomialParams, data: Data) -> Array:
        return self._dirichlet(jax.nn.log_softmax(params.logits))

    def _log_density_jacobian(self, params: MultinomialParams) -> Array:
        return sum_of_finite(jax.nn.log_softmax(params.logits))

    def _downdate(self, task: Task) -> Lookup:
        data = task.data
        X = without_gaps(data.X)
        lengths = row_sums(X, entries(X))
        words, all_words = Tally.of(X, data), Tally.of(lengths[:, None], data)

        def held_out(k: Array | None) -> Array:
            each = row_sums(X, times_log(entries(X), words.remaining(k) + self.alpha))
            total = all_words.remaining(k)[:, 0] + self.alpha * X.shape[1]
            return each - lengths * jnp.log(total)

        return Lookup(by_class(held_out, lambda: dot_logs(X, self._densities(data).logits), data))

    def _check_rows(self, X: Any, columns: Names) -> None:
        remedy = "MultinomialNB takes counts, 0 or more. For other numbers, use GaussianNB."
        refuse_entries(X, columns, _is_negative, remedy)

    def _is_known(self, X: Matrix) -> Bool[Array, " rows"]:
        return rows_without(X, _is_negative)


def _is_negative(values: Any) -> Any:
    return values < 0
