"""`Regressor`, by scikit-learn's own checks and within its tools."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import PoissonRegressor
from sklearn.utils.estimator_checks import parametrize_with_checks

import jaxlin as jl
from jaxlin.sklearn import Classifier, Regressor
from tests import reference_glm as glm
from tests import user_models

X, Y = glm.sample("Poisson", 30, 3)


@parametrize_with_checks([Regressor(jl.GLM())])
def test_scikit_learns_checks_pass(estimator, check):
    with jax.enable_x64(False):
        check(estimator)


def test_it_equals_poisson_regressor_in_float64_with_the_flag_off():
    weights = 1 + np.arange(30) % 3
    theirs = PoissonRegressor(alpha=2 / weights.sum(), solver="newton-cholesky", tol=1e-12)
    theirs.fit(X, Y, sample_weight=weights)
    for model in (jl.GLM(jl.families.Poisson()), user_models.ConvexCounts()):
        with jax.enable_x64(False):
            ours = Regressor(model).set_params(model__l2=2.0).fit(X, Y, sample_weight=weights)
            assert_allclose(ours.predict(X), theirs.predict(X), rtol=1e-8)
        assert_allclose(
            [*ours.coef_, ours.intercept_], [*theirs.coef_, theirs.intercept_], rtol=1e-7
        )


def test_each_estimator_refuses_the_others_models():
    with pytest.raises(TypeError, match="use Classifier"):
        Regressor(jl.Encoded(jl.Logistic())).fit(X, Y)
    with pytest.raises(TypeError, match="Use Regressor"):
        Classifier(jl.GLM()).fit(X, Y)
