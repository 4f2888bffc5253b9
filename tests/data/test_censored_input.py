"""Times and events as users hold them, and the errors that name what is wrong with them."""

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import jaxlin as jl
from tests import reference_coupled as exact

X, Y = exact.censored_sample(40, 2, digits=1)
TIME, EVENT = Y[:, 0], Y[:, 1] > 0
FORMS = {
    "lists": [[time, bool(event)] for time, event in Y.tolist()],
    "pandas": pd.DataFrame({"days": TIME, "died": EVENT}),
    "nullable": pd.DataFrame({"days": TIME, "died": EVENT}).convert_dtypes(),
    "polars": pl.DataFrame({"days": TIME, "died": EVENT}),
    "scikit-survival": np.rec.fromarrays([EVENT, TIME], names="event,time"),
    "times found by subtraction": np.column_stack(
        [(X[:, 0] + 2020 + TIME) - (X[:, 0] + 2020), EVENT]
    ),
}


def with_cell(row, column, value):
    changed = Y.astype(object)
    changed[row, column] = value
    return changed


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_fit_and_folds(form):
    expected, key = exact.fit_cox(X, Y, np.ones(40)), jax.random.key(0)
    assert_allclose(jl.fit(jl.Cox(), X, FORMS[form]).params.coef, expected, atol=1e-8)
    assert np.array_equal(jl.kfold(key, FORMS[form], 4), jl.kfold(key, Y, 4))


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (with_cell(3, 0, -2), "time is negative at row 3: -2"),
        (with_cell(4, 0, None), "time holds a missing value at row 4"),
        (with_cell(4, 0, np.nan).astype(float), "time holds NaN at row 4"),
        (with_cell(5, 1, None), "event holds a missing value at row 5"),
        (with_cell(6, 1, "yes"), "event holds 'yes' at row 6"),
        (with_cell(7, 1, 2), "event is 2 at row 7.*status == 2"),
        (pd.DataFrame({"t": pd.to_timedelta(TIME, "D"), "e": EVENT}), "For a number of days"),
        (Y[:, ::-1], "seem to be swapped"),
        (Y + np.array([0, 1]), "coded 1 and 2"),
        (Y * np.array([1, 0]), "no event"),
        (TIME, r"two columns.*shape \(40,\)"),
        ((TIME, EVENT), r"np.column_stack.*shape \(2, 40\)"),
        (Y[:-1], "y has 39 rows"),
        (None, "a time and an event"),
    ],
)
def test_bad_times_and_events_are_refused_with_their_place(y, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jl.loo(jl.Cox(), X, y)


def test_times_beyond_the_follow_up_are_refused():
    fitted, late = jl.fit(jl.Cox(), X, Y), TIME.max() + 0.1
    assert fitted.follow_up == TIME.max() and fitted.survival(X, fitted.follow_up).shape == (40, 1)
    longer = Y * np.array([2, 1])
    calls = [
        lambda: fitted.survival(X, [1, late]),
        lambda: jl.loo(jl.Cox(), X, Y).survival(late),
        lambda: jl.report(jl.Cox(), X, Y, horizon=late),
        lambda: jl.report(fitted, -X, longer, horizon=late),
    ]
    for call in calls:
        with pytest.raises(ValueError, match=f"beyond the longest follow-up.* {TIME.max():g}"):
            call()
    with pytest.raises(ValueError, match=r"0 row\(s\) have an event by the horizon"):
        jl.report(jl.Cox(), X, Y + np.array([1, 0]), horizon=0.5)
    with pytest.raises(ValueError, match="horizon needs a model of times"):
        jl.report(jl.Logistic(), X, EVENT, horizon=0.5)
    with pytest.raises(ValueError, match='ties must be "efron" or "breslow"'):
        jl.fit(jl.Cox(ties="exact"), X, Y)


def test_float32_times_meet_the_times_that_are_asked_for():
    y, fitted = Y.astype(np.float32), jl.fit(jl.Cox(), X, Y)
    times = np.unique(TIME)
    expected = fitted.survival(X, times)
    assert_allclose(jl.fit(jl.Cox(), X, y).survival(X, times), expected, rtol=1e-9)
    assert_allclose(fitted.survival(X, times.astype(np.float32)), expected, rtol=1e-9)
    ended = np.column_stack([np.minimum(TIME, 0.7), EVENT & (TIME <= 0.7)])
    exact_y, narrow_y = (jl.report(fitted, -X, e, horizon=0.7) for e in (ended, ended.astype("f4")))
    assert_allclose(narrow_y["brier"].estimate, exact_y["brier"].estimate, rtol=1e-9)


@pytest.mark.parametrize("model", [jl.Logistic(), jl.GLM(), jl.Ordinal()])
def test_other_models_point_times_and_events_to_cox(model):
    for form in ("pandas", "scikit-survival"):
        with pytest.raises(ValueError, match=r"use jl\.Cox"):
            jl.fit(model, X, FORMS[form])


def test_traced_bad_times_are_invalid_input():
    status = jax.jit(lambda y: jl.fit(jl.Cox(), X[:6], y).status)
    assert status(Y[:6]) == jl.Status.OK
    assert status(-Y[:6]) == status(Y[:6] + 1) == jl.Status.INVALID_INPUT
