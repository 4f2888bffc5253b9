"""Each column's location and spread over the rows of positive weight."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxlin._data.constant import extremes, is_constant, rounding_at
from jaxlin._data.matrix import Matrix, map_entries, take_rows
from jaxlin._data.record import Record
from jaxlin._data.sparse import Sparse
from jaxlin._run.blockwise import in_any_member


@dataclass(frozen=True)
class ColumnUnits(Record):
    """A place and a unit to measure each column from. They have no derivatives.

    Attributes:
        centre: The median of three of the column's values. Unlike the mean, it stays among the
            bulk when there is an outlier, and leaves exact zeros when all values are equal.
        unit: The mean distance from `centre`, or 1 if that is 0.
        constant: Whether all values are equal but for rounding.
    """

    centre: Float[Array, " features"]
    unit: Float[Array, " features"]
    constant: Bool[Array, " features"]


@dataclass(frozen=True)
class Moments(Record):
    """Of `(X - centre) / unit`, whose squares do not overflow.

    Attributes:
        variance: With divisor n.
        off_centre: How many rows of positive weight differ from the centre.
    """

    mean: Float[Array, " features"]
    variance: Float[Array, " features"]
    off_centre: Float[Array, " features"]


def describe_columns(X: Matrix, weights: Float[Array, " rows"]) -> ColumnUnits:
    X, weights = jax.lax.stop_gradient((X, weights))
    # Heavy rows, from the start, the middle and the end where weights are alike.
    places = jnp.arange(len(weights), dtype=float)[None] / len(weights)
    preference = 8 - jnp.abs(places - np.array([[1 / 6], [1 / 2], [5 / 6]]))
    centre = median_of_three(*take_rows(X, jnp.argmax(preference * weights[None], axis=1)))
    distance = _mean(X, weights, lambda x, centre: jnp.abs(x - centre), centre)
    # No mean distance exceeds the range, so the range is seldom worth another pass over the rows.
    unsure = (distance > 0) & (distance <= 2 * rounding_at(centre))
    constant = jax.lax.cond(
        in_any_member(unsure.any()), lambda: are_constant(X, weights), lambda: distance == 0
    )
    return ColumnUnits(centre, jnp.where(distance == 0, 1, distance), constant)


def typical_value(values: Float[Array, " rows"], weights: Float[Array, " rows"]) -> Array:
    """One of the values that have weight, without a derivative."""
    return describe_columns(values[:, None], weights).centre[0]


def are_constant(X: Matrix, weights: Float[Array, " rows"]) -> Bool[Array, " features"]:
    kept = weights > 0
    if not isinstance(X, Sparse):
        return is_constant(*extremes(X, kept[:, None]))
    columns, zeros = jnp.where(kept[X.rows], X.columns, X.shape[1]), _has_gaps(X, kept)
    low = jax.ops.segment_min(X.values, columns, X.shape[1])
    high = jax.ops.segment_max(X.values, columns, X.shape[1])
    return is_constant(
        jnp.where(zeros, jnp.minimum(low, 0), low), jnp.where(zeros, jnp.maximum(high, 0), high)
    )


def median_of_three(a: Array, b: Array, c: Array) -> Array:
    return jnp.maximum(jnp.minimum(a, b), jnp.minimum(jnp.maximum(a, b), c))


def find_moments(X: Matrix, weights: Float[Array, " rows"], columns: ColumnUnits) -> Moments:
    centre, scale = columns.centre, 1 / columns.unit
    mean = _mean(X, weights, lambda x, centre, scale: (x - centre) * scale, centre, scale)

    def square(x: Array, centre: Array, scale: Array, mean: Array) -> Array:
        return ((x - centre) * scale - mean) ** 2

    kept = (weights > 0).astype(float)
    off_centre = _mean(X, kept, lambda x, centre: (x != centre).astype(float), centre) * kept.sum()
    return Moments(mean, _mean(X, weights, square, centre, scale, mean), off_centre)


def can_shift(X: Matrix) -> Bool[Array, " features"]:
    """The columns that `map_entries` can centre: those that store every row."""
    if isinstance(X, Sparse):
        return ~_has_gaps(X, jnp.ones(X.shape[0], bool))
    return jnp.ones(X.shape[1], bool)


def _mean(X: Matrix, weights: Array, fn: Callable[..., Array], *by_column: Array) -> Array:
    """The weighted mean of `fn(entry, *its column's values)`, unstored zeros included."""
    values, total = map_entries(X, fn, *by_column), jnp.sum(weights)
    if not isinstance(values, Sparse):
        return weights @ values / total
    unstored = total - jax.ops.segment_sum(weights[values.rows], values.columns, X.shape[1])
    # Where no weighted row has a gap the difference is rounding, which an offset would magnify.
    unstored -= jax.lax.stop_gradient(jnp.where(_has_gaps(values, weights > 0), 0, unstored))
    at_zero = jnp.where(can_shift(X), 0, fn(jnp.zeros_like(unstored), *by_column))
    return (values.T @ weights + unstored * at_zero) / total


def _has_gaps(X: Sparse, kept: Array) -> Array:
    return jax.ops.segment_sum(kept[X.rows].astype(int), X.columns, X.shape[1]) < jnp.sum(kept)
