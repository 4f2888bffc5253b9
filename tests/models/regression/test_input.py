"""Responses and offsets, as users hold them and as they get them wrong."""

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import jaxlin as jl
from jaxlin import families
from tests import reference_glm as glm
from tests import stages, transforms, user_models

X, Y = glm.sample("Poisson", 20, 2)
OFFSET, POISSON = np.sin(np.arange(20)), jl.GLM(families.Poisson())


def with_cell(values, cell):
    return [*values[:3], cell, *values[4:]]


@pytest.mark.parametrize(
    ("family", "cell", "message"),
    [
        (families.Poisson(), -1, "y is -1 at row 3. A count must be"),
        (families.NegativeBinomial(), 2.0000001, r"y is 2.0000001 at row 3.*offset=np.log"),
        (families.Gamma(), 0, "y is 0 at row 3. A Gamma response must be above 0"),
        (families.Binomial(), 7, "y is 7 at row 3.*trials as weights"),
        (families.Gaussian(), "n/a", "y holds 'n/a' at row 3.*Logistic"),
        (families.Gaussian(), None, "y holds a missing value at row 3"),
    ],
)
def test_a_response_that_the_family_does_not_take_is_refused_by_its_row(family, cell, message):
    for model in (jl.GLM(family), jl.Tuned(jl.SelectFeatures(jl.GLM(family), 1), {"k": [1, 2]})):
        with pytest.raises((TypeError, ValueError), match=message):
            jl.loo(model, X, with_cell([1] * 20, cell))


def test_traced_faults_are_invalid_input():
    def status(y, offset, dispersion):
        return jl.fit(jl.GLM(families.NegativeBinomial(dispersion)), X, y, offset=offset).status

    run, bad = transforms.jit(status), np.arange(20) == 3
    faults = [(Y + bad / 2, OFFSET, 1.0), (Y, np.where(bad, -np.inf, 0), 1.0), (Y, OFFSET, 0.0)]
    assert [run(*each) for each in [(Y, OFFSET, 1.0), *faults]] == [
        0,
        *[jl.Status.INVALID_INPUT] * 3,
    ]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jl.GLM(jl.Poisson()), r"Pass jl\.families\.Poisson\(\)"),
        (lambda: jl.GLM(families.Gamma), r"Pass jl\.families\.Gamma\(\)"),
        (lambda: jl.GLM("negative_binomial"), r"Pass jl\.families\.NegativeBinomial\(\)"),
        (lambda: jl.GLM(user_models.Counts), r"Pass Counts\(\)"),
        (lambda: jl.fit(POISSON, X), "y is missing"),
        (lambda: jl.fit(POISSON, X, Y, n_classes=9), "n_classes is given"),
        (lambda: jl.fit(jl.GLM(families.Gamma(0.0)), X, Y + 1), "dispersion is 0"),
        (
            lambda: jl.fit(POISSON, X, Y, offset=with_cell(OFFSET, -np.inf)),
            "row 3.*zero exposure.*drop",
        ),
        (
            lambda: jl.fit(POISSON, X, Y, offset=with_cell(OFFSET, np.nan)),
            "offset holds NaN at row 3",
        ),
        (lambda: jl.fit(POISSON, X, Y, offset=OFFSET[1:]), "offset has 19 rows"),
        (lambda: jl.fit(POISSON, X, pd.Series(Y), offset=pd.Series(OFFSET)[::-1]), "another order"),
        (lambda: jl.fit(jl.LDA(), X, Y > 2, offset=OFFSET), "LDA takes no offset"),
        (lambda: jl.fit(user_models.ConvexCounts(), X, Y, offset=OFFSET), "takes no offset"),
        (lambda: jl.fit(jl.OneVsRest(jl.Logistic()), X, Y > 2, offset=OFFSET), "takes no offset"),
        (lambda: jl.fit(jl.Logistic(), X, Y % 3, offset=OFFSET), "second of two classes"),
        (lambda: jl.fit(jl.OneVsRest(POISSON), X, Y), "wraps a classifier"),
        (lambda: jl.pair_auc(POISSON, X, Y), "this model gives none"),
        (lambda: jl.sweep(POISSON, X, Y, grid={"l2": [1]}, metric="error"), "is no classifier"),
        (lambda: jl.sweep(jl.LDA(), X, Y > 2, grid={"shrinkage": [0]}, metric="deviance"), "a GLM"),
        (lambda: jl.fit(jl.Logistic(), X[:, :0], Y > 2), "X has no columns"),
    ],
)
def test_a_wrong_argument_is_refused_with_its_remedy(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_new_rows_need_the_offset_of_their_fit_and_responses_that_suit_it():
    fitted = jl.fit(POISSON, X, Y, offset=OFFSET)
    means = np.exp(glm.fit(glm.poisson(), X, Y, np.ones(20), OFFSET)(X) + OFFSET)
    assert_allclose(fitted.predict(X, offset=OFFSET), means, rtol=1e-9)
    each = transforms.jit(jax.vmap(lambda x, y, offset: fitted.log_score(x, y, offset=offset)))
    assert_allclose(each(X, Y, OFFSET), glm.poisson().log_density(Y, means), rtol=1e-8)
    for call, message in (
        (lambda: fitted.predict(X), "made with an offset.*pass zeros"),
        (lambda: fitted.log_score(X, offset=OFFSET), "y is missing"),
        (lambda: fitted.log_score(X, Y - 9, offset=OFFSET), "at row 0. A count"),
        (lambda: fitted.proba(X, offset=OFFSET), "not a classifier"),
    ):
        with pytest.raises((TypeError, ValueError), match=message):
            call()


def test_every_form_of_a_response_gives_the_same_fit():
    expected = jl.fit(POISSON, X, Y, offset=OFFSET).linear.coef
    whole = Y.astype(int)
    for y in (
        whole.tolist(),
        whole.astype(np.uint8)[:, None],
        pd.Series(whole, dtype="Int64"),
        pl.Series(whole),
    ):
        found = jl.fit(POISSON, X, y, offset=pd.DataFrame({"log years": OFFSET}))
        assert_allclose(found.linear.coef, expected, rtol=1e-12)


def test_logistic_takes_an_offset():
    labels, model = Y > 2, jl.Logistic(l2=0.0)
    with stages.watching() as finished:
        held = jl.loo(model, X, labels, offset=OFFSET)
    exact = glm.held_out_eta(glm.binomial(), X, 1.0 * labels, offset=OFFSET, l2=0.0)
    assert np.all(
        np.abs(held.log_proba[:, 1] + np.logaddexp(0, -exact)) <= held.error_bound + 1e-13
    )
    assert stages.share(finished, "SharedSteps") > 0.8
    fitted = jl.fit(model, X, labels, offset=OFFSET)
    theirs = sm.Logit(labels, sm.add_constant(X), offset=OFFSET).fit(disp=False, tol=1e-12)
    assert_allclose(fitted.proba(X, offset=OFFSET)[:, 1], theirs.predict(), rtol=1e-8)
    assert_allclose(list(fitted.summary().standard_error.values()), theirs.bse, rtol=1e-7)
    assert_allclose(jl.log_posterior(model, fitted.params, X, labels, offset=OFFSET), theirs.llf)
    with pytest.raises(ValueError, match="made with an offset"):
        fitted.predict(X)
