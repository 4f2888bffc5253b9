import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import jaxlin as jl


def test_the_highest_score_wins_and_a_tie_goes_to_the_first():
    assert_array_equal(jl.Linear(coef=[2], intercept=-2).predict([0, 1, 2]), [0, 0, 1])
    linear = jl.Linear(coef=[[-1], [0], [1]], intercept=[0, 1, 0])
    assert_array_equal(linear.scores([3]), [[-3, 1, 3]])
    assert_array_equal(linear.predict([-2, -1, 0, 1, 2]), [0, 0, 1, 1, 2])


def test_stacked_softmax_fits_are_refused():
    with pytest.raises(ValueError, match="vmap"):
        jl.Linear(coef=np.ones((5, 3, 1)), intercept=np.ones((5, 3))).scores([1])


def test_a_projection_lies_on_the_surface_at_the_signed_distance():
    X, linear = np.random.default_rng(0).normal(size=(9, 2)), jl.Linear(coef=[3, -4], intercept=1)
    assert_allclose(linear.signed_distance(X), (X @ [3, -4] + 1) / 5)
    assert_allclose(linear.scores(linear.project(X)), 0, atol=1e-14)
    assert_allclose(
        np.linalg.norm(linear.project(X) - X, axis=1), np.abs(linear.signed_distance(X))
    )
    assert_allclose(jl.Linear(coef=[3e-200, 4e-200], intercept=0).signed_distance([[3, 4]]), 5)


def test_a_boundary_is_the_difference_of_two_scores():
    linear = jl.Linear(coef=[[-1], [0], [2]], intercept=[0, 1, 0])
    assert_allclose(linear.boundary(2, 1).project([7]), [[0.5]])
    assert_allclose(jl.Linear(coef=[2], intercept=1).boundary(0, 1).scores([3]), [-7])
    with pytest.raises(ValueError, match="from 0 to 2"):
        linear.boundary(3, 1)
    with pytest.raises(ValueError, match=r"boundary\(k, j\)"):
        linear.signed_distance([1])
    with pytest.raises(ValueError, match="no surface"):
        jl.Linear(coef=[0], intercept=1).project([1])


@given(st.integers(0, 2**32 - 1), st.floats(0.01, 0.99))
def test_the_regions_of_a_k_class_discriminant_are_convex(seed, share):
    rng = np.random.default_rng(seed)
    linear = jl.Linear(coef=rng.normal(size=(5, 2)), intercept=rng.normal(size=5))
    a, b = 3 * rng.normal(size=(2, 200, 2))
    first, second, between = (linear.predict(X) for X in (a, b, share * a + (1 - share) * b))
    same = np.asarray(first == second)
    assert same.any()
    assert_array_equal(np.asarray(between)[same], np.asarray(first)[same])


@given(st.integers(0, 2**32 - 1), st.integers(2, 4))
def test_a_discriminants_own_labels_are_separable_in_any_units(seed, n_classes):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(60, 3))
    y = np.argmax(X @ rng.normal(size=(3, n_classes)), axis=1)
    X = X * [1e-12, 1, 1e9] + [0, 1e6, 0]
    assert jl.is_separable(X, y)
    inside = X[y == y[0]].mean(axis=0)
    assert not jl.is_separable(np.vstack([X, inside]), np.append(y, y[np.argmax(y != y[0])]))


def test_classes_that_touch_are_not_separable_and_a_narrow_gap_is_found():
    assert not jl.is_separable([0, 1, 1, 2], [0, 0, 1, 1])
    assert not jl.is_separable([5, 5], [0, 1])
    assert jl.is_separable([0, 1, 1 + 1e-8, 2], [0, 0, 1, 1])
    assert jl.is_separable([0, 1, 2, 1e15], [0, 0, 1, 1])
    assert jl.is_separable([0, 1, 2], ["c", "a", "b"])
