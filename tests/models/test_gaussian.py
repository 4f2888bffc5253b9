import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.covariance import ShrunkCovariance

import jaxlin as jl
from jaxlin.models import gaussian
from jaxlin.models.gaussian import Normal
from tests import reference
from tests import reference_generative as exact

X, _ = reference.sample(18, 3)
WEIGHTS = np.random.default_rng(1).integers(0, 4, 18)
MEAN, COV = np.array([1.0, 0, -2]), np.array([[2, 0.5, 0], [0.5, 1, -0.3], [0, -0.3, 1]])


def test_the_density_equals_scipys_and_has_its_gradient():
    normal, peer = Normal(mean=MEAN, cov=COV), stats.multivariate_normal(MEAN, COV)
    assert_allclose(normal.log_prob(X), peer.logpdf(X))
    assert_allclose(jax.grad(normal.log_prob)(X[0]), np.linalg.solve(COV, MEAN - X[0]))
    assert_allclose(Normal(mean=1, cov=4).log_prob([0, 3]), stats.norm(1, 2).logpdf([0, 3]))


def test_the_estimate_equals_numpys_on_repeated_rows_even_with_an_offset():
    shifted = np.round(X * 64) + 2**40
    found, repeated = gaussian.mle(shifted, weights=WEIGHTS), np.repeat(shifted - 2**40, WEIGHTS, 0)
    assert_allclose(found.mean, repeated.mean(axis=0) + 2**40, rtol=1e-15)
    assert_allclose(found.cov, np.cov(repeated.T, bias=True), rtol=1e-12)


def test_the_means_posterior_is_proportional_to_prior_times_likelihood():
    prior = Normal(mean=MEAN, cov=0.3 * COV[::-1, ::-1])
    after = gaussian.mean_posterior(prior, COV, X, weights=WEIGHTS)
    joint = [WEIGHTS @ stats.multivariate_normal(mean, COV).logpdf(X) for mean in X]
    assert (
        np.ptp(joint + stats.multivariate_normal(MEAN, prior.cov).logpdf(X) - after.log_prob(X))
        < 1e-10
    )
    fitted = jl.fit(jl.Gaussian(mean_prior=prior, cov=COV), X, weights=WEIGHTS)
    assert_allclose(fitted.params.mean, after.mean)
    assert fitted.n_parameters == 3


@pytest.mark.parametrize("n_features", [3, 20])
def test_shrinkage_equals_scikit_learns(n_features):
    X, _ = reference.sample(18, n_features)
    params, peer = (
        jl.fit(jl.Gaussian(shrinkage=0.2), X).params,
        ShrunkCovariance(shrinkage=0.2).fit(X),
    )
    assert_allclose(params.cov, peer.covariance_)
    assert_allclose(
        jl.fit(jl.Gaussian(shrinkage=0.2), X).log_score(X + 1).mean(), peer.score(X + 1)
    )


def test_a_known_covariance_survives_an_outlier_in_a_group():
    far, groups = np.vstack([X[1:], [1e13, 0, 0]]), np.arange(18) // 2
    held = jl.loo(jl.Gaussian(cov=COV), far, groups=groups)
    expected = stats.multivariate_normal(far[:16].mean(axis=0), COV).logpdf(far[16])
    assert_allclose(held.log_score[16], expected, rtol=1e-12)


def test_nearly_collinear_columns_keep_their_digits():
    """A linear map changes the density only by its determinant."""
    whole, mixing = np.round(X * 64), np.array([[1, 1, 1], [0, 2**-16, 0], [0, 0, 2**-16]])
    expected = reference.refits(exact.gaussian(), whole, None).astype(float) + 32 * np.log(2)
    assert_allclose(jl.loo(jl.Gaussian(), whole @ mixing).log_score, expected, rtol=0, atol=1e-9)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Normal(mean=[0, 0], cov=[1, 2]), "np.diag"),
        (lambda: Normal(mean=[0, 0], cov=[[1, 2], [2, 1]]).log_prob([0, 0]), "positive definite"),
        (lambda: Normal(mean=[0, 0], cov=[[1, 0.5], [0, 1]]).log_prob([0, 0]), "symmetric"),
        (lambda: gaussian.mle(X[:3]).log_prob(X), "shrinkage"),
        (lambda: gaussian.mean_posterior(Normal(mean=0, cov=1), COV, X), "X has 3"),
        (lambda: jl.fit(jl.Gaussian(mean_prior=Normal(mean=MEAN, cov=1)), X), "Pass cov"),
        (lambda: jl.fit(jl.Gaussian(cov=1, shrinkage=0.1), X), "estimated covariance"),
        (lambda: jl.fit(jl.Gaussian(shrinkage=1.5), X), "shrinkage is 1.5"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
