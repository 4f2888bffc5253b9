"""The values with which a fold fills missing cells, from those with which all rows fill them."""

from dataclasses import dataclass
from typing import Self

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxlin._data.data import Data
from jaxlin._data.matrix import take_rows
from jaxlin._data.precision import least_share
from jaxlin._data.record import Record
from jaxlin.models._wrappers._indicators import Layout


@dataclass(frozen=True, kw_only=True)
class Filling(Record):
    """A function from a fold's members to its filled values, in the encoded features.

    Attributes:
        unfilled: All rows, with NaN in the missing cells.
        cells: The missing cells that get a mean.
        means: What all rows put into each feature's missing cells.
        known: The weight of each feature's other cells.
        squares: Their weighted sum of squares about the mean; 0 for a feature without gaps.
        at_stake: Each row's weight, as a share of the lead of a most frequent level that it has.
    """

    unfilled: Float[Array, "rows features"]
    cells: Bool[Array, "rows features"]
    weights: Float[Array, " rows"]
    means: Float[Array, " features"]
    known: Float[Array, " features"]
    squares: Float[Array, " features"]
    at_stake: Float[Array, " rows"]

    @classmethod
    def of(cls, layout: Layout, fill: Array, data: Data) -> Self:
        """`fill` has the value that all rows of `data` give each column."""
        cells, lead = layout.filled_with_means(data.X), layout.lead(data.X, data.weights)
        of_mode = (fill[None] == data.X) & (data.weights > 0)[:, None]
        shares = jnp.where(of_mode, data.weights[:, None] / jnp.maximum(lead[None], 0), 0)
        means, unfilled = layout.indicators(fill[None])[0], layout.indicators(data.X)
        squares = data.weights @ _deviations(unfilled, means) ** 2
        return cls(
            unfilled=unfilled,
            cells=cells,
            weights=data.weights,
            means=means,
            known=data.weights @ ~cells,
            squares=jnp.where(cells.any(axis=0), squares, 0),
            at_stake=shares.max(axis=1),
        )

    def __call__(self, members: Int[Array, " width"]) -> Float[Array, " features"]:
        """A mean falls by the held-out deviations from it, over the weight that is left.

        It is NaN if that would cancel, or if another level may become the most frequent.
        """
        rows = take_rows(self.weights, members)
        weights = jnp.where(take_rows(self.cells, members), 0, rows[:, None])
        known = self.known - weights.sum(axis=0)
        deviations = _deviations(take_rows(self.unfilled, members), self.means)
        fall = jnp.sum(weights * deviations, axis=0) / known
        squares = self.squares - jnp.sum(weights * deviations**2, axis=0) - known * fall**2
        sound = (known > least_share() * self.known) & (squares > least_share() * self.squares)
        # A column that is constant keeps its value, for as long as any training row has it.
        idle = (self.squares == 0) & ((known > least_share() * self.known) | (self.known == 0))
        means = jnp.where(idle, self.means, jnp.where(sound, self.means - fall, jnp.nan))
        return jnp.where(take_rows(self.at_stake, members).sum() < 1, means, jnp.nan)


def _deviations(rows: Float[Array, "rows features"], means: Array) -> Array:
    return jnp.where(jnp.isnan(rows), 0, rows - means[None])
