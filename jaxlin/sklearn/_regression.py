"""The held-out means of `Lasso` and `ElasticNet`, and their scores."""

import numbers
import warnings
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jaxtyping import Float
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.linear_model import ElasticNet, Lasso
from sklearn.metrics import get_scorer

import jaxlin as jl
from jaxlin.sklearn._estimators import refusal, refuse_other_settings
from jaxlin.sklearn._pipeline import read_steps, split_steps
from jaxlin.sklearn._problem import NotCovered, Problem
from jaxlin.sklearn._rehearsal import rehearse
from jaxlin.sklearn._responses import score_fold
from jaxlin.sklearn._rounding import check_scaling

UNDERSTOOD = (
    "alpha l1_ratio fit_intercept precompute max_iter copy_X tol warm_start random_state selection"
)
BY_ROW = {"neg_mean_squared_error": np.square, "neg_mean_absolute_error": np.abs}


@dataclass(frozen=True)
class Means:
    """The held-out predictions of all rows."""

    problem: Problem
    values: Float[np.ndarray, " rows"]

    def respond(self, method: str) -> np.ndarray:
        return self.values

    def score_folds(self, scoring: Any) -> Float[np.ndarray, " folds"]:
        problem = self.problem
        if scoring in BY_ROW:  # a scorer's own checks would take most of the time
            errors = BY_ROW[scoring](self.values - problem.y)
            return -np.bincount(problem.fold_of_row, errors) / problem.sizes
        scorer, responder = get_scorer(scoring or "r2"), _Responder(self.values)
        folds = range(len(problem.sizes))
        return np.array([score_fold(scorer, responder, problem, fold) for fold in folds])


class _Responder(RegressorMixin, BaseEstimator):
    """Stands for a fitted regressor. It takes row numbers."""

    def __init__(self, means: np.ndarray) -> None:
        self.means = means

    def predict(self, rows: Any) -> np.ndarray:
        return self.means[rows]


def hold_out_means(estimator: Any, problem: Problem, progress: bool) -> Means:
    """These estimators penalise a mean loss, so folds of each size have a penalty of their own."""
    *steps, regressor = split_steps(estimator)
    standardize, (n_rows, _) = _read(regressor, steps, problem), problem.X.shape
    groups = None if len(problem.sizes) == n_rows else problem.fold_of_row
    training_rows, means = (n_rows - problem.sizes)[problem.fold_of_row], np.zeros(n_rows)
    for count in np.unique(training_rows):
        strength, rows = count * regressor.alpha, training_rows == count
        model = jl.GLM(
            l1=strength * regressor.l1_ratio,
            l2=strength * (1 - regressor.l1_ratio),
            standardize=standardize,
            intercept=bool(regressor.fit_intercept),
        )
        with jax.enable_x64(True), warnings.catch_warnings(action="ignore", category=jl.FitWarning):
            held = jl.loo(model, problem.X, problem.y, groups=groups, progress=progress)
            means[rows], status = np.asarray(held.predictions)[rows], np.asarray(held.status)[rows]
        if status.any():
            raise NotCovered(
                f"folds are flagged {jl.Status(int(np.bitwise_or.reduce(status))).name}"
            )
    return Means(problem, means)


def _read(regressor: Any, steps: list[Any], problem: Problem) -> bool:
    """Refuses what is not covered, and gives `standardize`."""
    if type(regressor) not in (Lasso, ElasticNet):
        raise NotCovered(f"{type(regressor).__name__} is not covered")
    refuse_other_settings(regressor, UNDERSTOOD)
    if not isinstance(regressor.alpha, numbers.Real) or regressor.alpha == 0:
        raise refusal(regressor, "alpha")
    if not isinstance(regressor.precompute, bool):
        raise refusal(regressor, "precompute")
    rehearse(regressor, problem.classes, n_features=1)
    scaler, k = read_steps(steps, problem)
    if k is not None:
        raise NotCovered(f"SelectKBest before {type(regressor).__name__} is not covered")
    if scaler is None:
        return False
    if not regressor.fit_intercept:
        raise NotCovered("a StandardScaler is covered only before a regression with an intercept")
    check_scaling(problem)
    return bool(scaler.with_std)
