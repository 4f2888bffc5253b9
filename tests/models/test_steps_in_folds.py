"""Principal components, and the bound of a linear model behind any steps that a fold learns."""

from unittest import mock

import jax
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_breast_cancer
from sklearn.decomposition import PCA

import jaxlin as jl
from jaxlin._glm import rotation
from tests import reference, transforms
from tests import reference_glm as glm
from tests import reference_lasso as lasso
from tests import reference_study as study

NARROW, WIDE = reference.sample(18, 4), reference.sample(18, 40)


@pytest.fixture(autouse=True)
def evaluated():
    with jl.compilation("never"):
        yield


def check(held, values, expected):
    distance = np.abs(np.asarray(values) - expected).reshape(len(expected), -1).max(axis=1)
    assert not held.status.any() and held.error_bound.max() <= 1e-6
    assert np.all(distance <= held.error_bound + 1e-10)


@pytest.mark.parametrize("standardize", [False, True])
def test_wide_rows_are_rotated_once_unless_each_fold_scales_them(standardize):
    model = jl.PrincipalComponents(jl.Logistic(), 3, standardize)
    with mock.patch.object(rotation, "rotated", wraps=rotation.rotated) as rotated:
        held = jl.loo(model, *WIDE)
    predict = study.on_components(reference.logistic(2), 3, standardize)
    check(held, held.log_proba, reference.refits(predict, *WIDE))
    assert rotated.call_count == 1 - standardize


def test_a_model_that_sees_the_signs_gets_the_same_ones_from_rotated_rows():
    bent = jl.WithBasis(jl.Logistic(), jl.basis.Spline(knots=[-3, 2, 9]))
    model = jl.PrincipalComponents(bent, 2)
    held = jl.loo(model, *WIDE)
    check(held, held.log_proba, jl.loo(model, *WIDE, method="refit").log_proba)


def test_small_components_of_columns_in_wild_units_are_those_of_scikit_learn():
    X, y = (each[::9] for each in load_breast_cancer(return_X_y=True))
    fitted, theirs = jl.fit(jl.PrincipalComponents(jl.LDA(), 25), X, y), PCA(25, svd_solver="full")
    cosines = np.sum(fitted.params.components * theirs.fit(X).components_, axis=1)
    assert_allclose(np.abs(cosines), 1, rtol=1e-12)
    assert_allclose(fitted.linear.scores(X), np.diff(fitted.log_proba(X))[:, 0], atol=1e-7)
    assert fitted.features[::24] == ("PC1", "PC25")


def test_sparse_rows_a_far_origin_and_a_column_that_only_one_row_makes_vary():
    X, y = NARROW[0].round(2), NARROW[1]
    X[:, 1] = 7 * (np.arange(18) == 3)
    model = jl.PrincipalComponents(jl.Logistic(), 2, standardize=True)
    expected = reference.refits(study.on_components(reference.logistic(2), 2, True), X, y)
    for rows in (scipy.sparse.csr_array(X), X * 1e100, X + 1e4):
        held = jl.loo(model, rows, y)
        check(held, held.log_proba, expected)


# Without the last row, the first two columns have the same variance, and the third has less.
TIED = np.array([*np.diag([2, 2, 1.0]), *-np.diag([2, 2, 1.0]), [5, 1, 1]]), np.arange(7) % 2


@pytest.mark.parametrize("method", ["auto", "refit"])
def test_a_fold_whose_last_component_ties_with_the_next_is_flagged(method):
    with pytest.warns(jl.FitWarning, match="components tie"):
        held = jl.loo(jl.PrincipalComponents(jl.Logistic(), 1), *TIED, method=method)
    assert_array_equal(held.status, np.eye(7)[6] * jl.Status.SINGULAR)
    assert held.error_bound[6] == np.inf


def test_a_tie_among_the_kept_components_is_flagged_if_the_model_can_tell_them_apart():
    X, y = TIED[0][:6], np.array([1, 1, 0, 0, 0, 1])
    assert jl.fit(jl.PrincipalComponents(jl.Logistic(), 2), X, y).status == 0
    with pytest.warns(jl.FitWarning, match="SINGULAR"):
        jl.fit(jl.PrincipalComponents(jl.Logistic(l1=0.1), 2), X, y)


def test_more_components_than_directions_are_flagged_or_refused():
    X, y = NARROW[0][:, [0, 1, 1, 0]], NARROW[1]
    with pytest.warns(jl.FitWarning, match="fewer than k directions"):
        jl.fit(jl.PrincipalComponents(jl.Logistic(), 3), X, y)
    with pytest.raises(ValueError, match="at most 17 components"):
        jl.fit(jl.PrincipalComponents(jl.Logistic(), 18), *WIDE)
    with pytest.raises(ValueError, match="has 4 feature"):
        jl.fit(jl.PrincipalComponents(jl.Logistic(), 5), *NARROW)


def test_the_gradient_in_wide_rows_is_that_of_finite_differences():
    def loss(X):
        return jl.loo(jl.PrincipalComponents(jl.LDA(), 3), X, WIDE[1]).log_loss

    direction = np.random.default_rng(0).normal(size=WIDE[0].shape)
    slope = np.vdot(transforms.jit(jax.grad(loss))(WIDE[0]), direction)
    assert_allclose(slope, reference.slope(loss, WIDE[0], direction), rtol=1e-5)


def test_counts_with_an_offset_and_groups_keep_their_bound_behind_filled_gaps():
    (X, y), law = glm.sample("Poisson", 18, 4), glm.poisson()
    X[[1, 5, 6], [0, 0, 2]], groups = np.nan, np.arange(18) % 7
    model = jl.Encoded(jl.GLM(jl.families.Poisson()), impute=True)
    held = jl.loo(model, X[:, :-1], y, offset=X[:, -1], groups=groups)
    predict = study.imputed(lasso.regression(law, offset=True, l1=0.0, l2=1.0))
    check(
        held, law.link(np.asarray(held.predictions)), reference.refits(predict, X, y, None, groups)
    )


def test_a_lasso_keeps_its_bound_behind_a_selection():
    held = jl.loo(jl.SelectFeatures(jl.Logistic(l1=0.5, l2=0.0), 6), *WIDE)
    predict = study.selected(lasso.logistic(2, l1=0.5, l2=0.0), 6)
    check(held, held.log_proba, reference.refits(predict, *WIDE))
