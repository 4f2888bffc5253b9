"""The stage for wide sparse rows, which are held out one at a time."""

from dataclasses import dataclass
from typing import Self

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxlin._data.data import labelled
from jaxlin._engine.refits import BLOCK_NUMBERS
from jaxlin._engine.route import Route
from jaxlin._engine.stage import Sizes, Stage
from jaxlin._engine.task import Outcome, Task
from jaxlin._glm.dual.block import DualBlock
from jaxlin._glm.dual.hat import Dual, find_dual
from jaxlin._glm.fit import Newton, Start
from jaxlin._glm.folds.changes import LEAST_SHARE
from jaxlin._glm.folds.full_fit import Doubts
from jaxlin._glm.folds.stage import step_block
from jaxlin._run.device import scaled


@dataclass(frozen=True)
class DualSteps(Stage):
    """Shared steps, each of which is one product with the hat matrix."""

    dual: Dual

    route = Route.DUAL

    @classmethod
    def prepare(cls, task: Task, fit: Newton, start: Start) -> Self:
        assert start.eta is not None
        return cls(task, find_dual(fit.spec, fit.data, start.eta))

    def takes(self, width: int) -> bool:
        return width == 1

    def sizes(self, width: int) -> Sizes:
        d = self.task.data.X.shape[1]
        most = max(1, scaled(BLOCK_NUMBERS) // d) if self.task.needs_params else scaled(512)
        return Sizes(min(scaled(64), most), most)

    def effort(self) -> Float[Array, " rows"]:
        return self.dual.influence

    def solve(self, members: Int[Array, "folds 1"]) -> Outcome:
        dual, data = self.dual, self.task.data
        padding = members[:, 0] == len(data.weights)
        rows = jnp.where(padding, jnp.argmin(dual.influence), members[:, 0])
        emptied = data.weights[rows] > (1 - LEAST_SHARE) * dual.totals[labelled(data).y[rows]]
        doubts = Doubts(unknown=emptied, nearly_constant=jnp.array(False), refuted=dual.refuted)
        return step_block(self.task, DualBlock.of(dual, data.weights, rows), dual.loss, doubts)
