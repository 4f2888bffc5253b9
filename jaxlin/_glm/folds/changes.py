"""How each fold's weights, scaling and filled cells differ from those of the fit to all rows."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxlin._data.data import Data, labelled
from jaxlin._data.matrix import take_rows
from jaxlin._data.precision import least_share
from jaxlin._data.record import Record
from jaxlin._glm.folds.missing import Shifts
from jaxlin._glm.problem import Problem
from jaxlin._glm.specification import Specification, class_weights

LEAST_SHARE = 1e-3  # of a class's weight or a sum of squares that a fold must keep, to subtract


@dataclass(frozen=True)
class Changes(Record):
    """A block's own weights, scaling and filled cells.

    Attributes:
        factors: With `balanced`, each class's weight over that in all rows.
        variance: With `standardize`, each column's variance over that in all rows.
        constant: With `standardize`, the standardised columns that are constant in the fold.
        drift: The largest log ratio of any weight or penalty; `inf` for a fold that needs a fit of
            its own.
        shifts: If there are missing cells.
    """

    factors: Float[Array, "classes folds"] | None
    variance: Float[Array, "features folds"] | None
    constant: Bool[Array, "features folds"] | None
    drift: Float[Array, " folds"]
    shifts: Shifts | None = None


def find_changes(
    spec: Specification,
    data: Data,
    problem: Problem,
    members: Int[Array, "folds width"],
    shifts: Shifts | None = None,
) -> Changes:
    weights = jnp.take(data.weights, members, mode="fill", fill_value=0)
    codes = labelled(data).y.at[members].get(mode="clip")
    classes = jax.nn.one_hot(codes, len(problem.totals), axis=0)
    shared, seen = problem.totals[:, None], problem.loss.seen[:, None]
    totals = shared - jnp.sum(classes * weights[None], axis=2)
    drift = jnp.where(jnp.any(seen & ~(totals > LEAST_SHARE * shared), axis=0), jnp.inf, 0)
    factors = variance = constant = None
    if spec.penalty.standardize:
        left = totals.sum(axis=0, keepdims=True)
        variance, constant = _variance(data, problem, members, left, shifts)
        by_column = spec.penalty.by_column
        variance, constant = by_column(variance, 1), by_column(constant, False)
        drift += _largest_log(variance)
    if spec.balanced:
        factors = jnp.where(seen, class_weights(totals) / class_weights(shared), 1)
        drift += _largest_log(factors)
    return Changes(factors, variance, constant, drift, shifts)


def _variance(
    data: Data, problem: Problem, members: Array, left: Array, shifts: Shifts | None
) -> tuple[Array, Array]:
    """Ratios of variances, NaN where subtraction would cancel; and the constant columns.

    Args:
        left: Each fold's total weight.
    """
    scaling = problem.space.scaling
    columns, moments = scaling.columns, scaling.moments
    assert moments is not None
    rows = take_rows(data.X, members).transpose(2, 0, 1)
    weights = jnp.take(data.weights, members, mode="fill", fill_value=0)[None]
    centre, unit = columns.centre[:, None, None], columns.unit[:, None, None]
    deviations = (rows - centre) / unit - moments.mean[:, None, None]
    first = jnp.sum(weights * deviations, axis=2)
    second = jnp.sum(weights * deviations * deviations, axis=2)
    total, shared = jnp.sum(problem.totals), jnp.where(columns.constant, 1, moments.variance)
    shifted: Any = False
    if shifts is not None:  # the missing cells move from the deviation d to d + s
        d = (shifts.filled - centre[..., 0]) / unit[..., 0] - moments.mean[:, None]
        s = shifts.difference / unit[..., 0]
        first, second = first - shifts.weight * s, second - shifts.weight * s * (2 * d + s)
        shifted = s != 0
    share = 1 - (second + first**2 / left) / (total * shared[:, None])
    ratio = jnp.where(share > min(LEAST_SHARE, least_share()), share * total / left, jnp.nan)
    # Where the design's column is zero in the training rows, any penalty gives coefficient 0.
    removed = jnp.sum((weights > 0) & (rows != centre), axis=2, dtype=float)
    emptied = moments.off_centre[:, None] - removed < 0.5
    constant = columns.constant[:, None] | emptied & (columns.centre == scaling.shift)[:, None]
    return jnp.where(constant, jnp.where(shifted, jnp.nan, 1), ratio), constant


def _largest_log(ratios: Float[Array, "items folds"]) -> Float[Array, " folds"]:
    sizes = jnp.maximum(ratios, 1 / ratios)
    return jnp.log(jnp.max(jnp.where(sizes > 0, sizes, jnp.inf), axis=0))
