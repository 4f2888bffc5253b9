"""Wide sparse rows of two classes, which are held out through their inner products."""

import jax
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import jaxlin as jl
from jaxlin._data.sparse import Sparse
from jaxlin._glm import fit, shapes
from jaxlin._glm.folds.own_newton import OwnNewton
from tests import reference, transforms

pytestmark = pytest.mark.slow
N, D = 24, 80


@pytest.fixture(autouse=True)
def keep_small_matrices_sparse(monkeypatch):
    monkeypatch.setattr(shapes, "SMALL", 0)


def posts():
    """Common words and rare ones, in posts of very unequal length. Two differ only in label."""
    rng = np.random.default_rng(0)
    X = (rng.random((N, D)) < 1 / np.arange(1, D + 1) ** 0.7) * rng.integers(1, 4, (N, D))
    X = X * np.append([40, 10], np.ones(N - 2))[:, None]
    X[5], X[6] = X[4], 0
    return X, np.arange(N) % 2, rng.integers(0, 4, N) / 2


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("l2", [1e-6, 1e-5, 1e-4, 1e-2, 1.0, 1e4])
@pytest.mark.parametrize("tol", [1e-2, 1e-6])
def test_each_row_is_within_its_bound_of_a_refit(l2, intercept, tol):
    X, y, weights = posts()
    model = jl.Logistic(l2=l2, intercept=intercept)
    held = jl.loo(model, scipy.sparse.csr_array(X), y, weights=weights, tol=tol)
    expected = reference.refits(reference.logistic(2, l2, intercept=intercept), X, y, weights)
    assert not held.status.any() and held.error_bound.max() <= tol
    rounding = 1e-9 * (1 + np.abs(expected))
    assert np.all(np.abs(held.log_proba - expected) <= held.error_bound[:, None] + rounding)


@pytest.mark.filterwarnings("ignore::jaxlin.FitWarning")
@pytest.mark.parametrize("route", ["inner products", "span", "refit"])
@pytest.mark.parametrize("factored", [True, False])
def test_rows_of_two_classes_that_nearly_coincide_are_right_or_flagged(
    factored, route, monkeypatch
):
    """They fix the intercept, so rounding in their long products reaches every row.

    A fit without a Hessian forms no such products.
    """
    if factored:
        monkeypatch.setattr(fit, "_without_hessian", fit._with_hessian)
    if route == "span":
        monkeypatch.setattr(shapes.Shapes, "suits_inner_products", False)
    X, y, method = posts()[0], np.arange(N) == 1, "refit" if route == "refit" else "auto"
    X = np.pad(
        X, ((0, 0), (0, int(factored)))
    )  # another shape, so that no program of the other case is found again
    X[1], flagged = X[0] * (1 + 1e-6), []
    for l2 in 10.0 ** np.arange(-4, 1):
        held = jl.loo(jl.Logistic(l2=l2), scipy.sparse.csr_array(X), y, method=method)
        expected = reference.refits(reference.logistic(2, l2), X, y.astype(int))
        error, ok = np.abs(held.log_proba[2:] - expected[2:]).max(axis=1), held.status[2:] == 0
        assert np.all(error[ok] <= np.minimum(held.error_bound[2:], 1e-6)[ok] + 1e-9)
        flagged.append(not ok.all())
    assert flagged[0] == factored and not flagged[-1]


def test_kept_params_are_the_refits_and_need_no_newton_steps(monkeypatch):
    monkeypatch.setattr(OwnNewton, "solve", None)
    X, y, weights = posts()
    X[:2] /= 10
    held = jl.loo(jl.Logistic(), scipy.sparse.csr_array(X), y, weights=weights, keep_params=True)
    for row in (0, 4, 6, N - 1):
        kept = (np.arange(N) != row) & (weights > 0)
        expected = reference.logistic(2)(X[kept], y[kept], weights[kept], X) @ [-1, 1]
        assert_allclose(X @ held.params.coef[row] + held.params.intercept[row], expected, atol=2e-6)


def test_a_missing_class_and_a_missing_penalty_are_flagged():
    X, y, _ = posts()
    with pytest.warns(jl.FitWarning, match=r"MISSING_CLASS in 1 of 24 rows \(3\)"):
        jl.loo(jl.Logistic(intercept=False), scipy.sparse.csr_array(X), np.arange(N) == 3)
    with pytest.warns(jl.FitWarning):
        held = jl.loo(jl.Logistic(l2=0.0), scipy.sparse.csr_array(X), y)
    assert held.status.all() and np.isinf(held.error_bound).all()


def test_float32_is_right_to_its_own_tolerance():
    X, y, _ = posts()
    X[:2] /= 10
    with jax.enable_x64(False):
        held = jl.loo(jl.Logistic(), transforms.in_jax(scipy.sparse.csr_array(X)), y)
    expected = reference.refits(reference.logistic(2), X, y)
    assert not held.status.any()
    assert_allclose(np.asarray(held.log_proba), expected, rtol=0, atol=1e-3)


@pytest.mark.parametrize(
    ("n", "d", "rare", "common", "l2"),
    [(20, 40_000, 0.15, 100, 300.0), (800, 900, 0.02, 3, 30.0)],
    ids=["over a long post's words", "over many posts, sorted by class"],
)
def test_long_sums_in_float32_stay_within_the_bound(n, d, rare, common, l2):
    rng, y, rank = np.random.default_rng(0), np.arange(n) >= n / 2, np.arange(1, d + 1)
    rates = rare + (rank <= 50) * common / rank * rng.lognormal(0, 0.2, (2, d))
    counts = rng.poisson(rates[1 * y] * rng.lognormal(0, 0.5, (n, 1)))
    with jax.enable_x64(False):
        held = jl.loo(jl.Logistic(l2=l2), transforms.in_jax(scipy.sparse.csr_array(counts)), y)
    log_proba, bounds, status = map(np.asarray, (held.log_proba, held.error_bound, held.status))
    expected = np.asarray(jl.loo(jl.Logistic(l2=l2), counts, y, tol=1e-9).log_proba)
    assert not status.any()
    assert np.all(np.abs(log_proba - expected) <= bounds[:, None] + 2e-7 * np.abs(expected))


@pytest.mark.parametrize("shape", [(30, 7), (7, 30), (5, 1), (1, 5)])
def test_a_sparse_gram_matrix_is_the_dense_one(shape):
    rng = np.random.default_rng(0)
    X, weights = scipy.sparse.random_array(shape, density=0.5, rng=rng), rng.normal(size=shape[0])
    padded = (np.append(*each) for each in ((X.data, 0), (X.row, shape[0]), (X.col, shape[1])))
    gram = jax.jit(Sparse.gram)(Sparse(*padded, shape), weights)
    assert_allclose(gram, X.toarray().T * weights @ X.toarray(), atol=1e-14)


def test_a_sparse_gram_matrix_of_many_equal_terms_keeps_its_digits():
    row = np.array([0.1, 0.7, 1e-9])
    X = scipy.sparse.coo_array(np.tile(row, (3000, 1)))
    gram = jax.jit(Sparse.gram)(Sparse(X.data, X.row, X.col, X.shape), np.ones(3000))
    assert_allclose(gram, 3000 * np.outer(row, row), rtol=1e-15)
