"""What the solver's rules have in common: a block's outcome, a fold's own fit, and derivatives."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxlin._data.data import Data
from jaxlin._data.matrix import take_rows
from jaxlin._data.memory import scaled
from jaxlin._data.precision import epsilon
from jaxlin._data.status import Status, flag
from jaxlin._engine.estimate import missing_class
from jaxlin._engine.folds import without
from jaxlin._engine.refits import BLOCK_NUMBERS
from jaxlin._engine.rule import Outcome, Rule, Task, even_batch
from jaxlin._glm.bound import row_bounds
from jaxlin._glm.derivatives import differentiable, output_tangent
from jaxlin._glm.fit import LAST_DIGITS, Newton
from jaxlin._glm.folds.shared_steps import Block, Iterate, take_shared_steps
from jaxlin._glm.loss import Loss
from jaxlin._glm.plan import Shapes
from jaxlin._glm.space import Space
from jaxlin._glm.specification import Specification
from jaxlin.linear import Linear
from jaxlin.optim._solver import Solver

ROOM = 64  # epsilons, which is the rounding of a linear predictor of about 30


@dataclass(frozen=True)
class OwnNewton(Rule):
    """It reads `spec`, and never the task's model."""

    spec: Specification

    def outcome_of(
        self, block: Block, loss: Loss, *, doubtful: Bool[Array, "..."], refuted: Array | None
    ) -> Outcome:
        """After the shared steps. Unproven folds are pending, and so are the `doubtful`.

        Args:
            refuted: What `Loss.is_refuted` says of the fit to all rows.
        """
        return self.step(block, loss, doubtful=doubtful, refuted=refuted)[0]

    def step(
        self, block: Block, loss: Loss, *, doubtful: Bool[Array, "..."], refuted: Array | None
    ) -> tuple[Outcome, Iterate]:
        """`outcome_of`, and where the steps have ended."""
        solver = without_derivatives(self.spec, self.task)[2]
        (reach, any_reach), rounding = block.reach(), block.rounding()
        # Kept parameters may be used on any row.
        farthest = any_reach if self.task.keep_params else reach.max(axis=1)
        # The outputs' own rounding is known only at the end. This leaves room for an ordinary one.
        ordinary = loss.output_rounding(jnp.zeros((1, loss.n_scores))) + ROOM * epsilon()
        allowed = jnp.minimum(0.999 * (solver.tol - rounding - ordinary) / farthest, 1)
        end = take_shared_steps(block, allowed, solver.max_steps, self._n_slots)
        rounding = rounding[:, None] + loss.output_rounding(end.eta).T
        bounds = row_bounds(reach, end.distance[:, None], rounding)
        proven = (end.distance <= allowed) & jnp.all(bounds <= solver.tol, axis=1)
        pending = ~proven | ~block.is_optimum(end) | doubtful
        outcome = Outcome(
            values=jax.vmap(loss.outputs, 2)(end.eta),
            error_bound=loss.unit * bounds,
            status=jnp.full(len(block.members), flag(~loss.seen.all(), Status.MISSING_CLASS)),
            params=block.params(end) if self._needs_params else None,
            pending=pending,
        )
        if refuted is None:
            return outcome, end
        return replace(outcome.unless_invalid(~refuted), pending=pending & ~refuted), end

    def single(self, members: Int[Array, " width"]) -> Outcome:
        return self._by_newton(members, start=self._full_fit(), space=self._shared_space)

    def afresh(self, members: Int[Array, " width"]) -> Outcome:
        """A fold without any fit to start from, to the last digits as in `fit_by_newton`."""
        outcome = self._by_newton(members, margin=LAST_DIGITS)
        if not self.task.differentiable:
            return outcome
        params = differentiable(self.spec, without(self.task.data, members), outcome.params)
        values = outcome.values + self._tangent(params, members)
        return replace(outcome, values=values, params=params if self.task.keep_params else None)

    def _by_newton(self, members: Int[Array, " width"], **options: Any) -> Outcome:
        spec, data, solver = without_derivatives(self.spec, self.task)
        data, scored = without(data, members), self.task.solver_for(members).scored
        solver = replace(solver, scored=scored)
        found = Newton(spec=spec, data=data, solver=solver, for_scored=True, **options).run()
        return Outcome(
            values=spec.likelihood.loss(data).outputs(take_rows(found.eta, members)),
            error_bound=jnp.take(found.error_bound, members, mode="fill", fill_value=0),
            status=found.status | missing_class(data),
            params=found.params if self._needs_params else None,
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
    def _n_slots(self) -> int | None:
        """How many folds of a block take a step at once, if not all."""
        return None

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
