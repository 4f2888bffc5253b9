"""The `QDA` model."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxlin._data.data import Data, class_count
from jaxlin._data.entry import follows_values
from jaxlin._engine.task import Task
from jaxlin._quadratic import Quadratic
from jaxlin.linear import Linear
from jaxlin.models._discriminant._shared import Discriminant, GaussianClasses, common_start
from jaxlin.models._means import class_means, from_mean
from jaxlin.models.gaussian._covariance import (
    Covariance,
    check_matrices,
    check_separate,
    estimate_covariance,
    log_density,
    matrices,
)
from jaxlin.models.gaussian._downdates import Separate


@dataclass(frozen=True, eq=False, kw_only=True)
class QDAParams(GaussianClasses):
    """`class_prior`, `mean` and `cov`."""

    @property
    @follows_values
    def cov(self) -> Float[Array, "classes features features"]:
        """Each class's shrunk covariance, which is formed on request."""
        *stack, d = np.shape(self.mean)
        check_matrices(stack, d, "cov")
        return matrices(len(stack), self._covariance)

    @property
    def _n_free(self) -> int:
        n_classes, d = self.mean.shape
        return n_classes * (d + d * (d + 1) // 2)

    def _log_densities(self, X: Array) -> Array:
        def of_class(params: tuple[Covariance, Array, Array]) -> Array:
            return log_density(params[0], from_mean(X, *params[1:]))

        return jax.lax.map(of_class, (self._covariance, self.mean, self._remainders)).T

    def _as_linear(self) -> Linear:
        raise TypeError(
            "QDA has no linear form: each class has its own covariance, so the boundary is "
            "quadratic. Use `quadratic`, or fit LDA."
        )

    def _as_quadratic(self) -> Quadratic:
        def of_class(covariance: Covariance, mean: Array) -> Quadratic:
            precision = covariance.solve(jnp.eye(len(mean)))
            return Quadratic(
                square=-(precision + precision.T) / 4,
                coef=covariance.solve(mean[None])[0],
                intercept=log_density(covariance, mean[None])[0],
            )

        check_matrices(self.mean.shape[:-1], self._n_features, "The quadratic form")
        return jax.vmap(of_class)(self._covariance, self.mean)


@dataclass(frozen=True, kw_only=True)
class QDA(Discriminant):
    """Quadratic discriminant analysis: Gaussian classes, each with its own covariance.

    The settings are those of `LDA`. Each covariance is shrunk towards its own mean variance.

    Examples:
        >>> import jaxlin as jl
        >>> jl.fit(QDA(), [-1, 1, -9, 9], ["near", "near", "far", "far"]).predict([0, -5]).tolist()
        ['near', 'far']
    """

    def _start(self, data: Data) -> QDAParams:
        mean, covariance = common_start(data)
        return QDAParams(mean=mean, _covariance=jax.vmap(lambda _: covariance)(mean))

    def _densities(self, data: Data) -> QDAParams:
        check_separate(class_count(data), min(data.X.shape), data.X.shape[1], copies=1)
        means = class_means(data)
        residuals = means.residuals(data.X, data.y)

        def of_class(k: Array) -> Covariance:
            weights = jnp.where(data.y == k, data.weights, 0)
            return estimate_covariance(residuals, weights, means.span[k], self.shrinkage)

        covariances = jax.lax.map(of_class, jnp.arange(len(means.mean)))
        return QDAParams(mean=means.mean, _remainder=means.remainder, _covariance=covariances)

    def _downdate(self, task: Task) -> Separate:
        size = min(task.data.X.shape)
        check_separate(class_count(task.data), size, size, copies=3)
        return Separate.of(task.data, self.shrinkage)
