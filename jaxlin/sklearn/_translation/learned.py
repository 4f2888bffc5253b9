"""What a fixed step would learn in each fold, found without fitting it to any."""

from typing import Any

import numpy as np
import scipy.sparse
from jaxtyping import Bool, Float, Int

from jaxlin.sklearn._splits import Splits


def medians(column: Float[np.ndarray, " rows"], splits: Splits) -> Float[np.ndarray, " folds"]:
    """Of the known values in each fold's training rows."""
    order = np.argsort(column)  # gaps come last
    ranks = np.argsort(order)[splits.rows]
    ranks = ranks[np.lexsort((ranks, splits.fold_of_entry))]
    # How many training rows lie below each held-out one.
    below = ranks - (np.arange(len(ranks)) - splits.starts[splits.fold_of_entry])

    def smallest(k: Int[np.ndarray, " folds"]) -> Float[np.ndarray, " folds"]:
        """The training value with k below it."""
        skipped = np.bincount(splits.fold_of_entry, below <= k[splits.fold_of_entry]).astype(int)
        return column[order.take(k + skipped, mode="clip")]

    known = splits.training_sums(np.isfinite(column).astype(int))
    return (smallest((known - 1) // 2) + smallest(known // 2)) / 2


def may_change_mode(codes: Int[np.ndarray, " known"], held: Any) -> Bool[np.ndarray, " folds"]:
    """Whether a fold holds out enough of the most frequent code for another to draw level.

    `held` is the matrix of folds by the rows of `codes`.
    """
    counts = np.bincount(codes, minlength=2)
    second, first = np.sort(counts)[-2:]
    return held @ (codes == counts.argmax()).astype(int) >= max(first - second, 1)


def lose_a_level(
    codes: Int[np.ndarray, "rows columns"], splits: Splits
) -> Bool[np.ndarray, " folds"]:
    """Whether a fold holds out every row that has some code in some column."""
    n_rows, n_columns = codes.shape
    levels = np.unique(codes * n_columns + np.arange(n_columns), return_inverse=True)[1]
    cells = np.repeat(np.arange(n_rows), n_columns), levels.ravel()
    return splits.folds_holding_all(scipy.sparse.csr_array((np.ones(codes.size, int), cells)))


def lose_an_extreme(
    X: Float[np.ndarray, "rows columns"], splits: Splits
) -> Bool[np.ndarray, " folds"]:
    """Whether a fold holds out every row that has some column's least or largest value."""
    return splits.folds_holding_all(np.hstack([np.nanmin(X, 0) == X, np.nanmax(X, 0) == X]))
