"""The `Firth` model."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxlin._data.data import Data
from jaxlin._data.inputs import Table
from jaxlin._data.precision import epsilon
from jaxlin._data.record import Record, added
from jaxlin._data.status import Status, flag
from jaxlin._engine.covariance import CentredCovariance, by_student
from jaxlin._engine.estimate import Estimate, nan_unless
from jaxlin._engine.fit_reader import FitReader
from jaxlin._engine.information import Information, NoInformation
from jaxlin._engine.jackknife import Jackknife, first_doubt, taken_as_independent
from jaxlin._engine.model import Model
from jaxlin._engine.smooth_reader import SmoothReader
from jaxlin._engine.summary import Summary
from jaxlin._engine.summary_request import Request, with_intercept
from jaxlin._engine.traits import Prediction, Traits, customises
from jaxlin._glm.cholesky import least_jitter
from jaxlin._glm.deletions import Deletions
from jaxlin._glm.fit import has_unknown_effect
from jaxlin._glm.problem import Problem, pose
from jaxlin._run.program import Program, to_device
from jaxlin.linear import Linear
from jaxlin.models._firth._maxima import best_of_starts
from jaxlin.models._firth._objective import FirthRows, loss
from jaxlin.models._firth._profile import Profile
from jaxlin.models._inference import checked_request, column_sd
from jaxlin.models._information import information_of
from jaxlin.models._jackknife import are_whole, centred, jackknife_of
from jaxlin.models.logistic import Logistic
from jaxlin.optim._implicit import implicit
from jaxlin.optim._solver import Solver

MAX_FEATURES = 200  # a Newton step takes time in proportion to the rows times their cube

_PLAIN = Logistic(l2=0.0)
_UNPENALISED = _PLAIN._spec


@dataclass(frozen=True)
class _Evidence(Record):
    """`directions @ w` gives the intercept and the coefficients in the units of `X`.

    Attributes:
        jackknife: `None` in a fit that was stored before format 3.
        covariance: The inverse of Fisher's information; also `None` there.
    """

    design: FirthRows
    w: Float[Array, " size"]
    directions: Float[Array, "size size"]
    sd: Float[Array, " features"]
    jackknife: Jackknife | None = added(None, since=3)
    covariance: CentredCovariance | None = added(None, since=3)


@dataclass(frozen=True)
class Firth(Model):
    r"""Two-class logistic regression whose estimate is finite on separated rows too.

    $$\max\ \sum_i w_i \log p(y_i \mid x_i)
    + \tfrac12 \log\det \sum_i w_i p_i (1 - p_i)\, x_i x_i^\top$$

    Each $x_i$ includes the intercept's 1. `params` is a `Linear` in the units of `X`. A `Fit` keeps
    its training rows, which `summary` needs for the profile likelihood.

    Examples:
        >>> import jaxlin as jl
        >>> round(float(jl.fit(Firth(), [-2, -1, 1, 2], [0, 0, 1, 1]).linear.coef[0]), 6)
        1.004076

    References:
        Firth, Biometrika 80 (1993), 27-38. Heinze and Schemper, Statistics in Medicine 21 (2002),
        2409-2419.
    """

    _traits = Traits(
        prediction=Prediction.PROBABILITIES,
        singular_advice="Firth needs columns that are not collinear in the training rows, and a "
        "constant one says nothing of a row that differs in it. Drop a column, merge rare levels, "
        "or use Logistic with a penalty",
    )

    def init(self, data: Data) -> Linear:
        return _PLAIN.init(data)

    def log_likelihood(self, params: Linear, data: Data) -> Float[Array, " rows"]:
        return _PLAIN.log_likelihood(params, data)

    def log_prior(self, params: Linear, data: Data) -> Float[Array, ""]:
        problem = pose(_UNPENALISED, data)
        units = jnp.sum(jnp.log(jnp.where(problem.space.scale > 0, problem.space.scale, 1)))
        return FirthRows.of(problem).log_prior(params.scores(data.X)) - units

    def log_proba(self, params: Linear, X: Any) -> Float[Array, "rows classes"]:
        return _PLAIN.log_proba(params, X)

    def _checked(self, table: Table) -> Self:
        n_rows, n_features = table.data.X.shape
        if table.data.n_classes != 2:
            raise ValueError(
                f"Firth is for two classes, and y has {table.data.n_classes}. Use Logistic, or "
                "OneVsRest(Firth())."
            )
        if n_features >= min(n_rows, MAX_FEATURES + 1):
            raise ValueError(
                f"X has {n_rows} rows and {n_features} columns. Firth needs fewer columns than "
                f"rows, and at most {MAX_FEATURES}. Use Logistic with a penalty, or SelectFeatures."
            )
        return self

    def _fit_reader(self, params: Any) -> FitReader:
        return _FirthReader(self, params)

    def _workspace(self, data: Data) -> int:
        return super()._workspace(data) * data.X.shape[1]

    def _optimise(self, data: Data, solver: Solver) -> Estimate:
        directed = solver.optimizer is not None or solver.init is not None
        if directed or customises(self, "log_likelihood", "log_prior"):
            return super()._optimise(data, solver)
        if data.X.shape[1] >= data.X.shape[0]:  # as in a small draw of a learning curve
            return Estimate(
                nan_unless(jnp.array(False), self.init(data)), flag(True, Status.SINGULAR)
            )
        problem = pose(_UNPENALISED, data)
        design = FirthRows.of(problem)
        fixed, frozen, solver = jax.lax.stop_gradient((design, problem, solver))
        w, status = best_of_starts(fixed, solver, lambda w: (w, jnp.zeros(())))
        start = frozen.inverse_hessian(
            jnp.zeros_like(frozen.loss.targets), least_jitter(problem.shape[0])
        )
        collinear = frozen.loss.seen.all() & ~(start.condition < epsilon() ** -0.75)
        unknown = flag(
            has_unknown_effect(_UNPENALISED, jax.lax.stop_gradient(data), frozen, solver.scored),
            Status.SINGULAR,
        )
        params = problem.to_linear(implicit(loss, w, design)[:, None])
        status = jnp.where(
            collinear, np.int32(Status.SINGULAR), status * frozen.loss.seen.all() | unknown
        )
        return Estimate(nan_unless(~collinear, params), status)


class _FirthReader(SmoothReader):
    def model_matrix(self, X: Any) -> Any:
        own = customises(self.model, "log_likelihood", "log_prior", "fit")
        return super().model_matrix(X) if own else X

    def may_jackknife(self, data: Data) -> bool:
        return True  # its trace is little beside that of the fit

    def evidence(self, data: Data, *, jackknife: bool) -> Any:
        if customises(self.model, "log_likelihood", "log_prior", "fit"):
            return super().evidence(data, jackknife=jackknife)
        if data.X.shape[1] >= data.X.shape[0]:
            return None
        problem = pose(_UNPENALISED, data)
        w = problem.space.restrict(*problem.loss.from_linear(self.params))[:, 0]
        coef, intercept = problem.space.expand(jnp.eye(len(w)))
        directions, doubt = (
            jnp.vstack([intercept, coef]),
            first_doubt(data, counts=are_whole(data.weights)),
        )
        deletions = partial(_deletions, problem, w, data)
        found = jackknife_of(doubt, problem, deletions if jackknife else None)
        design = FirthRows.of(problem)
        inverse = problem.inverse_hessian(problem.eta(w[:, None]), least_jitter(len(w)))
        wald = centred(problem.space, inverse.matrix[None, :, None])
        return _Evidence(design, w, directions, column_sd(data), found, wald)

    def information(self, data: Data) -> Information | NoInformation:
        """Fisher's, at Firth's estimate, as for the summary's standard errors."""
        if customises(self.model, "log_likelihood", "log_prior", "fit"):
            return super().information(data)
        return information_of(_UNPENALISED, self.params, data)

    def summary(self, evidence: Any, request: Request) -> Summary:
        if not isinstance(evidence, _Evidence):
            return super().summary(evidence, request)
        request, penalty = checked_request(request), "Jeffreys' prior (Firth)"
        if request.objection is not None:
            return request.answer(self.params, evidence.sd, penalty)
        inferred = _by_profile(evidence, request.level)
        if any(np.isnan(each).any() for each in inferred.values()):
            request = request.noting(
                "NaN marks a constant column, or a profile that was not found."
            )
        coef, errors = with_intercept(self.params), inferred["errors"]
        inferred = by_student(coef, errors, np.inf, request.level, evidence.covariance) | inferred
        if evidence.jackknife is not None and evidence.jackknife.doubt:
            found, request = evidence.jackknife.inference(request, coef, ~np.isnan(errors))
            inferred = _wider_of(found, inferred)
            request = request.noting("Where the profile likelihood's are larger, they are used.")
        else:
            request = taken_as_independent(request, evidence.jackknife, "Fisher's information")
            request = request.noting("Intervals and p-values come from the profile likelihood.")
        return request.answer(self.params, evidence.sd, penalty, **inferred)


def _deletions(problem: Problem, w: Float[Array, " size"], data: Data) -> Deletions:
    """The prior adds leverage·(p - 1/2) to each row's gradient."""
    plain = Deletions.of(problem, problem.eta(w[:, None]), data)
    p = jax.nn.sigmoid(plain.eta)
    leverage = p * (1 - p) * problem.reach(plain.inverse)[:, None] ** 2
    return replace(plain, residual=plain.residual + leverage * (p - 0.5))


def _by_profile(evidence: _Evidence, level: float) -> dict[str, Any]:
    """The inference for independent rows, as `Request.answer` takes it."""
    design, w, directions = to_device((evidence.design, evidence.w, evidence.directions))
    covariance = np.linalg.inv(np.asarray(_information(design, w), float))
    table = np.full((len(w), 4), np.nan)
    for row, direction in zip(table, np.asarray(directions), strict=True):
        if (variance := direction @ covariance @ direction) > 0:
            slope, error = covariance @ direction / variance, variance**0.5
            profile = Profile(design, np.asarray(w), direction, slope, error)
            limits = [profile.limit(side, level) for side in (-1, 1)]
            row[:] = error, *limits, profile.p_value()
    return {"errors": table[:, 0], "intervals": table[:, 1:3], "p_values": table[:, 3]}


def _wider_of(jackknife: dict[str, Any], profile: dict[str, Any]) -> dict[str, Any]:
    """No deletion moves a separated coefficient much, so the jackknife alone is too sure of it."""
    ends = np.stack([jackknife["intervals"], profile["intervals"]])
    larger = {name: np.maximum(jackknife[name], profile[name]) for name in ("errors", "p_values")}
    intervals = np.column_stack([ends[..., 0].min(axis=0), ends[..., 1].max(axis=0)])
    if "joint" in jackknife:
        larger["joint"] = jackknife["joint"].at_least(profile["joint"])
    return jackknife | larger | {"intervals": intervals}


@Program
def _information(design: FirthRows, w: Array) -> Array:
    return design.information(design.matrix @ w)
