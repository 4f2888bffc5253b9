"""Random batches of rows, in epochs."""

from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray

from jaxlin._data.data import Data
from jaxlin._data.record import Record, static
from jaxlin._data.sparse import Sparse
from jaxlin.evaluation._common._arguments import generator


@dataclass(frozen=True)
class Epochs:
    """Each epoch shuffles `rows` afresh, and passes over those that fill no whole batch.

    They are drawn on the host, since a shuffle takes longer to compile than an optimizer's step.

    Attributes:
        stream: Numbers that follow from the user's key.
        rows: Those of positive weight.
    """

    stream: list[int]
    rows: Int[np.ndarray, " rows"]
    size: int
    n_seeds: int

    @classmethod
    def of(cls, key: PRNGKeyArray, data: Data, size: int, n_seeds: int) -> "Epochs":
        rows = np.flatnonzero(data.weights).astype(np.int32)
        if size > len(rows):
            raise ValueError(
                f"batch_size is {size}, but there are only {len(rows)} rows of positive weight."
            )
        return cls(generator(key).integers(2**32, size=4).tolist(), rows, size, n_seeds)

    def batches(self, first: int, count: int) -> Int[np.ndarray, "count seeds size"]:
        """The rows of so many steps. No seed's depend on how many others there are."""
        in_epoch = len(self.rows) // self.size
        epochs = range(first // in_epoch, (first + count - 1) // in_epoch + 1)

        def of_seed(seed: int) -> np.ndarray:
            rngs = (np.random.default_rng([*self.stream, seed, epoch]) for epoch in epochs)
            orders = [rng.permutation(self.rows)[: in_epoch * self.size] for rng in rngs]
            return np.reshape(orders, (-1, self.size))[first % in_epoch :][:count]

        return np.stack(list(map(of_seed, range(self.n_seeds))), axis=1)


@dataclass(frozen=True)
class Minibatches(Record):
    """Takes batches out of the data.

    Attributes:
        scale: The rows of positive weight, over those in a batch.
        most_stored: The most entries that a batch of sparse rows can have.
    """

    scale: float
    size: int = static()
    n_seeds: int = static()
    most_stored: int = static()

    @classmethod
    def of(cls, epochs: Epochs, data: Data) -> "Minibatches":
        stored = np.bincount(data.X.rows) if isinstance(data.X, Sparse) else np.zeros(1)
        most_stored = max(1, int(np.sort(stored)[-epochs.size :].sum()))
        return cls(len(epochs.rows) / epochs.size, epochs.size, epochs.n_seeds, most_stored)

    def take(self, data: Data, rows: Int[Array, " size"]) -> Data:
        """These rows, weighted so that a sum over them estimates that over all."""
        batch = jax.tree.map(
            lambda each: self._sparse_rows(each, rows) if isinstance(each, Sparse) else each[rows],
            data,
            is_leaf=lambda each: isinstance(each, Sparse),
        )
        return replace(batch, weights=batch.weights * self.scale)

    def _sparse_rows(self, X: Sparse, rows: Array) -> Sparse:
        """Concrete input is stored row by row, so only the batch's own entries are read."""
        starts, ends = jnp.searchsorted(X.rows, jnp.stack([rows, rows + 1]))
        filled, slots = jnp.cumsum(ends - starts), jnp.arange(self.most_stored)
        owners = jnp.searchsorted(filled, slots, side="right")
        places = slots + jnp.take(ends - filled, owners, mode="fill", fill_value=len(X.values))
        values = jnp.take(X.values, places, mode="fill", fill_value=0)
        columns = jnp.take(X.columns, places, mode="fill", fill_value=X.shape[1])
        return Sparse(values, owners, columns, (self.size, X.shape[1]))
