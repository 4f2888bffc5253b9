"""One fit by autodiff and an optimizer, and the faults that can be seen from outside a model."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Int

from jaxlin._data.data import Data, class_totals
from jaxlin._data.record import Record
from jaxlin._data.status import Status, flag
from jaxlin.optim._curvature import curvature, flatten, second_derivative
from jaxlin.optim._descend import as_params, descend
from jaxlin.optim._implicit import implicit
from jaxlin.optim._solver import Solver

if TYPE_CHECKING:
    from jaxlin._engine.model import Model


@dataclass(frozen=True)
class Estimate(Record):
    params: Any
    status: Int[Array, ""]

    def params_or_nan(self) -> Any:
        return nan_unless((self.status & ~int(Status.MISSING_CLASS)) == 0, self.params)


def nan_unless(condition: Bool[Array, ""], tree: Any) -> Any:
    def spoil(leaf: Array) -> Array:
        inexact = jnp.issubdtype(jnp.result_type(leaf), jnp.inexact)
        return jnp.where(condition, leaf, jnp.nan) if inexact else leaf

    return jax.tree.map(spoil, tree)


def loss(params: Any, problem: tuple["Model", Data]) -> Array:
    """What every fit minimises."""
    model, data = problem
    return -model._log_posterior(data)(params)


def missing_class(data: Data) -> Int[Array, ""]:
    lacking = data.n_classes is not None and jnp.any(class_totals(data) == 0)
    return flag(lacking, Status.MISSING_CLASS)


def judge_closed_form(params: Any) -> Estimate:
    return Estimate(params, flag(jnp.any(jnp.isnan(ravel_pytree(params)[0])), Status.DIVERGED))


def run_optimizer(model: "Model", data: Data, solver: Solver) -> Estimate:
    """Descend from `init`, never from the full fit, which would leak the held-out rows."""
    model, data, solver = jax.lax.stop_gradient((model, data, solver))
    log_posterior = model._log_posterior(data)
    # Tiny weights shrink the decrement without bringing the optimum any closer.
    mean_weight = jnp.sum(data.weights) / jnp.sum(data.weights > 0).astype(float)
    solver = replace(solver, tol=solver.tol * jnp.sqrt(jnp.minimum(mean_weight, 1)))
    end, status = descend(
        lambda params: -log_posterior(params), as_params(model.init(data)), solver
    )
    return Estimate(end.params, status)


def fit_by_optimizer(model: "Model", data: Data, solver: Solver) -> Estimate:
    found = run_optimizer(model, data, solver)
    faults = _diagnose(*jax.lax.stop_gradient((model, data, found.params)))
    status = jnp.where(found.status == 0, faults, found.status)
    return Estimate(implicit(loss, found.params, (model, data)), status)


def _diagnose(model: "Model", data: Data, params: Any) -> Int[Array, ""]:
    """The two ways in which a point can pass the test of convergence, and still mislead."""
    log_posterior = model._log_posterior(data)
    fn, point, unravel = flatten(lambda at: -log_posterior(at), params)
    hessian = curvature(fn, point)

    def newton_step(gradient: Array) -> tuple[Array, Array, Array]:
        """The step, its true curvature, and whether a flat direction is most of it."""
        ascent, trusted = hessian.solve(gradient)
        bend = second_derivative(fn, point, ascent)
        return -ascent, bend, trusted & (bend < 0.5 * (gradient @ ascent))

    # Near a finite optimum the second Newton step is tiny. On the way to infinity it is as long
    # as the first, and the curvature fades along it.
    first, _, _ = newton_step(jax.grad(fn)(point))
    second, bend, flat = newton_step(jax.grad(fn)(point + first))
    runaway = (
        ~flat & (bend > 0) & (second_derivative(fn, point + first + second, second) < bend / 2)
    )

    # A flat direction is harmless, as in a softmax, unless a held-out row depends on it.
    held_out = replace(data, weights=(data.weights == 0).astype(float))
    _, _, undetermined = newton_step(
        jax.grad(lambda at: model._weighted_sum(unravel(at), held_out))(point)
    )
    return flag(runaway, Status.SEPARATED) | flag(undetermined, Status.SINGULAR)
