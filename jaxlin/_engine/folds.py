"""Folds as sets of rows, which may overlap."""

from dataclasses import dataclass, replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from jaxlin._data.data import Data
from jaxlin._data.record import Record, static
from jaxlin._run.tracing import is_traced, namespace


@dataclass(frozen=True)
class Folds(Record):
    """Fold `f` holds out `rows[starts[f]:starts[f + 1]]`. A place in `rows` is an entry.

    Attributes:
        width: At least the size of the largest fold.
    """

    rows: Int[Array | np.ndarray, " entries"]
    starts: Int[Array | np.ndarray, " folds+1"]
    width: int = static()

    @classmethod
    def of_pairs(cls, pairs: Int[np.ndarray, "folds 2"]) -> "Folds":
        return cls(pairs.ravel(), np.arange(0, pairs.size + 1, 2), 2)

    @property
    def count(self) -> int:
        return len(self.starts) - 1

    @property
    def owners(self) -> Int[Array | np.ndarray, " entries"]:
        """Each entry's fold."""
        xp = namespace(self)
        return xp.searchsorted(self.starts, xp.arange(len(self.rows)), side="right") - 1

    def entries(self, numbers: Int[Array | np.ndarray, "..."]) -> Int[Array, "... width"]:
        """The entries of the numbered folds. Padding, among folds too, is one past the end."""
        xp = namespace(self, numbers)
        starts, ends = (xp.take(self.starts, numbers + next_, mode="clip") for next_ in (0, 1))
        slots = xp.arange(self.width).reshape((1,) * numbers.ndim + (-1,))
        entries = starts[..., None] + slots
        return xp.where(entries < ends[..., None], entries, len(self.rows))

    def members(
        self, numbers: Int[Array | np.ndarray, "..."], n_rows: int
    ) -> Int[Array, "... width"]:
        """The rows of the numbered folds, padded with `n_rows`."""
        xp, entries = namespace(self, numbers), self.entries(numbers)
        rows = xp.take(self.rows, entries, mode="clip")
        return xp.where(entries < len(self.rows), rows, n_rows).astype(np.int32)


def partition(data: Data) -> tuple[Folds, Any]:
    """A fold for each group, or for each row if there are none; and each row's fold."""
    n_rows = len(data.weights)
    if data.groups is None or data.n_groups is None:
        return Folds(np.arange(n_rows), np.arange(n_rows + 1), 1), np.arange(n_rows)
    xp = namespace(data.groups)
    rows = xp.argsort(data.groups, stable=True)
    starts = xp.searchsorted(data.groups[rows], xp.arange(data.n_groups + 1))
    width = n_rows if is_traced(starts) else int(np.diff(starts).max())
    return Folds(rows, starts, width), data.groups


def leaves_rows(data: Data, members: Int[Array, "folds width"]) -> Bool[Array, " folds"]:
    """Whether each fold has a training row of positive weight."""
    positive = data.weights > 0
    held_out = jnp.take(positive, members, mode="fill", fill_value=False)
    return jnp.sum(held_out, axis=1) < jnp.sum(positive)


def holds_any(marks: Bool[Array, " rows"], members: Int[Array, "... width"]) -> Bool[Array, "..."]:
    """Whether each fold holds a marked row."""
    xp = namespace(marks, members)
    return xp.append(xp.asarray(marks), False)[members].any(axis=-1)


def without(data: Data, members: Int[Array, " width"]) -> Data:
    """A fold's training data."""
    if is_traced(data.weights, members):
        return replace(data, weights=jnp.asarray(data.weights).at[members].set(0, mode="drop"))
    weights = np.append(data.weights, data.weights[:1])
    weights[members] = 0
    return replace(data, weights=weights[:-1])
