"""Fits that have no unique, finite answer."""

import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxlin as jl
from jaxlin import Status
from tests import reference, transforms

FREE = jl.Logistic(l2=0.0)


def flagged(verb, *arguments, match, **options):
    with pytest.warns(jl.FitWarning, match=match) as caught:
        result = verb(*arguments, **options)
    assert len(caught) == 1 and caught[0].filename == __file__
    return result


@pytest.mark.parametrize("optimizer", [None, optax.lbfgs()], ids=["own", "lbfgs"])
def test_complete_separation_is_reported_in_any_units(optimizer):
    for scale in (1, 1e-6, 1e6):
        x = np.array([-2, -1, 1, 2]) * scale
        fitted = flagged(jl.fit, FREE, x, [0, 0, 1, 1], optimizer=optimizer, match="SEPARATED.*l2")
        assert fitted.status & Status.SEPARATED and not fitted.converged


@pytest.mark.parametrize("n_classes, x64", [(2, True), (2, False), (3, True)])
def test_quasi_complete_separation_is_reported_along_any_direction(n_classes, x64):
    X, y = reference.sample(30, 5, n_classes, seed=2)
    X = np.round(8 * X).astype(np.float32)
    X[:, 0] = (y == 1) & (np.arange(30) < 15)  # every row with this trait is of one class
    with jax.enable_x64(x64):
        for rows in map(transforms.in_jax, (X, X @ np.tri(5))):
            held = flagged(jl.loo, FREE, rows, y, match="SEPARATED in 30 of 30 rows")
            assert np.all(held.status == Status.SEPARATED) and np.all(held.error_bound == np.inf)


@pytest.mark.parametrize("options", [{}, {"method": "refit"}, {"optimizer": jl.optim.newton()}])
def test_only_the_separated_folds_are_reported(options):
    held = flagged(
        jl.loo, FREE, [1, 2, 3, 4], [0, 1, 0, 1], match=r"2 of 4 rows \(1, 2\)", **options
    )
    assert_array_equal(held.status, [Status.OK, Status.SEPARATED, Status.SEPARATED, Status.OK])
    assert_allclose(held.proba[::3, 1], [2 / 3, 1 / 3], atol=1e-6)


def test_wide_data_without_a_penalty_is_separated():
    held = flagged(jl.loo, FREE, *reference.sample(30, 45), match="SEPARATED")
    assert np.all(held.status == Status.SEPARATED)


def test_a_far_outlier_is_not_mistaken_for_separation():
    x, y = np.array([0, 0, 0, 0, 1, 1, 1, 1, 1e7]), [0, 0, 0, 1, 0, 1, 1, 1, 1]
    assert_allclose(jl.fit(FREE, x, y).params.coef, [2 * np.log(3)], rtol=1e-9)


def test_a_tiny_penalty_has_an_optimum_on_separable_rows():
    X, y = np.array([[-2.0], [-1], [1], [2]]), np.array([0, 0, 1, 1])
    expected = reference.logistic(2, l2=1e-20)(X, y, np.ones(4), X)
    assert_allclose(jl.fit(jl.Logistic(l2=1e-20), X, y).log_proba(X), expected, atol=1e-6)


def test_collinear_columns_without_a_penalty_are_singular():
    X, y = reference.sample(30, 5, seed=2)
    X[:, 4] = X[:, 0] - 2 * X[:, 1]
    held = flagged(jl.loo, FREE, X, y, match="SINGULAR.*collinear")
    assert np.all(held.status == Status.SINGULAR)
    assert_allclose(
        held.log_proba, reference.refits(reference.logistic(2, 0), X[:, :4], y), atol=1e-6
    )


def test_a_column_that_only_a_held_out_group_has_is_singular_there():
    X, y = reference.sample(30, 2, seed=2)
    pair = [np.argmax(y), np.argmin(y)]
    X[:, 0], groups = np.isin(np.arange(30), pair), np.arange(30)
    groups[pair] = -1
    held = flagged(jl.loo, FREE, X, y, groups=groups, match="SINGULAR in 2 of 30")
    assert_array_equal(held.status, np.where(groups < 0, Status.SINGULAR, Status.OK))


@pytest.mark.parametrize("options", [{}, {"method": "refit"}, {"optimizer": optax.lbfgs()}])
def test_a_fold_that_lacks_a_class_gives_it_probability_zero(options):
    X, y = np.array([[0.0], [1], [2], [3], [9]]), np.array([0, 0, 1, 1, 2])
    held = flagged(jl.loo, jl.Logistic(), X, y, keep_params=True, match="MISSING_CLASS", **options)
    assert_array_equal(held.status, [0, 0, 0, 0, Status.MISSING_CLASS])
    assert held.proba[4, 2] == 0 and held.log_loss == np.inf
    assert_allclose(held.log_proba, reference.refits(reference.logistic(3), X, y), atol=1e-5)
    assert held.params.intercept[4, 2] == -np.inf and not held.params.coef[4, 2].any()


@pytest.mark.parametrize("method", ["auto", "refit"])
def test_a_fold_with_one_class_is_certain_of_it(method):
    for y in ([0, 0, 0, 1], [1, 1, 1, 0]):
        held = flagged(jl.loo, jl.Logistic(), [1, 2, 3, 4], y, method=method, match="MISSING_CLASS")
        assert_array_equal(held.status, [0, 0, 0, Status.MISSING_CLASS])
        assert_array_equal(held.proba[3], np.eye(2)[y[0]])


@pytest.mark.parametrize(("l2", "groups"), [(0.1, None), (0.0, np.arange(30) // 3)])
def test_too_few_steps_are_reported_with_a_bound_that_still_holds(l2, groups):
    X, y = reference.sample(30, 5, seed=2)
    expected = reference.refits(reference.logistic(2, l2), X, y, None, groups)
    held = flagged(jl.loo, jl.Logistic(l2=l2), X, y, groups=groups, max_steps=1, match="MAX_STEPS")
    assert np.isfinite(held.error_bound).any() and np.all(held.status == Status.MAX_STEPS)
    assert np.all(np.abs(held.log_proba - expected) <= held.error_bound[:, None])
