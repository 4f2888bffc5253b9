"""What a model of a numeric `y` says of each row."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxlin._data.data import Data
from jaxlin._data.record import Record


@dataclass(frozen=True, kw_only=True)
class Forecast(Record):
    """A row's log loss is `floor + excess`.

    The two are kept apart, since for a tiny `y` the first would round the second away. Each
    field has an entry for each row.

    Attributes:
        floor: The part that no prediction changes, or 0 if that is not known.
        mean: `None` if the model gives none, and so is `deviance`.
        slopes: The derivatives of these in the linear predictor, which `error_bound` is on.
        log_hazard: For a report of a censored `y`, the log cumulative hazard at its horizon.
    """

    floor: Any = None
    excess: Any = None
    mean: Any = None
    deviance: Any = None
    slopes: "Forecast | None" = None
    log_hazard: Any = None

    @classmethod
    def of_users_model(cls, log_score: Array, mean: Array) -> "Forecast":
        return cls(floor=jnp.zeros_like(log_score), excess=-log_score, mean=mean)

    @property
    def log_score(self) -> Float[Array, " rows"]:
        return -(self.floor + self.excess)


def rows_of(values: Any, index: Any) -> Any:
    """`values[index]`, of an array or of a `Forecast`."""
    return jax.tree.map(lambda each: each[index], values)


def means_for(model: Any, params: Any, data: Data) -> Float[Array, "rows ..."]:
    """The model's means, which are refused unless they have the shape of any `y` in `data`."""
    means = jnp.asarray(model._fit_reader(params).means(data))
    shape = means.shape if data.y is None else data.y.shape
    if means.shape not in (shape, (*shape, 1)) or shape[:1] != data.weights.shape:
        raise ValueError(
            f"predict must give one prediction for each row, in the shape of y. For "
            f"{len(data.weights)} row(s), it gave shape {means.shape} in place of {shape}."
        )
    return means.reshape(shape)
