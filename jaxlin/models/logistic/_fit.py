"""Logistic regression's own fit, and its derivatives."""

from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from jaxlin._data.columns import mean_distance
from jaxlin._data.data import Data
from jaxlin._data.matrix import dot
from jaxlin._data.status import Status, flag
from jaxlin._engine.estimate import Estimate, loss
from jaxlin.linear import Linear
from jaxlin.models.logistic._basis import Basis
from jaxlin.models.logistic._cholesky import least_jitter
from jaxlin.models.logistic._links import link_for
from jaxlin.models.logistic._newton import error_bounds, explain, solve
from jaxlin.models.logistic._problem import Problem, pose
from jaxlin.optim._implicit import implicit
from jaxlin.optim._solver import Solver

if TYPE_CHECKING:
    from jaxlin.models.logistic._model import Logistic


def fit_by_newton(model: "Logistic", data: Data, solver: Solver) -> Estimate:
    """The fit, without derivatives. `tol` limits the error for every training row."""
    model, data, solver = jax.lax.stop_gradient((model, data, solver))
    problem = pose(model, data)
    # The last digits cost one more step at most, and users print coefficients.
    point = solve(problem, jnp.zeros(problem.shape), solver, margin=1e-3)
    bound = jnp.max(jnp.where(data.weights > 0, error_bounds(problem, point), 0))
    status = explain(problem, point, bound, solver.tol)
    unknown = flag(has_unknown_effect(model, data, problem), Status.SINGULAR)
    return Estimate(problem.to_linear(point.best), status | unknown)


def has_unknown_effect(model: "Logistic", data: Data, problem: Problem) -> Bool[Array, ""]:
    """Whether an unpenalised column is constant in the training rows, and differs in another row."""
    if model.standardize:
        return jnp.array(False)
    scaling = problem.basis.scaling
    unused = scaling.scale == 0

    def differs() -> Array:
        away = mean_distance(data.X, jnp.ones_like(data.weights), scaling.columns.centre)
        return jnp.any(unused & (away > 0))

    return jax.lax.cond(unused.any(), differs, lambda: False)


def differentiable(
    model: "Logistic", data: Data, params: Linear, basis: Basis | None = None
) -> Linear:
    """The optimum `params`, with implicit derivatives. `basis` saves choosing one again."""
    link = link_for(data)
    finite = link.from_linear(params)
    return link.to_linear(*implicit(_loss, finite, (model, data, basis), _solve))


def _loss(params: tuple[Array, Array], args: Any) -> Array:
    model, data, _ = args
    return loss(link_for(data).to_linear(*params), (model, data))


def _solve(params: tuple[Array, Array], args: Any, b: tuple[Array, Array]) -> tuple[Array, Array]:
    """The inverse Hessian in the units of `X`, by way of the basis."""
    model, data, basis = args
    problem = pose(model, data, basis)
    basis, link = problem.basis, problem.link
    logits = dot(data.X, params[0]) + params[1][None]
    inverse = problem.inverse_hessian(logits, least_jitter(problem.shape[0] * problem.shape[1]))

    def expand(w: Array) -> tuple[Array, Array]:
        return basis.expand(link.centred(w))

    (pulled,) = jax.linear_transpose(expand, jnp.zeros(problem.shape))(b)
    coef, intercept = expand(inverse(pulled))
    if basis.span is not None:
        # Outside the rows' span the only curvature is the penalty's, which is 1 in these units.
        scale = basis.scale.at[basis.span.apart].set(0)[:, None]
        scaled = scale * link.centred(b[0] - basis.scaling.shift[:, None] * b[1][None])
        outside = scale * (scaled - basis.span.expand(basis.span.project(scaled)))
        coef, intercept = coef + outside, intercept - basis.scaling.shift @ outside
    return coef, intercept if model.intercept else jnp.zeros_like(intercept)


def faults_without_penalty(model: "Logistic", data: Data, solver: Solver) -> Int[Array, ""]:
    """What Newton's method finds where `l2` has a zero: an optimizer can only see a small gradient."""
    faults = int(Status.SEPARATED | Status.SINGULAR)
    return jax.lax.cond(
        jnp.any(jnp.asarray(model.l2) == 0),
        lambda: fit_by_newton(model, data, solver).status & faults,
        lambda: flag(False, Status.OK),
    )
