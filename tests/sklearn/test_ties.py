"""Ties between columns, classes and rows fall as they do in scikit-learn."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis as LDA
from sklearn.exceptions import EfficiencyWarning
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import Lasso
from sklearn.naive_bayes import BernoulliNB, GaussianNB
from sklearn.pipeline import make_pipeline as pipe
from sklearn.preprocessing import StandardScaler as Scaler

from jaxlin.sklearn import (
    cross_val_predict,
    cross_val_score,
)
from tests.sklearn.comparison import LOO, MARKS, TWO, X, Y, check, check_proba, logistic, theirs

pytestmark = MARKS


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


def test_a_row_that_parts_a_lassos_equal_columns_is_predicted_as_scikit_learn_does():
    x = np.linspace(-1, 1, 12)
    X, y = np.column_stack([x, x + np.eye(12)[3]]), 3 * x + np.sin(9 * x)
    with pytest.warns(EfficiencyWarning, match="SINGULAR"):
        ours = cross_val_predict(Lasso(0.1), X, y, cv=LOO)
    assert_allclose(ours, theirs(cross_val_predict, Lasso(0.1), X, y, cv=LOO))
