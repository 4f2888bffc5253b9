"""How each fold of a block differs from the fit to all rows."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxlin._data.columns import can_shift
from jaxlin._data.data import Data, class_count
from jaxlin._data.matrix import dot, map_entries, take_rows
from jaxlin._data.record import Record
from jaxlin.models.logistic._basis import rescale, working_rows
from jaxlin.models.logistic._bound import drift_from_slack
from jaxlin.models.logistic._newton import Point
from jaxlin.models.logistic._problem import Inverse, Problem
from jaxlin.models.logistic._settings import class_weights

if TYPE_CHECKING:
    from jaxlin.models.logistic._model import Logistic


@dataclass(frozen=True)
class Changes(Record):
    """The folds' own weights and scaling.

    Attributes:
        weights: Only if they differ by more than the held-out rows' zeros.
        variance: With `standardize`, each column's variance over that in all rows.
        constant: With `standardize`, the columns that have become constant.
        drift: The largest log ratio of any weight or penalty; `inf` for a fold that needs a fit of
            its own.
    """

    weights: Float[Array, "rows folds"]
    variance: Float[Array, "features folds"] | None
    constant: Bool[Array, "features folds"] | None
    drift: Float[Array, " folds"]


@dataclass(frozen=True)
class Downdate(Record):
    """Each fold's preconditioner P: the full fit's Hessian H without the held-out rows.

    By Woodbury's identity, `inv(P) = inv(H) + inv(H) @ U @ core @ U.T @ inv(H)`, where U has a
    column for each of the held-out `rows` and each score.

    Attributes:
        growth: At least the norm of `inv(P) @ H`.
        drift: Allows for the jitter in H, which the subtraction magnifies.
    """

    rows: Float[Array, "folds width size"]
    core: Float[Array, "folds rank rank"]
    growth: Float[Array, " folds"]
    drift: Float[Array, " folds"]

    def logits(self, w: Float[Array, "size scores folds"]) -> Float[Array, "folds width scores"]:
        """`U.T @ w`: the held-out rows' logits."""
        return jnp.einsum("fwp,pcf->fwc", self.rows, w)

    def pull_back(
        self, residual: Float[Array, "folds width scores"]
    ) -> Float[Array, "size scores folds"]:
        """`U @ residual`."""
        return jnp.einsum("fwp,fwc->pcf", self.rows, residual)

    def solve(self, inverse: Inverse, g: Float[Array, "size scores folds"]) -> Array:
        """`inv(P) @ g`."""
        along = self.logits(inverse(g))
        mixed = jnp.einsum("frs,fs->fr", self.core, along.reshape(len(along), -1))
        return inverse(g + self.pull_back(mixed.reshape(along.shape)))


def changes(
    model: "Logistic", data: Data, problem: Problem, members: Int[Array, "folds width"]
) -> Changes:
    held_out = jnp.any(jnp.arange(len(data.weights))[:, None, None] == members[None], axis=2)
    weights = jnp.where(held_out, 0, data.weights[:, None])
    classes = jax.nn.one_hot(data.y, class_count(data), axis=0)
    totals, seen = classes @ weights, problem.link.seen[:, None]
    drift = jnp.where(jnp.any(seen & (totals == 0), axis=0), jnp.inf, 0)
    variance = constant = None
    if model.standardize:
        variance, constant = _variance(
            data, problem, weights / jnp.sum(totals, axis=0, keepdims=True)
        )
        drift += _largest_log(variance)
    if model.balanced:
        factors = class_weights(totals)
        drift += _largest_log(
            jnp.where(seen, factors / class_weights(classes @ data.weights)[:, None], 1)
        )
        weights *= factors[data.y]
    return Changes(weights, variance, constant, drift)


def downdate(problem: Problem, full: Point, members: Int[Array, "folds width"]) -> Downdate:
    folds, rank = len(members), members.shape[1] * problem.shape[1]
    rows = take_rows(problem.basis.design, members)
    leverage = jnp.einsum(
        "fvp,fwpck->fvcwk", rows, jnp.einsum("fwq,qkpc->fwpck", rows, full.inverse.matrix)
    )
    curvature = _curvature(problem, full, members)
    remainder = jnp.eye(rank)[None] - curvature @ leverage.reshape(folds, rank, rank)
    gain = 1 / remainder if rank == 1 else jnp.linalg.inv(remainder)
    # The eigenvalues of `gain` are all at least 1, so their squares' sum bounds the largest.
    growth = jnp.sqrt(jnp.sum(gain * gain.mT, axis=(1, 2)) - (rank - 1))
    drift = jnp.where(growth > 0.5, drift_from_slack(full.inverse.slack * growth), jnp.inf)
    return Downdate(rows, gain @ curvature, growth, drift)


def _curvature(problem: Problem, full: Point, members: Array) -> Float[Array, "folds rank rank"]:
    """The held-out rows' part of the Hessian in their logits, as a block-diagonal matrix."""
    (folds, width), scores = members.shape, problem.shape[1]
    p, rest = problem.link.odds(take_rows(full.logits, members.ravel()))
    weights = jnp.take(problem.weights, members.ravel(), mode="fill", fill_value=0)
    partner = jnp.where(jnp.eye(scores, dtype=bool)[None], rest[:, None], -p[:, None])
    blocks = ((weights[:, None] * p)[..., None] * partner).reshape(folds, width, scores, 1, scores)
    matrix = blocks * jnp.eye(width)[None, :, None, :, None]
    return matrix.reshape(folds, width * scores, width * scores)


def _variance(
    data: Data, problem: Problem, share: Float[Array, "rows folds"]
) -> tuple[Array, Array]:
    """Ratios of variances, which are NaN where this shortcut fails; and the constant columns."""
    X, scaling = working_rows(data.X), problem.basis.scaling
    columns = scaling.columns
    assert scaling.relative_variance is not None
    origin = jnp.where(can_shift(X), columns.centre, 0)
    unit = rescale(X, origin, 1 / columns.unit)
    first, second = dot(unit.T, share), dot(map_entries(unit, jnp.square).T, share)
    variance = second - first**2
    ratio = jnp.where(
        variance > 1e-3 * second, variance / scaling.relative_variance[:, None], jnp.nan
    )
    # Where the design's column is zero in the training rows, any penalty gives coefficient 0.
    constant = columns.constant[:, None] | ((second == 0) & (origin == scaling.shift)[:, None])
    return jnp.where(constant, 1, ratio), constant


def _largest_log(ratios: Float[Array, "items folds"]) -> Float[Array, " folds"]:
    sizes = jnp.maximum(ratios, 1 / ratios)
    return jnp.log(jnp.max(jnp.where(sizes > 0, sizes, jnp.inf), axis=0))
