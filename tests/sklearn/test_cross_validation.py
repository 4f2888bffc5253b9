"""The two calls give what scikit-learn's do. A warning that no test expects is an error."""

import inspect

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import zscore
from sklearn import model_selection as ms
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis as LDA
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis as QDA
from sklearn.exceptions import EfficiencyWarning
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import ElasticNet, Lasso, LogisticRegression
from sklearn.metrics import log_loss, make_scorer
from sklearn.naive_bayes import BernoulliNB, CategoricalNB, GaussianNB, MultinomialNB
from sklearn.pipeline import make_pipeline as pipe
from sklearn.preprocessing import StandardScaler as Scaler

import jaxlin as jl
from jaxlin.sklearn import (
    Classifier,
    cross_val_predict,
    cross_val_score,
    cross_validate,
    permutation_test_score,
)
from tests.sklearn.comparison import (
    CODES,
    LOO,
    MARKS,
    PRIORS,
    STRONG,
    TWO,
    X,
    Y,
    check,
    check_proba,
    logistic,
    theirs,
)

pytestmark = MARKS

COVERED = {
    "logistic": (logistic(**STRONG), X, Y),
    "unpenalised": (logistic(C=np.inf), X[:, :1], TWO),
    "balanced": (pipe(Scaler(), logistic(class_weight="balanced")), X, Y),
    "class weights": (logistic(class_weight={1: 3}), X, Y > 0),
    "class weights, scaled": (pipe(Scaler(), logistic(class_weight={0: 3, 2: 0.5})), X, Y),
    "no intercept, centred": (pipe(Scaler(), logistic(fit_intercept=False)), X, TWO),
    "only centred": (pipe(Scaler(with_std=False), "passthrough", logistic(C=0.3)), X, Y),
    "liblinear": (pipe(Scaler(), logistic(solver="liblinear")), X, TWO),
    "selected, scaled": (pipe(SelectKBest(k=2), Scaler(), logistic()), X, TWO),
    "sparse": (pipe(Scaler(with_mean=False), logistic()), scipy.sparse.csc_array(CODES * 1.0), Y),
    "gaussian": (GaussianNB(var_smoothing=0.01, priors=PRIORS), X, Y),
    "gaussian, scaled": (pipe(Scaler(), GaussianNB(var_smoothing=0.1)), X, Y),
    "gaussian, selected": (pipe(Scaler(), SelectKBest(k=2), GaussianNB(var_smoothing=0.1)), X, Y),
    "all selected": (pipe(SelectKBest(k="all"), GaussianNB()), X, Y),
    "multinomial": (MultinomialNB(alpha=0.5, fit_prior=False), scipy.sparse.csr_matrix(CODES), Y),
    "multinomial, scaled": (pipe(Scaler(with_mean=False), MultinomialNB()), CODES, Y),
    "multinomial, selected": (
        pipe(SelectKBest(k=2), MultinomialNB()),
        scipy.sparse.csr_array(CODES),
        Y,
    ),
    "bernoulli": (BernoulliNB(binarize=1, class_prior=[2, 1, 1]), CODES, Y),
    "bernoulli, binary": (BernoulliNB(binarize=None), CODES > 0, Y),
    "bernoulli, scaled": (pipe(Scaler(), BernoulliNB(binarize=0.3)), X, Y),
    "categorical": (CategoricalNB(min_categories=3), CODES + 0.5, Y),
    "categorical, selected": (pipe(SelectKBest(k=3), CategoricalNB(alpha=2)), CODES, Y),
    "lda": (pipe(Scaler(), LDA(priors=PRIORS)), X, Y),
    "lda, with a constant": (LDA(), np.column_stack([X, np.full(36, 3)]), Y),
    "selected, with a constant": (pipe(SelectKBest(k=2), LDA()), X * [1, 1, 0, 1] + 2, Y),
    "lda, shrunk": (LDA(solver="eigen", shrinkage=0.2), X, Y),
    "lda, pooled by priors": (pipe(Scaler(), LDA("lsqr", 0.2, PRIORS)), X, Y),
    "qda": (QDA(), X, Y),
    "qda, shrunk": (QDA(solver="eigen", shrinkage=0.3, priors=PRIORS), X, Y),
    "qda, regularised": (pipe(Scaler(), QDA(reg_param=0.3)), X, Y),
    "wrapped": (pipe(Scaler(), Classifier(jl.Logistic(l2=2.0))), X, Y),
}


@pytest.mark.parametrize("name", COVERED)
def test_probabilities_are_scikit_learns(name):
    check_proba(*COVERED[name])


@pytest.mark.parametrize(
    "name", ["balanced", "gaussian", "categorical", "qda, regularised", "selected, scaled"]
)
def test_so_they_are_in_folds_of_many_rows(name):
    check_proba(*COVERED[name], cv=ms.StratifiedKFold(4, shuffle=True, random_state=0))


@pytest.mark.parametrize(
    ("estimator", "y", "method"),
    [
        # This solver centres the intercepts. In the others, their common shift drifts by rounding.
        (logistic(solver="newton-cholesky"), Y, "decision_function"),
        (logistic(), TWO, "decision_function"),
        (logistic(), TWO, "predict_log_proba"),
        (logistic(class_weight={"case": 0.2}), TWO, "predict"),
        (LDA(), TWO, "decision_function"),
        (LDA(), Y > 0, "predict"),
        (LDA(), Y * 2.0, "predict"),
    ],
)
def test_each_method_is_scikit_learns(estimator, y, method):
    check(cross_val_predict, estimator, X, y, cv=LOO, method=method)


@pytest.mark.parametrize(
    ("y", "scoring"),
    [
        (Y, None),
        (Y, "f1_macro"),
        (Y, "neg_log_loss"),
        (Y, "roc_auc_ovr"),
        (TWO, "roc_auc"),
        (Y > 0, "neg_brier_score"),
        (TWO, make_scorer(log_loss, response_method="predict_proba")),
    ],
)
def test_each_score_is_scikit_learns(y, scoring):
    check(cross_val_score, pipe(Scaler(), logistic()), X, y, cv=3, scoring=scoring)


@pytest.mark.parametrize(
    "cv", [None, LOO, ms.LeavePOut(1), ms.GroupKFold(3), ms.LeaveOneGroupOut()], ids=repr
)
def test_any_partition_is_scored_in_its_own_order(cv):
    groups = np.arange(36) * 7 % 5 if "Group" in repr(cv) else None
    check(cross_val_score, GaussianNB(), X, Y, cv=cv, groups=groups)


def test_a_splitter_is_asked_once():
    def folds():
        return ms.KFold(3, shuffle=True, random_state=np.random.RandomState(0))

    expected = theirs(cross_val_score, LDA(), X, Y, cv=folds())
    assert_allclose(cross_val_score(LDA(), X, Y, cv=folds().split(X)), expected)
    with pytest.warns(EfficiencyWarning):
        assert_allclose(cross_val_score(pipe(PCA(whiten=True), LDA()), X, Y, cv=folds()), expected)


def test_frames_are_matched_by_position():
    frame = pd.DataFrame(X, index=np.arange(36)[::-1]).astype("Float64")
    check(cross_val_predict, GaussianNB(), frame, pd.Series(TWO, dtype="category"), cv=LOO)
    check(cross_val_predict, GaussianNB(), pl.DataFrame(X), pl.Series(TWO), cv=LOO)


def test_a_solver_that_converges_is_solved_tightly():
    loose = LogisticRegression(max_iter=1000)
    ours = cross_val_predict(loose, X, Y, cv=LOO, method="predict_proba")
    assert_allclose(
        ours, theirs(cross_val_predict, logistic(), X, Y, cv=LOO, method="predict_proba"), atol=1e-6
    )


def test_a_scorer_that_fails_gets_the_error_score():
    with pytest.warns(UserWarning) as caught:
        scores = cross_val_score(
            LDA(), X, Y, cv=3, scoring=make_scorer(lambda y, guess: 1 / 0), error_score=-1
        )
    assert scores.tolist() == [-1] * 3 and "scoring fails" in str(caught[0].message)


@pytest.mark.parametrize(
    ("y", "settings"),
    [
        (TWO, {"l1_ratio": 1, "solver": "liblinear"}),
        (Y, {"l1_ratio": 0.6, "solver": "saga", "class_weight": "balanced"}),
    ],
)
def test_logistic_regression_with_an_l1(y, settings):
    estimator = logistic(**STRONG, **settings, max_iter=10**5, tol=1e-10, random_state=0)
    check(cross_val_predict, estimator, zscore(X), y, cv=LOO, method="predict_proba")


@pytest.mark.parametrize("cv", [LOO, ms.KFold(5)], ids=["rows", "folds of two sizes"])
def test_a_penalty_on_the_mean_loss_follows_each_folds_size(cv):
    y, tight = X[:, 0] + X[:, 1] / 20 + Y, {"tol": 1e-13, "max_iter": 10**5}
    for estimator in (Lasso(0.3, **tight), ElasticNet(0.3, l1_ratio=0.2, **tight)):
        check(cross_val_predict, pipe(Scaler(), estimator), X, y, cv=cv)
    for scoring in ("neg_mean_squared_error", "neg_max_error", *[None] * (cv is not LOO)):
        check(cross_val_score, pipe(Scaler(), estimator), X, y, cv=cv, scoring=scoring)


def test_the_arguments_are_left_as_they_were():
    estimator, rows = pipe(Scaler(copy=False), SelectKBest(k=2), LDA()), X.copy()
    cross_val_predict(estimator, rows, Y, cv=LOO)
    assert_array_equal(rows, X)
    assert all(vars(step).keys() == vars(clone(step)).keys() for _, step in estimator.steps)


@pytest.mark.parametrize(
    "call", [cross_val_predict, cross_val_score, cross_validate, permutation_test_score]
)
def test_the_signatures_are_scikit_learns(call):
    ours, expected = (
        [(p.name, p.kind, repr(p.default)) for p in inspect.signature(each).parameters.values()]
        for each in (call, getattr(ms, call.__name__))
    )
    assert ours == expected
