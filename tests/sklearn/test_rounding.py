"""The folds that are left to `f_classif` are those whose selection ties in exact arithmetic."""

from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal
from sklearn.model_selection import KFold, LeaveOneOut
from sklearn.naive_bayes import MultinomialNB

from jaxlin.sklearn import _rounding
from jaxlin.sklearn._problem import read_problem
from jaxlin.sklearn._splits import list_splits


def squares(values):
    return int(values @ values) - Fraction(int(values.sum()) ** 2, len(values))


def ties(X, y, k):
    shares = sorted(
        1 - sum(squares(x[y == c]) for c in set(y)) / squares(x) if np.ptp(x) else -1 for x in X.T
    )
    return shares[-k] == shares[-k - 1]


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_matrix], ids=["dense", "sparse"])
@pytest.mark.parametrize("cv", [LeaveOneOut(), KFold(4)], ids=["rows", "groups"])
def test_tied_folds_are_found_and_no_others(form, cv, monkeypatch):
    monkeypatch.setattr(_rounding, "CELLS", 100)
    seen = set()
    for seed in range(6):
        X = np.random.default_rng(seed).binomial(2, 0.15, size=(16, 20))
        X[:, 0], X[:, 1], X[:, 2] = 0, 3, np.arange(16) == 5
        y = np.append(2, np.arange(15) % 2)
        problem = read_problem(MultinomialNB(), form(X), y, list_splits(cv, X, y, None))
        for k in (1, 4, 17, 19):
            expected = [ties(X[train], y[train], k) for train, _ in cv.split(X)]
            assert_array_equal(_rounding.tied_selections(problem, k), expected)
            seen.update(expected)
    assert seen == {False, True}
