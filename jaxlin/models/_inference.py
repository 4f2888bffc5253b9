"""Standard errors, intervals and p-values of the models of linear predictors."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxlin._data.columns import describe_columns, find_moments
from jaxlin._data.data import Data
from jaxlin._data.record import Record, added
from jaxlin._data.status import Status, converged
from jaxlin._data.text import show
from jaxlin._engine.covariance import CentredCovariance, by_student
from jaxlin._engine.jackknife import Doubt, Jackknife, first_doubt, taken_as_independent
from jaxlin._engine.summary import Summary
from jaxlin._engine.summary_request import Request, with_intercept
from jaxlin._glm.cholesky import least_jitter
from jaxlin._glm.deletions import Deletions
from jaxlin._glm.problem import Problem
from jaxlin._glm.shapes import Shapes
from jaxlin._glm.space import Space
from jaxlin._glm.specification import Specification
from jaxlin.linear import Linear
from jaxlin.models._information import pose_at
from jaxlin.models._jackknife import are_whole, centred, jackknife_of

# Classes x (1 + columns), up to which a fit of K classes inverts its Hessian once more. Every fit
# pays for that, whether or not its summary is read, and the cost grows with the cube.
MAX_CLASS_UNKNOWNS = 1000


@dataclass(frozen=True)
class Evidence(Record):
    """`errors` are Wald's, the intercept's first, or `None` without a Hessian of all columns.

    With three classes or more they have a row for each, which is of its difference from the first
    class that has training rows.

    Attributes:
        freedom: For a `GLM`, the number of rows less that of the parameters.
        pearson: Pearson's statistic over that, which is about 1 if the family's variance is right.
        jackknife: `None` where `errors` is, and in a fit that was stored before format 3.
        covariance: Wald's. It is `None` in those cases too, and where a `Fit` does not keep it.
    """

    sd: Float[Array, " features"]
    errors: Float[Array, "*classes 1+features"] | None
    freedom: Float[Array, ""] | None = added(None, since=2)
    pearson: Float[Array, ""] | None = added(None, since=2)
    jackknife: Jackknife | None = added(None, since=3)
    covariance: CentredCovariance | None = added(None, since=3)


@dataclass(frozen=True, kw_only=True)
class Dispersion:
    """What a fit's residuals say of its variance. `pearson` and `freedom` are as in `Evidence`.

    Attributes:
        counts: Whether the weights can be taken as counts of rows.
        rejected: Whether the residuals reject the variance that Wald's errors would assume.
    """

    pearson: Float[Array, ""] | None = None
    freedom: Float[Array, ""] | None = None
    counts: Bool[Array, ""]
    rejected: Bool[Array, ""] | bool = False


def column_sd(data: Data) -> Float[Array, " features"]:
    columns = describe_columns(data.X, data.weights)
    sd = columns.unit * jnp.sqrt(find_moments(data.X, data.weights, columns).variance)
    return jnp.where(columns.constant, 0, sd)


def gather(
    spec: Specification,
    params: Linear,
    data: Data,
    *,
    jackknife: bool,
    examine: Callable[[Problem, Array], tuple[Problem, Dispersion]] | None = None,
) -> Evidence:
    """What a `Fit` keeps for `summarise`.

    Args:
        jackknife: As for `FitReader.evidence`.
        examine: Of a problem and its `eta`, gives the problem whose Hessian is the information to
            use, and the dispersion. By default those are the problem itself, and none.
    """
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
    informed, dispersion = problem, Dispersion(counts=are_whole(data.weights))
    if examine is not None:
        informed, dispersion = examine(problem, eta)
    hessian = informed.hessian(eta)
    inverse = informed.invert(hessian, eta, least_jitter(len(hessian)))
    space, covariance = problem.space, inverse.matrix
    if shapes.n_scores == 1:
        errors, covariance = _standard_errors(space, covariance), covariance[None, :, None]
    else:
        covariance, k = _of_differences(problem, covariance), np.arange(shapes.n_scores)
        errors = jax.vmap(partial(_standard_errors, space))(covariance[k, :, k])
    doubt = first_doubt(data, counts=dispersion.counts, rejected=dispersion.rejected)
    known = (hessian, inverse) if informed is problem else None
    deletions = partial(Deletions.of, problem, eta, data, known)
    found = jackknife_of(doubt, problem, deletions if jackknife else None)
    wald = centred(space, covariance)
    return Evidence(column_sd(data), errors, dispersion.freedom, dispersion.pearson, found, wald)


def _standard_errors(space: Space, covariance: Float[Array, "size size"]) -> Float[Array, " size"]:
    """In the units of `X`, from the covariance of one score's coordinates."""
    to_intercept = space.to_intercept
    variances = jnp.diag(covariance).at[0].set(to_intercept @ covariance @ to_intercept)
    return space.to_units * jnp.sqrt(variances)


def _of_differences(
    problem: Problem, covariance: Array
) -> Float[Array, "classes size classes size"]:
    """Cov(wₖ - wᵣ, wₗ - wᵣ) = Cₖₗ - Cₖᵣ - Cᵣₗ + Cᵣᵣ, where r is the first class that has rows.

    The solver holds one class at 0, which need not be r. No difference depends on that choice.
    """
    C = covariance.reshape(*problem.shape, *problem.shape).transpose(1, 0, 3, 2)
    C = C - C[(r := jnp.argmax(problem.loss.seen))][None]
    return C - C[:, :, r][:, :, None]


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
        return request
    separated = request.status & int(Status.SEPARATED) and not (request.family or request.subject)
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
    """Wald's inference, or the jackknife's where there is a `Doubt` of it.

    Args:
        evidence: A fit of three classes or more has none if it was stored in the first format.
        estimated_dispersion: Whether Wald's errors take Pearson's dispersion, and Student's t.
    """
    request, reference = checked_request(request), None
    if np.ndim(params.coef) == 2:
        params, reference, request = _against_first_class(params, request)
    coef = with_intercept(params)
    has_errors = evidence is not None and evidence.errors is not None and not request.objection
    penalty, request = _describe_penalty(model, request)
    if balanced:
        request = request.objecting("balanced weights are not counts of rows")
    if evidence is None:
        request = request.noting(
            "An earlier jaxlin stored this fit, without standard errors or the columns' standard "
            "deviations. Fit the model again for those."
        ).objecting("the fit has none stored")
    inferred: dict[str, Any] = {}
    if evidence is not None and has_errors and not balanced:
        wald = np.where(np.isnan(coef), np.nan, np.asarray(evidence.errors, float))
        if request.objection is None and np.isnan(wald[~np.isnan(coef)]).any():
            request = request.noting("NaN marks a constant column.")
        found = evidence.jackknife
        if found is not None and int(found.doubt) == Doubt.DISPERSION and request.objection:
            # They are still the posterior's standard deviations, and no test rests on them.
            method = f"the penalised Hessian's, which give no intervals: {Doubt.DISPERSION.words}"
            inferred, request = {"errors": wald}, request.with_errors(method)
        elif found is not None and found.doubt:
            inferred, request = found.inference(request, coef, ~np.isnan(wald))
        else:
            inferred, request = _by_wald(request, coef, wald, evidence, estimated_dispersion)
    if not inferred:
        request = request.objecting("there are too many columns")
    sd = None if evidence is None else evidence.sd
    return request.answer(
        params,
        sd,
        penalty,
        **inferred,
        intercept=model._fits_intercept and not request.cutpoints,
        reference=reference,
    )


def _by_wald(
    request: Request, coef: Any, errors: Any, evidence: Evidence, estimated_dispersion: bool
) -> tuple[dict[str, Any], Request]:
    """What `Request.answer` takes of the inference."""
    freedom, covariance = np.inf, evidence.covariance
    if estimated_dispersion:
        if not (freedom := float(np.asarray(evidence.freedom))) > 0:
            return {}, request.objecting("the rows leave none to find a dispersion")
        errors = errors * np.sqrt(np.asarray(evidence.pearson))
        covariance = covariance and covariance.times(float(np.asarray(evidence.pearson)))
    request = taken_as_independent(request, evidence.jackknife, "Wald's")
    if request.objection is not None:  # only a penalty gets this far
        note = "The standard errors are from the penalised Hessian."
        return {"errors": errors}, request.noting(note)
    kind = f", with Student's t on {freedom:g} degrees of freedom" * estimated_dispersion
    request = request.noting(f"Intervals and p-values are Wald's{kind}.")
    return by_student(coef, errors, freedom, request.level, covariance), request


def _describe_penalty(model: Any, request: Request) -> tuple[str, Request]:
    """The penalty in words, and the request with any objection that follows from it."""
    l2, partly = np.asarray(model.l2), "" if np.all(model.standardize) else "partly "
    scaled = f", on {partly}standardised columns" if np.any(model.standardize) else ""
    free = model._unpenalised(len(request.columns))
    request = replace(request, unpenalised=free)
    if model.penalty_factor is not None:
        scaled = f", times penalty_factor{scaled}"
    if (l1 := model._lasso_strength) is not None:
        request = replace(request, selects=True).objecting(
            "the same rows have selected the columns, which makes those that remain look more "
            "certain than they are"
        )
        return f"l1 = {show(l1)}" + f", l2 = {show(l2)}" * bool(l2.any()) + scaled, request
    if not free.all():
        request = request.objecting("the penalty pulls the coefficients towards 0")
        return f"l2 = {show(l2)}{scaled}", request
    return "none", request
