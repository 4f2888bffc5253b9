"""Random training sets that hold every class."""

from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse
from jaxtyping import Int

from jaxlin._data.data import Data
from jaxlin._data.sparse import Sparse
from jaxlin._data.text import brief
from jaxlin.evaluation._common._arguments import read_count

TRIES = 100  # at a plain draw, after which one row of each class is drawn first


class Sampler:
    """Draws among the rows of positive weight, in a time that follows the size drawn."""

    def __init__(self, data: Data) -> None:
        self.data, self.rows = data, np.flatnonzero(data.weights)
        self.y = np.zeros(len(self.rows), int) if data.n_classes is None else data.y[self.rows]
        self.classes = [np.flatnonzero(self.y == code) for code in np.unique(self.y)]
        self.X = X = data.X
        if isinstance(X, Sparse):
            self.X = scipy.sparse.csr_array((X.values, (X.rows, X.columns)), X.shape)

    def read_sizes(self, sizes: Any) -> list[int]:
        if np.ndim(sizes) != 1 or len(sizes) == 0:
            raise ValueError(f"sizes must be a list of numbers of rows, not {brief(sizes)}.")
        counts = [read_count("Each of sizes", size) for size in np.asarray(sizes).tolist()]
        if min(counts) < len(self.classes):
            raise ValueError(
                f"sizes holds {min(counts)}, which cannot hold all {len(self.classes)} classes."
            )
        if max(counts) >= len(self.rows):
            raise ValueError(
                f"sizes holds {max(counts)}, which leaves none of {len(self.rows)} rows to test."
            )
        return counts

    def draw(self, rng: np.random.Generator, size: int) -> Int[np.ndarray, " size"]:
        for _ in range(TRIES):
            drawn = rng.choice(len(self.rows), size, replace=False)
            if np.count_nonzero(np.bincount(self.y[drawn])) == len(self.classes):
                return self.rows[drawn]
        firsts = np.array([rng.choice(members) for members in self.classes])
        return self.rows[np.append(firsts, drawn[~np.isin(drawn, firsts)])[:size]]

    def take(self, index: Int[np.ndarray, "draws padded"], size: int) -> Data:
        """The draws' data, stacked. The rows past `size` get weight 0."""
        data = self.data
        weights = data.weights[index] * (np.arange(index.shape[1]) < size)
        X = self._sparse_rows(index, size) if isinstance(data.X, Sparse) else self.X[index]
        y, offset = (None if each is None else each[index] for each in (data.y, data.offset))
        return replace(data, X=X, y=y, offset=offset, weights=weights)

    def _sparse_rows(self, index: np.ndarray, size: int) -> Sparse:
        draws = [self.X[rows[:size]].tocoo() for rows in index]
        shape, stored = (index.shape[1], self.X.shape[1]), max(draw.nnz for draw in draws)

        def padded(name: str, dtype: Any, padding: int) -> Any:
            array = np.full((len(draws), 1 << stored.bit_length()), padding, dtype)
            for row, draw in zip(array, draws, strict=True):
                row[: draw.nnz] = getattr(draw, name)
            return array

        places = padded("row", np.int32, shape[0]), padded("col", np.int32, shape[1])
        return Sparse(padded("data", self.X.dtype, 0), places[0], places[1], shape)
