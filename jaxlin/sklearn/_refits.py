"""One fold, fitted by scikit-learn itself: exactly, or as tightly as jaxlin would."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from scipy.special import log_softmax
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import StandardScaler

import jaxlin as jl
from jaxlin.sklearn._capture import captured_warnings
from jaxlin.sklearn._classifier import Classifier
from jaxlin.sklearn._problem import CrossValidation
from jaxlin.sklearn._refusals import NotCovered, defaults, is_of_the_input
from jaxlin.sklearn._regressor import Regressor
from jaxlin.sklearn._translation.plan import Plan, innermost, on_total

CERTAIN = np.log(1e-6)  # a log probability below this is as good as 0
# A mean gap from the optimum, in probability or in standard deviations of y, that no converged fit
# has. Those of scikit-learn's default solvers are at most about 0.002.
SHORT = 0.01


def refit(
    plan: Plan, problem: CrossValidation, fold: int
) -> tuple[np.ndarray, Int[np.ndarray, " held_out"]]:
    """The log probabilities or means of the fold's test rows, and their predicted classes."""
    with _handing_over_faults(fold):
        return _predict(*_fit(plan, problem, fold), problem)


def check_convergence(plan: Plan, problem: CrossValidation, fold: int) -> None:
    """Hand the call over unless the estimator, as it was given, gets to the optimum of this fold.

    Otherwise jaxlin would score a model that the user's own `fit` never gives.
    """
    given, name = clone(plan.last), type(plan.last).__name__
    if getattr(given, "random_state", 0) is None:
        given.set_params(random_state=0)  # or it would draw from NumPy's global generator
    with _handing_over_faults(fold):
        X, y, _ = _after_steps(plan, problem, fold)
        with captured_warnings() as caught:
            given.fit(X.copy(), y, **_options(plan.weights, problem, fold))
        if any(isinstance(each, ConvergenceWarning) for each in caught):
            raise NotCovered(f"{name} does not converge as it is set. Scale X, or raise max_iter")
        # A loose tol, or columns of very different sizes, can stop a solver without any warning.
        scaled = any(type(step) is StandardScaler and step.with_std for step, _ in plan.steps)
        if given.n_iter_ is None or (scaled and given.tol <= defaults(given)["tol"]):
            return
        theirs = _predict(given, X, problem)[0]
        optimal = _predict(*_solve(plan, problem, fold, X, y, X), problem)[0]
    if problem.classes is None:
        short = np.abs(theirs - optimal).mean() > SHORT * y.std() > 0
    else:
        short = np.abs(np.exp(theirs) - np.exp(optimal)).max(axis=1).mean() > SHORT
    if short:
        raise NotCovered(f"{name} stops far from its optimum as it is set. Scale X, or lower tol")


@contextmanager
def _handing_over_faults(fold: int) -> Iterator[None]:
    try:
        with captured_warnings() as caught:
            yield
    except Exception as error:
        if isinstance(error, NotCovered) or not is_of_the_input(error):
            raise
        raise NotCovered(f"fold {fold} fails: {error}") from error
    for each in caught:
        if isinstance(each, jl.FitWarning):
            raise NotCovered(f"fold {fold} fails: {each}")
        warnings.warn(each, stacklevel=2)


def _predict(fitted: Any, rows: Any, problem: CrossValidation) -> tuple[np.ndarray, np.ndarray]:
    if problem.classes is None:
        means = fitted.predict(rows)
        return means, np.zeros(len(means), int)
    seen = np.searchsorted(problem.classes, fitted.classes_)
    log_proba = np.full((rows.shape[0], len(problem.classes)), -np.inf)
    log_proba[:, seen] = _log_proba(fitted, rows)
    return log_proba, np.searchsorted(problem.classes, fitted.predict(rows))


def own_proba(
    plan: Plan, problem: CrossValidation, fold: int
) -> Float[np.ndarray, "held_out seen"]:
    """With scikit-learn's rounding."""
    fitted, rows = _fit(plan, problem, fold)
    return fitted.predict_proba(rows)


def _fit(plan: Plan, problem: CrossValidation, fold: int) -> tuple[Any, Any]:
    """The fitted last step, and the test rows as it takes them."""
    return _solve(plan, problem, fold, *_after_steps(plan, problem, fold))


def _after_steps(plan: Plan, problem: CrossValidation, fold: int) -> tuple[Any, np.ndarray, Any]:
    """The training rows, their `y` and the test rows, as the last step gets them."""
    train = problem.splits.train(fold)
    y = problem.y[train] if problem.classes is None else problem.classes[problem.y[train]]
    X, test = problem.rows(train), problem.rows(problem.splits.test(fold))
    for given, weights in plan.steps:
        step = clone(given)
        X, test = step.fit_transform(X, y, **_options(weights, problem, fold)), step.transform(test)
    return X, y, test


def _solve(
    plan: Plan, problem: CrossValidation, fold: int, X: Any, y: Any, test: Any
) -> tuple[Any, Any]:
    translation, options = plan.translation, _options(plan.weights, problem, fold)
    if not translation.iterative:
        return clone(plan.last).fit(X, y, **options), test
    if translation.tight:
        (*extra, tight), training, rows = translation.tight, X, test
        for step in map(clone, extra):
            training, rows = step.fit_transform(training, y), step.transform(rows)
        with captured_warnings() as caught:
            fitted = clone(tight).fit(training, y, **options)
        if not (any(map(_is_of_the_solver, caught)) or _may_be_short(plan, fitted, training)):
            return fitted, rows
    return _fit_by_jaxlin(plan, problem, X, y, problem.splits.train(fold)), test


def _options(weights: Any, problem: CrossValidation, fold: int) -> dict[str, Any]:
    return {} if weights is None else {"sample_weight": weights[problem.splits.train(fold)]}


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


def _fit_by_jaxlin(plan: Plan, problem: CrossValidation, X: Any, y: Any, train: np.ndarray) -> Any:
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
