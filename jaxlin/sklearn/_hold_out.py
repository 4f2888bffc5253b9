"""Every fold's predictions: from `jl.loo` where that is sure to agree, or else from a refit."""

import warnings
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import log_softmax
from sklearn.base import clone

import jaxlin as jl
from jaxlin.sklearn._classifier import Classifier
from jaxlin.sklearn._pipeline import Plan
from jaxlin.sklearn._problem import NotCovered, Problem
from jaxlin.sklearn._rounding import blurred_selections, tied_classes, tied_rows, tied_selections

AGREEMENT = 1e-6  # in probabilities
WIDE = 1000  # columns, from which a covariance matrix is too dear to form for a check


@dataclass(frozen=True)
class Predictions:
    """Of all rows.

    Attributes:
        codes: The predicted places in the classes.
        remark: What to warn of, if anything.
    """

    log_proba: Float[np.ndarray, "rows classes"]
    codes: Int[np.ndarray, " rows"]
    remark: str


def hold_out(plan: Plan, problem: Problem, progress: bool | None) -> Predictions:
    log_proba, codes, status = _loo(plan, problem, progress)
    again, remarks = problem.folds_with(status != 0), []
    if again.any():
        flags = jl.Status(int(np.bitwise_or.reduce(status)))
        fault = f"{again.sum()} of {len(again)} folds are flagged {flags.name}"
        if again.mean() > 0.5 or (plan.iterative and flags != jl.Status.MISSING_CLASS):
            raise NotCovered(fault)
        remarks.append(f"{fault}, and were refitted one by one.")
    if isinstance(plan.model, jl.SelectFeatures):
        if (blurred := blurred_selections(problem)).any():
            remarks.append(
                f"In {blurred.sum()} folds a column hardly varies within the classes, and "
                "f_classif may rank it wrongly. They were refitted with its ranking. "
                "jl.SelectFeatures has the exact one."
            )
        again |= blurred | tied_selections(problem, plan.model.k)
    if not plan.iterative:
        again |= problem.folds_with(tied_classes(log_proba) | tied_rows(log_proba, problem))
    again |= plan.unsure

    _check_against_refits(plan, problem, log_proba, ~again)
    for fold in np.flatnonzero(again).tolist():
        rows = problem.test(fold)
        log_proba[rows], codes[rows] = _refit(plan, problem, fold)
    return Predictions(log_proba, codes, " ".join(remarks))


def _loo(plan: Plan, problem: Problem, progress: bool | None) -> tuple[Any, Any, Any]:
    """Log probabilities, predictions and status."""
    single_rows = len(problem.sizes) == len(problem.y)
    with jax.enable_x64(True), warnings.catch_warnings(action="ignore", category=jl.FitWarning):
        held = jl.loo(
            plan.model,
            plan.X,
            problem.y,
            weights=plan.weights,
            groups=None if single_rows else problem.fold_of_row,
            n_classes=len(problem.classes),
            progress=progress,
        )
        return np.array(held.log_proba), np.array(held.predictions), np.asarray(held.status)


def _check_against_refits(
    plan: Plan, problem: Problem, log_proba: np.ndarray, trusted: Bool[np.ndarray, " folds"]
) -> None:
    """A closed form must agree with scikit-learn's fits without the least and the most certain row.

    That shows settings that it refuses, directions that its `tol` drops, and other versions'
    definitions.
    """
    width = plan.model.k if isinstance(plan.model, jl.SelectFeatures) else plan.X.shape[1]
    dear = getattr(plan.classifier, "solver", None) in ("lsqr", "eigen") and width > WIDE
    if dear or plan.iterative or isinstance(plan.classifier, Classifier) or not trusted.any():
        return
    rows = np.flatnonzero(trusted[problem.fold_of_row])
    telling = rows[[log_proba[rows].max(axis=1).argmin(), log_proba[rows].min(axis=1).argmin()]]
    for fold in np.unique(problem.fold_of_row[telling]).tolist():
        theirs, ours = _refit(plan, problem, fold)[0], log_proba[problem.test(fold)]
        if not (gap := np.abs(np.exp(theirs) - np.exp(ours)).max()) <= AGREEMENT:
            raise NotCovered(
                f"its own fit of fold {fold} differs by {gap:.2g} in a probability, through its "
                "rounding or a `tol` that drops a direction"
            )


def _refit(plan: Plan, problem: Problem, fold: int) -> tuple[np.ndarray, np.ndarray]:
    """The log probabilities and predictions of a fold's rows."""
    train, test = problem.train(fold), problem.test(fold)
    try:
        with warnings.catch_warnings(action="ignore"):
            warnings.simplefilter("error", jl.FitWarning)
            fitted = clone(plan.exact).fit(problem.X[train], problem.y[train])
            log_proba = np.full((len(test), len(problem.classes)), -np.inf)
            # Each call gets a copy of its own, since a scaler may work in place.
            log_proba[:, fitted.classes_] = _log_proba(fitted, problem.X[test])
            return log_proba, fitted.predict(problem.X[test])
    except (ValueError, TypeError, IndexError, NotImplementedError, jl.FitWarning) as error:
        raise NotCovered(f"fold {fold} fails: {error}") from error


def _log_proba(fitted: Any, X: Any) -> np.ndarray:
    """From the scores where there are any, since LDA's own logarithms lose small probabilities."""
    if not hasattr(fitted, "decision_function"):
        return fitted.predict_log_proba(X)
    scores = fitted.decision_function(X)
    return log_softmax(scores if scores.ndim == 2 else np.outer(scores, [0, 1]), axis=1)
