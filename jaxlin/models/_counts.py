"""Sums of counts by class, over all rows and without each row's group."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxlin._data.data import Data, class_count
from jaxlin._data.features import refuse_entries
from jaxlin._data.matrix import Matrix, entries, row_sums
from jaxlin._data.names import Names
from jaxlin._data.sparse import Sparse
from jaxlin._engine.task import Task
from jaxlin._run.tracing import namespace
from jaxlin.models._means import weights_by_class

MOST = 0.75  # of a sum. No two terms can both exceed it, even after rounding
COUNT_REMEDY = "A count must be a whole number, 0 or more."


def is_no_count(values: Any) -> Any:
    """Negative or fractional. NaN is neither."""
    return (values < 0) | (namespace(values).floor(values) < values)


def refuse_other_than_counts(X: Any, columns: Names) -> None:
    refuse_entries(X, columns, is_no_count, COUNT_REMEDY)


def rows_without(X: Matrix, is_bad: Callable[[Array], Array]) -> Bool[Array, " rows"]:
    return row_sums(X, is_bad(entries(X)).astype(float)) == 0


def class_sums(M: Matrix, data: Data) -> Float[Array, "classes columns"]:
    """Each column's weighted sum in each class."""
    shape = (class_count(data), M.shape[1])
    if not isinstance(M, Sparse):
        return weights_by_class(data.y, data.weights, shape[0]) @ M
    terms = jnp.asarray(data.weights)[M.rows] * M.values
    return jnp.zeros(shape).at[jnp.asarray(data.y)[M.rows], M.columns].add(terms, mode="drop")


def holds_out_groups(task: Task) -> bool:
    """Whether the folds are the rows or their groups, as a `Tally` takes them to be."""
    return task.width == 1 or task.data.groups is not None


@dataclass(frozen=True)
class Tally:
    """For each stored entry of `M`, its column's sum over the training rows of its own fold.

    No entry is negative, so a subtraction can only cancel for the one fold that has most of a sum.
    That fold gets the sum of the other terms, which is exactly 0 if there are none.

    Attributes:
        cells: Numbers the pairs of a group and a column in sparse data.
    """

    M: Matrix
    data: Data
    cells: Int[Array, " stored"] | None

    @classmethod
    def of(cls, M: Matrix, data: Data) -> "Tally":
        if data.groups is None or not isinstance(M, Sparse):
            return cls(M, data, None)
        groups = data.groups[M.rows]
        order = jnp.lexsort((M.columns, groups))
        steps = jnp.diff(jnp.stack([groups, M.columns])[:, order], prepend=-1).any(axis=0)
        return cls(M, data, jnp.zeros_like(order).at[order].set(jnp.cumsum(steps) - 1))

    def remaining(self, k: Int[Array, ""] | None) -> Array:
        """The sums in class `k`, or in each row's own. They have the shape of `entries(M)`."""
        M, data = self.M, self.data
        weights = data.weights if k is None else jnp.where(data.y == k, data.weights, 0)
        y, size = (data.y, class_count(data)) if k is None else (jnp.zeros_like(data.y), 1)
        if isinstance(M, Sparse):
            terms, size = weights[M.rows] * M.values, size * M.shape[1]
            places = y[M.rows].astype(int) * M.shape[1] + jnp.minimum(M.columns, M.shape[1] - 1)
            own = terms if self.cells is None else _shared(terms, self.cells, len(terms))
        else:
            terms, places = weights[:, None] * M, y
            own = terms if data.groups is None else _shared(terms, data.groups, data.n_groups)
        total = _shared(terms, places, size)
        most = own > MOST * total
        return jnp.where(most, _shared(jnp.where(most, 0, terms), places, size), total - own)


def by_class(
    held_out: Callable[[Array | None], Float[Array, " rows"]],
    full: Callable[[], Float[Array, "rows classes"]],
    data: Data,
) -> Float[Array, "rows classes"]:
    """`held_out(k)` for each class. A single row changes only its own; the rest stay `full`."""
    classes = np.arange(class_count(data))
    if data.groups is not None:
        return jax.lax.map(jax.checkpoint(held_out), classes).T
    return jnp.where(data.y[:, None] == classes[None], held_out(None)[:, None], full())


def _shared(terms: Array, places: Array, size: int | None) -> Array:
    """For each term, the sum of all terms in the same place."""
    return jax.ops.segment_sum(terms, places, size)[places]
