"""One fit by Newton's method, with each row's bound and the fit's status."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxlin._data.columns import are_constant
from jaxlin._data.data import Data, plus_offset
from jaxlin._data.record import Record, static
from jaxlin._data.status import Status, flag
from jaxlin._engine.estimate import Estimate, nan_unless, unless_invalid
from jaxlin._engine.task import Path
from jaxlin._glm.l1.path import follow
from jaxlin._glm.l1.selection import Search, Selection, column_lengths
from jaxlin._glm.matrix_free import MatrixFree
from jaxlin._glm.newton import WarmStart, explain, solve
from jaxlin._glm.point import error_bounds
from jaxlin._glm.problem import Problem, offset_of, penalised, pose
from jaxlin._glm.shapes import Shapes, WorkingSize
from jaxlin._glm.space import Space, column_space
from jaxlin._glm.specification import Specification
from jaxlin._run.control import only_if
from jaxlin._run.program import Program
from jaxlin._run.tracing import runs_traced
from jaxlin.linear import Linear
from jaxlin.optim._solver import Solver

NEAR = 0.1  # the `tol` of a fit that others only start from
LAST_DIGITS = 1e-3  # of `tol`. They cost one more step at most, and users print coefficients


@dataclass(frozen=True, kw_only=True)
class Optimum(Record):
    """A fit, and what it says of all rows.

    Attributes:
        eta: From the solver's coordinates, where no offset cancels against the intercept.
        unproven: Whether the steps ended short of `tol`.
        stopped_short: Whether a dearer `Method` might get further.
    """

    params: Linear
    eta: Float[Array, "rows scores"]
    error_bound: Float[Array, " rows"]
    status: Int[Array, ""]
    unproven: Bool[Array, ""]
    stopped_short: Bool[Array, ""]


class Method(NamedTuple):
    """A way to take Newton steps.

    Attributes:
        working_sizes: Under an `l1`, those that a working set may have.
        with_ties: See `Search`.
    """

    matrix_free: bool = False
    working_sizes: tuple[WorkingSize, ...] = ()
    with_ties: bool = True


@dataclass(frozen=True, kw_only=True)
class Start(Record):
    """A fit to other weights, as a warm start.

    Attributes:
        coef: Its coefficients and intercepts, in the loss's units.
        eta: Its linear predictors, which give a start in any columns.
        found: Whether it is an optimum.
    """

    coef: tuple[Array, Array] | None
    eta: Float[Array, "rows scores"] | None
    found: Bool[Array, ""]

    def for_folds(self, *, by_eta: bool) -> "Start":
        """With only that one of the two which the folds are to start from."""
        return replace(self, coef=None) if by_eta else replace(self, eta=None)


@dataclass(frozen=True, kw_only=True)
class Newton(Record):
    """A fit that is yet to be made. None of its fields may carry derivatives.

    Attributes:
        margin: The steps go on until the bounds are this share of `tol`, if rounding allows.
        is_fold: Whether the bounds of the solver's `scored` rows decide the status, if there are
            any. Otherwise those of the training rows do.
        space: One that suits these rows, and saves choosing again.
        method: The one way to try. By default, a fit goes on to dearer ones while they may help.
        watched: See `Search`.
        path: Under an `l1`, penalties that replace the spec's. The optima are then stacked.
    """

    spec: Specification
    data: Data
    solver: Solver
    margin: float = static(1.0)
    is_fold: bool = static(False)
    start: Start | None = None
    space: Space | None = None
    method: Method | None = static(None)
    watched: Int[Array, " width"] | None = None
    path: Path | None = None

    def run(self) -> Optimum:
        if self.spec.penalty.l1 is not None:
            search, start = pose_search(self)
            sizes = Shapes.of(self.spec, self.data).working_sizes(few=runs_traced(search, start))
            return self.select(search, start, self.method.working_sizes if self.method else sizes)
        if self.method is not None:
            return (_without_hessian if self.method.matrix_free else _with_hessian)(self)
        if not Shapes.of(self.spec, self.data).matrix_free:
            return _with_hessian(self)
        found = _without_hessian(self)
        return only_if(found.unproven, _with_hessian, self, otherwise=found)

    def select(self, search: Search, start: Selection, sizes: tuple[WorkingSize, ...]) -> Optimum:
        """Run it under an `l1`, from what `pose_search` gives."""

        def at(path: Path) -> Problem:
            return penalised(search.problem, self.spec.penalty.at(path.l1, path.l2))

        return follow(self.path, at, search, start, sizes, partial(_from_selection, self))

    def warm_start(self) -> Start:
        """Run it, for folds to start from."""
        return _as_start(self.spec, self.data, self.run())

    @property
    def warm(self) -> WarmStart | None:
        if self.start is None or not self.is_fold:
            return None
        return WarmStart(self.start.found, self.start.eta)

    def solved_as(self, problem: Problem) -> Optimum:
        point = solve(problem, self.first_point(problem), self.solver, self.margin, self.warm)
        bounds = error_bounds(problem, point)
        worst = jnp.max(jnp.where(problem.padded(self.decisive), bounds, 0))
        status = explain(problem, point, worst, self.solver.tol)
        return self._optimum(problem, point.best, problem.eta(point.best), bounds, status)

    @property
    def decisive(self) -> Bool[Array, " rows"]:
        training, scored = self.data.weights > 0, self.solver.scored
        return jnp.where(scored.any(), scored, training) if self.is_fold else training

    def _optimum(
        self, problem: Problem, w: Array, eta: Array, bounds: Array, status: Array
    ) -> Optimum:
        unknown = has_unknown_effect(self.spec, self.data, problem, self.solver.scored)
        unknown |= problem.loss.is_empty
        found = Optimum(
            params=problem.to_linear(w),
            eta=eta,
            error_bound=jnp.where(unknown, jnp.inf, problem.loss.unit * bounds),
            status=status | flag(unknown, Status.SINGULAR),
            unproven=status != 0,
            stopped_short=status != 0,
        )
        refuted = problem.loss.is_refuted(found.eta)
        return found if refuted is None else unless_invalid(~refuted, found)

    def first_point(self, problem: Problem) -> Float[Array, "size scores"]:
        loss, space = problem.loss, problem.space
        if self.solver.init is not None:
            return problem.centred(space.restrict(*loss.from_linear(self.solver.init)))
        if self.start is None or self.start.coef is None:
            return problem.cold_start()
        w = space.restrict(*self.start.coef)
        if self.start.eta is not None:  # then only the signs count, and the columns may be others
            w = jnp.clip(w, -1, 1)
        return problem.centred(jnp.where(self.start.found, w, problem.cold_start()))


@Program
def _as_start(spec: Specification, data: Data, found: Optimum) -> Start:
    coef = spec.likelihood.loss(data).from_linear(found.params)
    return Start(coef=coef, eta=found.eta, found=~found.unproven)


@Program
def _with_hessian(fit: Newton) -> Optimum:
    return fit.solved_as(pose(fit.spec, fit.data, fit.space))


@Program
def _without_hessian(fit: Newton) -> Optimum:
    sparse = Shapes.of(fit.spec, fit.data).sparse  # whose span would be dense
    problem = pose(fit.spec, fit.data, column_space(fit.spec, fit.data) if sparse else fit.space)
    return fit.solved_as(MatrixFree(**vars(problem)))


@Program
def pose_search(fit: Newton) -> tuple[Search, Selection]:
    """What `select` takes, for a fit under an `l1` penalty."""
    problem, scored = pose(fit.spec, fit.data), fit.solver.scored
    none = jnp.zeros(len(problem.weights), bool)
    search = Search(
        problem=problem,
        solver=replace(fit.solver, init=None, scored=None),
        margin=jnp.array(fit.margin),
        decisive=problem.padded(fit.decisive),
        watched=None if fit.spec.likelihood.is_coupled else fit.watched,
        unique_for=none if scored is None or fit.is_fold else problem.padded(scored),
        lengths=column_lengths(problem),
        warm=fit.warm,
        with_ties=fit.method is None or fit.method.with_ties,
    )
    w = fit.first_point(problem)
    eta = problem.eta(w)
    if fit.warm is not None and fit.warm.eta is not None:
        eta = jnp.where(fit.warm.used, fit.warm.eta, eta)
    return search, Selection.at(problem, w, eta)


@Program
def _from_selection(fit: Newton, problem: Problem, found: Selection) -> Optimum:
    optimum = fit._optimum(problem, found.w, found.eta, found.error_bound, found.status)
    return replace(optimum, stopped_short=found.crowded)


def fit_by_newton(spec: Specification, data: Data, solver: Solver) -> Estimate:
    """The fit, without derivatives. `tol` limits the error for every training row."""
    spec, data, solver = jax.lax.stop_gradient((spec, data, solver))
    found = Newton(spec=spec, data=data, solver=solver, margin=LAST_DIGITS).run()
    return Estimate(found.params, found.status)


def unless_refuted(spec: Specification, data: Data, found: Estimate) -> Estimate:
    """An optimizer's fit, after the check of the loss that Newton's method makes of its own."""
    spec, data, params = jax.lax.stop_gradient((spec, data, found.params))
    loss = spec.likelihood.loss(data)
    coef, intercept = loss.from_linear(params)
    eta = plus_offset(loss.predictors(data.X @ coef, intercept), offset_of(loss, data))
    refuted = loss.is_refuted(eta)
    if refuted is None:
        return found
    status = jnp.where(refuted, flag(True, Status.INVALID_INPUT), found.status)
    return Estimate(nan_unless(~refuted, found.params), status)


def may_have_unknown_effect(spec: Specification, problem: Problem, scored: Any) -> Bool[Array, ""]:
    """Whether an unpenalised column is constant in training, and other rows are `scored`."""
    if scored is None or spec.penalty.standardises_all:
        return jnp.array(False)
    return _undetermined(spec, problem).any() & jnp.any(
        problem.padded(scored) & (problem.weights == 0)
    )


def _undetermined(spec: Specification, problem: Problem) -> Bool[Array, " features"]:
    """A standardised column that is constant has coefficient 0 by definition."""
    return spec.penalty.by_column(False, problem.space.scaling.scale == 0)


def has_unknown_effect(
    spec: Specification, data: Data, problem: Problem, scored: Any
) -> Bool[Array, ""]:
    """True if an unpenalised column is constant in training, but differs in a `scored` row.

    The prediction of that row is then arbitrary.
    """
    if scored is None:
        return jnp.array(False)

    def differs() -> Array:
        varies = ~are_constant(data.X, data.weights + scored)
        return jnp.any(_undetermined(spec, problem) & varies)

    return jax.lax.cond(may_have_unknown_effect(spec, problem, scored), differs, lambda: False)


def faults_without_penalty(spec: Specification, data: Data, solver: Solver) -> Int[Array, ""]:
    """What Newton's method finds where `l2` has a zero. An optimizer sees only a small gradient.

    No penalty holds the intercept either, which counts that are all 0 send to infinity.
    """
    faults = int(Status.SEPARATED | Status.SINGULAR)
    one_response = are_constant(data.y.astype(float).reshape(len(data.y), -1), data.weights)[-1]
    return jax.lax.cond(
        jnp.any(jnp.asarray(spec.penalty.l2) == 0) | one_response,
        lambda: fit_by_newton(spec, data, solver).status & faults,
        lambda: flag(False, Status.OK),
    )
