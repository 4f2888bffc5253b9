"""The solver knows nothing of classes: every route proves the folds of a Poisson regression."""

from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import jaxlin as jl
from jaxlin._engine.folds import partition
from jaxlin._engine.hold_out import hold_out
from jaxlin._engine.route import Route
from jaxlin._engine.rule import Task
from jaxlin._glm import plan
from jaxlin._glm.choose import choose_rule
from jaxlin._glm.loss import Likelihood, Loss, batched_like
from jaxlin._glm.penalty import Penalty
from jaxlin._glm.plan import Shapes
from jaxlin._glm.specification import Specification
from jaxlin.optim._solver import read_solver
from tests import reference, stages, transforms

M = 3.0  # the log rate is M * eta, so that the curvature changes faster than the outputs


@dataclass(frozen=True)
class PoissonLoss(Loss):
    curvature_rate = M

    def value(self, eta):
        return (jnp.exp(M * eta) - self.targets * M * eta)[:, 0]

    def residual(self, eta, change=0.0):
        return M * (jnp.exp(M * (eta + change)) - batched_like(self.targets, eta))

    def curvature(self, eta):
        return lambda k, j: M**2 * jnp.exp(M * eta)[:, k]

    def third(self, eta):
        return lambda a, b, c: M**3 * jnp.exp(M * eta)[:, a]


@dataclass(frozen=True)
class Counts(Likelihood):
    def loss(self, data):
        return PoissonLoss(jnp.asarray(data.y, float)[:, None], jnp.ones(1, bool))


@dataclass(frozen=True)
class Regression(jl.Model):
    l2: float = 5.0
    standardize: bool = jl.static(False)

    def _fast_rule(self, task, n_folds):
        penalty = Penalty(self.l2, self.standardize)
        return choose_rule(Specification(likelihood=Counts(), penalty=penalty), task, n_folds)


def held_out(model, X, y, groups=None, *, tol=1e-6, traced=False):
    n_groups = None if groups is None else groups.max() + 1
    data = jl.Data(X=X, y=y, groups=groups, n_groups=n_groups)
    folds = partition(data)[0]
    task = Task(model, data, read_solver(tol=tol), folds.width, False, traced, traced, None)
    return hold_out(task, folds, plain=False, progress=False)


def refit(model, X, y, out):
    """Newton's method in NumPy, on the rows that are left."""
    rows, counts = np.column_stack([X, np.ones(len(X))]), y[~out]
    training = M * rows[~out]
    penalty = np.append(model.l2 * (X[~out].var(axis=0) if model.standardize else 1 + 0 * X[0]), 0)
    coef = np.zeros(rows.shape[1])
    for _ in range(100):
        rate = np.exp(training @ coef)
        hessian = training.T @ (rate[:, None] * training) + np.diag(penalty)
        step = np.linalg.solve(hessian, training.T @ (rate - counts) + penalty * coef)
        coef -= step / max(1, np.abs(training @ step).max())
        if np.abs(step).max() < 1e-13:
            return rows[out] @ coef
    raise AssertionError("the reference did not converge")


def counts(n, d):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, d)) * (rng.random((n, d)) < max(0.2, 3 / d))
    return X, rng.poisson(np.exp(1 + X[:, 0] / 2)).astype(float)


ROUTES = {
    "SharedSteps": Route.SHARED_STEPS,
    "DualRule": Route.DUAL,
    "alone": Route.OWN_NEWTON,
    "Screen": Route.EXPANSION,
}


@pytest.mark.parametrize(
    ("model", "shape", "size", "stage"),
    [
        (Regression(), (60, 3), 1, "SharedSteps"),
        (Regression(standardize=True), (60, 3), 3, "SharedSteps"),
        (Regression(l2=200.0), (40, 90), 1, "SharedSteps"),
        (Regression(l2=200.0), (40, 90), 1, "DualRule"),
        (Regression(), (300, 3), 150, "alone"),
        (Regression(), (6000, 3), 1, "Screen"),
    ],
    ids=["primal", "scaled groups", "span", "dual", "own Newton", "expansion"],
)
def test_each_route_is_within_its_bound_of_the_refits(model, shape, size, stage, monkeypatch):
    monkeypatch.setattr(plan, "SMALL", 0)
    (X, y), groups = counts(*shape), np.arange(shape[0]) // size
    given = scipy.sparse.csr_array(X) if stage == "DualRule" else X
    with stages.watching() as finished:
        held = held_out(model, given, y, groups if size > 1 else None)
    assert stages.share(finished, stage) > 0.9
    assert held.route is ROUTES[stage]
    assert not held.status.any() and held.error_bound.max() <= 1e-6
    for row in {*np.argsort(-held.error_bound)[:4], *np.argsort(-np.abs(X[:, 0]))[:4]}:
        out = groups == groups[row]
        errors = np.abs(held.values[out, 0] - refit(model, X, y, out))
        assert np.all(errors <= held.error_bound[out] + 1e-12)


def test_a_loose_bound_allows_for_how_fast_the_curvature_changes():
    X, y = counts(60, 3)
    held = held_out(Regression(), X, y, tol=0.1)
    exact = np.concatenate([refit(Regression(), X, y, np.arange(60) == row) for row in range(60)])
    errors = np.abs(held.values[:, 0] - exact)
    assert np.all(errors <= held.error_bound) and np.max(errors / held.error_bound) > 0.1


def test_its_derivative_is_that_of_finite_differences():
    X, y = counts(60, 3)

    def total(l2, traced=False):
        return held_out(Regression(l2), X, y, tol=1e-11, traced=traced).values[:, 0] @ y

    slope = transforms.jit(jax.grad(lambda l2: total(l2, traced=True)))(5.0)
    assert_allclose(slope, reference.slope(total, 5.0, 1.0, h=1e-2), rtol=1e-6)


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
        (WORDS, 1, Route.DUAL),
        (WORDS, 2, Route.SHARED_STEPS),
        (replace(WORDS, standardize=True), 1, Route.SHARED_STEPS),
        (replace(WORDS, n_rows=8500), 1, Route.NO_HESSIAN),
    ],
)
def test_the_route_follows_from_the_shapes(shapes, width, route):
    assert plan.plan(shapes, width=width, n_folds=shapes.n_rows // width) is route
