"""The fast rule: one fit, sweeps for blocks of folds, and Newton's method for those left over."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, cast

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxlin._data.data import Data
from jaxlin._data.matrix import take_rows
from jaxlin._data.status import Status, flag
from jaxlin._data.tracing import compiled
from jaxlin._engine.estimate import missing_class
from jaxlin._engine.folds import without
from jaxlin._engine.rule import Outcome, Rule, Task
from jaxlin.linear import Linear
from jaxlin.models.logistic._basis import Basis
from jaxlin.models.logistic._bound import row_bounds
from jaxlin.models.logistic._fit import differentiable, has_unknown_effect
from jaxlin.models.logistic._folds import changes, downdate
from jaxlin.models.logistic._links import link_for
from jaxlin.models.logistic._newton import Point, blur, error_bounds, explain, solve
from jaxlin.models.logistic._problem import Problem, pose
from jaxlin.models.logistic._sweeps import Block, Iterate
from jaxlin.optim._solver import Solver

if TYPE_CHECKING:
    from jaxlin.models.logistic._model import Logistic

MAX_RANK = 128  # of a fold's downdate, above which its own Hessian is cheaper
BLOCK_NUMBERS = 2**22  # in the largest array that a block needs
CHUNK_WORK = 2**31  # products in one sweep of a chunk: a chunk takes about a second


@dataclass(frozen=True)
class LogisticRule(Rule):
    problem: Problem
    full: Point
    influence: Float[Array, " rows"]
    unknown: Bool[Array, ""]

    @classmethod
    def prepare(cls, task: Task) -> "LogisticRule":
        return cls(task, *_fit_all_rows(*_fixed(task)))

    def sizes(self) -> tuple[int, int]:
        (n, d), (size, scores) = self.task.data.X.shape, self.problem.shape
        task, rank = self.task, self.task.width * scores
        keeps_columns = task.keep_params or task.traced or _model(task).standardize
        per_fold = max(n * rank, size * scores * rank, rank**3, d * scores * keeps_columns)
        # Small blocks finish together; large ones make better matrix products.
        block = max(1, min(32 if n < 2000 else 128, BLOCK_NUMBERS // per_fold))
        chunk = min(
            CHUNK_WORK // (n * size * scores),
            4 * BLOCK_NUMBERS // (scores * max(d * keeps_columns, task.width)),
        )
        return block, max(block, chunk)

    def effort(self) -> Float[Array, " rows"]:
        return self.influence

    def block(self, members: Int[Array, "folds width"]) -> Outcome:
        scores = self.problem.shape[1]
        if self.task.width * scores > max(scores, MAX_RANK):
            shapes = jax.eval_shape(jax.vmap(self.single), members)
            return replace(
                jax.tree.map(jnp.zeros_like, shapes), pending=jnp.ones(len(members), bool)
            )
        model, data, solver = _fixed(self.task)
        problem, full = self.problem, self.full
        removal = downdate(problem, full, members)
        stretch = jnp.sqrt(removal.growth)[:, None]
        reach = stretch * jnp.take(full.reach, members, mode="fill", fill_value=0)
        # Kept parameters may be used on any row.
        farthest = (
            stretch[:, 0] * jnp.max(full.reach) if self.task.keep_params else jnp.max(reach, axis=1)
        )
        rounding = blur(problem, full)
        allowed = jnp.minimum(0.999 * (solver.tol - rounding) / farthest, 1)
        only_deletes = not model.balanced and not (
            model.standardize and problem.basis.span is not None
        )
        block = Block(
            problem,
            full,
            members,
            changes(model, data, problem, members),
            removal,
            allowed,
            only_deletes,
        )
        end = block.run(solver.max_steps)
        logits = removal.logits(end.w - end.step)
        return Outcome(
            values=jax.vmap(problem.link.log_proba)(logits),
            error_bound=row_bounds(reach, end.distance[:, None], rounding),
            status=jnp.full(len(members), missing_class(data)),
            params=self._block_params(block, end) if self._needs_params else None,
            pending=~(end.distance <= allowed) | self.unknown,
        )

    def single(self, members: Int[Array, " width"]) -> Outcome:
        model, data, solver = _fixed(self.task)
        data = without(data, members)
        problem = pose(model, data, self._shared_basis)
        point = solve(problem, self._warm_start(problem), solver, margin=1)
        unknown = has_unknown_effect(model, data, problem)
        bounds = jnp.take(error_bounds(problem, point), members, mode="fill", fill_value=0)
        status = explain(problem, point, jnp.max(bounds), solver.tol)
        return Outcome(
            values=problem.link.log_proba(take_rows(problem.logits(point.best), members)),
            error_bound=jnp.where(unknown, jnp.inf, bounds),
            status=status | missing_class(data) | flag(unknown, Status.SINGULAR),
            params=problem.to_linear(point.best) if self._needs_params else None,
        )

    def with_derivatives(self, members: Int[Array, "folds width"], outcome: Outcome) -> Outcome:
        model, (size, scores) = _model(self.task), self.problem.shape
        n, d = self.task.data.X.shape

        @jax.checkpoint
        def one(fold: tuple[Array, Linear, Array]) -> tuple[Linear, Array]:
            rows, params, values = fold
            data = without(self.task.data, rows)
            link, params = link_for(data), differentiable(model, data, params, self._shared_basis)
            coef, intercept = link.from_linear(params)
            # The solver's values are free of the cancellation between an offset and the intercept.
            again = link.log_proba(_logits_of(data, rows, coef, intercept))
            again = jnp.where(jnp.isfinite(again), again, 0)
            return params, values + (again - jax.lax.stop_gradient(again))

        batch = max(1, min(32, BLOCK_NUMBERS // max(n * d, (size * scores) ** 2)))
        while len(members) % batch:
            batch -= 1
        params, values = jax.lax.map(
            one, (members, outcome.params, outcome.values), batch_size=batch
        )
        return replace(outcome, values=values, params=params)

    @property
    def _needs_params(self) -> bool:
        return self.task.keep_params or self.task.traced

    @property
    def _shared_basis(self) -> Basis | None:
        """A span is dear, and serves every fold unless each has its own scaling."""
        basis = self.problem.basis
        return None if basis.span is None or _model(self.task).standardize else basis

    def _warm_start(self, problem: Problem) -> Array:
        """The full fit, if the fold's optimum is sure to be unique, so that nothing can leak."""
        start = problem.basis.restrict(*self.problem.basis.expand(self.full.w))
        safe = jnp.all(problem.basis.penalty[1:] > 0) & (self.full.distance < jnp.inf)
        return problem.link.centred(jnp.where(safe, start, 0))

    def _block_params(self, block: Block, end: Iterate) -> Linear:
        basis, link, constant = self.problem.basis, self.problem.link, block.changes.constant
        coef, intercept = jax.vmap(basis.expand, 2, -1)(link.centred(end.v - end.step))
        if constant is not None:
            bend = (
                0
                if basis.span is None
                else basis.scale[:, None, None] * block.bend(link.centred(end.v))
            )
            own = jnp.where(constant[:, None], 0, coef + bend)
            coef, intercept = (
                own,
                intercept - jnp.tensordot(basis.scaling.shift, own - coef, axes=1),
            )
        return jax.vmap(link.to_linear, -1)(coef, intercept)


@compiled
def _fit_all_rows(
    model: "Logistic", data: Data, solver: Solver
) -> tuple[Problem, Point, Array, Array]:
    problem = pose(model, data)
    full = solve(problem, jnp.zeros(problem.shape), solver, margin=1)
    influence = jnp.sum(jnp.abs(full.residual), axis=1) * full.reach**2
    return problem, full, influence, has_unknown_effect(model, data, problem)


def _logits_of(data: Data, rows: Array, coef: Array, intercept: Array) -> Array:
    if isinstance(data.X, jax.Array) and len(rows) < len(data.X):
        return take_rows(data.X, rows) @ coef + intercept[None]
    return take_rows(data.X @ coef, rows) + intercept[None]


def _model(task: Task) -> "Logistic":
    return cast("Logistic", task.model)


def _fixed(task: Task) -> tuple["Logistic", Data, Solver]:
    inputs = (_model(task), task.data, task.solver)
    return jax.lax.stop_gradient(inputs) if task.traced else inputs
