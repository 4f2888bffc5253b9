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
from jaxlin._run.program import Program
from jaxlin._run.reductions import reduce_together

FAR = 3  # widths of the range, beyond its end. A skewed column's next value may lie at one or two
SMALL = 1 / 3  # of the least value, in a column that keeps clearly above 0
CLEAR = 0.25  # widths, by which such a column does
TOGETHER = 256  # rows


@dataclass(frozen=True)
class Extent(Record):
    """Each column's least and largest value, and its sum, in the rows of positive weight."""

    low: Float[Array, " columns"]
    high: Float[Array, " columns"]
    total: Float[Array, " columns"]

    @classmethod
    def of(cls, data: Data) -> "Extent | None":
        """Sparse rows have none, since a rare word's next count can be anything."""
        if isinstance(data.X, Sparse):
            return None
        X = jax.lax.stop_gradient(data.X)
        known = (data.weights > 0)[:, None] & ~jnp.isnan(X)
        ends = [jnp.where(known, each, -jnp.inf) for each in (-X, X)]
        (total,), (minus_low, high) = reduce_together(sums=[jnp.where(known, X, 0)], maxima=ends)
        return cls(-minus_low, high, total)

    def is_of(self, data: Data) -> bool:
        """Whether concrete rows have this very extent, as the training rows do in any order."""
        if (other := extent_of(data)) is None:
            return False
        ours, theirs = (np.array(jax.tree.leaves(each)) for each in (self, other))
        return np.allclose(ours, theirs, rtol=np.finfo(ours.dtype).eps ** 0.75, atol=0)

    def doubts(
        self, X: np.ndarray, columns: tuple[Any, ...], used: Callable[[], Collection[int]]
    ) -> list[str]:
        """A line if a value is far outside its column's range, and the model uses that column."""
        low, high = np.asarray(self.low), np.asarray(self.high)
        with np.errstate(all="ignore"):
            width = np.where(high > low, high - low, np.nan)
            least, most = low - FAR * width, high + FAR * width
            # Years in place of days are close to the range, as measured by its width.
            small = np.where(low > CLEAR * width, SMALL * low, -np.inf)
        near = ~(_by_column(np.fmin, X) < np.fmax(least, small)) & ~(_by_column(np.fmax, X) > most)
        suspects = np.flatnonzero(~near)
        values = X[:, suspects]
        marks = (values < least[suspects]) | (values > most[suspects])
        marks |= (values < small[suspects]) & (values != 0)  # which is 0 in any units
        if marks.any():
            marks &= np.isin(suspects, list(used()))
        if not (far := suspects[marks.any(axis=0)]).size:
            return []
        j, rows = int(far[0]), np.flatnonzero(marks[:, marks.any(axis=0).argmax()])
        others = [columns[int(each)] for each in far[1:6]]
        return [
            f"X holds {X[rows[0], j]:g} at row {rows[0]}, column {columns[j]!r}, far outside the "
            f"training rows' {low[j]:g} to {high[j]:g}"
            + f", as do {len(rows) - 1} more row(s)" * (len(rows) > 1)
            + ". Check its units: the prediction is an extrapolation."
            + f" Other such columns: {others}." * bool(others)
        ]


extent_of = Program(Extent.of)


def _by_column(extreme: np.ufunc, X: np.ndarray) -> np.ndarray:
    """NumPy is several times quicker on long rows, so short ones are first put side by side."""
    if len(X) < TOGETHER or not X.size or not X.flags.c_contiguous:
        return extreme.reduce(X)
    body, rest = np.split(X, [len(X) - len(X) % TOGETHER])
    partly = extreme.reduce(body.reshape(-1, TOGETHER * X.shape[1])).reshape(TOGETHER, -1)
    return extreme.reduce(np.vstack([partly, rest]))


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
