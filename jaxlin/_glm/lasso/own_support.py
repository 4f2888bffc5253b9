r"""Shared steps in which each fold finds a support of its own.

The step $P^{-1} g$ becomes that to the minimum of the quadratic in $P$ with the `l1` penalty. Each
fold keeps the tableau of its $P$, so a column that enters or leaves costs one pivot. The bound is
in the norm of $P$ on all columns, which must therefore be independent. There is one score.
"""

from dataclasses import dataclass, replace
from typing import Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxlin._engine.route import Route
from jaxlin._engine.stage import Sizes, Stage
from jaxlin._engine.task import Outcome, Task
from jaxlin._glm.active_set import least_subgradient, minimise
from jaxlin._glm.cholesky import least_jitter
from jaxlin._glm.fit import Newton
from jaxlin._glm.folds.full_fit import FullFit
from jaxlin._glm.folds.primal_block import PrimalBlock
from jaxlin._glm.folds.shared_steps import Iterate
from jaxlin._glm.folds.stage import block_sizes, primal_block, step_block
from jaxlin._glm.lasso.working_sets import LassoFit
from jaxlin._glm.point import inspect_point
from jaxlin._glm.problem import Problem
from jaxlin._glm.shapes import Shapes
from jaxlin._glm.specification import Specification
from jaxlin._glm.tableau import Tableau, unit_diagonal
from jaxlin._run.program import Program
from jaxlin.optim._linear_solve import column_sums


@dataclass(frozen=True)
class SharedTableau(Tableau):
    """The full fit's `hessian`, pivoted on its support. `scale` is as `unit_diagonal` gives it."""

    hessian: Float[Array, "size size"]
    scale: Float[Array, " size"]


@dataclass(frozen=True, kw_only=True)
class OwnSupportBlock(PrimalBlock):
    """A block whose `full` is a point of the smooth part of the objective, on all columns."""

    shared: SharedTableau

    def first_memory(self) -> Tableau:
        """Each fold's tableau, with the folds first."""
        rows = self.shared.scale[None, :, None] * self.preconditioner.rows
        return jax.vmap(self.shared.less, -1)(rows, self.preconditioner.curvature)

    def inspect_after(self, before: Iterate, v: Array, way: Int[Array, ""]) -> Iterate:
        (gradient, found), l1, scale = self.gradient(v, v, way), self.l1()[:, 0], self.shared.scale

        def step_of(tableau: Tableau, v: Array, g: Array, l1: Array) -> tuple[Array, Tableau]:
            fixed, jitter = jnp.zeros(len(v), bool), least_jitter(len(v))
            z, tableau = minimise(
                tableau, v / scale, scale * g, scale * l1, fixed=fixed, jitter=jitter
            )
            return jnp.where(z == 0, v, v - scale * z), tableau

        each = v[:, 0], gradient[:, 0], jnp.broadcast_to(l1, v[:, 0].shape)
        step, tableau = jax.vmap(step_of, (0, 1, 1, 1), (1, 0))(before.memory, *each)
        step = step[:, None]
        pushed = (self.shared.hessian @ step[:, 0])[:, None]
        pushed -= self.preconditioner.held_out_hessian_times(step)
        # Afresh, so that the bound need not trust the pivots.
        left = least_subgradient(jnp.sign(v - step), gradient - pushed, l1[:, None])
        unsolved = jnp.sqrt(jnp.abs(column_sums(left * self.precondition(left))))
        decrement = 2 * jnp.sqrt(jnp.abs(column_sums(step * pushed)))  # as in `proximal_step`
        # A step that changes the support is not linear in the gradient, and gives no secant.
        changed = jnp.any(jnp.sign(v - step) != jnp.sign(v), axis=(0, 1), where=l1[:, None] > 0)
        gradient = jnp.where(changed[None, None], jnp.nan, gradient + l1[:, None] * jnp.sign(v))
        found = replace(found, error=found.error + unsolved)
        return replace(self.iterate(v, v, gradient, step, decrement, found), memory=tableau)


@dataclass(frozen=True)
class OwnSupports(Stage):
    """Shared steps for the folds whose support is not that of the fit to all rows."""

    spec: Specification
    full: FullFit
    shared: SharedTableau

    route = Route.WORKING_SETS

    @classmethod
    def prepare(cls, task: Task, spec: Specification, fit: Newton, lasso: LassoFit) -> Self:
        full, shared = _share_tableau(fit, lasso.search.problem, lasso.selection.w)
        return cls(task, spec, replace(full, doubts=lasso.doubts), shared)

    def takes(self, width: int) -> bool:
        return Shapes.of(self.spec, self.task.data).suits_downdates(width)

    def sizes(self, width: int) -> Sizes:
        tableau = 8 * len(self.shared.scale) ** 2
        sizes, n_slots = block_sizes(self.task, self.spec, self.full, width, tableau)
        return Sizes(n_slots or sizes.block, sizes.chunk)  # a tableau is too large to queue

    def effort(self) -> Float[Array, " rows"]:
        return self.full.influence

    def solve(self, members: Int[Array, "folds width"]) -> Outcome:
        primal = primal_block(self.task, self.spec, self.full, members)
        block = OwnSupportBlock(**vars(primal), shared=self.shared)
        return step_block(self.task, block, self.full.problem.loss, self.full.doubts)


@Program
def _share_tableau(fit: Newton, problem: Problem, w: Array) -> tuple[FullFit, SharedTableau]:
    """The smooth part of the objective at the optimum `w`, with all columns in play."""
    assert problem.l1 is not None
    problem, jitter = problem.with_transposed(), least_jitter(len(w))
    point = inspect_point(replace(problem, l1=None), w, jitter, longest=jnp.inf)
    hessian = problem.hessian(point.eta)
    H, scale = unit_diagonal(hessian)
    tableau = Tableau.of(H, (w[:, 0] != 0) | (problem.l1 == 0), jitter)
    return FullFit.at(point, problem, fit), SharedTableau(
        tableau.matrix, tableau.basic, hessian, scale
    )
