"""The two calls give what scikit-learn's do. A warning that no test expects is an error."""

import inspect
import warnings

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import zscore
from sklearn import model_selection as ms
from sklearn.base import BaseEstimator, clone
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis as LDA
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis as QDA
from sklearn.exceptions import EfficiencyWarning
from sklearn.feature_selection import SelectKBest, chi2
from sklearn.linear_model import ElasticNet, Lasso, LogisticRegression
from sklearn.metrics import log_loss, make_scorer
from sklearn.naive_bayes import BernoulliNB, CategoricalNB, GaussianNB, MultinomialNB
from sklearn.pipeline import make_pipeline as pipe
from sklearn.preprocessing import Normalizer
from sklearn.preprocessing import StandardScaler as Scaler
from sklearn.svm import SVR

import jaxlin as jl
from jaxlin.sklearn import (
    Classifier,
    cross_val_predict,
    cross_val_score,
    cross_validate,
    permutation_test_score,
)
from tests import reference

X, Y = reference.sample(36, 4, 3)
X = X * [1, 30, 0.2, 3] + [0, 50, 1, -2]
TWO = np.where(Y > 0, "case", "control")
CODES = np.random.default_rng(0).binomial([1, 2, 3, 2], (Y[:, None] + 1.5) / 5)
LOO, PRIORS = ms.LeaveOneOut(), [0.2, 0.5, 0.3]

# Settings that scikit-learn is phasing out are still in users' scripts.
# test_parity.py has the warnings that scikit-learn itself gives.
pytestmark = [
    pytest.mark.usefixtures("together"),
    pytest.mark.filterwarnings(
        "ignore::FutureWarning",
        "ignore:Features .* are constant",
        "ignore:.* encountered in divide:RuntimeWarning",
        "ignore:Number of classes in training fold",
    ),
]
STRONG = {"alpha": 3.0} if "alpha" in LogisticRegression().get_params() else {"C": 1 / 3}


def logistic(**settings):
    return LogisticRegression(**{"solver": "newton-cg", "tol": 1e-12, "max_iter": 500} | settings)


def theirs(call, *arguments, **options):
    with warnings.catch_warnings(action="ignore"):
        return getattr(ms, call.__name__)(*arguments, **options)


def check(call, *arguments, atol=1e-6, **options):
    with jax.enable_x64(False):
        ours = call(*arguments, **options)
        assert jax.numpy.zeros(1).dtype == np.float32
    expected = theirs(call, *arguments, **options)
    assert type(ours) is np.ndarray and ours.shape == expected.shape
    assert ours.dtype == expected.dtype or {ours.dtype.kind, expected.dtype.kind} == {"O", "U"}
    if ours.dtype == float:
        assert_allclose(ours, expected, atol=atol, rtol=1e-9)
    else:
        assert_array_equal(ours, expected)


def check_proba(estimator, X, y, cv=LOO):
    last = estimator[-1] if hasattr(estimator, "steps") else estimator
    atol = 1e-6 if isinstance(last, LogisticRegression | Classifier) else 1e-9
    check(cross_val_predict, estimator, X, y, cv=cv, method="predict_proba", atol=atol)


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


def test_the_default_solver_is_solved_tightly():
    ours = cross_val_predict(LogisticRegression(max_iter=2), X, Y, cv=LOO, method="predict_proba")
    assert_allclose(
        ours, theirs(cross_val_predict, logistic(), X, Y, cv=LOO, method="predict_proba"), atol=1e-6
    )


@pytest.mark.parametrize("last", [BernoulliNB(), logistic()], ids=["closed", "iterative"])
def test_ties_in_the_selection_fall_as_in_scikit_learn(last):
    y, rng = np.arange(20) % 2, np.random.default_rng(0)
    column = np.array([1, 0, 1, 0, 1, 0, 1, 1, 0, 1] * 2, float)
    shuffles = [np.column_stack([rng.permutation(column[k::2]) for k in (0, 1)]) for _ in range(4)]
    check_proba(pipe(SelectKBest(k=1), last), np.column_stack([s.ravel() for s in shuffles]), y)


def test_so_does_a_tie_in_which_rounding_picks_a_middle_column():
    rows = np.random.default_rng(10).random((24, 80)) < 0.5
    steps = Scaler(), SelectKBest(k=3), GaussianNB(var_smoothing=0.01)
    check_proba(pipe(*steps), rows.astype(float), np.arange(24) % 2)


def test_ties_between_classes_fall_as_in_scikit_learn():
    rng = np.random.default_rng(1)
    for _ in range(8):
        rows, y = rng.integers(2, size=(9, 3)), np.arange(9) % 2
        check(cross_val_predict, BernoulliNB(), rows, y, cv=LOO)


@pytest.mark.parametrize("estimator", [LDA(), BernoulliNB()], ids=repr)
def test_so_do_ties_between_rows_in_an_auc(estimator):
    for seed in range(5):
        rows = np.random.default_rng(seed).integers(2, size=(36, 4))
        check(cross_val_score, estimator, rows, TWO, cv=3, scoring="roc_auc")


@pytest.mark.parametrize(
    "column",
    [np.full(36, 7.3), 0.1 * (Y > 0), 1.7e9 + X[:, 0], np.where(np.arange(36) == 3, 0, 7.3)],
    ids=["constant", "separating", "offset", "constant in a fold"],
)
def test_where_f_classif_loses_its_digits_its_ranking_is_kept_with_a_warning(column):
    noise = np.random.default_rng(2).normal(size=(36, 3))
    with pytest.warns(EfficiencyWarning, match="may rank it wrongly"):
        check_proba(pipe(SelectKBest(k=1), GaussianNB()), np.column_stack([noise, column]), TWO)


def test_a_direction_that_its_tol_drops_in_one_fold_is_noticed():
    rows = np.column_stack([X, X[:, 0] + 1e-5 * np.sin(np.arange(36)) + (np.arange(36) == 7)])
    with pytest.warns(EfficiencyWarning, match="fold 7 differs"):
        check_proba(LDA(), rows, Y)


def test_a_scorer_that_fails_gets_the_error_score():
    with pytest.warns(UserWarning) as caught:
        scores = cross_val_score(
            LDA(), X, Y, cv=3, scoring=make_scorer(lambda y, guess: 1 / 0), error_score=-1
        )
    assert scores.tolist() == [-1] * 3 and "scoring fails" in str(caught[0].message)


@pytest.mark.parametrize(
    "estimator", [logistic(class_weight="balanced"), GaussianNB()], ids=["iterative", "closed"]
)
def test_a_fold_that_lacks_a_class_is_fitted_to_the_others(estimator):
    y = np.append(2, Y[1:] > 0)
    for method in ("predict_log_proba", "predict"):
        with pytest.warns(EfficiencyWarning, match="1 of 36 folds are flagged MISSING_CLASS"):
            check(cross_val_predict, estimator, X, y, cv=LOO, method=method)


def test_a_scaler_that_works_in_place_scales_a_refitted_fold_once():
    y, folds = np.append(2, Y[1:] > 0), ms.KFold(3)
    with pytest.warns(EfficiencyWarning, match="1 of 3 folds are flagged MISSING_CLASS"):
        check(cross_val_predict, pipe(Scaler(copy=False), GaussianNB()), X, y, cv=folds)


def test_a_fold_that_is_singular_gets_scikit_learns_pseudo_inverse():
    with pytest.warns(EfficiencyWarning, match="1 of 36 folds are flagged SINGULAR"):
        check_proba(LDA(), np.column_stack([X, np.arange(36) == 5]), Y)


@pytest.mark.parametrize("y", [Y + 1, np.append(0, 1 + (Y[1:] > 0))], ids=["from 1", "lacking"])
def test_class_weights_that_might_fall_on_another_class_go_to_scikit_learn(y):
    with pytest.warns(EfficiencyWarning, match="class_weight"):
        warnings.simplefilter("ignore", RuntimeWarning)  # scikit-learn's, of the lacking class
        check_proba(logistic(class_weight={1: 5, 2: 2}, tol=1e-4), X, y, cv=ms.KFold(3))


class Subclass(GaussianNB):
    pass


class Unknown(BaseEstimator):
    """Neither a classifier nor a regressor."""

    def fit(self, X, y):
        return self

    def score(self, X, y):
        return y.mean()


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


BLURRED = np.column_stack([X, np.where(Y > 0, 0.1 + 0.2, 0.3)])
HANDED_OVER = {
    "SVR is not": (SVR(), X, Y, {}),
    "y is continuous": (Unknown(), X, X[:, 0], {}),
    "Subclass is not": (Subclass(), X, Y, {}),
    "step Normalizer": (pipe(Normalizer(), LDA()), X, Y, {}),
    "two steps": (pipe(SelectKBest(k=3), SelectKBest(k=2), LDA()), X, Y, {}),
    "only with f_classif": (pipe(SelectKBest(chi2, k=2), MultinomialNB()), CODES, Y, {}),
    "positive=True": (Lasso(positive=True), X, X[:, 0] ** 2, {}),
    "SelectKBest before Lasso": (pipe(SelectKBest(k=2), Lasso()), X, Y, {}),
    "with L1 is covered only": (
        pipe(Scaler(), logistic(l1_ratio=1, solver="saga", random_state=0, tol=1e-3)),
        X,
        Y,
        {"scoring": "top_k_accuracy", "cv": 2},
    ),
    "intercept_scaling=5": (
        logistic(solver="liblinear", intercept_scaling=5, tol=1e-4),
        X,
        TWO,
        {},
    ),
    "shrinkage='auto'": (LDA("lsqr", "auto"), X, Y, {}),
    "alpha=": (MultinomialNB(alpha=[1, 2, 3, 4]), CODES, Y, {}),
    "binarize=None": (BernoulliNB(binarize=None), CODES / 3, Y, {}),
    "0.1 in float32": (BernoulliNB(binarize=0.1), np.float32(CODES / 10), Y, {}),
    "does not train on just": (LDA(), X, Y, {"cv": ms.TimeSeriesSplit(2)}),
    "sample_weight": (GaussianNB(), X, Y, {"params": {"sample_weight": 1.0 + Y}}),
    "may need the fit": (LDA(), X, Y, {"scoring": lambda fitted, X, y: fitted.coef_.sum()}),
    "only for two classes": (LDA(), X, Y, {"scoring": "top_k_accuracy"}),
    "flagged SINGULAR": (LDA(), X[:, [0, 0, 1]], Y, {}),
    "SEPARATED": (LogisticRegression(C=np.inf), Y[:, None] + 0.1 * X[:, 2:3], TWO, {}),
    "drops a direction": (LDA(tol=0.95), X, Y, {}),
    "constant but for rounding": (pipe(Scaler(), logistic(tol=1e-4)), BLURRED, TWO, {}),
    "Classifier of Encoded": (Classifier(jl.Encoded(jl.GaussianNB())), X, Y, {"cv": 2}),
}


@pytest.mark.parametrize("reason", HANDED_OVER)
def test_anything_else_goes_to_scikit_learn_with_one_warning(reason):
    estimator, X, y, options = HANDED_OVER[reason]
    with pytest.warns(EfficiencyWarning, match=reason) as caught:
        ours = cross_val_score(estimator, X, y, **options)
    assert [each.filename for each in caught if each.category is not FutureWarning] == [__file__]
    assert_array_equal(ours, theirs(cross_val_score, estimator, X, y, **options))


@pytest.mark.parametrize(
    ("estimator", "X"),
    [
        (GaussianNB(), np.where(X > 60, np.nan, X)),
        (GaussianNB(), scipy.sparse.csr_array(X)),
        (GaussianNB(priors=[1, 1, 1]), X),
        (QDA(), X / 1000),
        (LDA(shrinkage=0.1), X),
        (CategoricalNB(), np.vstack([[9, 0, 0, 0], CODES[1:]])),
        (pipe(Scaler(), MultinomialNB()), CODES),
        (LogisticRegression(C=-1), X),
        (LogisticRegression(fit_intercept="no"), X),
        (Classifier(jl.LDA()), pd.DataFrame(CODES).astype("category")),
        (LogisticRegression(solver="liblinear"), X),
    ],
)
def test_what_scikit_learn_refuses_is_refused_in_its_words(estimator, X):
    with pytest.raises((ValueError, TypeError, IndexError, NotImplementedError)) as expected:
        theirs(cross_val_predict, estimator, X, Y, cv=LOO)
    with pytest.warns(EfficiencyWarning), pytest.raises(expected.type) as raised:
        cross_val_predict(estimator, X, Y, cv=LOO)
    assert str(raised.value) == str(expected.value)


def test_metadata_routing_is_left_to_scikit_learn():
    with sklearn.config_context(enable_metadata_routing=True), pytest.warns(EfficiencyWarning):
        check(
            cross_val_score,
            LDA(),
            X,
            Y,
            cv=ms.GroupKFold(3),
            params={"groups": np.arange(36) % 3},
        )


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
