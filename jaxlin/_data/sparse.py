"""A sparse matrix whose products are a gather and a `segment_sum`."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxlin._data.record import Record, static

WORKSPACE = 2**22  # numbers held at once by a product


@dataclass(frozen=True, eq=False)
class Sparse(Record):
    """Coordinate form. No place is stored twice; a place out of range is padding, and holds 0."""

    values: Float[Array, " stored"]
    rows: Int[Array, " stored"]
    columns: Int[Array, " stored"]
    shape: tuple[int, int] = static()

    @property
    def T(self) -> "Sparse":
        return Sparse(self.values, self.columns, self.rows, self.shape[::-1])

    @property
    def batch(self) -> int:
        """How many vectors to multiply at once."""
        return max(1, WORKSPACE // max(self.values.size, *self.shape))

    def __matmul__(self, other: Float[Array, "features ..."]) -> Float[Array, "rows ..."]:
        if other.ndim > 1:
            return jax.lax.map(jax.checkpoint(self.__matmul__), other.T, batch_size=self.batch).T
        terms = self.values * jnp.take(other, self.columns, mode="clip")
        return jax.ops.segment_sum(terms, self.rows, self.shape[0])

    def todense(self) -> Float[Array, "rows features"]:
        dense = jnp.zeros(self.shape, self.values.dtype)
        return dense.at[self.rows, self.columns].add(self.values, mode="drop")
