"""The folds of a scikit-learn splitter. Their test sets may overlap, and need not hold every row.

An *entry* is one row in one test set. Held-out results are listed by entry, fold after fold.
"""

import itertools
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse
from jaxtyping import Bool, Int
from sklearn.model_selection import LeaveOneOut, LeavePOut

from jaxlin.sklearn._refusals import NotCovered


@dataclass(frozen=True)
class Splits:
    """The test sets, and what the training rows of each fold hold.

    Attributes:
        rows: Each entry's row, in the splitter's order.
        sizes: Of the test sets.
        trains: The training rows in the splitter's order. `None` for all other rows, ascending.
        complementary: Whether every fold trains on all the rows outside its test set.
    """

    n_rows: int
    rows: Int[np.ndarray, " entries"]
    sizes: Int[np.ndarray, " folds"]
    trains: list[np.ndarray] | None = None
    complementary: bool = True

    def __len__(self) -> int:
        return len(self.sizes)

    @cached_property
    def starts(self) -> Int[np.ndarray, " folds+1"]:
        return np.append(0, np.cumsum(self.sizes))

    @cached_property
    def fold_of_entry(self) -> Int[np.ndarray, " entries"]:
        return np.repeat(np.arange(len(self)), self.sizes)

    @cached_property
    def held(self) -> Any:
        """A sparse matrix of folds by rows, with a 1 for each entry."""
        ones = np.ones(len(self.rows), int)
        return scipy.sparse.csr_array((ones, self.rows, self.starts), (len(self), self.n_rows))

    @property
    def is_partition(self) -> bool:
        return bool((np.bincount(self.rows, minlength=self.n_rows) == 1).all())

    def entries(self, fold: int) -> Int[np.ndarray, " held_out"]:
        return np.arange(self.starts[fold], self.starts[fold + 1])

    def test(self, fold: int) -> Int[np.ndarray, " held_out"]:
        return self.rows[self.entries(fold)]

    def train(self, fold: int) -> Int[np.ndarray, " training"]:
        if self.trains is None:
            return np.delete(np.arange(self.n_rows), self.test(fold))
        return self.trains[fold]

    def training_sums(self, values: np.ndarray) -> np.ndarray:
        """For each fold, the sum of `values` over its training rows."""
        if self.complementary:
            return values.sum(axis=0) - self.held @ values
        return np.array([values[self.train(fold)].sum(axis=0) for fold in range(len(self))])

    def means(self, values: np.ndarray) -> np.ndarray:
        """For each fold, the mean of `values` over its entries."""
        return np.bincount(self.fold_of_entry, values) / self.sizes

    def folds_with(self, entries: Bool[np.ndarray, " entries"]) -> Bool[np.ndarray, " folds"]:
        return np.bincount(self.fold_of_entry, entries) > 0

    def folds_holding_all(self, marks: Any) -> Bool[np.ndarray, " folds"]:
        """Those whose test set has all the marked rows of some column of `marks`, dense or not."""
        totals = np.asarray(marks.sum(axis=0)).ravel()
        rare = np.flatnonzero(totals <= self.sizes.max())
        counts = (self.held @ scipy.sparse.csr_array(marks[:, rare], dtype=int)).tocoo()
        whole = counts.row[counts.data == totals[rare][counts.col]]
        return np.isin(np.arange(len(self)), whole) | (totals == 0).any()

    def rounds(self, folds: Int[np.ndarray, " some"]) -> list[Int[np.ndarray, " few"]]:
        """`folds`, packed into few sets within which no test sets overlap.

        Each fold joins the first round that has room. A row's rounds so far are a number's bits.
        """
        if self.is_partition:
            return [folds]
        taken, rounds = [0] * self.n_rows, dict[int, list[int]]()
        for fold in folds.tolist():
            rows, full = self.test(fold).tolist(), 0
            for row in rows:
                full |= taken[row]
            first_free = ~full & (full + 1)
            for row in rows:
                taken[row] |= first_free
            rounds.setdefault(first_free, []).append(fold)
        return [np.array(each) for each in rounds.values()]

    def as_groups(self, folds: Int[np.ndarray, " few"]) -> tuple[np.ndarray, np.ndarray | None]:
        """The entries of a round, and the `groups` with which `jl.loo` holds its folds out.

        The rows left over are dealt into further groups of no greater size.
        """
        sizes = self.sizes[folds]
        ends = np.cumsum(sizes)
        entries = np.arange(ends[-1]) + np.repeat(self.starts[folds] - (ends - sizes), sizes)
        if sizes.max() == 1:
            return entries, None
        groups = np.full(self.n_rows, -1)
        groups[self.rows[entries]] = np.repeat(np.arange(len(folds)), sizes)
        if left := self.n_rows - len(entries):
            groups[groups < 0] = len(folds) + np.arange(left) % -(-left // sizes.max())
        return entries, groups


def list_splits(cv: Any, X: Any, y: Any, groups: Any) -> Any:
    """The folds as a list, since a splitter may give others when it is asked again.

    One that leaves out every set of some size stays as it is: its training rows are too many.
    """
    if type(cv) not in (LeaveOneOut, LeavePOut):
        return list(cv.split(X, y, groups))
    next(cv.split(X, y, groups))  # it refuses too few rows, and warns that it ignores groups
    return cv


def read_splits(listed: Any, n_rows: int) -> Splits:
    """Of what `list_splits` gives."""
    if not isinstance(listed, list):
        size = getattr(listed, "p", 1)
        tests = itertools.combinations(range(n_rows), size)
        rows = np.fromiter(itertools.chain.from_iterable(tests), int)
        return Splits(n_rows, rows, np.full(len(rows) // size, size))
    trains, tests_of_folds, complementary = [], [], True
    for fold, (train, test) in enumerate(listed):
        rows = np.concatenate([train, test])
        if rows.dtype.kind not in "iu" or not len(train) or not len(test):
            raise NotCovered(f"fold {fold} is not two lists of row numbers")
        if rows.min() < 0 or rows.max() >= n_rows or np.bincount(rows).max() > 1:
            raise NotCovered(f"fold {fold} does not name rows from 0 to {n_rows - 1}, each once")
        complementary &= len(rows) == n_rows
        trains.append(np.asarray(train))
        tests_of_folds.append(np.asarray(test))
    sizes = np.array([len(test) for test in tests_of_folds])
    return Splits(n_rows, np.concatenate(tests_of_folds), sizes, trains, complementary)
