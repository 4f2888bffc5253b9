"""Random batches of rows, in epochs."""

from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray

from jaxlin._data.data import Data
from jaxlin._data.record import Record, static
from jaxlin._data.sparse import Sparse


@dataclass(frozen=True)
class Minibatches(Record):
    """Each epoch shuffles `rows` afresh, and passes over those that fill no whole batch.

    Attributes:
        rows: Those of positive weight.
        most_stored: The most entries that a batch of sparse rows can have.
    """

    key: PRNGKeyArray
    rows: Int[Array | np.ndarray, " rows"]
    size: int = static()
    most_stored: int = static()

    @classmethod
    def of(cls, key: PRNGKeyArray, data: Data, size: int) -> "Minibatches":
        rows = np.flatnonzero(data.weights)
        if size > len(rows):
            raise ValueError(
                f"batch_size is {size}, but there are only {len(rows)} rows of positive weight."
            )
        stored = np.bincount(data.X.rows) if isinstance(data.X, Sparse) else np.zeros(1)
        return cls(key, rows, size, max(1, int(np.sort(stored)[-size:].sum())))

    def shuffled(self, epoch: Array | int) -> Int[Array, " rows"]:
        return jax.random.permutation(jax.random.fold_in(self.key, epoch), self.rows)

    def order_at(self, step: Array, order: Array, since: Array) -> Int[Array, " rows"]:
        """The order at `step`, given the `order` at an earlier one."""
        epoch, earlier = step // self._in_epoch, since // self._in_epoch
        return jax.lax.cond(epoch == earlier, lambda _: order, self.shuffled, epoch)

    def take(self, data: Data, order: Array, step: Array | int) -> Data:
        """A step's rows, weighted so that a sum over them estimates that over all."""
        rows = jax.lax.dynamic_slice_in_dim(order, step % self._in_epoch * self.size, self.size)
        batch = jax.tree.map(
            lambda each: self._sparse_rows(each, rows) if isinstance(each, Sparse) else each[rows],
            data,
            is_leaf=lambda each: isinstance(each, Sparse),
        )
        return replace(batch, weights=batch.weights * (len(self.rows) / self.size))

    @property
    def _in_epoch(self) -> int:
        return len(self.rows) // self.size

    def _sparse_rows(self, X: Sparse, rows: Array) -> Sparse:
        """Concrete input is stored row by row, so only the batch's own entries are read."""
        starts, ends = jnp.searchsorted(X.rows, jnp.stack([rows, rows + 1]))
        filled, slots = jnp.cumsum(ends - starts), jnp.arange(self.most_stored)
        owners = jnp.searchsorted(filled, slots, side="right")
        places = slots + jnp.take(ends - filled, owners, mode="fill", fill_value=len(X.values))
        values = jnp.take(X.values, places, mode="fill", fill_value=0)
        columns = jnp.take(X.columns, places, mode="fill", fill_value=X.shape[1])
        return Sparse(values, owners, columns, (self.size, X.shape[1]))
