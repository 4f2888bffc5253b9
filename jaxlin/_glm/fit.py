"""The fit to all rows, with its status."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from jaxlin._data.columns import are_constant
from jaxlin._data.data import Data
from jaxlin._data.status import Status, flag
from jaxlin._engine.estimate import Estimate
from jaxlin._glm.newton import error_bounds, explain, solve
from jaxlin._glm.problem import Problem, pose
from jaxlin._glm.specification import Specification
from jaxlin.optim._solver import Solver


def fit_by_newton(spec: Specification, data: Data, solver: Solver) -> Estimate:
    """The fit, without derivatives. `tol` limits the error for every training row."""
    spec, data, solver = jax.lax.stop_gradient((spec, data, solver))
    problem = pose(spec, data)
    # The last digits cost one more step at most, and users print coefficients.
    point = solve(problem, jnp.zeros(problem.shape), solver, margin=1e-3)
    bound = jnp.max(jnp.where(data.weights > 0, error_bounds(problem, point), 0))
    status = explain(problem, point, bound, solver.tol)
    unknown = flag(has_unknown_effect(spec, data, problem), Status.SINGULAR)
    return Estimate(problem.to_linear(point.best), status | unknown)


def may_have_unknown_effect(spec: Specification, problem: Problem) -> Bool[Array, ""]:
    """Whether an unpenalised column is constant in the training rows, and there are other rows."""
    unused = problem.space.scaling.scale == 0
    return (
        jnp.array(False)
        if spec.penalty.standardize
        else unused.any() & (problem.weights == 0).any()
    )


def has_unknown_effect(spec: Specification, data: Data, problem: Problem) -> Bool[Array, ""]:
    """Whether such a column differs in one of those rows, whose prediction is then arbitrary."""
    scaling = problem.space.scaling

    def differs() -> Array:
        return jnp.any((scaling.scale == 0) & ~are_constant(data.X, jnp.ones_like(data.weights)))

    return jax.lax.cond(may_have_unknown_effect(spec, problem), differs, lambda: False)


def faults_without_penalty(spec: Specification, data: Data, solver: Solver) -> Int[Array, ""]:
    """What Newton's method finds where `l2` has a zero. An optimizer sees only a small gradient."""
    faults = int(Status.SEPARATED | Status.SINGULAR)
    return jax.lax.cond(
        jnp.any(jnp.asarray(spec.penalty.l2) == 0),
        lambda: fit_by_newton(spec, data, solver).status & faults,
        lambda: flag(False, Status.OK),
    )
