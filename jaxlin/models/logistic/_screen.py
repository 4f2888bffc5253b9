"""For many rows: sweeps on an expansion, which prove most folds without touching the other rows."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxlin._data.columns import find_moments
from jaxlin._data.data import Data, class_count, class_totals
from jaxlin._data.matrix import take_rows, with_first_column
from jaxlin._data.memory import scaled
from jaxlin._data.record import Record
from jaxlin._data.tracing import compiled
from jaxlin._engine.rule import Outcome, Rule, even_batch
from jaxlin.models.logistic._basis import rescale
from jaxlin.models.logistic._block_derivatives import conjugate_gradients
from jaxlin.models.logistic._changes import find_changes
from jaxlin.models.logistic._derivatives import differentiable
from jaxlin.models.logistic._downdate import find_downdate
from jaxlin.models.logistic._expansion import Expansion, Steps
from jaxlin.models.logistic._newton import Point
from jaxlin.models.logistic._problem import Problem
from jaxlin.models.logistic._settings import row_weights
from jaxlin.models.logistic._sweeps import Block, Pass
from jaxlin.optim._implicit import implicit_root

if TYPE_CHECKING:
    from jaxlin.models.logistic._model import Logistic
    from jaxlin.models.logistic._rule import LogisticRule

BLOCK_NUMBERS = 2**18  # in the largest array that a block needs
CHUNK_NUMBERS = 2**24  # in those of a chunk's blocks together


@dataclass(frozen=True)
class Origin(Record):
    """The fit to all rows and the expansion about it, with derivatives if any may be asked for.

    Attributes:
        by_class: With `balanced`, each class's part of the loss's gradient.
    """

    problem: Problem
    w: Float[Array, "size scores"]
    expansion: Expansion
    by_class: Float[Array, "size scores classes"] | None


@dataclass(frozen=True)
class ExpandedBlock(Block):
    origin: Origin

    max_sweeps = 8

    def _pass(self, w: Array) -> Pass:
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
        signs = take_rows(self.problem.link.signs, self.members).transpose(1, 2, 0)
        residual = replace(self.problem.link, signs=signs).residual(self.downdate.logits(w))
        return Pass(gradient - self.downdate.pull_back(weights.T[:, None] * residual), moved, error)


@dataclass(frozen=True)
class Screen(Rule):
    rule: "LogisticRule"
    origin: Origin

    @classmethod
    def before(cls, rule: "LogisticRule") -> "Screen":
        return cls(rule.task, rule, _find_origin(rule))

    def sizes(self) -> tuple[int, int]:
        (size, scores), rank = self.origin.w.shape, self.task.width * self.origin.w.shape[1]
        numbers = max(self.origin.expansion.numbers, size * scores * rank, rank**2)
        block = max(scaled(128), scaled(BLOCK_NUMBERS) // numbers)
        return block, max(block, scaled(CHUNK_NUMBERS) // numbers)

    def effort(self) -> Float[Array, " rows"]:
        return self.rule.effort()

    def block(self, members: Int[Array, "folds width"]) -> Outcome:
        block = jax.lax.stop_gradient(self)._block(members)
        outcome, emptied = self.rule.swept(block), block.changes.constant
        if emptied is None or outcome.pending is None:
            return outcome
        # A column that is constant in one fold has a coefficient without derivatives there.
        differs = jnp.any(emptied != block.problem.basis.scaling.columns.constant[:, None], axis=0)
        return replace(outcome, pending=outcome.pending | differs)

    def with_derivatives(self, members: Int[Array, "folds width"], outcome: Outcome) -> Outcome:
        """Those of the expansion's optima. Pending folds get harmless ones, to be replaced."""
        basis, link = self.rule.problem.basis, self.rule.problem.link
        n_rows, tol = len(self.task.data.weights), jax.lax.stop_gradient(self.task.solver.tol)

        @jax.checkpoint
        def attach(part: tuple[Array, Outcome]) -> Outcome:
            members, outcome = part
            assert outcome.pending is not None
            block = self._block(jnp.where(outcome.pending[:, None], n_rows, members))
            finite = jax.vmap(link.from_linear)(outcome.params)
            optima = jax.vmap(basis.restrict, out_axes=2)(*finite)
            optima = jnp.where(outcome.pending[None, None], self.rule.full.w[..., None], optima)
            w = implicit_root(_gradient, optima, (block, tol), _solve)
            log_proba = jax.vmap(link.log_proba, 2)(block.downdate.logits(w))
            moves = (
                jnp.where(link.seen[None, None], log_proba, 0),
                jax.vmap(basis.expand, 2)(link.centred(w)),
            )
            values, (coef, intercept) = jax.tree.map(lambda x: x - jax.lax.stop_gradient(x), moves)
            params = jax.vmap(link.to_linear)(finite[0] + coef, finite[1] + intercept)
            return replace(outcome, values=outcome.values + values, params=params)

        size = even_batch(len(members), self.sizes()[0])
        parts = jax.tree.map(lambda x: x.reshape(-1, size, *x.shape[1:]), (members, outcome))
        return jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), jax.lax.map(attach, parts))

    def _block(self, members: Int[Array, "folds width"]) -> ExpandedBlock:
        rule, problem, data = self.rule, self.origin.problem, self.task.data
        downdate = find_downdate(rule.problem, rule.full, members)
        rows = take_rows(problem.basis.design, members).transpose(1, 2, 0)
        changes = find_changes(rule.model, data, problem, members)
        downdate = replace(downdate, rows=rows)
        return ExpandedBlock(problem, rule.full, members, changes, downdate, data.y, self.origin)


@compiled
def _find_origin(rule: "LogisticRule") -> Origin:
    model, data, problem, full = rule.model, rule.task.data, rule.problem, rule.full
    # With enough rows, one Newton step is within about this of every fold's optimum.
    worst = (
        jnp.max(rule.influence**2 / jnp.where(full.reach > 0, full.reach, 1)) * full.farthest / 2
    )
    wanted = rule.task.differentiable or ~(worst < rule.task.solver.tol / 2)
    if rule.task.differentiable:
        problem, full = _with_derivatives(model, data, problem, full)
    by_class = None
    if model.balanced:
        residual = problem.weights[:, None] * problem.link.residual(full.logits)
        classes = jax.nn.one_hot(data.y, class_count(data))
        by_class = problem.pull_back(residual[:, :, None] * classes[:, None, :])
    return Origin(problem, full.w, Expansion.of(problem, full, wanted), by_class)


def _with_derivatives(
    model: "Logistic", data: Data, problem: Problem, full: Point
) -> tuple[Problem, Point]:
    """The same problem and fit, as functions of the model and the data in fixed coordinates."""
    basis, link, scaling, X = problem.basis, problem.link, problem.basis.scaling, data.X
    design = with_first_column(rescale(X, scaling.shift, scaling.scale), float(model.intercept))
    penalty = model.l2 * scaling.scale**2
    if model.standardize:
        scaling = replace(
            scaling, moments=(moments := find_moments(X, data.weights, scaling.columns))
        )
        penalty = model.l2 * moments.variance * (scaling.columns.unit * scaling.scale) ** 2
    penalty = basis.penalty.at[1:].set(jnp.where(scaling.scale > 0, penalty, 1))
    optimum = differentiable(model, data, problem.to_linear(full.best))
    w = basis.restrict(*link.from_linear(optimum))
    w = full.w + (w - jax.lax.stop_gradient(w))
    basis = replace(basis, design=design, transposed=design.T, penalty=penalty, scaling=scaling)
    problem = Problem(basis, link, row_weights(model, data), class_totals(data))
    return problem, replace(full, w=w, logits=problem.logits(w))


def _gradient(w: Steps, arguments: tuple[ExpandedBlock, Any]) -> Steps:
    block = arguments[0]
    return block._pass(w).gradient + block.penalty() * block.problem.link.centred(w)


def _solve(w: Steps, arguments: tuple[ExpandedBlock, Array], b: Steps) -> Steps:
    _, hessian_times = jax.linearize(lambda at: _gradient(at, arguments), w)
    skipped: Bool[Array, " folds"] = jnp.zeros(w.shape[2], bool)
    x, solved = conjugate_gradients(arguments[0], hessian_times, b, arguments[1], skipped)
    return jnp.where(solved[None, None], x, jnp.nan)
