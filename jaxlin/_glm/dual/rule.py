"""The fast rule for wide sparse rows."""

from dataclasses import dataclass, replace
from typing import Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxlin._data.data import labelled
from jaxlin._data.memory import scaled
from jaxlin._data.precision import float_dtype
from jaxlin._engine.refits import BLOCK_NUMBERS
from jaxlin._engine.route import Route
from jaxlin._engine.rule import Outcome, Task
from jaxlin._glm.dual.block import DualBlock
from jaxlin._glm.dual.hat import Dual, find_dual
from jaxlin._glm.fit import Newton
from jaxlin._glm.folds.changes import LEAST_SHARE
from jaxlin._glm.folds.own_newton import OwnNewton, without_derivatives
from jaxlin._glm.space import column_space
from jaxlin._glm.specification import Specification
from jaxlin._run.program import Program

NEAR = 0.5  # in any row's `eta`, for the fit that the folds start from

_column_space = Program(column_space)


@dataclass(frozen=True)
class DualRule(OwnNewton):
    dual: Dual

    route = Route.DUAL

    @classmethod
    def prepare(cls, spec: Specification, task: Task) -> Self:
        fixed, data, solver = without_derivatives(spec, task)
        columns = _column_space(fixed, data)
        # The folds prove themselves. So this fit aims far below `NEAR`, but that bound
        # already spares it a Hessian.
        loose = replace(solver, tol=np.asarray(NEAR, float_dtype()))
        optimum = Newton(spec=fixed, data=data, solver=loose, margin=1e-6).run(columns)
        return cls(task, spec, find_dual(fixed, data, columns.scaling, optimum))

    def sizes(self) -> tuple[int, int]:
        d = self.task.data.X.shape[1]
        most = max(1, scaled(BLOCK_NUMBERS) // d) if self._needs_params else scaled(512)
        return min(scaled(64), most), most

    def effort(self) -> Float[Array, " rows"]:
        return self.dual.influence

    def block(self, members: Int[Array, "folds 1"]) -> Outcome:
        dual, (_, data, _) = self.dual, without_derivatives(self.spec, self.task)
        padding = members[:, 0] == len(data.weights)
        rows = jnp.where(padding, jnp.argmin(dual.influence), members[:, 0])
        emptied = data.weights[rows] > (1 - LEAST_SHARE) * dual.totals[labelled(data).y[rows]]
        block = DualBlock.of(dual, data.weights, rows)
        return self.outcome_of(block, dual.loss, doubtful=emptied, refuted=dual.refuted)

    def _full_fit(self) -> tuple[Array, Array, Array]:
        return *self.dual.expand(self.dual.alpha, self.dual.intercept[None]), self.dual.found
