"""Held-out predictions, as the methods of a fitted scikit-learn estimator give them."""

from typing import Any

import numpy as np
from scipy.special import expit, softmax
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.linear_model import LogisticRegression
from sklearn.utils.metaestimators import available_if

from jaxlin.sklearn._hold_out import Predictions
from jaxlin.sklearn._problem import CrossValidation
from jaxlin.sklearn._refits import CERTAIN
from jaxlin.sklearn._refusals import NotCovered
from jaxlin.sklearn._rehearsal import warn_of_lacking_classes
from jaxlin.sklearn._translation.linear_models import logistic_penalties

METHODS = "predict", "predict_proba", "predict_log_proba", "decision_function"


class Responder(ClassifierMixin, BaseEstimator):
    """Stands for a classifier that was fitted to the classes that are `seen`. It takes entries.

    Attributes:
        only_labels: Whether it has been asked for nothing but `predict`.
    """

    def __init__(self, found: Predictions, classes: Any, seen: Any) -> None:
        self.found, self.classes, self.seen, self.only_labels = found, classes, seen, True

    @property
    def classes_(self) -> np.ndarray:
        return self.classes[self.seen]

    def predict(self, entries: Any) -> np.ndarray:
        return self.classes[self.found.codes[entries]]

    def predict_log_proba(self, entries: Any) -> np.ndarray:
        self.only_labels = False
        return self.found.values[entries][:, self.seen]

    def predict_proba(self, entries: Any) -> np.ndarray:
        return np.exp(self.predict_log_proba(entries))

    @available_if(lambda self: hasattr(self.found.lasts[0], "decision_function"))
    def decision_function(self, entries: Any) -> np.ndarray:
        if len(self.classes_) > 2:  # the scores' sum over the classes must be known to be 0
            if not isinstance(self.found.lasts[0], LogisticRegression):
                raise NotCovered("decision_function of LDA and QDA is covered only for two classes")
            if any(logistic_penalties(last)[0] for last in self.found.lasts):
                raise NotCovered("decision_function with L1 is covered only for two classes")
        return self._scores(entries)

    def _scores(self, entries: Any) -> np.ndarray:
        log_proba = self.predict_log_proba(entries)
        if log_proba.shape[1] == 2:
            return log_proba[:, 1] - log_proba[:, 0]
        return log_proba - log_proba.mean(axis=1, keepdims=True)


class SaturatedResponder(Responder):
    """For a `fold` with a row that is wrong beyond doubt.

    scikit-learn rounds that row's probabilities to 0 and 1. An AUC then counts it as tied with the
    rows that are right beyond doubt, and a log loss takes the last digits of 1 - p.
    """

    def __init__(self, found: Predictions, classes: Any, seen: Any, fold: int) -> None:
        super().__init__(found, classes, seen)
        self.fold = fold

    def predict_proba(self, entries: Any) -> np.ndarray:
        self.only_labels = False
        if (own_proba := self.found.own_proba[self.fold]) is not None:
            return own_proba(self.fold)
        if not isinstance(self.found.lasts[0], LogisticRegression):
            return super().predict_proba(entries)
        scores = self._scores(entries)
        if scores.ndim == 2:
            return softmax(scores, axis=1)
        return np.column_stack([1 - expit(scores), expit(scores)])


class MeansResponder(RegressorMixin, BaseEstimator):
    """Stands for a fitted regressor. It takes entries."""

    def __init__(self, means: np.ndarray) -> None:
        self.means = means

    def predict(self, entries: Any) -> np.ndarray:
        return self.means[entries]


def responder_for(found: Predictions, problem: CrossValidation, fold: int) -> Any:
    """What a scorer takes for the estimator that was fitted in `fold`."""
    if problem.classes is None:
        return MeansResponder(found.values)
    seen, splits = problem.seen[fold], problem.splits
    own = found.values[splits.entries(fold), problem.y[splits.test(fold)]]
    if own.min() < CERTAIN and seen.sum() > 1:
        return SaturatedResponder(found, problem.classes, seen, fold)
    return Responder(found, problem.classes, seen)


def check_method(estimator: Any, method: Any) -> None:
    if method not in METHODS or not hasattr(estimator, method):
        raise NotCovered(f"the estimator has no method {method!r}")


def respond(found: Predictions, problem: CrossValidation, method: str) -> np.ndarray:
    """For all rows and classes, where each row is in one test set."""
    entries = np.argsort(problem.splits.rows)
    if problem.classes is None:
        return found.values[entries]
    lacking = ~problem.seen[problem.splits.fold_of_entry[entries]]
    if method == "decision_function" and lacking.any():
        raise NotCovered("a fold lacks a class, which has no decision_function there")
    if method != "predict":
        by_label = any(isinstance(getattr(each, "class_weight", 0), dict) for each in found.lasts)
        if by_label and problem.classes.tolist() != list(range(len(problem.classes))):
            raise NotCovered(f"for {method}, it reads the keys of class_weight as codes from 0")
        warn_of_lacking_classes(problem, method)
    values = getattr(Responder(found, problem.classes, slice(None)), method)(entries)
    if method == "predict_log_proba":
        values[lacking] = np.finfo(float).min  # as scikit-learn has it
    return values
