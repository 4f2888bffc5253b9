"""Reading the rows, the response and the weights of a scikit-learn call."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import narwhals as nw
import numpy as np
import scipy.sparse
from jaxtyping import Bool, Float, Int
from sklearn.base import is_regressor
from sklearn.utils import _safe_indexing, check_array, column_or_1d, get_tags
from sklearn.utils.multiclass import type_of_target

from jaxlin.sklearn._refusals import NotCovered
from jaxlin.sklearn._splits import Splits, read_splits


@dataclass(frozen=True)
class CrossValidation:
    """What is to be held out.

    Attributes:
        given: The rows as the user holds them.
        given_y: Likewise the response, which a scorer gets in its own type.
        X: `given`, with float64 in place of narrower floats, and as CSR if it is sparse.
        y: Places in `classes`. For a regressor it holds the numbers, and `classes` is `None`.
        weights: Each `sample_weight` among the call's `params`, under its name there.
        checks_convergence: False if the same estimator has been tried on much the same rows.
    """

    given: Any
    given_y: Any
    X: Any
    y: np.ndarray
    classes: Any
    splits: Splits
    weights: dict[str, Float[np.ndarray, " rows"]]
    checks_convergence: bool = True

    @cached_property
    def seen(self) -> Bool[np.ndarray, "folds classes"]:
        """The classes that each fold has training rows of."""
        return self.splits.training_sums(self.members.astype(int)) > 0

    @property
    def members(self) -> Bool[np.ndarray, "rows classes"]:
        return self.y[:, None] == np.arange(len(self.classes))

    @property
    def held_y(self) -> np.ndarray:
        """For each entry."""
        return self.y[self.splits.rows]

    def rows(self, rows: Int[np.ndarray, " some"]) -> Any:
        """A copy, which a step may change in place."""
        return self.X[rows] if isinstance(self.X, np.ndarray) else _safe_indexing(self.X, rows)

    def labels(self, rows: Int[np.ndarray, " some"]) -> Any:
        """These rows of `y`, in the type that it was given in: a series keeps its index."""
        y = self.given_y
        return y[rows] if isinstance(y, np.ndarray) else _safe_indexing(y, rows)


def read_problem(
    estimator: Any, X: Any, y: Any, listed: Any, params: Any = None
) -> CrossValidation:
    """`listed` is what `list_splits` gives."""
    numeric = is_regressor(estimator) and y is not None
    if numeric and np.ndim(y) != 1:
        raise NotCovered(f"y has shape {np.shape(y)}, not one number for each row")
    if not numeric and (y is None or (kind := type_of_target(y)) not in ("binary", "multiclass")):
        raise NotCovered(f"y is {'missing' if y is None else kind}, not one label for each row")
    if scipy.sparse.issparse(X) and not get_tags(estimator).input_tags.sparse:
        raise NotCovered("X is sparse, and the estimator takes dense rows")
    if np.ma.is_masked(X) or np.ma.is_masked(y):
        raise NotCovered("there are masked cells, which its own estimators take as they are")
    if numeric:
        classes, codes = None, check_array(y, ensure_2d=False, dtype=np.float64)
    else:
        classes, codes = np.unique(column_or_1d(y, warn=True), return_inverse=True)
    weights = {name: _weights(name, value, len(codes)) for name, value in (params or {}).items()}
    return CrossValidation(
        X, y, _widened(X), codes, classes, read_splits(listed, len(codes)), weights
    )


def _weights(name: str, value: Any, n_rows: int) -> Float[np.ndarray, " rows"]:
    if name.rpartition("__")[2] != "sample_weight":
        raise NotCovered(f"params has {name!r}, and only sample_weight is covered")
    weights = np.asarray(value, float)
    if weights.shape != (n_rows,) or not (np.isfinite(weights) & (weights >= 0)).all():
        raise NotCovered(f"{name} is not one finite number from 0 up for each row")
    return weights


def _widened(X: Any) -> Any:
    if scipy.sparse.issparse(X):
        return X.tocsr().astype(np.float64, copy=False)
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    if isinstance(frame, nw.DataFrame):
        narrow = [
            frame.get_column(name) for name, kind in frame.schema.items() if kind == nw.Float32
        ]
        return frame.with_columns(each.cast(nw.Float64) for each in narrow).to_native()
    rows = np.asarray(X) if not isinstance(X, np.ndarray) else X
    if rows.dtype.kind == "f":
        return rows.astype(np.float64, copy=False)
    # NumPy would turn a list's numbers into text, if there is any text among them.
    return X if rows.dtype.kind in "US" else rows
