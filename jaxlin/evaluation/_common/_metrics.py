"""The metrics, and pooling them over rows. A row of weight 0 never counts, whatever it holds."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from jaxlin._engine.rule import tie_width
from jaxlin._run.program import Program
from jaxlin._run.tracing import namespace


@Program
def probabilities(log_proba: Float[Array, "*rows classes"]) -> Float[Array, "*rows classes"]:
    return jnp.exp(log_proba)


@Program
def most_probable(
    log_proba: Float[Array, "*rows classes"], error_bound: Float[ArrayLike, "*rows"]
) -> Array:
    """The first class that may be the most probable: a solver's last digits must not break ties."""
    best = jnp.max(log_proba, axis=-1) - tie_width(error_bound)
    return jnp.argmax(log_proba >= best[..., None], axis=-1)


@Program
def confusion(
    log_proba: Float[Array, "*rows classes"],
    error_bound: Array,
    y: Int[Array, "*rows"],
    weights: Array,
) -> Float[Array, "... true predicted"]:
    n_classes = log_proba.shape[-1]
    # A row of NaN would otherwise pass for a vote for the first class.
    weights = jnp.where(jnp.isnan(log_proba).any(axis=-1) & (weights != 0), jnp.nan, weights)
    true, predicted = (
        jax.nn.one_hot(y, n_classes),
        jax.nn.one_hot(most_probable(log_proba, error_bound), n_classes),
    )
    return jnp.einsum("...it,...ip->...tp", weights[..., None] * true, predicted)


def _log_loss(log_proba: Array, error_bound: Array, y: Array) -> Array:
    return -jnp.take_along_axis(log_proba, y[..., None], axis=-1)[..., 0]


def _brier(log_proba: Array, error_bound: Array, y: Array) -> Array:
    return jnp.sum((jnp.exp(log_proba) - jax.nn.one_hot(y, log_proba.shape[-1])) ** 2, axis=-1)


def _wrong(log_proba: Array, error_bound: Array, y: Array) -> Array:
    failed = jnp.isnan(log_proba).any(axis=-1)
    return jnp.where(failed, jnp.nan, most_probable(log_proba, error_bound) != y)


@dataclass(frozen=True, kw_only=True)
class Metric:
    """A weighted mean of the rows' losses.

    Attributes:
        losses: Each row's, from a classifier's log probabilities, their error bound and `y`.
        smooth: Whether it needs probabilities, and so moves with a solver's error. A count of wrong
            labels does not.
        balanced: Whether every class gets the same total weight.
        of_densities: Whether a model without classes has it too, as minus its log scores.
        infinite_if_unseen: Whether it is infinite for a row whose class the fold lacks. Where
            validations are compared, such rows are left out.
    """

    losses: Callable[[Array, Array, Array], Float[Array, "*rows"]]
    smooth: bool
    balanced: bool = False
    of_densities: bool = False
    infinite_if_unseen: bool = False


METRICS = {
    "log_loss": Metric(losses=_log_loss, smooth=True, of_densities=True, infinite_if_unseen=True),
    "error": Metric(losses=_wrong, smooth=False),
    "balanced_error": Metric(losses=_wrong, smooth=False, balanced=True),
    "brier": Metric(losses=_brier, smooth=True),
}


@partial(Program, n_static=1)
def pooled(metric: str, values: Array, error_bound: Array, y: Any, weights: Array) -> Array:
    """`values` are log probabilities with a column for each class, or the rows' log scores."""
    return _terms(metric, values, error_bound, y, weights)[0]


def with_influence(
    metric: str, values: Array, error_bound: Array, y: Any, weights: Array
) -> tuple[Float[Array, ""], Float[Array, " rows"]]:
    """`pooled`, and each row's weight times its derivative in that weight. These sum to 0."""
    mean, losses, shares = _terms(metric, values, error_bound, y, weights)
    centre = mean
    if METRICS[metric].balanced:
        centre = _class_sums(shares * losses, y, values) * jnp.sum(_classes(shares, y, values) > 0)
    return mean, shares * (losses - centre)


def standard_error(influences: Any, count: Any) -> Any:
    """Of a sum of `count` independent terms, each less their mean, along the last axis."""
    xp = namespace(influences, count)
    squares = xp.sum(influences**2, axis=-1) * count / xp.maximum(count - 1, 1)
    # The root's infinite slope at 0 would spoil the derivatives of the metrics themselves.
    return xp.where(squares == 0, 0, xp.sqrt(xp.where(squares == 0, 1, squares)))


def _terms(metric: str, values: Array, bound: Array, y: Any, weights: Array) -> tuple[Array, ...]:
    """The mean, and each row's loss and share in it."""
    losses = -values if values.ndim == bound.ndim else METRICS[metric].losses(values, bound, y)
    losses = jnp.where((weights == 0) & ~jnp.isfinite(losses), 0, losses)
    if METRICS[metric].balanced:
        totals = _class_sums(weights, y, values)
        weights = weights / jnp.where(totals == 0, 1, totals)
    total = jnp.sum(weights, axis=-1, keepdims=True)
    return jnp.sum(weights * losses, axis=-1) / total[..., 0], losses, weights / total


def _classes(terms: Array, y: Array, values: Array) -> Float[Array, "... classes"]:
    return jnp.einsum("...i,...ik->...k", terms, jax.nn.one_hot(y, values.shape[-1]))


def _class_sums(terms: Array, y: Array, values: Array) -> Float[Array, "*rows"]:
    """For each row, the sum of `terms` over its class."""
    return jnp.take_along_axis(_classes(terms, y, values), y, axis=-1)
