"""What LDA and QDA have in common."""

from dataclasses import dataclass
from typing import Any, ClassVar

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxlin._data.data import Data, class_count
from jaxlin._data.ranges import FRACTION, Range
from jaxlin.models._generative import Classes, Generative
from jaxlin.models.gaussian._covariance import (
    SINGULAR_ADVICE,
    Covariance,
    log_jacobian,
    starting_covariance,
)


@dataclass(frozen=True, eq=False, kw_only=True)
class GaussianClasses(Classes):
    """`mean` has shape `(classes, features)`. The covariance is kept as a factor."""

    mean: Any
    _covariance: Any
    _remainder: Any = None

    @property
    def _n_features(self) -> int:
        return self.mean.shape[-1]

    @property
    def _remainders(self) -> Float[Array, "classes features"]:
        return jnp.zeros_like(self.mean) if self._remainder is None else self._remainder


@dataclass(frozen=True, kw_only=True)
class Discriminant(Generative):
    shrinkage: Any = 0.0

    _ranges: ClassVar[dict[str, Range]] = Generative._ranges | {"shrinkage": FRACTION}
    _singular_advice = SINGULAR_ADVICE

    def _log_density_jacobian(self, params: GaussianClasses) -> Array:
        return log_jacobian(params._covariance)


def common_start(data: Data) -> tuple[Float[Array, "classes features"], Covariance]:
    """Every class at the mean of all rows."""
    mean = (data.weights @ data.X / jnp.sum(data.weights))[None]
    return jnp.tile(mean, (class_count(data), 1)), starting_covariance(data.X - mean, data.weights)
