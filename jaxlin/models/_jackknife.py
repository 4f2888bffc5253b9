"""The jackknife of a fit that the solver for linear predictors can pose."""

import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxlin._data.data import Data
from jaxlin._data.precision import negligible
from jaxlin._data.sparse import Sparse
from jaxlin._engine.covariance import CentredCovariance
from jaxlin._engine.jackknife import Jackknife
from jaxlin._glm.deletions import Deletions
from jaxlin._glm.problem import Problem
from jaxlin._glm.space import Space
from jaxlin._run.control import seldom
from jaxlin._run.tracing import surely

MOST_CELLS = 2**25  # of a sparse X, since the jackknife makes it dense


def jackknife_of(
    doubt: Array, problem: Problem, deletions: Callable[[], Deletions] | None
) -> Jackknife:
    """It is made if there is a doubt, and a function that gives the `deletions`."""
    space, scores = problem.space, problem.shape[1]
    shape = (scores,) * (scores > 1) + space.penalty.shape
    too_large = isinstance(space.design, Sparse) and math.prod(space.design.shape) > MOST_CELLS
    if deletions is None or too_large:
        return Jackknife.unmade(doubt, shape)

    def make(units: Deletions) -> Jackknife:
        *by_coefficient, products = units.spread()
        variances, effective = (each.reshape(shape) for each in by_coefficient)
        errors = jnp.broadcast_to(problem.loss.unit * space.to_units, shape) * jnp.sqrt(variances)
        covariance = centred(space, products, problem.loss.unit)
        return Jackknife(
            doubt=doubt,
            count=units.count,
            errors=errors,
            effective=effective,
            covariance=covariance,
        )

    if (units := deletions()).groups is not None:
        return make(units)
    like = centred(space, jnp.zeros(2 * (scores, len(space.penalty))))
    return seldom(doubt != 0, make, units, otherwise=Jackknife.unmade(doubt, shape, like))


def centred(space: Space, matrix: Array, unit: Any = 1) -> CentredCovariance:
    """From the covariance of the solver's coordinates, whose linear predictor is in that `unit`."""
    has_intercept, scaling = space.penalty[0] == 0, space.scaling
    shift = jnp.where(space.scale > 0, scaling.shift, has_intercept * scaling.columns.centre)
    scale = unit * jnp.append(has_intercept, space.scale)
    return CentredCovariance(matrix=matrix, scale=scale, shift=jnp.append(0, shift))


def may_be_doubted(data: Data) -> bool:
    """False if the rows are known to have no groups, and no weights but 0 and 1."""
    return data.groups is not None or not surely(lambda w: np.all(w * (w - 1) == 0), data.weights)


def are_whole(weights: Float[Array, " rows"]) -> Bool[Array, ""]:
    return jnp.all(jnp.abs(weights - jnp.round(weights)) <= negligible() * weights)
