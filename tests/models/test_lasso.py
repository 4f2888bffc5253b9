"""The lasso and the elastic net, against refits on deleted rows and the optimality conditions."""

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.linear_model import LassoLars

import jaxlin as jl
from jaxlin._glm import shapes
from tests import reference, stages, transforms, user_models
from tests import reference_glm as glm
from tests import reference_lasso as lasso
from tests import reference_study as study

NARROW, WIDE = reference.sample(24, 4), reference.sample(16, 90)
pytestmark = pytest.mark.filterwarnings("ignore:.*edge of the grid")


@pytest.fixture(autouse=True)
def evaluated():
    with jl.compilation("never"):
        yield


def pure(l1, **settings):
    return jl.Logistic(l1=l1, l2=0.0, **settings)


def check(held, values, expected, rows=slice(None)):
    distance = np.abs(np.asarray(values) - expected).reshape(len(expected), -1).max(axis=1)
    assert not held.status[rows].any()
    assert np.all(distance[rows] <= held.error_bound[rows] + 1e-10)


def check_classes(X, y, n_classes=2, weights=None, groups=None, **settings):
    """Also gives the folds that each stage finished."""
    with stages.watching() as finished:
        model = jl.Logistic(**settings)
        held = jl.loo(model, X, y, weights=weights, groups=groups, keep_params=True)
    expected = reference.refits(lasso.logistic(n_classes, **settings), X, y, weights, groups)
    check(held, held.log_proba, expected)
    assert held.error_bound.max() <= 1e-6
    return held, finished


def gradient(X, y, linear):
    return (expit(X @ np.asarray(linear.coef) + np.asarray(linear.intercept)) - y) @ X


def empty_from(X, y):
    return np.abs((y - y.mean()) @ X).max()


@pytest.mark.parametrize("l2", [0.0, 0.5])
def test_a_fit_meets_the_optimality_conditions_with_exact_zeros(l2):
    X, y = WIDE
    linear = jl.fit(jl.Logistic(l1=0.4, l2=l2), X, y).linear
    coef = np.asarray(linear.coef)
    assert 5 < np.count_nonzero(coef) < 30
    assert_allclose(
        lasso.least_subgradient(coef, gradient(X, y, linear) + l2 * coef, 0.4), 0, atol=1e-8
    )


def test_orthogonal_columns_are_soft_thresholded():
    X, y = np.array([[1, 1], [1, -1], [-1, 1], [-1, -1.0]]), np.array([9, 7, 3, 1.0])
    # Least squares gives 3 and 1, and each column's squares add up to 4.
    linear = jl.fit(jl.GLM(l1=6.0, l2=0.0), X, y).linear
    assert_allclose([linear.intercept, linear.coef[0]], [5, 1.5])
    assert linear.coef[1] == 0


def test_narrow_folds_share_steps_whether_or_not_their_support_differs():
    X, y = NARROW
    held, finished = check_classes(X, y, l1=1.0, l2=0.0)
    full = np.sign(jl.fit(pure(1.0), X, y).params.coef)
    same = (np.sign(held.params.coef) == full[None]).all(axis=1)
    assert 0 < same.sum() < len(y) and not finished["OwnNewton"]
    assert set(finished["Frozen"]) <= set(np.flatnonzero(same))
    assert len(finished["Frozen"]) >= 0.9 * same.sum()
    assert set(finished["OwnSupports"]) >= set(np.flatnonzero(~same))


def test_groups_find_their_own_supports_among_correlated_columns():
    X, y = NARROW[0] + 2 * NARROW[0][:, :1], NARROW[1]
    groups, weights = np.arange(24) // 2, np.linspace(0.5, 2, 24)
    _, finished = check_classes(X, y, 2, weights, groups, l1=0.7, l2=0.1, standardize=True)
    assert len(finished["OwnSupports"]) >= 3 and not finished["WorkingSets"]


@pytest.mark.parametrize("l1", [1.5, 0.2, 1e-4])
def test_wide_folds_have_supports_of_their_own(l1):
    X, y = WIDE
    held, finished = check_classes(X, y, l1=l1, l2=0.0)
    assert stages.share(finished, "WorkingSets") == 1
    for row, (coef, intercept) in enumerate(
        zip(held.params.coef, held.params.intercept, strict=True)
    ):
        kept = np.arange(len(y)) != row
        slopes = gradient(X[kept], y[kept], jl.Linear(coef=coef, intercept=intercept))
        assert_array_equal(coef != 0, np.abs(slopes) > l1 * (1 - 1e-5))


def test_the_support_may_reach_the_number_of_rows():
    X, y = glm.sample("Gaussian", 16, 90)
    with stages.watching() as finished:
        held = jl.loo(jl.GLM(l1=1e-2, l2=0.0), X, y, keep_params=True)
    assert_array_equal(np.count_nonzero(held.params.coef, axis=1), 14)  # and the intercept

    def predict(X, y, weights, X_new):
        return LassoLars(alpha=1e-2 / len(y)).fit(X, y).predict(X_new)

    check(held, held.predictions, reference.refits(predict, X, y))
    assert stages.share(finished, "WorkingSets") == 1


def test_an_elastic_net_may_outgrow_each_working_set():
    X, y = WIDE
    held, _ = check_classes(X, y, l1=0.01, l2=1.0)
    assert np.count_nonzero(held.params.coef, axis=1).min() > shapes.LEAST_WORKING_SET


def test_a_support_beyond_the_largest_working_set_is_flagged(monkeypatch):
    monkeypatch.setattr(shapes, "WORKING_UNKNOWNS", (20, 20))
    monkeypatch.setattr(shapes, "DUAL_NUMBERS", 0)
    with pytest.warns(jl.FitWarning, match="MAX_STEPS"):
        assert jl.fit(jl.Logistic(l1=0.01), WIDE[0][:, :-1], WIDE[1]).status == jl.Status.MAX_STEPS


@pytest.mark.parametrize("rows", [NARROW, WIDE], ids=["narrow", "wide"])
def test_a_penalty_that_selects_nothing_gives_the_class_shares(rows):
    X, y = rows
    held = jl.loo(pure(100.0), X, y, keep_params=True)
    shares = (np.bincount(y)[None] - np.eye(2)[y]) / (len(y) - 1)
    check(held, held.log_proba, np.log(shares))
    assert not np.any(held.params.coef)


@pytest.mark.parametrize("rows", [NARROW, WIDE], ids=["narrow", "wide"])
def test_a_penalty_exactly_at_a_kink(rows):
    X, y = rows
    fitted = jl.fit(pure(empty_from(X, y)), X, y)
    assert fitted.status == 0 and not np.any(fitted.params.coef)
    for kink in (empty_from(X, y), empty_from(X[1:], y[1:])):
        _, finished = check_classes(X, y, l1=kink, l2=0.0)
        assert not finished["OwnNewton"]


def test_a_penalty_whose_square_overflows_selects_nothing():
    fitted = jl.fit(pure(1e200), *NARROW)
    assert fitted.status == 0 and not np.any(fitted.params.coef)


@pytest.mark.parametrize("standardize", [False, True])
def test_a_column_that_only_the_held_out_row_makes_vary(standardize):
    X, y = NARROW[0].copy(), NARROW[1]
    X[:, 1] = np.where(
        np.arange(len(y)) == np.argmin(jl.loo(pure(0.1), X, y, keep_params=True).log_score), 50, 7
    )
    row = np.argmax(X[:, 1])
    assert jl.fit(pure(0.1, standardize=standardize), X, y).params.coef[1] != 0
    held, _ = check_classes(X, y, l1=0.1, l2=0.0, standardize=standardize)
    assert held.params.coef[row, 1] == 0


def test_four_classes_have_unique_predictions_and_coefficients_that_are_not_centred():
    X, y = reference.sample(24, 4, 4)
    groups, weights = np.arange(24) // 2, np.linspace(0.5, 2, 24)
    settings = {"l1": 0.4, "l2": 0.0, "standardize": True, "balanced": True}
    held, _ = check_classes(X, y, 4, weights, groups, **settings)
    assert np.abs(np.sum(held.params.coef, axis=1)).max() > 0.1
    assert_allclose(np.sum(held.params.intercept, axis=1), 0, atol=1e-12)


def test_a_class_that_a_fold_lacks():
    X, y = NARROW[0], np.where(np.arange(24) == 5, 2, NARROW[1])
    with pytest.warns(jl.FitWarning, match="MISSING_CLASS"):
        held = jl.loo(pure(0.5), X, y)
    assert_array_equal(held.status, np.eye(24)[5] * jl.Status.MISSING_CLASS)
    # Two scores of opposite sign cost what one does that is their difference.
    predict = lasso.logistic(2, l1=0.5, l2=0.0)
    expected = predict(np.delete(X, 5, axis=0), np.delete(y, 5), np.ones(23), X[[5]])[0]
    assert_allclose(held.log_proba[5], [*expected, -np.inf], atol=1e-6)


FAMILIES = {
    "Poisson": (jl.families.Poisson(), glm.poisson()),
    "NegativeBinomial": (jl.families.NegativeBinomial(), glm.negative_binomial()),
    "Gamma": (jl.families.Gamma(), glm.gamma()),
    "Binomial": (jl.families.Binomial(), glm.binomial()),
    "a user's": (user_models.Counts(), glm.poisson()),
}


@pytest.mark.parametrize("name", FAMILIES)
def test_each_family_with_an_offset_and_a_column_that_stays_in(name):
    family, law = FAMILIES[name]
    X, y = glm.sample("Poisson" if name == "a user's" else name, 16, 12)
    X[:, -1] /= 4
    settings = {"l1": np.append(0, np.full(10, 0.8)), "l2": 0.0, "standardize": True}
    with stages.watching() as finished:
        model = jl.GLM(family, **settings)
        held = jl.loo(model, X[:, :-1], y, offset=X[:, -1], keep_params=True)
    expected = reference.refits(lasso.regression(law, offset=True, **settings), X, y)
    check(held, law.link(np.asarray(held.predictions)), expected)
    assert np.all(held.params.coef[:, 0]) and not np.all(held.params.coef)
    assert stages.share(finished, "WorkingSets") == 1


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_the_unit_of_y_scales_the_penalty_and_nothing_else(unit):
    X, y = glm.sample("Gaussian", 16, 90)
    plain, scaled = (
        jl.loo(jl.GLM(l1=2 * each, l2=0.0), X, y * each, keep_params=True) for each in (1.0, unit)
    )
    assert not scaled.status.any()
    assert_allclose(scaled.predictions / unit, plain.predictions, rtol=1e-9)


def test_a_separating_column_without_a_penalty_is_flagged():
    X, y = NARROW[0].copy(), NARROW[1]
    X[:, 0] = y
    with pytest.warns(jl.FitWarning, match="SEPARATED"):
        assert jl.fit(pure([0, 1, 1, 1]), X, y).status == jl.Status.SEPARATED


def test_sparse_rows_give_what_dense_ones_do(monkeypatch):
    monkeypatch.setattr(shapes, "SMALL", 0)
    X, y = WIDE[0] * (np.abs(WIDE[0]) > 1.3), WIDE[1]
    with stages.watching() as finished:
        held = jl.loo(jl.Logistic(l1=0.3, l2=0.1), scipy.sparse.csr_array(X), y)
    check(held, held.log_proba, reference.refits(lasso.logistic(2, l1=0.3, l2=0.1), X, y))
    assert stages.share(finished, "WorkingSets") == 1


def test_each_fold_goes_down_the_whole_path_at_once_and_equals_single_runs():
    X, y = WIDE
    grid = jl.l1_grid(pure(0.0), X, y, size=6, ratio=0.05)
    with stages.watching() as finished:
        result = jl.sweep(pure(0.0), X, y, grid={"l1": grid})
    assert list(finished) == ["WorkingSets"] and sorted(finished["WorkingSets"]) == [*range(16)]
    losses = [jl.loo(pure(l1), X, y, keep_params=True).log_loss for l1 in grid]
    assert_allclose(result.log_loss, losses, atol=1e-6)
    limit = np.min(losses) + result.standard_error.log_loss[np.argmin(losses)]
    assert result.simplest().l1 == grid[np.argmax(np.array(losses) <= limit)]


def test_a_grid_starts_just_above_the_first_column_and_seldom_moves():
    X, y = WIDE
    grid = jl.l1_grid(pure(0.0), X, y)
    assert len(grid) == 50 and empty_from(X, y) < grid[0] < 2 * empty_from(X, y)
    assert_allclose(np.diff(np.log(grid)), np.log(0.01) / 49)
    firsts = [jl.l1_grid(pure(0.0), X, y ^ (np.arange(16) == row))[0] for row in range(16)]
    assert np.mean(np.array(firsts) == grid[0]) > 0.7


def test_a_grid_of_multiples_keeps_a_named_column_in():
    X, y = pd.DataFrame(NARROW[0], columns=["age", "a", "b", "c"]), NARROW[1] ^ (np.arange(24) < 3)
    model = pure({"c": 2, "b": 1, "a": 1, "age": 0})
    grid = jl.l1_grid(model, X, y, size=8, ratio=0.05)
    assert_allclose(grid / grid[:, 1:2], np.tile([0, 1, 1, 2], (8, 1)))
    used = [
        np.flatnonzero(jl.fit(pure(l1), X, y).params.coef).tolist()
        for l1 in (grid[0], grid[0] / 2.2)
    ]
    assert used[0] == [0] and len(used[1]) > 1
    grid = grid[::-1]
    result = jl.sweep(model, X, y, grid={"l1": grid})
    limit = result.log_loss.min() + result.standard_error.log_loss[result.best_index]
    assert_array_equal(result.simplest().l1, grid[result.log_loss <= limit][-1])
    assert result.simplest() != result.best


def test_nested_choice_and_permutations_equal_refits():
    X, y = reference.sample(10, 2)
    grid = [1.0, 0.3]
    held = jl.loo(jl.Tuned(pure(0.0), {"l1": grid}), X, y)
    predicts = [lasso.logistic(2, l1=l1, l2=0.0) for l1 in grid]
    assert_allclose(held.log_proba, study.nested(predicts, X, y)[0], atol=1e-6)
    test = jl.permutation_test(
        jax.random.key(0), pure(0.3), X, y, n_permutations=3, metric="log_loss"
    )
    assert_allclose(
        test.statistic, study.loss("log_loss", reference.refits(predicts[1], X, y), y), atol=1e-6
    )
    assert len(np.unique(test.null)) == 3


@pytest.mark.parametrize("rows", [WIDE, reference.sample(24, 4, 3)], ids=["wide", "three classes"])
@pytest.mark.slow
def test_the_gradient_in_both_penalties_is_that_of_finite_differences(rows):
    def loss(penalties):
        model = jl.Logistic(l1=penalties[0], l2=penalties[1], standardize=True)
        return jl.loo(model, *rows, tol=1e-9).log_loss

    at = np.array([0.7, 0.3])
    expected = [(loss(at + step) - loss(at - step)) / 2e-5 for step in 1e-5 * np.eye(2)]
    assert_allclose(transforms.jit(jax.grad(loss))(at), expected, rtol=1e-4)


@pytest.mark.filterwarnings("ignore::jaxlin.FitWarning")
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", ["rare indicators", "units far apart"])
def test_every_sound_fold_of_awkward_columns_meets_the_optimality_conditions(kind, seed):
    rng, y = np.random.default_rng(seed), WIDE[1]
    X = 1.0 * (rng.random((16, 90)) < 0.12)
    if kind == "units far apart":
        X = rng.normal(size=(16, 90)) * 10 ** rng.uniform(-4, 4, 90)
    l2 = 1e-3 * (kind == "units far apart")
    l1 = jl.l1_grid(pure(0.0), X, y)[30 + 6 * seed]
    held = jl.loo(jl.Logistic(l1=l1, l2=l2), X, y, keep_params=True)
    assert np.all(held.error_bound < np.inf) and np.any(held.status == 0)
    for row, coef in enumerate(held.params.coef):
        kept, own = np.arange(16) != row, jl.Linear(coef=coef, intercept=held.params.intercept[row])
        slopes = gradient(X[kept], y[kept], own) + l2 * coef
        assert np.abs(lasso.least_subgradient(coef, slopes, l1)).max() < 1e-5 * l1
