"""What holds for every model with a closed form."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from scipy import special

import jaxlin as jl
from tests import reference, transforms

X, Y = reference.sample(18, 3, 3)
COUNTS = np.clip(np.round(X + 0.7), 0, 3)
WEIGHTS = np.random.default_rng(1).uniform(0.2, 3, 18)
MIXED = jl.MixedNB(parts=[(jl.GaussianNB(tie_classes=True), [2]), (jl.PoissonNB(), [0, 1])])
LBFGS = optax.lbfgs()
FAMILIES = {
    "poisson": (jl.Poisson(), COUNTS[:, :1], None),
    "poisson-map": (jl.Poisson(prior=jl.Gamma(shape=3, rate=2)), COUNTS[:, :1], None),
    "gaussian": (jl.Gaussian(), X, None),
    "gaussian-map": (jl.Gaussian(mean_prior=jl.Normal(mean=[1, 2, 3], cov=0.1), cov=2), X, None),
    "gaussian-nb": (jl.GaussianNB(var_smoothing=0.1, class_alpha=2), X, Y),
    "tied-features": (jl.GaussianNB(tie_features=True, var_smoothing=0.1), X, Y),
    "multinomial": (jl.MultinomialNB(alpha=0.5, class_prior=[0.2, 0.3, 0.5]), COUNTS, Y),
    "bernoulli": (jl.BernoulliNB(), COUNTS, Y),
    "categorical": (jl.CategoricalNB(n_categories=4), COUNTS, Y),
    "mixed": (MIXED, COUNTS, Y),
    "qda": (jl.QDA(), X, Y),
    "fisher-lda": (jl.Fisher(), X, Y % 2),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_optax_arrives_at_the_closed_form(family):
    model, X, y = FAMILIES[family]
    data = jl.Data(X=X, y=y, weights=WEIGHTS, n_classes=None if y is None else int(y.max()) + 1)
    optimizer = optax.adam(optax.exponential_decay(0.1, 1000, 0.1))

    def step(carry, _):
        gradient = jax.grad(lambda at: -jl.log_posterior(model, at, X, y, weights=WEIGHTS))(
            carry[0]
        )
        updates, state = optimizer.update(gradient, carry[1])
        return (optax.apply_updates(carry[0], updates), state), None

    @transforms.jit
    def at_start_end_and_closed_form():
        start = model.init(data)
        (end, _), _ = jax.lax.scan(step, (start, optimizer.init(start)), length=4000)
        return [model.log_likelihood(params, data) for params in (start, end, model.fit(data))]

    start, end, closed = at_start_end_and_closed_form()
    assert np.abs(start - closed).max() > 0.01
    assert_allclose(end, closed, rtol=0, atol=1e-5)


def test_an_optimizer_leaves_alone_what_has_no_finite_optimum():
    """The first fold lacks a class, and a column is constant in it."""
    y, model = np.append(2, Y[1:] % 2), jl.GaussianNB()
    rows = np.column_stack([X[:, :2], np.zeros(18)])
    with pytest.warns(jl.FitWarning, match="^MISSING_CLASS"):
        fits = [jl.fit(model, rows, y, weights=y < 2, optimizer=way) for way in (None, LBFGS)]
    assert not np.array_equal(fits[0].params.mean, fits[1].params.mean)
    assert_allclose(fits[1].log_proba(rows + 1), fits[0].log_proba(rows + 1), atol=1e-5)


@pytest.mark.parametrize(
    "model",
    [jl.LDA(shrinkage=0.1), jl.OneVsRest(jl.QDA(shrinkage=0.1)), jl.Fisher(threshold="midpoint")],
)
def test_an_estimate_that_is_no_maximum_refuses_an_optimizer(model):
    for verb in (jl.fit, jl.loo):
        with pytest.raises(ValueError, match="not the maximum"):
            verb(model, X, Y % 2, optimizer=LBFGS)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    ("model", "rows"),
    [
        (jl.GaussianNB(tie_classes=True), X + 100),
        (jl.MultinomialNB(), COUNTS),
        (jl.BernoulliNB(), np.sign(COUNTS)),
        (MIXED, COUNTS),
        (jl.LDA(shrinkage=0.1, class_alpha=3), X + 100),
    ],
    ids=["tied", "multinomial", "bernoulli", "mixed-poisson", "lda"],
)
def test_the_posterior_is_logistic_in_the_linear_form(model, rows, n_classes):
    fitted = jl.fit(model, rows, Y % n_classes)
    scores = rows @ np.asarray(fitted.linear.coef).T + np.asarray(fitted.linear.intercept)
    scores = np.column_stack([np.zeros(18), scores]) if n_classes == 2 else scores
    assert_allclose(special.log_softmax(scores, axis=1), fitted.log_proba(rows), atol=1e-10)
    with pytest.raises(TypeError, match="no quadratic form"):
        _ = fitted.quadratic


@pytest.mark.parametrize(
    "model",
    [
        jl.GaussianNB(),
        jl.QDA(),
        jl.MixedNB(parts=[(jl.GaussianNB(), 1), (jl.MultinomialNB(), [0, 2])]),
    ],
    ids=["naive", "qda", "mixed"],
)
def test_separate_variances_give_a_quadratic_form(model):
    rows = np.abs(X)
    fitted = jl.fit(model, rows, Y)
    square, coef, intercept = map(np.asarray, jax.tree.leaves(fitted.quadratic))
    square = square if square.ndim == 3 else square[:, None] * np.eye(3)
    scores = np.einsum("ni,kij,nj->nk", rows, square, rows) + rows @ coef.T + intercept
    assert_allclose(fitted.quadratic.scores(rows), scores)
    assert_allclose(special.log_softmax(scores, axis=1), fitted.log_proba(rows), atol=1e-10)
    with pytest.raises(TypeError, match="boundary is quadratic"):
        _ = fitted.linear


def test_the_numbers_of_free_parameters():
    d, data = 3, jl.Data(X=COUNTS, y=Y % 2, n_classes=2)
    expected = {
        jl.GaussianNB(): 4 * d + 1,
        jl.GaussianNB(tie_classes=True): 3 * d + 1,
        jl.GaussianNB(tie_features=True): 2 * d + 3,
        jl.GaussianNB(tie_classes=True, tie_features=True, class_prior=[0.5, 0.5]): 2 * d + 1,
        jl.MultinomialNB(): 2 * (d - 1) + 1,
        jl.BernoulliNB(): 2 * d + 1,
        jl.PoissonNB(): 2 * d + 1,
        jl.CategoricalNB(n_categories=[4, 5, 6]): 2 * (3 + 4 + 5) + 1,
        MIXED: 3 + 4 + 1,
        jl.LDA(): 2 * d + 6 + 1,
        jl.QDA(): 2 * d + 12 + 1,
        jl.Fisher(): d + 1,
        jl.Logistic(): d + 1,
        jl.OneVsRest(jl.Logistic()): 2 * (d + 1),
    }
    for model, count in expected.items():
        assert jax.jit(lambda model=model: jl.fit(model, data.X, data.y).n_parameters)() == count


def test_a_models_own_methods_take_data_built_from_lists():
    params = jl.GaussianNB().fit(jl.Data(X=[0, 2, 4, 8], y=[0, 0, 1, 1], n_classes=2))
    assert_allclose(params.variance, [[1], [4]])
    with pytest.raises(ValueError, match="params have 2 classes, but y has 3"):
        jl.log_posterior(jl.GaussianNB(), params, [0, 1, 2], [0, 1, 2])


def test_a_subclass_with_another_prior_is_not_given_the_closed_form():
    @dataclass(frozen=True)
    class Pulled(jl.Poisson):
        def log_prior(self, params, data):
            return -5 * jnp.exp(params.log_rate)

    held = jl.loo(Pulled(), [1, 2, 4], keep_params=True)
    assert_allclose(held.params.rate, np.array([6, 5, 3]) / 7)
    assert np.all(held.error_bound == np.inf)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (jl.LDA(class_prior=[0.5, 0.5]), "each fit has 3 classes"),
        (jl.LDA(class_prior=[1, 1, 1]), "sums to 3"),
        (jl.LDA(class_prior={0: 0.5, 1: 0.3, 3: 0.2}), r"lacks \[2\]"),
        (jl.QDA(class_prior=[0.7, 0.7, -0.4]), r"class_prior\[2\] is -0.4"),
        (jl.QDA(class_alpha=-1), "class_alpha is -1"),
        (jl.MultinomialNB(alpha=np.ones(3)), "one number"),
        (jl.GaussianNB(var_smoothing=np.nan), "var_smoothing is nan"),
        (jl.Fisher(), "two classes"),
    ],
)
def test_bad_settings_are_refused(model, message):
    with pytest.raises(ValueError, match=message):
        jl.loo(model, COUNTS, Y)


def test_traced_faults_give_a_status_and_no_number():
    def held(alpha, first):
        model = jl.MixedNB(
            parts=[(jl.CategoricalNB(alpha=alpha, n_categories=4), 0), (jl.PoissonNB(), 1)]
        )
        return jl.loo(model, jnp.asarray(COUNTS).at[0, :2].set(first), Y)

    firsts = np.array([[1, np.nan], [1, 1], [4, 1], [0.5, 1], [1, -1], [1, 1.5], [np.inf, 1]])
    stacked = transforms.jit(jax.vmap(held))(np.array([1.0, -1, 1, 1, 1, 1, 1]), firsts)
    assert not stacked.status[0].any() and np.all(stacked.status[1:] == jl.Status.INVALID_INPUT)
    assert np.isnan(stacked.log_proba[1:]).all()
