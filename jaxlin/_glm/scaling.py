"""The shift and the scale that keep a column's offset and unit out of the Hessian."""

from dataclasses import dataclass

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxlin._data.columns import ColumnUnits, Moments, can_shift, describe_columns, find_moments
from jaxlin._data.matrix import Matrix, map_entries
from jaxlin._data.record import Record
from jaxlin._glm.specification import Specification


@dataclass(frozen=True)
class Scaling(Record):
    """The solver sees `(X - shift) * scale`, with `penalty` on its coefficients.

    That changes no result. A column that is left out has scale 0 and penalty 1.

    Attributes:
        moments: `None` unless the penalty is standardised.
    """

    shift: Float[Array, " features"]
    scale: Float[Array, " features"]
    penalty: Float[Array, " features"]
    columns: ColumnUnits
    moments: Moments | None


def choose_scaling(spec: Specification, X: Matrix, weights: Float[Array, " rows"]) -> Scaling:
    columns = describe_columns(X, weights)
    shift = jnp.where(can_shift(X) & spec.intercept, columns.centre, 0)
    size = columns.unit + jnp.abs(columns.centre - shift)
    if not spec.penalty.standardises_all:
        # Of a column that is small beside its penalty, the penalty would overflow.
        least = jnp.sqrt(spec.penalty.strengths(X.shape[1]))
        size = spec.penalty.by_column(size, jnp.maximum(size, least))
    return scaled_by(
        spec, X, weights, columns, shift, jnp.where(spec.left_out(columns), 0, 1 / size)
    )


def scaled_by(
    spec: Specification, X: Matrix, weights: Array, columns: ColumnUnits, shift: Array, scale: Array
) -> Scaling:
    """With the penalty that follows, which is differentiable in `spec`, `X` and `weights`."""
    moments = find_moments(X, weights, columns) if spec.penalty.standardize else None
    diagonal = spec.penalty.diagonal(scale, columns.unit, moments and moments.variance)
    return Scaling(shift, scale, jnp.where(scale > 0, diagonal, 1), columns, moments)


def rescale(X: Matrix, shift: Array, scale: Array) -> Matrix:
    return map_entries(X, lambda x, shift, scale: (x - shift) * scale, shift, scale)
