"""scikit-learn's refits: the baseline of every speed ratio, and the reference for accuracy."""

import os
import time
import warnings
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

CORES = os.cpu_count() or 1
SOLVERS = ("lbfgs", "liblinear", "newton-cg", "newton-cholesky", "sag", "saga")


def estimator(standardize: bool, **options: Any) -> Any:
    regression = LogisticRegression(**options)  # its default penalty is l2 = 1
    return make_pipeline(StandardScaler(), regression) if standardize else regression


def _without(X: Any, y: np.ndarray, row: int) -> tuple[Any, np.ndarray]:
    kept = np.arange(len(y)) != row
    return X[kept], y[kept]


def refit(peer: Any, X: np.ndarray, y: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, float]:
    """The rows' held-out log probabilities, and the mean seconds per fold on one thread."""
    values, seconds = [], 0.0
    with threadpool_limits(1), warnings.catch_warnings(), np.errstate(divide="ignore"):
        warnings.simplefilter("ignore", ConvergenceWarning)
        for row in rows:
            training = _without(X, y, row)
            start = time.perf_counter()
            values.append(peer.fit(*training).predict_log_proba(X[[row]])[0])
            seconds += time.perf_counter() - start
    return np.array(values), seconds / len(rows)


def refit_path(
    solver: str, penalties: np.ndarray, X: np.ndarray, y: np.ndarray, rows: np.ndarray
) -> float:
    """The seconds that one fold takes on one thread, each penalty's fit starting from the last."""
    peer, training = (
        estimator(False, solver=solver, warm_start=True),
        np.delete(np.arange(len(y)), rows),
    )
    training_X, training_y = X[training], y[training]
    with threadpool_limits(1), warnings.catch_warnings(), np.errstate(divide="ignore"):
        warnings.simplefilter("ignore")
        start = time.perf_counter()
        for l2 in penalties:
            peer.C = 1 / l2
            peer.fit(training_X, training_y).predict_log_proba(X[rows])
        return time.perf_counter() - start


def solvers_for(X: np.ndarray, y: np.ndarray) -> list[str]:
    unfit = {"liblinear": y.max() > 1, "newton-cholesky": X.shape[1] > 2000}
    return [solver for solver in SOLVERS if not unfit.get(solver)]


def fastest_solver(standardize: bool, X: np.ndarray, y: np.ndarray) -> str:
    """The solver that is quickest at its default tolerance, by its best of several folds."""
    seconds = dict.fromkeys(solvers_for(X, y), np.inf)
    for row in range(9):
        for solver, best in seconds.items():
            if row < 2 or best < 2 * min(seconds.values()):
                peer = estimator(standardize, solver=solver)
                seconds[solver] = min(best, refit(peer, X, y, np.array([row]))[1])
    return min(seconds, key=seconds.__getitem__)


def tight_refits(standardize: bool, X: np.ndarray, y: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Held-out log probabilities, solved as far as float64 allows."""
    solver = "newton-cg" if X.shape[1] * y.max() > 200 else "newton-cholesky"
    peer = estimator(standardize, solver=solver, tol=1e-14, max_iter=200)
    values = []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # its line search gives up at the limit of precision
        for row in rows:
            peer.fit(*_without(X, y, row))
            # `predict_log_proba` takes the log of `1 - p`, which has lost the small values.
            scores = peer.decision_function(X[[row]])[0]
            scores = np.append(0, scores) if scores.ndim == 0 else scores
            values.append(scores - np.logaddexp.reduce(scores))
    return np.array(values)
