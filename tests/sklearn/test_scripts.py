"""Ordinary scripts give what scikit-learn gives when it solves tightly, by either route.

A warning that no test expects is an error, so none of these calls is handed over.
"""

import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import model_selection as ms
from sklearn.base import clone
from sklearn.compose import ColumnTransformer, make_column_selector, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis as LDA
from sklearn.exceptions import EfficiencyWarning
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.linear_model import Lasso, LogisticRegression, PoissonRegressor, Ridge
from sklearn.pipeline import make_pipeline as pipe
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, OrdinalEncoder
from sklearn.preprocessing import StandardScaler as Scaler

import jaxlin as jl
import jaxlin.sklearn as ours
from tests import reference

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")

N, LOO, RANDOM = 24, ms.LeaveOneOut(), np.random.default_rng(0)
X, THREE = reference.sample(N, 4, 3)
X, Y = X * [1, 30, 0.2, 3] + [0, 50, 1, -2], np.arange(N) % 2
X[:, 0] += Y
GAPS = np.where(RANDOM.random(X.shape) < [0.2, 0.1, 0, 0], np.nan, X)
AMOUNTS, COUNTS = 1e4 * (X[:, 0] + X[:, 1] / 20 + THREE), RANDOM.poisson(2 + Y)
WEIGHTS = RANDOM.uniform(0, 3, N) * (np.arange(N) != 5)
FRAME = pd.DataFrame(GAPS, np.arange(N)[::-1], list("abcd")).assign(
    site=RANDOM.choice(["north", "south", "west"], N), stage=["I", "II", "I", np.nan] * (N // 4)
)
LOGISTIC = LogisticRegression()
SCALED = pipe(Scaler(), LOGISTIC)
LASSO = LogisticRegression(l1_ratio=1, solver="liblinear")
PROBA = {"cv": LOO, "method": "predict_proba"}


def columns(strategy):
    text = pipe(SimpleImputer(strategy="most_frequent"), OneHotEncoder(handle_unknown="ignore"))
    numbers = pipe(SimpleImputer(strategy=strategy), Scaler())
    parts = [("numbers", numbers, list("abc")), ("text", text, ["site", "stage"])]
    return ColumnTransformer(parts, remainder="passthrough")


def weighing(*steps):
    return {f"{step}__sample_weight": WEIGHTS for step in steps}


def tight(estimator):
    """By other solvers than those that jaxlin.sklearn picks, where there are any."""
    last = (copy := clone(estimator))
    while hasattr(last, "steps") or hasattr(last, "estimator"):
        last = last[-1] if hasattr(last, "steps") else last.estimator
    if isinstance(last, LogisticRegression):
        solver = "newton-cg" if last.solver in ("lbfgs", "auto") else last.solver
        last.set_params(solver=solver, tol=1e-11, max_iter=10**4, random_state=0)
    if isinstance(last, PoissonRegressor):
        last.set_params(solver="newton-cholesky", tol=1e-13)
    if isinstance(last, Lasso):
        last.set_params(tol=1e-14, max_iter=10**5)
    return copy


def check(call, estimator, X, y, **options):
    found = getattr(ours, call)(estimator, X, y, **options)
    with warnings.catch_warnings(action="ignore"):
        expected = getattr(ms, call)(tight(estimator), X, y, **options)
    if call == "cross_validate":
        assert list(found) == list(expected)
        found, expected = (
            [each[key] for key in each if "test_" in key] for each in (found, expected)
        )
    if call == "permutation_test_score":
        found, expected = np.hstack(found), np.hstack(expected)
    assert_allclose(found, expected, rtol=0, atol=1e-6 * max(1, np.abs(expected).max()))


PREDICT, SCORE, LOSS = "cross_val_predict", "cross_val_score", {"scoring": "neg_log_loss"}
BY_GROUP = {"cv": ms.LeaveOneGroupOut(), "groups": np.arange(N) // 5}
SEARCH = ms.GridSearchCV(SCALED, {"logisticregression__C": [0.01, 1, 100]}, cv=3, **LOSS)
# Each has the most folds that may be refitted, as a check or because a step learns otherwise there.
SCRIPTS = {
    "leave one out": (PREDICT, SCALED, X, Y, PROBA, 0),
    "groups": (SCORE, SCALED, X, Y, BY_GROUP | LOSS, 0),
    "several scorers": (
        *("cross_validate", SCALED, X, Y),
        {"cv": 3, "scoring": ["accuracy", "f1", "roc_auc", "neg_log_loss"]},
        0,
    ),
    "repeated": (
        *(SCORE, SCALED, X, Y),
        {"cv": ms.RepeatedStratifiedKFold(n_splits=3, n_repeats=2, random_state=0)} | LOSS,
        0,
    ),
    "shuffled": (
        SCORE,
        SCALED,
        X,
        Y,
        {"cv": ms.ShuffleSplit(5, test_size=7, random_state=0)} | LOSS,
        0,
    ),
    "pairs": (
        SCORE,
        SCALED,
        X[:9],
        Y[:9],
        {"cv": ms.LeavePOut(2), "scoring": "neg_brier_score"},
        0,
    ),
    "imputer": (PREDICT, pipe(SimpleImputer(), SCALED), GAPS, Y, PROBA, 1),
    "columns": (PREDICT, pipe(columns("mean"), LOGISTIC), FRAME, Y, PROBA, 1),
    "components": (PREDICT, pipe(Scaler(), PCA(2), LOGISTIC), X, Y, PROBA, 1),
    "search": (PREDICT, SEARCH, X, Y, PROBA | {"cv": 3}, 1),
    "lasso": (PREDICT, pipe(Scaler(), LASSO), X, Y, PROBA, 0),
    "ridge": (PREDICT, pipe(Scaler(), Ridge(3)), X, AMOUNTS, {"cv": LOO}, 0),
    "poisson": (SCORE, pipe(Scaler(), PoissonRegressor(alpha=0.1)), X, COUNTS, {"cv": 3}, 0),
    "permutations": (
        *("permutation_test_score", SCALED, X, Y),
        {"cv": 3, "n_permutations": 3} | LOSS,
        0,
    ),
    "weights": (PREDICT, SCALED, X, Y, PROBA | {"params": weighing("logisticregression")}, 1),
    "min-max": (PREDICT, pipe(MinMaxScaler(), LOGISTIC), X, Y, PROBA, 9),
}
VARIATIONS = {
    "medians": (PREDICT, pipe(columns("median"), LOGISTIC), FRAME, Y, PROBA, 8),
    "indicators of gaps": (
        *(PREDICT, pipe(SimpleImputer(add_indicator=True), MinMaxScaler(), Ridge())),
        *(GAPS, AMOUNTS, {"cv": LOO}, 9),
    ),
    "a level of one row": (
        PREDICT,
        pipe(
            make_column_transformer((OneHotEncoder(handle_unknown="ignore"), [1]), (Scaler(), [0])),
            LOGISTIC,
        ),
        pl.DataFrame({"a": X[:, 0], "b": ["rare"] + ["x", "y", "z"] * 7 + ["x", "y"]}),
        *(Y, PROBA, 2),
    ),
    "a closed form on some columns": (
        PREDICT,
        pipe(
            make_column_transformer(
                (pipe(SimpleImputer(), Scaler()), make_column_selector("^[ab]$")),
                ("passthrough", ["c"]),
            ),
            LDA("lsqr", 0.3),
        ),
        *(FRAME, THREE, PROBA, 2),
    ),
    "weights alone": (
        PREDICT,
        clone(LOGISTIC).set_params(max_iter=1000),
        X,
        THREE,
        PROBA | {"params": {"sample_weight": WEIGHTS}},
        1,
    ),
    "weights in both steps": (
        *(PREDICT, SCALED, X, Y),
        PROBA | {"params": weighing("standardscaler", "logisticregression")},
        1,
    ),
    "weights of three classes": (
        PREDICT,
        SCALED,
        X,
        THREE,
        PROBA | {"params": weighing("logisticregression")},
        1,
    ),
    "weighted ridge": (
        PREDICT,
        pipe(Scaler(), Ridge(3)),
        X,
        AMOUNTS,
        {"cv": LOO, "params": weighing("ridge")},
        1,
    ),
    "weighted lasso": (
        *(PREDICT, pipe(Scaler(), Lasso(3000)), X, AMOUNTS),
        {"cv": LOO, "params": {"lasso__sample_weight": 1.0 + Y}},
        2,
    ),
    "rates": (PREDICT, PoissonRegressor(), X, COUNTS / 3, {"cv": LOO}, 0),
    "the score of a search": (SCORE, SEARCH, X, Y, {"cv": 3}, 1),
    "permutations within groups": (
        *("permutation_test_score", SCALED, X, Y),
        BY_GROUP | LOSS | {"n_permutations": 2, "random_state": 3},
        0,
    ),
}


@pytest.mark.parametrize("name", SCRIPTS | VARIATIONS)
def test_with_the_folds_held_out_together(name, together, work):
    call, estimator, X, y, options, most_refits = (SCRIPTS | VARIATIONS)[name]
    check(call, estimator, X, y, **options)
    assert work["_loo"] and work["refit"] <= most_refits


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_small_job_is_refitted_as_tightly_and_without_a_warning(name, work):
    call, estimator, X, y, options, _ = SCRIPTS[name]
    check(call, estimator, X, y, **options | ({"cv": 3} if options["cv"] is LOO else {}))
    assert work["refit"] and not work["_loo"]


def test_weights_for_the_last_step_alone_do_not_loosen_the_tolerance(together, monkeypatch):
    loo, results = jl.loo, []
    monkeypatch.setattr(
        jl, "loo", lambda *data, **options: results.append(loo(*data, **options)) or results[-1]
    )
    ours.cross_val_predict(SCALED, X, Y, **PROBA, params=weighing("logisticregression"))
    assert np.max(results[0].error_bound) <= 1e-6


def test_a_job_that_keeps_coming_back_is_held_out_together(work):
    for _ in range(4):
        work.clear()
        ours.cross_val_score(SCALED, X, Y, cv=LOO)
    assert work == {"_loo": 1}


def test_a_draw_that_leaves_rows_unused_is_refitted(together, work):
    check(
        SCORE,
        SCALED,
        X,
        Y,
        cv=ms.StratifiedShuffleSplit(3, test_size=6, train_size=12, random_state=0),
        **LOSS,
    )
    assert work == {"refit": 3}


def test_a_refit_without_an_optimum_is_not_passed_off_as_tight():
    with pytest.warns(EfficiencyWarning, match="separat"):
        ours.cross_val_score(LogisticRegression(C=np.inf), Y[:, None] + X[:, 2:3] / 10, Y, cv=3)


def test_a_label_score_of_single_rows_is_each_folds_own():
    with warnings.catch_warnings(action="ignore"):  # an F1 of one row may have no value
        check(
            "cross_validate", LDA(), X, Y, cv=LOO, scoring={"f": "f1", "brier": "neg_brier_score"}
        )


def test_cross_validate_gives_the_indices():
    options = {"cv": ms.ShuffleSplit(2, random_state=0), "return_indices": True}
    found, expected = (each.cross_validate(LDA(), X, Y, **options) for each in (ours, ms))
    assert list(found) == list(expected)
    for part in ("train", "test"):
        assert_array_equal(found["indices"][part], expected["indices"][part])


TEXT = make_column_transformer((OrdinalEncoder(), ["site"]))
CAUSES = {
    "step KNNImputer": (pipe(KNNImputer(), LOGISTIC), GAPS, {}),
    "step OrdinalEncoder": (pipe(TEXT, LOGISTIC), FRAME, {}),
    "StandardScaler gets NaN": (pipe(Scaler(), SimpleImputer(), LOGISTIC), GAPS, {}),
    "MinMaxScaler after PCA": (pipe(PCA(2), MinMaxScaler(), LOGISTIC), X, {}),
    "n_components=0.9": (pipe(PCA(0.9), LOGISTIC), X, {}),
    "return_train_score=True": (LOGISTIC, X, {"return_train_score": True}),
    "not that of the estimator": (SCALED, X, {"params": weighing("standardscaler")}),
}


@pytest.mark.parametrize("cause", CAUSES)
def test_what_is_not_covered_is_named_by_its_real_cause(cause):
    estimator, X, options = CAUSES[cause]
    with pytest.warns(EfficiencyWarning, match=cause) as caught:
        found = ours.cross_validate(estimator, X, Y, cv=2, **options)
    assert caught[0].filename == __file__
    expected = ms.cross_validate(estimator, X, Y, cv=2, **options)
    assert_array_equal(found["test_score"], expected["test_score"])


def test_a_permutation_test_that_is_handed_over_draws_from_the_start():
    def run(module):
        cv = ms.KFold(2, shuffle=True, random_state=np.random.RandomState(1))
        options = {"cv": cv, "n_permutations": 3, "random_state": np.random.RandomState(2)}
        return module.permutation_test_score(LDA("lsqr", "auto"), X, Y, **options)[1]

    with pytest.warns(EfficiencyWarning, match="shrinkage"):
        assert_array_equal(run(ours), run(ms))
