"""The figures of censored times, against sums over all pairs and rows."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from statsmodels.duration.survfunc import SurvfuncRight

import jaxlin as jl
from tests import reference_coupled as exact

X, Y = exact.censored_sample(90, 2, digits=1)
X = X.round(1)  # so that some rows tie in their risk too
X[1::9] = X[::9]
WEIGHTS, HORIZON = np.random.default_rng(1).integers(1, 4, 90).astype(float), 0.6
FITTED = jl.fit(jl.Cox(), *exact.censored_sample(60, 2, seed=1))


def comparable(y):
    """Whether the row of each column outlasts the event of each line."""
    time, event = y[:, :1], y[:, 1:] > 0
    return event & ((time < time.T) | (time == time.T) & ~event.T)


def share_right(gaps, weights):
    return np.sum(weights * (1 + np.sign(gaps.round(9))) / 2) / weights.sum()


def at_horizon(y, weights):
    """The cases, and each row's weight over its chance of being uncensored."""
    # An event leaves just before a censoring at its own time.
    curve = SurvfuncRight(y[:, 0] - 1e-6 * y[:, 1], 1 - y[:, 1], freq_weights=weights)
    cases = (y[:, 0] <= HORIZON) & (y[:, 1] > 0)
    steps = np.searchsorted(curve.surv_times, np.where(cases, y[:, 0], HORIZON) - 1e-7)
    known = cases | (y[:, 0] >= HORIZON)
    return cases, known * weights / np.append(1, curve.surv_prob)[steps]


def test_new_rows_get_the_weighted_figures():
    found = jl.report(FITTED, X, Y, weights=WEIGHTS, horizon=HORIZON, threshold=0.4)
    eta, risk = np.asarray(FITTED.predict(X)), 1 - np.asarray(FITTED.survival(X, HORIZON))[:, 0]
    (cases, weights), gaps = at_horizon(Y, WEIGHTS), eta[:, None] - eta
    assert_allclose(weights.sum(), WEIGHTS.sum())
    log_odds = sm.add_constant(np.log(risk / (1 - risk)))
    line = sm.GLM(1.0 * cases, log_odds, sm.families.Binomial(), freq_weights=weights).fit()
    expected = {
        "concordance": share_right(gaps, comparable(Y) * np.outer(WEIGHTS, WEIGHTS)),
        "auc": share_right(gaps, np.outer(weights * cases, weights * ~cases)),
        "brier": np.average((risk - cases) ** 2, weights=weights),
        "calibration_slope": line.params[1],
        "calibration_intercept": line.params[0],
        "sensitivity": np.average(risk >= 0.4, weights=weights * cases),
    }
    for name, value in expected.items():
        assert_allclose(found[name].estimate, value, rtol=1e-5, err_msg=name)
        assert found[name].low < value < found[name].high
    assert jl.report(FITTED, X, Y).names == ("concordance",) and found.horizon == HORIZON


@pytest.mark.slow
def test_each_pair_is_ranked_by_the_fit_without_it():
    rows, y = X[:16], Y[:16]
    found, pairs = jl.report(jl.Cox(), rows, y, horizon=HORIZON), comparable(y)
    gaps, (cases, weights), risks = np.zeros((16, 16)), at_horizon(y, np.ones(16)), []
    for i, j in np.argwhere(pairs):
        training = 1.0 - np.isin(np.arange(16), [i, j])
        gaps[i, j] = (rows[i] - rows[j]) @ exact.fit_cox(rows, y, training)
    for row, training in enumerate(1 - np.eye(16)):
        eta = rows @ exact.fit_cox(rows, y, training)
        hazard = exact.cumulative_hazard(eta - eta[row], y, training, "efron", [HORIZON])
        risks.append(-np.expm1(-hazard[0]))
    assert_allclose(found["concordance"].estimate, share_right(gaps, pairs))
    assert_allclose(
        found["auc"].estimate, share_right(gaps, np.outer(weights * cases, weights * ~cases))
    )
    assert_allclose(
        found["brier"].estimate, np.average((risks - 1.0 * cases) ** 2, weights=weights), 1e-5
    )


def test_groups_rank_only_their_own_rows_and_models_get_paired_differences():
    groups, first = np.arange(90) % 3, jl.WithBasis(jl.Cox(), jl.basis.Columns([1]))
    found = jl.report({"one": first, "both": jl.Cox()}, X, Y, groups=groups, horizon=HORIZON)
    eta = np.asarray(jl.loo(jl.Cox(), X, Y, groups=groups).predictions)
    gaps, pairs = eta[:, None] - eta, comparable(Y) & (groups[:, None] == groups)
    both, gain = found["both"], found.difference["both"]["concordance"]
    assert_allclose(both["concordance"].estimate, share_right(gaps, pairs))
    assert_allclose(
        both.by_group[1]["concordance"].estimate, share_right(gaps, pairs & (groups == 1))
    )
    assert_allclose(
        gain.estimate, both["concordance"].estimate - found["one"]["concordance"].estimate
    )
    assert gain.low < gain.estimate < gain.high


@pytest.mark.slow
def test_random_folds_give_about_the_concordance_of_one_fit():
    found = jl.report(jl.Cox(), X, Y, folds=5)["concordance"]
    eta = np.asarray(jl.fit(jl.Cox(), X, Y).predict(X))
    assert abs(found.estimate - share_right(eta[:, None] - eta, comparable(Y))) < 0.03
    assert found.high - found.low < 0.25


def test_too_few_events_and_a_threshold_without_a_horizon_are_refused():
    with pytest.raises(ValueError, match="events in at least 3 rows"):
        jl.report(jl.Cox(), X, np.column_stack([Y[:, 0], np.arange(90) < 2]))
    with pytest.raises(ValueError, match="For Cox, pass a horizon"):
        jl.report(jl.Cox(), X, Y, threshold=0.3)
