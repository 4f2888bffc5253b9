import pickle

import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import jaxlin as jl
from tests import reference
from tests import reference_study as study

NOISE, Y = reference.sample(24, 1)
X = np.column_stack([(Y == 1) & (np.arange(24) % 3 == 0), NOISE])  # quasi-separated
ROWS = np.column_stack([np.ones(24), X])


def test_separated_rows_have_a_finite_estimate():
    fitted = jl.fit(jl.Firth(), [-2, -1, 1, 2], [0, 0, 1, 1])
    assert fitted.status == 0
    assert_allclose([fitted.linear.intercept, *fitted.linear.coef], [0, 1.004076], atol=1e-6)


def test_a_two_by_two_table_gets_a_half_added_to_each_cell():
    linear = jl.fit(jl.Firth(), [0, 0, 1, 1], [0, 1, 0, 1], weights=[7, 3, 0, 5]).linear
    assert_allclose(np.exp([linear.intercept, *linear.coef]), [3.5 / 7.5, 5.5 / 0.5 / (3.5 / 7.5)])


def test_loo_equals_refits_whatever_the_units_and_offsets():
    expected = reference.refits(study.firth, X, Y)
    for rows in (X, X * [1e-8, 1e4] + [0, 1e9]):
        held = jl.loo(jl.Firth(), rows, Y)
        assert not held.status.any()
        assert_allclose(held.log_proba, expected, atol=1e-6)


def test_the_log_posterior_is_the_penalised_likelihood_and_an_optimizer_finds_its_top():
    params = jl.Linear(coef=[0.5, -2.0], intercept=0.3)
    expected = study.firth_objective([0.3, 0.5, -2], ROWS, Y, np.ones(24))
    assert_allclose(jl.log_posterior(jl.Firth(), params, X, Y), expected)
    linear = jl.fit(jl.Firth(), X, Y, optimizer=optax.sgd(0.2)).linear
    assert_allclose(linear.coef, study.firth_coef(ROWS, Y, np.ones(24))[1:], atol=1e-5)


def test_intervals_and_p_values_come_from_the_profile_likelihood():
    summary = pickle.loads(pickle.dumps(jl.fit(jl.Firth(), X, Y))).summary()
    best = study.firth_coef(ROWS, Y, np.ones(24))

    def ratio(place, value):
        def loss(others):
            return -study.firth_objective(np.insert(others, place, value), ROWS, Y, np.ones(24))

        least = optimize.minimize(loss, np.delete(best, place)).fun
        return 2 * (least + study.firth_objective(best, ROWS, Y, np.ones(24)))

    for place, name in enumerate(["(intercept)", "x0", "x1"]):
        low, high = summary.interval[name]
        assert low < summary.coef[name] < high
        assert_allclose([ratio(place, low), ratio(place, high)], stats.chi2(1).ppf(0.95), atol=1e-6)
        assert_allclose(summary.p_value[name], stats.chi2(1).sf(ratio(place, 0)), rtol=1e-5)
    assert "Jeffreys" in summary.penalty


def test_collinear_columns_and_a_column_that_only_one_row_has_are_singular():
    with pytest.warns(jl.FitWarning, match="SINGULAR.*collinear"):
        fitted = jl.fit(jl.Firth(), np.column_stack([NOISE, 3 * NOISE + 1]), Y)
    assert np.isnan(fitted.linear.coef).all() and fitted.summary().p_value is None
    with pytest.warns(jl.FitWarning, match=r"SINGULAR in 1 of 24 rows \(5\)"):
        jl.loo(jl.Firth(), np.column_stack([np.arange(24) == 5, NOISE]), Y)


def test_more_classes_or_too_many_columns_are_refused():
    with pytest.raises(ValueError, match="two classes"):
        jl.fit(jl.Firth(), X, np.arange(24) % 3)
    with pytest.raises(ValueError, match="fewer columns than rows"):
        jl.fit(jl.Firth(), np.eye(24), Y)


def skewed(seed):
    rng = np.random.default_rng(seed)
    rows = np.column_stack([np.ones(24), rng.normal(size=24), rng.lognormal(0, 1.3, 24)])
    return rows, (rng.logistic(size=24) < rows @ [-2, 3, 2]).astype(int)


def maxima(rows, y, fixed=None):
    """The penalised likelihood's values at the ends of many climbs, with one coefficient fixed."""

    def loss(free):
        coef = free if fixed is None else np.insert(free, *fixed)
        return min(-study.firth_objective(coef, rows, y, np.ones(24)), 1e6)

    size = 3 - (fixed is not None)
    starts = np.vstack([np.zeros(size), np.random.default_rng(0).normal(0, 3, (20, size))])
    return np.array([-optimize.minimize(loss, start).fun for start in starts])


def test_the_fit_is_the_best_of_several_maxima():
    for seed in (17, 26, 32, 37, 38, 41):  # at 37, a climb from 0 ends on the lower one
        rows, y = skewed(seed)
        heights, fitted = maxima(rows, y), jl.fit(jl.Firth(), rows[:, 1:], y)
        assert jl.log_posterior(jl.Firth(), fitted.params, rows[:, 1:], y) > heights.max() - 1e-8
        assert np.ptp(heights[heights > heights.max() - 5]) > 0.01


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
def test_a_profile_follows_the_highest_ridge(seed):
    rows, y = skewed(seed)
    summary, top = jl.fit(jl.Firth(), rows[:, 1:], y).summary(), maxima(rows, y).max()
    for place, limits in enumerate(summary.interval.values()):
        ratios = [2 * (top - maxima(rows, y, (place, limit)).max()) for limit in limits]
        assert_allclose(ratios, stats.chi2(1).ppf(0.95), atol=1e-5)
