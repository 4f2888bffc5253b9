r"""Shared steps in which each fold finds a support of its own.

The step $P^{-1} g$ becomes that to the minimum of the quadratic in $P$ with the `l1` penalty. Each
fold keeps the tableau of its $P$, so a column that enters or leaves costs one pivot. The bound is
in the norm of $P$ on all columns, which must therefore be independent. There is one score.
"""

from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxlin._data.data import Data
from jaxlin._engine.rule import Outcome
from jaxlin._glm.active_set import least_subgradient, minimise
from jaxlin._glm.cholesky import least_jitter
from jaxlin._glm.conjugate_gradients import column_sums
from jaxlin._glm.folds.own_newton import OwnNewton
from jaxlin._glm.folds.primal_block import PrimalBlock
from jaxlin._glm.folds.rule import SharedSteps, describe_fit
from jaxlin._glm.folds.shared_steps import Iterate
from jaxlin._glm.lasso.frozen import Frozen
from jaxlin._glm.newton import inspect_point
from jaxlin._glm.problem import Problem
from jaxlin._glm.specification import Specification
from jaxlin._glm.tableau import Tableau, unit_diagonal
from jaxlin._run.program import Program
from jaxlin.linear import Linear


@dataclass(frozen=True)
class Shared(Tableau):
    """That of the full fit's Hessian on its support. `scale` is as `unit_diagonal` gives it."""

    hessian: Float[Array, "size size"]
    scale: Float[Array, " size"]


@dataclass(frozen=True, kw_only=True)
class OwnSupportBlock(PrimalBlock):
    """Its `full` is a point of the smooth part of the objective, with all columns in play."""

    shared: Shared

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


@dataclass(frozen=True, kw_only=True)
class OwnSupports(SharedSteps):
    """A screen. `frozen` is a quicker one still, if there is one."""

    shared: Shared
    frozen: dict[str, Any] | None

    def screen(self) -> Frozen | None:
        return None if self.frozen is None else Frozen(self.task, self.spec, **self.frozen)

    def _block(self, members: Int[Array, "folds width"]) -> OwnSupportBlock:
        return OwnSupportBlock(**vars(super()._block(members)), shared=self.shared)

    @property
    def _n_slots(self) -> None:
        return None

    @property
    def _numbers_kept(self) -> int:
        return max(super()._numbers_kept, 8 * len(self.shared.scale) ** 2)

    def _attach(self, members: Array, outcome: Outcome) -> tuple[Linear, Array]:
        return OwnNewton._attach(self, members, outcome)


@Program
def share_tableau(
    spec: Specification, data: Data, problem: Problem, w: Array, scored: Any
) -> dict[str, Any]:
    """The fields of `OwnSupports` but for `frozen`, from the optimum `w` for all rows."""
    assert problem.l1 is not None
    problem, jitter = problem.with_transposed(), least_jitter(len(w))
    full = inspect_point(replace(problem, l1=None), w, jitter, always_reach=True)
    hessian = problem.hessian(full.eta)
    H, scale = unit_diagonal(hessian)
    tableau = Tableau.of(H, (w[:, 0] != 0) | (problem.l1 == 0), jitter)
    shared = Shared(tableau.matrix, tableau.basic, hessian, scale)
    return describe_fit(False, spec, data, problem, full, scored) | {"shared": shared}
