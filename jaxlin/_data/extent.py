"""The range of each column in the training rows, to notice new rows that are nothing like them."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxlin._data.data import Data
from jaxlin._data.record import Record
from jaxlin._data.sparse import Sparse

FAR = 3  # widths of the range, beyond its end. A skewed column's next value may lie at one or two
SMALL = 0.1  # of the value nearest to 0, in a column that keeps clear of 0
CLEAR = 0.25  # widths, by which such a column does


@dataclass(frozen=True)
class Extent(Record):
    """Each column's least and largest value in the rows of positive weight."""

    low: Float[Array, " columns"]
    high: Float[Array, " columns"]

    @classmethod
    def of(cls, data: Data) -> "Extent | None":
        """Sparse rows have none, since a rare word's next count can be anything."""
        if isinstance(data.X, Sparse):
            return None
        X = jax.lax.stop_gradient(data.X)
        known = (data.weights > 0)[:, None] & ~jnp.isnan(X)
        return cls(jnp.where(known, X, jnp.inf).min(0), jnp.where(known, X, -jnp.inf).max(0))

    def doubts(
        self, X: np.ndarray, columns: tuple[Any, ...], used: Callable[[], Collection[int]]
    ) -> list[str]:
        """A line if a value is far outside its column's range, and the model uses that column."""
        low, high = np.asarray(self.low), np.asarray(self.high)
        with np.errstate(all="ignore"):
            width = np.where(high > low, high - low, np.nan)
            least, most = low - FAR * width, high + FAR * width
            # Years in place of days are close to the range, as measured by its width.
            least = np.where(low > CLEAR * width, np.maximum(least, SMALL * low), least)
            most = np.where(high < -CLEAR * width, np.minimum(most, SMALL * high), most)
        far = np.flatnonzero((np.fmin.reduce(X) < least) | (np.fmax.reduce(X) > most))
        if not far.size or not (far := np.intersect1d(far, list(used()))).size:
            return []
        j = int(far[0])
        rows = np.flatnonzero((X[:, j] < least[j]) | (X[:, j] > most[j]))
        others = [columns[int(each)] for each in far[1:6]]
        return [
            f"X holds {X[rows[0], j]:g} at row {rows[0]}, column {columns[j]!r}, far outside the "
            f"training rows' {low[j]:g} to {high[j]:g}"
            + f", as do {len(rows) - 1} more row(s)" * (len(rows) > 1)
            + ". Check its units: the prediction is an extrapolation."
            + f" Other such columns: {others}." * bool(others)
        ]


def empty_rows(X: np.ndarray) -> list[str]:
    """A line if a row has every value missing."""
    rows = np.flatnonzero(np.isnan(X[:, :1]).any(axis=1))
    if not (rows := rows[np.isnan(X[rows]).all(axis=1)]).size:
        return []
    return [
        f"Every value is missing in row {rows[0]} of X"
        + f", and in {len(rows) - 1} more" * (len(rows) > 1)
        + ". Its prediction says nothing of that row."
    ]
