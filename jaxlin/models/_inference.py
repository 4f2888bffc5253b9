"""Standard errors, intervals and p-values of a fit with one score."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax.numpy as jnp
import numpy as np
import scipy.special
from jaxtyping import Array, Float

from jaxlin._data.columns import describe_columns, find_moments
from jaxlin._data.data import Data
from jaxlin._data.record import Record, added
from jaxlin._data.status import Status
from jaxlin._data.text import show
from jaxlin._engine.summary import Request, Summary
from jaxlin._glm.cholesky import least_jitter
from jaxlin._glm.plan import Shapes
from jaxlin._glm.problem import Problem, pose
from jaxlin._glm.specification import Specification
from jaxlin.linear import Linear


@dataclass(frozen=True)
class Evidence(Record):
    """`errors` start with the intercept's. They are `None` where no Hessian has all the columns.

    Attributes:
        freedom: For a built-in family, the rows' total weight less the number of parameters.
        pearson: Pearson's statistic over that, which is about 1 if the family's variance is right.
    """

    sd: Float[Array, " features"]
    errors: Float[Array, " 1+features"] | None
    freedom: Float[Array, ""] | None = added(None, since=2)
    pearson: Float[Array, ""] | None = added(None, since=2)


def column_sd(data: Data) -> Float[Array, " features"]:
    columns = describe_columns(data.X, data.weights)
    sd = columns.unit * jnp.sqrt(find_moments(data.X, data.weights, columns).variance)
    return jnp.where(columns.constant, 0, sd)


def gather(
    spec: Specification,
    params: Linear,
    data: Data,
    expected: Callable[[Problem, Array], Problem] | None = None,
) -> Evidence:
    """`expected` gives the problem whose Hessian, at this `eta`, is the expected information."""
    if (shapes := Shapes.of(spec, data)).selects or shapes.in_span or not shapes.has_hessian:
        return Evidence(column_sd(data), None)
    problem = pose(spec, data)
    space = problem.space
    eta = problem.eta(space.restrict(*problem.loss.from_linear(params)))
    informed = problem if expected is None else expected(problem, eta)
    covariance = informed.inverse_hessian(eta, least_jitter(problem.shape[0])).matrix
    to_intercept = jnp.append(1, -space.scaling.shift * space.scale)
    variances = jnp.diag(covariance).at[0].set(to_intercept @ covariance @ to_intercept)
    scale = jnp.append(1, jnp.where(space.scale > 0, space.scale, jnp.nan))
    errors = scale * jnp.sqrt(variances)
    if expected is None:
        return Evidence(column_sd(data), errors)
    # (y - mean)² / variance is the squared residual over the expected curvature.
    residual, curvature = problem.loss.residual(eta)[:, 0], informed.loss.curvature(eta)(0, 0)
    squares = jnp.where((data.weights > 0) & (residual != 0), residual**2 / curvature, 0)
    freedom = jnp.sum(data.weights) - jnp.sum(space.scale > 0) - spec.intercept
    pearson = problem.loss.unit**2 * (data.weights @ squares) / freedom
    return Evidence(column_sd(data), errors, freedom, jnp.where(freedom > 0, pearson, jnp.nan))


def checked_request(request: Request) -> Request:
    if not request.status:
        return request.noting("Rows are taken as independent, and weights as counts.")
    separated = request.status & int(Status.SEPARATED) and request.family is None
    remedy = "; Firth gives them on separated rows" * bool(separated)
    return request.objecting(f"the fit is flagged{remedy}")


def summarise(
    model: Any,
    params: Linear,
    evidence: Evidence,
    request: Request,
    *,
    balanced: bool = False,
    estimated_dispersion: bool = False,
) -> Summary:
    """Wald's inference. With `estimated_dispersion`, it takes Pearson's, and Student's t."""
    request, l2 = checked_request(request), np.asarray(model.l2)
    errors: Any = None if request.objection or balanced else evidence.errors
    freedom = np.inf
    if estimated_dispersion and errors is not None:
        freedom, errors = float(np.asarray(evidence.freedom)), np.asarray(errors)
        errors = errors * np.sqrt(np.asarray(evidence.pearson)) if freedom > 0 else None
        if errors is None:
            request = request.objecting("the rows' total weight leaves none to find a dispersion")
    penalty, partly = "none", "" if np.all(model.standardize) else "partly "
    scaled = f", on {partly}standardised columns" if np.any(model.standardize) else ""
    if (l1 := model._lasso_strength) is not None:
        penalty = f"l1 = {show(l1)}" + f", l2 = {show(l2)}" * bool(l2.any())
        penalty += scaled
        request = replace(request, selects=True).objecting(
            "the same rows have selected the columns, which makes those that remain look more "
            "certain than they are"
        )
    elif l2.any() and len(evidence.sd):
        penalty = f"l2 = {show(l2)}{scaled}"
        request = request.objecting("the penalty pulls the coefficients towards 0")
        if errors is not None:
            request = request.noting("The standard errors are from the penalised Hessian.")
    if balanced:
        request = request.objecting("balanced weights are not counts of rows")
    if errors is None:
        request = request.objecting("there are too many columns")
    intervals = p_values = None
    if request.objection is None:
        coef, spread = np.append(params.intercept, params.coef), np.asarray(errors, float)
        margins = np.outer(spread, [-1, 1]) * scipy.special.stdtrit(
            freedom, (1 + request.level) / 2
        )
        intervals = coef[:, None] + margins
        with np.errstate(divide="ignore", invalid="ignore"):  # a perfect fit has errors of 0
            p_values = 2 * scipy.special.stdtr(freedom, -np.abs(coef / spread))
        kind = f", with Student's t on {freedom:g} degrees of freedom" * estimated_dispersion
        constant = " NaN marks a constant column." * bool(np.isnan(spread).any())
        request = request.noting(f"Intervals and p-values are Wald's{kind}.{constant}")
    return request.answer(
        params,
        evidence.sd,
        penalty,
        errors=errors,
        intervals=intervals,
        p_values=p_values,
        intercept=model.intercept,
    )
