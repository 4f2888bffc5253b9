"""From linear predictors to what a `GLM` says of each row."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxlin._data.status import Status, converged, flag
from jaxlin._engine.folds import Folds
from jaxlin._engine.forecast import Forecast
from jaxlin._engine.task import Outcome, Task
from jaxlin._glm.family_loss import built_in, log_likelihood, stated_rate
from jaxlin._run.program import Program
from jaxlin._run.tracing import on_host
from jaxlin.families import Family


def overflow_safe(fn: Callable[[Array], Array], eta: Array) -> Array:
    """`fn(eta)`, without derivatives in the rows where it is not finite.

    Such a row may have weight 0, and 0 times an infinite slope would spoil every gradient.
    """
    values = jax.lax.stop_gradient(fn(eta))
    finite = jnp.isfinite(values)
    return jnp.where(finite, fn(jnp.where(finite, eta, 0)), values)


def forecast(
    family: Family, eta: Float[Array, " rows"], y: Array, *, differentiable: bool = True
) -> Forecast:
    known, y = built_in(family), y.astype(float)

    def excess(eta: Array) -> Array:
        if known is None:
            return -log_likelihood(family, eta, y)
        return known._half_deviance(eta, y) / known._scale

    parts = {"excess": excess, "mean": family.mean, "deviance": lambda at: family.deviance(at, y)}
    values = {"floor": -known._saturated(y) if known else jnp.zeros_like(eta)}
    slopes = {"floor": jnp.zeros_like(eta)}
    for name, fn in parts.items():
        if name == "excess" or family._defines(name):
            safe = partial(overflow_safe, fn) if differentiable else fn
            values[name], slopes[name] = jax.jvp(safe, (eta,), (jnp.ones_like(eta),))
    return Forecast(**values, slopes=jax.lax.stop_gradient(Forecast(**slopes, slopes=None)))


def with_own_values(task: Task, folds: Folds, solved: Outcome) -> Outcome:
    """The solver's outcome, with the model's values in place of linear predictors."""
    found = _from_linear_predictors(
        task.differentiable, task.model.family, task.data.y, folds, replace(solved, params=None)
    )
    return replace(on_host(found), params=solved.params)


@partial(Program, n_static=1)
def _from_linear_predictors(
    differentiable: bool,
    family: Family,
    y: Array,
    folds: Folds,
    solved: Outcome,
) -> Outcome:
    eta, bound, status = solved.values[:, 0], solved.error_bound, solved.status
    if family._defines("log_proba"):
        values, slopes = jax.jvp(family.log_proba, (eta,), (jnp.ones_like(eta),))
        # A classifier's bound is on its log probabilities.
        bound *= jnp.fmax(jnp.max(jnp.abs(jax.lax.stop_gradient(slopes)), axis=1), 1)
        failed = jnp.isnan(values).any(axis=1)
    else:
        values = forecast(family, eta, folds.for_entries(y), differentiable=differentiable)
        failed = jnp.isnan(values.excess)
    if stated_rate(family) is None:
        bound = jnp.full_like(bound, jnp.inf)
    if built_in(family) is None:
        failed = folds.totals(failed.astype(int)) > 0
        status |= flag(failed & converged(status), Status.DIVERGED)
    return replace(solved, values=values, error_bound=bound, status=status)
