"""The `Information` of a fit that the solver for linear predictors can pose."""

from collections.abc import Callable

import jax.numpy as jnp
from jaxtyping import Array

from jaxlin._data.data import Data
from jaxlin._engine.information import Information, NoInformation
from jaxlin._glm.cholesky import least_jitter
from jaxlin._glm.problem import Problem, pose
from jaxlin._glm.shapes import Shapes
from jaxlin._glm.specification import Specification
from jaxlin.linear import Linear

MOST_JITTER = 0.25  # its share of the weakest curvature, from which that may be only the jitter


def pose_at(spec: Specification, params: Linear, data: Data) -> tuple[Problem, Array]:
    """The problem of these rows, and their linear predictors under `params`."""
    problem = pose(spec, data)
    return problem, problem.eta(problem.space.restrict(*problem.loss.from_linear(params)))


def information_of(
    spec: Specification,
    params: Linear,
    data: Data,
    expected: Callable[[Problem, Array], Problem] | None = None,
) -> Information | NoInformation:
    """`expected` gives the problem whose Hessian, at this `eta`, is the expected information."""
    shapes = Shapes.of(spec, data)
    if shapes.selects:
        return NoInformation("an l1 penalty has no Hessian at 0")
    if shapes.in_span or not shapes.has_hessian:
        return NoInformation("there are too many columns for a Hessian")
    problem, eta = pose_at(spec, params, data)
    space, (size, scores) = problem.space, problem.shape
    if expected is not None:
        problem = expected(problem, eta)
    inverse = problem.inverse_hessian(eta, least_jitter(size))

    # With K classes, the inverse holds one class's score still, and `coef` is centred over all.
    # So a column's coefficients have the covariance C V C, from its block V and the centring C.
    blocks = jnp.diagonal(inverse.matrix.reshape(size, scores, size, scores), axis1=0, axis2=2)
    centring = problem.loss.centring()
    variances = jnp.einsum("ka,abj,kb->kj", centring, blocks, centring)[:, space.n_intercepts :]
    used = space.scale > 0
    errors = jnp.where(used, space.scale, jnp.nan)[None] * jnp.sqrt(variances)
    return Information(
        hessian=problem.hessian(eta),
        shift=space.scaling.shift,
        scale=space.scale,
        errors=errors.reshape(jnp.shape(params.coef)),
        n_free=(jnp.sum(used) + spec.intercept) * max(scores - 1, 1),
        singular=~(inverse.jitter_share < MOST_JITTER),
    )
