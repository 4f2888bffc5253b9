"""The bound is true, or the row is flagged: with a far `y`, wild cells and float32."""

import warnings
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import jaxlin as jl
from tests import reference_glm as glm

EXACT = np.longdouble
# The first and second derivatives of each loss in eta.
SLOPES = {
    "Gaussian": lambda eta, y: (eta - y, np.ones_like(y)),
    "Poisson": lambda eta, y: (np.exp(eta) - y, np.exp(eta)),
    "Gamma": lambda eta, y: (1 - y * np.exp(-eta), y * np.exp(-eta)),
    "Binomial": lambda eta, y: binomial_slopes(eta, y, 1 - y),
    "NegativeBinomial": lambda eta, y: binomial_slopes(eta, y, 1),
}

pytestmark = pytest.mark.skipif(np.finfo(EXACT).eps > 1e-18, reason="needs a long double")


@dataclass(frozen=True)
class Squares(jl.Family):
    """A Gaussian that the solver cannot recognise, and so cannot centre."""

    curvature_rate = 0.0

    def log_likelihood(self, eta, y):
        return -((y - eta) ** 2) / 2

    def mean(self, eta):
        return eta


def binomial_slopes(eta, successes, failures):
    p, q = special.expit(eta), special.expit(-eta)
    return failures * p - successes * q, (successes + failures) * p * q


def refit(kind, X, y, offset, row, start, intercept):
    """That row's linear predictor, after Newton steps from `start` with long double gradients."""
    kept = np.arange(len(y)) != row
    origin = EXACT(np.median(y)) * (kind == "Gaussian" and intercept)
    centre, shift = (np.median(each, axis=0) * intercept for each in (X, offset))
    offset = offset.astype(EXACT) - shift
    A = np.column_stack([X.astype(EXACT) - centre, np.full(len(y), intercept)])
    coef = np.append(start.coef, start.intercept - origin + shift + centre @ start.coef).astype(
        EXACT
    )
    penalty = np.append(np.ones(X.shape[1]), not intercept)
    for _ in range(12):
        first, second = SLOPES[kind](A[kept] @ coef + offset[kept], y[kept] - origin)
        H = (A[kept].T * second) @ A[kept] + np.diag(penalty)
        scale = np.diag(H) ** -0.5
        gradient = scale * (first @ A[kept] + penalty * coef)
        coef -= scale * np.linalg.solve(
            np.float64(scale * H * scale[:, None]), np.float64(gradient)
        )
    return A[row] @ coef + offset[row] + origin


def awkward(kind, seed, dtype):
    rng, (X, y) = np.random.default_rng(seed), glm.sample(kind, 30, 3, seed)
    digits = 4 if dtype == np.float32 else 10
    far = 10.0 ** rng.integers(digits + 1)
    if kind != "Binomial":
        y = y + far if kind == "Gaussian" else y * far
    X[:, 2] += 2000 * (seed % 3 == 0)
    X[0, seed % 3] = rng.choice([-1, 1]) * (10.0 ** rng.integers(1, digits + 1) - 1)
    offset = rng.normal(size=30) / 4 + rng.choice([0, far if kind == "Gaussian" else 9])
    return [each.astype(dtype) for each in (X, y, offset)]


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("kind", [*SLOPES, "own", "no intercept", "Logistic"])
def test_each_row_is_within_its_bound_or_flagged(kind, dtype, seeds=range(6)):
    law = {"own": "Gaussian", "no intercept": "Gaussian", "Logistic": "Binomial"}.get(kind, kind)
    family = Squares() if kind == "own" else getattr(jl.families, law)()
    model = (
        jl.Logistic() if kind == "Logistic" else jl.GLM(family, intercept=kind != "no intercept")
    )
    tol, proven = 1e-3 if dtype == np.float32 else 1e-6, []
    for seed in seeds:
        X, y, offset = awkward(law, seed, dtype)
        y = y.round() if kind == "Logistic" else y
        with warnings.catch_warnings(action="ignore", category=jl.FitWarning):
            with jax.enable_x64(dtype == np.float64):
                held = jl.loo(model, jnp.asarray(X), y, offset=offset)
                found = np.asarray(held.log_proba if kind == "Logistic" else held.predictions)
            X, y, offset = (each.astype(float) for each in (X, y, offset))
            starts = jl.loo(model, X, y, offset=offset, keep_params=True).params
        sound, bounds = np.asarray(held.status) == 0, np.asarray(held.error_bound)
        assert np.all(bounds[sound] <= 1.001 * tol * (y.std() if law == "Gaussian" else 1))
        proven.append(sound.mean())
        for row in np.flatnonzero(sound[:8]):
            start = jax.tree.map(lambda each, row=row: np.asarray(each)[row], starts)
            eta = refit(law, X, y, offset, row, start, model.intercept)
            ends = eta + bounds[row] * np.array([-1, 1], EXACT)
            if kind == "Logistic":
                exact = -np.logaddexp(0, eta * np.array([1, -1]))
                assert np.abs(found[row] - exact).max() <= bounds[row], (seed, row)
            elif law == "Gaussian":
                assert ends[0] <= found[row] <= ends[1], (seed, row)
            else:  # the inverse link rounds too, and may overflow
                with np.errstate(over="ignore", under="ignore"):
                    means = (special.expit if law == "Binomial" else np.exp)(ends)
                    low, high = (means * (1 + 4 * np.finfo(dtype).eps * np.array([-1, 1]))).astype(
                        dtype
                    )
                assert low - np.finfo(dtype).tiny <= found[row] <= high, (seed, row)
    assert np.mean(proven) > (0.3 if kind in ("own", "no intercept") else 0.8)


def wild_cell(seed, far, wild):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(30, 3))
    y = far + X[:, 0] + rng.normal(size=30)
    X[0, 0] = wild
    return X, y


@pytest.mark.parametrize("seed", range(4))
def test_a_wild_cell_beside_a_far_y_gets_its_refit(seed):
    X, y = wild_cell(seed, 1e6, 999_999_999)
    held = jl.loo(jl.GLM(), X, y)
    start = jl.fit(jl.GLM(), X[1:], y[1:]).params
    exact = refit("Gaussian", X, y, np.zeros(30), 0, jax.tree.map(np.asarray, start), True)
    assert (
        abs(EXACT(float(held.predictions[0])) - exact)
        <= float(held.error_bound[0])
        <= 1e-6 * y.std()
    )


def test_a_y_too_far_for_tol_is_flagged_and_passes_with_a_wider_one():
    X, y = wild_cell(0, 1e12, 0)
    with pytest.warns(jl.FitWarning, match="MAX_STEPS in 30 of 30 rows.*far `y`"):
        assert np.all(jl.loo(jl.GLM(), X, y).error_bound > np.spacing(1e12) / 2)
    near = jl.loo(jl.GLM(), X, y - 1e12).predictions
    assert_allclose(
        jl.loo(jl.GLM(), X, y, tol=1e-3).predictions - 1e12, near, atol=np.spacing(1e12)
    )


@pytest.mark.parametrize(("dtype", "far"), [(np.float64, 2.0**40), (np.float32, 2.0**17)])
def test_a_far_offset_only_moves_a_logistic_intercept(dtype, far):
    X, y = glm.sample("Binomial", 30, 3)
    X, y, offset = X.astype(dtype), y.round(), np.arange(30) % 7 / 4
    near = jl.loo(jl.Logistic(), X.astype(float), y, offset=offset, tol=1e-10, keep_params=True)
    with jax.enable_x64(dtype == np.float64):
        held = jl.loo(jl.Logistic(), jnp.asarray(X), y, offset=offset + far, keep_params=True)
    errors = np.abs(np.asarray(held.log_proba) - np.asarray(near.log_proba)).max(axis=1)
    assert np.all(errors <= np.asarray(held.error_bound) + 1e-10)
    intercepts = np.asarray(held.params.intercept, float) + far
    assert_allclose(intercepts, near.params.intercept, atol=2 * np.spacing(dtype(far)))
