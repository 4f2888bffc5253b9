import jax
import numpy as np
import optax
import pytest
import scipy.linalg
from numpy.testing import assert_allclose

import jaxlin as jl
from jaxlin.models import fisher
from tests import reference
from tests import reference_generative as exact

X, Y = reference.sample(18, 3, 3)
TWO, WEIGHTS = (Y == 1).astype(int), np.random.default_rng(1).integers(0, 4, 18)


def test_the_scatters_add_up_to_that_of_all_rows():
    found, repeated = fisher.scatter(X, Y, weights=WEIGHTS), np.repeat(X, WEIGHTS, axis=0)
    labels = np.repeat(Y, WEIGHTS)
    within = sum((np.sum(labels == k) - 1) * np.cov(repeated[labels == k].T) for k in range(3))
    assert_allclose(found.within, within)
    assert_allclose(found.within + found.between, (len(labels) - 1) * np.cov(repeated.T))


def test_gradient_ascent_on_the_criterion_finds_the_closed_form():
    gap, within = X[TWO == 1].mean(axis=0) - X[TWO == 0].mean(axis=0), fisher.scatter(X, TWO).within
    best, expected = fisher.direction(X, TWO), np.linalg.solve(within, gap)
    assert_allclose(best, expected / np.linalg.norm(expected))
    assert_allclose(fisher.criterion(best, X, TWO), gap @ expected)

    def step(_, w):
        return optax.apply_updates(w, jax.grad(fisher.criterion)(w, X, TWO))

    found = jax.lax.fori_loop(0, 5000, step, gap)
    assert_allclose(found / np.linalg.norm(found), best, atol=1e-8)
    assert_allclose(fisher.direction(X, TWO, shrinkage=1), gap / np.linalg.norm(gap))


def test_the_projection_solves_the_generalised_eigenproblem():
    scatter = fisher.scatter(X, Y, weights=WEIGHTS)
    vectors = scipy.linalg.eigh(scatter.between, scatter.within)[1][:, :0:-1]
    found = fisher.projection(X, Y, 2, weights=WEIGHTS)
    assert_allclose(np.abs(found), np.abs(vectors) / np.linalg.norm(vectors, axis=0))

    def spread(X):
        return fisher.projection(X, Y, 2, weights=WEIGHTS, n_classes=5).sum()

    assert_allclose(spread(X), found.sum())
    expected = reference.slope(spread, X, X[::-1])
    assert_allclose(np.vdot(jax.jit(jax.grad(spread))(X), X[::-1]), expected, rtol=1e-6)


def test_a_direction_that_the_data_does_not_determine_is_nan():
    with pytest.warns(jl.FitWarning, match="shrinkage"):
        assert np.isnan(fisher.direction(X[:, [0, 1, 1]], TWO)).all()
    in_line = X - np.array([X[k == Y].mean(axis=0) - k for k in range(3)])[Y]
    with pytest.warns(jl.FitWarning, match="fewer directions"):
        found = fisher.projection(in_line, Y, 2)
    assert np.isfinite(found[:, 0]).all() and np.isnan(found[:, 1]).all()
    with pytest.raises(ValueError, match="from 1 to 2"):
        fisher.projection(X, Y, 3)


@pytest.mark.parametrize(
    ("threshold", "cut"),
    [("midpoint", 6.5), ("gaussian", 6.5 + 26 * np.log(3 / 2) / 11), ("min_error", 3)],
)
def test_the_three_thresholds(threshold, cut):
    """The means are 1 and 12, and the pooled variance is 26."""
    linear = jl.fit(jl.Fisher(threshold=threshold), [0, 1, 2, 4, 20], [0, 0, 0, 1, 1]).linear
    assert_allclose([linear.coef[0], -linear.intercept / linear.coef[0]], [11 / 26, cut])


def test_the_least_error_cut_never_parts_equal_rows_and_may_lie_beyond_all():
    model = jl.Fisher(threshold="min_error")
    linear = jl.fit(model, [0, 1, 1, 1, 3], [0, 0, 1, 1, 1]).linear
    assert_allclose(-linear.intercept / linear.coef[0], 0.5)
    assert not jl.fit(model, [0, 1, 2, 2.5, 3], [0, 0, 1, 0, 0]).predict([0, 2, 3]).any()


def test_the_midpoint_is_taken_again_in_each_fold():
    held = jl.loo(jl.Fisher(threshold="midpoint"), X, TWO, weights=WEIGHTS)
    expected = reference.refits(exact.classifier(2, exact.lda(), [0.5, 0.5]), X, TWO, WEIGHTS)
    assert_allclose(held.log_proba, expected.astype(float), atol=1e-12)
