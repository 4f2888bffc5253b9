"""Every fold's predictions: from `jl.loo` where that is sure to agree, or else from a refit."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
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
from jaxlin.sklearn._rehearsal import rehearse
from jaxlin.sklearn._rounding import (
    blurred_selections,
    flat_selections,
    tied_classes,
    tied_rows,
    tied_selections,
)

AGREEMENT = 1e-6  # in probabilities
WIDE = 1000  # columns, from which a covariance matrix is too dear to form for a check


@dataclass(frozen=True)
class Predictions:
    """Of all rows.

    Attributes:
        codes: The predicted places in the classes.
        own_proba: Gives a fold's probabilities from scikit-learn's own fit, with its rounding.
            `None` where that fit would stop short of the optimum.
        remark: What to warn of, if anything.
    """

    log_proba: Float[np.ndarray, "rows classes"]
    codes: Int[np.ndarray, " rows"]
    own_proba: Callable[[int], Float[np.ndarray, "held_out seen"]] | None
    remark: str


def hold_out(plan: Plan, problem: Problem, progress: bool) -> Predictions:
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
        again[np.flatnonzero(flat_selections(problem))[:1]] = True  # for the warning of f_classif
    if not plan.iterative:
        again |= problem.folds_with(tied_classes(log_proba) | tied_rows(log_proba, problem))
    again |= plan.unsure

    _check_against_refits(plan, problem, log_proba, ~again)
    for fold in np.flatnonzero(again).tolist():
        rows = problem.test(fold)
        log_proba[rows], codes[rows] = _refit(plan, problem, fold)
    theirs = not plan.iterative and not isinstance(plan.classifier, Classifier)
    own_proba = partial(_own_proba, plan, problem) if theirs else None
    return Predictions(log_proba, codes, own_proba, " ".join(remarks))


def _loo(plan: Plan, problem: Problem, progress: bool) -> tuple[Any, Any, Any]:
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
    if dear:
        rehearse(plan.classifier, problem.classes, min(width, len(problem.classes)))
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
    test = problem.test(fold)
    try:
        with warnings.catch_warnings(action="error", category=jl.FitWarning):
            fitted = _fit(plan, problem, fold)
            log_proba = np.full((len(test), len(problem.classes)), -np.inf)
            # Each call gets a copy of its own, since a scaler may work in place.
            log_proba[:, fitted.classes_] = _log_proba(fitted, problem.X[test])
            return log_proba, fitted.predict(problem.X[test])
    except (ValueError, TypeError, IndexError, NotImplementedError, jl.FitWarning) as error:
        raise NotCovered(f"fold {fold} fails: {error}") from error


def _fit(plan: Plan, problem: Problem, fold: int) -> Any:
    train = problem.train(fold)
    return clone(plan.exact).fit(problem.X[train], problem.y[train])


def _own_proba(plan: Plan, problem: Problem, fold: int) -> np.ndarray:
    return _fit(plan, problem, fold).predict_proba(problem.X[problem.test(fold)])


def _log_proba(fitted: Any, X: Any) -> np.ndarray:
    """From the scores where there are any, since LDA's own logarithms lose small probabilities."""
    if not hasattr(fitted, "decision_function"):
        with np.errstate(divide="ignore"):  # the user may not have asked for logarithms
            return fitted.predict_log_proba(X)
    scores = fitted.decision_function(X)
    return log_softmax(scores if scores.ndim == 2 else np.outer(scores, [0, 1]), axis=1)
