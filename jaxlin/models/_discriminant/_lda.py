"""The `LDA` model."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxlin._data.data import Data
from jaxlin._data.entry import follows_values
from jaxlin._engine.task import Task
from jaxlin.linear import Linear
from jaxlin.models._discriminant._shared import Discriminant, GaussianClasses, common_start
from jaxlin.models._means import class_means, from_mean, gaps, tied_linear
from jaxlin.models.gaussian._covariance import (
    check_matrices,
    log_density,
    matrices,
    pooled_covariance,
)
from jaxlin.models.gaussian._downdates import Pooled


@dataclass(frozen=True, eq=False, kw_only=True)
class LDAParams(GaussianClasses):
    """`class_prior`, `mean` and `cov`."""

    @property
    @follows_values
    def cov(self) -> Float[Array, "features features"]:
        """The pooled, shrunk covariance, which is formed on request."""
        *stack, _, d = np.shape(self.mean)
        check_matrices(stack, d, "cov")
        return matrices(len(stack), self._covariance)

    @property
    def _n_free(self) -> int:
        n_classes, d = self.mean.shape
        return n_classes * d + d * (d + 1) // 2

    def _log_densities(self, X: Array) -> Array:
        def of_class(centre: tuple[Array, Array]) -> Array:
            return log_density(self._covariance, from_mean(X, *centre))

        return jax.lax.map(of_class, (self.mean, self._remainders)).T

    def _contrasts(self, X: Array) -> Array:
        """Against each row's nearest class, where they are linear in the row and smallest."""
        apart = gaps(self.mean, self._remainder, jnp.array(0))
        coef = self._covariance.solve(apart)
        distances = jnp.sum((apart[None] - apart[:, None]) * (coef[None] - coef[:, None]), axis=2)

        def against(nearest: Int[Array, " rows"]) -> Array:
            scores = from_mean(X, self.mean[nearest], self._remainders[nearest]) @ coef.T
            own = jnp.take_along_axis(scores, nearest[:, None], axis=1)
            return scores - own - distances[nearest] / 2

        return against(jnp.argmax(against(jnp.zeros(len(X), int)), axis=1))

    def _as_linear(self) -> Linear:
        return tied_linear(self.mean, self._remainder, self.class_prior, self._covariance.solve)


@dataclass(frozen=True, kw_only=True)
class LDA(Discriminant):
    r"""Linear discriminant analysis: Gaussian classes that share one covariance.

    Attributes:
        shrinkage: $s$ from 0 to 1. The pooled maximum-likelihood covariance $S$ becomes
            $(1 - s) S + s \operatorname{tr}(S) / d \cdot I$.
        class_prior: Fixed probabilities, in the order of the classes, in place of estimated ones.
        class_alpha: Added to each class's weight, where its probability is estimated.

    Examples:
        >>> import jaxlin as jl
        >>> linear = jl.fit(LDA(), [0, 2, 4, 6], [0, 0, 1, 1]).linear
        >>> round(float(linear.coef[0]), 6), round(float(linear.intercept), 6)
        (4.0, -12.0)
    """

    def _start(self, data: Data) -> LDAParams:
        mean, covariance = common_start(data)
        return LDAParams(mean=mean, _covariance=covariance)

    def _densities(self, data: Data) -> LDAParams:
        means = class_means(data)
        covariance = pooled_covariance(means, data, self.shrinkage)
        return LDAParams(mean=means.mean, _remainder=means.remainder, _covariance=covariance)

    def _downdate(self, task: Task) -> Pooled:
        return Pooled.of(task.data, self.shrinkage)
