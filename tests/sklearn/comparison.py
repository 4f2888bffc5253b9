"""Small data, and the comparison of one of our calls with scikit-learn's of the same name."""

import warnings

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import model_selection as ms
from sklearn.linear_model import LogisticRegression

from jaxlin.sklearn import (
    Classifier,
    cross_val_predict,
)
from tests import reference

X, Y = reference.sample(36, 4, 3)
X = X * [1, 30, 0.2, 3] + [0, 50, 1, -2]
TWO = np.where(Y > 0, "case", "control")
CODES = np.random.default_rng(0).binomial([1, 2, 3, 2], (Y[:, None] + 1.5) / 5)
LOO, PRIORS = ms.LeaveOneOut(), [0.2, 0.5, 0.3]

# Settings that scikit-learn is phasing out are still in users' scripts.
# test_parity.py has the warnings that scikit-learn itself gives.
MARKS = [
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
