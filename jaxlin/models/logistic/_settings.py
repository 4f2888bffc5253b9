"""What the settings mean on given rows: the weights, the penalty and the columns in use."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxlin._data.columns import ColumnUnits, Moments, can_shift, describe_columns, find_moments
from jaxlin._data.constant import is_faint
from jaxlin._data.data import Data, class_totals
from jaxlin._data.matrix import Matrix
from jaxlin._data.record import Record

if TYPE_CHECKING:
    from jaxlin.models.logistic._model import Logistic


@dataclass(frozen=True)
class Scaling(Record):
    """The solver sees `(X - shift) * scale`, with `penalty` on its coefficients.

    That changes no result. It keeps offsets and extreme units out of the Hessian. A column that
    is left out has scale 0 and penalty 1.
    """

    shift: Float[Array, " features"]
    scale: Float[Array, " features"]
    penalty: Float[Array, " features"]
    columns: ColumnUnits
    moments: Moments | None


def class_weights(totals: Float[Array, "classes ..."]) -> Float[Array, "classes ..."]:
    """The factors that balance classes of these total weights."""
    everything = jnp.sum(totals, axis=0, keepdims=True)
    return everything / (len(totals) * jnp.where(totals > 0, totals, 1))


def weigher(model: "Logistic", data: Data) -> Callable[[Data], Float[Array, " rows"]]:
    """Gives the weights that rows of `data` have in the likelihood."""
    if not model.balanced:
        return lambda rows: rows.weights
    factors = class_weights(class_totals(data))
    return lambda rows: rows.weights * factors[rows.y]


def row_weights(model: "Logistic", data: Data) -> Float[Array, " rows"]:
    return weigher(model, data)(data)


def penalty(model: "Logistic", data: Data) -> Callable[[Float[Array, "... features"]], Array]:
    """Half the penalised sum of squares, as a function of the coefficients."""
    l2, unit = _l2(model, data.X.shape[1]), jnp.ones(data.X.shape[1])
    if model.standardize:
        columns = describe_columns(data.X, data.weights)
        l2, unit = l2 * find_moments(data.X, data.weights, columns).variance, columns.unit
    return lambda coef: jnp.sum((jnp.atleast_2d(coef) * unit[None]) ** 2 @ l2) / 2


def left_out(model: "Logistic", columns: ColumnUnits) -> Bool[Array, " features"]:
    """Constant columns that no penalty would hold at coefficient 0."""
    if model.standardize:
        return columns.constant
    unpenalised = _l2(model, len(columns.unit)) == 0
    return columns.constant & unpenalised & (model.intercept | (columns.centre == 0))


def any_faint(model: "Logistic", columns: ColumnUnits) -> Bool[Array, ""]:
    """Whether a column is nearly constant, and would be left out of a fold in which it is."""
    if_constant = left_out(model, replace(columns, constant=jnp.ones_like(columns.constant)))
    return jnp.any(if_constant & ~columns.constant & is_faint(columns.unit, columns.centre))


def choose_scaling(model: "Logistic", X: Matrix, weights: Float[Array, " rows"]) -> Scaling:
    columns = describe_columns(X, weights)
    l2, unused, moments = _l2(model, X.shape[1]), left_out(model, columns), None
    shift = jnp.where(can_shift(X) & model.intercept, columns.centre, 0)
    size = columns.unit + jnp.abs(columns.centre - shift)
    if model.standardize:
        moments = find_moments(X, weights, columns)
        scaled = l2 * moments.variance * (columns.unit / size) ** 2
    else:
        size = jnp.maximum(size, jnp.sqrt(l2))
        scaled = (jnp.sqrt(l2) / size) ** 2
    scale, scaled = jnp.where(unused, 0, 1 / size), jnp.where(unused, 1, scaled)
    return Scaling(shift, scale, scaled, columns, moments)


def _l2(model: "Logistic", n_features: int) -> Float[Array, " features"]:
    return jnp.broadcast_to(jnp.asarray(model.l2, float), (n_features,))
