"""A column that is constant but for rounding counts as constant. A real spread counts."""

import warnings

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import jaxlin as jl
from jaxlin.models import fisher, gaussian
from tests import reference, stages, transforms
from tests import reference_generative as exact

Y = np.arange(24) % 2
R = np.random.default_rng(0).normal(size=(24, 3)) + np.outer(Y, [1, 1, 0])
ULP = np.spacing(0.3)
NOISE = np.random.default_rng(1).integers(-3, 4, 24) + 2 * Y  # it even tells the classes apart
MODELS = [
    jl.GaussianNB(),
    jl.GaussianNB(var_smoothing=0.0),
    jl.GaussianNB(tie_classes=True, tie_features=True),
    jl.MixedNB(),
    jl.LDA(),
    jl.QDA(),
    jl.QDA(shrinkage=0.1),
    jl.Gaussian(),
    jl.Logistic(standardize=True),
    jl.Logistic(l2=0.0),
    jl.SelectFeatures(jl.LDA(), k=2),
]


def with_column(values):
    return np.column_stack([R[:, :2], np.broadcast_to(values, 24)])


def held_out(model, X, **options):
    with warnings.catch_warnings(action="ignore", category=jl.FitWarning):
        held = jl.loo(model, X, None if isinstance(model, jl.Gaussian) else Y, **options)
    return np.asarray(held.log_score), np.asarray(held.status)


def assert_same(found, expected, rows=...):
    assert_array_equal(found[1][rows], expected[1][rows])
    assert_allclose(found[0][rows], expected[0][rows], rtol=0, atol=2e-6)


@pytest.mark.parametrize("model", MODELS, ids=str)
def test_rounding_gives_the_result_of_an_exact_constant(model):
    twice = np.where(np.isin(np.arange(24), [3, 8]), 0.1 + 0.2, 0.3)
    expected = held_out(model, with_column(0.3))
    for column in (twice, 0.3 + ULP * NOISE):
        assert_same(held_out(model, with_column(column)), expected)


@pytest.mark.parametrize("model", MODELS, ids=str)
@pytest.mark.parametrize("outlier", [20 * ULP, 1000 * ULP, 5.0])
def test_so_it_does_in_the_one_fold_that_makes_a_column_constant(model, outlier):
    """Subtracting a row from a variance shows no range, so a fast rule must notice otherwise."""
    lone = outlier * (np.arange(24) == 5)
    noisy, clean = with_column(0.3 + ULP * NOISE + lone), with_column(0.3 + lone)
    assert_same(held_out(model, noisy), held_out(model, clean), [5])


def test_only_the_folds_at_the_end_of_a_faint_range_leave_the_shortcut():
    X = with_column(0.3 + ULP * np.where(np.arange(24) == 5, 20, NOISE))
    for model, stage, last in (
        (jl.GaussianNB(), "Downdates", "Recomputed"),
        (jl.Logistic(standardize=True), "SharedSteps", "OwnNewton"),
    ):
        with stages.watching() as finished:
            found = held_out(model, X)
        assert 5 in finished[last] and stages.share(finished, stage) > 0.7
        traced = transforms.jit(lambda X, model=model: jl.loo(model, X, Y).log_score)(X)
        assert_allclose(traced, found[0], rtol=0, atol=2e-6)


@pytest.mark.parametrize(
    ("model", "predict"),
    [
        (jl.GaussianNB(), exact.classifier(2, exact.gaussian_nb())),
        (jl.LDA(), exact.classifier(2, exact.lda())),
        (jl.Logistic(standardize=True), reference.logistic(2, standardize=True)),
    ],
    ids=["nb", "lda", "logistic"],
)
def test_a_small_real_spread_on_a_large_offset_counts(model, predict):
    steps = np.round(20 * R[:, 0])  # about 100 units in the last place, from end to end
    X = np.column_stack([R[:, 1:], 2.0**40 + np.spacing(2.0**40) * steps])
    expected = reference.refits(predict, np.column_stack([R[:, 1:], steps]), Y).astype(float)
    assert_allclose(jl.loo(model, X, Y).log_proba, expected, rtol=0, atol=2e-6)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_a_total_of_shares_gets_coefficient_zero(form, monkeypatch):
    monkeypatch.setattr("jaxlin._glm.shapes.SMALL", 0)
    total = np.random.default_rng(0).dirichlet(np.ones(3), 24).sum(axis=1)
    assert np.ptp(total) > 0
    model, X = jl.Logistic(standardize=True), form(with_column(total))
    fitted, expected = jl.fit(model, X, Y), jl.fit(model, with_column(1), Y)
    assert fitted.params.coef[2] == 0 == fitted.summary().coef_per_sd["x2"]
    assert_allclose(fitted.params.coef, expected.params.coef)
    assert_allclose(np.asarray(fitted.proba(X)).mean(), 0.5)
    assert np.isfinite(jl.log_posterior(model, expected.params, X, Y))


@pytest.mark.parametrize("model", [jl.LDA(), jl.QDA(), jl.GaussianNB(var_smoothing=0.0)], ids=str)
def test_rounding_within_a_class_is_no_variance(model):
    with pytest.warns(jl.FitWarning, match=r"SINGULAR(.|\n)*within every class: \['x2'\]"):
        jl.fit(model, with_column((1 + Y) * (0.3 + ULP * NOISE)), Y)


def test_shrinkage_needs_rows_that_differ_by_more_than_rounding():
    for X in (0.3 + ULP * np.round(R), 0.3 + ULP * np.round(np.tile(R, 9))):
        assert np.all(held_out(jl.LDA(shrinkage=0.5), X)[1] == jl.Status.SINGULAR)
        with pytest.warns(jl.FitWarning, match="SINGULAR"):
            jl.fit(jl.LDA(shrinkage=0.5), X, Y)


def test_the_formulas_see_no_spread_either():
    X = with_column(0.3 + ULP * (NOISE // 2 + 6 * Y))
    assert not np.asarray(gaussian.mle(X).cov)[2].any()
    assert not np.asarray(fisher.scatter(X, Y).between)[2].any()
    assert np.isnan(fisher.criterion([0, 0, 1], X, Y))
    assert jl.is_separable(X[:, 2] - 0.3, Y) and not jl.is_separable(X[:, 2], Y)


@pytest.mark.parametrize("x64", [True, False])
def test_float32_rounding_is_rounding_in_either_precision(x64):
    single = np.float32(0.3) + np.spacing(np.float32(0.3)) * NOISE.astype(np.float32)
    single[5] = 7
    noisy, clean = (
        with_column(each).astype(np.float32) for each in (single, np.where(single < 1, 0.3, 7))
    )
    with jax.enable_x64(x64):
        for form in (np.asarray, pd.DataFrame, transforms.in_jax):
            found, expected = (held_out(jl.GaussianNB(), form(X)) for X in (noisy, clean))
            assert_same(found, expected, [5])


def test_float32_rounding_is_judged_on_the_rows_of_positive_weight_and_spares_a_real_spread():
    steps = np.where(np.arange(24) == 5, 900, NOISE)
    X = with_column(0.3 + np.spacing(np.float32(0.3)) * steps).astype(np.float32)
    model = jl.Logistic(standardize=True)
    assert jl.fit(model, list(X), Y, weights=steps < 900).params.coef[2] == 0
    X[:, 2] = 1e6 + 0.0625 * 14 * (np.arange(24) % 3 - 1)
    assert_allclose(jl.fit(model, X, Y).params.coef, jl.fit(model, X.astype(float), Y).params.coef)


def test_a_column_of_ones_that_is_left_out_is_warned_of():
    model = jl.Logistic(l2=0.0, intercept=False, standardize=True)
    for verb in (jl.fit, jl.loo):
        with pytest.warns(jl.FitWarning, match=r"left out: \[2\].*intercept=True") as caught:
            verb(model, with_column(1), Y)
        assert len(caught) == 1
    assert not jl.fit(model, with_column(0), Y).status
