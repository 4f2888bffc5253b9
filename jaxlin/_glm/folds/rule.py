"""The fast rule: one fit, shared steps for blocks of folds, and Newton for those left over.

The engine calls `prepare` once, then `block` for all folds, then `single` for those that a block
left pending.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxlin._data.data import Data
from jaxlin._data.memory import scaled
from jaxlin._engine.pivotal import find_pivotal
from jaxlin._engine.refits import BLOCK_NUMBERS
from jaxlin._engine.route import Route
from jaxlin._engine.rule import Outcome, Task, map_in_blocks
from jaxlin._glm.fit import may_have_unknown_effect
from jaxlin._glm.folds.block_derivatives import BlockFits
from jaxlin._glm.folds.changes import find_changes
from jaxlin._glm.folds.missing import MissingCells, describe_missing
from jaxlin._glm.folds.own_newton import OwnNewton, without_derivatives
from jaxlin._glm.folds.preconditioner import find_preconditioner
from jaxlin._glm.folds.primal_block import PrimalBlock
from jaxlin._glm.folds.remainder import Remainder
from jaxlin._glm.folds.rows import Rows
from jaxlin._glm.folds.saturation import Saturation, find_saturation
from jaxlin._glm.newton import Point, solve
from jaxlin._glm.plan import Shapes
from jaxlin._glm.problem import Problem, pose
from jaxlin._glm.space import Space, choose_space
from jaxlin._glm.specification import Specification
from jaxlin._run.program import Program
from jaxlin.linear import Linear
from jaxlin.optim._solver import Solver

QUEUE = 16  # folds in a block for each slot of a step
CHUNK_NUMBERS = 2**24  # in a chunk's outcome
CHUNK_WORK = 2**31  # products in one shared step of a chunk, so that a chunk takes about a second


@dataclass(frozen=True, kw_only=True)
class SharedSteps(OwnNewton):
    """The fit to all rows, and what every block needs to know of it.

    Attributes:
        influence: Roughly how far holding each row out moves the fit.
        unknown: See `may_have_unknown_effect`.
        faint: See `Specification.any_faint`.
        refuted: See `Loss.is_refuted`.
        missing: With these, `single` and the derivatives do not apply. See `filling`.
    """

    problem: Problem
    full: Point
    saturation: Saturation
    remainder: Remainder | None
    influence: Float[Array, " rows"]
    unknown: Bool[Array, ""]
    faint: Bool[Array, ""]
    refuted: Bool[Array, ""] | None
    missing: MissingCells | None = None

    route = Route.SHARED_STEPS

    @classmethod
    def prepare(cls, spec: Specification, task: Task) -> Self:
        fixed, data, solver = without_derivatives(spec, task)
        # Derivatives need all of a span's digits. And under `vmap` every branch is run, so a
        # second way to the span would only add to the time.
        span_tol = None if task.traced else solver.tol
        rough = takes_rough_gradients(Shapes.of(spec, data), task)
        return cls(task, spec, **fit_all_rows(rough, fixed, data, solver, span_tol))

    def filling(self, cells: Bool[Array, "rows features"], n_incomplete: int) -> Self:
        """The rule whose blocks fill these cells, of at most so many rows, with their own means."""
        fit = self.problem, self.full, self.saturation
        missing = describe_missing(n_incomplete, cells, self.task.data, fit)
        # Where a column is nearly constant, only a fold's own fill shows whether it is.
        return replace(self, missing=missing, unknown=_either(self.unknown, self.faint))

    def block(self, members: Int[Array, "folds width"]) -> Outcome:
        block, loss = self._block(members), self.problem.loss
        return self.outcome_of(block, loss, doubtful=self.unknown, refuted=self.refuted)

    def sizes(self) -> tuple[int, int]:
        (n, d), (size, scores) = self.task.data.X.shape, self.problem.shape
        outcome = scores * max(self.task.width, d * self._needs_params)
        chunk = min(scaled(CHUNK_WORK) // (n * size * scores), scaled(CHUNK_NUMBERS) // outcome)
        block = self._folds_in_a_step
        if self._n_slots is not None:
            block = max(block, min(QUEUE * block, scaled(BLOCK_NUMBERS) // self._numbers_kept))
        return block, max(block, chunk)

    @property
    def _n_slots(self) -> int | None:
        dear = not self.task.traced and Shapes.of(self.spec, self.task.data).has_long_passes
        return self._folds_in_a_step if dear else None

    @property
    def _folds_in_a_step(self) -> int:
        scores, ideal = self.problem.shape[1], Shapes.of(self.spec, self.task.data).n_slots
        rows = Rows.of(self.problem, self.full.eta, self.saturation).tile(scores * ideal)
        numbers = max(self._numbers_kept, self.task.width * scores * rows)
        return max(1, min(ideal, scaled(BLOCK_NUMBERS) // numbers))

    @property
    def _numbers_kept(self) -> int:
        """In the largest array that a fold has between steps."""
        d, (size, scores) = self.task.data.X.shape[1], self.problem.shape
        rank, by_column = self.task.width * scores, d * self.spec.penalty.standardize
        by_row = 0 if self.missing is None else self.missing.rows.eta.size
        own = rank * max(size * scores, rank, by_column)
        return max(own, by_row, scores * d * self._needs_params)

    def effort(self) -> Float[Array, " rows"]:
        return self.influence

    def overlooked(self) -> Bool[Array, " rows"] | None:
        return find_pivotal(self.task.data, self.task.width, self.faint, by_class=False)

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

    def _block(self, members: Int[Array, "folds width"]) -> PrimalBlock:
        spec, data, _ = without_derivatives(self.spec, self.task)
        return PrimalBlock(
            members,
            problem=self.problem,
            full=self.full,
            saturation=self.saturation,
            changes=find_changes(spec, data, self.problem, members, self.missing),
            preconditioner=find_preconditioner(self.problem, self.full, members),
            y=data.y,
            remainder=self.remainder,
            missing=self.missing,
        )

    @property
    def _shared_space(self) -> Space | None:
        """A span is dear, and serves every fold unless each has its own scaling."""
        space = self.problem.space
        return None if space.span is None or self.spec.penalty.standardize else space

    def _full_fit(self) -> tuple[Array, Array, Array]:
        return *self.problem.space.expand(self.full.w), self.full.distance < jnp.inf


_either = Program(jnp.logical_or)


def takes_rough_gradients(shapes: Shapes, task: Task) -> bool:
    """Not if traced, since under `vmap` both ways to a gradient would be run."""
    on_cpu = jax.default_backend() == "cpu"  # where the allowance for float32 was measured
    return on_cpu and not task.traced and shapes.suits_rough_gradients


@partial(Program, n_static=1)
def fit_all_rows(
    rough: bool, spec: Specification, data: Data, solver: Solver, span_tol: Array | None
) -> dict[str, Any]:
    """The rule's fields that follow from that fit. With `rough`, they allow rough gradients."""
    problem = pose(spec, data, choose_space(spec, data, span_tol))
    full = solve(problem, problem.cold_start(), solver, margin=1)
    return describe_fit(rough, spec, data, problem, full, solver.scored)


def describe_fit(
    rough: bool, spec: Specification, data: Data, problem: Problem, full: Point, scored: Any
) -> dict[str, Any]:
    saturation, n_slots = find_saturation(problem, full), Shapes.of(spec, data).n_slots
    residual = jnp.sum(jnp.abs(full.residual), axis=1)
    if spec.penalty.standardize:
        # A row far from the others also carries much of the variances, and so of the penalty.
        residual += data.weights * full.reach / len(residual)
    return {
        "problem": problem,
        "full": full,
        "saturation": saturation,
        "remainder": Remainder.of(problem, full, saturation, n_slots) if rough else None,
        "influence": residual * full.reach**2,
        "unknown": may_have_unknown_effect(spec, problem, scored),
        "faint": spec.any_faint(problem.space.scaling.columns),
        "refuted": problem.loss.is_refuted(full.eta),
    }
