import re

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_breast_cancer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import jaxlin as jl
from tests import reference, transforms
from tests import reference_generative as exact

X, Y = reference.sample(18, 3, 3)


@pytest.mark.parametrize("shrinkage", [0, 0.3])
def test_lda_equals_scikit_learns(shrinkage):
    peer = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=shrinkage).fit(X, Y)
    fitted = jl.fit(jl.LDA(shrinkage=shrinkage), X, Y)
    assert_allclose(fitted.params.cov, peer.covariance_)
    assert_allclose(fitted.params.mean, peer.means_)
    assert_allclose(fitted.params.class_prior, peer.priors_)
    assert_allclose(fitted.log_proba(X + 1), peer.predict_log_proba(X + 1))


def test_classes_without_spread_are_singular():
    for verb in (jl.fit, jl.loo):
        with pytest.warns(jl.FitWarning, match="SINGULAR.*constant.*within a class.*shrinkage"):
            assert np.all(verb(jl.LDA(), [3, 3, 8, 8], [0, 0, 1, 1]).status == jl.Status.SINGULAR)


def test_shrinkage_mends_a_flat_class():
    X, y = [[0, 5], [1, 5], [2, 5], [4, 0], [5, 2], [7, 1]], [0, 0, 0, 1, 1, 1]
    with pytest.warns(jl.FitWarning, match="shrinkage"):
        fitted = jl.fit(jl.QDA(), X, y)
    with pytest.warns(jl.FitWarning, match="SINGULAR in 6 of 6"):
        assert fitted.status == jl.Status.SINGULAR and np.isnan(fitted.proba(X)).all()
    assert_array_equal(jl.fit(jl.QDA(shrinkage=0.1), X, y).predict(X), y)


def test_only_the_folds_that_are_singular_say_so():
    lone, collinear = X.copy(), X.copy()
    lone[:, 2], collinear[:, 2] = np.arange(18) == 4, 0.1 * X[:, 0] - 0.7 * X[:, 1]
    expected = reference.refits(exact.classifier(3, exact.lda()), lone, Y).astype(float)
    with pytest.warns(jl.FitWarning, match=r"SINGULAR in 1 of 18 rows \(4\)"):
        held = jl.loo(jl.LDA(), lone, Y)
    assert_allclose(np.delete(held.log_proba, 4, 0), np.delete(expected, 4, 0), atol=1e-10)
    with pytest.warns(jl.FitWarning, match="SINGULAR in 18 of 18"):
        jl.loo(jl.LDA(), collinear, Y)


def test_wide_rows_that_are_all_equal_in_a_class_are_singular():
    X, y = reference.sample(18, 20, 3)
    X[y == 2] = X[np.argmax(y == 2)]
    with pytest.warns(jl.FitWarning, match="SINGULAR in 18 of 18"):
        jl.loo(jl.QDA(shrinkage=0.3), X, y)


def test_a_row_without_weight_does_not_lend_equal_rows_a_spread():
    X, y = reference.sample(8, 10)
    X[1:] = y[1:, None]
    with pytest.warns(jl.FitWarning, match="SINGULAR"):
        jl.fit(jl.LDA(shrinkage=0.3), X, y, weights=np.arange(8) > 0)


@pytest.mark.parametrize("model", [jl.LDA(shrinkage=0.3), jl.QDA(shrinkage=0.3)], ids=repr)
def test_wide_rows_have_the_derivative_in_a_weight_of_zero(model):
    (X, y), first = reference.sample(10, 14), np.eye(10)[0]

    def score(weights):
        return jl.fit(model, X, y, weights=weights).log_proba(X / 3).sum()

    slope = (score(1 - first + 1e-7 * first) - score(1 - first)) / 1e-7
    assert_allclose(transforms.jit(jax.grad(score))(1 - first)[0], slope, rtol=1e-4)


def test_without_shrinkage_the_columns_units_do_not_matter():
    scaled = X * [1e-100, 1, 1e100]
    assert_allclose(jl.loo(jl.LDA(), scaled, Y).log_proba, jl.loo(jl.LDA(), X, Y).log_proba)


def test_float32_resolves_the_breast_cancer_covariance():
    X, y = load_breast_cancer(return_X_y=True)
    X = X.astype(np.float32)
    with jax.enable_x64(False):
        held = jl.loo(jl.LDA(), transforms.in_jax(X), y)
    predict = exact.classifier(2, exact.lda())
    for row in np.argsort(held.log_score)[:5]:
        expected = predict(np.delete(X, row, 0), np.delete(y, row), np.ones(568), X[[row]])[0]
        assert_allclose(np.asarray(held.log_proba)[row], expected.astype(float), rtol=0, atol=1e-3)


@pytest.mark.parametrize("model", [jl.LDA(shrinkage=0.1), jl.QDA(shrinkage=0.1)])
def test_wide_data_never_forms_a_square_of_the_columns(model):
    X, y = reference.sample(12, 501)

    def everything(X):
        return jl.loo(model, X, y).log_loss + jl.fit(model, X, y).log_proba(X).sum()

    shapes = re.findall(r"\[([\d,]+)\]", str(jax.make_jaxpr(jax.grad(everything))(X)))
    assert max(shape.split(",").count("501") for shape in shapes) == 1


def test_many_classes_of_unequal_size():
    X, y = (
        reference.sample(50, 2)[0],
        np.random.default_rng(0).permutation(np.minimum(np.arange(50) // 5, 5)),
    )
    for labels in (y, 5 - y):
        expected = reference.refits(exact.classifier(6, exact.qda()), X, labels).astype(float)
        assert_allclose(jl.loo(jl.QDA(), X, labels).log_proba, expected, rtol=1e-9, atol=1e-9)


def test_kept_parameters_are_each_folds_own():
    held = jl.loo(jl.QDA(), X, Y, keep_params=True)
    rows = X[(Y[0] == Y) & (np.arange(18) > 0)]
    assert_allclose(held.params.cov[0, Y[0]], np.cov(rows.T, bias=True))
    assert not held.error_bound.any()
