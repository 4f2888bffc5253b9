"""`Ordinal`: its fit, its folds, its summary and the levels that it takes."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, logit
from statsmodels.miscmodels.ordinal_model import OrderedModel

import jaxlin as jl
from tests import reference, stages
from tests import reference_coupled as exact

X, Y = exact.ordered_sample(48, 2)
ONES, PLAIN, NAMES = np.ones(48), jl.Ordinal(l2=0.0), np.array(["none", "mild", "bad", "awful"])


def assert_within_bounds(held, expected):
    finite = np.isfinite(expected)
    assert np.array_equal(np.isneginf(held.log_proba), ~finite) and held.error_bound.max() <= 1e-6
    errors = np.abs(np.where(finite, held.log_proba, 0) - np.where(finite, expected, 0))
    assert np.all(errors.max(axis=1) <= held.error_bound + 1e-11)


def test_the_summary_is_that_of_statsmodels():
    peer = OrderedModel(Y, X + 2, distr="logit")
    found = peer.fit(method="newton", disp=False)
    summary = jl.fit(PLAIN, X + 2, pd.Categorical(NAMES[Y], NAMES, ordered=True)).summary()
    assert list(summary.cutpoints) == ["none|mild", "mild|bad", "bad|awful"]
    cutpoints = peer.transform_threshold_params(found.params)[1:-1]
    assert_allclose(list(summary.coef.values()), [*found.params[:2], *cutpoints], rtol=1e-4)
    assert_allclose(list(summary.standard_error.values())[:3], found.bse[:3], rtol=2e-3)
    assert_allclose(summary.odds_ratio["x0"], np.exp(found.params[0]), rtol=1e-4)
    assert list(summary.terms) == ["x0", "x1"] and "higher level" in repr(summary)


def test_intervals_and_contrasts_follow_by_the_delta_method():
    fitted = jl.fit(PLAIN, X + 50, Y)
    params, covariance = np.array(list(fitted.summary().coef.values())), fitted.summary().covariance

    def log_odds(at):
        return logit(exact.level_probabilities(at[2:], (X[:3] + 50) @ at[:2]))

    slopes = [(log_odds(params + h) - log_odds(params - h)) / 2e-7 for h in 1e-7 * np.eye(5)]
    slopes = np.stack(slopes, axis=-1)
    errors = np.sqrt(np.sum(slopes @ np.asarray(covariance) * slopes, axis=-1))
    found = fitted.interval(X[:3] + 50)
    assert_allclose(found.estimate, fitted.proba(X[:3] + 50), rtol=1e-10)
    assert_allclose(found.high, expit(log_odds(params) + 1.959964 * errors), rtol=1e-4)
    gap = fitted.contrast([[51, 50]], [[50, 50]])
    assert_allclose(
        [gap.estimate[0], gap.standard_error[0] ** 2], [params[0], covariance["x0", "x0"]]
    )


@pytest.mark.slow
def test_two_levels_are_logistic_regression():
    offset, models = X[:, 0] ** 2 / 3, (PLAIN, jl.Logistic(l2=0.0))
    ours, theirs = (jl.loo(model, X, Y > 1, offset=offset) for model in models)
    assert_allclose(ours.log_proba, theirs.log_proba, atol=2e-6)
    ours, theirs = (jl.fit(model, X, Y > 1).interval(X) for model in models)
    assert_allclose(ours.low, theirs.low, rtol=1e-7)


@pytest.mark.parametrize("lone", [0, 2, 4])
def test_a_level_that_only_the_held_out_row_has_gets_probability_0(lone):
    y = np.where(np.arange(48) == 5, lone, Y + (lone <= Y))
    with pytest.warns(jl.FitWarning, match=r"MISSING_CLASS in 1 of 48 rows \(5\)"):
        held = jl.loo(jl.Ordinal(), X, y)
    assert_within_bounds(held, reference.refits(exact.ordinal(5), X, y))


def test_a_fold_with_a_single_level_is_certain_of_it():
    with pytest.warns(jl.FitWarning, match="MISSING_CLASS"):
        held = jl.loo(jl.Ordinal(), X, np.minimum(Y, 2), groups=Y == 1)
    assert held.proba[Y != 1].tolist() == [[0, 1, 0]] * 36


def test_a_declared_level_without_rows_changes_no_other():
    levels, expected = ["none", "mild", "never", "bad", "awful"], jl.fit(PLAIN, X, Y).proba(X)
    for y in (pd.Categorical(NAMES[Y], levels, True), pl.Series(NAMES[Y], dtype=pl.Enum(levels))):
        fitted = jl.fit(PLAIN, X, y)
        assert fitted.classes.tolist() == NAMES.tolist()
        assert_allclose(fitted.proba(X), expected, rtol=1e-9)
    with pytest.warns(jl.FitWarning, match="MISSING_CLASS"):
        fitted = jl.fit(PLAIN, X, np.array([1, 2, 4, 5])[Y], n_classes=7)
    assert_allclose(fitted.proba(X), np.insert(expected, [0, 2, 4], 0, axis=1), rtol=1e-8)
    errors = jl.fit(PLAIN, X, Y).summary().standard_error
    assert_allclose(fitted.summary().standard_error["x0"], errors["x0"], rtol=1e-7)


def test_a_level_whose_gap_is_lost_between_its_cutpoints_keeps_its_digits():
    """As its weight goes to 0, so does its probability in proportion."""
    rough, tiny = (jl.loo(PLAIN, X, Y, weights=np.where(Y == 2, w, 1)) for w in (1e-8, 1e-14))
    assert_allclose(rough.log_proba[:, 2] - tiny.log_proba[:, 2], np.log(1e6), rtol=0, atol=2e-6)


def test_a_level_of_tiny_weight_keeps_a_true_bound():
    weights = np.where(Y == 1, 1e-4, 1)
    held = jl.loo(PLAIN, X, Y, weights=weights)
    assert_within_bounds(held, reference.refits(exact.ordinal(4, l2=0.0), X, Y, weights))


@pytest.mark.parametrize("tol", [1e-1, 1e-3])
def test_a_loose_bound_of_the_shared_steps_holds_too(tol):
    with stages.watching() as finished:
        held = jl.loo(jl.Ordinal(standardize=True), X, Y, tol=tol)
    expected = reference.refits(exact.ordinal(4, standardize=True), X, Y)
    errors = np.abs(held.log_proba - expected).max(axis=1)
    assert stages.share(finished, "SharedChords") > 0.9
    assert np.all(errors <= held.error_bound) and tol / 1e3 < errors.max() <= tol


def test_a_column_that_orders_the_levels_is_separated_and_named():
    with pytest.warns(jl.FitWarning, match=r"SEPARATED(.|\n)*perfectly: \['x1'\]"):
        held = jl.loo(PLAIN, np.column_stack([X[:, 0], Y + X[:, 1] / 10]), Y)
    assert np.all(held.status == jl.Status.SEPARATED)


def test_the_errors_of_groups_are_those_of_a_jackknife_of_refits():
    groups = np.arange(48) % 12
    fits = [exact.fit_ordinal(X + 3, Y, ONES * (groups != g), l2=0.0) for g in range(13)]
    *refits, full = map(np.concatenate, fits)
    summary, changes = jl.fit(PLAIN, X + 3, Y, groups=groups).summary(), refits - full
    assert_allclose(summary.covariance, 11 / 12 * changes.T @ changes, rtol=1e-4)
    assert_allclose(list(summary.standard_error.values()), np.sqrt(np.diag(summary.covariance)))


def test_compare_sets_it_against_logistic_on_the_same_levels():
    y = pd.Categorical(NAMES[Y], NAMES, ordered=True)
    table = jl.compare({"ordinal": jl.Ordinal(), "logistic": jl.Logistic()}, X, y)
    each = [reference.refits(p, X, Y) for p in (exact.ordinal(4), reference.logistic(4))]
    assert_allclose(table.log_loss, [-p[np.arange(48), Y].mean() for p in each], atol=1e-6)


def test_levels_need_an_order_and_may_be_fractions():
    assert jl.fit(PLAIN, X, Y / 2).classes.tolist() == [0, 0.5, 1, 1.5]
    for y in (NAMES[Y], pd.Series(NAMES[Y], dtype="category")):
        with pytest.raises(
            TypeError, match=r"'awful' at row \d+, which has no order.*ordered=True"
        ):
            jl.fit(PLAIN, X, y)
    with pytest.raises(ValueError, match=r"201 level.*2 to 200"):
        jl.fit(PLAIN, np.zeros(201), np.arange(201))
