"""The two calls round, warn and call a scorer as scikit-learn's do."""

import io
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn import model_selection as ms
from sklearn.datasets import load_digits
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis as LDA
from sklearn.exceptions import EfficiencyWarning
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import make_scorer
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.pipeline import make_pipeline as pipe
from sklearn.preprocessing import StandardScaler
from tqdm import tqdm

from jaxlin._engine import progress
from jaxlin.sklearn import _hold_out, cross_val_predict, cross_val_score
from tests import reference

X, Y = reference.sample(36, 4, 3)
LOO = ms.LeaveOneOut()
pytestmark = pytest.mark.usefixtures("together")


@pytest.mark.parametrize(
    ("scoring", "mean"),
    [("roc_auc", 0.7968), ("average_precision", 0.2261), ("neg_log_loss", -13.526)],
)
def test_scores_of_saturated_probabilities(scoring, mean):
    X, digit = load_digits(return_X_y=True)
    ours, theirs = (
        call(GaussianNB(), X, digit == 8, cv=5, scoring=scoring)
        for call in (cross_val_score, ms.cross_val_score)
    )
    assert_allclose(ours, theirs, rtol=0, atol=1e-9)
    assert_allclose(ours.mean(), mean, rtol=3e-4)


@pytest.mark.parametrize("estimator", [LDA(), LogisticRegression(solver="newton-cg", tol=1e-14)])
def test_a_log_loss_that_rests_on_the_last_digits_of_a_probability(estimator):
    y = np.arange(36) % 2
    far = (2.0 * y - 1 + X[:, 0] / 3)[:, None]
    far[0] = 1.6 if isinstance(estimator, LDA) else 10
    options = {"cv": 3, "scoring": "neg_log_loss"}
    ours, theirs = (
        call(estimator, far, y, **options) for call in (cross_val_score, ms.cross_val_score)
    )
    assert theirs.min() < -1.2
    assert_allclose(ours, theirs, rtol=0, atol=1e-6)


def test_a_score_that_needs_no_probabilities_refits_nothing_for_them(monkeypatch):
    monkeypatch.setattr(_hold_out, "own_proba", lambda *_: pytest.fail("a refit"))
    far = np.where(np.arange(36) == 0, 40, Y)[:, None] + X[:, :1] / 10
    assert len(cross_val_score(GaussianNB(), far, Y, cv=3, scoring="f1_macro")) == 3


def warnings_of(call, *arguments, **options):
    with warnings.catch_warnings(record=True, action="always") as caught:
        call(*arguments, **options)
    assert not any("Handed" in str(each.message) for each in caught)
    return {
        (w.category, str(w.message)[:45]) for w in caught if w.category is not EfficiencyWarning
    }


# Each version of scikit-learn warns of a setting of its own.
PHASED_OUT = {"n_jobs": 2} if "n_jobs" in LogisticRegression().get_params() else {"C": 2.0}
WARNED = {
    "groups": (GaussianNB(), X, Y, {"cv": LOO, "groups": np.arange(36) % 4}),
    "column": (GaussianNB(), X, Y[:, None], {"cv": 3}),
    "rare class": (
        GaussianNB(),
        X,
        np.append(Y[1:] % 2, 2),
        {"cv": LOO, "method": "predict_proba"},
    ),
    "too many": (pipe(SelectKBest(k=9), LogisticRegression()), X, Y, {"cv": 3}),
    "constant": (pipe(SelectKBest(k=2), LogisticRegression()), X * [1, 1, 0, 1], Y, {"cv": 3}),
    "priors": (LDA(priors=[1, 2, 3]), X, Y, {"cv": 3}),
    "alpha": (MultinomialNB(alpha=0, force_alpha=False), abs(X), Y, {"cv": 3}),
    "phased out": (LogisticRegression(**PHASED_OUT), X, Y % 2, {"cv": 3}),
}


@pytest.mark.parametrize("name", WARNED)
def test_the_warnings_are_scikit_learns(name):
    *arguments, options = WARNED[name]
    expected = warnings_of(ms.cross_val_predict, *arguments, **options)
    assert expected and warnings_of(cross_val_predict, *arguments, **options) == expected


@pytest.mark.parametrize(
    "estimator",
    [
        LogisticRegression(max_iter=-1),
        LogisticRegression(fit_intercept="no"),
        GaussianNB(var_smoothing="little"),
        MultinomialNB(alpha="little"),
        pipe(StandardScaler(with_mean="no"), LogisticRegression()),
    ],
    ids=str,
)
def test_a_setting_that_scikit_learn_refuses_is_refused(estimator):
    with (
        pytest.warns(EfficiencyWarning, match="Handed"),
        pytest.raises(ValueError, match="must be"),
    ):
        cross_val_predict(estimator, X, Y, cv=3)


@pytest.mark.parametrize(
    "y", [pd.Series(Y, np.arange(36) + 100, "category"), pl.Series(Y), Y.tolist(), Y], ids=type
)
def test_a_scorer_gets_y_in_its_own_type(y):
    def seen_by(call):
        seen = []
        scorer = make_scorer(lambda true, _: seen.append((type(true), repr(true))) or 0.0)
        call(GaussianNB(), X, y, cv=3, scoring=scorer)
        return seen

    assert seen_by(cross_val_score) == seen_by(ms.cross_val_score)


@pytest.mark.parametrize("verbose", [0, 1])
def test_only_verbose_shows_a_bar(verbose, monkeypatch):
    bars = []
    monkeypatch.setattr(
        progress, "_Bar", lambda disable, **_: bars.append(disable) or tqdm(file=io.StringIO())
    )
    cross_val_predict(GaussianNB(), X, Y, cv=3, verbose=verbose)
    assert bars == [not verbose]
