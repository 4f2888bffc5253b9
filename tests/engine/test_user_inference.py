"""`summary` and `influence` of users' own models, beside statsmodels and refits."""

import pickle
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import statsmodels.api as sm
from jax.scipy.stats import norm
from numpy.testing import assert_allclose

import jaxlin as jl
from tests import reference, user_models

X, LABELS = reference.sample(120, 2)
A, GROUPS = sm.add_constant(X), np.arange(120) // 4
Y = 1 + X[:, 0] + 3 * np.random.default_rng(2).normal(size=120)
PROBIT = user_models.Probit(l2=0.0)


@dataclass(frozen=True)
class Line(jl.Model):
    """Least squares. It is a likelihood only if the noise has variance 1."""

    def init(self, data):
        return {"line": {"b": 0.0, "w": jnp.zeros(data.X.shape[1])}}

    def log_likelihood(self, params, data):
        return -((data.y - params["line"]["b"] - data.X @ params["line"]["w"]) ** 2) / 2


@dataclass(frozen=True)
class Scaled(jl.Model):
    def init(self, data):
        return {"beta": jnp.zeros(3), "log_sd": 1.0}

    def log_likelihood(self, params, data):
        mean = params["beta"][0] + data.X @ params["beta"][1:]
        return norm.logpdf(data.y, mean, jnp.exp(params["log_sd"]))


def numbers(by_name):
    return np.array(list(by_name.values()))


def changes(fit, units):
    return np.array([fit(units == units) - fit(units != unit) for unit in np.unique(units)])


def jackknife(fit, units):
    moved = changes(fit, units)
    return np.sqrt((1 - 1 / len(moved)) * np.sum(moved**2, axis=0))


def least_squares(kept, weights=np.ones(120)):  # noqa: B008
    return sm.WLS(Y[kept], A[kept], weights[kept]).fit().params


def test_a_probit_has_the_errors_and_p_values_of_statsmodels():
    fitted = pickle.loads(pickle.dumps(jl.fit(PROBIT, X, LABELS)))
    summary, theirs = fitted.summary(), sm.Probit(LABELS, A[:, [1, 2, 0]]).fit(disp=0)
    assert list(summary.coef) == ["coef[0]", "coef[1]", "intercept"]
    assert_allclose(numbers(summary.standard_error), theirs.bse, rtol=1e-6)
    assert_allclose(numbers(summary.p_value), theirs.pvalues, rtol=1e-5)
    assert_allclose(numbers(summary.interval), theirs.conf_int(), rtol=1e-5)
    assert "Wald's" in repr(summary) and summary.odds_ratio is None


def test_a_scale_that_is_fitted_has_its_textbook_error():
    summary = jl.fit(Scaled(), X, Y).summary()
    assert_allclose(summary.standard_error["log_sd"], (2 * 120) ** -0.5, rtol=1e-6)
    expected = sm.OLS(Y, A).fit().bse * np.sqrt(117 / 120)
    assert_allclose(numbers(summary.standard_error)[:3], expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("options", "reason"),
    [({}, "reject"), ({"groups": GROUPS}, "30 groups"), ({"weights": 1 + GROUPS % 3}, "weights")],
)
def test_where_walds_errors_do_not_hold_it_is_the_jackknife_of_refits(options, reason):
    summary = jl.fit(Line(), X, Y, **options).summary()
    assert list(summary.coef) == ["line.b", "line.w[0]", "line.w[1]"]
    weights, units = options.get("weights", np.ones(120)), options.get("groups", np.arange(120))
    expected = jackknife(lambda kept: least_squares(kept, weights), units)
    assert_allclose(numbers(summary.standard_error), expected, rtol=1e-6)
    assert reason in repr(summary) and summary.degrees_of_freedom


def test_noise_that_grows_with_a_column_is_seen_in_that_coefficients_gradients():
    noisy = X[:, 0] * np.random.default_rng(3).normal(size=120)
    assert jl.fit(Scaled(), X, noisy).summary().degrees_of_freedom


def test_one_step_is_near_the_refits_of_a_curved_likelihood():
    def probit(kept):
        return sm.Probit(LABELS[kept], A[kept][:, [1, 2, 0]]).fit(disp=0).params

    summary = jl.fit(PROBIT, X, LABELS, groups=GROUPS).summary()
    assert_allclose(numbers(summary.standard_error), jackknife(probit, GROUPS), rtol=0.05)


@pytest.mark.parametrize(("treated", "why"), [(1, "once a certain group"), (2, "under 3 groups")])
def test_an_effect_of_too_few_groups_is_withheld(treated, why):
    rows = np.column_stack([X[:, 0], treated > GROUPS])
    summary = jl.fit(Line(), rows, Y, groups=GROUPS).summary()
    assert np.isnan(numbers(summary.p_value)).tolist() == [False, False, True]
    assert why in " ".join(summary.notes)


def test_params_in_a_flat_direction_are_withheld():
    summary = jl.fit(Scaled(), X[:, [0, 0]], Y).summary()
    assert np.isnan(numbers(summary.standard_error)).tolist() == [False, True, True, False]
    assert "beta[1], beta[2]: the rows do not determine it" in " ".join(summary.notes)


def test_a_prior_leaves_errors_but_no_p_values():
    summary = jl.fit(user_models.Probit(l2=1e6), X, LABELS).summary()
    assert summary.p_value is None and summary.interval is None
    assert_allclose(summary.standard_error["coef[0]"], 1e-3, rtol=1e-3)


def test_a_fit_of_ones_own_has_errors_only_at_the_maximum():
    @dataclass(frozen=True)
    class Shrunk(user_models.Normal):
        def fit(self, data):
            return super().fit(data) / 2

    @dataclass(frozen=True)
    class Rough(user_models.Normal):
        def log_likelihood(self, params, data):
            shape = jax.ShapeDtypeStruct(params.shape, params.dtype)
            return data.X @ jax.pure_callback(np.negative, shape, params)

    rows = np.random.default_rng(0).normal(5, 1, (120, 2))
    errors = jl.fit(user_models.Normal(), rows).summary().standard_error
    assert errors == pytest.approx({"params[0]": 120**-0.5, "params[1]": 120**-0.5})
    for model, why in (Shrunk(), "do not maximise"), (Rough(), "log-likelihood has none"):
        summary = jl.fit(model, rows).summary()
        assert summary.standard_error is None and why in " ".join(summary.notes)


def test_the_errors_of_a_fit_of_ones_own_follow_what_the_likelihood_closes_over():
    noise = {"sd": 1.0}

    @dataclass(frozen=True)
    class Known(user_models.Normal):
        def log_likelihood(self, params, data):
            return norm.logpdf(data.X, params[None], noise["sd"]).sum(axis=1)

        def log_prior(self, params, data):
            return -1e-9 * params @ params

    for noise["sd"] in 1.0, 2.0:
        errors = jl.fit(Known(), X).summary().standard_error
        assert_allclose(numbers(errors), noise["sd"] / 120**0.5)


def test_a_model_without_params_has_no_summary():
    @dataclass(frozen=True)
    class Standard(jl.Model):
        def fit(self, data):
            return {}

        def log_likelihood(self, params, data):
            return norm.logpdf(data.X).sum(axis=1)

    with pytest.raises(TypeError, match="has no params"):
        jl.fit(Standard(), X).summary()


def test_influence_takes_any_pytree():
    found, moved = jl.influence(Line(), X, Y, groups=GROUPS), changes(least_squares, GROUPS)
    assert found.features == ("line.b", "line.w[0]", "line.w[1]")
    assert_allclose(found.coef_change, moved, atol=1e-9)
    assert_allclose(found.dfbetas, moved / np.sqrt(np.diag(np.linalg.inv(A.T @ A))), atol=1e-8)
    assert_allclose(found.cooks_distance, np.sum((moved @ A.T) ** 2, axis=1) / 3, atol=1e-8)


def test_influence_of_a_users_softmax_is_that_of_logistic():
    rows, labels = reference.sample(24, 2, 3)
    ours, known = (jl.influence(m, rows, labels) for m in (user_models.Softmax(), jl.Logistic()))
    assert_allclose(ours.coef_change, known.coef_change, atol=1e-7)
    assert_allclose(ours.cooks_distance * 8, known.cooks_distance * 6, atol=1e-6)  # free params


@pytest.mark.parametrize("leaf", ["relu", jnp.tanh])
def test_a_leaf_that_is_no_array_is_named(leaf):
    @dataclass(frozen=True)
    class Layer(Line):
        def init(self, data):
            return super().init(data) | {"activation": leaf}

    with pytest.raises(TypeError, match=r"Layer.init gave .* at \['activation'\].*jl.static"):
        jl.fit(Layer(), X, Y)
