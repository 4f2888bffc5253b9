r"""The penalty

$$\textstyle\tfrac12 \sum_j \mathrm{l2}_j\, v_j\, \beta_j^2
+ \sum_j \mathrm{l1}_j \sqrt{v_j}\, |\beta_j|.$$

Of a standardised column, $v_j$ is the variance in the training rows. Otherwise it is 1.
"""

from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxlin._data.record import Record, static


@dataclass(frozen=True)
class Penalty(Record):
    """Each method takes $v$ as `variance * unit**2`, since that product might overflow.

    Without `standardize`, those two are not read, and may be `None`.

    Attributes:
        standardize: Whether any column is standardised.
        l1: `None` if it is known to be 0, which leaves the objective smooth.
        exempt: The columns that `standardize` passes over.
        factor: What the model's `l1` and `l2` were multiplied by, to give these.
    """

    l2: Any
    standardize: bool = static()
    l1: Any = None
    exempt: tuple[int, ...] = static(())
    factor: Any = None

    def at(self, l1: Any, l2: Any) -> "Penalty":
        """For a model with these settings, and the same factor."""
        if self.factor is None:
            return replace(self, l1=l1, l2=l2)
        return replace(self, l1=None if l1 is None else l1 * self.factor, l2=l2 * self.factor)

    def by_column(self, standardised: Any, plain: Any) -> Any:
        """One of these two for each column, along the first axis."""
        if not self.exempt:
            return standardised if self.standardize else plain
        shape: Any = np.broadcast_shapes(np.shape(standardised), np.shape(plain))
        exempt = np.isin(np.indices(shape, sparse=True)[0], self.exempt)
        return jnp.where(np.broadcast_to(exempt, shape), plain, standardised)

    def diagonal(self, scale: Float[Array, " features"], unit: Any, variance: Any) -> Array:
        """The Hessian of the `l2` part, in the coefficients of the columns `X * scale`."""
        plain = self.l2 * scale * scale
        if not self.standardize:
            return plain
        return self.by_column(self.l2 * variance * (unit * scale) ** 2, plain)

    def slopes(self, scale: Float[Array, " features"], unit: Any, variance: Any) -> Array:
        """What multiplies the size of each of those coefficients, for a positive `scale`."""
        if not self.standardize:
            return self.l1 * scale
        varies = variance > 0  # the root has no derivative at 0
        sd = jnp.where(varies, jnp.sqrt(jnp.where(varies, variance, 1)), 0)
        return self.by_column(self.l1 * sd * unit * scale, self.l1 * scale)

    def value(self, coef: Float[Array, "scores features"], unit: Any, variance: Any) -> Array:
        # In the columns `X * coef`, every coefficient is 1.
        total = jax.vmap(lambda one: self.diagonal(one, unit, variance))(coef).sum() / 2
        if self.l1 is None:
            return total
        return total + self.slopes(jnp.sum(jnp.sign(coef) * coef, axis=0), unit, variance).sum()

    @property
    def standardises_all(self) -> bool:
        return self.standardize and not self.exempt

    def strengths(self, n_features: int) -> Float[Array, " features"]:
        """`l2`, for each feature."""
        return jnp.broadcast_to(jnp.asarray(self.l2, float), (n_features,))

    def spares(self, n_features: int) -> Bool[Array, " features"]:
        """The features that have no penalty."""
        without_l2 = self.strengths(n_features) == 0
        return without_l2 if self.l1 is None else without_l2 & (self.l1 == 0)
