"""Shared steps for the folds that keep the support and the signs of the fit to all rows.

With those *frozen*, the `l1` penalty is linear, and a fold is a smooth problem on the support. Its
optimum is the lasso's if no sign changes, and no other column's gradient reaches its `l1`.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxlin._data.data import Data
from jaxlin._data.matrix import map_entries
from jaxlin._engine.rule import Outcome
from jaxlin._glm.folds.own_newton import OwnNewton
from jaxlin._glm.folds.primal_block import PrimalBlock
from jaxlin._glm.folds.rule import SharedSteps, describe_fit
from jaxlin._glm.folds.saturation import SHARE
from jaxlin._glm.folds.shared_steps import Iterate
from jaxlin._glm.newton import solve
from jaxlin._glm.problem import Problem
from jaxlin._glm.specification import Specification
from jaxlin._run.program import Program
from jaxlin.linear import Linear
from jaxlin.optim._solver import Solver


@dataclass(frozen=True, kw_only=True)
class FrozenBlock(PrimalBlock):
    """The full fit's inverse Hessian is 0 outside its support, and so is every step.

    Attributes:
        sensitivity: How far a step of length 1 can move each gradient, at the full fit.
    """

    sensitivity: Float[Array, "size scores"]

    def penalty_gradient(self, v: Array) -> Float[Array, "size scores folds"]:
        return super().penalty_gradient(v) + self.l1() * jnp.sign(self.full.w)[..., None]

    def is_optimum(self, end: Iterate) -> Bool[Array, " folds"]:
        spread = jnp.sqrt(jnp.diag(self.full.inverse.matrix)).reshape(self.problem.shape)[..., None]
        size = jnp.sign(self.full.w)[..., None] * (end.v - end.step)
        keeps_sign = size > spread * (self._reach_growth * end.distance)[None, None]
        # The gradient is at `v`, a whole step short of the point that the distance is from.
        moved = 2 * jnp.exp(end.drift) * (end.decrement + end.distance)
        if self.remainder is not None:
            moved += self.remainder.coordinate_error(end.v - self.full.w[..., None], end.drift)
        largest = jnp.abs(end.gradient) + self.sensitivity[..., None] * moved[None, None]
        stays_out = (end.v == 0) & (largest < self.l1())
        holds = jnp.where(spread > 0, keeps_sign, stays_out) | (self.l1() == 0)
        return jnp.all(holds | ~self.problem.loss.live[None, :, None], axis=(0, 1))


@dataclass(frozen=True, kw_only=True)
class Frozen(SharedSteps):
    """A screen. Most folds of many rows end here."""

    sensitivity: Float[Array, "size scores"]

    def _block(self, members: Int[Array, "folds width"]) -> FrozenBlock:
        return FrozenBlock(**vars(super()._block(members)), sensitivity=self.sensitivity)

    def _attach(self, members: Array, outcome: Outcome) -> tuple[Linear, Array]:
        return OwnNewton._attach(self, members, outcome)


@partial(Program, n_static=1)
def freeze(
    rough: bool, spec: Specification, data: Data, solver: Solver, problem: Problem, w: Array
) -> dict[str, Any]:
    """The fields of `Frozen`, from the optimum `w` for all rows."""
    problem = problem.with_transposed()
    full, each = solve(problem, w, solver, margin=1), np.arange(problem.shape[1])
    # A saturated row's curvature may rise, but stays below `SHARE`.
    curvature = problem.weights[:, None] * (problem.loss.curvature(full.eta)(each, each) + SHARE)
    sensitivity = jnp.sqrt(map_entries(problem.space.design, jnp.square).T @ curvature)
    return describe_fit(rough, spec, data, problem, full, solver.scored) | {
        "sensitivity": sensitivity
    }
