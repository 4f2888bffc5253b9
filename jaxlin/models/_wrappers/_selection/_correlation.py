"""Ranking columns by their regression F, which rises with their squared correlation with `y`."""

from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxlin._data.columns import ColumnUnits, can_shift, describe_columns, find_moments
from jaxlin._data.constant import rounding_at
from jaxlin._data.data import Data
from jaxlin._data.matrix import map_entries
from jaxlin._data.precision import least_share
from jaxlin._data.record import Record


def correlation(data: Data) -> Float[Array, " features"]:
    """The size of each column's; -1 for a constant column, and 0 if `y` is constant."""
    X, y, weights = jax.lax.stop_gradient((data.X, data.y.astype(float)[:, None], data.weights))
    columns, response = describe_columns(X, weights), describe_columns(y, weights)
    of_x, of_y = find_moments(X, weights, columns), find_moments(y, weights, response)
    z = ((y[:, 0] - response.centre) / response.unit - of_y.mean) * jax.lax.rsqrt(of_y.variance)
    z = jnp.where(response.constant | (weights == 0), 0, z)
    # z sums to 0, so a shift of the columns only saves digits.
    shift = jnp.where(can_shift(X), columns.centre, 0)
    scaled = map_entries(X, lambda x, shift, unit: (x - shift) / unit, shift, columns.unit)
    covariance = scaled.T @ (z * weights) / jnp.sum(weights)
    return jnp.where(columns.constant, -1, jnp.abs(covariance) * jax.lax.rsqrt(of_x.variance))


@dataclass(frozen=True)
class Deviations(Record):
    """Dense rows, and then `y`, about a centre. Products with them give many folds' sums."""

    columns: ColumnUnits
    deviations: Float[Array, "rows features+1"]

    @classmethod
    def of(cls, data: Data) -> "Deviations":
        return cls._about(describe_columns(_with_y(data), data.weights), data)

    def of_other(self, data: Data) -> "Deviations":
        """Other columns about the same centres. Any that are far from them are not trusted."""
        only_y = self.columns.constant.at[:-1].set(False)
        return self._about(replace(self.columns, constant=only_y), data)

    @classmethod
    def _about(cls, columns: ColumnUnits, data: Data) -> "Deviations":
        deviations = (_with_y(data) - columns.centre[None]) / columns.unit[None]
        return cls(columns, jnp.where(data.weights[:, None] > 0, deviations, 0))

    def scores(
        self, data: Data, weights: Float[Array, "folds rows"]
    ) -> tuple[Float[Array, "folds features"], Bool[Array, " folds"]]:
        """`correlation` in each fold, and the folds in which it is not to be trusted.

        Those are too far from a centre, or may have made a column constant.
        """
        weights, columns = jax.lax.stop_gradient(weights), self.columns
        shares, constant = weights / weights.sum(axis=1, keepdims=True), columns.constant[None]
        mean, square = shares @ self.deviations, shares @ self.deviations**2
        products = (shares * self.deviations[None, :, -1]) @ self.deviations
        variance, covariance = square - mean**2, products - mean * mean[:, -1:]
        sd = jnp.sqrt(variance)
        narrow = (sd > 0) & (sd * columns.unit[None] <= 4 * rounding_at(columns.centre)[None])
        lost = ~constant & (narrow | ~(variance >= least_share() * square))
        flat = constant | (square == 0)
        sizes = jnp.where(flat[:, -1:], 0, jnp.abs(covariance) / (sd * sd[:, -1:]))
        return jnp.where(flat, -1, sizes)[:, :-1], lost.any(axis=1)


def _with_y(data: Data) -> Float[Array, "rows features+1"]:
    return jax.lax.stop_gradient(jnp.column_stack([data.X, data.y.astype(float)]))
