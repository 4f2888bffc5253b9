"""One fold, fitted by scikit-learn itself: exactly, or as tightly as jaxlin would."""

import warnings
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from scipy.special import log_softmax
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import jaxlin as jl
from jaxlin.sklearn._capture import captured_warnings
from jaxlin.sklearn._classifier import Classifier
from jaxlin.sklearn._problem import Problem
from jaxlin.sklearn._refusals import NotCovered, is_of_the_input
from jaxlin.sklearn._regressor import Regressor
from jaxlin.sklearn._translation.plan import Plan, innermost, on_total

CERTAIN = np.log(1e-6)  # a log probability below this is as good as 0


def refit(
    plan: Plan, problem: Problem, fold: int
) -> tuple[np.ndarray, Int[np.ndarray, " held_out"]]:
    """The log probabilities or means of the fold's test rows, and their predicted classes."""
    try:
        with captured_warnings() as caught:
            found = _predict(*_fit(plan, problem, fold), problem)
    except Exception as error:
        if not is_of_the_input(error):
            raise
        raise NotCovered(f"fold {fold} fails: {error}") from error
    for each in caught:
        if isinstance(each, jl.FitWarning):
            raise NotCovered(f"fold {fold} fails: {each}")
        warnings.warn(each, stacklevel=2)
    return found


def _predict(fitted: Any, rows: Any, problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    if problem.classes is None:
        means = fitted.predict(rows)
        return means, np.zeros(len(means), int)
    seen = np.searchsorted(problem.classes, fitted.classes_)
    log_proba = np.full((rows.shape[0], len(problem.classes)), -np.inf)
    log_proba[:, seen] = _log_proba(fitted, rows)
    return log_proba, np.searchsorted(problem.classes, fitted.predict(rows))


def own_proba(plan: Plan, problem: Problem, fold: int) -> Float[np.ndarray, "held_out seen"]:
    """With scikit-learn's rounding."""
    fitted, rows = _fit(plan, problem, fold)
    return fitted.predict_proba(rows)


def _fit(plan: Plan, problem: Problem, fold: int) -> tuple[Any, Any]:
    """The fitted last step, and the test rows as it takes them."""
    train, translation = problem.splits.train(fold), plan.translation
    y = problem.y[train] if problem.classes is None else problem.classes[problem.y[train]]

    def options(weights: Any) -> dict[str, Any]:
        return {} if weights is None else {"sample_weight": weights[train]}

    def through(steps: list[tuple[Any, Any]], training: Any, test: Any) -> tuple[Any, Any]:
        for step, weights in steps:
            step = clone(step)
            training, test = (
                step.fit_transform(training, y, **options(weights)),
                step.transform(test),
            )
        return training, test

    X, test = through(plan.steps, problem.rows(train), problem.rows(problem.splits.test(fold)))
    if not translation.iterative:
        return clone(plan.last).fit(X, y, **options(plan.weights)), test
    if translation.tight:
        *extra, tight = translation.tight
        training, rows = through([(step, None) for step in extra], X, test)
        with captured_warnings() as caught:
            fitted = clone(tight).fit(training, y, **options(plan.weights))
        if not (any(map(_is_of_the_solver, caught)) or _may_be_short(plan, fitted, training)):
            return fitted, rows
    return _fit_by_jaxlin(plan, problem, X, y, train), test


def _is_of_the_solver(caught: Warning) -> bool:
    """Any other warning is of a setting, and has been given."""
    doubts = ConvergenceWarning, RuntimeWarning
    return isinstance(caught, doubts) or "line search" in str(caught).lower()


def _may_be_short(plan: Plan, fitted: Any, X: Any) -> bool:
    """Whether scikit-learn may have stopped short without saying so.

    saga stops when no coefficient moves, whatever the intercept does. Without a penalty, any solver
    stops on its way to infinite coefficients.
    """
    model: Any = innermost(plan.translation.model)
    if getattr(fitted, "solver", None) == "saga":
        return not fitted.coef_.any()
    if model.l1 or model.l2:
        return False
    if isinstance(model, jl.Logistic):
        return _log_proba(fitted, X).min() < CERTAIN
    means = fitted.predict(X)
    return not isinstance(model.family, jl.families.Gaussian) and means.min() < 1e-6 * means.mean()


def _fit_by_jaxlin(plan: Plan, problem: Problem, X: Any, y: Any, train: np.ndarray) -> Any:
    translation = plan.translation
    weights = np.ones(len(train)) if plan.weights is None else plan.weights[train]
    model = on_total(translation.model, weights.sum()) if translation.on_mean else translation.model
    if translation.factors is not None:
        weights = weights * translation.factors[train]
    adapter = Regressor if problem.classes is None else Classifier
    return adapter(model).fit(X, y, sample_weight=weights)


def _log_proba(fitted: Any, X: Any) -> np.ndarray:
    """From the scores where there are any, since LDA's own logarithms lose small probabilities."""
    if not hasattr(fitted, "decision_function"):
        with np.errstate(divide="ignore"):  # the user may not have asked for logarithms
            return fitted.predict_log_proba(X)
    scores = fitted.decision_function(X)
    return log_softmax(scores if scores.ndim == 2 else np.outer(scores, [0, 1]), axis=1)
