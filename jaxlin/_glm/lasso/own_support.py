r"""Shared steps in which each fold finds a support of its own.

The step $P^{-1} g$ becomes that to the minimum of the quadratic in $P$ with the `l1` penalty. The
bound is in the norm of $P$ on all columns, which must therefore be independent. There is one score.
"""

from dataclasses import dataclass, replace
from typing import Self

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxlin._engine.route import Route
from jaxlin._engine.stage import Sizes, Stage
from jaxlin._engine.task import Outcome, Task
from jaxlin._glm.cholesky import least_jitter
from jaxlin._glm.fit import Newton
from jaxlin._glm.folds.full_fit import FullFit
from jaxlin._glm.folds.primal_block import PrimalBlock
from jaxlin._glm.folds.shared_steps import Iterate
from jaxlin._glm.folds.stage import block_sizes, primal_block, step_block
from jaxlin._glm.l1.active_set import least_subgradient, minimise
from jaxlin._glm.l1.hessian import Primal
from jaxlin._glm.lasso.stage import LassoFit
from jaxlin._glm.point import inspect_point
from jaxlin._glm.problem import Problem
from jaxlin._glm.shapes import Shapes
from jaxlin._glm.specification import Specification
from jaxlin._run.blockwise import map_each
from jaxlin._run.device import scaled
from jaxlin._run.program import Program
from jaxlin.optim._linear_solve import column_sums

SLOTS = 8  # folds in a step. Each needs a factor of its own, so one that has settled must leave


@dataclass(frozen=True, kw_only=True)
class OwnSupportBlock(PrimalBlock):
    """A block whose `full` is a point of the smooth part of the objective, with this `hessian`."""

    hessian: Float[Array, "size size"]

    def inspect(self, v: Array, way: Int[Array, ""]) -> Iterate:
        (gradient, found), l1 = self.gradient(v, v, way), self.l1()[:, 0]

        def step_of(fold: list[Array]) -> Array:
            v, g, l1, rows, curvature = fold
            own = self.hessian - (rows.T * jnp.diag(curvature)[None]) @ rows
            return v - minimise(Primal.of(own, least_jitter(len(v))), v, g, l1, jnp.isfinite(v)).z

        vectors = v[:, 0], gradient[:, 0], jnp.broadcast_to(l1, v[:, 0].shape)
        each = *vectors, self.preconditioner.rows, self.preconditioner.curvature
        step = map_each(step_of, [jnp.moveaxis(part, -1, 0) for part in each]).T[:, None]
        pushed = (self.hessian @ step[:, 0])[:, None]
        pushed -= self.preconditioner.held_out_hessian_times(step)
        left = least_subgradient(jnp.sign(v - step), gradient - pushed, l1[:, None])
        unsolved = jnp.sqrt(jnp.abs(column_sums(left * self.precondition(left))))
        decrement = 2 * jnp.sqrt(jnp.abs(column_sums(step * pushed)))  # see docs/exactness.md
        # A step that changes the support is not linear in the gradient, and gives no secant.
        changed = jnp.any(jnp.sign(v - step) != jnp.sign(v), axis=(0, 1), where=l1[:, None] > 0)
        gradient = jnp.where(changed[None, None], jnp.nan, gradient + l1[:, None] * jnp.sign(v))
        found = replace(found, error=found.error + unsolved)
        return self.iterate(v, v, gradient, step, decrement, found)


@dataclass(frozen=True)
class OwnSupports(Stage):
    """Shared steps for the folds whose support is not that of the fit to all rows."""

    spec: Specification
    full: FullFit
    hessian: Float[Array, "size size"]

    route = Route.WORKING_SETS

    @classmethod
    def prepare(cls, task: Task, spec: Specification, fit: Newton, lasso: LassoFit) -> Self:
        full, hessian = _share_hessian(fit, lasso.search.problem, lasso.selection.w)
        return cls(task, spec, replace(full, doubts=lasso.doubts), hessian)

    def takes(self, width: int) -> bool:
        return Shapes.of(self.spec, self.task.data).suits_downdates(width)

    def sizes(self, width: int) -> Sizes:
        sizes, n_slots = block_sizes(self.task, self.spec, self.full, width)
        return Sizes(n_slots or sizes.block, sizes.chunk)  # few folds come here

    def effort(self) -> Float[Array, " rows"]:
        return self.full.influence

    def solve(self, members: Int[Array, "folds width"]) -> Outcome:
        primal = primal_block(self.task, self.spec, self.full, members)
        block = OwnSupportBlock(**vars(primal), hessian=self.hessian)
        n_slots = None if self.task.traced else scaled(SLOTS)
        return step_block(
            self.task, block, self.full.problem.loss, self.full.doubts, n_slots=n_slots
        )


@Program
def _share_hessian(fit: Newton, problem: Problem, w: Array) -> tuple[FullFit, Array]:
    """The smooth part of the objective at the optimum `w`, with all columns in play."""
    point = inspect_point(problem, w, least_jitter(len(w)), longest=jnp.inf)
    return FullFit.at(point, problem, fit), problem.hessian(point.eta)
