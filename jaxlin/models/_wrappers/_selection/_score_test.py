"""Ranking columns by the score test of a Cox model with that one column."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxlin._data.columns import describe_columns
from jaxlin._data.data import Data
from jaxlin._data.matrix import dense
from jaxlin._data.precision import negligible
from jaxlin._likelihoods.partial import RiskSets


def score_test(data: Data, ties: str) -> Float[Array, " features"]:
    """|U| / √I, for the slope U and the curvature I of the log partial likelihood at 0.

    A column that is constant within every risk set gets -1.
    """
    X, y, weights = jax.lax.stop_gradient((dense(data.X), data.y, data.weights))
    columns, likelihood = describe_columns(X, weights), RiskSets.of(y, ties).weighted(weights)
    X = jnp.where(weights[:, None] > 0, (X - columns.centre[None]) / columns.unit[None], 0)
    hazards = likelihood.hazards(jnp.zeros(len(y)))
    expected = weights * hazards.expected
    slope, squares = (weights * y[:, 1] - expected) @ X, expected @ X**2
    curvature = squares - likelihood.counts @ hazards.means(X) ** 2
    varies = ~columns.constant & (curvature > negligible() * squares)
    return jnp.where(varies, jnp.abs(slope) * jax.lax.rsqrt(curvature), -1)
