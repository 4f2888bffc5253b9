"""The table of the estimators that are covered, with the model that predicts as each does."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import narwhals as nw
import numpy as np
import scipy.sparse
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.linear_model import ElasticNet, Lasso, LogisticRegression, PoissonRegressor, Ridge
from sklearn.naive_bayes import BernoulliNB, CategoricalNB, GaussianNB, MultinomialNB
from sklearn.preprocessing import binarize

import jaxlin as jl
from jaxlin.sklearn._classifier import Classifier
from jaxlin.sklearn._problem import CrossValidation
from jaxlin.sklearn._refusals import NotCovered, refusal, refuse_other_settings
from jaxlin.sklearn._translation import linear_models
from jaxlin.sklearn._translation.definitions import (
    CountedCategories,
    PooledByPriors,
    RegularisedQDA,
    Thresholded,
)
from jaxlin.sklearn._translation.translation import Translation

# The others take levels from all rows, or an inner loop from the groups, which a refit would not.
SAME_AS_REFITS = (
    *(jl.Logistic, jl.Firth, jl.LDA, jl.QDA, jl.Fisher),
    *(jl.GaussianNB, jl.MultinomialNB, jl.BernoulliNB, jl.PoissonNB),
)

# It takes the estimator; the problem, whose X is now numbers; and whether the estimator sees that
# X itself, and not what steps within the model leave of it.
Translator = Callable[[Any, CrossValidation, bool], Translation]


def look_up(estimator: Any) -> Translator:
    if type(estimator) not in ESTIMATORS:
        raise NotCovered(f"{type(estimator).__name__} is not covered")
    translate, understood = ESTIMATORS[type(estimator)]
    refuse_other_settings(estimator, understood)
    if hasattr(estimator, "_parameter_constraints"):
        estimator._validate_params()  # a setting of the wrong type would look like a fault of ours
    return translate


def _gaussian(estimator: Any, problem: CrossValidation, alone: bool) -> Translation:
    prior, smoothing = _normalised(estimator.priors), estimator.var_smoothing
    model = jl.GaussianNB(var_smoothing=smoothing, smooth_by_largest=True, class_prior=prior)
    return Translation(model, problem.X)


def _multinomial(estimator: Any, problem: CrossValidation, alone: bool) -> Translation:
    return Translation(jl.MultinomialNB(**_smoothing(estimator, problem)), problem.X)


def _bernoulli(estimator: Any, problem: CrossValidation, alone: bool) -> Translation:
    model, X = jl.BernoulliNB(**_smoothing(estimator, problem)), problem.X
    threshold = estimator.binarize
    if threshold is None and not (alone and abs(binarize(X) - X).max() == 0):
        raise NotCovered("BernoulliNB with binarize=None is covered only alone, on 0 and 1")
    if not threshold:
        return Translation(model, X)
    rounded = float(np.float32(threshold))
    if _is_float32(problem.given) and rounded > threshold and (rounded == X).sum():
        raise NotCovered(f"X holds {threshold} in float32, which is above binarize in float64")
    if alone:
        return Translation(model, binarize(X, threshold=threshold))
    return Translation(Thresholded(model, threshold), X)


def _categorical(estimator: Any, problem: CrossValidation, alone: bool) -> Translation:
    """scikit-learn counts categories in the training rows, and fails on a code beyond them."""
    X, settings = problem.X, _smoothing(estimator, problem)
    least = np.asarray(1 if estimator.min_categories is None else estimator.min_categories)
    if scipy.sparse.issparse(X) or X.min() < 0 or (not alone and (np.trunc(X) != X).any()):
        raise NotCovered("CategoricalNB needs dense codes from 0")
    X = np.trunc(X)
    largest = X.max(axis=0)
    unsure = problem.splits.folds_holding_all((largest == X)[:, largest >= (least if alone else 0)])
    if alone:
        sizes = np.maximum(largest + 1, least).astype(int)
        return Translation(jl.CategoricalNB(n_categories=sizes, **settings), X, unsure)
    most = int(max(X.max() + 1, least.max()))
    return Translation(CountedCategories(least=least, most=most, **settings), X, unsure)


def _smoothing(estimator: Any, problem: CrossValidation) -> dict[str, Any]:
    if np.ndim(estimator.alpha) or (estimator.alpha <= 0 and estimator.force_alpha):
        raise refusal(estimator, "alpha")
    prior = estimator.class_prior
    if prior is None and not estimator.fit_prior:
        prior = np.ones(len(problem.classes))
    alpha = estimator.alpha if estimator.force_alpha else max(estimator.alpha, 1e-10)
    return {"alpha": alpha, "class_prior": _normalised(prior)}


def _lda(estimator: Any, problem: CrossValidation, alone: bool) -> Translation:
    model = jl.LDA(shrinkage=_shrinkage(estimator), class_prior=_normalised(estimator.priors))
    X = problem.X
    if not model.shrinkage:
        # Its pseudo-inverse passes over a constant column, if the sums of that are exact.
        X = X[:, (np.round(X[0]) != X).any(axis=0)]
    if estimator.solver == "svd" or model.class_prior is None:
        return Translation(model, X)
    # The other solvers pool the classes' covariances by the priors.
    return Translation(PooledByPriors(model, model.class_prior), X)


def _qda(estimator: Any, problem: CrossValidation, alone: bool) -> Translation:
    shrinkage, prior = _shrinkage(estimator), _normalised(estimator.priors)
    if estimator.reg_param and getattr(estimator, "solver", "svd") == "svd":
        return Translation(RegularisedQDA(estimator.reg_param, prior), problem.X)
    return Translation(jl.QDA(shrinkage=shrinkage, class_prior=prior), problem.X)


def _shrinkage(estimator: Any) -> float:
    shrinkage = getattr(estimator, "shrinkage", None)
    if isinstance(shrinkage, str):
        raise refusal(estimator, "shrinkage")
    return shrinkage or 0.0


def _normalised(prior: Any) -> np.ndarray | None:
    return None if prior is None else np.asarray(prior, float) / np.sum(prior)


def _wrapped(estimator: Any, problem: CrossValidation, alone: bool) -> Translation:
    if type(estimator.model) not in SAME_AS_REFITS:
        name = type(estimator.model).__name__
        raise NotCovered(f"a Classifier of {name} is not covered. jl.loo takes that model")
    leaves = jax.tree.leaves(estimator.model, lambda node: isinstance(node, Mapping))
    if any(isinstance(leaf, Mapping) or hasattr(leaf, "axes") for leaf in leaves):
        raise NotCovered("a Classifier with settings that are given by name is not covered")
    if not all(dtype.is_numeric() or dtype == nw.Boolean for dtype in _types(problem.given)):
        raise NotCovered("a Classifier is covered only on numbers and booleans")
    # The model must see that the rows were float32, to know what their rounding is.
    X = problem.X.astype(np.float32) if _is_float32(problem.given) else problem.X
    return Translation(estimator.model, X)


def _types(X: Any) -> list[Any]:
    """Of a frame's columns."""
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    return frame.schema.dtypes() if isinstance(frame, nw.DataFrame) else []


def _is_float32(X: Any) -> bool:
    return set(_types(X)) == {nw.Float32} or getattr(X, "dtype", None) == np.float32


_DISCRETE = "alpha force_alpha fit_prior class_prior"
_DISCRIMINANT = "solver shrinkage priors store_covariance tol"
_ITERATIVE = "alpha fit_intercept tol max_iter"
_COORDINATE_DESCENT = f"{_ITERATIVE} l1_ratio precompute copy_X warm_start random_state selection"
# Each has its translator, and the settings that may differ from their defaults.
ESTIMATORS: dict[type, tuple[Translator, str]] = {
    LogisticRegression: (
        linear_models.logistic,
        "alpha C penalty l1_ratio dual fit_intercept class_weight solver "
        "tol max_iter random_state verbose warm_start n_jobs",
    ),
    Ridge: (linear_models.ridge, f"{_ITERATIVE} solver copy_X random_state"),
    Lasso: (linear_models.elastic_net, _COORDINATE_DESCENT),
    ElasticNet: (linear_models.elastic_net, _COORDINATE_DESCENT),
    PoissonRegressor: (linear_models.poisson, f"{_ITERATIVE} solver warm_start verbose"),
    GaussianNB: (_gaussian, "priors var_smoothing"),
    MultinomialNB: (_multinomial, _DISCRETE),
    BernoulliNB: (_bernoulli, f"{_DISCRETE} binarize"),
    CategoricalNB: (_categorical, f"{_DISCRETE} min_categories"),
    LinearDiscriminantAnalysis: (_lda, f"{_DISCRIMINANT} n_components"),
    QuadraticDiscriminantAnalysis: (_qda, f"{_DISCRIMINANT} reg_param"),
    Classifier: (_wrapped, "model"),
}
