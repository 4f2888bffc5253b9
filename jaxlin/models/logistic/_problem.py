"""One weighted fit, in the solvers' coordinates."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxlin._data.data import Data, class_totals
from jaxlin._data.matrix import dot, gram, quadratic_forms
from jaxlin._data.record import Record
from jaxlin.linear import Linear
from jaxlin.models.logistic._cholesky import cholesky, identity
from jaxlin.models.logistic._links import Link, link_for
from jaxlin.models.logistic._settings import row_weights
from jaxlin.models.logistic._space import Space, choose_space

if TYPE_CHECKING:
    from jaxlin.models.logistic._model import Logistic


@dataclass(frozen=True)
class Inverse(Record):
    """The inverse of a Hessian, to whose diagonal a relative jitter was added.

    Attributes:
        matrix: Zero for the scores that do not move.
        condition: At least the norm of the inverse of the Hessian scaled to a unit diagonal.
        slack: The true Hessian is at least `1 - slack` times the jittered one.
    """

    matrix: Float[Array, "size*scores size*scores"]
    condition: Float[Array, ""]
    slack: Float[Array, ""]

    def __call__(self, g: Float[Array, "size scores ..."]) -> Float[Array, "size scores ..."]:
        return dot(self.matrix, g.reshape(len(self.matrix), -1)).reshape(g.shape)


@dataclass(frozen=True)
class Problem(Record):
    """`totals` are the classes' weights before any balancing."""

    space: Space
    link: Link
    weights: Float[Array, " rows"]
    totals: Float[Array, " classes"]

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.space.penalty), self.link.signs.shape[1]

    def logits(self, w: Float[Array, "size scores ..."]) -> Float[Array, "rows scores ..."]:
        return dot(self.space.design, w)

    def pull_back(
        self, residual: Float[Array, "rows scores ..."]
    ) -> Float[Array, "size scores ..."]:
        """The transpose of `logits`."""
        return dot(self.space.transposed, residual)

    def inverse_hessian(self, z: Float[Array, "rows scores"], jitter: ArrayLike) -> Inverse:
        size, scores = self.shape
        p, rest = self.link.odds(z)
        movable = jnp.tile(self.link.movable(self.weights @ (p * rest)), size)
        both = movable[:, None] & movable[None, :]
        hessian = self.hessian(p, rest)
        factor = cholesky(jnp.where(both, hessian, identity(size * scores)), jitter)
        # LAPACK's columns are these rows, so nothing is copied unless XLA merges the transposes.
        root = jax.lax.optimization_barrier(factor.unit_inverse().T)
        unit = root @ root.T
        # A zero on the diagonal is curvature that has underflowed.
        condition = jnp.where(jnp.all(factor.lengths > 0), jnp.linalg.norm(unit), 1 / jitter)
        matrix = jnp.where(both, factor.scale[:, None] * unit * factor.scale[None, :], 0)
        return Inverse(matrix, condition, condition * jitter)

    def reach(self, inverse: Inverse) -> Float[Array, " rows"]:
        """The most that a step of length 1 in the Hessian's norm moves a row's log probability."""
        size, scores = self.shape
        blocks = inverse.matrix.reshape(size, scores, size, scores)

        def lengths(k: Array | int) -> Array:
            return jnp.sqrt(jnp.abs(quadratic_forms(self.space.design, blocks[:, k, :, k])))

        if scores == 1:
            return lengths(0)
        # The spread of K logits is at most twice the largest change.
        return 2 * jnp.max(jax.lax.map(lengths, jnp.arange(scores)), axis=0)

    def to_linear(self, w: Float[Array, "size scores"]) -> Linear:
        return self.link.to_linear(*self.space.expand(self.link.centred(w)))

    def hessian(self, p: Array, rest: Array) -> Float[Array, "size*scores size*scores"]:
        """From the link's `odds`."""
        size, scores = self.shape
        first, second = np.triu_indices(scores)
        penalty = self.link.penalty_shape()

        def block(pair: tuple[Array, Array]) -> Array:
            k, j = pair
            curvature = self.weights * p[:, k] * jnp.where(k == j, rest[:, k], -p[:, j])
            prior = (penalty[k, j] * self.space.penalty)[:, None] * identity(size)
            return gram(self.space.transposed, self.space.design, curvature) + prior

        if scores == 1:
            return block((first[0], second[0]))
        place = np.zeros((scores, scores), int)
        place[first, second] = place[second, first] = np.arange(len(first))
        blocks = jax.lax.map(jax.checkpoint(block), (first, second))[place]
        return blocks.transpose(2, 0, 3, 1).reshape(size * scores, size * scores)


def pose(model: "Logistic", data: Data, space: Space | None = None) -> Problem:
    space = space or choose_space(model, data)
    return Problem(space, link_for(data), row_weights(model, data), class_totals(data))
