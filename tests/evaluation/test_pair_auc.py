import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import roc_auc_score

import jaxlin as jl
from tests import reference, transforms, user_models
from tests import reference_generative as exact
from tests import reference_study as study

X, Y = reference.sample(15, 3)
COUNTS = np.clip(np.round(X + 0.7), 0, 3)


def wins(predict, X, y, weights, digits=9):
    """With a row for each negative, and a column for each positive."""

    def win(pair):
        kept = (weights > 0) & ~np.isin(np.arange(len(y)), pair)
        odds = np.diff(predict(X[kept], y[kept], weights[kept], X[pair]))[:, 0].astype(float)
        return (1 + np.sign(np.round(odds[1] - odds[0], digits))) / 2

    first, second = (np.flatnonzero((y == k) & (weights > 0)) for k in (0, 1))
    return np.array([[win([i, j]) for j in second] for i in first])


def test_no_information_gives_a_half_where_pooled_loo_gives_zero():
    x, y = np.zeros(6), [0, 0, 0, 1, 1, 1]
    assert roc_auc_score(y, jl.loo(jl.Logistic(), x, y).proba[:, 1]) == 0
    assert jl.pair_auc(jl.Logistic(), x, y).auc == 0.5


@pytest.mark.parametrize(
    ("model", "predict", "rows"),
    [
        (jl.Logistic(standardize=True), reference.logistic(2, standardize=True), COUNTS),
        (jl.QDA(shrinkage=0.2), exact.classifier(2, exact.qda(0.2)), X),
        (jl.GaussianNB(), exact.classifier(2, exact.gaussian_nb()), X),
        (jl.MultinomialNB(), exact.classifier(2, exact.multinomial()), COUNTS),
        (jl.CategoricalNB(n_categories=4), exact.classifier(2, exact.categorical(4)), COUNTS),
        (jl.SelectFeatures(jl.LDA(), 1), study.selected(exact.classifier(2, exact.lda()), 1), X),
        (user_models.Probit(), reference.probit(1.0), X),
    ],
)
def test_the_auc_and_delongs_error_are_those_of_refits_without_each_pair(model, predict, rows):
    table, found = wins(predict, rows, Y, np.ones(15)), jl.pair_auc(model, rows, Y)
    variance = sum(means.var(ddof=1) / len(means) for means in (table.mean(0), table.mean(1)))
    assert_allclose([found.auc, found.standard_error], [table.mean(), variance**0.5])
    assert "all 56 pairs" in repr(found) and not found.status.any()


def test_a_pair_counts_by_the_product_of_its_weights():
    weights = np.append(np.random.default_rng(0).uniform(0.5, 3, 14), 0)
    table = wins(exact.classifier(2, exact.lda()), X, Y, weights)
    shares = np.outer(*(weights[(k == Y) & (weights > 0)] for k in (0, 1)))
    assert_allclose(
        jl.pair_auc(jl.LDA(), X, Y, weights=weights).auc, np.average(table, weights=shares)
    )


def test_a_sample_of_pairs_is_stated_and_its_error_includes_the_sampling():
    rows, y = reference.sample(120, 3)
    whole = jl.pair_auc(jl.LDA(), rows, y)
    keys = jax.random.split(jax.random.key(0), 100)
    samples = [jl.pair_auc(jl.LDA(), rows, y, max_pairs=100, key=key) for key in keys]
    aucs, errors = np.array([(each.auc, each.standard_error) for each in samples]).T
    assert abs(aucs.mean() - whole.auc) < 3 * aucs.std() / 10
    assert_allclose(np.mean(errors**2), whole.standard_error**2 + aucs.var(), rtol=0.2)
    assert "a random 100 of 3,600 pairs" in repr(samples[0])
    assert len(np.unique(samples[0].pairs, axis=0)) == 100
    assert_array_equal(y[samples[0].pairs], [[0, 1]] * 100)


def test_failed_pairs_give_nan():
    with pytest.warns(jl.FitWarning, match="(?s)SINGULAR in 56 of 56 pairs.*AUC is NaN"):
        assert np.isnan(jl.pair_auc(jl.LDA(), X[:, [0, 1, 1]], Y).auc)


@pytest.mark.parametrize(
    ("model", "y", "options", "message"),
    [
        (jl.LDA(), Y, {"groups": np.arange(15)}, "refuses groups"),
        (jl.LDA(), np.arange(15) % 3, {}, "two classes"),
        (jl.LDA(), np.arange(15) == 3, {}, "Class True has 1"),
        (jl.LDA(), Y, {"max_pairs": 0}, "max_pairs"),
        (jl.Gaussian(), None, {}, "probabilities"),
    ],
)
def test_what_has_no_pairs_is_refused(model, y, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jl.pair_auc(model, X, y, **options)


@pytest.mark.parametrize(("x64", "unit"), [(True, 1e-4), (False, 0.1)])
def test_gaps_below_the_solvers_tolerance_are_no_ties(x64, unit):
    rows = (X * unit).astype(np.float32)
    expected = wins(reference.logistic(2), rows.astype(float), Y, np.ones(15), 14).mean()
    with jax.enable_x64(x64):
        assert_allclose(jl.pair_auc(jl.Logistic(), transforms.in_jax(rows), Y).auc, expected)
        with pytest.warns(jl.FitWarning, match="hardly vary"):
            jl.pair_auc(jl.Logistic(), transforms.in_jax(rows * 1e-4), Y)
