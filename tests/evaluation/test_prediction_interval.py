"""Jackknife+, against the same formula on explicit refits."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxlin as jl
from tests import reference_glm as glm

N = 19
X, Y = glm.sample("Poisson", N, 4)
OFFSET, POISSON = np.sin(np.arange(N)) / 2, jl.GLM(jl.families.Poisson())
NEW, OFFSETS = X[:5] / 2, {"offset": OFFSET, "new_offset": OFFSET[5:10]}


@dataclass(frozen=True)
class Counts(jl.Family):
    """It has a field of the optional method's name, ahead of another without a default."""

    variance: float
    other: float

    def log_likelihood(self, eta, y):
        return y * eta - jnp.exp(eta)

    def mean(self, eta):
        return jnp.exp(eta)


def candidates(groups, power=0.5):
    """Each row's lower and upper limit for each new row. The scale is the mean to this power."""
    fits = [
        glm.fit(glm.poisson(), X[kept], Y[kept], np.ones(kept.sum()), OFFSET[kept])
        for kept in groups[:, None] != groups
    ]
    means = np.exp([fit(NEW) + OFFSETS["new_offset"] for fit in fits])
    own = np.exp([fit(X)[i] + OFFSET[i] for i, fit in enumerate(fits)])
    margins = (np.abs(Y - own) / own**power)[:, None] * means**power
    return means - margins, means + margins


@pytest.mark.parametrize(("level", "rank"), [(0.9, 18), (1 - 0.7, 6), (np.float32(0.8), 16)])
def test_it_is_scaled_by_the_familys_deviation_and_within_its_range(level, rank):
    found = jl.prediction_interval(POISSON, X, Y, new=NEW, level=level, **OFFSETS)
    lower, upper = np.sort(candidates(np.arange(N)), axis=1)
    expected = np.maximum(lower[N - rank], 0), upper[rank - 1]
    assert_allclose([found.lower, found.upper], expected, atol=1e-4)
    assert not found.status.any() and (level < 0.9 or lower[N - rank].min() < 0)
    assert "guarantee" not in repr(found) and "pass groups" in repr(found)


def test_wrappers_keep_the_scale_and_a_family_without_a_variance_has_none():
    wrapped = jl.Encoded(jl.WithBasis(POISSON, jl.basis.Identity()))
    for model, power in ((wrapped, 0.5), (jl.GLM(Counts(1.0, 2.0)), 0)):
        found = jl.prediction_interval(model, X, Y, new=NEW, **OFFSETS)
        assert_allclose(found.upper, np.sort(candidates(np.arange(N), power)[1], 0)[17], atol=1e-4)


@pytest.mark.parametrize("level", [0.5, 0.7, 6 / 7])
def test_each_group_weighs_the_same_whatever_its_size(level):
    groups = np.repeat(np.arange(6), [1, 2, 2, 3, 5, 6])
    found = jl.prediction_interval(POISSON, X, Y, new=NEW, level=level, groups=groups, **OFFSETS)
    weights = 1 / (7 * np.bincount(groups)[groups])

    def limit(values):
        return min(v for v in values if weights[values <= v].sum() >= level - 1e-12)

    lower, upper = candidates(groups)
    assert_allclose(found.upper, [limit(each) for each in upper.T], atol=1e-4)
    assert_allclose(found.lower, [max(-limit(-each), 0) for each in lower.T], atol=1e-4)


def test_too_few_groups_are_named_as_the_cause_of_an_unlimited_interval():
    found = jl.prediction_interval(POISSON, X, Y, new=NEW, groups=np.arange(N) % 8, **OFFSETS)
    assert np.all(found.upper == np.inf) and "too few groups" in repr(found)


@pytest.mark.parametrize("overdispersed", [False, True])
def test_the_largest_counts_are_covered_even_if_the_family_understates_them(overdispersed):
    def counts(x):
        return rng.poisson(np.exp(x) * (rng.gamma(4, 1 / 4, len(x)) if overdispersed else 1))

    rng = np.random.default_rng(0)
    x, new = rng.uniform(0, 5, 300), rng.uniform(4.5, 5, 400)
    found, future = jl.prediction_interval(POISSON, x, counts(x), new=new), counts(new)
    assert 0.8 < np.mean((found.lower <= future) & (future <= found.upper)) < 0.97
    assert ("widened" in repr(found)) == overdispersed


def test_too_few_rows_give_the_whole_range_and_wrong_arguments_an_error():
    def interval(model=POISSON, y=Y, **options):
        return jl.prediction_interval(model, X, y, **{"new": X[:1]} | options)

    found = interval(level=0.96, offset=OFFSET, new_offset=[0.0])
    assert (found.lower.tolist(), found.upper.tolist()) == ([0], [np.inf])
    for options, message in (
        ({"level": 90}, "between 0 and 1"),
        ({"offset": OFFSET}, "pass new_offset="),
        ({"new_offset": [0.0]}, "Pass both"),
        ({"new": X[:1, :2]}, "rows in `new`"),
        ({"model": jl.Logistic(), "y": Y > 2}, "predicts one number"),
    ):
        with pytest.raises((TypeError, ValueError), match=message):
            interval(**options)


def test_a_failed_fold_widens_the_interval_and_is_flagged():
    y, options = 2 * np.eye(N)[7], {"offset": OFFSET, "new_offset": [0.0], "level": 0.95}
    with pytest.warns(jl.FitWarning, match="SEPARATED in 1 of 19 folds"):
        found = jl.prediction_interval(POISSON, X, y, new=X[:1], **options)
    assert found.upper[0] == np.inf and found.status[0] == jl.Status.SEPARATED
