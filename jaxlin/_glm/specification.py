"""What is to be fitted, and what that means on given rows: weights, penalty and columns in use."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxlin._data.columns import ColumnUnits, describe_columns, find_moments
from jaxlin._data.constant import is_nearly_constant
from jaxlin._data.data import Data, class_totals, labelled
from jaxlin._data.record import Record, static
from jaxlin._glm.loss import Likelihood
from jaxlin._glm.penalty import Penalty


@dataclass(frozen=True, kw_only=True)
class Specification(Record):
    """All that the solver knows of a model.

    Attributes:
        balanced: Whether each class gets the same total weight in the loss.
    """

    likelihood: Likelihood
    penalty: Penalty
    intercept: bool = static(True)
    balanced: bool = static(False)

    def weigher(self, data: Data) -> Callable[[Data], Float[Array, " rows"]]:
        """Gives the weights that rows of `data`, such as a minibatch, have in the loss."""
        if not self.balanced:
            return lambda rows: rows.weights
        factors = class_weights(class_totals(data))
        return lambda rows: rows.weights * factors[rows.y]

    def row_weights(self, data: Data) -> Float[Array, " rows"]:
        return self.weigher(data)(data)

    def penalty_on(self, data: Data) -> Callable[[Float[Array, "... features"]], Array]:
        """As a function of a `Linear`'s coefficients."""
        unit = variance = None
        if self.penalty.standardize:
            columns = describe_columns(data.X, data.weights)
            unit, variance = columns.unit, find_moments(data.X, data.weights, columns).variance
        return lambda coef: self.penalty.value(jnp.atleast_2d(coef), unit, variance)

    def left_out(self, columns: ColumnUnits) -> Bool[Array, " features"]:
        """Constant columns that no penalty would hold at coefficient 0."""
        if self.penalty.standardises_all:
            return columns.constant
        unpenalised = self.penalty.spares(len(columns.unit))
        idle = columns.constant & unpenalised & (self.intercept | (columns.centre == 0))
        return self.penalty.by_column(columns.constant, idle)

    def any_nearly_constant(self, columns: ColumnUnits) -> Bool[Array, ""]:
        """Whether a column is nearly constant, and would be left out of a fold in which it is."""
        if_constant = self.left_out(replace(columns, constant=jnp.ones_like(columns.constant)))
        return jnp.any(
            if_constant & ~columns.constant & is_nearly_constant(columns.unit, columns.centre)
        )


def class_weights(totals: Float[Array, "classes ..."]) -> Float[Array, "classes ..."]:
    """The factors that balance classes of these total weights."""
    everything = jnp.sum(totals, axis=0, keepdims=True)
    return everything / (len(totals) * jnp.where(totals > 0, totals, 1))


def totals_of(data: Data) -> Float[Array, " classes"]:
    """The weight of each class before any balancing, or of all rows if there are no classes."""
    return class_totals(labelled(data))
