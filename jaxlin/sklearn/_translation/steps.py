"""The table of the steps that are covered before an estimator. A new step is one entry in it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.base import clone
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest, f_classif
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, OrdinalEncoder, StandardScaler
from sklearn.utils import _safe_indexing

import jaxlin as jl
from jaxlin.sklearn._refusals import NotCovered, refusal, refuse_other_settings
from jaxlin.sklearn._rehearsal import rehearse
from jaxlin.sklearn._rounding import check_scaling
from jaxlin.sklearn._translation import learned
from jaxlin.sklearn._translation.features import Features, Narrowing, Scaling

SOME_CLASSES = np.arange(2)
DENSE_CELLS = 10**7  # up to which indicators are kept as a dense array


@dataclass(frozen=True)
class Step:
    """An entry of the table.

    Attributes:
        read: Gives what the step makes of the features before it.
        understood: The settings that may differ from their defaults.
        tight: Gives the settings with which scikit-learn fits it exactly, to rows of some shape.
    """

    read: Callable[[Any, Features], Features]
    understood: str
    tight: Callable[[Any, tuple[int, int]], dict[str, Any]] = lambda step, shape: {}


def named_steps(estimator: Any, prefix: str = "") -> list[tuple[str, Any]]:
    """Those of a pipeline, and of any within it, with the prefix that each has in `params`."""
    if type(estimator) is not Pipeline:
        return [] if estimator in (None, "passthrough") else [(prefix, estimator)]
    return [
        each for name, step in estimator.steps for each in named_steps(step, f"{prefix}{name}__")
    ]


def look_up(step: Any) -> Step:
    if type(step) not in STEPS:
        raise NotCovered(f"the step {type(step).__name__} is not covered")
    refuse_other_settings(step, STEPS[type(step)].understood)
    return STEPS[type(step)]


def read_steps(steps: list[Any], features: Features) -> Features:
    for step, entry in [(step, look_up(step)) for step in steps]:
        features = entry.read(step, features)
    return features


def _fixed(step: Any, features: Features) -> Features:
    """`step` fitted to the reference rows, and applied to all."""
    fitted = clone(step).set_output(transform="default")
    fitted.fit(_safe_indexing(features.X, features.reference))
    # Indexing makes a copy, since the step may work in place.
    every_row = _safe_indexing(features.X, np.arange(features.splits.n_rows))
    return replace(features, X=fitted.transform(every_row))


def _standard_scaler(step: Any, features: Features) -> Features:
    rehearse(step, SOME_CLASSES, n_features=1)
    features = features.as_numbers(step)
    scaling = Scaling(bool(step.with_mean), bool(step.with_std))
    check_scaling(features.X, features.splits)
    if not features.narrowings:
        return replace(features, scaling=features.scaling.then(scaling))
    *earlier, last = features.narrowings
    return replace(
        features, narrowings=(*earlier, replace(last, scaling=last.scaling.then(scaling)))
    )


def _min_max_scaler(step: Any, features: Features) -> Features:
    # A mean lies between the extremes and follows a linear map, so gaps may be filled afterwards.
    features.require_fixed(step, but_for_gaps=True)
    features = features.as_numbers(step, gaps=True)
    return _fixed(step, features).apart(learned.lose_an_extreme(features.X, features.splits))


def _one_hot_encoder(step: Any, features: Features) -> Features:
    features.require_fixed(step)
    features = features.apart(learned.lose_a_level(_codes(features.X), features.splits))
    X = (encoded := _fixed(step, features)).X
    small = scipy.sparse.issparse(X) and np.prod(X.shape) <= DENSE_CELLS
    return replace(encoded, X=X.toarray()) if small else encoded


def _codes(X: Any) -> np.ndarray:
    """Each value's place among those of its column. A gap is a value too."""
    encoder = OrdinalEncoder(encoded_missing_value=-1).set_output(transform="default")
    return encoder.fit_transform(X).astype(int) + 1


def _simple_imputer(step: Any, features: Features) -> Features:
    features.require_fixed(step)
    if scipy.sparse.issparse(features.X):
        raise NotCovered("SimpleImputer is covered only on dense rows")
    if step.strategy not in ("mean", "median", "most_frequent", "constant"):
        raise refusal(step, "strategy")
    marker = MissingIndicator(missing_values=step.missing_values, features="all")
    gaps = marker.set_output(transform="default").fit_transform(features.X)
    splits, incomplete = features.splits, np.flatnonzero(gaps.any(axis=0))
    # A column is dropped if it has no known value, and has no indicator if it has no gap.
    kept = ~gaps.all(axis=0)
    features = features.apart(splits.folds_holding_all(~gaps[:, kept]))
    if step.add_indicator:
        features = features.apart(splits.folds_holding_all(gaps[:, incomplete]))

    if step.strategy == "median":
        X = np.where(gaps, np.nan, features.as_numbers(step, gaps=True).X)
        features = features.learning(*(learned.medians(X[:, j], splits) for j in incomplete))
    if step.strategy == "most_frequent":
        codes = _codes(features.X)
        for j in incomplete:
            known = np.flatnonzero(~gaps[:, j])
            features = features.apart(
                learned.may_change_mode(codes[known, j], splits.held[:, known])
            )
    features = _fixed(step, features)
    if step.strategy != "mean" or not gaps[:, kept].any():
        return features
    # The gaps are opened again, for each fold to fill with its own means.
    open_gaps = (gaps & kept)[:, kept | step.keep_empty_features]
    X = features.X.astype(np.float64)
    X[:, : open_gaps.shape[1]][open_gaps] = np.nan
    return replace(features, X=X, filled=True)


def _column_transformer(step: Any, features: Features) -> Features:
    features.require_fixed(step)
    parts = []
    for transformer, columns in _parts(step, features.X):
        start = Features(
            _safe_indexing(features.X, columns, axis=1), features.splits, features.reference
        )
        part = read_steps([each for _, each in named_steps(transformer)], start)
        if part.narrowings:
            raise NotCovered(f"{part.narrowings[0].name} within a ColumnTransformer is not covered")
        parts.append(part.as_numbers(step))

    def by_column(switch: str) -> np.ndarray:
        each = (np.broadcast_to(getattr(part.scaling, switch), part.X.shape[1]) for part in parts)
        return np.concatenate(list(each))

    blocks = [part.X for part in parts]
    sparse = any(map(scipy.sparse.issparse, blocks))
    return replace(
        features.learning(*(values for part in parts for values in part.learned)),
        X=scipy.sparse.hstack(blocks, "csr") if sparse else np.hstack(blocks),
        filled=any(part.filled for part in parts),
        scaling=Scaling(by_column("centred"), by_column("scaled")),
    )


def _parts(step: Any, X: Any) -> list[tuple[Any, Any]]:
    """Each transformer that gives any columns, and those that it takes. The remainder is last."""
    for name, _, columns in step.transformers:
        if callable(columns) and type(columns) is not make_column_selector:
            raise NotCovered(f"the columns of {name!r} are chosen by a function of your own")
    # scikit-learn works out the columns, even if it then drops them all.
    idle = ColumnTransformer([(name, "drop", columns) for name, _, columns in step.transformers])
    resolved = [
        columns for *_, columns in idle.set_output(transform="default").fit(X).transformers_
    ]
    transformers = [*(transformer for _, transformer, _ in step.transformers), step.remainder]
    return [
        (transformer, columns)
        for transformer, columns in zip(transformers, resolved, strict=False)
        if transformer != "drop" and 0 not in _safe_indexing(X, columns, axis=1).shape
    ]


def _select_k_best(step: Any, features: Features) -> Features:
    if step.score_func is not f_classif:
        raise NotCovered("SelectKBest is covered only with f_classif")
    if any(each.name == "SelectKBest" for each in features.narrowings):
        raise NotCovered("the pipeline has two steps that select columns")
    # Where rounding decides a selection is worked out from X. No scaling changes a rank.
    replace(features, scaling=Scaling()).require_fixed(step)
    features = features.as_numbers(step)
    rehearse(step, SOME_CLASSES, n_features := features.X.shape[1])
    if step.k == "all" or step.k >= n_features:
        return features
    return replace(features, narrowings=(Narrowing(jl.SelectFeatures, step.k, "SelectKBest"),))


def _pca(step: Any, features: Features) -> Features:
    features = features.as_numbers(step)
    if scipy.sparse.issparse(features.X):
        raise NotCovered("PCA is covered only on dense rows")
    if step.svd_solver not in ("auto", "full", "covariance_eigh", "arpack", "randomized"):
        raise refusal(step, "svd_solver")
    k, (n_rows, n_features) = step.n_components, features.X.shape
    if k is None and not features.narrowings and n_features < n_rows - features.splits.sizes.max():
        k = n_features
    if not isinstance(k, int | np.integer):
        raise refusal(step, "n_components")
    narrowing = Narrowing(jl.PrincipalComponents, int(k), "PCA")
    return replace(features, narrowings=(*features.narrowings, narrowing))


def _exact_svd(step: Any, shape: tuple[int, int]) -> dict[str, Any]:
    """The quickest solver that is not randomized."""
    if min(shape) > 200 and 4 * (step.n_components or min(shape)) < min(shape):
        return {"svd_solver": "arpack", "tol": 0.0, "random_state": 0}
    return {"svd_solver": "covariance_eigh" if shape[0] > max(10 * shape[1], 10**4) else "full"}


STEPS = {
    StandardScaler: Step(_standard_scaler, "copy with_mean with_std"),
    MinMaxScaler: Step(_min_max_scaler, "feature_range copy clip"),
    OneHotEncoder: Step(
        _one_hot_encoder, "categories drop sparse_output dtype handle_unknown feature_name_combiner"
    ),
    SimpleImputer: Step(
        _simple_imputer, "missing_values strategy fill_value copy add_indicator keep_empty_features"
    ),
    ColumnTransformer: Step(
        _column_transformer,
        "transformers remainder sparse_threshold n_jobs verbose verbose_feature_names_out",
    ),
    SelectKBest: Step(_select_k_best, "score_func k"),
    PCA: Step(
        _pca,
        "n_components copy svd_solver tol iterated_power n_oversamples power_iteration_normalizer "
        "random_state",
        _exact_svd,
    ),
}
