"""The fast rule and its bound, against refits on deleted rows."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.datasets import load_breast_cancer, load_iris
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import jaxlin as jl
from tests import reference

N = 30
PENALTIES = [1e-4, 1e-2, 1.0, 1e4]


def check(X, y, weights=None, groups=None, tol=1e-6, **settings):
    held = jl.loo(jl.Logistic(**settings), X, y, weights=weights, groups=groups, tol=tol)
    predict = reference.logistic(len(held.classes), **settings)
    expected = reference.refits(predict, X, y, weights, groups)
    assert not held.status.any()
    assert held.error_bound.max() <= tol
    rounding = 1e-9 * (1 + np.abs(expected))
    assert np.all(np.abs(held.log_proba - expected) <= held.error_bound[:, None] + rounding)
    return held


def unscaled(X, y):
    return X * np.logspace(-3, 3, X.shape[1]), y


def offsets(X, y):
    return X + np.logspace(0, 9, X.shape[1]), y


def duplicate_rows(X, y):
    X[1:4], y[:4] = X[0], [0, 0, 1, 0]
    return unscaled(X, y)


def duplicate_and_constant_columns(X, y):
    X[:, 1], X[:, 2], X[:, 3] = X[:, 0], 0.1, 0
    return 100 * X, y


def one_row_carries_a_column(X, y):
    X[:, 0] = np.arange(1, len(X) + 1) * 1e-4
    X[0, 0] = 1e2
    return X, y


def columns_turn_constant_in_a_fold(X, y):
    X[:, :2] = 0.3
    X[0, 0], X[len(X) // 2, 1] = 2, -1
    return X, y


TRAITS = [
    unscaled,
    offsets,
    duplicate_rows,
    duplicate_and_constant_columns,
    one_row_carries_a_column,
    columns_turn_constant_in_a_fold,
]


@pytest.mark.parametrize("trait", TRAITS)
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("n_classes, d", [(2, 5), (3, 5), (2, 45)])
def test_awkward_columns_and_rows_are_exact_at_every_penalty(n_classes, d, standardize, trait):
    X, y = trait(*reference.sample(N, d, n_classes))
    for l2 in PENALTIES:
        check(X, y, l2=l2, standardize=standardize)


@pytest.mark.parametrize(
    "settings",
    [{}, {"standardize": True}, {"standardize": True, "balanced": True, "intercept": False}],
    ids=str,
)
@given(
    seed=st.integers(0, 2**16),
    l2=st.floats(-4, 4).map(lambda power: 10**power),
    tol=st.sampled_from([1.0, 1e-1, 1e-3, 1e-6]),
    tails=st.sampled_from([1, 3, 30]),
)
def test_the_bound_is_true_at_any_tolerance(settings, seed, l2, tol, tails):
    rng = np.random.default_rng(seed)
    X, y = reference.sample(N, 5, seed=seed)
    X += rng.standard_t(tails, X.shape)
    weights = rng.choice([0, 0.01, 1, 1, 1, 2, 20], N)
    weights[np.append(np.flatnonzero(y)[:2], np.flatnonzero(1 - y)[:2])] = 1
    check(X, y, weights, tol=tol, l2=l2, **settings)


@pytest.mark.parametrize("d, standardize", [(5, False), (5, True), (12, True)])
@given(seed=st.integers(0, 2**16), tol=st.sampled_from([1.0, 1e-2, 1e-6]))
def test_the_bound_is_true_for_three_classes(d, standardize, seed, tol):
    X, y = reference.sample(N if d == 5 else 9, d, 3, seed)
    check(X * np.exp(X), y, tol=tol, l2=0.3, standardize=standardize)


@pytest.mark.parametrize("d, standardize", [(5, False), (45, True)])
def test_a_penalty_for_each_feature_may_be_zero(d, standardize):
    X, y = reference.sample(N if d == 5 else 20, d, seed=3)
    l2 = np.logspace(-1, 2, d)
    l2[[1, 3]] = 0
    check(X * np.logspace(-1, 1, d) + 5, y, l2=l2, standardize=standardize)


def test_no_penalty_is_exact_where_classes_overlap():
    X, y = unscaled(*reference.sample(N, 5, seed=2))
    X[:, 2] = 7
    check(X, y, l2=0.0)


def test_a_scale_of_1e9_in_one_row_is_taken_again_in_its_fold():
    X, y = reference.sample(N, 5)
    X[:, 0] = np.append(1e5, np.arange(2, N + 1) * 1e-4)
    check(X, y, standardize=True)


def test_wide_rows_keep_small_columns_beside_a_vast_one():
    X, y = reference.sample(N, 45)
    X[:, 0] *= 1e7
    check(X, y)


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("tol", [1e-6, 1e-9])
def test_wide_rows_are_exact_however_nearly_two_of_different_classes_coincide(tol, standardize):
    X, y = reference.sample(N, 45)
    y[:2], apart = [0, 1], X[1] - X[0]
    for gap in (1, 0.1, 0.03, 1e-2, 1e-4, 1e-6):
        X[1] = X[0] + gap * apart
        check(X, y, tol=tol, l2=1e-4, standardize=standardize)


def test_wide_rows_are_proven_beside_a_vast_one():
    X, y = reference.sample(12, 45)
    X[0] *= 1e8
    check(X, y)


def test_groups_too_large_to_share_a_hessian_get_their_own_fits():
    X, y = reference.sample(150, 4, 3)
    check(X, y, groups=jl.kfold(jax.random.key(0), y, 3), standardize=True)


def test_the_size_of_the_weights_does_not_matter():
    X, y = reference.sample(N, 5)
    expected = check(X, y).log_proba
    for size in (1e-12, 1e12):
        held = jl.loo(jl.Logistic(l2=size), X, y, weights=np.full(N, size))
        assert_allclose(held.log_proba, expected, atol=2e-6)


def test_standardize_ignores_any_units():
    X, y = reference.sample(N, 5)
    expected = check(X, y, standardize=True).log_proba
    held = jl.loo(jl.Logistic(standardize=True), X * np.logspace(-200, 200, 5), y)
    assert_allclose(held.log_proba, expected, atol=2e-6)


@pytest.mark.parametrize("load", [load_breast_cancer, load_iris])
def test_real_data_equals_a_scikit_learn_pipeline(load):
    X, y = load(return_X_y=True)
    held = jl.loo(jl.Logistic(standardize=True, balanced=True), X, y)
    solver = LogisticRegression(class_weight="balanced", solver="newton-cholesky", tol=1e-12)
    for row in [*np.argsort(held.log_score)[:8], 0, 100]:
        peer = make_pipeline(StandardScaler(), solver).fit(np.delete(X, row, 0), np.delete(y, row))
        assert_allclose(held.log_score[row], peer.predict_log_proba(X[[row]])[0, y[row]], atol=1e-6)


@pytest.mark.parametrize("n_classes, d, standardize", [(2, 5, False), (3, 45, True)])
def test_kept_params_give_each_folds_predictions_for_all_rows(n_classes, d, standardize):
    X, y = columns_turn_constant_in_a_fold(*reference.sample(12, d, n_classes))
    model = jl.Logistic(standardize=standardize)
    held = jl.loo(model, X, y, keep_params=True)
    everywhere = jax.vmap(model.log_proba, (0, None))(held.params, X)
    predict = reference.logistic(n_classes, standardize=standardize)
    for row in range(len(X)):
        expected = predict(np.delete(X, row, 0), np.delete(y, row), np.ones(11), X)
        assert_allclose(everywhere[row], expected, rtol=0, atol=1e-6)
    if standardize:
        assert not held.params.coef[0, :, 0].any()
        assert_allclose(held.params.coef.sum(axis=1), 0, atol=1e-12)
