"""For many rows: steps on an expansion, which prove most folds without touching the other rows."""

from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxlin._data.matrix import take_rows
from jaxlin._engine.route import Route
from jaxlin._engine.stage import Derivatives, Sizes, Stage
from jaxlin._engine.task import Outcome, Task
from jaxlin._glm.folds.changes import find_changes
from jaxlin._glm.folds.full_fit import FullFit
from jaxlin._glm.folds.missing import MissingCells
from jaxlin._glm.folds.preconditioner import find_preconditioner
from jaxlin._glm.folds.primal_block import Pass, PrimalBlock
from jaxlin._glm.folds.stage import step_block
from jaxlin._glm.shapes import Shapes
from jaxlin._glm.specification import Specification
from jaxlin._glm.tall.expansion import Steps
from jaxlin._glm.tall.origin import Origin, find_origin
from jaxlin._run.blockwise import in_equal_blocks
from jaxlin._run.device import scaled
from jaxlin.linear import Linear
from jaxlin.optim._implicit import implicit_root
from jaxlin.optim._linear_solve import conjugate_gradients

BLOCK_NUMBERS = 2**18  # in the largest array that a block needs
CHUNK_NUMBERS = 2**24  # in those of a chunk's blocks together


@dataclass(frozen=True, kw_only=True)
class ExpandedBlock(PrimalBlock):
    origin: Origin

    most_steps = 8

    def full_pass(self, w: Array) -> Pass:
        origin, factors = self.origin, self.changes.factors
        step = w - origin.w[..., None]
        gradient, moved = origin.expansion.gradient(step)
        error = origin.expansion.remainder(step)
        weights = jnp.take(self.problem.weights, self.members, mode="fill", fill_value=0)
        if factors is not None and origin.by_class is not None:
            # The classes' own weights enter at the full fit, and what that leaves out is bounded.
            gradient += jnp.tensordot(origin.by_class, factors - 1, axes=1)
            weights *= jnp.take_along_axis(factors.T, self.y.at[self.members].get(mode="clip"), 1)
            error += jnp.abs(factors - 1).max(0) * jnp.exp(moved) * origin.expansion.length(step)
        targets = take_rows(self.problem.loss.targets, self.members).transpose(1, 2, 0)
        residual = replace(self.problem.loss, targets=targets).residual(self.held_out_eta(w))
        return Pass(
            gradient - self.preconditioner.pull_back(weights.T[:, None] * residual), moved, error
        )


@dataclass(frozen=True)
class Expanded(Stage):
    """Shared steps, whose gradients are those of the `origin`'s expansion."""

    spec: Specification
    full: FullFit
    missing: MissingCells | None
    origin: Origin

    route = Route.EXPANSION

    @classmethod
    def prepare(
        cls, task: Task, spec: Specification, full: FullFit, missing: MissingCells | None
    ) -> Self:
        return cls(task, spec, full, missing, find_origin(task, spec, full))

    def takes(self, width: int) -> bool:
        return Shapes.of(self.spec, self.task.data).suits_downdates(width)

    def sizes(self, width: int) -> Sizes:
        (size, scores), rank = self.origin.w.shape, width * self.origin.w.shape[1]
        numbers = max(self.origin.expansion.numbers, size * scores * rank, rank**2)
        if self.missing is not None:
            numbers = max(numbers, self.missing.rows.eta.size)
        block = max(scaled(128), scaled(BLOCK_NUMBERS) // numbers)
        return Sizes(block, max(block, scaled(CHUNK_NUMBERS) // numbers))

    def effort(self) -> Float[Array, " rows"]:
        return self.full.influence

    def solve(self, members: Int[Array, "folds width"]) -> Outcome:
        block, full = self._block(members), self.full
        doubts, shared = full.doubts, block.problem.space.scaling.columns.constant
        if block.changes.constant is not None:
            # A column that is constant in one fold has a coefficient without derivatives there.
            newly = jnp.any(block.changes.constant & ~shared[:, None], axis=0)
            doubts = replace(doubts, unknown=doubts.unknown | newly)
        return step_block(self.task, block, full.problem.loss, doubts, full.fault)

    def derivatives(self, width: int) -> Derivatives:
        return Derivatives.OWN

    def differentiate(self, members: Int[Array, "folds width"], done: Outcome) -> tuple[Any, Any]:
        """Differentiate the expansion's optima. Pending folds get harmless stand-ins."""
        space, loss, start = self.full.problem.space, self.full.problem.loss, self.full.point.w
        n_rows, tol = len(self.task.data.weights), jax.lax.stop_gradient(self.task.solver.tol)

        @jax.checkpoint
        def attach(part: tuple[Array, Outcome]) -> tuple[Array, Linear]:
            members, done = part
            assert done.pending is not None
            block = self._block(jnp.where(done.pending[:, None], n_rows, members))
            finite = jax.vmap(loss.from_linear)(done.params)
            optima = jax.vmap(space.restrict, out_axes=2)(*finite)
            optima = jnp.where(done.pending[None, None], start[..., None], optima)
            w = implicit_root(_gradient, optima, (block, tol), _solve)
            outputs = jax.vmap(loss.outputs, 2)(block.held_out_eta(w))
            moves = (
                jnp.where(loss.seen[None, None], outputs, 0),
                jax.vmap(space.expand, 2)(loss.centred(w)),
            )
            values, (coef, intercept) = jax.tree.map(lambda x: x - jax.lax.stop_gradient(x), moves)
            params = jax.vmap(loss.to_linear)(finite[0] + coef, finite[1] + intercept)
            return done.values + values, params

        return in_equal_blocks(attach, (members, done), self.sizes(members.shape[1]).block)

    def _block(self, members: Int[Array, "folds width"]) -> ExpandedBlock:
        task, full, problem = self.task, self.full, self.origin.problem or self.full.problem
        preconditioner = find_preconditioner(full.problem, full.point, members)
        rows = take_rows(problem.space.design, members).transpose(1, 2, 0)
        shifts = None if self.missing is None else self.missing.shifts(task, problem, members)
        return ExpandedBlock(
            members,
            problem=problem,
            full=full.point,
            saturation=full.saturation,
            changes=find_changes(self.spec, task.data, problem, members, shifts),
            preconditioner=replace(preconditioner, rows=rows),
            y=task.data.y,
            missing=self.missing,
            origin=self.origin,
        )


def _gradient(w: Steps, arguments: tuple[ExpandedBlock, Any]) -> Steps:
    block = arguments[0]
    return block.full_pass(w).gradient + block.penalty() * block.problem.loss.centred(w)


def _solve(w: Steps, arguments: tuple[ExpandedBlock, Array], b: Steps) -> Steps:
    _, hessian_times = jax.linearize(lambda at: _gradient(at, arguments), w)
    block, tol = arguments
    x, left = conjugate_gradients(hessian_times, block.precondition, b, rtol=tol / 10)
    return jnp.where(left[None, None] == 0, x, jnp.nan)
