"""The fast rule: one fit, sweeps for blocks of folds, and Newton's method for those left over."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, cast

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxlin._data.data import Data
from jaxlin._data.matrix import take_rows
from jaxlin._data.status import Status, flag
from jaxlin._data.tracing import compiled
from jaxlin._engine.estimate import missing_class
from jaxlin._engine.folds import without
from jaxlin._engine.rule import Outcome, Rule, Task, even_batch
from jaxlin.linear import Linear
from jaxlin.models.logistic._basis import Basis
from jaxlin.models.logistic._block_derivatives import BlockFits
from jaxlin.models.logistic._bound import row_bounds
from jaxlin.models.logistic._changes import find_changes
from jaxlin.models.logistic._derivatives import differentiable, log_proba_tangent
from jaxlin.models.logistic._downdate import find_downdate
from jaxlin.models.logistic._fit import has_unknown_effect, may_have_unknown_effect
from jaxlin.models.logistic._newton import Point, blur, error_bounds, explain, solve
from jaxlin.models.logistic._problem import Problem, pose
from jaxlin.models.logistic._sweeps import Block
from jaxlin.optim._solver import Solver

if TYPE_CHECKING:
    from jaxlin.models.logistic._model import Logistic

MAX_RANK = 128  # of a fold's downdate, above which its own Hessian is cheaper
BLOCK_NUMBERS = 2**22  # in the largest array that a block needs
CHUNK_NUMBERS = 2**24  # in a chunk's outcome
CHUNK_WORK = 2**31  # products in one sweep of a chunk, so that a chunk takes about a second


@dataclass(frozen=True)
class LogisticRule(Rule):
    problem: Problem
    full: Point
    influence: Float[Array, " rows"]

    @classmethod
    def prepare(cls, task: Task) -> "LogisticRule":
        return cls(task, *_fit_all_rows(*_fixed(task)))

    def sizes(self) -> tuple[int, int]:
        (n, d), (size, scores), width = self.task.data.X.shape, self.problem.shape, self.task.width
        standardize, rank = _model(self.task).standardize, width * scores
        outcome = scores * max(width, d * self._needs_params)
        work = max(n * rank, size * scores * rank, rank**2, d * rank * standardize)
        # Small blocks finish together; large ones make better matrix products.
        ideal = 32 if max(n, d * standardize) < 2000 else 128
        block = max(1, min(ideal, BLOCK_NUMBERS // max(outcome, work * self._can_sweep)))
        return block, max(block, min(CHUNK_WORK // (n * size * scores), CHUNK_NUMBERS // outcome))

    def effort(self) -> Float[Array, " rows"]:
        return self.influence

    def block(self, members: Int[Array, "folds width"]) -> Outcome:
        if not self._can_sweep:
            blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(jax.vmap(self.single), members))
            return replace(blank, pending=jnp.ones(len(members), bool))
        model, _, solver = _fixed(self.task)
        problem, full = self.problem, self.full
        block = self._block(members)
        reach, rounding = block.reach(), blur(problem, full)
        # Kept parameters may be used on any row.
        farthest = block.stretch * full.reach.max() if self.task.keep_params else reach.max(axis=1)
        allowed = jnp.minimum(0.999 * (solver.tol - rounding) / farthest, 1)
        end = block.run(allowed, solver.max_steps)
        return Outcome(
            values=jax.vmap(problem.link.log_proba, 2)(block.downdate.logits(end.w - end.step)),
            error_bound=row_bounds(reach, end.distance[:, None], rounding),
            status=jnp.full(len(members), flag(~problem.link.seen.all(), Status.MISSING_CLASS)),
            params=block.params(end) if self._needs_params else None,
            pending=~(end.distance <= allowed) | may_have_unknown_effect(model, problem),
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
        dense = isinstance(self.task.data.X, jax.Array) and self.problem.basis.span is None
        attach = self._attach_by_blocks if dense and self.task.width == 1 else self._attach_by_folds
        params, zeros = attach(members, outcome)
        return replace(outcome, values=outcome.values + zeros, params=params)

    def _attach_by_blocks(self, members: Array, outcome: Outcome) -> tuple[Linear, Array]:
        """The params with derivatives, and zeros that have those of the values."""
        model, data, tol = _model(self.task), self.task.data, _fixed(self.task)[2].tol

        @jax.checkpoint
        def attach(block: tuple[Array, Linear, Array]) -> tuple[Linear, Array]:
            rows, params, pending = block
            params = BlockFits(model, data, self._block(rows), pending, tol).differentiable(params)
            tangent = jax.vmap(lambda one, own: log_proba_tangent(without(data, own), one, own))
            return params, tangent(params, rows)

        size = even_batch(len(members), min(32, self.sizes()[0]))
        blocks = jax.tree.map(
            lambda each: each.reshape(-1, size, *each.shape[1:]),
            (members, outcome.params, outcome.pending),
        )
        return jax.tree.map(lambda each: jax.lax.collapse(each, 0, 2), jax.lax.map(attach, blocks))

    def _attach_by_folds(self, members: Array, outcome: Outcome) -> tuple[Linear, Array]:
        """The same, from each fold's own Hessian."""

        @jax.checkpoint
        def attach(fold: tuple[Array, Linear]) -> tuple[Linear, Array]:
            rows, params = fold
            data = without(self.task.data, rows)
            params = differentiable(_model(self.task), data, params, self._shared_basis)
            return params, log_proba_tangent(data, params, rows)

        (n, d), (size, scores) = self.task.data.X.shape, self.problem.shape
        batch = even_batch(len(members), min(32, BLOCK_NUMBERS // max(n * d, (size * scores) ** 2)))
        return jax.lax.map(attach, (members, outcome.params), batch_size=batch)

    def _block(self, members: Int[Array, "folds width"]) -> Block:
        model, data, _ = _fixed(self.task)
        changes = find_changes(model, data, self.problem, members)
        downdate = find_downdate(self.problem, self.full, members)
        return Block(self.problem, self.full, members, changes, downdate, model.balanced)

    @property
    def _can_sweep(self) -> bool:
        return self.task.width == 1 or self.task.width * self.problem.shape[1] <= MAX_RANK

    @property
    def _needs_params(self) -> bool:
        return self.task.keep_params or self.task.differentiable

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


@compiled
def _fit_all_rows(model: "Logistic", data: Data, solver: Solver) -> tuple[Problem, Point, Array]:
    """Also each row's influence: roughly how far holding it out moves its own logits."""
    problem = pose(model, data)
    full = solve(problem, jnp.zeros(problem.shape), solver, margin=1)
    pull = jnp.sum(jnp.abs(full.residual), axis=1)
    if model.standardize:
        # A row far from the others also carries much of the variances, and so of the penalty.
        pull += data.weights * full.reach / len(pull)
    return problem, full, pull * full.reach**2


def _model(task: Task) -> "Logistic":
    return cast("Logistic", task.model)


def _fixed(task: Task) -> tuple["Logistic", Data, Solver]:
    inputs = (_model(task), task.data, task.solver)
    return jax.lax.stop_gradient(inputs) if task.traced else inputs
