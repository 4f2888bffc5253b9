"""Factoring a matrix that may be singular, in a way that does not depend on its rows' units."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxlin._data.precision import epsilon
from jaxlin._data.record import Record


@dataclass(frozen=True)
class Cholesky(Record):
    """`A + jitter * diag(A)` is `L @ L.T`, for `L = lengths[:, None] * lower`."""

    lengths: Float[Array, " size"]
    lower: Float[Array, "size size"]

    @property
    def factor(self) -> Float[Array, "size size"]:
        return self.lengths[:, None] * self.lower

    @property
    def scale(self) -> Float[Array, " size"]:
        return 1 / jnp.where(self.lengths > 0, self.lengths, 1)

    def unit_inverse(self) -> Float[Array, "size size"]:
        """`inv(lower)`."""
        eye = identity(len(self.lower))
        return jax.lax.linalg.triangular_solve(self.lower, eye, left_side=True, lower=True)

    def inverse(self) -> Float[Array, "size size"]:
        """`inv(L)`."""
        return self.unit_inverse() * self.scale[None, :]

    def condition(self) -> Float[Array, ""]:
        """At least the norm of the inverse of `A` scaled to a unit diagonal, or NaN."""
        return jnp.where(jnp.all(self.lengths > 0), jnp.sum(self.unit_inverse() ** 2), jnp.inf)


def identity(size: int, dtype: type = float) -> Array:
    """Small ones are constants: each kernel that XLA must compile costs more than a small fit."""
    return jnp.asarray(np.eye(size, dtype=dtype)) if size <= 128 else jnp.eye(size, dtype=dtype)


def least_jitter(size: int) -> float:
    """Enough to outweigh the rounding in a matrix of sums of products."""
    return epsilon() * (8 + 2 * size**0.5)


def cholesky(A: Float[Array, "size size"], jitter: ArrayLike) -> Cholesky:
    lengths = jnp.sqrt(jnp.diag(A))
    scale = 1 / jnp.where(lengths > 0, lengths, 1)
    unit = jnp.where(identity(len(A), bool), 1 + jitter, scale[:, None] * A * scale[None, :])
    # LAPACK reads columns, and the matrix is symmetric: its transpose needs no copy.
    return Cholesky(
        lengths,
        jax.lax.linalg.cholesky(jax.lax.optimization_barrier(unit).T, symmetrize_input=False),
    )
