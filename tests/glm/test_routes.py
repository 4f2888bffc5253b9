"""Every route proves the folds of a user's family, with an offset, and the shapes choose it."""

from dataclasses import dataclass, replace

import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse

import jaxlin as jl
from jaxlin._engine.route import Route
from jaxlin._glm import plan
from jaxlin._glm.plan import Shapes
from tests import reference_glm, stages

M = 3.0


@dataclass(frozen=True)
class Steep(jl.Family):
    """Poisson, with the log rate M * eta, so that the curvature changes faster than `eta`."""

    curvature_rate = M

    def log_likelihood(self, eta, y):
        return y * M * eta - jnp.exp(M * eta)

    def mean(self, eta):
        return jnp.exp(M * eta)


def counts(n, d):
    rng = np.random.default_rng(0)
    X, offset = rng.normal(size=(n, d)) * (rng.random((n, d)) < max(0.2, 3 / d)), rng.random(n) / 4
    return X, rng.poisson(np.exp(1 + X[:, 0] / 2 + M * offset)).astype(float), offset


def errors(held, model, X, y, offset, rows, groups=None):
    settings = {"l2": model.l2 / M**2, "standardize": model.standardize}
    exact = reference_glm.held_out_eta(
        reference_glm.poisson(), X, y, groups=groups, offset=M * offset, rows=rows, **settings
    )
    return np.abs(np.log(held.predictions)[rows] - exact) / M


ROUTES = {
    "SharedSteps": Route.SHARED_STEPS,
    "DualRule": Route.DUAL,
    "alone": Route.OWN_NEWTON,
    "Screen": Route.EXPANSION,
}


@pytest.mark.parametrize(
    ("settings", "shape", "size", "stage"),
    [
        ({"l2": 5.0}, (60, 3), 1, "SharedSteps"),
        ({"l2": 5.0, "standardize": True}, (60, 3), 3, "SharedSteps"),
        ({"l2": 200.0}, (40, 90), 1, "SharedSteps"),
        ({"l2": 200.0}, (40, 90), 1, "DualRule"),
        ({"l2": 5.0}, (300, 3), 150, "alone"),
        ({"l2": 5.0}, (6000, 3), 1, "Screen"),
    ],
    ids=["primal", "scaled groups", "span", "dual", "own Newton", "expansion"],
)
def test_each_route_is_within_its_bound_of_the_refits(settings, shape, size, stage, monkeypatch):
    monkeypatch.setattr(plan, "SMALL", 0)
    (X, y, offset), groups = counts(*shape), np.arange(shape[0]) // size
    model, given = (
        jl.GLM(Steep(), **settings),
        scipy.sparse.csr_array(X) if stage == "DualRule" else X,
    )
    with stages.watching() as finished:
        held = jl.loo(model, given, y, offset=offset, groups=groups if size > 1 else None)
    assert stages.share(finished, stage) > 0.9
    assert ROUTES[stage].words in repr(held)
    bound = np.asarray(held.error_bound)
    assert not held.status.any() and bound.max() <= 1e-6
    rows = np.append(np.argsort(-bound)[:4], np.argsort(-np.abs(X[:, 0]))[:4])
    assert np.all(errors(held, model, X, y, offset, rows, groups) <= bound[rows] + 1e-12)


def test_a_loose_bound_allows_for_how_fast_the_curvature_changes():
    (X, y, offset), model = counts(60, 3), jl.GLM(Steep(), l2=5.0)
    held = jl.loo(model, X, y, offset=offset, tol=0.1)
    shares = errors(held, model, X, y, offset, np.arange(60)) / np.asarray(held.error_bound)
    assert 0.1 < shares.max() <= 1


TABLE = Shapes(
    n_rows=500,
    n_features=20,
    n_scores=1,
    sparse=False,
    n_apart=0,
    standardize=False,
    balanced=False,
)
WORDS = replace(TABLE, n_features=9000, sparse=True)


@pytest.mark.parametrize(
    ("shapes", "width", "route"),
    [
        (TABLE, 1, Route.SHARED_STEPS),
        (TABLE, 129, Route.OWN_NEWTON),
        (replace(TABLE, n_scores=200), 1, Route.SHARED_STEPS),
        (replace(TABLE, n_rows=5000), 1, Route.EXPANSION),
        (replace(TABLE, n_rows=5000, n_scores=3), 1, Route.SHARED_STEPS),
        (replace(TABLE, n_rows=5000), 2, Route.SHARED_STEPS),
        (replace(TABLE, n_rows=5000, has_bound=False), 1, Route.SHARED_STEPS),
        (WORDS, 1, Route.DUAL),
        (WORDS, 2, Route.SHARED_STEPS),
        (replace(WORDS, standardize=True), 1, Route.SHARED_STEPS),
        (replace(WORDS, n_rows=8500), 1, Route.NO_HESSIAN),
    ],
)
def test_the_route_follows_from_the_shapes(shapes, width, route):
    assert plan.plan(shapes, width=width, n_folds=shapes.n_rows // width) is route
