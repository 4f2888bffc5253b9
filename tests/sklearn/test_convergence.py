"""An estimator that does not reach its optimum gets scikit-learn's own result."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn import model_selection as ms
from sklearn.exceptions import ConvergenceWarning, EfficiencyWarning
from sklearn.linear_model import Lasso, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from jaxlin.sklearn import _hold_out, cross_val_score, permutation_test_score
from tests.sklearn.comparison import X, Y, theirs

SAGA = LogisticRegression(solver="saga", random_state=0)
SEARCH = ms.GridSearchCV(LogisticRegression(), {"max_iter": [1000, 1]}, cv=2)


@pytest.mark.parametrize(
    ("estimator", "y", "warns"),
    [
        (SAGA, Y, True),
        (make_pipeline(StandardScaler(), LogisticRegression(max_iter=1)), Y, True),
        (Lasso(0.001, max_iter=1), X[:, 0] + X[:, 3] + Y, True),
        (SEARCH, Y, True),
        (LogisticRegression(solver="saga", random_state=0, max_iter=10**4, tol=0.01), Y, False),
    ],
    ids=["saga", "pipeline", "lasso", "search", "in silence"],
)
def test_it_is_handed_over_with_scikit_learns_warning(estimator, y, warns):
    with warnings.catch_warnings(record=True, action="always") as caught:
        ours = cross_val_score(estimator, X, y, cv=3)
    assert_array_equal(ours, theirs(cross_val_score, estimator, X, y, cv=3))
    kinds = {each.category for each in caught}
    assert EfficiencyWarning in kinds and (ConvergenceWarning in kinds) == warns


def test_one_fold_is_tried_however_many_permutations_and_no_random_number_is_drawn(monkeypatch):
    tried, check = [], _hold_out.check_convergence
    monkeypatch.setattr(_hold_out, "check_convergence", lambda *job: tried.append(check(*job)))
    estimator = make_pipeline(StandardScaler(), LogisticRegression(solver="sag", max_iter=1000))
    before = np.random.get_state()[2]  # noqa: NPY002
    permutation_test_score(estimator, X, Y, cv=2, n_permutations=3)
    assert len(tried) == 1 and np.random.get_state()[2] == before  # noqa: NPY002
