from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import jaxlin as jl
from jaxlin.evaluation._choice import _tune
from tests import reference, user_models
from tests import reference_generative as exact
from tests import reference_study as study

X, Y = reference.sample(24, 6, seed=2)


def least(predict_at, X, y, bounds):
    def loss(value):
        return study.loss("log_loss", reference.refits(predict_at(value), X, y), y)

    return optimize.minimize_scalar(loss, bounds=bounds, options={"xatol": 1e-4})


@pytest.mark.parametrize("unit", [1, 1e5, 1e-5])
def test_a_penalty_is_found_whatever_the_columns_units(unit):
    best = least(lambda log: reference.logistic(2, np.exp(log)), X, Y, (-3, 5))
    found = jl.tune(jl.Logistic(), X * unit, Y, over="l2")
    assert found.status == 0 and "optimistic" in repr(found)
    assert_allclose(found.log_loss, best.fun, atol=2e-6)
    assert_allclose(found.model.l2, np.exp(best.x) * unit**2, rtol=1e-2)
    assert np.all(np.diff(found.trace.values) < 0) and found.trace.values[-1] == found.log_loss


def test_each_feature_gets_its_own_penalty():
    rng = np.random.default_rng(0)
    rows = np.column_stack([Y + rng.normal(size=24), rng.normal(size=(24, 2))])
    found = jl.tune(jl.Logistic(l2=np.ones(3)), rows, Y, over=["l2"])
    refits = reference.refits(reference.logistic(2, found.model.l2), rows, Y)
    assert_allclose(found.log_loss, study.loss("log_loss", refits, Y), atol=1e-6)
    assert found.log_loss < found.trace.values[0] - 0.01
    assert found.model.l2[0] < found.model.l2[1:].max() / 100
    with pytest.warns(jl.FitWarning, match="MAX_STEPS"):
        assert jl.tune(jl.Logistic(l2=np.ones(3)), rows, Y, over="l2", steps=1).status == 1


def test_shrinkage_starts_from_its_limit_and_stays_in_its_range():
    rows = X @ np.linalg.cholesky(0.9 + 0.1 * np.eye(6)).T
    best = least(lambda value: exact.classifier(2, exact.lda(value)), rows, Y, (0, 1))
    found = jl.tune(jl.LDA(), rows, Y, over="shrinkage")
    assert 0.01 < best.x < 0.99
    assert_allclose([found.model.shrinkage, found.log_loss], [best.x, best.fun], atol=2e-3)


@dataclass(frozen=True)
class TwoValleys(jl.Model):
    """Its loss has a shallow minimum at 1, where it starts, and a deeper one at 1000."""

    value: float = 1.0

    def fit(self, data):
        return jnp.zeros(())

    def log_likelihood(self, params, data):
        x = jnp.log10(self.value)
        return jnp.full(len(data.X), jnp.exp(-4 * x**2) + 2 * jnp.exp(-4 * (x - 3.2) ** 2))


def test_the_scan_leaves_a_local_minimum_and_limits_are_kept():
    assert_allclose(jl.tune(TwoValleys(), X, over="value").model.value, 10**3.2, rtol=1e-3)
    assert_allclose(jl.tune(TwoValleys(), X, over={"value": (2, 9)}).model.value, 2, rtol=1e-4)


def test_a_users_scale_reaches_the_value_worked_out_on_paper():
    found = jl.tune(user_models.Normal(), X, over="scale")
    assert_allclose(found.model.scale, 24 / 23 * X.var(axis=0).mean() ** 0.5, rtol=1e-4)


def test_a_width_and_a_smoothing_are_tuned_together():
    model = jl.WithBasis(jl.GaussianNB(), jl.basis.RBF(centers=X[:4], width=1.0))
    # The best width is vast. Its features differ only in their last digits, as do two `exp`s.
    with jl.compilation("never"):
        found = jl.tune(model, X, Y, over=["basis.width", "model.var_smoothing"])
        assert_allclose(found.log_loss, jl.loo(found.model, X, Y).log_loss, atol=1e-9)
    for width in (0.5, 1, 2, 4, 8):
        for smoothing in (1e-3, 0.1, 10):
            basis = jl.basis.RBF(centers=X[:4], width=width)
            rival = jl.WithBasis(jl.GaussianNB(var_smoothing=smoothing), basis)
            assert found.log_loss <= jl.loo(rival, X, Y).log_loss + 1e-6


@pytest.mark.parametrize(
    ("model", "over", "message"),
    [
        (jl.Logistic(), "alpha", "no field 'alpha'"),
        (jl.Logistic(), [], "at least one field"),
        (jl.Logistic(), "standardize", "no gradient"),
        (jl.Logistic(), {"l2": (3, 1)}, "limits"),
        (jl.LDA(), {"shrinkage": (2, 3)}, "from 0 to 1"),
        (jl.LDA(class_prior=[0.5, 0.5]), "class_prior", "range of class_prior"),
        (jl.Tuned(jl.LDA(), {"shrinkage": [1]}), "model.class_alpha", "within Tuned"),
        (jl.OneVsRest(jl.LDA()), "model.shrinkage", "labels only"),
    ],
)
def test_what_cannot_be_tuned_is_refused(model, over, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jl.tune(model, X, Y, over=over)


def test_penalties_per_feature_are_found_whatever_each_columns_unit():
    rows = np.random.default_rng(2).normal(size=(24, 3)) + np.outer(Y, [1.3, 0.8, 0.5])
    plain = jl.tune(jl.Logistic(l2=np.ones(3)), rows, Y, over="l2")
    for units in ([1e-3, 1, 1e3], [0.01, 1, 100], [1, 1e4, 1]):
        found = jl.tune(jl.Logistic(l2=np.ones(3)), rows * units, Y, over="l2")
        assert_allclose(found.log_loss, plain.log_loss, atol=1e-4)


def test_a_scan_stays_out_of_settings_where_fits_fail(monkeypatch):
    @dataclass(frozen=True)
    class Fragile(jl.Model):
        l2: float = 1.0

        def init(self, data):
            return 0.0

        def log_likelihood(self, params, data):
            return -((data.y - params) ** 2) + 0 * jnp.sqrt(self.l2 - 0.05)

        def log_prior(self, params, data):
            return -self.l2 * params**2

    tried, evaluate = [], _tune._evaluate

    def watch(place, max_steps, job):
        tried.append((np.exp(place[0]), int(max_steps)))
        return evaluate(place, max_steps, job)

    monkeypatch.setattr(_tune, "_evaluate", watch)
    y = 2 + 3 * np.random.default_rng(2).normal(size=12) + reference.sample(120, 2)[0][:12, 0]
    best = jl.tune(Fragile(), X[:12], y, over="l2").model.l2
    assert_allclose(min(tried), (0.01, _tune.SCAN_STEPS))
    assert tried[-1][1] == 200
    others = y.sum() - y  # a fold predicts their sum over 11 + l2
    assert_allclose(best, others @ others / (others @ y) - 11, rtol=1e-3)
