"""Implicit derivatives of a logistic fit: one solve with its own Hessian."""

from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxlin._data.data import Data
from jaxlin._data.matrix import take_rows
from jaxlin._engine.estimate import loss
from jaxlin.linear import Linear
from jaxlin.models.logistic._cholesky import least_jitter
from jaxlin.models.logistic._links import link_for
from jaxlin.models.logistic._problem import pose
from jaxlin.models.logistic._space import Space
from jaxlin.optim._implicit import implicit

if TYPE_CHECKING:
    from jaxlin.models.logistic._model import Logistic


def differentiable(
    model: "Logistic", data: Data, params: Linear, space: Space | None = None
) -> Linear:
    """The optimum `params`, with implicit derivatives. `space` saves choosing one again."""
    link = link_for(data)
    finite = link.from_linear(params)
    return link.to_linear(*implicit(_loss, finite, (model, data, space), solve_with_own_hessian))


def log_proba_tangent(
    data: Data, params: Linear, rows: Int[Array, " width"]
) -> Float[Array, "width classes"]:
    """Zeros that have the derivatives of these rows' log probabilities.

    Added to the solver's values, which are free of the cancellation between offset and intercept.
    """
    link = link_for(data)
    coef, intercept = link.from_linear(params)
    few = isinstance(data.X, jax.Array) and len(rows) < len(data.X)
    logits = take_rows(data.X, rows) @ coef if few else take_rows(data.X @ coef, rows)
    values = jnp.where(link.seen[None], link.log_proba(logits + intercept[None]), 0)
    return values - jax.lax.stop_gradient(values)


def _loss(params: tuple[Array, Array], args: Any) -> Array:
    model, data, _ = args
    return loss(link_for(data).to_linear(*params), (model, data))


def solve_with_own_hessian(
    params: tuple[Array, Array], args: Any, b: tuple[Array, Array]
) -> tuple[Array, Array]:
    """The inverse Hessian in the units of `X`, by way of the space."""
    model, data, space = args
    problem = pose(model, data, space)
    space, link = problem.space, problem.link
    logits = data.X @ params[0] + params[1][None]
    inverse = problem.inverse_hessian(logits, least_jitter(problem.shape[0] * problem.shape[1]))

    def expand(w: Array) -> tuple[Array, Array]:
        return space.expand(link.centred(w))

    (pulled,) = jax.linear_transpose(expand, jnp.zeros(problem.shape))(b)
    coef, intercept = expand(inverse(pulled))
    if space.span is not None:
        # Outside the rows' span the only curvature is the penalty's, which is 1 in these units.
        scale = space.scale.at[space.span.apart].set(0)[:, None]
        scaled = scale * link.centred(b[0] - space.scaling.shift[:, None] * b[1][None])
        outside = scale * (scaled - space.span.expand(space.span.project(scaled)))
        coef, intercept = coef + outside, intercept - space.scaling.shift @ outside
    return coef, intercept if model.intercept else jnp.zeros_like(intercept)
