"""The stage of shared steps, and what it has in common with those that have other blocks."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxlin._data.precision import epsilon
from jaxlin._data.status import Status, flag
from jaxlin._engine.folds import without
from jaxlin._engine.refits import BLOCK_NUMBERS
from jaxlin._engine.route import Route
from jaxlin._engine.stage import Derivatives, Sizes, Stage
from jaxlin._engine.task import Outcome, Task
from jaxlin._glm.bound import row_bounds
from jaxlin._glm.derivatives import output_tangent
from jaxlin._glm.folds.block_derivatives import BlockFits
from jaxlin._glm.folds.changes import find_changes
from jaxlin._glm.folds.full_fit import Doubts, Fault, FullFit
from jaxlin._glm.folds.missing import MissingCells
from jaxlin._glm.folds.preconditioner import find_preconditioner
from jaxlin._glm.folds.primal_block import PrimalBlock
from jaxlin._glm.folds.rows import Rows
from jaxlin._glm.folds.shared_steps import Block, take_shared_steps
from jaxlin._glm.loss import Loss
from jaxlin._glm.shapes import Shapes
from jaxlin._glm.specification import Specification
from jaxlin._run.blockwise import in_equal_blocks
from jaxlin._run.device import scaled
from jaxlin.linear import Linear

QUEUE = 16  # folds in a block for each slot of a step
CHUNK_NUMBERS = 2**24  # in a chunk's outcome
CHUNK_WORK = 2**31  # products in one shared step of a chunk, so that a chunk takes about a second
ROOM = 64  # epsilons, which is the rounding of a linear predictor of about 30
SEPARATED_TOL = 1e-3  # for folds that have no optimum to be near


@dataclass(frozen=True)
class SharedSteps(Stage):
    """Blocks of folds step together, around the Hessian of the fit to all rows.

    Attributes:
        missing: The cells that each fold fills for itself, if there are any.
    """

    spec: Specification
    full: FullFit
    missing: MissingCells | None = None

    route = Route.SHARED_STEPS

    def takes(self, width: int) -> bool:
        return Shapes.of(self.spec, self.task.data).suits_downdates(width)

    def sizes(self, width: int) -> Sizes:
        by_row = 0 if self.missing is None else self.missing.rows.eta.size
        return block_sizes(self.task, self.spec, self.full, width, by_row)[0]

    def effort(self) -> Float[Array, " rows"]:
        return self.full.influence

    def solve(self, members: Int[Array, "folds width"]) -> Outcome:
        full, by_row = self.full, 0 if self.missing is None else self.missing.rows.eta.size
        n_slots = block_sizes(self.task, self.spec, full, members.shape[1], by_row)[1]
        block = primal_block(self.task, self.spec, full, members, self.missing)
        return step_block(self.task, block, full.problem.loss, full.doubts, full.fault, n_slots)

    def derivatives(self, width: int) -> Derivatives:
        dense = isinstance(self.task.data.X, jax.Array) and self.full.problem.space.span is None
        return Derivatives.ALL if dense and width == 1 else Derivatives.NONE

    def differentiate(self, members: Int[Array, "folds width"], done: Outcome) -> tuple[Any, Any]:
        spec, data, fixed = self.spec, self.task.data, jax.lax.stop_gradient(self)

        def tangent(params: Linear, rows: Array) -> Array:
            training = without(data, rows)
            return output_tangent(spec.likelihood.loss(training), training, params, rows)

        @jax.checkpoint
        def attach(part: tuple[Array, Linear, Array]) -> tuple[Array, Linear]:
            rows, params, pending = part
            block = primal_block(fixed.task, fixed.spec, fixed.full, rows)
            fits = BlockFits(spec, data, block, pending, fixed.task.solver.tol)
            params = fits.differentiable(params)
            return jax.vmap(tangent)(params, rows), params

        most = scaled(BLOCK_NUMBERS) // self.full.point.eta.size
        most = min(most, scaled(32), self.sizes(1).block)
        zeros, params = in_equal_blocks(attach, (members, done.params, done.pending), most)
        return done.values + zeros, params


def primal_block(
    task: Task,
    spec: Specification,
    full: FullFit,
    members: Int[Array, "folds width"],
    missing: MissingCells | None = None,
) -> PrimalBlock:
    shifts = None if missing is None else missing.shifts(task, full.problem, members)
    return PrimalBlock(
        members,
        problem=full.problem,
        full=full.point,
        saturation=full.saturation,
        changes=find_changes(spec, task.data, full.problem, members, shifts),
        preconditioner=find_preconditioner(full.problem, full.point, members),
        y=task.data.y,
        remainder=full.remainder,
        missing=missing,
    )


def block_sizes(
    task: Task, spec: Specification, full: FullFit, width: int, further: int = 0
) -> tuple[Sizes, int | None]:
    """A stage's sizes, and how many folds of a block take a step at once, if not all.

    Args:
        further: The numbers in any further array that a fold keeps between its steps.
    """
    shapes, (size, scores) = Shapes.of(spec, task.data), full.problem.shape
    rank, params = width * scores, scores * shapes.n_features * task.needs_params
    own = rank * max(size * scores, rank, shapes.n_features * spec.penalty.standardize)
    kept = max(own, further, params)
    tile = Rows.of(full.problem, full.point.eta, full.saturation).tile(scores * shapes.n_slots)
    n_slots = block = max(1, min(shapes.n_slots, scaled(BLOCK_NUMBERS) // max(kept, rank * tile)))
    if queues := shapes.has_long_passes and not task.traced:
        block = max(n_slots, min(QUEUE * n_slots, scaled(BLOCK_NUMBERS) // kept))
    chunk = scaled(CHUNK_WORK) // (shapes.n_rows * size * scores)
    chunk = min(chunk, scaled(CHUNK_NUMBERS) // max(rank, params))
    return Sizes(block, max(block, chunk)), n_slots if queues else None


def step_block(
    task: Task,
    block: Block,
    loss: Loss,
    doubts: Doubts,
    fault: Fault | None = None,
    n_slots: int | None = None,
) -> Outcome:
    """Take the shared steps. A fold stays pending unless they prove it, and it is not in doubt."""
    (reach, any_reach), rounding, tol = block.reach(), block.rounding(), task.solver.tol
    if fault is not None:
        tol = jnp.where(fault.status == int(Status.SEPARATED), jnp.fmax(tol, SEPARATED_TOL), tol)
    # Kept parameters may be used on any row.
    farthest = any_reach if task.keep_params else reach.max(axis=1)
    # The outputs' own rounding is known only at the end. This leaves room for an ordinary one.
    ordinary = loss.output_rounding(jnp.zeros((1, loss.n_scores))) + ROOM * epsilon()
    allowed = jnp.minimum(0.999 * (tol - rounding - ordinary) / farthest, 1)
    end = take_shared_steps(block, allowed, task.solver.max_steps, n_slots)
    bounds = row_bounds(
        reach, end.distance[:, None], rounding[:, None] + loss.output_rounding(end.eta).T
    )
    proven = (end.distance <= allowed) & jnp.all(bounds <= tol, axis=1)
    pending = ~proven | ~block.is_optimum(end) | doubts.about(task, block.members)
    status = flag(~loss.seen.all(), Status.MISSING_CLASS)
    if fault is not None:
        status, bounds = status | fault.status, jnp.where(fault.status == 0, bounds, jnp.inf)
        pending |= fault.spares(block.members)
    outcome = Outcome(
        values=jax.vmap(loss.outputs, 2)(end.eta),
        error_bound=loss.unit * bounds,
        status=jnp.full(len(block.members), status),
        params=block.params(end) if task.needs_params else None,
        pending=pending,
    )
    return doubts.unless_refuted(outcome)
