"""Columns that leave a fit undetermined, or without a finite optimum. They only serve messages.

Each function takes concrete training rows, and gives the positions of such columns.
"""

import numpy as np
from jaxtyping import Float, Int

from jaxlin._data.constant import is_constant
from jaxlin._data.precision import epsilon

Rows = Float[np.ndarray, "rows features"]
Places = Int[np.ndarray, " some"]

MOST_WORK = 2e9  # multiplications, up to which a search for collinear columns is quick
MOST_CELLS, MOST_PROGRAMS = 100_000, 5  # the same for linear programs
PART = 1e-3  # of the largest, from which a column counts as a part of a combination


def constant(X: Rows) -> Places:
    """Those that have one value or none."""
    return np.flatnonzero(is_constant(np.fmin.reduce(X), np.fmax.reduce(X)))


def collinear(X: Rows) -> Places:
    """Those in a combination that is nearly constant. Of wide rows, those that equal another."""
    varying, Z = _standardised(X)
    if not 1 < len(varying) < len(X) or Z.size * len(varying) > MOST_WORK:
        signs = np.sign(Z[np.abs(Z).round(6).argmax(axis=0), np.arange(len(varying))])
        equal = np.unique((Z * signs).round(6) + 0, axis=1, return_inverse=True)[1].ravel()
        return varying[np.bincount(equal)[equal] > 1]
    _, sizes, directions = np.linalg.svd(Z, full_matrices=False)
    parts = np.linalg.norm(directions[sizes < epsilon() ** 0.3 * sizes[0]], axis=0)
    return varying[parts > PART * parts.max()]


def separating_alone(X: Rows, sides: Int[np.ndarray, " rows"]) -> Places:
    """Those that have a threshold with each row on its own side of it.

    Args:
        sides: 1 for a row whose likelihood rises without end with its linear predictor, -1 for one
            whose likelihood falls, and 0 for one that must lie on the threshold.
    """
    above, below = X[sides >= 0], X[sides <= 0]
    if not (len(above) and len(below)):
        return np.zeros(0, int)
    apart = (below.max(axis=0) <= above.min(axis=0)) | (above.max(axis=0) <= below.min(axis=0))
    return np.setdiff1d(np.flatnonzero(apart), constant(X))


def ordering_events(X: Rows, y: np.ndarray) -> Places:
    """Those in which each event has the largest value of the rows at risk, or each the least."""
    latest_first = np.argsort(-y[:, 0])
    last_at_risk = np.searchsorted(-y[latest_first, 0], -y[y[:, 1] > 0, 0], side="right") - 1
    ordered = [
        np.all(each[y[:, 1] > 0] >= np.maximum.accumulate(each[latest_first])[last_at_risk], axis=0)
        for each in (X, -X)
    ]
    return np.flatnonzero(ordered[0] != ordered[1])  # both hold of a constant column


def ordering_levels(X: Rows, y: np.ndarray) -> Places:
    """Those that never fall from one level to a higher one, or never rise."""
    levels = [X[y == level] for level in np.unique(y)]
    low, high = (
        np.array([extreme(rows, axis=0) for rows in levels]) for extreme in (np.min, np.max)
    )
    return np.flatnonzero(
        np.all(high[:-1] <= low[1:], axis=0) != np.all(low[:-1] >= high[1:], axis=0)
    )


def separating_together(X: Rows, sides: Int[np.ndarray, " rows"]) -> Places:
    """Few that have such a threshold in a combination of them."""
    varying, Z = _standardised(X)
    chosen, found = np.arange(len(varying)), np.zeros(0, int)
    for _ in range(MOST_PROGRAMS if Z.size <= MOST_CELLS else 0):
        if not (len(chosen) and (parts := _shortest_combination(Z[:, chosen], sides)).any()):
            break
        order = np.argsort(parts)
        found = chosen[order[parts[order] > PART * parts.max()]]
        chosen = found[1:]  # the least of them may not be needed
    return varying[np.sort(found)]


def _shortest_combination(Z: Rows, sides: np.ndarray) -> Float[np.ndarray, " features"]:
    """The sizes of its coefficients, whose sum is least; or zeros if none separates."""
    from scipy.optimize import linprog  # slow to import

    # The unknowns are each coefficient's positive and negative part, and the intercept.
    A = np.column_stack([Z, -Z, np.ones(len(Z))])
    margins, on_it = sides[sides != 0, None] * A[sides != 0], A[sides == 0]
    found = linprog(
        np.append(np.ones(2 * Z.shape[1]), 0),
        A_ub=-margins,
        b_ub=np.zeros(len(margins)),
        A_eq=np.vstack([on_it, margins.sum(axis=0)]),
        b_eq=np.append(np.zeros(len(on_it)), len(Z)),
        bounds=[(0, None)] * (2 * Z.shape[1]) + [(None, None)],
    )
    return found.x[:-1].reshape(2, -1).sum(axis=0) if found.success else np.zeros(Z.shape[1])


def _standardised(X: Rows) -> tuple[Places, Rows]:
    """The columns that vary and miss no value: their places, and their standard scores."""
    varying = np.setdiff1d(np.flatnonzero(np.isfinite(X).all(axis=0)), constant(X))
    centred = X[:, varying].astype(np.float64) - X[:, varying].mean(axis=0, dtype=np.float64)
    centred /= np.abs(centred).max(axis=0)  # or the squares might overflow
    return varying, centred / centred.std(axis=0)
