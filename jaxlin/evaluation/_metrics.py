"""Pooling held-out predictions over rows. A row of weight 0 never counts, whatever it holds."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxlin._data.tracing import compiled
from jaxlin._engine.rule import tie_width


@compiled
def choose(log_proba: Float[Array, "*rows classes"], error_bound: Float[Array, "*rows"]) -> Array:
    """The first class that may be the most probable: a solver's last digits must not break ties."""
    best = jnp.max(log_proba, axis=-1) - tie_width(error_bound)
    return jnp.argmax(log_proba >= best[..., None], axis=-1)


@compiled
def log_loss(log_score: Float[Array, "*rows"], weights: Float[Array, "*rows"]) -> Array:
    return _mean(-log_score, weights)


@compiled
def brier(
    log_proba: Float[Array, "*rows classes"], y: Int[Array, "*rows"], weights: Array
) -> Array:
    misses = jnp.exp(log_proba) - jax.nn.one_hot(y, log_proba.shape[-1])
    return _mean(jnp.sum(misses**2, axis=-1), weights)


@compiled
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
        jax.nn.one_hot(choose(log_proba, error_bound), n_classes),
    )
    return jnp.einsum("...it,...ip->...tp", weights[..., None] * true, predicted)


@compiled
def error(confusion: Float[Array, "... true predicted"]) -> Array:
    return jnp.sum(_wrong(confusion), axis=-1) / jnp.sum(confusion, axis=(-2, -1))


@compiled
def balanced_error(confusion: Float[Array, "... true predicted"]) -> Array:
    totals = jnp.sum(confusion, axis=-1)
    rates = _wrong(confusion) / jnp.where(totals == 0, 1, totals)
    return _mean(rates, (totals != 0).astype(float))


def _wrong(confusion: Array) -> Array:
    return jnp.sum(jnp.where(jnp.eye(confusion.shape[-1], dtype=bool), 0, confusion), axis=-1)


def _mean(values: Array, weights: Array) -> Array:
    values = jnp.where((weights == 0) & ~jnp.isfinite(values), 0, values)
    return jnp.sum(weights * values, axis=-1) / jnp.sum(weights, axis=-1)
