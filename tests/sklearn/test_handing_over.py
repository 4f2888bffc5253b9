"""A fold or a job that jaxlin cannot match goes to scikit-learn, with a warning that says why."""

import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn
from numpy.testing import assert_array_equal
from sklearn import model_selection as ms
from sklearn.base import BaseEstimator
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis as LDA
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis as QDA
from sklearn.exceptions import EfficiencyWarning
from sklearn.feature_selection import SelectKBest, chi2
from sklearn.linear_model import Lasso, LogisticRegression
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
)
from tests.sklearn.comparison import (
    CODES,
    LOO,
    MARKS,
    TWO,
    X,
    Y,
    check,
    check_proba,
    logistic,
    theirs,
)

pytestmark = MARKS


def test_a_direction_that_its_tol_drops_in_one_fold_is_noticed():
    rows = np.column_stack([X, X[:, 0] + 1e-5 * np.sin(np.arange(36)) + (np.arange(36) == 7)])
    with pytest.warns(EfficiencyWarning, match="fold 7 differs"):
        check_proba(LDA(), rows, Y)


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
