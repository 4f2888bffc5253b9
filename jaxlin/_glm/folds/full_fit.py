"""The fit to all rows, as the stages that share its Hessian need it."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxlin._data.data import Data
from jaxlin._data.matrix import entries, map_entries, row_sums, take_rows
from jaxlin._data.precision import epsilon
from jaxlin._data.record import Record
from jaxlin._data.status import Status, flag
from jaxlin._engine.folds import holds_any
from jaxlin._engine.pivotal import find_pivotal
from jaxlin._engine.task import Outcome, Task
from jaxlin._glm.fit import Method, Newton, Start, may_have_unknown_effect
from jaxlin._glm.folds.remainder import Remainder
from jaxlin._glm.folds.saturation import Saturation, find_saturation
from jaxlin._glm.newton import explain, solve
from jaxlin._glm.point import Point
from jaxlin._glm.problem import Problem, pose
from jaxlin._glm.shapes import Shapes
from jaxlin._glm.space import Space, choose_space
from jaxlin._glm.specification import Specification
from jaxlin._run.program import Program
from jaxlin.optim._solver import Solver

INHERITED = int(Status.SEPARATED | Status.SINGULAR)


@dataclass(frozen=True)
class Doubts(Record):
    """What keeps folds from working in the coordinates of the fit to all rows.

    Attributes:
        unknown: See `may_have_unknown_effect`. It holds for every fold.
        nearly_constant: See `Specification.any_nearly_constant`.
        refuted: See `Loss.is_refuted`.
        pivotal: See `find_pivotal`.
    """

    unknown: Bool[Array, ""]
    nearly_constant: Bool[Array, ""]
    refuted: Bool[Array, ""] | None
    pivotal: Bool[Array, " rows"] | None = None

    @classmethod
    def of(cls, spec: Specification, problem: Problem, eta: Array, scored: Any) -> Self:
        unknown = may_have_unknown_effect(spec, problem, scored)
        nearly_constant = spec.any_nearly_constant(problem.space.scaling.columns)
        return cls(unknown, nearly_constant, problem.loss.is_refuted(eta))

    def with_pivotal(self, data: Data, width: int) -> Self:
        """Apart from `of`, so that a concrete call traces that search only if it is needed."""
        return replace(
            self, pivotal=find_pivotal(data, width, self.nearly_constant, by_class=False)
        )

    def about(self, task: Task, members: Int[Array, "folds width"]) -> Bool[Array, "..."]:
        """Marks the folds that need a fit of their own."""
        # Where a column is nearly constant, only a fold's own fill shows whether it is.
        doubtful = self.unknown if task.design is None else self.unknown | self.nearly_constant
        return doubtful if self.pivotal is None else doubtful | holds_any(self.pivotal, members)

    def unless_refuted(self, block: Outcome) -> Outcome:
        """A loss that the fit to all rows has refuted is invalid in every fold."""
        if self.refuted is None:
            return block
        assert block.pending is not None
        return replace(block.unless_invalid(~self.refuted), pending=block.pending & ~self.refuted)


@dataclass(frozen=True)
class Fault(Record):
    """`SEPARATED` or `SINGULAR`, if the fit to all rows is; and otherwise `OK`.

    Rows that are separated or collinear still are when some are held out. So a fold inherits the
    status, unless it holds out nearly all the rows that it rests on. Its numbers are those under a
    tiny ridge penalty, whose optimum is unique, and so does not depend on the start.

    Attributes:
        shares: Each row's part in the fault. A fold with a sum near 1 may be rid of it.
    """

    status: Int[Array, ""]
    shares: Float[Array, " rows"]

    @classmethod
    def of(cls, problem: Problem, point: Point, status: Array) -> Self:
        """From the `point` at which Newton's method has given up."""
        running = (problem.weights > 0) & (problem.loss.spread(point.change) >= point.moving / 100)
        # Without the rows that dominate them, columns may no longer be nearly collinear.
        squares = map_entries(problem.space.design, jnp.square)
        totals = squares.T @ problem.weights
        parts = map_entries(squares, lambda x, total: jnp.where(x > 0, x / total, 0) ** 4, totals)
        dominance = problem.weights * row_sums(parts, entries(parts)) ** 0.25
        shares = jnp.where(status == int(Status.SEPARATED), running / running.sum(), dominance)
        return cls(status, shares)

    def spares(self, members: Int[Array, "folds width"]) -> Bool[Array, " folds"]:
        """Marks the folds that may not inherit it."""
        held = take_rows(self.shares, members).sum(axis=1)
        return (self.status != 0) & ~(held < 0.99)


@dataclass(frozen=True, kw_only=True)
class FullFit(Record):
    """The optimum for all rows, with its inverse Hessian.

    Attributes:
        remainder: What rough gradients need, if the folds take any.
        influence: Roughly how far holding each row out moves the fit.
        fault: `None` under an `l1` penalty, where each fold must find its own.
    """

    problem: Problem
    point: Point
    saturation: Saturation
    remainder: Remainder | None
    influence: Float[Array, " rows"]
    doubts: Doubts
    fault: Fault | None = None

    @classmethod
    def at(cls, point: Point, problem: Problem, fit: Newton, *, rough: bool = False) -> Self:
        """From the optimum `point`. With `rough`, the folds may take rough gradients."""
        spec, data = fit.spec, fit.data
        saturation, n_slots = find_saturation(problem, point), Shapes.of(spec, data).n_slots
        residual = jnp.sum(jnp.abs(point.residual), axis=1)
        if spec.penalty.standardize:
            # A row far from the others also carries much of the variances, and so of the penalty.
            residual += data.weights * point.reach / len(residual)
        return cls(
            problem=problem,
            point=point,
            saturation=saturation,
            remainder=Remainder.of(problem, point, saturation, n_slots) if rough else None,
            influence=residual * point.reach**2,
            doubts=Doubts.of(spec, problem, point.eta, fit.solver.scored),
        )


def share_hessian(
    fit: Newton, task: Task, *, rough: bool, span_tol: Array | None
) -> tuple[FullFit, Start, Space]:
    """Fit all rows under a smooth penalty. `span_tol` is as for `choose_space`.

    Returns:
        The fit, the same as a warm start, and its space without the ridge of any `Fault`.
    """
    if Shapes.of(fit.spec, fit.data).has_dear_hessian:  # then only the last step forms one
        first = replace(fit, margin=1e-2, method=Method(matrix_free=True)).warm_start()
        fit = replace(fit, start=first.for_folds(by_eta=False))
    full, start, penalty = fit_all_rows(rough, fit, span_tol)
    full = replace(full, doubts=full.doubts.with_pivotal(fit.data, task.width))
    return full, start, replace(full.problem.space, penalty=penalty)


@partial(Program, n_static=1)
def fit_all_rows(rough: bool, fit: Newton, span_tol: Array | None) -> tuple[FullFit, Start, Array]:
    spec, data, solver = fit.spec, fit.data, fit.solver
    posed = pose(spec, data, choose_space(spec, data, span_tol))
    penalty, point, fault = _solve_or_regularise(posed, fit.first_point(posed), solver)
    problem = replace(posed, space=replace(posed.space, penalty=penalty))
    full = replace(FullFit.at(point, problem, fit, rough=rough), fault=fault)
    found = (point.distance < jnp.inf) & (fault.status == 0)
    coef = None if Shapes.of(spec, data).starts_from_eta else problem.space.expand(point.w)
    start = Start(coef=coef, eta=point.eta, found=found)
    return full, start, posed.space.penalty


def _solve_or_regularise(problem: Problem, w: Array, solver: Solver) -> tuple[Array, Point, Fault]:
    """The penalty and its optimum: as posed, or else with the ridge that a `Fault` calls for."""

    @jax.jit  # traced once, for its shapes and for the loop
    def attempt(penalty: Array, w: Array) -> Point:
        return solve(replace(problem, space=replace(problem.space, penalty=penalty)), w, solver, 1)

    def regularise(point: Point, status: Array) -> tuple[Array, Fault]:
        diagonal = map_entries(problem.space.design, jnp.square).T @ problem.weights
        ridge = epsilon() ** 0.6 * diagonal.mean() * problem.loss.typical_curvature
        return problem.space.penalty.at[1:].max(ridge), Fault.of(problem, point, status)

    def advance(state: tuple[Any, ...]) -> tuple[Any, ...]:
        penalty, point, fault, _ = state
        point = attempt(penalty, point.w)
        status = explain(problem, point, point.distance, solver.tol)
        again = (fault.status == 0) & (point.distance == jnp.inf) & (status & INHERITED != 0)
        penalty, fault = jax.lax.cond(again, regularise, lambda *_: (penalty, fault), point, status)
        return penalty, point, fault, again

    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(attempt, problem.space.penalty, w))
    sound = Fault(flag(False, Status.OK), jnp.zeros(len(problem.weights)))
    first = problem.space.penalty, replace(blank, w=w), sound, jnp.array(True)
    return jax.lax.while_loop(lambda state: state[3], advance, first)[:3]
