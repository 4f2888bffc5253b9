"""Shared steps for the folds that keep the support and the signs of the fit to all rows.

With those *frozen*, the `l1` penalty is linear, and a fold is a smooth problem on the support. Its
optimum is the lasso's if no sign changes, and no other column's gradient reaches its `l1`.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxlin._data.matrix import map_entries
from jaxlin._engine.route import Route
from jaxlin._engine.stage import Sizes, Stage
from jaxlin._engine.task import Outcome, Task
from jaxlin._glm.cholesky import least_jitter
from jaxlin._glm.fit import Newton
from jaxlin._glm.folds.full_fit import FullFit
from jaxlin._glm.folds.primal_block import PrimalBlock
from jaxlin._glm.folds.saturation import SHARE
from jaxlin._glm.folds.shared_steps import Iterate
from jaxlin._glm.folds.stage import block_sizes, primal_block, step_block
from jaxlin._glm.l1.selection import in_use
from jaxlin._glm.lasso.stage import LassoFit
from jaxlin._glm.point import inspect_point
from jaxlin._glm.problem import Problem
from jaxlin._glm.shapes import Shapes
from jaxlin._glm.specification import Specification
from jaxlin._run.program import Program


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


@dataclass(frozen=True)
class Frozen(Stage):
    """Most folds of many rows end here."""

    spec: Specification
    full: FullFit
    sensitivity: Float[Array, "size scores"]

    route = Route.WORKING_SETS

    @classmethod
    def prepare(
        cls, task: Task, spec: Specification, fit: Newton, lasso: LassoFit, *, rough: bool
    ) -> Self:
        full, sensitivity = _freeze(rough, fit, lasso.search.problem, lasso.selection.w)
        return cls(task, spec, replace(full, doubts=lasso.doubts), sensitivity)

    def takes(self, width: int) -> bool:
        return Shapes.of(self.spec, self.task.data).suits_downdates(width)

    def sizes(self, width: int) -> Sizes:
        return block_sizes(self.task, self.spec, self.full, width)[0]

    def effort(self) -> Float[Array, " rows"]:
        return self.full.influence

    def solve(self, members: Int[Array, "folds width"]) -> Outcome:
        task, spec, full = self.task, self.spec, self.full
        block = FrozenBlock(
            **vars(primal_block(task, spec, full, members)), sensitivity=self.sensitivity
        )
        n_slots = block_sizes(task, spec, full, members.shape[1])[1]
        return step_block(task, block, full.problem.loss, full.doubts, n_slots=n_slots)


@dataclass(frozen=True, kw_only=True)
class _OnSupport(Problem):
    support: Bool[Array, "size scores"]

    def movable(self, eta: Float[Array, "rows scores"]) -> Bool[Array, "size scores"]:
        return super().movable(eta) & self.support


@partial(Program, n_static=1)
def _freeze(rough: bool, fit: Newton, problem: Problem, w: Array) -> tuple[FullFit, Array]:
    """The fit with the inverse Hessian on its support, and `FrozenBlock.sensitivity`."""
    on_support, each = (
        _OnSupport(**vars(problem), support=in_use(problem, w)),
        np.arange(w.shape[1]),
    )
    point = inspect_point(on_support, w, least_jitter(w.size), longest=jnp.inf)
    # A saturated row's curvature may rise, but stays below `SHARE`.
    curvature = problem.weights[:, None] * (problem.loss.curvature(point.eta)(each, each) + SHARE)
    sensitivity = jnp.sqrt(map_entries(problem.space.design, jnp.square).T @ curvature)
    return FullFit.at(point, problem, fit, rough=rough), sensitivity
