"""Which standard errors a summary uses, against statsmodels' refits without each group or row."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit

import jaxlin as jl
from jaxlin import basis, families
from jaxlin._glm import shapes
from jaxlin.models import _jackknife

N, RNG = 120, np.random.default_rng(0)
GROUPS, ROWS = np.arange(N) // 4, np.arange(N)
X = np.column_stack([GROUPS % 2, 50 + 10 * RNG.normal(size=N)])
ETA = X[:, 0] / 2 + (X[:, 1] - 50) / 30
SHARED = RNG.normal(size=30)[GROUPS] / 2
AMOUNTS, EVENTS = 100 * (ETA + SHARED + RNG.normal(size=N)), RNG.random(N) < expit(ETA + SHARED)
COUNTS, SPREAD = RNG.poisson(np.exp(1 + ETA)), RNG.poisson(np.exp(2 + ETA) * RNG.gamma(3, 1 / 3, N))
TRIALS = 10.0 + ROWS % 20
GAUSSIAN, LOGISTIC = jl.GLM(l2=0.0), jl.Logistic(l2=0.0)
POISSON, BINOMIAL = (jl.GLM(each, l2=0.0) for each in (families.Poisson(), families.Binomial()))


@dataclass(frozen=True)
class LeastSquares(jl.Family):
    def log_likelihood(self, eta, y):
        return -((y - eta) ** 2) / 2


def values(by_name):
    return np.array(list(by_name.values()))


def peer(family, y, weights=None, rows=X):
    weights = np.ones(N) if weights is None else weights
    return lambda kept: sm.GLM(
        y[kept], sm.add_constant(rows)[kept], family, var_weights=weights[kept]
    ).fit()


def jackknife(fit, units):
    full, names = fit(units >= 0).params, np.unique(units)
    changes = np.array([fit(units != name).params - full for name in names])
    return np.sqrt((1 - 1 / len(names)) * np.sum(changes**2, axis=0))


def header(summary):
    return repr(summary).splitlines()[1]


@pytest.mark.parametrize(
    ("model", "family", "y", "rtol"),
    [
        (GAUSSIAN, sm.families.Gaussian(), AMOUNTS, 1e-4),  # one step is exact
        (jl.GLM(LeastSquares(), l2=0.0), sm.families.Gaussian(), AMOUNTS, 1e-4),
        (LOGISTIC, sm.families.Binomial(), EVENTS, 0.02),
        (
            jl.GLM(families.NegativeBinomial(0.3), l2=0.0),
            sm.families.NegativeBinomial(alpha=0.3),
            SPREAD,
            0.02,
        ),
    ],
    ids=["Gaussian", "own family", "logistic", "negative binomial"],
)
def test_groups_give_the_errors_of_refits_without_each(model, family, y, rtol):
    summary = jl.fit(model, X, y, groups=GROUPS).summary(level=0.9)
    coef, errors, freedom = map(
        values, (summary.coef, summary.standard_error, summary.degrees_of_freedom)
    )
    assert_allclose(errors, jackknife(peer(family, 1.0 * y), GROUPS), rtol=rtol)
    assert_allclose(values(summary.p_value), 2 * stats.t.sf(abs(coef) / errors, freedom))
    assert_allclose(values(summary.interval).T, stats.t.interval(0.9, freedom, coef, errors))
    assert header(summary).startswith("Errors: jackknife over 30 groups, since the rows of a group")
    assert summary.to_dict()["degrees_of_freedom"] == freedom.tolist()


def test_three_classes_are_jackknifed_against_the_first():
    y = np.where(ROWS % 3 == 0, 2, EVENTS)
    summary = jl.fit(LOGISTIC, X, y, groups=GROUPS).summary()
    expected = jackknife(
        lambda kept: sm.MNLogit(y[kept], sm.add_constant(X)[kept]).fit(disp=0), GROUPS
    )
    assert_allclose(values(summary.standard_error), expected.T.ravel(), rtol=0.02)


@pytest.mark.parametrize("weights", [TRIALS, TRIALS / 7], ids=["whole", "fractional"])
def test_gaussian_weights_are_not_taken_as_counts(weights):
    summary = jl.fit(GAUSSIAN, X, AMOUNTS, weights=weights).summary()
    fit = peer(sm.families.Gaussian(), AMOUNTS, weights)
    assert_allclose(values(summary.standard_error), jackknife(fit, ROWS), rtol=1e-6)
    assert "over 120 rows, since the weights" in header(summary)
    assert header(summary).endswith(f"Dispersion: {fit(ROWS >= 0).scale:.4g}.")


def test_rows_and_groups_of_weight_0_are_not_counted():
    kept = GROUPS >= 5
    masked = jl.fit(GAUSSIAN, X, AMOUNTS, weights=kept, groups=GROUPS).summary()
    expected = jackknife(
        peer(sm.families.Gaussian(), AMOUNTS[kept], np.ones(100), X[kept]), GROUPS[kept]
    )
    assert_allclose(values(masked.standard_error), expected, rtol=1e-4)
    assert "25 groups" in header(masked)
    assert "Wald's" in header(jl.fit(GAUSSIAN, X, AMOUNTS, weights=kept).summary())


def test_whole_weights_of_a_classifier_are_counts_and_others_are_not():
    counted = jl.fit(LOGISTIC, X, EVENTS, weights=TRIALS).summary()
    expected = peer(sm.families.Binomial(), 1.0 * EVENTS, TRIALS)(ROWS >= 0).bse
    assert_allclose(values(counted.standard_error), expected, rtol=1e-5)
    assert header(counted) == "Errors: Wald's." and counted.degrees_of_freedom is None
    as_shares = jl.fit(BINOMIAL, X, 1.0 * EVENTS, weights=TRIALS).summary()
    assert_allclose(values(as_shares.standard_error), expected, rtol=1e-5)
    sampled = jl.fit(LOGISTIC, X, EVENTS, weights=TRIALS + 0.5).summary()
    assert np.all(values(sampled.standard_error) > 4 * expected)


def test_counts_keep_walds_errors_unless_they_reject_the_variance():
    plain, wide = (jl.fit(POISSON, X, y).summary() for y in (COUNTS, SPREAD))
    theirs = peer(sm.families.Poisson(), COUNTS)(ROWS >= 0)
    assert_allclose(values(plain.standard_error), theirs.bse, rtol=1e-5)
    assert header(plain) == f"Errors: Wald's. Dispersion: {theirs.pearson_chi2 / (N - 3):.4g}."
    expected = jackknife(peer(sm.families.Poisson(), SPREAD), ROWS)
    assert_allclose(values(wide.standard_error), expected, rtol=0.02)
    assert "the residuals reject" in header(wide)
    assert "the residuals reject" in header(jl.fit(POISSON, X, 1 * EVENTS).summary())  # too little
    assert "Wald's" in header(jl.fit(POISSON, X, 2 + 3 * X[:, 0]).summary())  # or errors would be 0


def test_a_binomials_rows_are_the_units_of_its_dispersion():
    rng = np.random.default_rng(1)
    for spread, method in ((0, "Wald's"), (0.5, "jackknife over 120 rows")):
        shares = rng.binomial(TRIALS.astype(int), expit(ETA + spread * rng.normal(size=N))) / TRIALS
        summary = jl.fit(BINOMIAL, X, shares, weights=TRIALS).summary()
        theirs = peer(sm.families.Binomial(), shares, TRIALS)(ROWS >= 0)
        assert method in header(summary)
        assert header(summary).endswith(f"{theirs.pearson_chi2 / (N - 3):.4g}.")
    assert "jackknife" in header(jl.fit(BINOMIAL, X, shares).summary())  # shares without trials


def test_a_users_family_whose_scale_is_wrong_is_jackknifed():
    model = jl.GLM(LeastSquares(), l2=0.0)
    assert "Wald's" in header(
        jl.fit(model, X, ETA + np.random.default_rng(3).normal(size=N)).summary()
    )
    expected = jackknife(peer(sm.families.Gaussian(), AMOUNTS), ROWS)
    assert_allclose(values(jl.fit(model, X, AMOUNTS).summary().standard_error), expected, rtol=1e-6)


@pytest.mark.parametrize("treated", [2, 3, 15])
def test_the_degrees_of_freedom_count_the_groups_that_determine_a_treatment(treated):
    rows = np.column_stack([treated > GROUPS, ROWS % 2])
    summary = jl.fit(GAUSSIAN, rows, AMOUNTS, groups=GROUPS).summary()
    # A difference of two means, of which each group has the part 1 / (its side's groups)².
    parts = np.repeat([treated**-2.0, (30 - treated) ** -2.0], [treated, 30 - treated])
    effective = parts.sum() ** 2 / np.sum(parts**2)
    expected = np.nan if treated == 2 else min(effective, 29)
    assert_allclose([summary.degrees_of_freedom[name] for name in ("x0", "x1")], [expected, 29])
    assert np.isnan([summary.p_value["x0"], *summary.interval["x0"]]).all() == (treated == 2)
    assert ("withheld for x0: in effect, under 3" in " ".join(summary.notes)) == (treated == 2)


def test_a_coefficient_that_one_group_identifies_is_withheld_however_large_that_group():
    groups = np.where(GROUPS < 20, GROUPS, 20)
    rows = np.column_stack([groups == 20, X[:, 1]])
    summary = jl.fit(GAUSSIAN, rows, AMOUNTS, groups=groups).summary()
    assert np.isnan(summary.standard_error["x0"]) and np.isfinite(summary.p_value["x1"])
    assert "withheld for x0: there is no estimate" in " ".join(summary.notes)
    lone = jl.fit(POISSON, np.column_stack([np.eye(N)[SPREAD.argmax()], X[:, 1]]), SPREAD).summary()
    assert np.isnan(lone.p_value["x0"]) and np.isfinite(lone.p_value["x1"])


def test_a_deletion_that_moves_a_coefficient_far_is_followed_to_its_end():
    treated = X[:, :1]
    in_one = np.where(treated[:, 0] == 0, 2 + (GROUPS % 4 == 0), 9 * (GROUPS == 1))
    assert np.isnan(jl.fit(POISSON, treated, in_one, groups=GROUPS).summary().p_value["x0"])
    mostly = in_one + 4 * (ROWS == 12)  # one step would give an error under half as large
    errors = values(jl.fit(POISSON, treated, mostly, groups=GROUPS).summary().standard_error)
    assert_allclose(
        errors, jackknife(peer(sm.families.Poisson(), mostly, rows=treated), GROUPS), 0.01
    )


def test_firth_is_jackknifed_but_never_surer_than_its_profile():
    y = np.where(X[:, 0] == 1, False, GROUPS % 4 == 0)  # the treated have no events
    alone, grouped = (jl.fit(jl.Firth(), X, y, groups=g).summary() for g in (None, GROUPS))
    assert grouped.interval["x0"][0] == alone.interval["x0"][0]
    assert grouped.p_value["x0"] >= alone.p_value["x0"]
    # The events come in whole groups, which the profile alone would miss.
    rows = np.column_stack([GROUPS % 3 == 0, X[:, 1]])
    ours = jl.fit(jl.Firth(), rows, y, groups=GROUPS).summary().standard_error["x0"]
    plain = jackknife(peer(sm.families.Binomial(), 1.0 * y, rows=rows), GROUPS)[1]
    assert_allclose(ours, plain, rtol=0.15)


def test_wrappers_traced_fits_and_sparse_rows_are_jackknifed_too():
    expected = values(jl.fit(GAUSSIAN, X, AMOUNTS, groups=GROUPS).summary().standard_error)
    wrapped = jl.Encoded(jl.WithBasis(GAUSSIAN, basis.Identity()))
    traced = jax.jit(lambda groups: jl.fit(GAUSSIAN, X, AMOUNTS, groups=groups, n_groups=40))
    for fitted in (
        jl.fit(wrapped, X, AMOUNTS, groups=GROUPS),
        traced(jnp.asarray(GROUPS)),
        jl.fit(GAUSSIAN, scipy.sparse.csr_array(X), AMOUNTS, groups=GROUPS),
    ):
        assert_allclose(values(fitted.summary().standard_error), expected, rtol=1e-4)


def test_errors_are_withheld_for_sparse_rows_that_are_too_many_to_make_dense(monkeypatch):
    monkeypatch.setattr(shapes, "SMALL", 0)
    monkeypatch.setattr(_jackknife, "MOST_CELLS", 0)
    rows = scipy.sparse.csr_array(ROWS[:, None] % 8 == np.arange(7), dtype=float)
    summary = jl.fit(GAUSSIAN, rows, AMOUNTS, groups=GROUPS).summary()
    assert summary.standard_error is None
    assert "too large for a jackknife while it is sparse" in summary.notes[-1]


def test_a_penalised_fit_of_groups_has_no_errors():
    assert jl.fit(jl.GLM(), X, AMOUNTS, groups=GROUPS).summary().standard_error is None
    overdispersed = jl.fit(jl.GLM(families.Poisson()), X, SPREAD).summary()
    assert overdispersed.p_value is None and "penalised Hessian's" in header(overdispersed)


def test_no_ratio_is_printed_for_the_intercept_or_a_splines_feature():
    curve = basis.Columns([0]) + basis.Columns([1], basis.Spline(knots=[30, 50, 70]))
    summary = jl.fit(jl.WithBasis(LOGISTIC, curve), X, EVENTS).summary()
    for name, ratio in summary.odds_ratio.items():
        line = next(line for line in repr(summary).splitlines() if line.split()[0] == name)
        assert (f" {ratio:.4g} " in line) == (f">{ratio:.4g}<" in summary._repr_html_())
        assert (f" {ratio:.4g} " in line) == (line.count(" to ") == 2) == (name == "x0")
