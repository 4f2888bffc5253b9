r"""Solving with a working set's Hessian $H$, on a *face*: the coordinates that are not held at 0.

`Primal` factors $H$ itself. An elastic net can keep more coordinates than there are rows. Then
$H = B B^\top + \Lambda$ with a tall $B$, and `Dual` factors a smaller matrix instead:

$$H^{-1} = \Lambda^{-1} - \Lambda^{-1} B\, (I + B^\top \Lambda^{-1} B)^{-1} B^\top \Lambda^{-1}.$$
"""

from dataclasses import dataclass, replace
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxlin._data.matrix import with_vector
from jaxlin._data.precision import epsilon
from jaxlin._data.record import Record
from jaxlin._glm.cholesky import identity, least_jitter


@dataclass(frozen=True, kw_only=True)
class Factor(Record):
    """A Cholesky factor for a face, with a relative jitter on the diagonal. It is NaN on failure.

    Attributes:
        on: The face.
    """

    lower: Float[Array, "rank rank"]
    on: Bool[Array, " size"]

    @classmethod
    def of(cls, matrix: Float[Array, "rank rank"], on: Bool[Array, " size"]) -> Self:
        # LAPACK reads columns, and the matrix is symmetric: its transpose needs no copy.
        columns = jax.lax.optimization_barrier(matrix).T
        return cls(lower=jax.lax.linalg.cholesky(columns, symmetrize_input=False), on=on)

    def whiten(self, b: Float[Array, "many rank"], *, back: bool = False) -> Array:
        """Each row of `b` times the factor's inverse, or with `back` that of its transpose."""
        return jax.lax.linalg.triangular_solve(
            self.lower, b.T, left_side=True, lower=True, transpose_a=back
        ).T

    def solve(self, b: Float[Array, "many rank"]) -> Float[Array, "many rank"]:
        return self.whiten(self.whiten(b), back=True)


@dataclass(frozen=True, kw_only=True)
class Hessian(Record):
    """`diagonal` is the Hessian's, with 1 in place of 0."""

    diagonal: Float[Array, " size"]
    jitter: Float[Array, ""]

    def times(self, v: Float[Array, " size"]) -> Float[Array, " size"]:
        raise NotImplementedError

    def factor(self, on: Bool[Array, " size"]) -> Factor:
        raise NotImplementedError

    def solve(self, factor: Factor, b: Float[Array, "many size"]) -> Float[Array, "many size"]:
        """The solution for each row of `b`, which is 0 outside the face."""
        raise NotImplementedError

    def squared_norms(self, factor: Factor, b: Float[Array, "many size"]) -> Float[Array, " many"]:
        """Those of the rows of `b`, under the inverse."""
        return jnp.sum(b * self.solve(factor, b), axis=1)

    def conditioning(self, factor: Factor) -> tuple[Float[Array, ""], Float[Array, ""]]:
        """The face's `condition` and `jitter_share`, as an `Inverse` has them."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class Primal(Hessian):
    matrix: Float[Array, "size size"]

    @classmethod
    def of(cls, matrix: Float[Array, "size size"], jitter: ArrayLike) -> Self:
        diagonal = _or_one(jnp.diag(matrix))
        return cls(matrix=matrix, diagonal=diagonal, jitter=jnp.asarray(jitter))

    def times(self, v: Float[Array, " size"]) -> Float[Array, " size"]:
        return with_vector(self.matrix, v)

    def factor(self, on: Bool[Array, " size"]) -> Factor:
        added = jnp.where(on, self.jitter * self.diagonal, 1)[None] * identity(len(on))
        block = jnp.where(on[:, None] & on[None], self.matrix, 0) + added
        return Factor.of(block, on)

    def solve(self, factor: Factor, b: Float[Array, "many size"]) -> Float[Array, "many size"]:
        return factor.solve(jnp.where(factor.on[None], b, 0))

    def squared_norms(self, factor: Factor, b: Float[Array, "many size"]) -> Float[Array, " many"]:
        # From the right, LAPACK reads the design's columns as they lie.
        columns = jax.lax.optimization_barrier(jnp.where(factor.on[:, None], b.T, 0))
        white = jax.lax.linalg.triangular_solve(
            factor.lower, columns.T, lower=True, transpose_a=True
        )
        return with_vector(jnp.ones(b.shape[1]), jnp.square(white.T))

    def conditioning(self, factor: Factor) -> tuple[Float[Array, ""], Float[Array, ""]]:
        """If the matrix has a factor after losing a share of its diagonal, no eigenvalue is less.

        That is much cheaper than an inverse. `ties.py` takes the faces that fail it.
        """
        least = epsilon() ** 0.4
        lowered = replace(self, jitter=jnp.asarray(-2 * least)).factor(factor.on)
        condition = jnp.where(jnp.isfinite(lowered.lower[-1, -1]), 1 / least, 1 / self.jitter)
        return condition, condition * self.jitter


@dataclass(frozen=True, kw_only=True)
class Dual(Hessian):
    """`root` is $B$, and `ridge` is the diagonal of $\\Lambda$."""

    root: Float[Array, "size rank"]
    ridge: Float[Array, " size"]

    @classmethod
    def of(cls, root: Float[Array, "size rank"], ridge: Array, jitter: ArrayLike) -> Self:
        diagonal = _or_one(jnp.square(root) @ jnp.ones(root.shape[1]) + ridge)
        # Dividing by a ridge loses as many digits as it is small, so it must not be very small.
        floor = epsilon() ** 0.6 * jnp.asarray(jitter) / least_jitter(len(ridge))
        return cls(root=root, ridge=ridge, diagonal=diagonal, jitter=floor)

    @property
    def _jittered(self) -> Float[Array, " size"]:
        return jnp.maximum(self.ridge, self.jitter * self.diagonal)

    def times(self, v: Float[Array, " size"]) -> Float[Array, " size"]:
        return with_vector(self.root, with_vector(v, self.root)) + self.ridge * v

    def factor(self, on: Bool[Array, " size"]) -> Factor:
        weighted = jnp.where(on, 1 / self._jittered, 0)[:, None] * self.root
        inner = jax.lax.optimization_barrier(self.root.T) @ weighted
        return Factor.of(inner + identity(len(inner)), on)

    def solve(self, factor: Factor, b: Float[Array, "many size"]) -> Float[Array, "many size"]:
        per_ridge = jnp.where(factor.on, 1 / self._jittered, 0)[None]
        inner = factor.solve(with_vector(per_ridge * b, self.root))
        return per_ridge * (b - with_vector(self.root, inner.T).T)

    def conditioning(self, factor: Factor) -> tuple[Float[Array, ""], Float[Array, ""]]:
        """From the diagonal of the inverse, whose trace is at least its norm."""
        ridge, rank = self._jittered, self.root.shape[1]
        whitened = self.root @ factor.whiten(identity(rank))
        inverse = (1 - jnp.square(whitened) @ np.ones(rank, ridge.dtype) / ridge) / ridge
        inverse = jnp.where(factor.on, jnp.abs(inverse), 0)
        return inverse @ self.diagonal, inverse @ (ridge - self.ridge)


def _or_one(diagonal: Array) -> Array:
    return jnp.where(diagonal > 0, diagonal, 1)
