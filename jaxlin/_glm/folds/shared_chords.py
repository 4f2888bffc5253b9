r"""Chord steps around the Hessian $H$ of the fit to all rows, for a coupled loss.

A held-out row leaves many terms, so no downdate gives a fold's Hessian. But the loss bounds the
share $s$ of $H$ that is lost, and the bound needs no upper limit on the curvature once the drift is
at least $\log 2$. So the steps use $H$ itself, with the drift $\max(-\log(1 - s), \log 2)$.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxlin._data.matrix import dense, take_rows
from jaxlin._data.record import Record
from jaxlin._data.status import Status, flag
from jaxlin._engine.route import Route
from jaxlin._engine.stage import FoldByFold, Sizes
from jaxlin._engine.task import Outcome, Task
from jaxlin._glm.cholesky import cholesky, least_jitter
from jaxlin._glm.chord import take_chord_steps
from jaxlin._glm.coupled.loss import CoupledLoss
from jaxlin._glm.fit import Newton, Start
from jaxlin._glm.folds.changes import find_changes
from jaxlin._glm.folds.full_fit import Doubts
from jaxlin._glm.folds.own_newton import most_with_own_hessians
from jaxlin._glm.newton import solve
from jaxlin._glm.point import Point, error_bounds
from jaxlin._glm.problem import Problem, pose
from jaxlin._glm.shapes import Shapes
from jaxlin._glm.specification import Specification
from jaxlin._run.program import Program

# Folds of so few rows go in blocks, which NumPy runs five times as quickly in a first call.
FEW_ROWS, BLOCK = 512, 16


@dataclass(frozen=True)
class CoupledFit(Record):
    """The optimum for all rows, with each row's part in the gradient and its share $s$."""

    problem: Problem
    point: Point
    gradients: Float[Array, "rows size"]
    shares: Float[Array, " rows"]
    doubts: Doubts


@Program
def _fit_all_rows(fit: Newton) -> tuple[CoupledFit, Start]:
    problem = pose(fit.spec, fit.data)
    assert isinstance(problem.loss, CoupledLoss)
    problem = replace(problem, loss=(loss := problem.loss.without_rare_cases()))
    point = solve(problem, problem.cold_start(), fit.solver, 1)
    design, found = dense(problem.space.design), point.distance < jnp.inf
    whitened = design @ cholesky(point.inverse.matrix, least_jitter(len(point.w))).factor
    shares = jnp.where(found, loss.lost_curvature(point.eta, whitened), jnp.inf)
    doubts = Doubts.of(fit.spec, problem, point.eta, fit.solver.scored)
    full = CoupledFit(problem, point, loss.row_gradients(point.eta, design), shares, doubts)
    return full, Start(coef=problem.space.expand(point.w), eta=point.eta, found=found)


@dataclass(frozen=True)
class SharedChords(FoldByFold):
    spec: Specification
    full: CoupledFit

    route = Route.SHARED_STEPS

    @classmethod
    def prepare(cls, task: Task, spec: Specification, fit: Newton) -> tuple[Self, Start]:
        full, start = _fit_all_rows(fit)
        doubts = full.doubts.with_pivotal(fit.data, task.width)
        return cls(task, spec, replace(full, doubts=doubts)), start

    def takes(self, width: int) -> bool:
        return Shapes.of(self.spec, self.task.data).suits_shared_chords(width)

    def most_in_chunk(self, width: int) -> int:
        return most_with_own_hessians(self.task, Shapes.of(self.spec, self.task.data), width)

    def sizes(self, width: int) -> Sizes:
        sizes = super().sizes(width)
        if self.in_turn and len(self.task.data.weights) < FEW_ROWS and not self.task.traced:
            return Sizes(min(BLOCK, sizes.chunk), sizes.chunk)
        return sizes

    def solve(self, members: Int[Array, "folds width"]) -> Outcome:
        if self.in_turn and len(members) > 1:
            return jax.vmap(self.solve_fold)(members)
        return super().solve(members)

    def solve_fold(self, members: Int[Array, " width"]) -> Outcome:
        task, full, shared = self.task, self.full, self.full.point
        problem, serves = full.problem.without(members)
        drift = jnp.maximum(-jnp.log1p(-jnp.sum(take_rows(full.shares, members))), math.log(2))
        if self.spec.penalty.standardize:
            changes = find_changes(self.spec, task.data, full.problem, members[None])
            changes = jax.tree.map(lambda each: each[..., 0], changes)
            assert changes.variance is not None and changes.constant is not None
            problem, drift = problem.with_variances(changes.variance), drift + changes.drift
            serves &= jnp.all(changes.constant == problem.space.scaling.columns.constant)
        serves &= (drift < jnp.inf) & ~full.doubts.about(task, members[None]).any()
        # This gradient is only right to first order. It gives the first step, and proves nothing.
        gradient = shared.gradient - jnp.sum(take_rows(full.gradients, members), axis=0)[:, None]
        gradient += (problem.space.penalty - full.problem.space.penalty)[:, None] * shared.w
        step, far = shared.inverse(gradient), jnp.array(jnp.inf, float)
        start = replace(shared, gradient=gradient, step=step, distance=far)
        reach = problem.loss.output_bounds(shared.reach)
        reach = reach if task.keep_params else take_rows(reach, members)
        # The steps keep half of this for the rounding of a span, and here there is none.
        allowed = jnp.where(serves, 1.9 * task.solver.tol / jnp.max(reach), 0)
        end, _ = take_chord_steps(
            problem, start, shared.w - step, allowed, task.solver.max_steps, drift
        )
        bounds = take_rows(error_bounds(problem, end), members)
        values = problem.loss.held_out(problem.eta(end.best), members)
        failed = jnp.any(jnp.stack([jnp.isnan(each).any() for each in jax.tree.leaves(values)]))
        return Outcome(
            values=values,
            error_bound=bounds,
            status=flag(~problem.loss.seen.all(), Status.MISSING_CLASS),
            params=problem.to_linear(end.best) if task.needs_params else None,
            pending=failed | ~jnp.all(bounds <= task.solver.tol),
        )
