"""Many outcomes under `vmap`. tests/test_conformance.py maps every model over a setting."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import RidgeCV

import jaxlin as jl
from jaxlin._run import blockwise, lapack
from jaxlin.models._regression import _ridge
from tests import reference, transforms
from tests import reference_glm as glm

RNG = np.random.default_rng(0)
X, WIDE = RNG.normal(size=(20, 4)), RNG.normal(size=(20, 30))
OUTCOMES, GROUPS = X[:, 0] + RNG.normal(size=(5, 20)), np.arange(20) // 3
ONES, PENALTIES = np.ones(20), np.array([0.1, 1, 30])


def ridge(X, y, weights, l2=2.0, groups=None):
    held = jl.loo(jl.GLM(l2=l2), X, y, weights=weights, groups=groups)
    return held.predictions, held.error_bound, held.status


over_outcomes = transforms.jit(jax.vmap(ridge, (None, 0, None)))


def refitted(X, y, weights, l2=2.0, groups=None):
    return reference.refits(glm.predictor(glm.gaussian(), l2=l2), X, y, weights, groups)


@pytest.fixture
def without_steps(monkeypatch):
    """Only the closed form can then give a number."""
    steps = _ridge._by_steps
    monkeypatch.setattr(_ridge, "_by_steps", lambda job: steps(job).unless_invalid(False))
    fresh = transforms.jit(lambda *job: _ridge.hold_out_ridge.__wrapped__(*job))
    monkeypatch.setattr("jaxlin.models._regression._model.hold_out_ridge", fresh)


@pytest.mark.optimised
def test_a_ridge_sweep_of_many_outcomes_takes_one_decomposition(without_steps):
    def sweep(y):
        return jl.sweep(jl.GLM(), X, y, grid={"l2": PENALTIES}).squared_error

    peer = RidgeCV(PENALTIES, store_cv_results=True).fit(X, OUTCOMES.T)
    found = transforms.run_at_full_precision(jax.vmap(sweep), OUTCOMES)
    assert_allclose(found, peer.cv_results_.mean(axis=0), rtol=1e-10)
    equations = transforms.equations_of(jax.make_jaxpr(jax.vmap(sweep))(OUTCOMES))
    decompositions = [e for e in map(lapack.unguarded, equations) if e.primitive.name == "svd"]
    assert [eqn.invars[0].aval.shape for eqn in decompositions] == [(19, 4)]


@pytest.mark.parametrize(("rows", "groups"), [(WIDE, None), (X, GROUPS)])
def test_the_closed_form_serves_weights_groups_and_wide_rows(rows, groups, without_steps):
    weights = np.linspace(0.5, 2, 20)
    mapped = jax.vmap(lambda y: ridge(rows, y, weights, groups=groups))
    values, bounds, status = transforms.jit(mapped)(OUTCOMES)
    expected = np.array([refitted(rows, y, weights, groups=groups) for y in OUTCOMES], float)
    assert not status.any() and bounds.max() < 1e-10
    assert np.all(np.abs(values - expected) <= bounds + 1e-13)


@pytest.mark.parametrize(
    ("rows", "weights"),
    [(X, np.append(0, ONES[1:])), (X * np.array([[1e9, 1, 1, 1]]), ONES)],
    ids=["a weight of 0", "mixed units"],
)
def test_where_the_closed_form_does_not_serve_the_steps_do(rows, weights):
    values, _, status = over_outcomes(rows, OUTCOMES, weights)
    expected = np.array([refitted(rows, y, weights) for y in OUTCOMES], float)
    assert_allclose(values, expected, atol=3e-6)
    assert not status.any()


def test_a_bad_outcome_spoils_no_other():
    spoiled = np.vstack([OUTCOMES[:3], 7 * ONES, np.append(np.nan, ONES[1:])])
    values, _, status = over_outcomes(X, spoiled, ONES)
    assert_allclose(values[:4], [*over_outcomes(X, OUTCOMES, ONES)[0][:3], 7 * ONES], atol=1e-12)
    assert status.max(axis=1).tolist() == [0, 0, 0, 0, jl.Status.INVALID_INPUT]


def test_the_gradient_of_ridge_sweeps_is_that_of_refits():
    """There are as many outcomes as penalties, so that no shape would show their axes swapped."""

    def loss(l2):
        errors = jax.vmap(lambda y: jl.sweep(jl.GLM(), X, y, grid={"l2": l2}).squared_error)
        return errors(OUTCOMES[:3])[1].sum()

    def error(l2):
        return float(np.mean((refitted(X, OUTCOMES[1], ONES, l2) - OUTCOMES[1]) ** 2))

    expected = [reference.slope(error, l2, 1.0) for l2 in PENALTIES]
    assert_allclose(transforms.jit(jax.grad(loss))(PENALTIES), expected, rtol=1e-5)


def poisson(y):
    held = jl.loo(jl.GLM(jl.families.Poisson()), X, y)
    return held.predictions, held.status.max()


@pytest.mark.on_cpu
def test_an_outcome_without_an_optimum_is_flagged_alone_and_solved_alone():
    counts = np.vstack([np.round(np.abs(OUTCOMES[:2])), 0 * ONES])
    values, status = transforms.jit(jax.vmap(poisson))(counts)
    assert status.tolist() == [0, 0, jl.Status.SEPARATED]
    expected = reference.refits(glm.predictor(glm.poisson()), X, counts[1])
    assert_allclose(np.log(values[1]), expected.astype(float), atol=1e-6)
    equations = transforms.equations_of(jax.make_jaxpr(jax.vmap(poisson))(jnp.ones((97, 20))))
    loops = [eqn for eqn in equations if eqn.primitive.name == "while"]
    assert loops and not any(97 in var.aval.shape for eqn in loops for var in eqn.outvars)


@pytest.mark.parametrize("model", [jl.GLM(), jl.GLM(jl.families.Poisson())])
def test_no_array_has_more_than_a_block_or_a_number_for_each_outcome_and_row(model):
    def sweep(y):
        return jl.sweep(model, X, y, grid={"l2": PENALTIES}).squared_error

    outcomes = jax.ShapeDtypeStruct((100_000, 20), float)
    equations = transforms.equations_of(jax.make_jaxpr(jax.vmap(sweep))(outcomes))
    largest = max(var.aval.size for eqn in equations for var in eqn.outvars)
    assert largest <= max(1.01 * outcomes.size, blockwise.CACHED)
