"""Sparse rows."""

import re

import jax
import numpy as np
import pytest
import scipy.sparse
from jax.experimental.sparse import BCOO
from numpy.testing import assert_allclose

import jaxlin as jl
from jaxlin._glm import fit, matrix_free, shapes
from jaxlin.optim._solver import read_solver
from tests import reference, transforms


@pytest.fixture(autouse=True)
def keep_small_matrices_sparse(monkeypatch):
    monkeypatch.setattr(shapes, "SMALL", 0)


def counts(n, d, n_classes=2):
    rng = np.random.default_rng(0)
    X = rng.poisson(3, (n, d)) * (rng.random((n, d)) < 0.1).astype(float)
    X[:, 0] = 1e6 + rng.normal(size=n)  # stored in every row, with an offset
    X[:, 1] = 1
    X[3, 1] = 0  # constant in one fold
    X[:, 2] = 0
    assert 4 * np.count_nonzero(X) < X.size
    return X, np.arange(n) % n_classes


@pytest.mark.parametrize(
    "n, d, n_classes, settings",
    [
        (33, 21, 2, {"standardize": True}),
        (33, 21, 3, {}),
        (17, 60, 2, {"standardize": True}),
        (17, 60, 2, {"l2": np.append(0, np.linspace(1, 2, 59))}),
    ],
)
def test_sparse_rows_equal_dense_refits(n, d, n_classes, settings):
    X, y = counts(n, d, n_classes)
    held = jl.loo(jl.Logistic(**settings), scipy.sparse.csr_matrix(X), y)
    expected = reference.refits(reference.logistic(n_classes, **settings), X, y)
    assert_allclose(held.log_proba, expected, rtol=0, atol=1e-6)


def test_every_format_is_read_with_duplicates_summed_and_padding_dropped():
    X, y = counts(17, 60)
    coo = scipy.sparse.coo_array(X)
    rows, columns, halves = np.tile(coo.row, 2), np.tile(coo.col, 2), np.tile(coo.data / 2, 2)
    places = np.append(np.column_stack([rows, columns]), [X.shape], axis=0)
    padded = BCOO((np.append(halves, 5.0), places), shape=X.shape)
    twice = scipy.sparse.coo_array((halves, (rows, columns)), X.shape)
    model = jl.Logistic(standardize=True)
    expected = reference.logistic(2, standardize=True)(X, y, np.ones(17), X)
    for given in (twice, coo.tocsc(), coo.tolil(), padded):
        assert_allclose(jl.fit(model, given, y).log_proba(given), expected, atol=1e-6)
    traced = transforms.jit(lambda rows: jl.fit(model, rows, y).log_proba(rows))(padded)
    assert_allclose(traced, expected, atol=1e-6)


def test_the_gradient_in_stored_values_matches_finite_differences():
    X, y = counts(17, 60)
    X[:, 0] -= 1e6
    rows = BCOO.fromdense(X)

    def loss(values):
        moved = BCOO((values, rows.indices), shape=X.shape, unique_indices=True)
        return jl.loo(jl.Logistic(), moved, y, tol=1e-10).log_loss

    direction = np.random.default_rng(0).normal(size=rows.nse)
    expected = reference.slope(loss, np.asarray(rows.data), direction)
    assert_allclose(transforms.jit(jax.grad(loss))(rows.data) @ direction, expected, rtol=1e-5)


def test_no_array_of_rows_by_features_is_made():
    n, d = 500, 200_000
    X = scipy.sparse.random_array((n, d), density=1e-4, rng=0)
    program = jax.jit(lambda l2: jl.loo(jl.Logistic(l2=l2), X, np.arange(n) % 2).log_loss)
    shapes = re.findall(r"tensor<((?:\d+x)+)f64>", program.lower(1.0).as_text())
    assert (
        max(np.prod([int(size) for size in shape.split("x")[:-1]]) for shape in shapes) < n * d / 4
    )


@pytest.mark.parametrize("intercept", [True, False])
def test_a_fit_without_a_hessian_is_within_its_bound_after_any_number_of_steps(intercept):
    X, y = counts(17, 60)
    X[:, 0] -= 1e6
    weights, proven = np.arange(17) % 3.0, []
    model, expected = (
        jl.Logistic(l2=0.1, intercept=intercept),
        reference.logistic(2, 0.1, intercept=intercept),
    )
    data = jl.Data(X=scipy.sparse.csr_array(X), y=y, weights=weights, n_classes=2)
    logits = expected(X, y, weights, X) @ [-1, 1]
    for steps in range(2, 14):
        newton = fit.Newton(spec=model._spec, data=data, solver=read_solver(max_steps=steps))
        found = fit._without_hessian(newton)
        bound = np.asarray(found.error_bound)
        assert np.all(np.abs(np.asarray(found.eta)[:, 0] - logits) <= bound + 1e-11)
        proven.append(bound.max())
    assert proven[-1] <= 1e-6 and any(1e-5 < each < np.inf for each in proven)


def test_a_fit_that_conjugate_gradients_give_up_on_is_finished_with_a_hessian(monkeypatch):
    monkeypatch.setattr(matrix_free, "MAX_PRODUCTS", 1)
    X, y = counts(18, 60)
    fitted = jl.fit(jl.Logistic(), scipy.sparse.csr_array(X), y)
    expected = reference.logistic(2)(X, y, np.ones(18), X)
    assert not fitted.status
    assert_allclose(fitted.log_proba(X), expected, atol=1e-8)
