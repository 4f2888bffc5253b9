"""Every route proves the folds of a user's family, with an offset, and the shapes choose it."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse

import jaxlin as jl
from jaxlin._data.sparse import Sparse
from jaxlin._engine.folds import Folds
from jaxlin._engine.route import Route
from jaxlin._engine.task import Task
from jaxlin._glm import shapes
from jaxlin.optim._solver import read_solver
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
    "DualSteps": Route.DUAL,
    "OwnNewton": Route.OWN_NEWTON,
    "Expanded": Route.EXPANSION,
}


@pytest.mark.parametrize(
    ("settings", "shape", "size", "stage"),
    [
        ({"l2": 5.0}, (60, 3), 1, "SharedSteps"),
        ({"l2": 5.0, "standardize": True}, (60, 3), 3, "SharedSteps"),
        ({"l2": 200.0}, (40, 90), 1, "SharedSteps"),
        ({"l2": 200.0}, (40, 90), 1, "DualSteps"),
        ({"l2": 5.0}, (300, 3), 150, "OwnNewton"),
        ({"l2": 5.0}, (6000, 3), 1, "Expanded"),
    ],
    ids=["primal", "scaled groups", "span", "dual", "own Newton", "expansion"],
)
def test_each_route_is_within_its_bound_of_the_refits(settings, shape, size, stage, monkeypatch):
    monkeypatch.setattr(shapes, "SMALL", 0)
    (X, y, offset), groups = counts(*shape), np.arange(shape[0]) // size
    model, given = (
        jl.GLM(Steep(), **settings),
        scipy.sparse.csr_array(X) if stage == "DualSteps" else X,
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


def stages_for(model, n, d, *, n_classes=2, width=1, sparse=False):
    """The names of the stages that folds of this width go through. Nothing is computed."""
    names = []

    def note(X):
        data = jl.Data(X=X, y=np.arange(n) % n_classes, n_classes=n_classes)
        folds = Folds.of_members(np.arange(n - n % width).reshape(-1, width))
        task = Task(model=model, data=data, solver=read_solver(), width=width, traced=True)
        planned = model._plan(task, folds).stages
        names.extend(type(stage).__name__ for stage in planned if stage.takes(width))

    X = Sparse(np.ones(n), np.arange(n), np.arange(n), (n, d)) if sparse else np.empty((n, d))
    jax.eval_shape(note, X)
    return list(dict.fromkeys(names))  # `OwnNewton` comes once for each of its methods


@pytest.mark.parametrize(
    ("settings", "shape", "options", "before"),
    [
        ({}, (500, 20), {}, ["SharedSteps"]),
        ({}, (500, 20), {"width": 50}, []),
        ({}, (5000, 20), {}, ["Expanded", "SharedSteps"]),
        ({}, (5000, 20), {"n_classes": 3}, ["SharedSteps"]),
        ({}, (5000, 20), {"width": 2}, ["SharedSteps"]),
        ({}, (500, 9000), {"sparse": True}, ["DualSteps"]),
        ({}, (500, 9000), {"sparse": True, "width": 2}, ["SharedSteps"]),
        ({"standardize": True}, (500, 9000), {"sparse": True}, ["SharedSteps"]),
        ({"l1": 1.0}, (50, 1000), {}, ["WorkingSets"]),
        ({"l1": 1.0}, (500, 20), {}, ["OwnSupports"]),
    ],
)
def test_the_stages_follow_from_the_shapes(settings, shape, options, before):
    assert stages_for(jl.Logistic(**settings), *shape, **options) == [*before, "OwnNewton"]


def test_too_many_unknowns_for_a_hessian_are_refitted():
    assert stages_for(jl.Logistic(), 8500, 9000, sparse=True) == ["Refits"]
