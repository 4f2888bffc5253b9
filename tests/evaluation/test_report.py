"""`report`, against refits on deleted rows, scikit-learn, statsmodels and SciPy."""

import pickle
from dataclasses import dataclass
from functools import cache
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

import jaxlin as jl
from jaxlin.evaluation._report import _calibration, _draws, _figures, _runs
from tests import reference

N, MODEL, RANDOM = 18, jl.LDA(), np.random.default_rng(4)
Y = np.arange(N) % 2
X = RANDOM.normal(size=(N, 2)) + np.outer(Y, [1.2, 0])
AMOUNTS = X[:, 0] + RANDOM.normal(size=N)
STUDY = reference.sample(160, 2)
CENTRES = np.repeat(["a", "<b>", "c", "d"], [90, 40, 26, 4])
OUTCOME = STUDY[1] * (CENTRES != "d")


@pytest.fixture(autouse=True)
def evaluated():
    with jl.compilation("never"):
        yield


@cache
def by_rows():
    with mock.patch.object(_calibration, "LEAST_WRONG", 1):
        return jl.report(MODEL, X, Y, threshold=0.3)


@cache
def by_centres():
    return jl.report(MODEL, STUDY[0], OUTCOME, groups=CENTRES, threshold=0.4)


def log_odds(X, y, train):
    """Of LDA, with the covariance's divisor n."""
    means = np.array([X[train & (y == code)].mean(axis=0) for code in range(2)])
    residuals = (X - means[y])[train]
    coef = np.linalg.solve(residuals.T @ residuals / train.sum(), means[1] - means[0])
    return (X - means.mean(axis=0)) @ coef + np.log(y[train].mean() / (1 - y[train].mean()))


def held_out(X, y, groups):
    return sum((groups == own) * log_odds(X, y, groups != own) for own in np.unique(groups))


def gaps_of_pairs(X, y):
    rows = np.arange(len(y))
    pairs = [[i, j] for i in rows[y == 0] for j in rows[y == 1]]
    return np.array([np.diff(log_odds(X, y, ~np.isin(rows, each))[each])[0] for each in pairs])


def slope_of(gaps):
    """Each pair in both orders, without an intercept."""
    fitted = sm.Logit(np.repeat([1, 0], len(gaps)), np.append(gaps, -gaps)).fit(disp=0, tol=1e-12)
    return fitted.params[0]


def expected_figures(y, eta, threshold):
    positive, odds = expit(eta) >= threshold, threshold / (1 - threshold)
    intercept = sm.GLM(y, np.ones(len(y)), sm.families.Binomial(), offset=eta).fit(tol=1e-13)
    return {
        "log_loss": metrics.log_loss(y, expit(eta)),
        "error": np.mean((eta > 0) != y),
        "brier": metrics.brier_score_loss(y, expit(eta)),
        "calibration_intercept": intercept.params[0],
        "sensitivity": metrics.recall_score(y, positive),
        "specificity": metrics.recall_score(y, positive, pos_label=0),
        "ppv": metrics.precision_score(y, positive),
        "npv": metrics.precision_score(y, positive, pos_label=0),
        "net_benefit": np.mean(positive & (y == 1)) - odds * np.mean(positive & (y == 0)),
    }


def check_estimates(report, expected):
    assert set(report) == set(expected)
    assert_allclose(
        [report[name].estimate for name in expected], list(expected.values()), 1e-6, 1e-9
    )


def jackknife(values):
    """The standard error, and Student's quantile."""
    return np.sqrt((len(values) - 1) * np.var(values)), stats.t.ppf(0.975, len(values) - 1)


def check_logarithmic(figure, values, n_rows=N):
    """In the logarithm of the loss plus 1/n."""
    shifted = np.array([figure.low, figure.estimate, figure.high]) + 1 / n_rows
    factor = np.exp(np.prod(jackknife(values)) / shifted[1])
    expected = np.maximum(shifted[1] * factor ** np.arange(-1, 2), 1 / n_rows)
    assert_allclose(shifted, expected, 1e-6)


def limits(report):
    return np.array([report.to_dict()[column] for column in ("estimate", "low", "high")])


def test_the_estimates_are_those_of_refits_without_a_row_or_a_pair():
    gaps, eta = gaps_of_pairs(X, Y), held_out(X, Y, np.arange(N))
    by_pairs = {"auc": np.mean(gaps > 0), "calibration_slope": slope_of(gaps)}
    check_estimates(by_rows(), expected_figures(Y, eta, 0.3) | by_pairs)
    estimate, low, high = limits(by_rows())
    assert np.sum((low < estimate) & (estimate < high)) == len(estimate) - 1  # not the intercept


def test_the_intervals_are_a_jackknife_of_the_whole_validation():
    others = [(np.delete(X, row, axis=0), np.delete(Y, row)) for row in range(N)]
    losses = [metrics.log_loss(y, expit(held_out(X, y, np.arange(N - 1)))) for X, y in others]
    check_logarithmic(by_rows()["log_loss"], losses)

    # Wilson's limits are as far from the estimate as their own standard errors allow.
    auc, (error, t) = by_rows()["auc"], jackknife([np.mean(gaps_of_pairs(*o) > 0) for o in others])
    a, ends = auc.estimate, np.array([auc.low, auc.high])
    least = (1 + 8 * ((1 - a) / (2 - a) + a / (1 + a))) / 81
    assert_allclose((ends - a) ** 2, t**2 * ends * (1 - ends) * max(error**2 / a / (1 - a), least))


def test_a_sample_of_the_pairs_serves_the_jackknife_and_all_serve_the_estimate(monkeypatch):
    monkeypatch.setattr(_draws, "PAIRS_FOR_A_ROW", 5)
    report = jl.report(MODEL, X, Y)
    assert "under 10 pairs" in report["calibration_slope"].reason
    sampled, whole = report["auc"], by_rows()["auc"]
    assert sampled.estimate == whole.estimate == jl.pair_auc(MODEL, X, Y).auc
    assert sampled.low != whole.low and sampled.low == pytest.approx(whole.low, abs=0.2)


def test_groups_are_held_out_and_deleted_whole():
    (X, _), y, report = STUDY, OUTCOME, by_centres()
    eta = held_out(X, y, CENTRES)
    within = (CENTRES[:, None] == CENTRES[None]) & (y[:, None] > y[None])
    gaps = (eta[:, None] - eta[None])[within]
    by_pairs = {"auc": np.mean(gaps > 0), "calibration_slope": slope_of(gaps)}
    check_estimates(report, expected_figures(y, eta, 0.4) | by_pairs)
    others = [np.flatnonzero(name != CENTRES) for name in np.unique(CENTRES)]
    losses = [metrics.log_loss(y[k], expit(held_out(X[k], y[k], CENTRES[k]))) for k in others]
    check_logarithmic(report["log_loss"], losses, len(y))


def test_a_centre_has_the_usual_figures_of_an_external_validation():
    own = CENTRES == "a"
    y, eta = OUTCOME[own], log_odds(STUDY[0], OUTCOME, ~own)[own]
    usual = sm.Logit(y, sm.add_constant(eta)).fit(disp=0)
    of_one_fit = {"auc": metrics.roc_auc_score(y, eta), "calibration_slope": usual.params[1]}
    centre = by_centres().by_group["a"]
    check_estimates(centre, expected_figures(y, eta, 0.4) | of_one_fit)
    assert centre["calibration_slope"].high - usual.params[1] > 1.96 * usual.bse[1]


def test_a_centre_with_one_class_gets_what_can_be_computed_and_a_reason_for_the_rest():
    centre, own = by_centres().by_group["d"], CENTRES == "d"
    risks = expit(log_odds(STUDY[0], OUTCOME, ~own)[own])
    assert centre["specificity"].estimate == np.mean(risks < 0.4)
    assert np.isnan(centre["specificity"].low) and "10 rows" in centre["specificity"].reason
    assert np.isnan(centre["auc"].estimate) and "one class" in centre["auc"].reason
    assert "20 rows of each class" in by_centres().by_group["c"]["calibration_slope"].reason


def test_ties_within_a_group_count_half_and_weights_count():
    X, weights = STUDY[0].round(), 1.0 + np.arange(160) % 3
    report = jl.report(MODEL, X, OUTCOME, groups=CENTRES, weights=weights)
    proba = np.asarray(jl.loo(MODEL, X, OUTCOME, groups=CENTRES, weights=weights).proba)
    expected = metrics.roc_auc_score(
        OUTCOME[:90], proba[:90, 1].round(9), sample_weight=weights[:90]
    )
    assert report.by_group["a"]["auc"].estimate == pytest.approx(expected)


def test_predictions_that_hardly_vary_keep_their_ranks_and_their_slope():
    model, own = jl.Logistic(l2=1e6), CENTRES == "a"
    centre = jl.report(model, STUDY[0], OUTCOME, groups=CENTRES).by_group["a"]
    peer = LogisticRegression(solver="newton-cholesky", tol=1e-14)
    eta = peer.fit(STUDY[0][~own] / 1e3, OUTCOME[~own]).decision_function(STUDY[0][own] / 1e3)
    slope = sm.Logit(OUTCOME[own], sm.add_constant(stats.zscore(eta))).fit(disp=0).params[1]
    assert centre["auc"].estimate == pytest.approx(metrics.roc_auc_score(OUTCOME[own], eta))
    assert centre["calibration_slope"].estimate == pytest.approx(slope / eta.std(), rel=1e-4)
    assert centre["calibration_slope"].high < 30 * centre["calibration_slope"].estimate


def test_near_ties_within_a_group_do_not_form_a_chain():
    log_odds, y = np.arange(200.0)[None] * 1e-15, np.arange(200) // 100
    values, weights = {"log_odds": log_odds}, np.ones((1, 200))
    runs = _runs.Runs(y=y, weights=weights, values=values, status=np.zeros(1), jackknife=None)
    assert 0.999 < _figures._auc_within_groups(runs, log_odds)[0] < 1


def test_the_intervals_follow_the_units_of_y():
    groups = np.arange(N) % 4
    plain, tiny = (jl.report(jl.GLM(), X, c * AMOUNTS, groups=groups) for c in (1, 1e-100))
    assert tiny["squared_error"].high * 1e200 == pytest.approx(plain["squared_error"].high)
    assert tiny["r2"].low == pytest.approx(plain["r2"].low)


def test_groups_of_one_class_each_have_no_auc():
    report = jl.report(MODEL, X, Y, groups=np.arange(N) % 6)
    assert "no group has both" in report["auc"].reason and report["log_loss"].reason is None


def test_noise_has_no_pooled_bias_and_no_slope():
    report = jl.report(jl.Logistic(), 0 * X, Y, threshold=0.5)  # the pooled AUC would be 0
    assert report["auc"].estimate == 0.5 and "biased" in report["calibration_slope"].reason
    # Every event falls just short of the threshold, and in the next data set all might reach it.
    assert (report["sensitivity"].estimate, report["sensitivity"].high) == (0, 1)
    assert report["log_loss"].high - report["log_loss"].low > 0.1


def test_perfect_predictions_have_intervals_of_some_width():
    report = jl.report(MODEL, X + np.outer(Y, [6, 0]), Y, threshold=0.5)
    wilson = stats.binomtest(9, 9).proportion_ci(2 * stats.norm.cdf(jackknife(Y)[1]) - 1, "wilson")
    assert report["sensitivity"].estimate == 1 and report["sensitivity"].low <= wilson.low + 1e-9
    assert report["auc"].low < 0.8 and "separate" in report["calibration_slope"].reason
    assert "certain" in report["calibration_intercept"].reason and report["net_benefit"].high <= 1
    assert 1 < N * report["log_loss"].high < 3 and 1 < 2 * N * report["brier"].high < 3


def test_a_weight_of_0_deletes_its_row_and_the_weights_scale_is_of_no_account(monkeypatch):
    monkeypatch.setattr(_calibration, "LEAST_WRONG", 1)
    rows, y = np.vstack([[9, 9], X]), np.append(0, Y)
    report = jl.report(MODEL, rows, y, threshold=0.3, weights=np.append(0, np.full(N, 3)))
    assert_allclose(limits(report), limits(by_rows()), rtol=1e-7)
    assert report.n_rows == N


@dataclass(frozen=True)
class Slope(jl.Model):
    def fit(self, data):
        return jnp.sum(data.weights * data.X[:, 0] * data.y) / (data.weights @ data.X[:, 0] ** 2)

    def predict(self, params, X):
        return params * X[:, 0]

    def log_likelihood(self, params, data):
        return -((data.y - self.predict(params, data.X)) ** 2)


OF_AMOUNTS = {"log_loss", "squared_error", "absolute_error", "r2"}


@pytest.mark.parametrize(
    ("model", "y", "names"),
    [
        (jl.GLM(), AMOUNTS, OF_AMOUNTS | {"deviance"}),
        (Slope(), AMOUNTS, OF_AMOUNTS),
        (jl.Gaussian(), None, {"log_loss"}),
        (MODEL, np.arange(N) % 3, {"log_loss", "error", "balanced_error", "brier"}),
    ],
)
def test_other_models_get_the_metrics_of_loo(model, y, names):
    report, held = jl.report(model, X, y), jl.loo(model, X, y)
    check_estimates(report, {name: getattr(held, name) for name in names})
    assert all(report[name].low < report[name].estimate < report[name].high for name in names)


def test_a_nested_model_chooses_again_in_every_fit():
    tuned, groups = jl.Tuned(MODEL, {"shrinkage": [0.1, 1]}), np.arange(N) // 5
    deleted = [jl.loo(tuned, X, Y, groups=groups, weights=groups != k).log_loss for k in range(4)]
    check_logarithmic(jl.report(tuned, X, Y, groups=groups)["log_loss"], np.array(deleted))


def test_a_flagged_fit_of_the_jackknife_leaves_the_estimates_without_intervals():
    rare = np.column_stack([X[:, 0], np.arange(N) < 2])  # constant without both rows
    with pytest.warns(jl.FitWarning, match="intervals are NaN"):
        estimate, low, _ = limits(jl.report(MODEL, rare, np.arange(N) % 3))
    assert np.isfinite(estimate).all() and np.isnan(low).all()
    rare[1, 1] = 0
    with pytest.warns(jl.FitWarning, match="figures are NaN"):
        assert np.isnan(limits(jl.report(MODEL, rare, np.arange(N) % 3))).all()


def test_a_lower_level_gives_narrower_intervals_about_the_same_estimates(monkeypatch):
    monkeypatch.setattr(_calibration, "LEAST_WRONG", 1)
    (estimate, low, high), wide = (
        limits(jl.report(MODEL, X, Y, threshold=0.3, level=0.5)),
        limits(by_rows()),
    )
    assert_allclose(estimate, wide[0])
    narrower = (low >= wide[1]) & (high <= wide[2]) & (high - low < wide[2] - wide[1])
    assert narrower.tolist() == [name != "calibration_intercept" for name in by_rows()]


def test_only_a_groups_calibration_intercept_has_an_interval():
    groups = np.arange(120) // 30
    by_groups = jl.report(MODEL, *reference.sample(120, 2), groups=groups)
    for whole in (by_rows()["calibration_intercept"], by_groups["calibration_intercept"]):
        assert np.isfinite(whole.estimate) and np.isnan([whole.low, whole.high]).all()
        assert "group's own" in whole.reason
    assert "by construction" not in by_groups["calibration_intercept"].reason
    assert all(each["calibration_intercept"].reason is None for each in by_groups.by_group.values())


def test_it_is_a_table_in_which_names_stay_text():
    report = pickle.loads(pickle.dumps(by_centres()))
    columns = report.to_dict()
    assert pd.DataFrame(columns).shape == pl.DataFrame(columns).shape == (5 * 11, 6)
    assert columns["group"][::11] == [None, "<b>", "a", "c", "d"]
    assert "&lt;b&gt;" in report._repr_html_() and "<b>" not in report._repr_html_()
    assert "mean over data sets of this size" in " ".join(repr(report).split())
    with pytest.raises(KeyError, match="no 'r2', only auc"):
        report["r2"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"threshold": 20}, "between 0 and 1"),
        ({"threshold": np.nan}, "between 0 and 1"),
        ({"level": 95}, "such as 0.95"),
        ({"threshold": 0.5, "y": np.arange(N) % 3}, "two classes"),
        ({"weights": np.arange(N) < 9}, "at least 10 rows"),
        ({"groups": np.arange(N) // 9}, "at least 3 groups"),
        ({"y": np.arange(N) < 2}, "class True is in 2"),
        ({"y": np.arange(N) < 6, "groups": np.arange(N) // 3}, "each class in at least 3 groups"),
    ],
)
def test_what_allows_no_interval_is_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        jl.report(MODEL, X, **{"y": Y} | changes)


def test_it_needs_concrete_arguments():
    with pytest.raises(TypeError, match="report needs concrete"):
        jax.jit(lambda X: jl.report(MODEL, X, Y))(X)
