"""Folds whose statistics cannot be had by subtracting from those of all rows."""

import warnings

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxlin as jl
from tests import reference, transforms
from tests import reference_generative as exact

pytestmark = pytest.mark.optimised

GROUPS = np.arange(20) // 2
MODELS = {
    "naive": (jl.GaussianNB(), exact.gaussian_nb(), 2),
    "naive-wide-tied": (jl.GaussianNB(tie_classes=True), exact.gaussian_nb(True), 20),
    "lda": (jl.LDA(shrinkage=1e-3), exact.lda(1e-3), 2),
    "lda-wide": (jl.LDA(shrinkage=0.1), exact.lda(0.1), 24),
    "qda": (jl.QDA(), exact.qda(), 2),
}


def awkward(trait, n_features):
    X, y = reference.sample(20, n_features, 3)
    weights = np.random.default_rng(1).uniform(0.2, 3, 20)
    if trait == "outlier":
        X[:, :12] *= 1e-4
        X[0, :12] = 1e5 * np.eye(1, min(n_features, 12))
    if trait == "lone-value":
        X[:, 1:] = 0.1
        X[3, 1:] = 0.7
    if trait == "offset":
        X = np.round(X * 1024) / 1024 + 2**26
    if trait in ("tiny", "huge"):
        X *= 1e-200 if trait == "tiny" else 1e200
    if trait == "heavy":
        weights[5] = 1e9
    if trait == "far-and-weightless":
        X[5], weights[5] = 1e7 * X[5], 0
    if trait in ("class-of-one", "class-of-two"):
        y = np.where(np.arange(20) < 1 + trait.endswith("two"), 2, y % 2)
    return X, y, weights


TRAITS = "outlier lone-value offset tiny huge heavy far-and-weightless class-of-one class-of-two"


@pytest.mark.parametrize("groups", [None, GROUPS], ids=["rows", "groups"])
@pytest.mark.parametrize("name", MODELS)
def test_awkward_data_gives_the_refits(name, groups):
    model, densities, n_features = MODELS[name]
    for trait in TRAITS.split():
        if trait in ("tiny", "huge") and np.finfo(exact.LONG).max < 1e309:
            continue
        X, y, weights = awkward(trait, n_features)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", jl.FitWarning)
            held = jl.loo(model, X, y, weights=weights, groups=groups)
        same_fold = np.equal.outer(*[np.arange(20) if groups is None else groups] * 2)
        sizes = (~same_fold & (weights > 0)).astype(int) @ np.eye(3)[y]
        singular = (name == "qda") & (
            ((sizes > 0) & (sizes < 3)).any(axis=1) | (trait == "lone-value")
        )
        missing = (sizes == 0).any(axis=1)
        expected = jl.Status.SINGULAR * singular + jl.Status.MISSING_CLASS * missing
        assert_array_equal(held.status, expected, trait)
        assert np.isnan(held.log_proba[singular]).all()
        refits = reference.refits(exact.classifier(3, densities), X, y, weights, groups)
        assert_allclose(
            held.log_proba[~singular], refits[~singular].astype(float), 1e-8, 1e-8, err_msg=trait
        )


def test_one_row_that_carries_a_variance_is_finite_and_equals_the_refit():
    x, y = np.append(1e5, np.arange(2, 21) * 1e-4)[:, None], np.arange(20) % 2
    expected = reference.refits(exact.classifier(2, exact.gaussian_nb()), x, y).astype(float)
    assert np.isfinite(expected).all()
    assert_allclose(jl.loo(jl.GaussianNB(), x, y).log_proba, expected, rtol=1e-10, atol=1e-10)


def test_second_derivatives_go_through_a_fold_that_is_recomputed():
    X, y, weights = awkward("outlier", 2)
    X[:, 0] *= 1e4
    X[0, 0] = 3e4

    def loss(shrinkage):
        predict = exact.classifier(3, exact.lda(shrinkage))
        return reference.refits(predict, X, y, weights)[0].min().astype(float)

    def slope(shrinkage):
        return reference.slope(loss, shrinkage, 1, h=1e-3)

    ours = jax.grad(lambda s: jl.loo(jl.LDA(shrinkage=s), X, y, weights=weights).log_proba[0].min())
    found = transforms.jit(lambda s: jax.jvp(ours, (s,), (1.0,)))(0.3)
    assert_allclose(found, [slope(0.3), reference.slope(slope, 0.3, 1, h=1e-3)], rtol=1e-6)


@pytest.mark.parametrize(
    ("build", "densities", "trait"),
    [
        (
            lambda s: jl.PoissonNB(prior=jl.Gamma(shape=s, rate=0)),
            lambda s: exact.poisson_nb(s, 0),
            "class-of-one",
        ),
        (
            lambda s: jl.GaussianNB(var_smoothing=s),
            lambda s: exact.gaussian_nb(var_smoothing=s),
            "class-of-one",
        ),
        (lambda s: jl.QDA(shrinkage=s), exact.qda, "class-of-two"),
    ],
    ids=["poisson", "gaussian", "qda"],
)
def test_flagged_folds_leave_the_others_gradient_right(build, densities, trait):
    X, y, weights = awkward(trait, 2)
    X = np.round(5 * np.abs(X))

    def loss(setting):
        predict = exact.classifier(3, densities(setting))
        return reference.refits(predict, X, y, weights)[np.arange(2, 20), y[2:]].sum()

    def ours(setting):
        return jl.loo(build(setting), X, y, weights=weights).log_score[2:].sum()

    assert_allclose(transforms.jit(jax.grad(ours))(0.3), reference.slope(loss, 0.3, 1), rtol=1e-7)
