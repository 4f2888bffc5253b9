"""The verbs and the wrappers, on a numeric `y`."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.special
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.feature_selection import f_regression

import jaxlin as jl
from jaxlin import plot
from tests import reference, stages
from tests import reference_glm as glm

N, KEY = 19, jax.random.key(0)
X, Y = glm.sample("Poisson", N, 4)
OFFSET, POISSON = np.sin(np.arange(N)) / 2, jl.GLM(jl.families.Poisson())


def test_selection_ranks_by_the_regression_f_in_each_fold_without_the_offset():
    rows = np.column_stack([X, np.ones(N), np.eye(N)[3]])
    with stages.watching() as finished:
        held = jl.loo(jl.SelectFeatures(POISSON, k=2), rows, Y, offset=OFFSET, keep_params=True)
    assert stages.share(finished, "OwnNewton") == 1
    for row in range(N):
        kept = np.arange(N) != row
        varies = np.flatnonzero(np.ptp(rows[kept], axis=0))
        best = np.sort(varies[np.argsort(-f_regression(rows[kept][:, varies], Y[kept])[0])[:2]])
        assert_array_equal(np.flatnonzero(held.params.selected[row]), best)
        eta = glm.held_out_eta(glm.poisson(), rows[:, best], Y, offset=OFFSET, rows=[row])
        assert_allclose(held.predictions[row], np.exp(eta[0]), rtol=1e-6)
    sparse = scipy.sparse.csr_array(X * (X > 0))
    selected = jl.fit(jl.SelectFeatures(jl.GLM(), k=1), sparse, 1e-9 * Y).params.selected
    assert np.argmax(selected) == np.argmax(f_regression(sparse, Y)[0])


def test_a_frame_and_a_basis_keep_the_offset_and_the_bound():
    frame = pd.DataFrame({"dose": X[:, 0], "site": np.array(list("ab"))[np.arange(N) % 2]})
    model = jl.Encoded(jl.WithBasis(POISSON, jl.basis.Identity() + jnp.square))
    rows = np.tile(np.column_stack([X[:, 0], np.arange(N) % 2]), 2) ** np.array([1, 1, 2, 2])
    held = jl.loo(model, frame, Y, offset=OFFSET)
    errors = np.abs(
        np.log(held.predictions) - glm.held_out_eta(glm.poisson(), rows, Y, offset=OFFSET)
    )
    assert np.all(errors <= held.error_bound) and held.error_bound.max() <= 1e-6
    means = np.exp(glm.fit(glm.poisson(), rows, Y, np.ones(N), OFFSET)(rows) + OFFSET)
    assert_allclose(jl.fit(model, frame, Y, offset=OFFSET).predict(frame, offset=OFFSET), means)


def pinball(y, mean):
    return jnp.maximum(0.9 * (y - mean), 0.1 * (mean - y))


@pytest.mark.filterwarnings("ignore:The best")
def test_a_function_serves_as_a_metric():
    grid = {"l2": [0.1, 10.0, 1000.0]}
    swept = jl.sweep(POISSON, X, Y, grid=grid, metric=pinball)
    means = [np.exp(glm.held_out_eta(glm.poisson(), X, Y, l2=l2)) for l2 in grid["l2"]]
    expected = [np.mean(np.abs(Y - mean) * np.where(mean < Y, 0.9, 0.1)) for mean in means]
    assert_allclose(getattr(swept, swept.metric), expected, rtol=1e-5)
    assert swept.best.l2 == grid["l2"][np.argmin(expected)]

    def cost(y, log_proba):
        return jnp.where(y == 1, -3 * log_proba[:, 1], -log_proba[:, 0])

    rows, labels = reference.sample(N, 2)
    held = jl.loo(jl.LDA(), rows, labels)
    found = jl.sweep(jl.LDA(), rows, labels, grid={"shrinkage": [0]}, metric=cost).own_metric
    assert_allclose(found, np.mean(-(1 + 2 * labels) * np.asarray(held.log_score)))
    with pytest.raises(ValueError, match="must give each row's loss"):
        jl.sweep(jl.LDA(), rows, labels, grid={"shrinkage": [0]}, metric=lambda y, p: p.mean())


def test_a_permutation_moves_the_offset_with_y_and_is_judged_by_the_deviance():
    y, offset = np.array([0.0, 4.0, 9.0, 1.0]), OFFSET[:4]
    test = jl.permutation_test(KEY, POISSON, X[:4], y, offset=offset, n_permutations=5)

    def deviance(order):
        eta = glm.held_out_eta(glm.poisson(), X[:4], y[order], offset=offset[order])
        return 2 * np.mean(scipy.special.kl_div(y[order], np.exp(eta)))

    possible = np.array([deviance(list(order)) for order in itertools.permutations(range(4))])
    assert test.metric == "deviance" and np.isclose(test.statistic, possible[0], rtol=1e-5)
    assert np.abs(test.null[:, None] / possible - 1).min(axis=1).max() < 1e-5


def test_a_permutation_moves_a_shares_trials_with_it():
    shares, trials = np.array([0.0, 0.5, 0.25, 0.3]), np.array([1.0, 2.0, 40.0, 30.0])
    model = jl.GLM(jl.families.Binomial())
    test = jl.permutation_test(KEY, model, X[:4], shares, weights=trials, n_permutations=5)
    possible = [
        jl.loo(model, X[:4], shares[order], weights=trials[order]).deviance
        for order in map(list, itertools.permutations(range(4)))
    ]
    assert np.abs(test.null[:, None] / np.array(possible) - 1).min(axis=1).max() < 1e-4


def test_a_p_value_does_not_depend_on_the_units_of_y():
    y = 3 * X[:, 0] + X[::-1, 1]
    for unit in (1, 1e-9):
        test = jl.permutation_test(KEY, jl.GLM(), X, unit * y, n_permutations=19, metric="log_loss")
        assert test.p_value == 0.05


def test_a_learning_curve_keeps_each_rows_offset():
    curve = jl.learning_curve(KEY, POISSON, X, Y, offset=OFFSET, sizes=[N - 1], repeats=3)
    possible = np.abs(Y - np.exp(glm.held_out_eta(glm.poisson(), X, Y, offset=OFFSET)))
    assert np.abs(curve.absolute_error.T - possible).min(axis=1).max() < 1e-6
    assert "mean deviance" in repr(curve)
    assert plot.learning_curves(curve, ax=Figure().subplots()).get_ylabel().startswith("deviance")


def test_kfold_stratifies_a_continuous_y_by_rank():
    y = np.random.default_rng(0).normal(size=20)
    first, second = (jl.kfold(jax.random.key(seed), y, 4) for seed in (0, 1))
    assert_array_equal(np.sort(first[np.argsort(y)].reshape(5, 4)), np.tile(np.arange(4), (5, 1)))
    assert len(set(zip(first, second, strict=True))) > 4
