"""Taking each fold's rows out of the Hessian of the fit to all rows."""

from dataclasses import dataclass

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxlin._data.matrix import take_rows
from jaxlin._data.record import Record
from jaxlin.models.logistic._bound import drift_from_slack
from jaxlin.models.logistic._newton import Point
from jaxlin.models.logistic._problem import Inverse, Problem


@dataclass(frozen=True)
class Downdate(Record):
    """Each fold's preconditioner P: the full fit's Hessian H without the held-out rows.

    By Woodbury's identity, `inv(P) = inv(H) + inv(H) @ U @ core @ U.T @ inv(H)`, where U has a
    column for each of the held-out `rows` and each score.

    Attributes:
        growth: At least the norm of `inv(P) @ H`.
        drift: Allows for the jitter in H, which the subtraction magnifies.
    """

    rows: Float[Array, "width size folds"]
    core: Float[Array, "rank rank folds"]
    growth: Float[Array, " folds"]
    drift: Float[Array, " folds"]

    def logits(self, w: Float[Array, "size scores folds"]) -> Float[Array, "width scores folds"]:
        """`U.T @ w`: the held-out rows' logits."""
        return jnp.sum(self.rows[:, :, None] * w[None], axis=1)

    def pull_back(self, residual: Float[Array, "width scores folds"]) -> Array:
        """`U @ residual`."""
        return jnp.sum(self.rows[:, :, None] * residual[:, None], axis=0)

    def solve(self, inverse: Inverse, g: Float[Array, "size scores folds"]) -> Array:
        """`inv(P) @ g`."""
        along = self.logits(inverse(g))
        mixed = jnp.sum(self.core * along.reshape(1, *self.core.shape[1:]), axis=1)
        return inverse(g + self.pull_back(mixed.reshape(along.shape)))


def find_downdate(problem: Problem, full: Point, members: Int[Array, "folds width"]) -> Downdate:
    folds, rank = len(members), members.shape[1] * problem.shape[1]
    rows = take_rows(problem.space.design, members)
    spokes = jnp.einsum("fwq,qkpc->fwkpc", rows, full.inverse.matrix.reshape(2 * problem.shape))
    leverage = jnp.einsum("fvp,fwkpc->fvcwk", rows, spokes)
    curvature = _curvature(problem, full, members)
    remainder = jnp.eye(rank)[None] - curvature @ leverage.reshape(folds, rank, rank)
    gain = 1 / remainder if rank == 1 else jnp.linalg.inv(remainder)
    # The eigenvalues of `gain` are all at least 1, so their squares' sum bounds the largest.
    growth = jnp.sqrt(jnp.sum(gain * gain.mT, axis=(1, 2)) - (rank - 1))
    drift = jnp.where(growth > 0.5, drift_from_slack(full.inverse.slack * growth), jnp.inf)
    return Downdate(rows.transpose(1, 2, 0), (gain @ curvature).transpose(1, 2, 0), growth, drift)


def _curvature(problem: Problem, full: Point, members: Array) -> Float[Array, "folds rank rank"]:
    """The held-out rows' part of the Hessian in their logits, as a block-diagonal matrix."""
    (folds, width), scores = members.shape, problem.shape[1]
    p, rest = problem.link.odds(take_rows(full.logits, members.ravel()))
    weights = jnp.take(problem.weights, members.ravel(), mode="fill", fill_value=0)
    partner = jnp.where(jnp.eye(scores, dtype=bool)[None], rest[:, None], -p[:, None])
    blocks = ((weights[:, None] * p)[..., None] * partner).reshape(folds, width, scores, 1, scores)
    matrix = blocks * jnp.eye(width)[None, :, None, :, None]
    return matrix.reshape(folds, width * scores, width * scores)
