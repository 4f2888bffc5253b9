"""Standard errors, intervals and p-values of a `Logistic` or a `GLM`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jaxtyping import Array, Float

from jaxlin._data.columns import describe_columns, find_moments
from jaxlin._data.data import Data
from jaxlin._data.record import Record, added
from jaxlin._data.status import Status, converged
from jaxlin._data.text import show
from jaxlin._engine.summary import Request, Summary, with_intercept
from jaxlin._glm.cholesky import least_jitter
from jaxlin._glm.plan import Shapes
from jaxlin._glm.problem import Problem
from jaxlin._glm.space import Space
from jaxlin._glm.specification import Specification
from jaxlin.linear import Linear
from jaxlin.models._information import pose_at

# Classes x (1 + columns), up to which a fit of K classes inverts its Hessian once more. Every fit
# pays for that, whether or not its summary is read, and the cost grows with the cube.
MAX_CLASS_UNKNOWNS = 1000


@dataclass(frozen=True)
class Evidence(Record):
    """`errors` start with the intercept's. They are `None` where no Hessian has all the columns.

    With three classes or more they have a row for each, which is of its difference from the first
    class that has training rows.

    Attributes:
        freedom: For a built-in family, the rows' total weight less the number of parameters.
        pearson: Pearson's statistic over that, which is about 1 if the family's variance is right.
    """

    sd: Float[Array, " features"]
    errors: Float[Array, "*classes 1+features"] | None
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
    shapes = Shapes.of(spec, data)
    affordable = shapes.n_scores == 1 or shapes.n_unknowns <= MAX_CLASS_UNKNOWNS
    if (
        shapes.selects
        or shapes.balanced
        or shapes.in_span
        or not (shapes.has_hessian and affordable)
    ):
        return Evidence(column_sd(data), None)
    problem, eta = pose_at(spec, params, data)
    space = problem.space
    informed = problem if expected is None else expected(problem, eta)
    covariance = informed.inverse_hessian(eta, least_jitter(shapes.n_unknowns)).matrix
    if shapes.n_scores == 1:
        errors = _standard_errors(space, covariance)
    else:
        errors = jax.vmap(partial(_standard_errors, space))(_of_differences(problem, covariance))
    if expected is None:
        return Evidence(column_sd(data), errors)
    # (y - mean)² / variance is the squared residual over the expected curvature.
    residual, curvature = problem.loss.residual(eta)[:, 0], informed.loss.curvature(eta)(0, 0)
    squares = jnp.where((data.weights > 0) & (residual != 0), residual**2 / curvature, 0)
    freedom = jnp.sum(data.weights) - jnp.sum(space.scale > 0) - spec.intercept
    pearson = problem.loss.unit**2 * (data.weights @ squares) / freedom
    return Evidence(column_sd(data), errors, freedom, jnp.where(freedom > 0, pearson, jnp.nan))


def _standard_errors(space: Space, covariance: Float[Array, "size size"]) -> Float[Array, " size"]:
    """In the units of `X`, from the covariance of one score's coordinates."""
    to_intercept = jnp.append(1, -space.scaling.shift * space.scale)
    variances = jnp.diag(covariance).at[0].set(to_intercept @ covariance @ to_intercept)
    scale = jnp.append(1, jnp.where(space.scale > 0, space.scale, jnp.nan))
    return scale * jnp.sqrt(variances)


def _of_differences(problem: Problem, covariance: Array) -> Float[Array, "classes size size"]:
    """Cov(wₖ - wᵣ) = Cₖₖ - Cₖᵣ - Cᵣₖ + Cᵣᵣ, for each class k and the first r that has rows.

    The solver holds one class at 0, which need not be r. No difference depends on that choice.
    """
    C = covariance.reshape(*problem.shape, *problem.shape).transpose(1, 3, 0, 2)
    k, r = np.arange(len(C)), jnp.argmax(problem.loss.seen)
    return C[k, k] - C[:, r] - C[r] + C[r, r][None]


def _against_first_class(params: Linear, request: Request) -> tuple[Linear, int, Request]:
    """Each class's log odds against the first class that has rows, and that one's place."""
    coef = with_intercept(params).astype(float)
    absent = np.isneginf(coef[:, 0])
    coef[absent] = np.nan
    reference = int(np.argmin(absent))
    coef = coef - coef[reference]
    if absent.any():
        labels = " or ".join(repr(request.classes[k]) for k in np.flatnonzero(absent))
        request = request.noting(f"No training row has y = {labels}, whose figures are NaN.")
    return Linear(coef=coef[:, 1:], intercept=coef[:, 0]), reference, request


def checked_request(request: Request) -> Request:
    two_at_most = len(request.classes) <= 2
    # Of more classes, those that have rows are fitted just as if there were no others.
    sound = not request.status if two_at_most else converged(request.status)
    if sound:
        return request.noting("Rows are taken as independent, and weights as counts.")
    separated = request.status & int(Status.SEPARATED) and request.family is None
    remedy = "; Firth gives them on separated rows" * bool(separated and two_at_most)
    return request.objecting(f"the fit is flagged{remedy}")


def summarise(
    model: Any,
    params: Linear,
    evidence: Evidence | None,
    request: Request,
    *,
    balanced: bool = False,
    estimated_dispersion: bool = False,
) -> Summary:
    """Wald's inference. With `estimated_dispersion`, it takes Pearson's, and Student's t.

    A fit of three classes or more has no `evidence` if it was stored in the first format.
    """
    request, l2, reference = checked_request(request), np.asarray(model.l2), None
    if np.ndim(params.coef) == 2:
        params, reference, request = _against_first_class(params, request)
    coef = with_intercept(params)
    errors: Any = None if evidence is None or request.objection or balanced else evidence.errors
    if reference is not None and errors is not None:
        errors = np.where(np.isnan(coef), np.nan, errors)
    freedom = np.inf
    if estimated_dispersion and evidence is not None and errors is not None:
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
    elif l2.any() and np.size(params.coef):
        penalty = f"l2 = {show(l2)}{scaled}"
        request = request.objecting("the penalty pulls the coefficients towards 0")
        if errors is not None:
            request = request.noting("The standard errors are from the penalised Hessian.")
    if balanced:
        request = request.objecting("balanced weights are not counts of rows")
    if evidence is None:
        request = request.noting(
            "An earlier jaxlin stored this fit, without standard errors or the columns' standard "
            "deviations. Fit the model again for those."
        ).objecting("the fit has none stored")
    if errors is None:
        request = request.objecting("there are too many columns")
    intervals = p_values = None
    if request.objection is None:
        spread = np.asarray(errors, float)
        margins = spread * scipy.special.stdtrit(freedom, (1 + request.level) / 2)
        intervals = np.stack([coef - margins, coef + margins], axis=-1)
        with np.errstate(divide="ignore", invalid="ignore"):  # a perfect fit has errors of 0
            p_values = 2 * scipy.special.stdtr(freedom, -np.abs(coef / spread))
        kind = f", with Student's t on {freedom:g} degrees of freedom" * estimated_dispersion
        constant = " NaN marks a constant column." * bool(np.isnan(spread[~np.isnan(coef)]).any())
        request = request.noting(f"Intervals and p-values are Wald's{kind}.{constant}")
    return request.answer(
        params,
        None if evidence is None else evidence.sd,
        penalty,
        errors=errors,
        intervals=intervals,
        p_values=p_values,
        intercept=model.intercept,
        reference=reference,
    )
