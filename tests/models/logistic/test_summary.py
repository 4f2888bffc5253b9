import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import jaxlin as jl
from tests import reference

X, Y = reference.sample(60, 3)
FRAME = pd.DataFrame(X * [1, 1e-4, 1e3] + [50, 0, 1e6], columns=["age", "dose", "time"])
PLAIN = jl.Logistic(l2=0)


def values(by_name):
    return np.array(list(by_name.values()))


@pytest.mark.parametrize("intercept", [True, False])
def test_without_a_penalty_the_summary_is_statsmodels(intercept):
    weights = np.arange(60) % 3
    fitted = jl.fit(jl.Logistic(l2=0, intercept=intercept), FRAME, Y, weights=weights)
    summary = pickle.loads(pickle.dumps(fitted)).summary(level=0.9)
    rows, y = FRAME.loc[FRAME.index.repeat(weights)], Y.repeat(weights)
    peer = sm.GLM(y, sm.add_constant(rows) if intercept else rows, sm.families.Binomial())
    peer = peer.fit(tol=1e-12)
    assert list(summary.coef) == ["(intercept)"] * intercept + ["age", "dose", "time"]
    assert_allclose(values(summary.coef), peer.params, rtol=1e-6)
    assert_allclose(values(summary.coef_per_sd)[-3:], peer.params[-3:] * rows.std(ddof=0), 1e-6)
    assert_allclose(values(summary.standard_error), peer.bse, rtol=1e-6)
    assert_allclose(values(summary.interval), peer.conf_int(0.1), rtol=1e-6)
    assert_allclose(values(summary.p_value), peer.pvalues, rtol=1e-5)
    assert_allclose(summary.odds_ratio["age"], np.exp(peer.params["age"]))
    assert_allclose(summary.odds_ratio_interval["age"], np.exp(peer.conf_int(0.1).loc["age"]), 1e-6)
    assert "y = 1, against 0. Penalty: none" in repr(summary) and "ratio, 90%" in repr(summary)


def test_a_penalty_is_stated_and_withholds_intervals_and_p_values():
    fitted = jl.fit(jl.Logistic(l2=2.5), X, Y)
    summary, rows = fitted.summary(), sm.add_constant(X)
    assert summary.interval is summary.p_value is None and "l2 = 2.5" in summary.penalty
    curvature = np.prod(fitted.proba(X), axis=1)
    hessian = rows.T @ (np.asarray(curvature)[:, None] * rows) + np.diag([0, 2.5, 2.5, 2.5])
    assert_allclose(values(summary.standard_error), np.diag(np.linalg.inv(hessian)) ** 0.5)


@pytest.mark.filterwarnings("ignore::jaxlin.FitWarning")
@pytest.mark.parametrize(
    ("model", "rows", "reason"),
    [
        (PLAIN, np.column_stack([X[:, :2], Y]), "Firth"),
        (PLAIN, X[:, [0, 1, 1]], "flagged"),
        (jl.Logistic(l2=0, balanced=True), X, "balanced"),
        (jl.SelectFeatures(PLAIN, k=2), X, "selected"),
        (jl.Tuned(PLAIN, {"l2": [0]}), X, "choice"),
    ],
)
def test_inference_that_would_mislead_is_withheld(model, rows, reason):
    summary = jl.fit(model, rows, Y).summary()
    assert summary.standard_error is summary.interval is summary.p_value is None
    assert reason in summary.notes[-1]


def test_a_constant_column_has_no_inference_and_leaves_the_others():
    summary = jl.fit(PLAIN, np.column_stack([X[:, :2], np.ones(60)]), Y).summary()
    peer = sm.Logit(Y, sm.add_constant(X[:, :2])).fit(disp=False)
    assert_allclose(values(summary.p_value), [*peer.pvalues, np.nan], rtol=1e-6)


def test_other_models_say_that_they_have_no_summary():
    with pytest.raises(TypeError, match="LDA has no summary"):
        jl.fit(jl.LDA(), X, Y).summary()
