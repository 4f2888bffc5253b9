from dataclasses import dataclass

import jax
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from scipy import stats

import jaxlin as jl
from jaxlin.evaluation._common._arguments import generator
from jaxlin.evaluation._evidence._draws import Sampler
from tests import reference, user_models
from tests import reference_generative as exact
from tests import reference_study as study

KEY = jax.random.key(1)
X, Y = reference.sample(60, 3, 3)
COUNTS = np.clip(np.round(X + 0.7), 0, 3)
WEIGHTS = np.where(np.arange(60) % 10, np.random.default_rng(0).uniform(0.5, 2, 60), 0)


@pytest.mark.parametrize(
    ("model", "predict", "form"),
    [
        (jl.Logistic(standardize=True), reference.logistic(3, standardize=True), np.asarray),
        (jl.MultinomialNB(), exact.classifier(3, exact.multinomial()), scipy.sparse.csr_array),
    ],
)
def test_each_draw_equals_a_fit_to_the_drawn_rows_scored_on_the_rest(model, predict, form):
    sizes = [3, 20, 40]
    curve = jl.learning_curve(KEY, model, form(COUNTS), Y, sizes=sizes, repeats=4, weights=WEIGHTS)
    sampler = Sampler(jl.Data(X=X, y=Y, weights=WEIGHTS, n_classes=3))
    assert curve.error.shape == (3, 4) and not curve.status.any() and "4 draws" in repr(curve)
    for place, size in enumerate(sizes):
        rng = generator(KEY, size)
        for repeat in range(4):
            drawn = sampler.draw(rng, size)
            rest = np.setdiff1d(np.arange(60), drawn)
            values = predict(COUNTS[drawn], Y[drawn], WEIGHTS[drawn], COUNTS[rest]).astype(float)
            for metric in ("error", "log_loss"):
                expected = study.loss(metric, values.round(9), Y[rest], WEIGHTS[rest])
                assert_allclose(getattr(curve, metric)[place, repeat], expected, atol=1e-6)


def test_draws_are_uniform_among_those_that_hold_every_class():
    y, rng = np.array([0, 0, 0, 1, 1, 2, 2]), generator(KEY)
    sampler = Sampler(jl.Data(X=y, y=y, weights=np.array([1.0] * 6 + [0]), n_classes=3))
    draws = np.sort([sampler.draw(rng, 4) for _ in range(900)])
    kinds, counts = np.unique(draws, axis=0, return_counts=True)
    assert len(kinds) == 9 and stats.chisquare(counts).pvalue > 0.01
    assert all(set(y[rows]) == {0, 1, 2} and len(set(rows) - {6}) == 4 for rows in kinds)


def test_a_size_that_barely_holds_many_classes_is_drawn_too():
    y = np.arange(300) % 30
    drawn = Sampler(jl.Data(X=y, y=y, n_classes=30)).draw(generator(KEY), 33)
    assert len(set(drawn)) == 33 and len(set(y[drawn])) == 30


def test_a_fit_sees_about_as_many_rows_as_are_drawn():
    seen = []

    @dataclass(frozen=True)
    class Watched(user_models.Normal):
        def fit(self, data):
            seen.append(len(data.X))
            return super().fit(data)

    rows = np.random.default_rng(0).normal(size=(5000, 2))
    curve = jl.learning_curve(KEY, Watched(), rows, sizes=[10, 100], repeats=70)
    assert max(seen) == 100 and min(seen) <= 32
    assert_allclose(
        curve.log_loss.mean(axis=1), np.log(2 * np.pi) + np.array([1.1, 1.01]), atol=0.05
    )
    alone = jl.learning_curve(KEY, Watched(), rows, sizes=[100], repeats=70)
    assert_allclose(alone.log_loss[0], curve.log_loss[1], rtol=1e-12)


def test_failed_draws_are_nan():
    with pytest.warns(jl.FitWarning, match="(?s)SINGULAR in 3 of 6 draws.*NaN"):
        curve = jl.learning_curve(KEY, jl.LDA(), X, Y, sizes=[4, 30], repeats=3)
    assert np.isnan(curve.error).tolist() == [[True] * 3, [False] * 3]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sizes": [2, 10]}, "cannot hold all 3 classes"),
        ({"sizes": [60]}, "leaves none"),
        ({"sizes": [0.5]}, "must be an integer"),
        ({"sizes": []}, "list of numbers"),
        ({"repeats": 0}, "repeats"),
        ({"groups": Y}, "refuses groups"),
    ],
)
def test_sizes_that_cannot_be_drawn_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        jl.learning_curve(KEY, jl.LDA(), X, Y, **{"sizes": [10], "repeats": 2} | options)
