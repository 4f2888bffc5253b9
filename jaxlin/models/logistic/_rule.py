"""The fast rule: one fit, shared steps for blocks of folds, and Newton for those left over."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxlin._data.data import Data
from jaxlin._data.memory import scaled
from jaxlin._data.sparse import Sparse
from jaxlin._data.status import Status, flag
from jaxlin._engine.folds import without
from jaxlin._engine.pivotal import find_pivotal
from jaxlin._engine.refits import BLOCK_NUMBERS
from jaxlin._engine.rule import Outcome, Rule, Task, map_in_blocks
from jaxlin._run.program import Program
from jaxlin.linear import Linear
from jaxlin.models.logistic._block_derivatives import BlockFits
from jaxlin.models.logistic._bound import row_bounds
from jaxlin.models.logistic._changes import find_changes
from jaxlin.models.logistic._derivatives import log_proba_tangent
from jaxlin.models.logistic._downdate import find_downdate
from jaxlin.models.logistic._dual_rule import DualRule, suits_dual
from jaxlin.models.logistic._fit import may_have_unknown_effect
from jaxlin.models.logistic._newton import Point, blur, solve
from jaxlin.models.logistic._own_newton import OwnNewton, fixed
from jaxlin.models.logistic._problem import Problem, pose
from jaxlin.models.logistic._rows import Rows
from jaxlin.models.logistic._saturation import Saturation, find_saturation
from jaxlin.models.logistic._screen import Screen
from jaxlin.models.logistic._settings import any_faint
from jaxlin.models.logistic._shared_steps import Block
from jaxlin.models.logistic._space import TALL, Space, choose_space, working_rows
from jaxlin.optim._solver import Solver

if TYPE_CHECKING:
    from jaxlin.models.logistic._model import Logistic

MAX_RANK = 128  # of a fold's downdate, above which its own Hessian is cheaper
CHUNK_NUMBERS = 2**24  # in a chunk's outcome
CHUNK_WORK = 2**31  # products in one shared step of a chunk, so that a chunk takes about a second
MANY_FOLDS = 4096  # from which a screen pays, with `TALL` rows for each unknown


@dataclass(frozen=True)
class LogisticRule(OwnNewton):
    """The fit to all rows, and what every block needs to know of it.

    Attributes:
        influence: Roughly how far holding each row out moves its own logits.
        farthest: The largest reach of any row, whatever its weight.
        unknown: See `may_have_unknown_effect`.
        faint: See `any_faint`.
    """

    problem: Problem
    full: Point
    saturation: Saturation
    influence: Float[Array, " rows"]
    farthest: Float[Array, ""]
    unknown: Bool[Array, ""]
    faint: Bool[Array, ""]

    @classmethod
    def prepare(cls, task: Task) -> "LogisticRule":
        model, data, solver = fixed(task)
        # Derivatives need all of a span's digits, and `vmap` would take both of its routes.
        span_tol = None if task.traced else solver.tol
        return cls(task, **_fit_all_rows(model, data, solver, span_tol))

    def sizes(self) -> tuple[int, int]:
        (n, d), (size, scores), width = self.task.data.X.shape, self.problem.shape, self.task.width
        standardize, rank = self.model.standardize, width * scores
        outcome = scores * max(width, d * self._needs_params)
        # Small blocks finish together; large ones make better matrix products.
        ideal = scaled(128 if max(size, d * standardize) >= 32 and max(n, d) >= 2000 else 32)
        rows = Rows.of(self.problem, self.full.logits, self.saturation).tile(scores * ideal)
        work = max(rows * rank, size * scores * rank, rank**2, d * rank * standardize)
        block = max(
            1, min(ideal, scaled(BLOCK_NUMBERS) // max(outcome, work * self._shares_hessian))
        )
        chunk = min(scaled(CHUNK_WORK) // (n * size * scores), scaled(CHUNK_NUMBERS) // outcome)
        return block, max(block, chunk)

    def effort(self) -> Float[Array, " rows"]:
        return self.influence

    def screen(self, n_folds: int) -> Rule | None:
        (n, size), scores = self.problem.space.design.shape, self.problem.shape[1]
        tall = min(n, n_folds) >= MANY_FOLDS and n >= TALL * size * scores
        if not tall or not self._shares_hessian or isinstance(self.problem.space.design, Sparse):
            return None
        return Screen.before(self)

    def block(self, members: Int[Array, "folds width"]) -> Outcome:
        if not self._shares_hessian:
            blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(jax.vmap(self.single), members))
            return replace(blank, pending=jnp.ones(len(members), bool))
        return self.outcome_of(self._block(members))

    def overlooked(self) -> Bool[Array, " rows"] | None:
        return find_pivotal(self.task.data, self.task.width, self.faint, by_class=False)

    def outcome_of(self, block: Block) -> Outcome:
        problem, solver, count = self.problem, fixed(self.task)[2], len(block.members)
        reach, rounding = block.reach(), blur(problem, self.full, block.downdate.growth)
        # Kept parameters may be used on any row.
        farthest = block.stretch * self.farthest if self.task.keep_params else reach.max(axis=1)
        allowed = jnp.minimum(0.999 * (solver.tol - rounding) / farthest, 1)
        end = block.run(allowed, solver.max_steps)
        return Outcome(
            values=jax.vmap(problem.link.log_proba, 2)(block.downdate.logits(end.w - end.step)),
            error_bound=row_bounds(reach, end.distance[:, None], rounding[:, None]),
            status=jnp.full(count, flag(~problem.link.seen.all(), Status.MISSING_CLASS)),
            params=block.params(end) if self._needs_params else None,
            pending=~(end.distance <= allowed) | self.unknown,
        )

    def _attach(self, members: Array, outcome: Outcome) -> tuple[Linear, Array]:
        dense = isinstance(self.task.data.X, jax.Array) and self.problem.space.span is None
        if not dense or self.task.width > 1:
            return super()._attach(members, outcome)
        model, data, tol = self.model, self.task.data, fixed(self.task)[2].tol

        @jax.checkpoint
        def attach(block: tuple[Array, Linear, Array]) -> tuple[Linear, Array]:
            rows, params, pending = block
            params = BlockFits(model, data, self._block(rows), pending, tol).differentiable(params)
            tangent = jax.vmap(lambda one, own: log_proba_tangent(without(data, own), one, own))
            return params, tangent(params, rows)

        most = min(scaled(32), scaled(BLOCK_NUMBERS) // self.full.logits.size, self.sizes()[0])
        return map_in_blocks(attach, (members, outcome.params, outcome.pending), most)

    def _block(self, members: Int[Array, "folds width"]) -> Block:
        model, data, _ = fixed(self.task)
        changes = find_changes(model, data, self.problem, members)
        downdate = find_downdate(self.problem, self.full, members)
        return Block(self.problem, self.full, self.saturation, members, changes, downdate, data.y)

    @property
    def _shares_hessian(self) -> bool:
        return self.task.width == 1 or self.task.width * self.problem.shape[1] <= MAX_RANK

    @property
    def _shared_space(self) -> Space | None:
        """A span is dear, and serves every fold unless each has its own scaling."""
        space = self.problem.space
        return None if space.span is None or self.model.standardize else space

    def _full_fit(self) -> tuple[Array, Array, Array]:
        return *self.problem.space.expand(self.full.w), self.full.distance < jnp.inf


def choose_rule(model: "Logistic", task: Task) -> Rule:
    if isinstance(task.data.X, Sparse):
        task = replace(task, data=replace(task.data, X=_working_rows(task.data.X)))
    return (DualRule if suits_dual(model, task) else LogisticRule).prepare(task)


_working_rows = Program(working_rows)


@Program
def _fit_all_rows(
    model: "Logistic", data: Data, solver: Solver, span_tol: Array | None
) -> dict[str, Any]:
    """The rule's fields that follow from that fit."""
    problem = pose(model, data, choose_space(model, data, span_tol))
    full = solve(problem, jnp.zeros(problem.shape), solver, margin=1)
    pull = jnp.sum(jnp.abs(full.residual), axis=1)
    if model.standardize:
        # A row far from the others also carries much of the variances, and so of the penalty.
        pull += data.weights * full.reach / len(pull)
    return {
        "problem": problem,
        "full": full,
        "saturation": find_saturation(problem, full),
        "influence": pull * full.reach**2,
        "farthest": full.reach.max(),
        "unknown": may_have_unknown_effect(model, problem),
        "faint": any_faint(model, problem.space.scaling.columns),
    }
