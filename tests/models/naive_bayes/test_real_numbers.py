import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn import naive_bayes as peers

import jaxlin as jl
from jaxlin.models import naive_bayes
from tests import reference
from tests import reference_generative as exact

X, Y = reference.sample(18, 3, 3)
WEIGHTS = np.random.default_rng(1).uniform(0.2, 3, 18)


@pytest.mark.parametrize("scale", [1, 1e-8])
def test_units_and_other_columns_do_not_matter(scale):
    x, y = np.array([0, 2, 4, 6]) * scale, [0, 0, 1, 1]
    assert_allclose(jl.fit(jl.GaussianNB(), x, y).proba([2.25 * scale])[0, 0], 0.952574, atol=1e-6)
    fitted = jl.fit(jl.GaussianNB(), np.column_stack([x, [-1e6, 1e6, -1e6, 1e6]]), y)
    assert_allclose(fitted.proba([[2.25 * scale, 0]])[0, 0], 0.952574, atol=1e-6)


def test_smoothing_by_the_largest_equals_scikit_learns_refits():
    def predict(X, y, weights, X_new):
        return peers.GaussianNB(var_smoothing=0.01).fit(X, y).predict_log_proba(X_new)

    rows, model = X * [1, 10, 0], jl.GaussianNB(var_smoothing=0.01, smooth_by_largest=True)
    assert_allclose(jl.loo(model, rows, Y).log_proba, reference.refits(predict, rows, Y))


@pytest.mark.parametrize(("tie_classes", "tie_features"), [(True, False), (False, True)])
def test_tied_variances_with_gaps_and_a_constant_column(tie_classes, tie_features):
    rows = X * [1, 10, 0]
    rows[[0, 3, 7], [0, 1, 2]] = np.nan
    settings = {"tie_classes": tie_classes, "tie_features": tie_features, "var_smoothing": 0.1}
    expected = reference.refits(
        exact.classifier(3, exact.gaussian_nb(**settings)), rows, Y, WEIGHTS
    )
    held = jl.loo(jl.GaussianNB(**settings), rows, Y, weights=WEIGHTS)
    assert_allclose(held.log_proba, expected.astype(float), atol=1e-12)


def test_a_class_without_values_of_a_feature_takes_those_of_all_rows():
    rows, first = X * [1, np.nan, 1], np.argmax(Y == 0)
    rows[(Y == 0) & (np.arange(18) != first), 2] = np.nan
    expected = reference.refits(exact.classifier(3, exact.gaussian_nb()), rows, Y)
    assert_allclose(jl.loo(jl.GaussianNB(), rows, Y).log_proba, expected.astype(float), atol=1e-9)
    params = jl.fit(jl.GaussianNB(), rows, Y, weights=np.arange(18) != first).params
    assert_allclose(
        [params.mean[0, 2], params.variance[0, 2]], [X[Y > 0, 2].mean(), X[Y > 0, 2].var()]
    )
    assert_array_equal(np.isinf(params.variance).all(axis=0), [False, True, False])


def test_a_class_without_spread_needs_smoothing():
    rows = np.where((Y == 0)[:, None], 1.0, X)
    with pytest.warns(jl.FitWarning, match="SINGULAR.*var_smoothing"):
        assert np.all(jl.loo(jl.GaussianNB(var_smoothing=0), rows, Y).status == jl.Status.SINGULAR)


def test_wide_data_is_summarised_in_blocks_of_columns():
    X, y = reference.sample(600, 600)
    params = jl.fit(jl.GaussianNB(var_smoothing=0), X, y).params
    assert_allclose(params.variance, [X[y == k].var(axis=0) for k in (0, 1)])


def test_the_joint_likelihood_is_that_of_the_estimates():
    model = jl.GaussianNB(var_smoothing=0)
    params = naive_bayes.estimate(model, X, Y)
    each = [stats.norm(X[k == Y].mean(axis=0), X[k == Y].std(axis=0)).logpdf(X) for k in range(3)]
    assert_allclose(naive_bayes.log_joint(model, params, X), np.sum(each, axis=2).T - np.log(3))
