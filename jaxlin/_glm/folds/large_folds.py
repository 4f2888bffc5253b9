"""The rule for folds of many rows, which share nothing but where their Newton steps start."""

from dataclasses import dataclass, replace
from typing import Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from jaxlin._data.memory import scaled
from jaxlin._engine.refits import BLOCK_NUMBERS
from jaxlin._engine.route import Route
from jaxlin._engine.rule import Outcome, Task
from jaxlin._glm.fit import Newton
from jaxlin._glm.folds.own_newton import OwnNewton, without_derivatives
from jaxlin._glm.plan import Shapes
from jaxlin._glm.space import Space, choose_space
from jaxlin._glm.specification import Specification
from jaxlin._run.program import Program
from jaxlin.linear import Linear

_choose_space = Program(choose_space)


@dataclass(frozen=True, kw_only=True)
class LargeFolds(OwnNewton):
    """`params` are those for all rows. `space` is their span, if the folds can share one."""

    params: Linear
    unproven: Array
    space: Space | None

    route = Route.OWN_NEWTON

    @classmethod
    def prepare(cls, spec: Specification, task: Task) -> Self:
        fixed, data, solver = without_derivatives(spec, task)
        shapes, space = Shapes.of(spec, data), None
        if shapes.in_span and not (spec.penalty.standardize or shapes.matrix_free):
            space = _choose_space(fixed, data, None if task.traced else solver.tol)
        full = Newton(spec=fixed, data=data, solver=solver, space=space).run()
        return cls(task, spec, params=full.params, unproven=full.unproven, space=space)

    def sizes(self) -> tuple[int, int]:
        shapes = Shapes.of(self.spec, self.task.data)
        outcome = shapes.n_scores * max(self.task.width, shapes.n_features * self._needs_params)
        most = max(1, scaled(BLOCK_NUMBERS) // outcome)
        return most, most

    def block(self, members: Int[Array, "folds width"]) -> Outcome:
        one = jax.eval_shape(self.single, members[0])
        blank = jax.tree.map(lambda each: jnp.zeros((len(members), *each.shape), each.dtype), one)
        return replace(blank, pending=jnp.ones(len(members), bool))

    @property
    def _shared_space(self) -> Space | None:
        return self.space

    def _full_fit(self) -> tuple[Array, Array, Array]:
        spec, data, _ = without_derivatives(self.spec, self.task)
        return *spec.likelihood.loss(data).from_linear(self.params), ~self.unproven
