r"""A Hessian that is inverted on some coordinates, whose set can change one at a time.

For the *basic* coordinates $B$ and the others $N$, the tableau of a Hessian $H$ is

$$T = \begin{pmatrix} H_{BB}^{-1} & -H_{BB}^{-1} H_{BN} \\
H_{NB} H_{BB}^{-1} & H_{NN} - H_{NB} H_{BB}^{-1} H_{BN} \end{pmatrix}.$$

It takes a change in the gradient on $B$ and in the point on $N$ to the change in the point on $B$
and in the gradient on $N$. A *pivot* moves one coordinate between $B$ and $N$, in one pass over
$T$.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxlin._data.record import Record
from jaxlin._glm.cholesky import identity

FLAT = 4  # times the jitter: a direction with no more curvature than this may have none


def unit_diagonal(hessian: Float[Array, "size size"]) -> tuple[Array, Float[Array, " size"]]:
    """The Hessian in units where its diagonal holds only ones and zeros, and those units."""
    lengths = jnp.sqrt(jnp.diag(hessian))
    scale = 1 / jnp.where(lengths > 0, lengths, 1)
    return scale[:, None] * hessian * scale[None], scale


@dataclass(frozen=True)
class Tableau(Record):
    """The sweep tableau of a Hessian that has a `unit_diagonal`."""

    matrix: Float[Array, "size size"]
    basic: Bool[Array, " size"]

    @classmethod
    def of(
        cls, H: Float[Array, "size size"], wanted: Bool[Array, " size"], jitter: ArrayLike
    ) -> "Tableau":
        """The `wanted` coordinates are basic, but for those that depend on earlier ones."""
        eye = identity(len(H))

        def factor(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            basic = state[0]
            block = jnp.where(basic[:, None] & basic[None], H, eye)
            right = jnp.where(basic[:, None], jnp.where(basic[None], eye, H), 0)
            block = jnp.where(eye > 0, 1 + jitter, block)
            root = _whiten(block, right)
            # Row k of the factor's inverse is the edge of coordinate k,
            # over the root of its curvature.
            sound = FLAT * jitter * jnp.sum(jnp.where(basic[None], root**2, 0), axis=1) < 1
            return basic & sound, root, jnp.any(basic & ~sound)

        first = wanted & (jnp.diag(H) > 0), jnp.zeros_like(H), jnp.array(True)
        basic, root, _ = jax.lax.while_loop(lambda state: state[2], factor, first)
        both = jax.lax.optimization_barrier(root.T) @ root
        return cls(jnp.where(basic[None], both, jnp.where(basic[:, None], 0, H) - both), basic)

    @property
    def inverse(self) -> Float[Array, "size size"]:
        """The inverse of the basic block, with zeros around it."""
        return jnp.where(self.basic[:, None] & self.basic[None], self.matrix, 0)

    def column(self, k: Int[Array, ""]) -> Float[Array, " size"]:
        """From row `k`: the tableau is symmetric, but for the sign between the two sets."""
        return jnp.where(self.basic == self.basic[k], self.matrix[k], -self.matrix[k])

    def less(self, U: Float[Array, "rank size"], C: Float[Array, "rank rank"]) -> "Tableau":
        """The tableau of the Hessian less `U.T @ C @ U`, by Woodbury's identity."""
        inside = jnp.where(self.basic[None], U, 0)
        solved = inside @ self.matrix.T - (U - inside)
        remainder = jnp.eye(len(U)) - C @ (solved @ inside.T)
        core = C / remainder if len(U) == 1 else jnp.linalg.solve(remainder, C)
        mirrored = core @ jnp.where(self.basic[None], solved, -solved)
        return Tableau(self.matrix + solved.T @ mirrored, self.basic)

    def edge(
        self, j: Int[Array, ""], jitter: ArrayLike
    ) -> tuple[Float[Array, ""], Bool[Array, ""]]:
        """Along the line that moves the non-basic `j`, and keeps the basic gradient as it is.

        Returns:
            The curvature, and whether it is only rounding: then `j` *depends* on the basic ones.
        """
        row = self.matrix[j]
        floor = FLAT * jitter * (1 + jnp.sum(jnp.where(self.basic, row**2, 0)))
        return jnp.maximum(row[j], floor), ~(row[j] > floor)

    def pivot(self, k: Int[Array, ""], wanted: Bool[Array, ""]) -> "Tableau":
        """With `k` moved to the other set, if that is `wanted`."""
        own = (jnp.arange(len(self.basic)) == k) & wanted
        column, row = self.column(k), self.matrix[k]
        column, row = jnp.where(own, 1, column), jnp.where(own, -1, row) / row[k]

        def update(matrix: Array) -> Array:
            return jnp.where(own[:, None] | own[None], 0, matrix) - column[:, None] * row[None]

        # The branch also keeps XLA from working those two vectors out again for each entry.
        return Tableau(
            jax.lax.cond(wanted, update, lambda same: same, self.matrix), self.basic ^ own
        )


def _whiten(matrix: Array, right: Array) -> Array:
    # LAPACK reads columns, and the matrix is symmetric: its transpose needs no copy.
    lower = jax.lax.linalg.cholesky(jax.lax.optimization_barrier(matrix).T, symmetrize_input=False)
    return jax.lax.linalg.triangular_solve(lower, right, left_side=True, lower=True)
