"""Reading the rows and the folds of a scikit-learn call."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import narwhals as nw
import numpy as np
import scipy.sparse
from jaxtyping import Bool, Int
from sklearn.base import is_regressor
from sklearn.model_selection import LeaveOneOut
from sklearn.utils import check_array, column_or_1d, get_tags
from sklearn.utils.multiclass import type_of_target


class NotCovered(Exception):
    """Says why the whole call goes to scikit-learn."""


@dataclass(frozen=True)
class Problem:
    """`X` is `given` as a float64 array or a CSR matrix, and `y` holds places in `classes`.

    For a regressor, `y` holds the numbers, and all rows are of one class.
    """

    given: Any
    given_y: Any
    X: Any
    y: np.ndarray
    classes: np.ndarray
    fold_of_row: Int[np.ndarray, " rows"]
    splits: list[Any] | None

    @property
    def sizes(self) -> Int[np.ndarray, " folds"]:
        return np.bincount(self.fold_of_row)

    @cached_property
    def seen(self) -> Bool[np.ndarray, "folds classes"]:
        """The classes that each fold has training rows of."""
        held = np.zeros((len(self.sizes), len(self.classes)), int)
        np.add.at(held, (self.fold_of_row, self.y), 1)
        return held < held.sum(axis=0)

    def test(self, fold: int) -> Int[np.ndarray, " held_out"]:
        """In the splitter's order."""
        return np.array([fold]) if self.splits is None else np.asarray(self.splits[fold][1])

    def train(self, fold: int) -> Int[np.ndarray, " training"]:
        if self.splits is None:
            return np.delete(np.arange(len(self.y)), fold)
        return np.asarray(self.splits[fold][0])

    def labels(self, rows: Int[np.ndarray, " some"]) -> Any:
        """These rows of `y`, in the type that it was given in: a series keeps its index."""
        y = nw.from_native(self.given_y, allow_series=True, pass_through=True)
        if isinstance(y, nw.Series | nw.DataFrame):
            return y[rows].to_native()
        return y[rows] if hasattr(y, "shape") else [y[row] for row in rows]

    def folds_with(self, rows: Bool[np.ndarray, " rows"]) -> Bool[np.ndarray, " folds"]:
        return np.bincount(self.fold_of_row, rows) > 0

    def folds_holding_all(
        self, marks: Bool[np.ndarray, "rows columns"]
    ) -> Bool[np.ndarray, " folds"]:
        """Those in whose training rows some column has no mark."""
        folds = np.broadcast_to(self.fold_of_row[:, None], marks.shape)
        first, last = (
            folds.min(0, where=marks, initial=len(marks)),
            folds.max(0, where=marks, initial=-1),
        )
        return np.isin(np.arange(len(self.sizes)), first[first == last]) | (last < 0).any()


def list_splits(cv: Any, X: Any, y: Any, groups: Any) -> list[Any] | None:
    """`None` for leave-one-out, whose training sets would take the square of the rows to list."""
    return None if type(cv) is LeaveOneOut else list(cv.split(X, y, groups))


def read_problem(estimator: Any, X: Any, y: Any, splits: list[Any] | None) -> Problem:
    numeric = is_regressor(estimator) and y is not None
    if numeric and np.ndim(y) != 1:
        raise NotCovered(f"y has shape {np.shape(y)}, not one number for each row")
    if not numeric and (y is None or (kind := type_of_target(y)) not in ("binary", "multiclass")):
        raise NotCovered(f"y is {'missing' if y is None else kind}, not one label for each row")
    if scipy.sparse.issparse(X) and not get_tags(estimator).input_tags.sparse:
        raise NotCovered("X is sparse, and the estimator takes dense rows")
    if np.ma.is_masked(X) or np.ma.is_masked(y):
        raise NotCovered("there are masked cells, which its own estimators take as they are")
    rows = check_array(X, accept_sparse="csr", dtype=np.float64, input_name="X")
    if numeric:
        classes, codes = np.zeros(1), check_array(y, ensure_2d=False, dtype=np.float64)
    else:
        classes, codes = np.unique(column_or_1d(y, warn=True), return_inverse=True)
    fold_of_row = np.arange(len(codes)) if splits is None else _partition(splits, len(codes))
    return Problem(X, y, rows, codes, classes, fold_of_row, splits)


def _partition(splits: list[Any], n_rows: int) -> Int[np.ndarray, " rows"]:
    """Each row's fold."""
    fold_of_row, tested = np.zeros(n_rows, int), np.zeros(n_rows, int)
    for fold, (train, test) in enumerate(splits):
        rows = np.concatenate([train, test])
        if rows.dtype.kind not in "iu" or not len(train) or not len(test):
            raise NotCovered(f"fold {fold} is not two lists of row numbers")
        if not np.array_equal(np.sort(rows), np.arange(n_rows)):
            raise NotCovered(f"fold {fold} does not train on just the rows outside its test set")
        fold_of_row[rows[len(train) :]] = fold
        tested[rows[len(train) :]] += 1
    if (tested != 1).any():
        raise NotCovered("the test sets do not hold each row once")
    return fold_of_row
