"""The summary of three classes or more."""

import dataclasses
import pickle

import jax
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import jaxlin as jl
from tests import reference

X, Y = reference.sample(60, 3, 3)
FRAME = pd.DataFrame(X * [1, 1e-2, 30] + [50, 0, 1e3], columns=["age", "dose", "time"])
# The solver holds the heaviest class at 0, and these weights make that another than the first.
WEIGHTS = np.arange(60) % 3 * (1 + (Y == 2))
PLAIN = jl.Logistic(l2=0)


def values(by_name):
    return np.array(list(by_name.values()))


def mnlogit(rows, y, intercept=True):
    rows = np.asarray(rows)
    return sm.MNLogit(y, sm.add_constant(rows) if intercept else rows).fit(disp=False, tol=1e-12)


def assert_agrees(summary, peer, keys=None):
    keys = keys or list(summary.coef)
    for ours, theirs in (
        (summary.coef, peer.params.T.ravel()),
        (summary.standard_error, peer.bse.T.ravel()),
        (summary.interval, peer.conf_int(1 - summary.level).reshape(-1, 2)),
        (summary.p_value, peer.pvalues.T.ravel()),
        (summary.odds_ratio, np.exp(peer.params.T.ravel())),
    ):
        assert_allclose([ours[key] for key in keys], theirs, rtol=2e-5)


@pytest.mark.parametrize(
    ("intercept", "standardize"), [(True, False), (True, True), (False, False)]
)
def test_without_a_penalty_the_summary_is_statsmodels(intercept, standardize):
    model = jl.Logistic(l2=0, intercept=intercept, standardize=standardize)
    fitted = jl.fit(model, FRAME, np.array(list("abc"))[Y], weights=WEIGHTS)
    summary = pickle.loads(pickle.dumps(fitted)).summary(level=0.9)
    rows = FRAME.loc[FRAME.index.repeat(WEIGHTS)]
    assert_agrees(summary, mnlogit(rows, Y.repeat(WEIGHTS), intercept))
    columns = ["(intercept)"] * intercept + ["age", "dose", "time"]
    assert list(summary.coef) == [(label, name) for label in "bc" for name in columns]
    per_sd = summary.coef["c", "time"] * rows["time"].std(ddof=0)
    assert_allclose(summary.coef_per_sd["c", "time"], per_sd)
    assert "each class against y = 'a'" in repr(summary)


@pytest.mark.parametrize("standardize", [False, True])
def test_a_penalty_leaves_only_the_errors_of_the_penalised_hessian(standardize):
    fitted = jl.fit(jl.Logistic(l2=2.5, standardize=standardize), X, Y)
    summary, rows = fitted.summary(), sm.add_constant(X)
    assert summary.interval is summary.p_value is None
    assert_allclose(rows @ values(summary.coef)[4:], fitted.log_proba(X) @ np.array([-1, 0, 1]))
    # In the differences from the first class, the sum of the centred squares has this form.
    strengths = np.append(0, 2.5 * (X.var(axis=0) if standardize else np.ones(3)))
    penalty = np.kron(np.eye(2) - 1 / 3, np.diag(strengths))
    hessian = penalty - sm.MNLogit(Y, rows).hessian(values(summary.coef))
    assert_allclose(values(summary.standard_error), np.diag(np.linalg.inv(hessian)) ** 0.5)


@pytest.mark.filterwarnings("ignore::jaxlin.FitWarning")
@pytest.mark.parametrize(
    ("model", "rows", "reason"),
    [
        (PLAIN, np.column_stack([X[:, :2], Y]), "flagged."),
        (PLAIN, X[:, [0, 1, 1]], "flagged."),
        (jl.Logistic(l2=0, balanced=True), X, "balanced"),
        (jl.Logistic(l2=0, l1=3.0), X, "selected the columns"),
        (jl.SelectFeatures(PLAIN, k=2), X, "selected on these rows"),
        (jl.Tuned(PLAIN, {"l2": [0]}), X, "choice"),
    ],
)
def test_inference_that_would_mislead_is_withheld(model, rows, reason):
    fitted = jl.fit(model, rows, Y)
    summary, coef = fitted.summary(), np.asarray(fitted.linear.coef)
    assert summary.standard_error is summary.interval is summary.p_value is None
    assert reason in summary.notes[-1] and "against y = 0" in repr(summary)
    for (label, name), value in summary.coef.items():
        if name != "(intercept)":
            assert_allclose(value, (coef[label] - coef[0])[int(name[1])])


def test_a_constant_column_has_no_inference_and_leaves_the_others():
    summary = jl.fit(PLAIN, np.column_stack([X[:, :2], np.ones(60)]), Y).summary()
    assert_agrees(summary, mnlogit(X[:, :2], Y), [key for key in summary.coef if key[1] != "x2"])
    assert summary.coef[1, "x2"] == 0 and np.isnan(summary.p_value[1, "x2"])


@pytest.mark.parametrize("absent", [0, 2])
def test_a_class_without_rows_is_as_if_deleted(absent):
    y = Y + (absent <= Y)
    with pytest.warns(jl.FitWarning, match="MISSING_CLASS"):
        summary = jl.fit(PLAIN, X, y, n_classes=4).summary()
    assert_agrees(summary, mnlogit(X, Y), [key for key in summary.coef if key[0] != absent])
    assert np.isnan([summary.coef[absent, "x0"], summary.standard_error[absent, "x0"]]).all()
    assert f"against y = {y.min()}." in repr(summary) and "constant" not in repr(summary)


def test_wrappers_name_the_columns():
    frame = FRAME[["age"]].assign(site=np.array(list("pqr"))[np.arange(60) % 3])
    summary = jl.fit(jl.Encoded(PLAIN), frame, Y).summary()
    assert_agrees(summary, mnlogit(pd.get_dummies(frame, drop_first=True, dtype=float), Y))
    cubic = jl.WithBasis(PLAIN, jl.basis.Polynomial(degree=3))
    fitted = jl.fit(cubic, pd.DataFrame({"age": X[:, 0]}), Y)
    summary = fitted.summary()
    assert_agrees(summary, mnlogit(X[:, :1] ** [1, 2, 3], Y))
    assert [name for label, name in summary.coef if label == 2][1:] == list(fitted.features)


def test_a_large_hessian_is_not_inverted_for_the_summary():
    def errors(n_columns):
        rows, y = np.zeros((200, n_columns)), np.arange(200) % 10
        reader = PLAIN._fit_reader(jl.Linear(coef=rows[:10], intercept=np.zeros(10)))
        data = jl.Data(X=rows, y=y, n_classes=10)
        return jax.eval_shape(lambda rows: reader.evidence(rows, jackknife=False), data).errors

    assert errors(99).shape == (10, 100) and errors(100) is None


def test_a_fit_from_the_first_format_gives_its_coefficients():
    fitted = jl.fit(PLAIN, X, Y)
    summary = dataclasses.replace(fitted, _evidence=None).summary()
    assert summary.coef == fitted.summary().coef
    assert summary.coef_per_sd is summary.standard_error is summary.p_value is None
    assert "Fit the model again" in " ".join(repr(summary).split())
