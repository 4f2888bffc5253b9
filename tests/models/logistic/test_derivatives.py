"""Implicit derivatives, beyond what the conformance suite asks."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxlin as jl
from tests import reference, transforms


def test_first_and_second_derivatives_in_the_penalty():
    X, y = reference.sample(18, 3)

    def loss(l2):
        return jl.loo(jl.Logistic(l2=l2), X, y, tol=1e-11).log_loss

    first = transforms.jit(jax.grad(loss))
    assert_allclose(first(1.0), reference.slope(loss, 1.0, 1.0), rtol=1e-6)
    assert_allclose(
        transforms.jit(jax.jacfwd(first))(1.0), reference.slope(first, 1.0, 1.0), rtol=1e-6
    )


@pytest.mark.parametrize("intercept", [True, False])
def test_wide_coefficients_move_outside_the_span_of_the_rows(intercept):
    X, y = reference.sample(9, 25, 3)
    l2, probe = np.linspace(0.5, 3, 25), np.random.default_rng(0).normal(size=(3, 25))

    def total(point):
        model = jl.Logistic(l2=point[-1], intercept=intercept)
        params = jl.fit(model, point[:-1] + 4, y).params
        return jnp.vdot(params.coef, probe) + params.intercept[0]

    point = np.vstack([X, l2])
    direction = np.random.default_rng(1).normal(size=point.shape)
    expected = reference.slope(total, point, direction)
    assert_allclose(np.vdot(transforms.jit(jax.grad(total))(point), direction), expected, rtol=1e-5)


@pytest.mark.slow
def test_a_fold_that_lacks_a_class_does_not_spoil_the_other_rows_gradient():
    X, y = reference.sample(9, 2)
    y[-1] = 2

    def loss(l2):
        held = jl.loo(jl.Logistic(l2=l2), X, y, tol=1e-11, keep_params=True)
        return held.log_score[:-1].sum()

    with pytest.warns(jl.FitWarning, match="MISSING_CLASS"):
        slope = jax.grad(loss)(1.0)
    with pytest.warns(jl.FitWarning, match="MISSING_CLASS"):
        assert_allclose(slope, reference.slope(loss, 1.0, 1.0), rtol=1e-6)


@pytest.mark.slow
def test_memory_under_grad_is_far_below_rows_times_folds():
    X, y = reference.sample(20_000, 3)
    gradient = jax.jit(jax.grad(lambda X: jl.loo(jl.Logistic(), X, y).log_loss))
    assert gradient.lower(X).compile().memory_analysis().temp_size_in_bytes < 8 * len(y) ** 2 / 20


@pytest.mark.parametrize("standardize", [False, True])
def test_each_features_penalty_has_its_slope_beside_an_outlier_and_a_rare_indicator(standardize):
    X, y = reference.sample(40, 4)
    X[3, 0], X[:, 1], X[:, 2] = 300, np.arange(40) == 7, X[:, 2] + 1e4
    weights = np.where(np.arange(40) == 3, 5.0, 1)

    def loss(l2):
        model = jl.Logistic(l2=l2, standardize=standardize)
        return jl.loo(model, X, y, weights=weights).log_loss

    def exact(l2):
        values = reference.refits(reference.logistic(2, l2, standardize), X, y, weights)
        return -np.average(values[np.arange(40), y], weights=weights)

    l2 = np.array([0.1, 1, 3, 10])
    expected = [reference.slope(exact, l2, direction, 1e-3) for direction in np.eye(4)]
    assert_allclose(transforms.jit(jax.grad(loss))(l2), expected, rtol=1e-5, atol=1e-9)
