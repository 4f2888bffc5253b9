"""A whole estimator, with its steps and weights, as the arguments of `jl.loo`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse
from jaxtyping import Float, Int
from scipy.special import log_expit
from sklearn.base import clone
from sklearn.naive_bayes import GaussianNB
from sklearn.preprocessing import StandardScaler

import jaxlin as jl
from jaxlin.sklearn._problem import CrossValidation
from jaxlin.sklearn._refusals import NotCovered
from jaxlin.sklearn._translation import estimators, steps
from jaxlin.sklearn._translation.definitions import (
    Bernoulli,
    CountedCategories,
    RegularisedQDA,
    Reweighted,
    RowByRow,
    Scaled,
)
from jaxlin.sklearn._translation.features import Features, Scaling
from jaxlin.sklearn._translation.translation import Translation

KEEP_SPARSE = jl.Logistic, jl.GLM, jl.MultinomialNB, jl.BernoulliNB, jl.PoissonNB


@dataclass(frozen=True)
class Arguments:
    """Of `jl.loo`.

    Attributes:
        from_eta: If `y` holds row numbers, it turns linear predictors into the held-out values.
    """

    model: jl.Model
    X: Any
    y: np.ndarray
    weights: Float[np.ndarray, " rows"] | None = None
    from_eta: Callable[[np.ndarray], np.ndarray] | None = None


@dataclass(frozen=True)
class Plan:
    """Two ways to an estimator's predictions: for many folds at once, and by refitting one.

    Attributes:
        arguments: They stand for the folds of the same variant as the reference fold.
        variants: A number for each fold, the same where the fixed steps learn the same and the
            penalty is the same.
        features: What the steps make of the rows.
        steps: Those before the last, set to be fitted exactly, each with its `sample_weight`.
        last: The estimator at the end, as it was given.
        translation: Of `last`.
        weights: The `sample_weight` of `last`.
    """

    arguments: Arguments
    variants: Int[np.ndarray, " folds"]
    features: Features
    steps: list[tuple[Any, np.ndarray | None]]
    last: Any
    translation: Translation
    weights: Float[np.ndarray, " rows"] | None


def make_plan(estimator: Any, problem: CrossValidation, reference: int | None = None) -> Plan:
    """Without a `reference` fold, the fixed steps are fitted to all rows."""
    named = steps.named_steps(estimator)
    *before, (last, weights) = [
        (step, problem.weights.get(f"{prefix}sample_weight")) for prefix, step in named
    ]
    # The estimator and its steps are judged before the rows, which they may be right for.
    translate, entries = estimators.look_up(last), [steps.look_up(step) for step, _ in before]
    if unknown := set(problem.weights) - {f"{prefix}sample_weight" for prefix, _ in named}:
        raise NotCovered(f"params has {min(unknown)!r}, which names no step of the pipeline")
    if weights is not None and isinstance(last, GaussianNB):
        raise NotCovered("GaussianNB with sample_weight is not covered")

    splits, every_row = problem.splits, np.arange(len(problem.y))
    start = Features(problem.X, splits, every_row if reference is None else splits.train(reference))
    features = steps.read_steps([step for step, _ in before], start).as_numbers(last)
    _check_narrowings(features, last, problem)
    translation = translate(last, replace(problem, X=features.X), features.is_fixed)
    model = translation.model
    if translation.on_mean:
        totals = splits.training_sums(np.ones(len(every_row)) if weights is None else weights)
        model, features = on_total(model, totals[reference or 0]), features.learning(totals)

    shared = _shares_weights(before, weights, features)
    arguments = _weighted(model, translation, weights, features, problem, shared=shared)
    model = _with_ties_flagged(arguments.model, features.width)
    arguments = replace(arguments, model=_after_steps(model, features, last))
    if scipy.sparse.issparse(arguments.X) and not _keeps_sparse(arguments.model):
        raise NotCovered("X is sparse, and these settings are covered only for dense rows")
    exact = [
        (clone(step).set_params(**entry.tight(step, features.X.shape)), step_weights)
        for (step, step_weights), entry in zip(before, entries, strict=True)
    ]
    return Plan(arguments, _variants(features), features, exact, last, translation, weights)


def on_total(model: Any, total: float) -> jl.Model:
    """From a penalty on the mean loss, to the same on the sum over rows of this `total` weight."""
    return replace(model, l1=float(total * model.l1), l2=float(total * model.l2))


def _variants(features: Features) -> Int[np.ndarray, " folds"]:
    variants = np.zeros(len(features.splits), int)
    for values in features.learned:
        codes = np.unique(values, return_inverse=True)[1]
        variants = np.unique(variants * len(codes) + codes, return_inverse=True)[1]
    return variants


def _check_narrowings(features: Features, last: Any, problem: CrossValidation) -> None:
    name = type(last).__name__
    for narrowing in features.narrowings:
        if narrowing.name == "SelectKBest" and problem.classes is None:
            raise NotCovered(f"SelectKBest before {name} is not covered")
        if narrowing.name == "PCA" and name in ("BernoulliNB", "MultinomialNB", "CategoricalNB"):
            raise NotCovered(f"PCA before {name} is not covered")  # the signs would matter


def _shares_weights(before: list[tuple[Any, Any]], weights: Any, features: Features) -> bool:
    """Whether all that the model learns in a fold is learned with the last step's `weights`."""
    weighted = [(step, own) for step, own in before if own is not None]
    if not weighted:
        return weights is None or features.is_fixed
    if len(before) > 1 or type(before[0][0]) is not StandardScaler:
        raise NotCovered("of the steps, only a StandardScaler by itself may have a sample_weight")
    if not np.array_equal(before[0][1], weights):
        raise NotCovered("the scaler's sample_weight is not that of the estimator")
    return True


def _weighted(
    model: Any,
    translation: Translation,
    weights: Any,
    features: Features,
    problem: CrossValidation,
    *,
    shared: bool,
) -> Arguments:
    """Weights that the steps see too go to `jl.loo`, and any others into the model."""
    own = None if shared else weights
    if translation.factors is not None:
        own = translation.factors * (1 if own is None else own)
    arguments = Arguments(model, translation.X, problem.y, weights if shared else None)
    if own is None:
        return arguments
    if features.is_fixed:
        return replace(arguments, weights=own * (1 if weights is None else weights))
    selects = any(each.name == "SelectKBest" for each in features.narrowings)  # it needs the true y
    by_number = replace(arguments, y=np.arange(len(own), dtype=float))
    if isinstance(model, jl.GLM):
        return _weighted_regression(model, own, by_number, problem.y)
    binary = isinstance(model, jl.Logistic) and len(problem.classes) == 2
    if binary and model.intercept and not (model.balanced or selects):
        glm = jl.GLM(RowByRow(Bernoulli(), 1.0 * problem.y, own), l1=model.l1, l2=model.l2)
        return replace(by_number, model=glm, from_eta=lambda eta: log_expit(np.outer(eta, [-1, 1])))
    return replace(arguments, model=Reweighted(model, own))


def _weighted_regression(
    model: Any, own: np.ndarray, by_number: Arguments, y: np.ndarray
) -> Arguments:
    if not isinstance(model.family, jl.families.Gaussian):
        model = replace(model, family=RowByRow(model.family, y, own))
        return replace(by_number, model=model, from_eta=np.exp)
    # The tolerance is on the linear predictor, so y is brought to a spread of 1.
    unit = float(y.std()) or 1.0
    model = replace(model, family=RowByRow(model.family, y / unit, own), l1=model.l1 / unit)
    return replace(by_number, model=model, from_eta=lambda eta: unit * eta)


def _with_ties_flagged(model: Any, width: int) -> jl.Model:
    """scikit-learn shares no coefficient among a lasso's equal columns, so it must get those folds.

    Columns whose `l1` differs in its last digits are not equal, and their tie is flagged.
    """
    if hasattr(model, "model"):  # a basis here adds liblinear's column of ones
        inner = _with_ties_flagged(model.model, width + isinstance(model, jl.WithBasis))
        return model if inner is model.model else replace(model, model=inner)
    if not isinstance(model, jl.Logistic | jl.GLM) or model.l2 or not model.l1:
        return model
    return replace(model, l1=model.l1 * (1 + 4 * np.finfo(float).eps * np.arange(width)))


def _after_steps(model: jl.Model, features: Features, last: Any) -> jl.Model:
    for narrowing in reversed(features.narrowings):
        model = narrowing.wrapper(_after_scaler(model, narrowing.scaling, last), narrowing.k)
    model = _after_scaler(model, features.scaling, last)
    return jl.Encoded(model, impute=True) if features.filled else model


def _after_scaler(model: Any, scaling: Scaling, last: Any) -> jl.Model:
    """A built-in model, with its shortcut, wherever one gives the same."""
    if not scaling:
        return model
    scaled = np.asarray(scaling.scaled)
    alike, every = scaled.min() == scaled.max(), bool(scaled.all())
    match model:
        case CountedCategories():
            raise NotCovered("CategoricalNB after a StandardScaler is not covered")
        case jl.Logistic(intercept=True) | jl.GLM(intercept=True):
            chosen = scaled | np.asarray(model.standardize)
            return replace(
                model, standardize=bool(chosen.all()) if chosen.min() == chosen.max() else chosen
            )
        case jl.GaussianNB(tie_features=False) if alike:
            return replace(model, smooth_by_largest=model.smooth_by_largest and not every)
        case jl.LDA() | jl.QDA() if model.shrinkage == 0 or not scaled.any():
            return model
        case RegularisedQDA() if alike:
            return replace(model, standardize=model.standardize or every)
        case jl.PrincipalComponents() if alike:
            return replace(model, standardize=model.standardize or every)
        case jl.SelectFeatures() if alike and np.ptp(1 * np.asarray(scaling.centred)) == 0:
            same_for_all = Scaling(bool(np.all(scaling.centred)), every)  # and no rank changes
            return replace(model, model=_after_scaler(model.model, same_for_all, last))
    if isinstance(innermost(model), jl.GLM):
        raise NotCovered(
            f"a StandardScaler is covered before {type(last).__name__} only if that has an "
            "intercept, and before a PCA only on all columns"
        )
    return Scaled(model, scaling.centred, scaling.scaled)


def innermost(model: Any) -> jl.Model:
    return innermost(model.model) if hasattr(model, "model") else model


def _keeps_sparse(model: Any) -> bool:
    return isinstance(model.model if isinstance(model, jl.SelectFeatures) else model, KEEP_SPARSE)
