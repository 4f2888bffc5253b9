"""A row of weight 0 changes no decision about rank, levels or constant columns."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxlin as jl
from tests import reference, stages, user_models

X, Y = reference.sample(24, 2)
Y = np.where(np.arange(24) % 4 == 0, 1 - Y, Y)  # so that no fold is separated
WEIGHTS, AMOUNTS = 1.0 * (np.arange(24) > 0), X[:, 0] + X[::-1, 1]
GROUPS = np.arange(24) // 3
# Only row 0 parts the last column from a constant, or from the one before it.
INDICATOR = np.column_stack([X, 1 - WEIGHTS])
TWINS = np.column_stack([X, X[:, 1] + 1 - WEIGHTS])
FRAME = pd.DataFrame({"size": X[:, 0], "site": ["Aarau", *(["Bern", "Chur", "Thun"] * 8)[1:]]})
CODES = np.column_stack([np.append(7, np.arange(23) % 3), np.arange(24) % 2])
CASES = {
    "GLM": (jl.GLM(l2=0), INDICATOR, AMOUNTS),
    "Logistic": (jl.Logistic(l2=0), INDICATOR, Y),
    "Firth": (jl.Firth(), INDICATOR, Y),
    "lasso": (jl.GLM(l2=0, l1=np.array([1, 1, 0])), INDICATOR, AMOUNTS),
    "lasso with twins": (jl.GLM(l2=0, l1=0.1), TWINS, AMOUNTS),
    "own model": (user_models.Probit(l2=0.0), INDICATOR, Y),
    "selection": (jl.SelectFeatures(jl.GLM(l2=0), 3), INDICATOR, AMOUNTS),
    "Tuned": (jl.Tuned(jl.GLM(), {"l2": [0.0]}), INDICATOR, AMOUNTS),
    "OneVsRest": (jl.OneVsRest(jl.Logistic(l2=0)), INDICATOR, Y),
    "GaussianNB": (jl.GaussianNB(), INDICATOR, Y),
    "components": (jl.PrincipalComponents(jl.LDA(), 2, standardize=True), INDICATOR, Y),
    "first level": (jl.Encoded(jl.Logistic()), FRAME, Y),
    "filled level": (jl.Encoded(jl.Logistic(), impute=True), FRAME, Y),
    "level of LDA": (jl.Encoded(jl.LDA()), FRAME.astype({"site": "category"}), Y),
    "MixedNB": (jl.MixedNB(), FRAME, Y),
    "codes": (jl.CategoricalNB(), CODES, Y),
}


def values(held, name):
    return held.predictions if name == "OneVsRest" else held.log_score


@pytest.mark.parametrize("name", CASES)
def test_a_fit_and_all_folds_are_those_without_the_row(name):
    model, rows, y = CASES[name]
    found, deleted = jl.fit(model, rows, y, weights=WEIGHTS), jl.fit(model, rows[1:], y[1:])
    assert found.features == deleted.features and found.status == 0
    assert_allclose(found.predict(rows[1:]), deleted.predict(rows[1:]), atol=1e-6)
    held = jl.loo(model, rows, y, weights=WEIGHTS)
    assert_allclose(values(held, name)[1:], values(jl.loo(model, rows[1:], y[1:]), name), atol=1e-5)


@pytest.mark.parametrize("method", ["auto", "refit"])
@pytest.mark.parametrize("name", ["GLM", "lasso with twins", "own model"])
def test_so_they_are_if_it_is_held_out_with_its_group(name, method):
    model, rows, y = CASES[name]
    held = jl.loo(model, rows, y, weights=WEIGHTS, groups=GROUPS, method=method)
    deleted = jl.loo(model, rows[1:], y[1:], groups=GROUPS[1:])
    assert_allclose(held.log_score[1:], deleted.log_score, atol=1e-5)


def test_the_shared_steps_still_do_the_work_and_the_summary_is_the_same():
    with stages.watching() as finished:
        jl.loo(*CASES["GLM"], weights=WEIGHTS)
    assert stages.share(finished, "SharedSteps") == 1
    found = jl.fit(*CASES["GLM"], weights=WEIGHTS).summary()
    assert repr(found) == repr(jl.fit(jl.GLM(l2=0), INDICATOR[1:], AMOUNTS[1:]).summary())


@pytest.mark.parametrize("method", ["auto", "refit"])
def test_with_weight_that_row_alone_is_flagged(method):
    with pytest.warns(jl.FitWarning, match=r"SINGULAR in 1 of 24 rows \(0\)"):
        jl.loo(*CASES["GLM"], method=method)


def test_a_pairs_fit_must_still_determine_its_vote_on_a_row_of_a_third_class():
    y = np.append(2, Y[1:]) + (np.arange(24) % 5 == 4) * (2 - Y)
    with pytest.warns(jl.FitWarning, match="SINGULAR"):
        held = jl.loo(jl.OneVsOne(jl.Logistic(l2=np.array([1, 1, 0]))), INDICATOR, y)
    assert held.status[0] & jl.Status.SINGULAR


@pytest.mark.parametrize("model", [jl.Encoded(jl.Logistic()), jl.MixedNB()], ids=type)
def test_params_may_be_scored_on_some_rows_whichever_levels_they_have(model):
    some = jl.fit(model, FRAME[1:], Y[1:]).params
    found = jl.log_posterior(model, some, FRAME, Y, weights=WEIGHTS)
    assert_allclose(found, jl.log_posterior(model, some, FRAME[1:], Y[1:]))
    every = jl.fit(model, FRAME, Y).params
    without, once, twice = (
        jl.log_posterior(model, every, FRAME, Y, weights=np.append(first, WEIGHTS[1:]))
        for first in (0, 1, 2)
    )
    assert_allclose(without, 2 * once - twice)
