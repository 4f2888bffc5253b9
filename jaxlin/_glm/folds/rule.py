"""The fast rule: one fit, shared steps for blocks of folds, and Newton for those left over.

The engine calls `prepare` once, then `block` for all folds, then `single` for those that a block
left pending.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxlin._data.data import Data
from jaxlin._data.memory import scaled
from jaxlin._data.status import Status, flag
from jaxlin._engine.pivotal import find_pivotal
from jaxlin._engine.refits import BLOCK_NUMBERS
from jaxlin._engine.rule import Outcome, Task, map_in_blocks
from jaxlin._glm.bound import row_bounds
from jaxlin._glm.fit import may_have_unknown_effect
from jaxlin._glm.folds.block_derivatives import BlockFits
from jaxlin._glm.folds.changes import find_changes
from jaxlin._glm.folds.own_newton import OwnNewton, without_derivatives
from jaxlin._glm.folds.preconditioner import find_preconditioner
from jaxlin._glm.folds.rows import Rows
from jaxlin._glm.folds.saturation import Saturation, find_saturation
from jaxlin._glm.folds.shared_steps import Block
from jaxlin._glm.newton import Point, solve, span_error
from jaxlin._glm.problem import Problem, pose
from jaxlin._glm.space import Space, choose_space
from jaxlin._glm.specification import Specification
from jaxlin._run.program import Program
from jaxlin.linear import Linear
from jaxlin.optim._solver import Solver

CHUNK_NUMBERS = 2**24  # in a chunk's outcome
CHUNK_WORK = 2**31  # products in one shared step of a chunk, so that a chunk takes about a second


@dataclass(frozen=True)
class SharedSteps(OwnNewton):
    """The fit to all rows, and what every block needs to know of it.

    Attributes:
        influence: Roughly how far holding each row out moves its own outputs.
        farthest: The largest reach of any row, whatever its weight.
        unknown: See `may_have_unknown_effect`.
        faint: See `Specification.any_faint`.
    """

    problem: Problem
    full: Point
    saturation: Saturation
    influence: Float[Array, " rows"]
    farthest: Float[Array, ""]
    unknown: Bool[Array, ""]
    faint: Bool[Array, ""]

    @classmethod
    def prepare(cls, spec: Specification, task: Task) -> Self:
        fixed, data, solver = without_derivatives(spec, task)
        # Derivatives need all of a span's digits, and `vmap` would take both of its routes.
        span_tol = None if task.traced else solver.tol
        return cls(task, spec, **fit_all_rows(fixed, data, solver, span_tol))

    def block(self, members: Int[Array, "folds width"]) -> Outcome:
        return self.outcome_of(self._block(members))

    def outcome_of(self, block: Block) -> Outcome:
        problem, solver = self.problem, without_derivatives(self.spec, self.task)[2]
        reach, rounding = block.reach(), span_error(problem, self.full, block.preconditioner.growth)
        # Kept parameters may be used on any row.
        kept = self.task.keep_params
        farthest = block.reach_growth * self.farthest if kept else reach.max(axis=1)
        allowed = jnp.minimum(0.999 * (solver.tol - rounding) / farthest, 1)
        end = block.run(allowed, solver.max_steps)
        status = flag(~problem.loss.seen.all(), Status.MISSING_CLASS)
        return Outcome(
            values=jax.vmap(problem.loss.outputs, 2)(block.preconditioner.eta(end.w - end.step)),
            error_bound=row_bounds(reach, end.distance[:, None], rounding[:, None]),
            status=jnp.full(len(block.members), status),
            params=block.params(end) if self._needs_params else None,
            pending=~(end.distance <= allowed) | self.unknown,
        )

    def sizes(self) -> tuple[int, int]:
        (n, d), (size, scores) = self.task.data.X.shape, self.problem.shape
        by_column = d * self.spec.penalty.standardize
        # Small blocks finish together; large ones make better matrix products.
        ideal = scaled(128 if max(size, by_column) >= 32 and max(n, d) >= 2000 else 32)
        outcome = scores * max(self.task.width, d * self._needs_params)
        numbers = max(outcome, self._numbers_in_a_step(ideal))
        block = max(1, min(ideal, scaled(BLOCK_NUMBERS) // numbers))
        chunk = min(scaled(CHUNK_WORK) // (n * size * scores), scaled(CHUNK_NUMBERS) // outcome)
        return block, max(block, chunk)

    def effort(self) -> Float[Array, " rows"]:
        return self.influence

    def overlooked(self) -> Bool[Array, " rows"] | None:
        return find_pivotal(self.task.data, self.task.width, self.faint, by_class=False)

    def _numbers_in_a_step(self, n_folds: int) -> int:
        """In the largest array that one of so many folds needs."""
        size, scores = self.problem.shape
        rank = self.task.width * scores
        by_column = self.task.data.X.shape[1] * self.spec.penalty.standardize
        rows = Rows.of(self.problem, self.full.eta, self.saturation).tile(scores * n_folds)
        return rank * max(rows, size * scores, rank, by_column)

    def _attach(self, members: Array, outcome: Outcome) -> tuple[Linear, Array]:
        dense = isinstance(self.task.data.X, jax.Array) and self.problem.space.span is None
        if not dense or self.task.width > 1:
            return super()._attach(members, outcome)
        spec, data = self.spec, self.task.data
        tol = without_derivatives(spec, self.task)[2].tol

        @jax.checkpoint
        def attach(block: tuple[Array, Linear, Array]) -> tuple[Linear, Array]:
            rows, params, pending = block
            params = BlockFits(spec, data, self._block(rows), pending, tol).differentiable(params)
            return params, jax.vmap(self._tangent)(params, rows)

        most = min(scaled(32), scaled(BLOCK_NUMBERS) // self.full.eta.size, self.sizes()[0])
        return map_in_blocks(attach, (members, outcome.params, outcome.pending), most)

    def _block(self, members: Int[Array, "folds width"]) -> Block:
        spec, data, _ = without_derivatives(self.spec, self.task)
        changes = find_changes(spec, data, self.problem, members)
        preconditioner = find_preconditioner(self.problem, self.full, members)
        return Block(
            self.problem, self.full, self.saturation, members, changes, preconditioner, data.y
        )

    @property
    def _shared_space(self) -> Space | None:
        """A span is dear, and serves every fold unless each has its own scaling."""
        space = self.problem.space
        return None if space.span is None or self.spec.penalty.standardize else space

    def _full_fit(self) -> tuple[Array, Array, Array]:
        return *self.problem.space.expand(self.full.w), self.full.distance < jnp.inf


@dataclass(frozen=True)
class WithoutSharing(SharedSteps):
    """For folds of many rows. The fit to all rows is only where their own Newton steps start."""

    def block(self, members: Int[Array, "folds width"]) -> Outcome:
        blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(jax.vmap(self.single), members))
        return replace(blank, pending=jnp.ones(len(members), bool))

    def _numbers_in_a_step(self, n_folds: int) -> int:
        return 0


@Program
def fit_all_rows(
    spec: Specification, data: Data, solver: Solver, span_tol: Array | None
) -> dict[str, Any]:
    """The rule's fields that follow from that fit."""
    problem = pose(spec, data, choose_space(spec, data, span_tol))
    full = solve(problem, jnp.zeros(problem.shape), solver, margin=1)
    residual = jnp.sum(jnp.abs(full.residual), axis=1)
    if spec.penalty.standardize:
        # A row far from the others also carries much of the variances, and so of the penalty.
        residual += data.weights * full.reach / len(residual)
    return {
        "problem": problem,
        "full": full,
        "saturation": find_saturation(problem, full),
        "influence": residual * full.reach**2,
        "farthest": full.reach.max(),
        "unknown": may_have_unknown_effect(spec, problem),
        "faint": spec.any_faint(problem.space.scaling.columns),
    }
