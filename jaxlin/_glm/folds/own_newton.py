"""What every rule falls back on: a fold's own Hessian, for Newton steps and for derivatives."""

from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxlin._data.data import Data
from jaxlin._data.matrix import take_rows
from jaxlin._data.memory import scaled
from jaxlin._data.status import Status, flag
from jaxlin._engine.estimate import missing_class
from jaxlin._engine.folds import without
from jaxlin._engine.refits import BLOCK_NUMBERS
from jaxlin._engine.rule import Outcome, Rule, Task, even_batch
from jaxlin._glm.derivatives import differentiable, output_tangent
from jaxlin._glm.fit import has_unknown_effect
from jaxlin._glm.newton import error_bounds, explain, solve
from jaxlin._glm.plan import Shapes
from jaxlin._glm.problem import pose
from jaxlin._glm.space import Space
from jaxlin._glm.specification import Specification
from jaxlin.linear import Linear
from jaxlin.optim._solver import Solver


@dataclass(frozen=True)
class OwnNewton(Rule):
    """It reads `spec`, and never the task's model."""

    spec: Specification

    def single(self, members: Int[Array, " width"]) -> Outcome:
        spec, data, solver = without_derivatives(self.spec, self.task)
        data = without(data, members)
        problem = pose(spec, data, self._shared_space)
        coef, intercept, found = self._full_fit()
        # A warm start cannot leak if the fold's optimum is sure to be unique.
        safe = jnp.all(problem.space.penalty[1:] > 0) & found
        start = problem.loss.centred(jnp.where(safe, problem.space.restrict(coef, intercept), 0))
        point = solve(problem, start, solver, margin=1)
        unknown = has_unknown_effect(spec, data, problem)
        bounds = jnp.take(error_bounds(problem, point), members, mode="fill", fill_value=0)
        status = explain(problem, point, jnp.max(bounds), solver.tol)
        return Outcome(
            values=problem.loss.outputs(take_rows(problem.eta(point.best), members)),
            error_bound=jnp.where(unknown, jnp.inf, bounds),
            status=status | missing_class(data) | flag(unknown, Status.SINGULAR),
            params=problem.to_linear(point.best) if self._needs_params else None,
        )

    def with_derivatives(self, members: Int[Array, "folds width"], outcome: Outcome) -> Outcome:
        params, zeros = self._attach(members, outcome)
        return replace(outcome, values=outcome.values + zeros, params=params)

    def _attach(self, members: Array, outcome: Outcome) -> tuple[Linear, Array]:
        """The params with derivatives, and zeros that have those of the values."""
        spec, data = self.spec, self.task.data

        @jax.checkpoint
        def attach(fold: tuple[Array, Linear]) -> tuple[Linear, Array]:
            rows, params = fold
            params = differentiable(spec, without(data, rows), params, self._shared_space)
            return params, self._tangent(params, rows)

        (n, d), unknowns = data.X.shape, Shapes.of(spec, data).n_unknowns
        most = min(scaled(32), scaled(BLOCK_NUMBERS) // max(n * d, unknowns**2))
        batch = even_batch(len(members), most)
        return jax.lax.map(attach, (members, outcome.params), batch_size=batch)

    def _tangent(self, params: Linear, members: Int[Array, " width"]) -> Array:
        training = without(self.task.data, members)
        return output_tangent(self.spec.likelihood.loss(training), training, params, members)

    def _full_fit(self) -> tuple[Float[Array, "features scores"], Array, Bool[Array, ""]]:
        """The coefficients and intercepts for all rows, and whether they are an optimum."""
        raise NotImplementedError

    @property
    def _shared_space(self) -> Space | None:
        """One that serves every fold."""
        return None

    @property
    def _needs_params(self) -> bool:
        return self.task.keep_params or self.task.differentiable


def without_derivatives(spec: Specification, task: Task) -> tuple[Specification, Data, Solver]:
    """What the solvers read. Derivatives are attached to their answers afterwards."""
    inputs = spec, task.data, task.solver
    return jax.lax.stop_gradient(inputs) if task.traced else inputs
