"""One fit: its values, and the optimizers that reach them."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression

import jaxlin as jl
from jaxlin.models import logistic
from tests import reference

OPTIMIZERS = {
    "sgd": optax.sgd(0.03),
    "adam": optax.adam(0.05),
    "lbfgs": optax.lbfgs(),
    "newton": jl.optim.newton(),
    "conjugate gradient": jl.optim.conjugate_gradient(),
}


@pytest.mark.parametrize("n_classes", [2, 3])
def test_coefficients_equal_scikit_learns(n_classes):
    X, y = reference.sample(60, 3, n_classes)
    weights = np.linspace(0, 2, 60)
    fitted = jl.fit(jl.Logistic(l2=4), X + 3, y, weights=weights)
    peer = LogisticRegression(solver="newton-cholesky", tol=1e-12).fit(X + 3, y, weights / 4)
    assert_allclose(fitted.linear.coef, peer.coef_.squeeze(), atol=1e-8)
    assert_allclose(fitted.linear.intercept, peer.intercept_.squeeze(), atol=1e-8)
    assert fitted.n_parameters == 4 * (n_classes - 1)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_reference_form_equals_statsmodels_and_converts_back(n_classes):
    X, y = reference.sample(60, 3, n_classes)
    linear = jl.fit(jl.Logistic(l2=0), X, y).linear
    # Its reference is the first class.
    peer = sm.MNLogit((y + 1) % n_classes, sm.add_constant(X)).fit(disp=0, tol=1e-12).params
    against_last = logistic.to_reference(linear)
    assert_allclose(against_last.coef, peer[1:].T, atol=1e-8)
    assert_allclose(against_last.intercept, peer[0], atol=1e-8)
    back = logistic.from_reference(against_last)
    assert_allclose(back.coef, linear.coef, atol=1e-12, strict=True)
    assert_allclose(back.intercept, linear.intercept, atol=1e-12, strict=True)


@pytest.mark.parametrize("scale", [1, 1e-6])
def test_a_saturated_fit_gives_the_observed_shares(scale):
    x = np.array([0, 0, 0, 0, 1, 1, 1, 1]) * scale
    fitted = jl.fit(jl.Logistic(l2=0), x, [0, 0, 0, 1, 0, 1, 1, 1])
    assert_allclose(fitted.proba([0, scale])[:, 1], [0.25, 0.75], atol=1e-9)


def test_without_information_a_held_out_label_is_the_less_likely():
    held = jl.loo(jl.Logistic(), [0] * 6, [0, 0, 0, 1, 1, 1])
    assert_allclose(held.proba[:, 1], [0.6, 0.6, 0.6, 0.4, 0.4, 0.4], atol=1e-6)


def test_a_tie_goes_to_the_first_class_whatever_the_last_digits():
    for y in ([0, 0, 0, 1, 1, 1, 1], [1, 1, 1, 0, 0, 0, 0]):
        assert_array_equal(jl.loo(jl.Logistic(), [0] * 7, y).predictions[3:], 0)


@pytest.mark.parametrize("label", [0, 1])
def test_the_curvature_survives_in_both_tails(label):
    def binary(z):
        return logistic.log_likelihood(jl.Linear(coef=[0.0], intercept=z), [1], [label])[0]

    def softmax(z):
        linear = jl.Linear(coef=np.zeros((3, 1)), intercept=jnp.array([0, z, -jnp.inf]))
        return logistic.log_likelihood(linear, [1], [label])[0]

    for fn in (binary, softmax):
        second = jax.jit(jax.vmap(jax.grad(jax.grad(fn))))(np.array([-45.0, 45.0, 0.0]))
        assert_allclose(second, [-2.862519e-20, -2.862519e-20, -0.25], rtol=1e-6)


def test_the_log_posterior_is_the_stated_formula():
    X, y = reference.sample(9, 2)
    weights, l2, coef = np.arange(9.0), np.array([2, 0.5]), np.array([0.3, -1.0])
    balanced = weights * weights.sum() / (2 * np.bincount(y, weights)[y])
    variance = np.diag(np.cov(X.T, aweights=weights, ddof=0))
    losses = np.logaddexp(0, (1 - 2 * y) * (X @ coef + 0.2))
    model = jl.Logistic(l2=l2, standardize=True, balanced=True)
    value = jl.log_posterior(model, jl.Linear(coef=coef, intercept=0.2), X, y, weights=weights)
    assert_allclose(value, -balanced @ losses - (l2 * variance) @ coef**2 / 2, rtol=1e-12)


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_every_optimizer_reaches_the_same_optimum(name):
    X, y = reference.sample(60, 3, 3)
    own = jl.fit(jl.Logistic(), X, y).params
    found = jl.fit(jl.Logistic(), X, y, optimizer=OPTIMIZERS[name]).params
    assert_allclose(found.coef, own.coef, atol=1e-6)
    assert_allclose(found.intercept, own.intercept, atol=1e-6)


def test_an_optimizer_refits_all_folds_under_the_same_constraints():
    X, y = reference.sample(18, 3)
    X[:, 0] = 2
    X[5, 0] = 3
    settings = {"standardize": True, "intercept": False, "balanced": True}
    held = jl.loo(jl.Logistic(**settings), X, y, optimizer=OPTIMIZERS["lbfgs"])
    expected = reference.refits(reference.logistic(2, **settings), X, y)
    assert_allclose(held.log_proba, expected, atol=1e-5)
    assert np.all(held.error_bound == np.inf)


def test_a_step_size_that_oscillates_is_reported():
    with pytest.warns(jl.FitWarning, match="DIVERGED.*step size"):
        fitted = jl.fit(jl.Logistic(), *reference.sample(60, 3), optimizer=optax.sgd(0.3))
    assert fitted.status == jl.Status.DIVERGED


def test_a_subclass_with_another_prior_is_fitted_under_that_prior():
    @dataclass(frozen=True)
    class Doubled(jl.Logistic):
        def log_prior(self, params, data):
            return 2 * super().log_prior(params, data)

    X, y = reference.sample(18, 3)
    expected = reference.refits(reference.logistic(2, l2=2), X, y)
    assert_allclose(jl.loo(Doubled(), X, y).log_proba, expected, atol=1e-6)


def test_past_the_size_limit_the_hessian_is_never_formed():
    X, y = reference.sample(180, 200, 60)
    fitted = jl.fit(jl.Logistic(), X, y)
    peer = LogisticRegression(solver="newton-cg", tol=1e-12).fit(X, y)
    assert_allclose(fitted.params.coef, peer.coef_, atol=1e-6)


def test_an_outside_optimizer_finds_the_fit_from_any_start():
    X, y = reference.sample(18, 3)
    X[:, 0] = 2
    model = jl.Logistic(standardize=True, intercept=False)
    start = jl.Linear(coef=np.ones(3), intercept=1.0)
    found = jl.optim.minimize(lambda params: -jl.log_posterior(model, params, X, y), start).params
    expected = reference.logistic(2, standardize=True, intercept=False)(X, y, np.ones(18), X)
    assert_allclose(model.log_proba(found, X), expected, atol=1e-8)


@pytest.mark.parametrize("n_classes, coef", [(2, [0.0]), (3, [[0.0]] * 3)])
def test_a_batch_that_lacks_a_class_keeps_it_in_the_log_posterior(n_classes, coef):
    params = jl.Linear(coef=coef, intercept=0.0)
    value = jl.log_posterior(jl.Logistic(), params, [1, 2], [1, 1], n_classes=n_classes)
    assert_allclose(value, -2 * np.log(n_classes))


def test_a_subclass_whose_prior_is_not_centred_keeps_its_optimum():
    @dataclass(frozen=True)
    class Shifted(jl.Logistic):
        def log_prior(self, params, data):
            return -jnp.sum((params.coef - 1) ** 2) / 2

    X, y = reference.sample(60, 3, 3)
    centred = jl.fit(jl.Logistic(), X, y).params.coef
    assert_allclose(jl.fit(Shifted(), X, y).params.coef, centred + 1, atol=1e-8)
