"""A sparse matrix whose products are a gather and a `segment_sum`."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxlin._data.precision import epsilon
from jaxlin._data.record import Record, static
from jaxlin._data.summation import power_above, split
from jaxlin._run.device import scaled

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
        return max(1, scaled(WORKSPACE) // max(self.values.size, *self.shape))

    def __matmul__(self, other: Float[Array, "features ..."]) -> Float[Array, "rows ..."]:
        if other.ndim > 1:
            one = other.shape[1] == 1
            return (self @ other[:, 0])[:, None] if one else self._times_matrix(jnp.asarray(other))
        terms = self.values * jnp.take(other, self.columns, mode="clip")
        return jax.ops.segment_sum(terms, self.rows, self.shape[0])

    def _times_matrix(self, other: Float[Array, "features k"]) -> Float[Array, "rows k"]:
        """A few entries at a time, each of which adds a multiple of a whole row of `other`."""
        size = max(1, min(self.values.size, scaled(CACHED) // other.shape[1]))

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

    def gram(self, weights: Float[Array, " rows"]) -> Float[Array, "features features"]:
        """`self.T @ diag(weights) @ self`. It has no reverse-mode derivative.

        The fullest rows go into one dense product. The others' entries meet in pairs.
        """
        (n, d), stored = self.shape, self.values != 0
        counts = jax.ops.segment_sum(stored.astype(jnp.float32), self.rows, n)
        fullest = jax.lax.top_k(counts, count := min(n, d // 2))[1]
        places = jnp.full(n + 1, count).at[fullest].set(jnp.arange(count))[self.rows]
        full = Sparse(self.values, self.columns, places, (d, count)).todense()
        rest = jnp.where(stored & (places == count), self.rows, n)
        rows, columns, values = jax.lax.sort((rest, self.columns, self.values), is_stable=False)
        longest = counts.at[fullest].set(0).max().astype(jnp.int32)
        half = Sparse(values, rows, columns, self.shape)._sum_pairs(weights, longest)
        return (full * weights[None, fullest]) @ full.T + half + half.T

    def _sum_pairs(self, weights: Array, longest: Array) -> Float[Array, "features features"]:
        """What gives `gram` when added to its transpose. The entries must be sorted by row."""
        (n, d), rows, columns = self.shape, self.rows, self.columns
        weights = jnp.take(weights, rows, mode="fill", fill_value=0)
        squares = jax.ops.segment_sum(jnp.abs(weights * self.values * self.values), columns, d)
        units = power_above(jnp.sqrt(squares))
        values = self.values / jnp.take(units, columns, mode="clip")
        weighted = values * weights

        def add_pairs(gap: Array, totals: tuple[Array, Array]) -> tuple[Array, Array]:
            later = jnp.arange(len(rows)) + gap
            paired = (rows < n) & (jnp.take(rows, later, mode="fill", fill_value=n) == rows)
            terms = jnp.where(gap == 0, 0.5, 1) * weighted * jnp.roll(values, -gap)
            places = jnp.where(paired, columns, d), jnp.roll(columns, -gap)
            coarse, fine = split(terms, epsilon())
            return totals[0].at[places].add(coarse), totals[1].at[places].add(fine)

        coarse, fine = jax.lax.fori_loop(0, longest, add_pairs, (jnp.zeros((d, d)),) * 2)
        return units[:, None] * (coarse + fine) * units[None]

    def todense(self) -> Float[Array, "rows features"]:
        dense = jnp.zeros(self.shape, jnp.result_type(self.values))
        return dense.at[self.rows, self.columns].add(self.values, mode="drop")
