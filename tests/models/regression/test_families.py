"""Each built-in family, against statsmodels, SciPy and refits on deleted rows."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge

import jaxlin as jl
from jaxlin import families
from jaxlin._glm import shapes
from tests import reference, stages, transforms
from tests import reference_glm as glm

N = 40
LOG = sm.families.links.Log()
FAMILIES = {
    "Gaussian": (families.Gaussian(2.0), glm.gaussian(2.0), sm.families.Gaussian()),
    "Poisson": (families.Poisson(), glm.poisson(), sm.families.Poisson()),
    "NegativeBinomial": (
        families.NegativeBinomial(0.5),
        glm.negative_binomial(0.5),
        sm.families.NegativeBinomial(alpha=0.5),
    ),
    "Gamma": (families.Gamma(0.5), glm.gamma(0.5), sm.families.Gamma(LOG)),
    "Binomial": (families.Binomial(), glm.binomial(), sm.families.Binomial()),
}
ROWS = {"weights": 1.0 + np.arange(N) % 3, "offset": np.sin(np.arange(N)) / 2}
POISSON = jl.GLM(families.Poisson(), l2=0.0)


def check(held, law, exact, limit=1e-6):
    assert not held.status.any() and held.error_bound.max() <= limit
    assert np.all(np.abs(law.link(np.asarray(held.predictions)) - exact) <= held.error_bound)


@pytest.mark.parametrize("name", FAMILIES)
def test_folds_are_within_their_bounds_and_metrics_follow_from_them(name):
    (family, law, peer), (X, y), weights = FAMILIES[name], glm.sample(name, N, 3), ROWS["weights"]
    with stages.watching() as finished:
        held = jl.loo(jl.GLM(family), X, y, **ROWS)
    exact = glm.held_out_eta(law, X, y, **ROWS)
    check(held, law, exact)
    assert stages.share(finished, "SharedSteps") == 1
    means = law.mean(exact)
    assert_allclose(held.log_score, law.log_density(y, means), atol=1e-5)
    squared = np.average((y - means) ** 2, weights=weights)
    expected = {
        "squared_error": squared,
        "absolute_error": np.average(np.abs(y - means), weights=weights),
        "deviance": peer.deviance(y, means, freq_weights=weights) / weights.sum(),
        "r2": 1 - squared / np.cov(y, aweights=weights, ddof=0),
    }
    for metric, value in expected.items():
        assert_allclose(getattr(held, metric), value, rtol=1e-5, atol=1e-6, err_msg=metric)


@pytest.mark.parametrize("name", FAMILIES)
def test_a_summary_agrees_with_statsmodels(name):
    (family, _, peer), (X, y) = FAMILIES[name], glm.sample(name, N, 3, seed=1)
    # Weights are counts for a count, and a binomial's trials.
    weights = {"Poisson": ROWS["weights"], "Binomial": np.full(N, 4)}.get(name, np.ones(N))
    offset = ROWS["offset"] / 10
    fitted = jl.fit(jl.GLM(family, l2=0.0), X, y, weights=weights, offset=offset)
    summary = fitted.summary(level=0.9)
    theirs = sm.GLM(y, sm.add_constant(X), peer, offset, freq_weights=weights)
    theirs = theirs.fit(tol=1e-13, tol_criterion="params", use_t=name in ("Gaussian", "Gamma"))
    for ours, expected in (
        (summary.coef, theirs.params),
        (summary.standard_error, theirs.bse),
        (summary.interval, theirs.conf_int(0.1)),
        (summary.p_value, theirs.pvalues),
    ):
        assert_allclose(list(ours.values()), expected, rtol=1e-6)
    kind = {"Gaussian": None, "Binomial": "odds"}.get(name, "rate")
    for each in ("odds", "rate"):
        ratio, interval = (
            getattr(summary, f"{each}_ratio"),
            getattr(summary, f"{each}_ratio_interval"),
        )
        assert (ratio is not None) == (interval is not None) == (each == kind)
        assert (f"{each} ratio" in repr(summary)) == (each == kind)
        if each == kind:
            assert_allclose(interval["x0"], np.exp(theirs.conf_int(0.1)[1]), rtol=1e-6)


@pytest.mark.parametrize("name", FAMILIES)
def test_the_written_derivatives_are_those_of_the_log_likelihood(name):
    family, y = FAMILIES[name][0], glm.sample(name, 9, 3)[1]
    eta, step = np.linspace(-4, 4, 9), 1e-5

    @transforms.jit
    def derivatives(eta):
        own = [family._derivative(order, eta, y) for order in (1, 2, 3)]
        return jnp.stack([-family.log_likelihood(eta, y), *own])

    above, here, below = (np.asarray(derivatives(eta + k * step)) for k in (1, 0, -1))
    slopes = (above - below) / (2 * step)
    assert_allclose(here[1:], slopes[:3], rtol=1e-7, atol=1e-8)
    assert np.all(np.abs(slopes[2:]) <= family.curvature_rate * here[2] + 1e-6)


def test_counts_in_the_millions_keep_their_bound_and_their_log_scores():
    X = glm.sample("Poisson", N, 3)[0]
    y = np.random.default_rng(0).poisson(3e6 * np.exp(X[:, 0] / 3 + ROWS["offset"])).astype(float)
    held = jl.loo(POISSON, X, y, **ROWS)
    check(held, glm.poisson(), glm.held_out_eta(glm.poisson(), X, y, **ROWS, l2=0.0))
    # At its own mean, a count's log probability is -log(2 pi y) / 2 - 1 / (12 y).
    at_mean = transforms.jit(families.Poisson().log_likelihood)(np.log([1e12]), np.array([1e12]))
    assert_allclose(at_mean, -np.log(2e12 * np.pi) / 2, rtol=1e-12)


@pytest.mark.parametrize("indicated", [True, False])
def test_a_level_whose_counts_are_all_0_is_separated(indicated):
    (X, y), level = glm.sample("Poisson", N, 3), np.arange(N) < 5
    X[:, 2], y = level == indicated, np.where(level, 0, y)
    with pytest.warns(jl.FitWarning, match="counts are all 0"):
        assert jl.fit(POISSON, X, y, **ROWS).status == jl.Status.SEPARATED
    y[0] = 3  # now only its own fold is
    with pytest.warns(jl.FitWarning, match=r"SEPARATED in 1 of 40 rows \(0\)"):
        assert np.isinf(jl.loo(POISSON, X, y, **ROWS).error_bound[0])


def test_no_penalty_holds_the_intercept_of_counts_that_are_all_0():
    X = glm.sample("Poisson", N, 3)[0]
    with pytest.warns(jl.FitWarning, match=r"SEPARATED in 1 of 40 rows \(7\)"):
        jl.loo(jl.GLM(families.Poisson()), X, 2 * np.eye(N)[7], **ROWS)


def test_a_row_of_leverage_1_is_singular_and_the_others_are_right():
    X, y = glm.sample("Gaussian", N, 3)
    X[:, 2] = X[:, 0] + np.eye(N)[7]
    with pytest.warns(jl.FitWarning, match=r"SINGULAR in 1 of 40 rows \(7\)"):
        held = jl.loo(jl.GLM(l2=0.0), X, y, **ROWS)
    others = np.delete(np.arange(N), 7)
    exact = glm.held_out_eta(glm.gaussian(), X, y, **ROWS, rows=others, l2=0.0)
    assert_allclose(np.asarray(held.predictions)[others], exact, rtol=0, atol=1e-11)


def test_a_held_out_row_whose_mean_overflows_spoils_no_other():
    X, y = glm.sample("Poisson", N, 3)
    X[4], rows = 1e5, ROWS | {"weights": 1 - np.eye(N)[4]}
    held, others = jl.loo(POISSON, X, y, **rows), np.arange(5, N)
    assert not held.status.any() and held.predictions[4] == np.inf and np.isfinite(held.deviance)
    exact = glm.held_out_eta(glm.poisson(), X, y, **rows, rows=others, l2=0.0)
    assert_allclose(np.log(held.predictions)[others], exact, atol=1e-6)

    def objectives(l2, X):
        model, params = (
            jl.GLM(families.Poisson(), l2=l2),
            jl.Linear(coef=l2 * X[0] ** 2, intercept=0),
        )
        return jl.loo(model, X, y, **rows).deviance + jl.log_posterior(model, params, X, y, **rows)

    slope = transforms.jit(jax.grad(objectives))
    assert_allclose(slope(1.0, X), slope(1.0, np.where(X == 1e5, 0, X)), rtol=1e-7)


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_the_bound_of_an_identity_link_follows_the_units_of_y(unit):
    X, y = glm.sample("Gaussian", N, 3)
    held = jl.loo(jl.GLM(standardize=True), X, unit * y)
    exact = glm.held_out_eta(glm.gaussian(), X, unit * y, standardize=True)
    check(held, glm.gaussian(), exact, 1e-6 * unit * y.std())


def test_gaussian_is_scikit_learns_ridge_and_an_optimizer_finds_it_in_any_units():
    (X, y), model = glm.sample("Gaussian", N, 3), jl.GLM(families.Gaussian(2.0), l2=3.0)
    assert_allclose(jl.fit(model, X, y).linear.coef, Ridge(alpha=6.0).fit(X, y).coef_, rtol=1e-12)
    tiny = jl.fit(model, X, 1e-9 * y, optimizer=jl.optim.conjugate_gradient())
    assert_allclose(tiny.linear.coef, 1e-9 * Ridge(alpha=6.0).fit(X, y).coef_, rtol=1e-5)


def test_without_columns_it_is_the_poisson_mle():
    counts, years = np.array([3, 0, 7, 2]), np.array([1.0, 0.5, 4.0, 2.5])
    nothing = pd.DataFrame(index=range(4))
    fitted = jl.fit(POISSON, nothing, counts, offset=np.log(years))
    assert_allclose(fitted.predict(nothing, offset=np.zeros(4)), 12 / 8)
    assert_allclose(fitted.summary().standard_error["(intercept)"], 12**-0.5)
    held = jl.loo(POISSON, nothing, counts, offset=np.log(years), tol=1e-10)
    assert_allclose(held.predictions, years * (12 - counts) / (8 - years), rtol=1e-9)


@pytest.mark.parametrize(("n_rows", "n_features"), [(N, 3), (12, 20), (600, 2)])
def test_derivatives_in_y_and_offset_are_those_of_differences(n_rows, n_features, monkeypatch):
    monkeypatch.setattr(shapes, "MANY_FOLDS", 600)  # so that the last takes the expansion
    (X, y), offset = glm.sample("Gamma", n_rows, n_features), np.sin(np.arange(n_rows)) / 2

    def deviance(y, offset, tol=1e-11):
        model = jl.GLM(families.Gamma(), l2=3.0)
        return jl.loo(model, X, y, offset=offset, tol=tol).deviance

    slopes = transforms.jit(jax.grad(lambda *rows: deviance(*rows, 1e-6), (0, 1)))(y, offset)
    way = np.cos(np.arange(n_rows))
    expected = reference.slope(
        lambda t: deviance(y * (1 + t * way), offset + 2 * t * way), 0, 1, 1e-3
    )
    assert_allclose(slopes[0] @ (y * way) + slopes[1] @ (2 * way), expected, rtol=1e-4)
