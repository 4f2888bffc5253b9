"""What every rule of `Logistic` falls back on: a fold's own Hessian, for steps and derivatives."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, cast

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
from jaxlin.linear import Linear
from jaxlin.models.logistic._derivatives import differentiable, log_proba_tangent
from jaxlin.models.logistic._fit import has_unknown_effect
from jaxlin.models.logistic._links import score_count
from jaxlin.models.logistic._newton import error_bounds, explain, solve
from jaxlin.models.logistic._problem import pose
from jaxlin.models.logistic._space import Space, space_size
from jaxlin.optim._solver import Solver

if TYPE_CHECKING:
    from jaxlin.models.logistic._model import Logistic


@dataclass(frozen=True)
class OwnNewton(Rule):
    @property
    def model(self) -> "Logistic":
        return cast("Logistic", self.task.model)

    def single(self, members: Int[Array, " width"]) -> Outcome:
        model, data, solver = fixed(self.task)
        data = without(data, members)
        problem = pose(model, data, self._shared_space)
        coef, intercept, found = self._full_fit()
        # A warm start cannot leak if the fold's optimum is sure to be unique.
        safe = jnp.all(problem.space.penalty[1:] > 0) & found
        start = problem.link.centred(jnp.where(safe, problem.space.restrict(coef, intercept), 0))
        point = solve(problem, start, solver, margin=1)
        unknown = has_unknown_effect(model, data, problem)
        bounds = jnp.take(error_bounds(problem, point), members, mode="fill", fill_value=0)
        status = explain(problem, point, jnp.max(bounds), solver.tol)
        return Outcome(
            values=problem.link.log_proba(take_rows(problem.logits(point.best), members)),
            error_bound=jnp.where(unknown, jnp.inf, bounds),
            status=status | missing_class(data) | flag(unknown, Status.SINGULAR),
            params=problem.to_linear(point.best) if self._needs_params else None,
        )

    def with_derivatives(self, members: Int[Array, "folds width"], outcome: Outcome) -> Outcome:
        params, zeros = self._attach(members, outcome)
        return replace(outcome, values=outcome.values + zeros, params=params)

    def _attach(self, members: Array, outcome: Outcome) -> tuple[Linear, Array]:
        """The params with derivatives, and zeros that have those of the values."""
        model, data = self.model, self.task.data

        @jax.checkpoint
        def attach(fold: tuple[Array, Linear]) -> tuple[Linear, Array]:
            rows, params = fold
            training = without(data, rows)
            params = differentiable(model, training, params, self._shared_space)
            return params, log_proba_tangent(training, params, rows)

        (n, d), unknowns = data.X.shape, space_size(model, data) * score_count(data)
        most = min(scaled(32), scaled(BLOCK_NUMBERS) // max(n * d, unknowns**2))
        batch = even_batch(len(members), most)
        return jax.lax.map(attach, (members, outcome.params), batch_size=batch)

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


def fixed(task: Task) -> tuple["Logistic", Data, Solver]:
    """What the solvers read, without derivatives."""
    inputs = (cast("Logistic", task.model), task.data, task.solver)
    return jax.lax.stop_gradient(inputs) if task.traced else inputs
