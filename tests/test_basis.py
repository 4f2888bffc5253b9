import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import PolynomialFeatures

import jaxlin as jl
from examples.separable import SETS
from jaxlin import basis

X = np.random.default_rng(0).normal(size=(7, 3))


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (basis.Polynomial(degree=3), PolynomialFeatures(3, include_bias=False).fit_transform(X)),
        (basis.RBF(centers=X[:2], width=2), rbf_kernel(X, X[:2], gamma=1 / 8)),
        (basis.Sum() + basis.Norm(), np.column_stack([X.sum(axis=1), np.linalg.norm(X, axis=1)])),
        (jnp.max + basis.Columns(-1), np.column_stack([X.max(axis=1), X[:, 2]])),
        (
            basis.Columns(1, basis.Fourier(frequencies=[1, 3])),
            np.hstack([np.cos(X[:, 1:2] * [1, 3]), np.sin(X[:, 1:2] * [1, 3])]),
        ),
    ],
)
def test_a_basis_gives_its_formula(function, expected):
    assert_allclose(function(X), expected)
    assert_allclose(jax.jit(lambda function, X: function(X))(function, X), expected)


def test_derivatives_at_the_origin_are_finite():
    function = basis.Norm() + basis.Polynomial(degree=2) + basis.RBF(centers=[[0, 0]], width=1)
    assert_allclose(jax.grad(lambda X: function(X).sum())(np.zeros((1, 2))), [[1, 1]])


@pytest.mark.parametrize("name", SETS)
def test_a_basis_makes_the_set_separable(name):
    X, y, function = SETS[name]
    assert not jl.is_separable(X, y)
    assert jl.is_separable(function(X), y)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: basis.Polynomial(degree=0)(X), "degree must be"),
        (lambda: basis.Polynomial(degree=3)(np.ones((2, 1000))), "limit is 100,000"),
        (lambda: basis.RBF(centers=[0, 1], width=1)(X), r"shape \(centres, 3\)"),
        (lambda: basis.RBF(centers=X, width=-1)(X), "width must be above 0"),
        (lambda: basis.Columns([3])(X), "no column 3"),
        (lambda: basis.Columns(["age"])(X), "no column 'age'"),
        (lambda: basis.Columns([True, False, True]), "names or positions"),
        (lambda: basis.Identity() + basis.Norm, "must be an instance"),
    ],
)
def test_bad_settings_are_refused(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
