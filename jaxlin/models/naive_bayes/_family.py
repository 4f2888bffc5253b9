"""What the families of naive Bayes have in common."""

from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxlin._data.data import Data, class_totals
from jaxlin._data.matrix import Matrix, map_entries
from jaxlin._data.ranges import NOT_NEGATIVE, Range
from jaxlin._data.sparse import Sparse
from jaxlin._engine.task import Task
from jaxlin.models._counts import holds_out_groups
from jaxlin.models._generative import Generative


@dataclass(frozen=True, kw_only=True)
class NaiveBayes(Generative):
    """Any family, or a mixture of them."""


@dataclass(frozen=True, kw_only=True)
class Counting(NaiveBayes):
    """A family whose sufficient statistics are sums of counts."""

    def _can_downdate(self, task: Task) -> bool:
        return super()._can_downdate(task) and holds_out_groups(task)


@dataclass(frozen=True, kw_only=True)
class Smoothed(Counting):
    """Additive smoothing gives the MAP estimate under a Dirichlet prior of `alpha + 1`."""

    alpha: Any = 1.0

    _ranges: ClassVar[dict[str, Range]] = Generative._ranges | {"alpha": NOT_NEGATIVE}
    _singular_advice = (
        "without smoothing, the row has probability 0 in every class, or a class has no counts to "
        "estimate from. Set `alpha` above 0"
    )

    def _smoothing(self, data: Data) -> Float[Array, "classes 1"]:
        """A class without rows gets some in any case, to stay finite."""
        return jnp.where(class_totals(data) > 0, self.alpha, 1)[:, None]

    def _dirichlet(self, log_probabilities: Array) -> Float[Array, ""]:
        ruled_out = (log_probabilities == -jnp.inf) & (self.alpha == 0)
        return self.alpha * jnp.sum(jnp.where(ruled_out, 0, log_probabilities))


def without_gaps(X: Matrix) -> Matrix:
    """A missing count adds nothing to a sum."""
    return X if isinstance(X, Sparse) else jnp.where(jnp.isnan(X), 0, X)


def dot_logs(M: Matrix, logs: Float[Array, "classes columns"]) -> Float[Array, "rows classes"]:
    """`M @ logs.T`, where a count of 0 times the logarithm of 0 is 0."""
    zeros = logs == -jnp.inf
    sums = M @ jnp.where(zeros, 0, logs).T

    def ruled_out() -> Array:
        return jax.lax.stop_gradient(map_entries(M, jnp.sign)) @ zeros.T.astype(float) > 0

    impossible = jax.lax.cond(zeros.any(), ruled_out, lambda: jnp.zeros(sums.shape, bool))
    return jnp.where(impossible, -jnp.inf, sums)
