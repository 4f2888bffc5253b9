"""Where scikit-learn's result rests on its own rounding, so that only its own fit gives it."""

from typing import Any

import numpy as np
import scipy.sparse
from jaxtyping import Bool, Float, Int

from jaxlin.sklearn._problem import CrossValidation
from jaxlin.sklearn._refusals import NotCovered
from jaxlin.sklearn._splits import Splits

TIE = 1e-9  # a gap in log probabilities, or in shares, that rounding may decide
FAINT = 1e-4  # a spread, over the values' size, whose squares keep half their digits in a sum
CELLS = 2**20  # of folds times rows or columns, that are worked on at once


def tied_classes(log_proba: Float[np.ndarray, "entries classes"]) -> Bool[np.ndarray, " entries"]:
    return (log_proba >= log_proba.max(axis=1, keepdims=True) - TIE).sum(axis=1) > 1


def tied_rows(log_proba: np.ndarray, problem: CrossValidation) -> Bool[np.ndarray, " entries"]:
    """Those that tie with a row of another class in their fold. Their order moves an AUC."""
    finite = np.maximum(log_proba, -1e300)
    odds = finite[:, -1] - finite[:, 0]
    order = np.lexsort((odds, folds := problem.splits.fold_of_entry))
    near = np.diff(odds[order]) <= TIE * np.maximum(np.abs(odds[order][1:]), 1)
    rivals = (np.diff(folds[order]) == 0) & (np.diff(problem.held_y[order]) != 0)
    return np.isin(np.arange(len(odds)), order[1:][near & rivals])


def check_scaling(X: Any, splits: Splits) -> None:
    """`StandardScaler` leaves a nearly constant column alone, up to a wider limit than jaxlin."""
    n_rows = splits.n_rows
    columns, X = _full_columns(X, fewest := n_rows - splits.sizes.max())
    middle = _middle(X) if np.isfinite(X).all() else np.nanquantile(X, 0.5, axis=0, method="lower")
    near = np.abs(X - middle) <= n_rows**1.5 * np.finfo(float).eps * np.abs(middle)
    blurred = ((near | np.isnan(X)).sum(axis=0) >= fewest) & (near & (middle != X)).any(axis=0)
    if blurred.any():
        raise NotCovered(f"column {columns[np.argmax(blurred)]} is constant but for rounding")


def blurred_selections(problem: CrossValidation) -> Bool[np.ndarray, " folds"]:
    """The folds in which a column hardly varies within the classes.

    `f_classif` subtracts sums of squares. So it may rank such a column first though it is constant,
    or last though it separates the classes.
    """
    X = _full_columns(problem.X, np.bincount(problem.y).min() / 2)[1]
    middles = np.array([_middle(X[problem.y == code]) for code in range(len(problem.classes))])
    apart = np.abs(X - middles[problem.y])
    far = apart > FAINT * np.abs(middles).max(axis=0)
    # The sums of one whole number are exact.
    exact = (middles == np.round(middles[0])).all(axis=0) & ((apart == 0) | far).all(axis=0)
    return problem.splits.folds_holding_all(far[:, ~exact])


def flat_selections(problem: CrossValidation) -> Bool[np.ndarray, " folds"]:
    """The folds in which a column has one value in all training rows: 0, if it is sparse."""
    usual = 0 if scipy.sparse.issparse(problem.X) else _middle(problem.X)
    return problem.splits.folds_holding_all(usual != problem.X)


def tied_selections(problem: CrossValidation, k: int) -> Bool[np.ndarray, " folds"]:
    """The folds in which rounding may decide whether a column is among the `k` best."""
    folds = np.arange(len(problem.splits))
    if scipy.sparse.issparse(problem.X):
        X, centre = scipy.sparse.csr_array(problem.X), np.zeros(problem.X.shape[1])
    else:
        centre = _middle(problem.X)
        X = problem.X - centre
    members = [np.flatnonzero(rows) for rows in problem.members.T]
    classes = [(problem.splits.held[:, rows], X[rows], X[rows] * X[rows]) for rows in members]

    def tied(some: Int[np.ndarray, " some"]) -> Bool[np.ndarray, " some"]:
        share, error = _explained(classes, centre, some)
        chosen, others = np.split(np.argpartition(-share, k, axis=1), [k], axis=1)
        least = np.take_along_axis(share - error, chosen, axis=1).min(axis=1)
        return ~(least > np.take_along_axis(share + error, others, axis=1).max(axis=1))

    parts = np.array_split(folds, -(-len(folds) // max(1, CELLS // max(X.shape))))
    with np.errstate(all="ignore"):
        return np.concatenate([tied(some) for some in parts])


def _explained(
    classes: list[Any], centre: Float[np.ndarray, " features"], folds: Int[np.ndarray, " some"]
) -> tuple[Float[np.ndarray, "some features"], Float[np.ndarray, "some features"]]:
    """The share of a column's spread that lies between classes, and how far rounding can move it.

    It ranks columns as F does, and is -1 for a constant one. Each of `classes` has its columns of
    `Splits.held`, its rows' distances from `centre`, and the squares of those.
    """
    count = total = squares = all_squares = between = np.zeros(())
    for held, distances, squared in classes:
        some = held[folds]
        rows, sums = some.shape[1] - some.sum(axis=1)[:, None], distances.sum(0) - some @ distances
        count, total, all_squares = count + rows, total + sums, all_squares + squared.sum(0)
        squares = squares + (squared.sum(0) - some @ squared)
        between = between + sums**2 / np.maximum(rows, 1)
    between, spread = between - total**2 / count, squares - total**2 / count
    lost = 8 * count * np.finfo(float).eps * (all_squares + count * centre**2)
    constant = spread == 0
    return np.where(constant, -1, between / spread), np.where(constant, 0, TIE + lost / abs(spread))


def _middle(X: Float[np.ndarray, "rows features"]) -> Float[np.ndarray, " features"]:
    return np.partition(X, len(X) // 2, axis=0)[len(X) // 2]


def _full_columns(X: Any, fewest: float) -> tuple[np.ndarray, np.ndarray]:
    """The places and values of the columns that store at least so many rows."""
    if not scipy.sparse.issparse(X):
        return np.arange(X.shape[1]), X
    columns = np.flatnonzero(np.bincount(X.indices, minlength=X.shape[1]) >= fewest)
    return columns, X[:, columns].toarray()
