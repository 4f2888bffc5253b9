"""Held-out predictions, as the methods of a fitted scikit-learn estimator give them."""

import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy.special import expit, softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import get_scorer
from sklearn.utils.metaestimators import available_if

from jaxlin.sklearn._estimators import logistic_penalties
from jaxlin.sklearn._hold_out import Predictions
from jaxlin.sklearn._problem import NotCovered, Problem
from jaxlin.sklearn._rehearsal import warn_of_lacking_classes

METHODS = "predict", "predict_proba", "predict_log_proba", "decision_function"
CERTAIN = np.log(1e-6)  # below this for a row's own class, a score can rest on rounding


class Responder(ClassifierMixin, BaseEstimator):
    """Stands for `classifier`, fitted to the classes that are `seen`. It takes row numbers."""

    def __init__(self, classifier: Any, found: Predictions, classes: Any, seen: Any) -> None:
        self.classifier, self.found, self.classes, self.seen = classifier, found, classes, seen

    @property
    def classes_(self) -> np.ndarray:
        return self.classes[self.seen]

    def predict(self, rows: Any) -> np.ndarray:
        return self.classes[self.found.codes[rows]]

    def predict_log_proba(self, rows: Any) -> np.ndarray:
        return self.found.log_proba[rows][:, self.seen]

    def predict_proba(self, rows: Any) -> np.ndarray:
        return np.exp(self.predict_log_proba(rows))

    @available_if(lambda self: hasattr(self.classifier, "decision_function"))
    def decision_function(self, rows: Any) -> np.ndarray:
        if len(self.classes_) > 2:  # the scores' sum over the classes must be known to be 0
            if not isinstance(self.classifier, LogisticRegression):
                raise NotCovered("decision_function of LDA and QDA is covered only for two classes")
            if logistic_penalties(self.classifier)[0]:
                raise NotCovered("decision_function with L1 is covered only for two classes")
        return self._scores(rows)

    def _scores(self, rows: Any) -> np.ndarray:
        log_proba = self.predict_log_proba(rows)
        if log_proba.shape[1] == 2:
            return log_proba[:, 1] - log_proba[:, 0]
        return log_proba - log_proba.mean(axis=1, keepdims=True)


class SaturatedResponder(Responder):
    """For a `fold` with a row that is wrong beyond doubt.

    scikit-learn rounds that row's probabilities to 0 and 1. An AUC then counts it as tied with the
    rows that are right beyond doubt, and a log loss takes the last digits of 1 - p.
    """

    def __init__(
        self, classifier: Any, found: Predictions, classes: Any, seen: Any, fold: int
    ) -> None:
        super().__init__(classifier, found, classes, seen)
        self.fold = fold

    def predict_proba(self, rows: Any) -> np.ndarray:
        if self.found.own_proba is not None:
            return self.found.own_proba(self.fold)
        if not isinstance(self.classifier, LogisticRegression):
            return super().predict_proba(rows)
        scores = self._scores(rows)
        if scores.ndim == 2:
            return softmax(scores, axis=1)
        return np.column_stack([1 - expit(scores), expit(scores)])


def check_method(estimator: Any, method: Any) -> None:
    if method not in METHODS or not hasattr(estimator, method):
        raise NotCovered(f"the estimator has no method {method!r}")


def _respond(classifier: Any, found: Predictions, problem: Problem, method: str) -> np.ndarray:
    """Over all rows and classes."""
    lacking = ~problem.seen[problem.fold_of_row]
    if method == "decision_function" and lacking.any():
        raise NotCovered("a fold lacks a class, which has no decision_function there")
    by_label = isinstance(getattr(classifier, "class_weight", None), dict) and method != "predict"
    if by_label and problem.classes.tolist() != list(range(len(problem.classes))):
        raise NotCovered(f"for {method}, it reads the keys of class_weight as codes from 0")
    if method != "predict":
        warn_of_lacking_classes(problem, method)
    values = getattr(Responder(classifier, found, problem.classes, slice(None)), method)(...)
    if method == "predict_log_proba":
        values[lacking] = np.finfo(float).min  # as scikit-learn has it
    return values


def check_scoring(scoring: Any) -> None:
    if not isinstance(scoring, str | None) and type(scoring) is not type(get_scorer("accuracy")):
        raise NotCovered("scoring is neither a name nor from make_scorer, and may need the fit")


def _score_folds(
    classifier: Any, found: Predictions, problem: Problem, scoring: Any
) -> Float[np.ndarray, " folds"]:
    if scoring in (None, "accuracy"):  # a scorer's own checks would take most of the time
        return np.bincount(problem.fold_of_row, found.codes == problem.y) / problem.sizes
    scorer, scores = get_scorer(scoring), []
    saturated = problem.folds_with(found.log_proba[np.arange(len(problem.y)), problem.y] < CERTAIN)
    for fold, seen in enumerate(problem.seen):
        fitted = classifier, found, problem.classes, seen
        rounded = saturated[fold] and seen.sum() > 1
        responder = SaturatedResponder(*fitted, fold) if rounded else Responder(*fitted)
        scores.append(score_fold(scorer, responder, problem, fold))
    return np.array(scores)


def score_fold(scorer: Any, responder: Any, problem: Problem, fold: int) -> Any:
    rows = problem.test(fold)
    try:
        score = np.squeeze(scorer(responder, rows, problem.labels(rows)))[()]
    except Exception as error:  # whatever it is, `error_score` applies
        raise NotCovered(f"scoring fails: {error}") from error
    if not isinstance(score, numbers.Number):
        raise NotCovered(f"scoring gives {score!r}, which is no number")
    return score


@dataclass(frozen=True)
class Classified:
    """The held-out predictions of all rows, by `classifier`."""

    classifier: Any
    found: Predictions
    problem: Problem

    def respond(self, method: str) -> np.ndarray:
        return _respond(self.classifier, self.found, self.problem, method)

    def score_folds(self, scoring: Any) -> Float[np.ndarray, " folds"]:
        return _score_folds(self.classifier, self.found, self.problem, scoring)
