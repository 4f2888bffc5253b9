"""Columns that tie under an `l1`. Equal ones share their coefficient, and others are flagged."""

import jax
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import jaxlin as jl
from tests import reference, transforms
from tests import reference_lasso as lasso

NARROW, WIDE = reference.sample(24, 4), reference.sample(16, 90)
PURE = jl.Logistic(l1=0.5, l2=0.0)
pytestmark = pytest.mark.filterwarnings("ignore:.*edge of the grid")


@pytest.fixture(autouse=True)
def evaluated():
    with jl.compilation("never"):
        yield


def with_twin(rows, twin):
    """The last column becomes `twin` of the first, which is the most useful, but for row 3."""
    X, y = rows
    X = X[:, np.argsort(-np.abs(jl.fit(PURE, X, y).params.coef))]
    X[:, -1] = twin(X[:, 0]) + (np.arange(len(y)) == 3)
    return X, y


def shared_refits(X, y, mean_of_twins, n_classes=2, **settings):
    """Without row 3 there is one column in place of two, and that row has their mean in it."""
    predict = lasso.logistic(n_classes, l1=0.5, l2=0.0, **settings)
    expected, merged = reference.refits(predict, X, y), X[:, :-1].copy()
    merged[3, 0], kept = mean_of_twins(X[3, 0], X[3, -1]), np.arange(len(y)) != 3
    expected[3] = predict(merged[kept], y[kept], np.ones(len(y) - 1), merged[3:4])[0]
    return expected


def check(held, expected):
    assert not held.status.any()
    assert_allclose(held.log_proba, expected, atol=1e-6)
    assert np.all(np.abs(held.log_proba - expected).max(axis=1) <= held.error_bound + 1e-10)


@pytest.mark.parametrize("rows", [NARROW, WIDE], ids=["narrow", "wide"])
def test_a_row_that_parts_equal_columns_sees_their_mean(rows):
    X, y = with_twin(rows, lambda x: 7 - x)
    held = jl.loo(PURE, X, y, keep_params=True)
    check(held, shared_refits(X, y, lambda a, b: (a + 7 - b) / 2))
    assert_allclose(held.params.coef[3, 0], -held.params.coef[3, -1])
    assert_allclose(
        PURE.log_proba(jax.tree.map(lambda p: p[3], held.params), X[3:4]), held.log_proba[3:4]
    )


def test_so_it_does_by_the_other_routes_and_with_three_classes():
    X, y = with_twin(NARROW, lambda x: x)
    expected = shared_refits(X, y, lambda a, b: (a + b) / 2)
    check(jl.loo(PURE, X, y, method="refit"), expected)
    check(jl.loo(jl.SelectFeatures(PURE, 4), X, y), expected)
    three = np.where(np.arange(24) % 4 == 0, 2, y)
    check(jl.loo(PURE, X, three), shared_refits(X, three, lambda a, b: (a + b) / 2, 3))


def test_columns_are_equal_as_the_fold_scales_them():
    X, y = with_twin(NARROW, lambda x: 32 + 1.8 * x)
    held = jl.loo(jl.Logistic(l1=0.5, l2=0.0, standardize=True), X, y)
    check(held, shared_refits(X, y, lambda a, b: (a + (b - 32) / 1.8) / 2, standardize=True))


def test_a_fit_shares_among_many_and_is_the_limit_of_the_elastic_net():
    x, other = NARROW[0][:, 0], NARROW[0][:, 1]
    X, y = np.column_stack([x, other, -x, x + 1]), 3 * x + other
    expected = jl.fit(jl.GLM(l1=2.0, l2=1e-7), X, y).linear
    assert_allclose(np.abs(expected.coef)[[0, 2, 3]], expected.coef[0], rtol=1e-4)
    for rows in (X, scipy.sparse.csr_array(X)):
        found = jl.fit(jl.GLM(l1=2.0, l2=0.0), rows, y).linear
        assert_allclose([*found.coef, found.intercept], [*expected.coef, expected.intercept], 1e-4)


def test_the_derivative_is_that_of_the_shared_coefficients():
    X, y = with_twin(NARROW, lambda x: x)

    def row_3(l1):
        rest = jl.fit(jl.Logistic(l1=l1, l2=0.0), X, y, weights=np.arange(24) != 3)
        return rest.linear.scores(X)[3]

    expected = (row_3(0.5001) - row_3(0.4999)) / 2e-4
    assert_allclose(transforms.jit(jax.grad(row_3))(0.5), expected, rtol=1e-5)


def test_a_tie_of_unequal_penalties_stays_flagged():
    X, y = with_twin(NARROW, lambda x: 2 * x)
    model = jl.Logistic(l1=np.array([0.5, 0.5, 0.5, 1.0]), l2=0.0)
    with pytest.warns(jl.FitWarning, match="Add an l2"):
        held = jl.loo(model, X, y)
    assert_array_equal(held.status, np.eye(24)[3] * jl.Status.SINGULAR)
    assert held.error_bound[3] > 0.1


def test_a_tie_makes_no_choice_pass_over_its_penalty():
    X = NARROW[0].copy()
    X[:, 3] = X[:, :2].mean(axis=1) + (np.arange(24) == 3)  # as cheap as half of each
    y, model, grid = X[:, 0] + X[:, 1], jl.GLM(l2=0.0), {"l1": [0.5, 100.0]}
    with pytest.warns(jl.FitWarning, match="scored by one of its optima"):
        swept = jl.sweep(model, X, y, grid=grid)
    assert swept.status.tolist() == [jl.Status.SINGULAR, 0] and swept.best.l1 == 0.5
    assert jl.fit(jl.Tuned(model, grid), X, y).params.chosen["l1"] == 0.5
    with pytest.warns(jl.FitWarning, match="SINGULAR in 1 of 24 rows") as caught:
        nested = jl.loo(jl.Tuned(model, grid), X, y, keep_params=True)
    assert np.all(nested.params.chosen["l1"] == 0.5) and len(caught) == 1


def test_a_fold_that_is_singular_for_another_reason_still_fails():
    X, y = np.column_stack([NARROW[0], np.arange(24) == 3]), NARROW[1]
    with pytest.warns(jl.FitWarning, match="the metrics are NaN"):
        swept = jl.sweep(PURE, X, y, grid={"l1": [[1, 1, 1, 1, 0], [1, 1, 1, 1, 1]]})
    assert np.isnan(swept.log_loss).tolist() == [True, False]
