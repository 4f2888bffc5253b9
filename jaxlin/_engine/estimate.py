"""One fit by autodiff and an optimizer, and the faults that can be seen from outside a model."""

from dataclasses import dataclass, replace
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Int

from jaxlin._data.data import Data, class_totals, mean_weight
from jaxlin._data.precision import epsilon
from jaxlin._data.record import Record
from jaxlin._data.status import Status, flag
from jaxlin._engine.posterior import Posterior
from jaxlin._engine.traits import Traits, customises
from jaxlin.optim._curvature import curvature, flatten, second_derivative
from jaxlin.optim._descend import as_params, descend
from jaxlin.optim._implicit import implicit
from jaxlin.optim._solver import Solver


class Fittable(Protocol):
    """What the engine's generic fits ask of a model. `Model` describes each."""

    @property
    def _traits(self) -> Traits: ...
    @property
    def _optimizer_view(self) -> Posterior: ...
    def init(self, data: Data) -> Any: ...
    def fit(self, data: Data) -> Any: ...
    def _optimise(self, data: Data, solver: Solver) -> "Estimate": ...
    def _row_values(self, params: Any, data: Data) -> Any: ...
    def _workspace(self, data: Data) -> int: ...


@dataclass(frozen=True)
class Estimate(Record):
    params: Any
    status: Int[Array, ""]


def nan_unless(condition: Bool[Array, ""], tree: Any) -> Any:
    def spoil(leaf: Array) -> Array:
        inexact = jnp.issubdtype(jnp.result_type(leaf), jnp.inexact)
        return jnp.where(condition, leaf, jnp.nan) if inexact else leaf

    return jax.tree.map(spoil, tree)


def unless_invalid(valid: Bool[Array, ""], result: Any) -> Any:
    """A record with an `error_bound` and a `status`; if not `valid`, NaN and `INVALID_INPUT`."""
    return replace(
        nan_unless(valid, result),
        error_bound=jnp.where(valid, result.error_bound, jnp.inf),
        status=jnp.where(valid, result.status, np.int32(Status.INVALID_INPUT)),
    )


def loss(params: Any, problem: tuple[Fittable, Data]) -> Array:
    """What every fit minimises."""
    model, data = problem
    return model._optimizer_view.objective(data)(params)


def missing_class(data: Data) -> Int[Array, ""]:
    lacking = data.n_classes is not None and jnp.any(class_totals(data) == 0)
    return flag(lacking, Status.MISSING_CLASS)


def estimate(model: Fittable, data: Data, solver: Solver) -> Estimate:
    """By a user's own `fit` if there is one and no optimizer, and else by the model's solver."""
    if solver.optimizer is not None or not customises(model, "fit"):
        return model._optimise(data, solver)
    params = model.fit(data)
    return Estimate(params, flag(jnp.any(jnp.isnan(ravel_pytree(params)[0])), Status.DIVERGED))


def run_optimizer(model: Fittable, data: Data, solver: Solver) -> Estimate:
    """Descend from `init`, never from the full fit, which would leak the held-out rows."""
    model, data, solver = jax.lax.stop_gradient((model, data, solver))
    # Tiny weights shrink the decrement without bringing the optimum any closer.
    solver = replace(solver, tol=solver.tol * jnp.sqrt(jnp.minimum(mean_weight(data.weights), 1)))
    start = model.init(data) if solver.init is None else solver.init
    end, status = descend(model._optimizer_view.objective(data), as_params(start), solver)
    return Estimate(end.params, status)


def fit_by_optimizer(model: Fittable, data: Data, solver: Solver) -> Estimate:
    found = run_optimizer(model, data, solver)
    faults = _diagnose(*jax.lax.stop_gradient((model, data, found.params)), solver.scored)
    status = jnp.where(found.status == 0, faults, found.status)
    return Estimate(implicit(loss, found.params, (model, data)), status)


def _diagnose(model: Fittable, data: Data, params: Any, scored: Any) -> Int[Array, ""]:
    """The two ways in which a point can pass the test of convergence, and still mislead."""
    objective = model._optimizer_view.objective(data)
    fn, point, unravel = flatten(objective, params)
    hessian = curvature(fn, point)

    def newton_step(gradient: Array) -> tuple[Array, Array, Array]:
        """The step, its true curvature, and whether a flat direction is most of it."""
        ascent, trusted = hessian.solve(gradient)
        along = second_derivative(fn, point, ascent)
        return -ascent, along, trusted & (along < 0.5 * (gradient @ ascent))

    # Near a finite optimum the second Newton step is tiny. On the way to infinity it is as long
    # as the first, and the curvature fades along it.
    first, _, _ = newton_step(jax.grad(fn)(point))
    second, along, flat = newton_step(jax.grad(fn)(point + first))
    ahead = second_derivative(fn, point + first + second, second)
    fading = ~flat & (along > 0) & (ahead < along / 2)

    # Further on, rounding hides that. But a direction that mattered at the start has gone flat.
    start, _ = ravel_pytree(as_params(model.init(data)))
    path, along, flat = newton_step(jax.grad(fn)(start))
    faded = flat | (along < epsilon() ** 1.3 * second_derivative(fn, start, path))

    # A direction that was always flat, as in a softmax, is harmless unless a held-out row needs it.
    singular = flag(False, Status.OK)
    if scored is not None:
        held_out, view = replace(data, weights=scored.astype(float)), model._optimizer_view
        needed = jax.grad(lambda at: view.likelihood(unravel(at), held_out))(point)
        singular = flag(newton_step(needed)[2], Status.SINGULAR)
    return jnp.where(fading | faded, flag(True, Status.SEPARATED), singular)
