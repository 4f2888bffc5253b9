import math
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import jaxlin as jl
from jaxlin.models import poisson
from jaxlin.models.poisson import Gamma
from tests import reference
from tests import reference_generative as exact

COUNTS, EXPOSURE = np.array([0, 3, 0, 25, 41, 7]), np.array([0, 1.5, 0.2, 10, 12, 3])
PRIOR = Gamma(shape=2.5, rate=0.5)


def test_the_likelihood_and_the_predictive_equal_scipys():
    found = poisson.log_likelihood(2.7, COUNTS, exposure=EXPOSURE)
    assert_allclose(found, stats.poisson.logpmf(COUNTS, 2.7 * EXPOSURE), atol=1e-13)
    found = poisson.log_predictive(PRIOR, COUNTS, exposure=EXPOSURE)
    assert_allclose(found, stats.nbinom.logpmf(COUNTS, 2.5, 0.5 / (0.5 + EXPOSURE)), atol=1e-13)


def test_large_counts_keep_their_digits():
    stirling = -np.log(2 * np.pi * 1e14) / 2
    assert_allclose(poisson.log_likelihood(1e14, 1e14), stirling, rtol=1e-13)
    # With shape n and rate n - 1, a count of 2 has probability C(n + 1, 2) (1 - 1/n)^n / n^2.
    n = 10**12
    expected = math.log(Fraction(n + 1, 2 * n)) + n * math.log1p(-1 / n)
    assert_allclose(poisson.log_predictive(Gamma(shape=n, rate=n - 1), 2), expected, rtol=1e-11)


def test_the_estimate_is_unbiased_with_variance_rate_over_exposure():
    counts = jax.random.poisson(jax.random.key(0), 1.3 * EXPOSURE[None], (20_000, 6))
    rates = jax.vmap(lambda sample: poisson.mle(sample, exposure=EXPOSURE))(counts)
    variance = 1.3 / EXPOSURE.sum()
    assert abs(rates.mean() - 1.3) < 4 * np.sqrt(variance / len(rates))
    assert_allclose(rates.var(), variance, rtol=0.05)


def test_the_posterior_and_the_evidence_equal_numerical_integrals():
    weights = np.array([1, 2, 1, 0, 0.5, 1])

    def moment(power):
        def joint(rate):
            likelihood = np.prod(stats.poisson.pmf(COUNTS, rate * EXPOSURE) ** weights)
            return rate**power * likelihood * stats.gamma.pdf(rate, 2.5, scale=2)

        return integrate.quad(joint, 0, 15, epsabs=0, epsrel=1e-11)[0]

    options = {"exposure": EXPOSURE, "weights": weights}
    assert_allclose(poisson.log_evidence(PRIOR, COUNTS, **options), np.log(moment(0)))
    assert_allclose(poisson.posterior(PRIOR, COUNTS, **options).mean, moment(1) / moment(0))


def test_a_row_without_exposure_changes_nothing_and_can_have_no_count():
    for formula in (poisson.mle, lambda *rows, **k: poisson.log_evidence(PRIOR, *rows, **k)):
        assert_allclose(
            formula(COUNTS, exposure=EXPOSURE), formula(COUNTS[1:], exposure=EXPOSURE[1:])
        )
    slope = jax.grad(lambda rate: poisson.log_likelihood(rate, COUNTS, exposure=EXPOSURE).sum())
    assert_allclose(slope(poisson.mle(COUNTS, exposure=EXPOSURE)), 0, atol=1e-12)
    assert poisson.log_likelihood(2, 1, exposure=0) == -np.inf
    assert poisson.log_predictive(PRIOR, 1, exposure=0) == -np.inf
    with pytest.raises(ValueError, match="Row 1 has a count of 2 with exposure 0"):
        poisson.posterior(PRIOR, [1, 2], exposure=[1, 0])
    with pytest.raises(ValueError, match="exposure is 0 in every row"):
        poisson.mle([0, 0], exposure=0)


@pytest.mark.parametrize("shape", [0.05, 1, 7.5, 999, 1000, 1e4])
def test_gamma_equals_scipys(shape):
    gamma, peer = Gamma(shape=shape, rate=4), stats.gamma(shape, scale=1 / 4)
    q = np.array([0, 1e-9, 0.025, 0.5, 0.975, 1 - 1e-9, 1])
    assert_allclose(gamma.quantile(q), peer.ppf(q), rtol=1e-9)
    x = np.append(peer.ppf(q[1:-1]), [-1, 0])
    assert_allclose(gamma.log_prob(x), peer.logpdf(x), atol=1e-10)


def test_an_interval_after_very_many_events_keeps_its_width():
    for shape, x64 in ((1e15, True), (1e8, False)):
        with jax.enable_x64(x64):
            low, high = np.asarray(Gamma(shape=shape, rate=1).quantile(jnp.array([0.025, 0.975])))
        assert_allclose(high - low, 2 * stats.norm.ppf(0.975) * np.sqrt(shape), rtol=1e-3)


def test_a_quantile_has_derivatives():
    point, direction = np.array([3.0, 2.0, 0.9]), np.array([1.0, -0.5, 0.1])
    found = jax.grad(lambda p: Gamma(shape=p[0], rate=p[1]).quantile(p[2]))(point) @ direction
    expected = reference.slope(lambda p: stats.gamma.ppf(p[2], p[0]) / p[1], point, direction)
    assert_allclose(found, expected)


def test_the_edges_of_the_support():
    assert_allclose(jax.value_and_grad(Gamma(shape=1, rate=4).log_prob)(0.0), [np.log(4), -4])
    assert poisson.log_likelihood(0, 0) == 0
    assert jax.jit(poisson.log_likelihood)(3, 2.5) == -np.inf
    assert poisson.posterior(Gamma(shape=0.5, rate=1), [0, 0]).mode == 0
    assert jl.fit(jl.Poisson(prior=Gamma(shape=0.5, rate=1)), [0, 0]).params.rate == 0
    assert np.isnan(jax.jit(poisson.mle)(np.array([1, -1])))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: poisson.log_likelihood(3, [1, 2.5]), r"counts\[1\] is 2.5"),
        (lambda: poisson.mle([1, -2]), r"counts\[1\] is -2"),
        (lambda: poisson.mle([1, 2], exposure=[1, -1]), r"exposure\[1\] is -1"),
        (lambda: poisson.mle([1, 2], exposure=[1, 2, 3]), "one value for each count"),
        (lambda: poisson.log_likelihood([1, 2], [[1], [2]]), "same number of axes"),
        (lambda: poisson.log_likelihood(-1, 0), "rate is -1"),
        (lambda: poisson.log_evidence(Gamma(shape=1, rate=0), [1]), "improper"),
        (lambda: Gamma(shape=0, rate=1), "shape is 0"),
        (lambda: PRIOR.quantile(95), "q is 95"),
        (lambda: jl.loo(jl.Poisson(), [1, 0.5]), "0.5 at row 1"),
        (lambda: jl.loo(jl.Poisson(), [1, 2], [0, 1]), "takes no y"),
        (lambda: jl.loo(jl.Poisson(), [[1, 2], [3, 4]]), "one column"),
    ],
)
def test_bad_input_is_refused_by_place(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_new_counts_are_scored_by_the_predictive():
    found = jl.fit(jl.Poisson(prior=PRIOR), COUNTS).log_score([0, 9])
    assert_allclose(found, stats.nbinom.logpmf([0, 9], 78.5, 6.5 / 7.5))


def test_without_a_prior_a_lone_event_is_impossible():
    for X in (COUNTS[:, None], np.eye(6)[:, :1]):
        held = jl.loo(jl.Poisson(), X)
        assert_allclose(held.log_score, reference.refits(exact.poisson(), X, None), atol=1e-13)
    assert held.log_score[0] == -np.inf
