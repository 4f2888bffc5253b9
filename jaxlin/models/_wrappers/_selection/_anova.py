"""Ranking columns by their ANOVA F."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxlin._data.columns import ColumnUnits, are_constant, describe_columns, find_moments
from jaxlin._data.constant import rounding_at
from jaxlin._data.data import Data, class_count, class_totals
from jaxlin._data.precision import least_share, negligible
from jaxlin._data.record import Record
from jaxlin.models._means import weights_by_class

LARGEST = 1e15  # separation, which also stands for that of classes without any spread


def separation(data: Data) -> Float[Array, " features"]:
    """The root of the sum of squares between classes over that within; -1 for a constant column.

    F is its square, times a factor that all columns share.
    """
    data = jax.lax.stop_gradient(data)

    def one_class(weights: Array) -> tuple[Array, Array, Array]:
        columns = describe_columns(data.X, weights)
        moments = find_moments(data.X, weights, columns)
        return columns.centre, columns.unit * moments.mean, columns.unit * moments.variance**0.5

    moments = jax.lax.map(one_class, _by_class(data, data.weights))
    ratio, narrow = _separation(class_totals(data), *moments)
    constant = jax.lax.cond(
        narrow.any(), lambda: are_constant(data.X, data.weights), lambda: narrow
    )
    return jnp.where(constant, -1, ratio)


@dataclass(frozen=True)
class Centred(Record):
    """Dense rows about a centre of their class, from which products give many folds' sums.

    Attributes:
        columns: With a leading axis of classes.
        constant: The columns that are constant over all classes, and so in every fold.
    """

    columns: ColumnUnits
    deviations: Float[Array, "rows features"]
    constant: Bool[Array, " features"]

    @classmethod
    def of(cls, data: Data) -> "Centred":
        data = jax.lax.stop_gradient(data)
        columns = jax.lax.map(lambda w: describe_columns(data.X, w), _by_class(data, data.weights))
        return cls._about(columns, data, are_constant(data.X, data.weights))

    def of_other(self, data: Data) -> "Centred":
        """Other columns about the same centres. Any that are far from them are not trusted."""
        return self._about(self.columns, jax.lax.stop_gradient(data), jnp.zeros_like(self.constant))

    @classmethod
    def _about(cls, columns: ColumnUnits, data: Data, constant: Array) -> "Centred":
        deviations = (data.X - columns.centre[data.y]) * (1 / columns.unit)[data.y]
        return cls(columns, jnp.where(data.weights[:, None] > 0, deviations, 0), constant)

    def scores(
        self, data: Data, weights: Float[Array, "folds rows"]
    ) -> tuple[Float[Array, "folds features"], Bool[Array, " folds"]]:
        """`separation` in each fold, and the folds in which it is not to be trusted.

        Those are too far from a centre, or may have made a column constant.
        """
        weights = jax.vmap(_by_class, (None, 0))(data, jax.lax.stop_gradient(weights))
        totals = weights.sum(axis=2, keepdims=True)
        shares = weights / jnp.where(totals > 0, totals, 1)
        mean, square = shares @ self.deviations, shares @ self.deviations**2
        variance, unit = square - mean**2, self.columns.unit[None]
        lost = ~jnp.all(variance >= least_share() * square, axis=(1, 2))
        moments = self.columns.centre, unit * mean, unit * variance**0.5
        ratio, narrow = jax.vmap(_separation, (0, None, 0, 0))(totals[..., 0], *moments)
        lost |= jnp.any(narrow & ~self.constant[None], axis=1)
        return jnp.where(self.constant[None], -1, ratio), lost


def highest(scores: Float[Array, "... features"], k: int) -> Bool[Array, "... features"]:
    """Marks the `k` highest. Of those that are equal but for rounding, the first."""
    # XLA sorts a whole row to find the top of float64. Two passes in float32 give as many digits.
    rough = _kth(scores, k)
    gaps = (scores - rough) / (1 + jnp.abs(rough))
    gaps -= _kth(gaps, k)
    above, tied = gaps > 16 * negligible(), jnp.abs(gaps) <= 16 * negligible()
    missing = k - jnp.sum(above, axis=-1, keepdims=True)
    return above | tied & (jnp.cumsum(tied, axis=-1) <= missing)


def _kth(values: Array, k: int) -> Array:
    top = jax.lax.optimization_barrier(jax.lax.top_k(values.astype(jnp.float32), k)[0])
    return top[..., -1:].astype(values.dtype)


def _by_class(data: Data, weights: Array) -> Float[Array, "classes rows"]:
    return weights_by_class(data.y, weights, class_count(data))


def _separation(
    totals: Float[Array, " classes"], centre: Array, mean: Array, sd: Array
) -> tuple[Float[Array, " features"], Bool[Array, " features"]]:
    """From each class's standard deviations, and its means as distances from its centres.

    Also marks the columns that vary, but so little that they may be constant but for rounding.
    """
    seen, shares, anchor = totals[:, None] > 0, totals / totals.sum(), jnp.argmax(totals)
    offset = jnp.where(seen, (centre - centre[anchor][None]) + (mean - mean[anchor][None]), 0)
    sd = jnp.where(seen, sd, 0)
    size = jnp.max(jnp.abs(offset) + sd, axis=0, keepdims=True)
    rounding = rounding_at(centre)
    # Classes that are far apart, and each constant but for rounding, separate as exact ones do.
    sd = jnp.where((sd <= rounding) & (sd <= least_share() * size), 0, sd)
    offset, sd = offset / size, sd / size
    offset -= (shares @ offset)[None]
    ratio = jnp.sqrt((shares @ offset**2) / (shares @ sd**2))
    narrow = (size[0] > 0) & (size[0] <= 4 * rounding[anchor])
    return jnp.where(size[0] > 0, jnp.minimum(ratio, LARGEST), -1), narrow
