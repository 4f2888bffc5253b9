"""A pipeline's scaling and selection, as part of one model."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse
from jaxtyping import Bool
from sklearn.feature_selection import SelectKBest, f_classif
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

import jaxlin as jl
from jaxlin.sklearn._classifier import Classifier
from jaxlin.sklearn._definitions import CountedCategories, Reweighted, Scaled
from jaxlin.sklearn._estimators import refuse_other_settings, translate
from jaxlin.sklearn._problem import NotCovered, Problem
from jaxlin.sklearn._rehearsal import rehearse
from jaxlin.sklearn._rounding import check_scaling

KEEP_SPARSE = jl.Logistic, jl.MultinomialNB, jl.BernoulliNB, jl.PoissonNB


@dataclass(frozen=True)
class Plan:
    """The arguments of `jl.loo` that stand for an estimator.

    Attributes:
        unsure: The folds that they may not stand for.
        classifier: The estimator's last step.
        iterative: Whether that is fitted to a tolerance, and not in closed form.
        exact: The estimator, with jaxlin's solver in place of an iterative one.
    """

    model: jl.Model
    X: Any
    weights: np.ndarray | None
    unsure: Bool[np.ndarray, " folds"] | bool
    classifier: Any
    iterative: bool
    exact: Any


def make_plan(estimator: Any, problem: Problem) -> Plan:
    *steps, classifier = split_steps(estimator)
    scaler, k = read_steps(steps, problem)
    alone = scaler is None and k is None
    found = translate(classifier, problem, alone=alone)
    model, weights = found.model, None
    iterative = isinstance(classifier, LogisticRegression)
    if iterative:  # a closed form is really fitted to some folds
        rehearse(classifier, problem.classes, n_features=1)
    exact = make_pipeline(*steps, Classifier(model) if iterative else classifier)

    if alone and isinstance(model, Reweighted) and not model.as_totals:
        weights = model.factors[problem.y]  # which keeps the fast rule
        model = model.model
    if scaler is not None:
        check_scaling(problem)
        model = _after_scaler(model, bool(scaler.with_mean), bool(scaler.with_std))
    if scipy.sparse.issparse(found.X) and not isinstance(model, KEEP_SPARSE):
        raise NotCovered("X is sparse, and these settings are covered only for dense rows")
    if k is not None:
        model = jl.SelectFeatures(model, k)
    return Plan(model, found.X, weights, found.unsure, classifier, iterative, exact)


def split_steps(estimator: Any) -> list[Any]:
    if type(estimator) is not Pipeline:
        return [estimator]
    *steps, last = (step for _, step in estimator.steps)
    return [*(step for step in steps if step not in (None, "passthrough")), last]


def read_steps(steps: list[Any], problem: Problem) -> tuple[Any, int | None]:
    """The scaler, and how many columns are selected. Neither's result depends on the other's."""
    by_type = {type(step): step for step in steps}
    scaler, selector = by_type.pop(StandardScaler, None), by_type.pop(SelectKBest, None)
    if by_type:
        raise NotCovered(f"the step {next(iter(by_type)).__name__} is not covered")
    if len(steps) > (scaler is not None) + (selector is not None):
        raise NotCovered("the pipeline has two steps of one kind")
    n_features = problem.X.shape[1]
    if scaler is not None:
        refuse_other_settings(scaler, "copy with_mean with_std")
        rehearse(scaler, problem.classes, n_features=1)
    if selector is None:
        return scaler, None
    refuse_other_settings(selector, "score_func k")
    if selector.score_func is not f_classif:
        raise NotCovered("SelectKBest is covered only with f_classif")
    rehearse(selector, problem.classes, n_features)
    return scaler, None if selector.k == "all" or selector.k >= n_features else selector.k


def _after_scaler(model: jl.Model, with_mean: bool, with_std: bool) -> jl.Model:
    """A built-in model, with its fast rule, wherever one gives the same."""
    match model:
        case CountedCategories():
            raise NotCovered("CategoricalNB after a StandardScaler is not covered")
        case jl.Logistic(intercept=True):
            return replace(model, standardize=model.standardize or with_std)
        case jl.GaussianNB(tie_features=False):
            return replace(model, smooth_by_largest=model.smooth_by_largest and not with_std)
        case jl.LDA() | jl.QDA() if model.shrinkage == 0 or not with_std:
            return model
    return Scaled(model, with_mean, with_std)
