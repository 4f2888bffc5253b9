"""Principal components, and the bound of a linear model behind any steps that a fold learns."""

from unittest import mock

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_breast_cancer
from sklearn.decomposition import PCA

import jaxlin as jl
from jaxlin._glm import rotation
from jaxlin._run.program import Program
from jaxlin.models._wrappers import _principal_components as components
from jaxlin.models._wrappers._axes_without_a_row import axes_without_a_row
from jaxlin.models._wrappers._selection import _model as selection
from jaxlin.models._wrappers._selection import _shortlist
from tests import reference, stages, transforms
from tests import reference_glm as glm
from tests import reference_lasso as lasso
from tests import reference_study as study

NARROW, WIDE = reference.sample(18, 4), reference.sample(18, 40)
OUTLYING = NARROW[0] * np.where(np.arange(18) == 4, 300, 1)[:, None], NARROW[1]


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


@pytest.mark.parametrize(("rows", "n_decomposed"), [(WIDE, 0), (NARROW, 0), (OUTLYING, 1)])
def test_a_row_is_taken_out_of_the_components_unless_that_would_cancel(rows, n_decomposed):
    (X, y), weights = rows, 1.0 + np.arange(18) % 3
    with mock.patch.object(components, "axes_by_inner_products", None):
        held = jl.loo(jl.PrincipalComponents(jl.Logistic(), 2), X, y, weights=weights)
    predict = study.on_components(reference.logistic(2), 2, False)
    check(held, held.log_proba, reference.refits(predict, X, y, weights))

    shares, centred = weights / weights.sum(), X - np.average(X, 0, weights)
    _, sd, axes = np.linalg.svd(np.sqrt(shares)[:, None] * centred, full_matrices=False)
    downdate = Program(jax.vmap(lambda z, share: axes_without_a_row(sd, z, share, 2)[2]))
    assert np.sum(~np.asarray(downdate(centred @ axes.T, shares))) == n_decomposed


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


def with_gaps(X):
    X = X * np.logspace(-1, 1, X.shape[1]) + 3
    return np.where(np.random.default_rng(1).random(X.shape) < 0.08, np.nan, X)


def held_out_by(stage, model, X, y, least=0.9, **options):
    with stages.watching() as finished:
        held = jl.loo(model, X, y, **options)
    assert stages.share(finished, stage) >= least
    return held


WEIGHTS, SOME = np.arange(60) % 4 / 2, [True, False, True, False]


@pytest.mark.parametrize(
    ("n_classes", "settings", "rows"),
    [
        (2, {"standardize": True}, {}),
        (3, {"standardize": SOME, "balanced": True}, {"weights": WEIGHTS}),
        (2, {"intercept": False}, {"groups": np.arange(60) // 2}),
    ],
)
def test_the_shared_steps_fill_each_folds_gaps_with_its_own_means(n_classes, settings, rows):
    X, y = reference.sample(60, 4, n_classes)
    X, model = with_gaps(X), jl.Encoded(jl.Logistic(**settings), impute=True)
    held = held_out_by("SharedSteps", model, X, y, **rows)
    predict = study.imputed(reference.logistic(n_classes, **settings))
    check(held, held.log_proba, reference.refits(predict, X, y, **rows))


def test_they_do_so_for_counts_and_keep_each_folds_parameters():
    (X, y), law = glm.sample("Poisson", 60, 4), glm.poisson()
    X, model = with_gaps(X), jl.Encoded(jl.GLM(jl.families.Poisson()), impute=True)
    held = held_out_by("SharedSteps", model, X, y, keep_params=True)
    expected = reference.refits(study.imputed(glm.predictor(law)), X, y)
    check(held, np.log(held.predictions), expected)
    filled, linear = np.where(np.isnan(X), held.params.fill, X), held.params.inner
    assert_allclose(np.sum(filled * linear.coef, axis=1) + linear.intercept, expected, atol=1e-6)


def test_a_fold_that_may_change_the_most_frequent_level_is_refitted():
    X, y = reference.sample(60, 4)
    sites = np.array(["b"] * 21 + ["a"] * 20 + ["c"] * 16 + [None] * 3)
    frame = pd.DataFrame(X[:, :2], columns=["u", "v"]).assign(site=sites)
    with stages.watching() as finished:
        held = jl.loo(jl.Encoded(jl.Logistic(), impute=True), frame, y)
    assert sorted(finished["OwnNewton"]) == list(range(21))
    # Without a "b", the two levels tie, and the first fills the gaps.
    expected = [
        reference.refits(reference.logistic(2), np.c_[X[:, :2], full == "b", full == "c"], y)
        for full in (np.append(sites[:-3], [mode] * 3) for mode in "ab")
    ]
    check(held, held.log_proba, np.vstack([expected[0][:21], expected[1][21:]]))


@pytest.fixture
def few_folds_are_many(monkeypatch):
    monkeypatch.setattr(selection, "MANY_FOLDS", 18)


@pytest.mark.parametrize(("n_classes", "settings"), [(2, {"l2": 0.03}), (3, {"standardize": True})])
def test_the_folds_of_a_selection_step_together(n_classes, settings, few_folds_are_many):
    X, y = reference.sample(18, 40, n_classes)
    held = held_out_by("OwnNewton", jl.SelectFeatures(jl.Logistic(**settings), 4), X, y, 0.7)
    predict = study.selected(reference.logistic(n_classes, **settings), 4)
    check(held, held.log_proba, reference.refits(predict, X, y))


def test_so_do_those_of_counts(few_folds_are_many):
    X, y = glm.sample("Poisson", 18, 40)
    held = held_out_by("OwnNewton", jl.SelectFeatures(jl.GLM(jl.families.Poisson()), 4), X, y)

    def predict(X, y, weights, X_new):
        best = np.argsort(-np.abs(np.corrcoef(y, X.T)[0, 1:]))[:4]
        return glm.predictor(glm.poisson())(X[:, best], y, weights, X_new[:, best])

    check(held, np.log(held.predictions), reference.refits(predict, X, y))


def test_nested_selection_ranks_the_columns_once_for_every_setting(few_folds_are_many):
    X, y = WIDE[0][:10], np.arange(10) % 2
    model = jl.Tuned(jl.SelectFeatures(jl.Logistic(), 2), grid={"k": [2, 3], "model.l2": [1, 9]})
    with mock.patch.object(_shortlist, "_extremes", wraps=_shortlist._extremes) as ranked:
        held = held_out_by("OwnNewton", model, X, y, 0.8)
    candidates = [study.selected(reference.logistic(2, l2), k) for k in (2, 3) for l2 in (1, 9)]
    check(held, held.log_proba, study.nested(candidates, X, y)[0])
    assert ranked.call_count == 1


@pytest.mark.parametrize(("rows", "l1"), [(NARROW, 0.0), (WIDE, 0.0), (NARROW, 0.3)])
def test_standardize_may_choose_its_columns(rows, l1):
    X, y = rows[0] * np.logspace(-1, 1, rows[0].shape[1]), rows[1]
    chosen = np.arange(X.shape[1]) % 2 == 0
    held = jl.loo(jl.Logistic(l1=l1, standardize=chosen), X, y)
    exact = lasso.logistic(2, l1=l1, standardize=chosen) if l1 else reference.logistic(2, 1, chosen)
    check(held, held.log_proba, reference.refits(exact, X, y))


def test_such_a_choice_must_be_a_switch_for_each_column():
    with pytest.raises(ValueError, match="standardize has 2 values, but X has 4"):
        jl.fit(jl.Logistic(standardize=[True, False]), *NARROW)
    with pytest.raises(TypeError, match="True or False for each feature"):
        jl.fit(jl.Logistic(standardize=[0, 2, 3, 1]), *NARROW)
