"""How each fold's weights and scaling differ from those of the fit to all rows."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxlin._data.data import Data, class_count
from jaxlin._data.matrix import take_rows
from jaxlin._data.record import Record
from jaxlin.models.logistic._problem import Problem
from jaxlin.models.logistic._settings import Scaling, class_weights

if TYPE_CHECKING:
    from jaxlin.models.logistic._model import Logistic

LEAST_SHARE = 1e-3  # of a sum of squares that a fold must keep, for subtraction to be accurate


@dataclass(frozen=True)
class Changes(Record):
    """A block's own weights and scaling.

    Attributes:
        variance: With `standardize`, each column's variance over that in all rows.
        constant: With `standardize`, the columns that are constant in the fold.
        drift: The largest log ratio of any weight or penalty; `inf` for a fold that needs a fit of
            its own.
    """

    weights: Float[Array, "rows folds"]
    variance: Float[Array, "features folds"] | None
    constant: Bool[Array, "features folds"] | None
    drift: Float[Array, " folds"]


def find_changes(
    model: "Logistic", data: Data, problem: Problem, members: Int[Array, "folds width"]
) -> Changes:
    held_out = jnp.any(jnp.arange(len(data.weights))[:, None, None] == members[None], axis=2)
    weights = jnp.where(held_out, 0, data.weights[:, None])
    classes = jax.nn.one_hot(data.y, class_count(data), axis=0)
    totals, seen = classes @ weights, problem.link.seen[:, None]
    drift = jnp.where(jnp.any(seen & (totals == 0), axis=0), jnp.inf, 0)
    variance = constant = None
    if model.standardize:
        variance, constant = _variance(data, problem.basis.scaling, members, totals.sum(axis=0))
        drift += _largest_log(variance)
    if model.balanced:
        factors, shared = class_weights(totals), class_weights(classes @ data.weights)
        drift += _largest_log(jnp.where(seen, factors / shared[:, None], 1))
        weights *= factors[data.y]
    return Changes(weights, variance, constant, drift)


def _variance(data: Data, scaling: Scaling, members: Array, left: Array) -> tuple[Array, Array]:
    """Ratios of variances, NaN where subtraction would cancel; and the constant columns.

    Args:
        left: Each fold's total weight.
    """
    columns, moments = scaling.columns, scaling.moments
    assert moments is not None
    rows = take_rows(data.X, members).transpose(2, 0, 1)
    weights = jnp.take(data.weights, members, mode="fill", fill_value=0)[None]
    centre, unit = columns.centre[:, None, None], columns.unit[:, None, None]
    deviations = (rows - centre) / unit - moments.mean[:, None, None]
    first = jnp.sum(weights * deviations, axis=2)
    second = jnp.sum(weights * deviations * deviations, axis=2)
    total = jnp.sum(data.weights)
    share = 1 - (second + first**2 / left[None]) / (total * moments.variance[:, None])
    ratio = jnp.where(share > LEAST_SHARE, share * total / left[None], jnp.nan)
    # Where the design's column is zero in the training rows, any penalty gives coefficient 0.
    removed = jnp.sum((weights > 0) & (rows != centre), axis=2, dtype=float)
    emptied = moments.off_centre[:, None] - removed < 0.5
    constant = columns.constant[:, None] | emptied & (columns.centre == scaling.shift)[:, None]
    return jnp.where(constant, 1, ratio), constant


def _largest_log(ratios: Float[Array, "items folds"]) -> Float[Array, " folds"]:
    sizes = jnp.maximum(ratios, 1 / ratios)
    return jnp.log(jnp.max(jnp.where(sizes > 0, sizes, jnp.inf), axis=0))
