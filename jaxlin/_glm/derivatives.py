r"""Implicit derivatives of a fit: one solve with its own Hessian.

At the optimum the gradient $g$ is 0 for all settings and data $\theta$, so
$\partial\beta = -H^{-1}\, \partial_\theta g$. JAX finds the last factor from `objective`.
Under an `l1` penalty, that holds on the support, and the other coefficients stay 0.
"""

from dataclasses import replace
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxlin._data.columns import describe_columns
from jaxlin._data.data import Data, plus_offset
from jaxlin._data.matrix import take_rows
from jaxlin._glm.cholesky import least_jitter
from jaxlin._glm.coupled.loss import CoupledLoss
from jaxlin._glm.l1.support import solve_on_support
from jaxlin._glm.loss import Loss
from jaxlin._glm.problem import offset_of, pose, take_offset
from jaxlin._glm.space import Space
from jaxlin._glm.specification import Specification
from jaxlin.linear import Linear
from jaxlin.optim._implicit import implicit

Coefficients: TypeAlias = tuple[Float[Array, "features scores"], Float[Array, " scores"]]
Given: TypeAlias = tuple[Specification, Data, Space | None]


def differentiable(
    spec: Specification, data: Data, params: Linear, space: Space | None = None
) -> Linear:
    """The optimum `params`, with implicit derivatives. `space` saves choosing one again."""
    loss = spec.likelihood.loss(data)
    finite = loss.from_linear(params)
    return loss.to_linear(*implicit(objective, finite, (spec, data, space), solve_with_own_hessian))


def output_tangent(loss: Loss, data: Data, params: Linear, rows: Int[Array, " width"]) -> Any:
    """Zeros that have the derivatives of these rows' outputs.

    Added to the solver's values, which are free of the cancellation between offset and intercept.
    """
    coef, intercept = loss.from_linear(params)
    if isinstance(loss, CoupledLoss):
        return jax.tree.map(
            _zeros_with_slopes, loss.held_out(_eta(loss, data, coef, intercept), rows)
        )
    few = isinstance(data.X, jax.Array) and len(rows) < len(data.X)
    eta = take_rows(data.X, rows) @ coef if few else take_rows(data.X @ coef, rows)
    eta = plus_offset(eta + intercept[None], take_offset(offset_of(loss, data), rows))
    return _zeros_with_slopes(loss.outputs(eta))


def _zeros_with_slopes(values: Array) -> Array:
    values = jnp.where(jnp.isneginf(values), 0, values)  # of a class without training rows
    return values - jax.lax.stop_gradient(values)


def _eta(loss: Loss, data: Data, coef: Array, intercept: Array) -> Float[Array, "rows scores"]:
    return plus_offset(loss.predictors(data.X @ coef, intercept), offset_of(loss, data))


def objective(params: Coefficients, given: Given) -> Float[Array, ""]:
    """In the units of `X`. A parameter that must be 0 does not enter it."""
    (coef, intercept), (spec, data, _) = params, given
    coef = jnp.where(spec.left_out(describe_columns(data.X, data.weights))[:, None], 0, coef)
    if (l1 := spec.penalty.l1) is not None:  # in the loss's units, as `coef` is
        spec = replace(spec, penalty=replace(spec.penalty, l1=l1 / spec.likelihood.loss(data).unit))
    return data_term(spec, data, coef, intercept) + spec.penalty_on(data)(coef.T)


def data_term(spec: Specification, data: Data, coef: Array, intercept: Array) -> Float[Array, ""]:
    loss, weights = spec.likelihood.loss(data), spec.row_weights(data)
    if isinstance(loss, CoupledLoss):
        weights = jnp.append(weights, loss.extra_weights)
    return weights @ loss.value(_eta(loss, data, coef, spec.intercept * intercept))


def solve_with_own_hessian(params: Coefficients, given: Given, b: Coefficients) -> Coefficients:
    """The inverse Hessian in the units of `X`, by way of the space."""
    spec, data, space = given
    problem = pose(spec, data, space)
    space, loss = problem.space, problem.loss
    eta = _eta(loss, data, *params)
    (pulled,) = jax.linear_transpose(problem.expand, jnp.zeros(problem.shape))(b)
    if problem.l1 is None:
        solved = problem.inverse_hessian(eta, least_jitter(pulled.size))(pulled)
    else:
        solved = solve_on_support(problem, space.restrict(*params), eta, pulled)
    coef, intercept = problem.expand(solved)
    if space.span is not None:
        # Outside the rows' span the only curvature is the penalty's, which is 1 in these units.
        scale = space.scale.at[space.span.apart].set(0)[:, None]
        scaled = scale * loss.centred(
            b[0] - space.scaling.shift[:, None] * b[1][None, : loss.n_scores]
        )
        outside = scale * (scaled - space.span.expand(space.span.project(scaled)))
        coef, intercept = coef + outside, intercept - space.shift_of(outside).ravel()
    return coef, intercept if spec.intercept else jnp.zeros_like(intercept)
