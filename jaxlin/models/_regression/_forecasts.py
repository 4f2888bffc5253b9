"""From linear predictors to what a `GLM` says of each row."""

from dataclasses import replace

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxlin._data.precision import epsilon
from jaxlin._data.status import Status, converged, flag
from jaxlin._engine.folds import Folds
from jaxlin._engine.forecast import Forecast
from jaxlin._engine.rule import Outcome
from jaxlin._glm.family_loss import Responses, built_in, log_likelihood
from jaxlin._run.program import Program
from jaxlin.families import Family


def forecast(family: Family, eta: Float[Array, " rows"], y: Float[Array, " rows"]) -> Forecast:
    known, y = built_in(family), y.astype(float)

    def at(eta: Array) -> Forecast:
        return Forecast(
            floor=-known._saturated(y) if known else jnp.zeros_like(eta),
            excess=(
                known._half_deviance(eta, y) / known._scale
                if known
                else -log_likelihood(family, eta, y)
            ),
            mean=family.mean(eta) if family._defines("mean") else None,
            deviance=family.deviance(eta, y) if family._defines("deviance") else None,
        )

    values, slopes = jax.jvp(at, (eta,), (jnp.ones_like(eta),))
    return replace(values, slopes=jax.lax.stop_gradient(slopes))


@Program
def from_linear_predictors(
    family: Family, y: Array, weights: Array, tol: Array, folds: Folds, solved: Outcome
) -> Outcome:
    """The solver's outcome, with the model's own values."""
    eta, bound, status = solved.values[:, 0], solved.error_bound, solved.status
    # These bounds can be attained, so they allow for the last digits of `eta`, up to `tol`.
    unit = Responses.of(family, y, weights).unit
    rounded = bound + 16 * epsilon() * (unit + jnp.abs(eta))
    bound = jax.lax.stop_gradient(jnp.fmax(bound, jnp.minimum(rounded, tol * unit)))
    if family._defines("log_proba"):
        values, slopes = jax.jvp(family.log_proba, (eta,), (jnp.ones_like(eta),))
        # A classifier's bound is on its log probabilities.
        bound *= jnp.fmax(jnp.max(jnp.abs(jax.lax.stop_gradient(slopes)), axis=1), 1)
        failed = jnp.isnan(values).any(axis=1)
    else:
        values = forecast(family, eta, y[folds.rows])
        failed = jnp.isnan(values.excess)
    if family.curvature_rate is None:
        bound = jnp.full_like(bound, jnp.inf)
    if built_in(family) is None:
        failed = jax.ops.segment_sum(failed.astype(int), folds.owners, len(status)) > 0
        status |= flag(failed & converged(status), Status.DIVERGED)
    return replace(solved, values=values, error_bound=bound, status=status)
