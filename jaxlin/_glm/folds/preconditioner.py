r"""Taking each fold's rows out of the Hessian $H$ of the fit to all rows.

With the held-out rows $U$ and their weighted curvature $C$, a fold's preconditioner is
$P = H - U C U^\top$. By Woodbury's identity, with the leverage $L = U^\top H^{-1} U$,

$$P^{-1} = H^{-1} + H^{-1} U\, (I - C L)^{-1} C\, U^\top H^{-1}.$$
"""

from dataclasses import dataclass, replace

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxlin._data.matrix import take_rows
from jaxlin._data.record import Record
from jaxlin._glm.point import Point
from jaxlin._glm.problem import Inverse, Problem


@dataclass(frozen=True)
class Preconditioner(Record):
    """Each fold's preconditioner P: the full fit's Hessian H without the held-out rows.

    Attributes:
        rows: U has a column for each of these and each score.
        solved: `inv(H) @ U`.
        curvature: C.
        core: `inv(I - C @ L) @ C`.
        growth: At least the norm of `inv(P) @ H`.
        jitter_share: As in `Inverse`, for P.
    """

    rows: Float[Array, "width size folds"]
    solved: Float[Array, "folds rank unknowns"]
    curvature: Float[Array, "rank rank folds"]
    core: Float[Array, "rank rank folds"]
    growth: Float[Array, " folds"]
    jitter_share: Float[Array, " folds"]

    def take(self, slots: Int[Array, " slots"]) -> "Preconditioner":
        last = {name: each[..., slots] for name, each in vars(self).items() if name != "solved"}
        return Preconditioner(solved=self.solved[slots], **last)

    def eta(self, w: Float[Array, "size scores folds"]) -> Float[Array, "width scores folds"]:
        """`U.T @ w`: the held-out rows' linear predictors, without their offsets."""
        return jnp.sum(self.rows[:, :, None] * w[None], axis=1)

    def pull_back(self, residual: Float[Array, "width scores folds"]) -> Array:
        """`U @ residual`."""
        return jnp.sum(self.rows[:, :, None] * residual[:, None], axis=0)

    def solve(self, inverse: Inverse, g: Float[Array, "size scores folds"]) -> Array:
        """`inv(P) @ g`."""
        shared = inverse(g)
        mixed = _times(self.core, self.eta(shared)).reshape(self.core.shape[1:])
        if len(mixed) == 1:  # XLA would loop over a batch of products this small
            return shared + self.solved.T * mixed[None]
        return shared + jnp.einsum("fru,rf->uf", self.solved, mixed).reshape(g.shape)

    def held_out_hessian_times(self, v: Float[Array, "size scores folds"]) -> Array:
        """`U @ C @ U.T @ v`."""
        return self.pull_back(_times(self.curvature, self.eta(v)))


def _times(
    matrix: Float[Array, "rank rank folds"], eta: Float[Array, "width scores folds"]
) -> Array:
    return jnp.sum(matrix * eta.reshape(1, *matrix.shape[1:]), axis=1).reshape(eta.shape)


def find_preconditioner(
    problem: Problem, full: Point, members: Int[Array, "folds width"]
) -> Preconditioner:
    folds, rank = len(members), members.shape[1] * problem.shape[1]
    rows = take_rows(problem.space.design, members)
    solved = jnp.einsum("fwq,qkpc->fwkpc", rows, full.inverse.matrix.reshape(2 * problem.shape))
    leverage = jnp.einsum("fvp,fwkpc->fvcwk", rows, solved)
    curvature = _curvature(problem, full, members)
    remainder = jnp.eye(rank)[None] - curvature @ leverage.reshape(folds, rank, rank)
    gain = 1 / remainder if rank == 1 else jnp.linalg.inv(remainder)
    # The eigenvalues of `gain` are all at least 1, so their squares' sum bounds the largest.
    growth = jnp.sqrt(jnp.sum(gain * gain.mT, axis=(1, 2)) - (rank - 1))
    return Preconditioner(
        rows=rows.transpose(1, 2, 0),
        solved=solved.reshape(folds, rank, -1),
        curvature=curvature.transpose(1, 2, 0),
        core=(gain @ curvature).transpose(1, 2, 0),
        growth=growth,
        jitter_share=jnp.where(growth > 0.5, full.inverse.jitter_share * growth, jnp.inf),
    )


def _curvature(problem: Problem, full: Point, members: Array) -> Float[Array, "folds rank rank"]:
    """The held-out rows' part of the Hessian in their `eta`, as a block-diagonal matrix."""
    (folds, width), scores = members.shape, problem.shape[1]
    loss = replace(problem.loss, targets=take_rows(problem.loss.targets, members.ravel()))
    weights = jnp.take(problem.weights, members.ravel(), mode="fill", fill_value=0)
    each = loss.curvature(take_rows(full.eta, members.ravel()))(*np.indices((scores, scores)))
    blocks = (weights[:, None, None] * each).reshape(folds, width, scores, 1, scores)
    matrix = blocks * jnp.eye(width)[None, :, None, :, None]
    return matrix.reshape(folds, width * scores, width * scores)
