"""The plain path, on models that a user wrote."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import multivariate_normal, norm

import jaxlin as jl
from tests import reference, transforms
from tests.user_models import Normal, PoissonRegression, Probit, Softmax


def test_probit_equals_statsmodels_in_any_units():
    X, y = reference.sample(60, 3)
    peer = sm.Probit(y, sm.add_constant(X)).fit(disp=0, tol=1e-12).params
    for units in (np.ones(3), np.array([1e-6, 1, 1e6])):
        fitted = jl.fit(Probit(l2=0), X * units, y)
        assert_allclose(fitted.linear.coef * units, peer[1:], atol=1e-8)
    assert fitted.n_parameters == 4


def test_tiny_weights_do_not_pass_for_convergence():
    X, y = reference.sample(60, 3)
    light = jl.fit(Probit(l2=0), X, y, weights=np.full(60, 1e-16))
    assert_allclose(light.params.coef, jl.fit(Probit(l2=0), X, y).params.coef, atol=1e-8)


@pytest.mark.parametrize("x64, optimizer", [(True, None), (False, None), (True, optax.lbfgs())])
def test_separation_is_seen_from_outside_the_model_in_any_coding(x64, optimizer):
    X, y = reference.sample(60, 3)
    trait = y * (np.arange(60) < 30)
    for column in (y + X[:, 0] / 10, trait, 1 - trait, 5 + trait):
        rows = transforms.in_jax(np.column_stack([column, X[:, 1:]]))
        for tol in (None, 1e-8 if x64 else 1e-4):
            with jax.enable_x64(x64), pytest.warns(jl.FitWarning, match="SEPARATED|MAX_STEPS"):
                fitted = jl.fit(Probit(l2=0), rows, y, optimizer=optimizer, tol=tol)
            assert fitted.status == jl.Status.SEPARATED or tol is not None


def test_a_models_own_fit_gives_nan_in_place_of_a_status():
    x, y = np.array([[-2.0], [-1], [1], [2]]), np.array([0, 0, 1, 1])
    fit = jax.jit(lambda l2, y: Probit(l2).fit(jl.Data(X=x, y=y, n_classes=2)).coef[0])
    assert fit(1.0, y) > 0 and np.isnan(fit(0.0, y)) and np.isnan(fit(1.0, y + 1))


@pytest.mark.parametrize("verb", [jl.fit, jl.loo])
def test_a_model_of_two_classes_refuses_three(verb):
    with pytest.raises(ValueError, match="one column per class"):
        verb(Probit(), *reference.sample(18, 3, 3))


def test_a_flat_direction_that_no_prediction_needs_is_no_fault():
    X, y = reference.sample(18, 3, 3)
    expected = reference.refits(reference.logistic(3), X, y)
    assert_allclose(jl.loo(Softmax(), X, y).log_proba, expected, atol=1e-6)


def test_a_class_that_the_fold_lacks_gets_probability_zero():
    X, y = reference.sample(18, 3)
    y[0] = 2
    with pytest.warns(jl.FitWarning, match="MISSING_CLASS in 1 of 18"):
        held = jl.loo(Softmax(), X, y)
    assert_allclose(held.log_proba, reference.refits(reference.logistic(3), X, y), atol=1e-5)


def test_a_parameter_that_only_the_held_out_row_determines_does_not_leak():
    X, counts = np.eye(2)[[0, 0, 0, 1]], np.array([2, 3, 7, 40])
    with pytest.warns(jl.FitWarning, match=r"SINGULAR in 1 of 4 rows \(3\)"):
        held = jl.loo(PoissonRegression(), X, counts, keep_params=True)
    assert_allclose(np.exp(held.params[:3, 0]), [5, 4.5, 2.5])
    assert held.params[3, 1] == 1


def test_an_optimizer_reaches_a_models_own_rule():
    X, _ = reference.sample(18, 3)
    assert_allclose(jl.fit(Normal(), X, optimizer=optax.sgd(0.05)).params, X.mean(0), atol=1e-6)


def test_a_density_model_has_no_classes():
    held = jl.loo(Normal(), reference.sample(18, 3)[0])
    assert held.classes is None
    with pytest.raises(TypeError, match="no log_proba"):
        _ = held.error


def test_a_model_is_compiled_once_for_all_values(compiled):
    X, _ = reference.sample(18, 3)
    with jl.compilation("always"):
        first = jl.loo(Normal(1), X).log_loss
        compiled.clear()
        losses = [first, *(jl.loo(Normal(scale), X).log_loss for scale in (2.0, 5))]
    assert not compiled
    assert_array_equal(np.argsort(np.array(losses)), [0, 1, 2])


@dataclass(frozen=True)
class RandomIntercepts(jl.Model):
    """The marginal likelihood of y = mean + a group's effect + noise, shared among the rows."""

    weighted: bool = jl.static(True)

    def init(self, data):
        return jnp.zeros(())

    def log_likelihood(self, mean, data):
        weights = data.weights if self.weighted else jnp.ones(len(data.y))
        size, first, second = (
            jax.ops.segment_sum(weights * (data.y - mean) ** power, data.groups, data.n_groups)
            for power in range(3)
        )
        twice = second - first**2 / (1 + size) + jnp.log1p(size) + size * jnp.log(2 * jnp.pi)
        return -(twice / 2 / jnp.maximum(size, 1))[data.groups]


@pytest.mark.parametrize("wrap", [lambda model: model, jl.Encoded], ids=["OwnNewton", "wrapped"])
def test_a_score_that_vanishes_with_the_rows_weight_is_flagged_and_the_remedy_works(wrap):
    rng, groups = np.random.default_rng(0), np.arange(200) // 10
    y = rng.normal(size=20)[groups] + rng.normal(size=200)
    with pytest.warns(jl.FitWarning, match="INVALID_INPUT in 200 of 200.*unweighted sums"):
        assert np.isnan(jl.loo(wrap(RandomIntercepts()), y, y, groups=groups).log_loss)
    expected = [
        multivariate_normal(np.full(10, y[groups != g].mean()), np.eye(10) + 1).logpdf(
            y[groups == g]
        )
        for g in range(20)
    ]
    held = jl.loo(wrap(RandomIntercepts(weighted=False)), y, y, groups=groups)
    assert_allclose(held.log_loss, -np.mean(expected) / 10)


def test_a_likelihood_may_take_a_statistic_with_the_folds_weights():
    class Scaled(Normal):
        def log_likelihood(self, params, data):
            sd = jnp.average((data.X[:, 0] - params[0]) ** 2, weights=data.weights) ** 0.5
            return jax.scipy.stats.norm.logpdf(data.X[:, 0], params[0], sd)

    x = reference.sample(18, 3)[0][:, 0]
    others = [np.delete(x, row) for row in range(18)]
    expected = norm.logpdf(x, np.mean(others, axis=1), np.std(others, axis=1))
    assert_allclose(jl.loo(Scaled(), x).log_score, expected)


def test_a_summed_log_likelihood_is_refused():
    @dataclass(frozen=True)
    class Summed(Probit):
        def log_likelihood(self, params, data):
            return super().log_likelihood(params, data).sum()

    with pytest.raises(ValueError, match="one value per row"):
        jl.fit(Summed(), [1, 2, 3], [0, 1, 0])


def test_a_text_field_must_be_static():
    with pytest.raises(TypeError, match=r"model.scale.*jl.static"):
        jl.fit(Normal(scale="wide"), [1, 2, 3])


def test_many_blocks_give_each_row_its_own_fold_and_keep_memory_small():
    n = 4000
    X, _ = reference.sample(n, 1)
    means = (X.sum() - X) / (n - 1)
    assert_allclose(jl.loo(Normal(), X, keep_params=True).params, means, atol=1e-14)
    gradient = jax.jit(jax.grad(lambda X: jl.loo(Normal(), X).log_loss)).lower(X).compile()
    assert gradient.memory_analysis().temp_size_in_bytes < 8 * n**2 / 10
    assert_allclose(gradient(jnp.asarray(X)), (X - means) / (n - 1), atol=1e-14)


def test_kept_params_and_the_loss_each_have_gradients_without_the_other():
    X, _ = reference.sample(150, 1)
    slopes = jax.grad(lambda X: jl.loo(Normal(), X, keep_params=True).params[0, 0])(X)
    assert_allclose(slopes[:, 0], (np.arange(150) > 0) / 149)
    slopes = jax.grad(lambda X: jl.loo(Normal(), X, keep_params=True).log_loss)(X)
    assert_allclose(slopes, (X - (X.sum() - X) / 149) / 149, atol=1e-14)


def test_an_override_counts_whatever_module_it_claims_to_be_from():
    @dataclass(frozen=True)
    class Even(jl.Logistic):
        def fit(self, data):
            return self.init(data)

        fit.__module__ = "jaxlin.models.mine"

    assert_allclose(jl.loo(Even(), *reference.sample(18, 3)).proba, 0.5)
