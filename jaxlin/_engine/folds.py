"""Folds as sets of rows, which may overlap."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from jaxlin._data.data import Data
from jaxlin._data.record import Record, static
from jaxlin._run.tracing import namespace

LEAST_PADDING = 1024  # entries that a further bucket must save, since it takes further programs
MOST_JOINED = 2**20  # entries


class Bucket(NamedTuple):
    """Folds of like size, which are all padded to one `width`."""

    numbers: Int[Array | np.ndarray, " folds"]
    width: int


@dataclass(frozen=True)
class Folds(Record):
    """Fold `f` holds out `rows[starts[f]:starts[f + 1]]`. A place in `rows` is an entry.

    Attributes:
        shapes: The count and the width of each bucket, from the largest folds down.
        by_row: Whether fold `f` is known to hold row `f` alone, so that nothing need be gathered.
    """

    rows: Int[Array | np.ndarray, " entries"]
    starts: Int[Array | np.ndarray, " folds+1"]
    shapes: tuple[tuple[int, int], ...] = static()
    by_row: bool = static(False)

    @classmethod
    def of_members(cls, members: Int[Array | np.ndarray, "folds width"]) -> "Folds":
        """A fold for each row of `members`."""
        count, width = members.shape
        return cls(members.ravel(), np.arange(0, members.size + 1, width), ((count, width),))

    @classmethod
    def of_marks(cls, marks: Bool[np.ndarray, "folds rows"]) -> "Folds":
        """A fold for each row of `marks`, all in one bucket."""
        sizes = marks.sum(axis=1)
        return cls(
            marks.nonzero()[1], np.append(0, sizes.cumsum()), ((len(marks), int(sizes.max())),)
        )

    @property
    def width(self) -> int:
        """At least the size of the largest fold."""
        return self.shapes[0][1]

    def buckets(self) -> list[Bucket]:
        if len(self.shapes) == 1:
            return [Bucket(np.arange(self.count), self.width)]
        xp, (counts, widths) = namespace(self), zip(*self.shapes, strict=True)
        largest_first = xp.argsort(-xp.diff(self.starts), stable=True)
        return list(map(Bucket, xp.split(largest_first, np.cumsum(counts[:-1])), widths))

    def joined(self, buckets: list[Bucket]) -> list[Bucket]:
        """As one bucket, if that takes little memory, for a stage whose work no padding adds to."""
        if not 0 < sum(len(bucket.numbers) for bucket in buckets) * self.width <= MOST_JOINED:
            return buckets
        numbers = [bucket.numbers for bucket in buckets]
        return [Bucket(namespace(numbers).concatenate(numbers), self.width)]

    @property
    def count(self) -> int:
        return len(self.starts) - 1

    @property
    def owners(self) -> Int[Array | np.ndarray, " entries"]:
        """Each entry's fold."""
        xp = namespace(self)
        return xp.searchsorted(self.starts, xp.arange(len(self.rows)), side="right") - 1

    def for_entries(self, values: Any) -> Any:
        """From a value for each row to one for each entry."""
        return values if self.by_row else namespace(values, self).asarray(values)[self.rows]

    def totals(self, terms: Array) -> Array:
        """From a term for each entry to the sum for each fold."""
        return terms if self.by_row else jax.ops.segment_sum(terms, self.owners, self.count)

    def entries(
        self, numbers: Int[Array | np.ndarray, "..."], width: int
    ) -> Int[Array, "... width"]:
        """The entries of the numbered folds. Padding, among folds too, is one past the end."""
        xp = namespace(self, numbers)
        starts, ends = (xp.take(self.starts, numbers + next_, mode="clip") for next_ in (0, 1))
        slots = xp.arange(width).reshape((1,) * numbers.ndim + (-1,))
        entries = starts[..., None] + slots
        return xp.where(entries < ends[..., None], entries, len(self.rows))

    def members(
        self, numbers: Int[Array | np.ndarray, "..."], n_rows: int, width: int | None = None
    ) -> Int[Array, "... width"]:
        """The rows of the numbered folds, padded with `n_rows`. By default, to the largest."""
        xp, entries = namespace(self, numbers), self.entries(numbers, width or self.width)
        rows = xp.take(self.rows, entries, mode="clip")
        return xp.where(entries < len(self.rows), rows, n_rows).astype(np.int32)


def partition(data: Data) -> tuple[Folds, Any]:
    """A fold for each group, or for each row if there are none; and each row's fold."""
    n_rows = len(data.weights)
    if data.groups is None or data.n_groups is None:
        each = np.arange(n_rows)
        return replace(Folds.of_members(each[:, None]), by_row=True), each
    xp = namespace(data.groups)
    rows = xp.argsort(data.groups, stable=True)
    starts = xp.searchsorted(data.groups[rows], xp.arange(data.n_groups + 1))
    unknown = data._buckets or ((data.n_groups, n_rows),)
    shapes = bucket_shapes(np.sort(np.diff(starts))[::-1]) if xp is np else unknown
    return Folds(rows, starts, shapes), data.groups


def bucket_shapes(sizes: Int[np.ndarray, " folds"]) -> tuple[tuple[int, int], ...]:
    """`Folds.shapes` for falling sizes. A bucket is cut if that nearly halves its entries."""
    sizes = np.maximum(sizes, 1)
    saved = (len(sizes) - np.arange(len(sizes))) * (sizes[0] - sizes)
    if saved[cut := saved.argmax()] < max(0.45 * len(sizes) * sizes[0], LEAST_PADDING):
        return ((len(sizes), int(sizes[0])),)
    return bucket_shapes(sizes[:cut]) + bucket_shapes(sizes[cut:])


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
    if namespace(data.weights, members) is jnp:
        return replace(data, weights=jnp.asarray(data.weights).at[members].set(0, mode="drop"))
    weights = np.append(data.weights, data.weights[:1])
    weights[members] = 0
    return replace(data, weights=weights[:-1])
