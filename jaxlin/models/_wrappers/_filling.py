"""The values with which a fold fills missing cells, from those with which all rows fill them."""

from dataclasses import dataclass
from typing import Self

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxlin._data.data import Data
from jaxlin._data.matrix import take_rows
from jaxlin._data.record import Record
from jaxlin.models._wrappers._indicators import Layout

LEAST_SHARE = 1e-3  # of a column's known weight that a fold must keep, to subtract


@dataclass(frozen=True, kw_only=True)
class Filling(Record):
    """It takes a fold's members to its means, in the encoded features.

    Attributes:
        features: All rows, filled from all rows.
        cells: Those of them that hold a mean.
        means: Those means, where a feature has any such cell.
        known: The weight of each feature's other cells.
        at_stake: Each row's weight, as a share of the lead of a most frequent level that it has.
    """

    features: Float[Array, "rows features"]
    cells: Bool[Array, "rows features"]
    weights: Float[Array, " rows"]
    means: Float[Array, " features"]
    known: Float[Array, " features"]
    at_stake: Float[Array, " rows"]

    @classmethod
    def of(cls, layout: Layout, fill: Array, data: Data, features: Array) -> Self:
        """`fill` and `features` are what all rows of `data` give."""
        cells, lead = layout.filled_with_means(data.X), layout.lead(data.X, data.weights)
        of_mode = (fill[None] == data.X) & (data.weights > 0)[:, None]
        shares = jnp.where(of_mode, data.weights[:, None] / jnp.maximum(lead[None], 0), 0)
        return cls(
            features=features,
            cells=cells,
            weights=data.weights,
            means=layout.indicators(fill[None])[0],
            known=data.weights @ ~cells,
            at_stake=shares.max(axis=1),
        )

    def __call__(self, members: Int[Array, " width"]) -> Float[Array, " features"]:
        """A mean falls by the held-out deviations from it, over the weight that is left.

        It is NaN if that would cancel, or if another level may become the most frequent.
        """
        rows = take_rows(self.weights, members)
        weights = jnp.where(take_rows(self.cells, members), 0, rows[:, None])
        known = self.known - weights.sum(axis=0)
        deviations = jnp.sum(weights * (take_rows(self.features, members) - self.means[None]), 0)
        fall = jnp.where(known > LEAST_SHARE * self.known, deviations / known, jnp.nan)
        means = self.means - jnp.where(self.known > 0, fall, 0)
        return jnp.where(take_rows(self.at_stake, members).sum() < 1, means, jnp.nan)
