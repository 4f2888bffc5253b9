r"""The penalty $\tfrac12 \sum_j \mathrm{l2}_j\, v_j\, \beta_j^2$.

With `standardize`, $v_j$ is the column's variance in the training rows. Otherwise it is 1.
"""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxlin._data.record import Record, static


@dataclass(frozen=True)
class Penalty(Record):
    """Each method takes $v$ as `variance * unit**2`, since that product might overflow.

    Without `standardize`, those two are not read, and may be `None`.
    """

    l2: Any
    standardize: bool = static()

    def diagonal(self, scale: Float[Array, " features"], unit: Any, variance: Any) -> Array:
        """Its Hessian in the coefficients of the columns `X * scale`."""
        if not self.standardize:
            return self.l2 * scale * scale
        return self.l2 * variance * (unit * scale) ** 2

    def value(self, coef: Float[Array, "scores features"], unit: Any, variance: Any) -> Array:
        # In the columns `X * coef`, every coefficient is 1.
        return jax.vmap(lambda one: self.diagonal(one, unit, variance))(coef).sum() / 2

    def strengths(self, n_features: int) -> Float[Array, " features"]:
        return jnp.broadcast_to(jnp.asarray(self.l2, float), (n_features,))
