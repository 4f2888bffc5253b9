"""A sparse matrix whose products are a gather and a `segment_sum`."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxlin._data.record import Record, static

WORKSPACE = 2**22  # numbers held at once by a product
CACHED = 2**17  # numbers that stay in the processor's cache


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
            return self._times_matrix(jnp.asarray(other))
        terms = self.values * jnp.take(other, self.columns, mode="clip")
        return jax.ops.segment_sum(terms, self.rows, self.shape[0])

    def _times_matrix(self, other: Float[Array, "features k"]) -> Float[Array, "rows k"]:
        """A few entries at a time, each of which adds a multiple of a whole row of `other`."""
        size = max(1, min(self.values.size, CACHED // other.shape[1]))

        def in_pieces(array: Array, padding: int = 0) -> Array:
            return jnp.pad(array, (0, -array.size % size), constant_values=padding).reshape(
                -1, size
            )

        def add(product: Array, piece: tuple[Array, ...]) -> tuple[Array, None]:
            values, rows, columns = piece
            terms = values[:, None] * jnp.take(other, columns, axis=0, mode="clip")
            return product.at[rows].add(terms, mode="drop"), None

        pieces = (
            in_pieces(self.values),
            in_pieces(self.rows, self.shape[0]),
            in_pieces(self.columns),
        )
        zeros = jnp.zeros((self.shape[0], other.shape[1]))
        return jax.lax.scan(jax.checkpoint(add), zeros, pieces)[0]

    def todense(self) -> Float[Array, "rows features"]:
        dense = jnp.zeros(self.shape, self.values.dtype)
        return dense.at[self.rows, self.columns].add(self.values, mode="drop")
