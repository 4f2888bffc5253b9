"""What an optimizer or a sampler sees of a model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxlin._data.data import Data

OfParams: TypeAlias = Callable[..., Float[Array, ""]]


@dataclass(frozen=True)
class Posterior:
    """This one follows from the model's public methods. A model that knows more subclasses it."""

    model: Any

    def log_density(self, data: Data) -> OfParams:
        """A function of the parameters. What depends on `data` alone is computed once, here.

        Unless the model is a wrapper, a minibatch may follow, whose log-likelihood then stands in
        for that of `data`.
        """
        return lambda params, batch=data: self.likelihood(params, batch) + self.prior(params, data)

    def objective(self, data: Data) -> OfParams:
        """What a fit minimises."""
        log_density = self.log_density(data)
        return lambda params, *batch: -log_density(params, *batch)

    def log_jacobian(self, params: Any) -> Float[Array, ""]:
        """The log determinant of the map from `params` to what `log_prior` is a density of."""
        return jnp.zeros(())

    def unwrapped(self, data: Data) -> tuple[Any, Data]:
        """The model and the data that an optimizer works on."""
        return self.model, data

    def innermost(self, data: Data, columns: tuple[Any, ...]) -> tuple[Any, Data, Any]:
        """The model within all wrappers, with the concrete rows and names that a fit gives it."""
        return self.model, data, columns

    def check_optimizer(self) -> None:
        """Refuse if the model's estimate is not the maximum that an optimizer would find."""

    def least_penalised(self, n_features: int) -> Bool[np.ndarray, " features"]:
        """Marks the columns that have no penalty, or all if none is known to be without one."""
        return np.ones(n_features, bool)

    def check_l1(self) -> None:
        """Refuse unless the model has the two methods below."""
        raise TypeError(
            f"{type(self.model).__name__} has no l1 of jaxlin's. That is for Logistic, GLM, "
            "Cox and Ordinal."
        )

    def empty_l1(self, data: Data) -> tuple[Any, float]:
        """What a path's values of `l1` are multiples of, and the least that selects nothing."""
        raise NotImplementedError

    def fits_along(self, data: Data, path: Any) -> tuple[Any, np.ndarray]:
        """The `Estimate` at each penalty of a `Path`, stacked, and each column's spread."""
        raise NotImplementedError

    def likelihood(self, params: Any, data: Data) -> Float[Array, ""]:
        """The weighted sum of the rows' log-likelihoods."""
        terms = self.model.log_likelihood(params, data)
        terms = shaped(self.model, "log_likelihood", terms, data.weights.shape)
        return data.weights @ jnp.where((data.weights == 0) & ~jnp.isfinite(terms), 0, terms)

    def prior(self, params: Any, data: Data) -> Float[Array, ""]:
        return shaped(self.model, "log_prior", self.model.log_prior(params, data), ())


def shaped(model: Any, method: str, values: Array, shape: tuple[int, ...]) -> Array:
    """What a model's `method` gave, which is refused unless it has this shape."""
    if jnp.shape(values) != shape:
        meaning = ("a scalar", "one value per row", "one column per class of y")[len(shape)]
        raise ValueError(
            f"{type(model).__name__}.{method} must give {meaning}, of shape {shape}, but gave "
            f"shape {jnp.shape(values)}."
        )
    return values
