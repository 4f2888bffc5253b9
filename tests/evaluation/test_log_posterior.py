"""What users of JAX need: a density for samplers, and formulas of a single row."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.flatten_util import ravel_pytree
from numpy.testing import assert_allclose
from scipy.special import expit

import jaxlin as jl
from jaxlin.models import logistic, naive_bayes
from tests import reference, transforms, user_models

X, Y = reference.sample(18, 3)
COUNTS, THREE = np.round(np.abs(X)), np.arange(18) % 3
LOWER = np.tril_indices(3)


def test_the_jacobian_gives_the_posterior_mean_of_a_rate():
    model, logs = jl.Poisson(prior=jl.Gamma(shape=1, rate=1)), np.linspace(-12, 4, 400)
    start = model.init(jl.Data(X=[0.0]))

    def density(log_rate, jacobian):
        params = replace(start, log_rate=log_rate)
        return jnp.exp(jl.log_posterior(model, params, [0, 1, 0, 2], jacobian=jacobian))

    for jacobian, mean in ((True, 0.8), (False, 0.6)):
        weights = transforms.jit(jax.vmap(lambda at, j=jacobian: density(at, j)))(logs)
        assert_allclose(np.average(np.exp(logs), weights=weights), mean)


def classes(params):
    return params.class_prior[:-1]


# For each model, the free quantities that its prior is a density of.
NATURAL = [
    (jl.Logistic(), lambda p: p),
    (user_models.Probit(), lambda p: p),
    (jl.Gaussian(), lambda p: (p.mean, p.cov[LOWER])),
    (jl.Gaussian(cov=1), lambda p: p.mean),
    (jl.QDA(), lambda p: (classes(p), p.mean, p.cov[:, *LOWER])),
    (jl.WithBasis(jl.LDA(class_prior=[0.5, 0.5]), jnp.sin), lambda p: (p.mean, p.cov[LOWER])),
    (jl.GaussianNB(tie_classes=True), lambda p: (classes(p), p.mean, p.variance[0])),
    (jl.MultinomialNB(), lambda p: (classes(p), p.probability[:, :-1])),
    (jl.PoissonNB(), lambda p: (classes(p), p.log_rate)),
    (
        jl.MixedNB(parts=[(jl.BernoulliNB(), 0), (jl.CategoricalNB(n_categories=4), 1)]),
        lambda p: (classes(p), p.parts[0].probability, p.parts[1].probability[0][:, :-1]),
    ),
]


@pytest.mark.parametrize(("model", "natural"), NATURAL, ids=[type(m).__name__ for m, _ in NATURAL])
def test_the_jacobian_is_the_volume_that_differences_measure(model, natural):
    """Up to a constant. A softmax has a direction that changes nothing, and has no volume."""
    y = None if isinstance(model, jl.Gaussian) else Y
    start, unravel = ravel_pytree(model.init(jl.Data(X=COUNTS, y=Y, n_classes=2)))

    @transforms.jit
    def measure(point):
        slopes = jax.jacfwd(lambda at: ravel_pytree(natural(unravel(at)))[0])(point)
        with_it, without = (
            jl.log_posterior(model, unravel(point), COUNTS, y, jacobian=j) for j in (True, False)
        )
        return with_it - without, slopes

    gaps = []
    for point in np.random.default_rng(0).normal(size=(3, len(start))) / 2:
        added, slopes = map(np.asarray, measure(point))
        gaps.append(added - np.linalg.slogdet(slopes @ slopes.T)[1] / 2)
    assert np.ptp(gaps) < 1e-8


@pytest.mark.parametrize(
    "wrap",
    [
        jl.OneVsRest,
        jl.Encoded,
        lambda m: jl.SelectFeatures(m, 3),
        lambda m: jl.Tuned(m, {"alpha": [1]}),
    ],
)
def test_a_wrapper_has_the_jacobian_of_the_fits_within(wrap):
    def added(model):
        params = jl.fit(model, COUNTS, Y).params
        return np.subtract(
            *(jl.log_posterior(model, params, COUNTS, Y, jacobian=j) for j in (True, False))
        )

    fits = 2 if wrap is jl.OneVsRest else 1
    assert_allclose(added(wrap(jl.BernoulliNB())), fits * added(jl.BernoulliNB()))


def test_vmap_of_grad_gives_each_rows_gradient():
    linear = jl.Linear(coef=np.array([0.5, -1.0, 2.0]), intercept=0.3)
    each = jax.vmap(jax.grad(logistic.log_likelihood), (None, 0, 0))
    residuals = Y - expit(X @ linear.coef + 0.3)
    assert_allclose(transforms.jit(each)(linear, X, Y).coef, residuals[:, None] * X)
    assert_allclose(np.exp(logistic.log_likelihood(linear, X[0], Y[0])), 1 - abs(residuals[0]))


def test_a_formula_takes_a_single_row_under_vmap():
    softmax, bayes = (jl.fit(model, X, THREE) for model in (jl.Logistic(), jl.GaussianNB()))
    line, one_column = softmax.linear.boundary(0, 1), jl.Linear(coef=[2.0], intercept=1.0)
    for formula, rows in [
        *(
            (fn, X)
            for fn in (softmax.linear.scores, softmax.linear.predict, bayes.quadratic.scores)
        ),
        *((fn, X) for fn in (line.signed_distance, line.project, softmax.proba, bayes.predict)),
        (lambda X: softmax.model.log_proba(softmax.params, X), X),
        (lambda X: bayes.model.log_proba(bayes.params, X=X), X),
        (lambda X: naive_bayes.log_joint(bayes.model, bayes.params, X), X),
        (one_column.scores, X[:, 0]),
    ]:
        found, expected = transforms.jit(jax.vmap(formula))(rows), formula(rows)
        assert found.shape == expected.shape
        assert_allclose(found, expected)


@pytest.mark.parametrize("transform", [jax.jit, jax.grad, jax.vmap])
def test_compare_optimizers_says_that_it_needs_concrete_input(transform):
    def by_rate(rate):
        return jl.compare_optimizers(jl.Logistic(), X, Y, optimizers={"a": optax.sgd(rate)})

    def by_labels(scale):
        return jl.compare_optimizers(jl.Logistic(), X, scale * Y, optimizers={"a": optax.sgd(1)})

    for race in (by_rate, by_labels):
        with pytest.raises(TypeError, match="compare_optimizers needs concrete"):
            transform(race)(np.ones(2) if transform is jax.vmap else 1.0)


@pytest.mark.parametrize(
    "optimizer", [optax.lookahead(optax.sgd(0.1), 2, 0.5), optax.contrib.sophia(0.1)]
)
def test_an_optimizer_that_cannot_step_is_refused_at_the_start(optimizer, compiled):
    both = {"fine": optax.sgd(0.1), "other": optimizer}
    for call in (
        lambda: jl.fit(jl.Logistic(), X, Y, optimizer=optimizer),
        lambda: jl.optim.minimize(jnp.square, 1.0, optimizer),
        lambda: jl.compare_optimizers(jl.Logistic(), X, Y, optimizers=both),
    ):
        with pytest.raises(TypeError, match=r"cannot step.*choose another"):
            call()
    assert not any("advance" in name for name in compiled)
