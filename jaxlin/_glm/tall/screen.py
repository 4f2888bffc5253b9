"""For many rows: steps on an expansion, which prove most folds without touching the other rows."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxlin._data.matrix import take_rows
from jaxlin._data.memory import scaled
from jaxlin._engine.route import Route
from jaxlin._engine.rule import Outcome, Rule, map_in_blocks
from jaxlin._glm.conjugate_gradients import conjugate_gradients
from jaxlin._glm.folds.changes import find_changes
from jaxlin._glm.folds.preconditioner import find_preconditioner
from jaxlin._glm.folds.primal_block import Pass, PrimalBlock
from jaxlin._glm.folds.rule import SharedSteps
from jaxlin._glm.tall.expansion import Steps
from jaxlin._glm.tall.origin import Origin, find_origin
from jaxlin.optim._implicit import implicit_root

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
class Screen(Rule):
    rule: SharedSteps
    origin: Origin

    def sizes(self) -> tuple[int, int]:
        (size, scores), rank = self.origin.w.shape, self.task.width * self.origin.w.shape[1]
        numbers = max(self.origin.expansion.numbers, size * scores * rank, rank**2)
        if self.rule.missing is not None:
            numbers = max(numbers, self.rule.missing.rows.eta.size)
        block = max(scaled(128), scaled(BLOCK_NUMBERS) // numbers)
        return block, max(block, scaled(CHUNK_NUMBERS) // numbers)

    def effort(self) -> Float[Array, " rows"]:
        return self.rule.effort()

    def block(self, members: Int[Array, "folds width"]) -> Outcome:
        block = jax.lax.stop_gradient(self)._block(members)
        doubtful, shared = self.rule.unknown, block.problem.space.scaling.columns.constant
        if block.changes.constant is not None:
            # A column that is constant in one fold has a coefficient without derivatives there.
            doubtful |= jnp.any(block.changes.constant & ~shared[:, None], axis=0)
        loss, refuted = self.rule.problem.loss, self.rule.refuted
        return self.rule.outcome_of(block, loss, doubtful=doubtful, refuted=refuted)

    def with_derivatives(self, members: Int[Array, "folds width"], outcome: Outcome) -> Outcome:
        """Those of the expansion's optima. Pending folds get harmless ones, to be replaced."""
        space, loss = self.rule.problem.space, self.rule.problem.loss
        n_rows, tol = len(self.task.data.weights), jax.lax.stop_gradient(self.task.solver.tol)

        @jax.checkpoint
        def attach(part: tuple[Array, Outcome]) -> Outcome:
            members, outcome = part
            assert outcome.pending is not None
            block = self._block(jnp.where(outcome.pending[:, None], n_rows, members))
            finite = jax.vmap(loss.from_linear)(outcome.params)
            optima = jax.vmap(space.restrict, out_axes=2)(*finite)
            optima = jnp.where(outcome.pending[None, None], self.rule.full.w[..., None], optima)
            w = implicit_root(_gradient, optima, (block, tol), _solve)
            outputs = jax.vmap(loss.outputs, 2)(block.held_out_eta(w))
            moves = (
                jnp.where(loss.seen[None, None], outputs, 0),
                jax.vmap(space.expand, 2)(loss.centred(w)),
            )
            values, (coef, intercept) = jax.tree.map(lambda x: x - jax.lax.stop_gradient(x), moves)
            params = jax.vmap(loss.to_linear)(finite[0] + coef, finite[1] + intercept)
            return replace(outcome, values=outcome.values + values, params=params)

        return map_in_blocks(attach, (members, outcome), self.sizes()[0])

    def _block(self, members: Int[Array, "folds width"]) -> ExpandedBlock:
        rule, problem, data = self.rule, self.origin.problem or self.rule.problem, self.task.data
        preconditioner = find_preconditioner(rule.problem, rule.full, members)
        rows = take_rows(problem.space.design, members).transpose(1, 2, 0)
        return ExpandedBlock(
            members,
            problem=problem,
            full=rule.full,
            saturation=rule.saturation,
            changes=find_changes(rule.spec, data, problem, members, rule.missing),
            preconditioner=replace(preconditioner, rows=rows),
            y=data.y,
            missing=rule.missing,
            origin=self.origin,
        )


@dataclass(frozen=True)
class Screened(SharedSteps):
    """Shared steps, for the folds that a `Screen` has not proven."""

    route = Route.EXPANSION

    def screen(self) -> Rule:
        return Screen(self.task, self, find_origin(self))


def _gradient(w: Steps, arguments: tuple[ExpandedBlock, Any]) -> Steps:
    block = arguments[0]
    return block.full_pass(w).gradient + block.penalty() * block.problem.loss.centred(w)


def _solve(w: Steps, arguments: tuple[ExpandedBlock, Array], b: Steps) -> Steps:
    _, hessian_times = jax.linearize(lambda at: _gradient(at, arguments), w)
    block, tol = arguments
    x, solved = conjugate_gradients(hessian_times, block.precondition, b, rtol=tol / 10)
    return jnp.where(solved[None, None], x, jnp.nan)
