"""Standard errors, intervals and p-values of a two-class fit."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import scipy.special
from jaxtyping import Array, Float

from jaxlin._data.columns import describe_columns, find_moments
from jaxlin._data.data import Data
from jaxlin._data.record import Record
from jaxlin._data.status import Status
from jaxlin._data.text import show
from jaxlin._engine.summary import Request, Summary
from jaxlin._glm.cholesky import least_jitter
from jaxlin._glm.plan import Shapes
from jaxlin._glm.problem import pose
from jaxlin._glm.specification import Specification
from jaxlin.linear import Linear


@dataclass(frozen=True)
class Evidence(Record):
    """`errors` start with the intercept's. They are `None` where no Hessian has all the columns."""

    sd: Float[Array, " features"]
    errors: Float[Array, " 1+features"] | None


def column_sd(data: Data) -> Float[Array, " features"]:
    columns = describe_columns(data.X, data.weights)
    sd = columns.unit * jnp.sqrt(find_moments(data.X, data.weights, columns).variance)
    return jnp.where(columns.constant, 0, sd)


def gather(spec: Specification, params: Linear, data: Data) -> Evidence:
    if (shapes := Shapes.of(spec, data)).in_span or not shapes.has_hessian:
        return Evidence(column_sd(data), None)
    problem = pose(spec, data)
    space = problem.space
    logits = problem.eta(space.restrict(*problem.loss.from_linear(params)))
    covariance = problem.inverse_hessian(logits, least_jitter(problem.shape[0])).matrix
    to_intercept = jnp.append(1, -space.scaling.shift * space.scale)
    variances = jnp.diag(covariance).at[0].set(to_intercept @ covariance @ to_intercept)
    scale = jnp.append(1, jnp.where(space.scale > 0, space.scale, jnp.nan))
    return Evidence(column_sd(data), scale * jnp.sqrt(variances))


def checked_request(request: Request) -> Request:
    if not request.status:
        return request.noting("Rows are taken as independent, and weights as counts.")
    remedy = "; Firth gives them on separated rows" * bool(request.status & int(Status.SEPARATED))
    return request.objecting(f"the fit is flagged{remedy}")


def summarise(spec: Specification, params: Linear, evidence: Evidence, request: Request) -> Summary:
    request, l2 = checked_request(request), np.asarray(spec.penalty.l2)
    errors = None if request.objection or spec.balanced else evidence.errors
    penalty = "none"
    if l2.any():
        penalty = f"l2 = {show(l2)}" + ", on standardised columns" * spec.penalty.standardize
        request = request.objecting("the penalty pulls the coefficients towards 0")
        if errors is not None:
            request = request.noting("The standard errors are from the penalised Hessian.")
    if spec.balanced:
        request = request.objecting("balanced weights are not counts of rows")
    if errors is None:
        request = request.objecting("there are too many columns")
    intervals = p_values = None
    if request.objection is None:
        coef, spread = np.append(params.intercept, params.coef), np.asarray(errors, float)
        margins = np.outer(spread, [-1, 1]) * scipy.special.ndtri(0.5 + request.level / 2)
        intervals, p_values = (
            coef[:, None] + margins,
            2 * scipy.special.ndtr(-np.abs(coef / spread)),
        )
        constant = " NaN marks a constant column." * bool(np.isnan(spread).any())
        request = request.noting(f"Intervals and p-values are Wald's.{constant}")
    return request.answer(
        params,
        evidence.sd,
        penalty,
        errors=errors,
        intervals=intervals,
        p_values=p_values,
        intercept=spec.intercept,
    )
