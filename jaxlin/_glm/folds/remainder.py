r"""Rough gradients, whose pass over the rows runs in float32.

After a step $\delta$ from the fit to all rows, the loss's gradient has changed by

$$H_\ell\, \delta + A^\top W \rho(A \delta), \qquad
\rho(e) = \ell'(\eta + e) - \ell'(\eta) - \ell''(\eta)\, e,$$

where $H_\ell$ is the loss's Hessian, $A$ the design and $W$ the weights. The first term needs every
digit, but no pass over the rows. The *remainder* is of second order: if no row has moved by more
than $m$, its norm is at most $\tfrac12 (e^m - 1) \lVert\delta\rVert$. So it needs few digits, as
long as the loss computes $\rho$ without that subtraction.

With several classes, $m$ limits the change in any log probability, and so that in the curvature.

The error of a rough gradient enters the bound as the expansion's does in `tall/`. It is an
estimate, with two main terms. One is `SCATTERED` times the limit on the remainder's norm, times the
root of the mean variance inflation factor. The other is `ALIKE` times the rows that are summed at
once, times the remainder with each coordinate multiplied by its standard error. The tests compare
it with the true error on repeated, collinear and heavy-tailed rows.
"""

from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxlin._data.matrix import dense, in_tiles
from jaxlin._data.record import Record
from jaxlin._glm.folds.rows import Rows
from jaxlin._glm.folds.saturation import Saturation
from jaxlin._glm.loss import UNDERFLOW, Tangent
from jaxlin._glm.point import Point
from jaxlin._glm.problem import Problem
from jaxlin.optim._linear_solve import column_sums

EPSILON = float(np.finfo(np.float32).eps)
SCATTERED = 16 * EPSILON  # for errors that partly cancel, as those of rows that differ do
ALIKE = EPSILON / 8  # for each term of a sum of equal ones, which all round the same way


@dataclass(frozen=True)
class _Tile(Record):
    """Some rows in float32. One of weight 0 is zero in `design`, so that it never moves.

    Attributes:
        weighted: The design times the weights, with the largest of them taken as 1.
        depth: That of `Saturation`.
    """

    design: Float[Array, "size rows"]
    weighted: Float[Array, "rows size"]
    tangent: Tangent
    depth: Float[Array, "scores rows"]

    def remainder(
        self, step: Float[Array, "folds scores size"], held_out: Int[Array, "folds width"]
    ) -> tuple[Float[Array, "folds scores size"], Float[Array, " folds"]]:
        """These rows' part of it, and how far they move."""
        folds = jnp.arange(len(held_out))[:, None]
        # A row that stays where it is leaves no remainder, as if its weight were 0.
        change = (step @ self.design).at[folds, :, held_out].set(0, mode="drop")
        remainder, moved = self.tangent.remainder(change, self.depth)
        return remainder @ self.weighted, moved


@dataclass(frozen=True, kw_only=True)
class Remainder(Record):
    """What the fit to all rows provides for rough gradients.

    Attributes:
        tiles: All rows, stacked.
        hessian: The loss's, without the penalty.
        heaviest: The largest weight.
        variances: The diagonal of the inverse Hessian.
        precision: An allowance for rounding, relative to the limit on the remainder's norm.
        floor: One for what underflows, and for the saturated classes, which m leaves out.
        farthest: The largest reach of a training row.
    """

    tiles: _Tile
    hessian: Float[Array, "unknowns unknowns"]
    penalty: Float[Array, " size"]
    heaviest: Float[Array, ""]
    variances: Float[Array, "size scores"]
    precision: Float[Array, ""]
    floor: Float[Array, ""]
    farthest: Float[Array, ""]
    curvature_rate: Any

    @classmethod
    def of(
        cls, problem: Problem, full: Point, saturation: Saturation, n_slots: int
    ) -> "Remainder | None":
        """For steps of so many folds. `None` if the loss has no `tangent`."""
        if (tangent := problem.loss.tangent(full.eta)) is None:
            return None
        space, weights = problem.space, problem.weights
        size = Rows.of(problem, full.eta, saturation).tile(problem.shape[1] * n_slots)
        design = jnp.where(weights[:, None] > 0, dense(space.design), 0).T
        rows = _Tile(design, design * (weights / weights.max())[None], tangent, saturation.depth.T)
        tiles = jax.tree.map(lambda each: in_tiles(each.T.astype(np.float32), size).mT, rows)
        unpenalised = replace(problem, space=replace(space, penalty=0 * space.penalty))
        hessian = unpenalised.hessian(full.eta)
        # A product's errors are relative to each coordinate's own scale. In the Hessian's norm
        # they are larger, by the root of the mean variance inflation factor.
        variances = jnp.diag(full.inverse.matrix).reshape(problem.shape)
        inflation = variances * (jnp.diag(hessian).reshape(problem.shape) + space.penalty[:, None])
        moving = None if problem.l1 is None else variances > 0  # a frozen support
        precision = SCATTERED * jnp.sqrt(jnp.fmax(inflation.mean(where=moving), 1))
        saturated = precision * saturation.share * jnp.sqrt(weights.sum())
        return cls(
            tiles=replace(tiles, weighted=tiles.weighted.mT),
            hessian=hessian,
            penalty=space.penalty,
            heaviest=weights.max(),
            variances=variances,
            precision=precision,
            floor=saturated + UNDERFLOW * len(weights) * weights.max() * full.farthest,
            farthest=full.farthest,
            curvature_rate=problem.loss.curvature_rate,
        )

    def gradient_change(
        self, step: Float[Array, "size scores folds"], members: Int[Array, "folds width"]
    ) -> tuple[Array, Float[Array, " folds"], Float[Array, " folds"]]:
        """The sum above, with `moved` and `error` as in `Pass`. An overflow has the error `inf`.

        The first term is that of all rows. The remainder is without each fold's `members`.
        """
        linear = (self.hessian @ step.reshape(len(self.hessian), -1)).reshape(step.shape)
        image = linear + self.penalty[:, None, None] * step
        length = jnp.sqrt(jnp.abs(column_sums(step * image)))
        remainder, moved = self._remainder(step.T.astype(np.float32), members)
        moved += self.precision * self.farthest * length  # it was itself found in float32
        growth = jnp.expm1(self.curvature_rate * moved)
        error = self.precision * growth / 2 * length + (1 + growth) * self.floor
        error += self._alike * jnp.sqrt(column_sums(self.variances[..., None] * remainder**2))
        error += self.precision**2 * length  # in float64, for the terms of `linear` that cancel
        finite = jnp.isfinite(error)
        return (
            linear + jnp.where(finite[None, None], remainder, 0),
            jnp.where(finite, moved, 0),
            jnp.where(finite, error, jnp.inf),
        )

    def coordinate_error(
        self, step: Float[Array, "size scores folds"], drift: Float[Array, " folds"]
    ) -> Float[Array, " folds"]:
        """The allowance for any one entry of that sum, over the root of the Hessian's diagonal."""
        linear = (self.hessian @ step.reshape(len(self.hessian), -1)).reshape(step.shape)
        length = jnp.sqrt(jnp.abs(column_sums(step * linear)))
        return (self.precision + self._alike) * jnp.expm1(drift) / 2 * length

    @property
    def _alike(self) -> float:
        return ALIKE * max(self.tiles.design.shape[2], 1024)

    def _remainder(self, step: Array, members: Array) -> tuple[Array, Array]:
        count, _, size = self.tiles.design.shape

        def add(sums: tuple[Array, Array], part: tuple[_Tile, Array]) -> tuple[Any, None]:
            tile, start = part
            held_out = jnp.where(members < start, size, members - start)  # past the end if not here
            remainder, moved = tile.remainder(step, held_out)
            return (sums[0] + remainder, jnp.maximum(sums[1], moved)), None

        zeros = jnp.zeros(step.shape), jnp.zeros(len(members))
        (remainder, moved), _ = jax.lax.scan(add, zeros, (self.tiles, size * jnp.arange(count)))
        return self.heaviest * remainder.T, moved
