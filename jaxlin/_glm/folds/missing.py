r"""Missing cells, which each fold fills with the means of its own training rows.

The shared design $A$ has them filled with the means of all rows. With the mask $M$ of those cells,
and the shift $s$ of a fold's means, the fold's design is

$$A + M \operatorname{diag}(s).$$

So a fold's gradient is that on $A$, plus a correction from the incomplete rows alone.
docs/exactness.md derives what the shift adds to the bound.
"""

from dataclasses import dataclass, replace
from functools import partial

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxlin._data.data import Data
from jaxlin._data.matrix import dot, take_rows
from jaxlin._data.record import Record
from jaxlin._glm.cholesky import identity
from jaxlin._glm.folds.rows import Rows
from jaxlin._glm.folds.saturation import Saturation
from jaxlin._glm.newton import Point
from jaxlin._glm.problem import Problem
from jaxlin._run.program import Program

LEAST_SHARE = 1e-3  # of a column's known weight that a fold must keep, to subtract


@dataclass(frozen=True, kw_only=True)
class Shifts(Record):
    """How the means of a block's folds differ from those of all rows.

    Attributes:
        known: The training weight of each column's known cells; NaN if too little is left.
        shift: $s$, in the coordinates of the design.
        held_out: What it adds to the held-out rows of the design.
        stretch: The most that it multiplies any row's reach by.
        share: At least the norm of what it adds to the Hessian's root, relative to that root.
    """

    known: Float[Array, "features folds"]
    shift: Float[Array, "size folds"]
    held_out: Float[Array, "width size folds"]
    stretch: Float[Array, " folds"]
    share: Float[Array, " folds"]


@dataclass(frozen=True, kw_only=True)
class MissingCells(Record):
    """What the fit to all rows provides for such folds.

    Attributes:
        cells: $M$, for all rows.
        means: What fills them in the shared design, in the units of `X`.
        known: The weight of each column's known cells.
        numbers: The incomplete rows, and then some complete ones as padding.
        mask: $M$ for those, with a first column for the intercept.
        curvature: Their weights times the traces of their curvatures.
        unit_reach: That of a row which is 1 in one coordinate, and 0 in the others.
    """

    cells: Bool[Array, "rows features"]
    means: Float[Array, " features"]
    known: Float[Array, " features"]
    numbers: Int[Array, " incomplete"]
    rows: Rows
    mask: Float[Array, "incomplete size"]
    mask_transposed: Float[Array, "size incomplete"]
    reach: Float[Array, " incomplete"]
    curvature: Float[Array, " incomplete"]
    unit_reach: Float[Array, " size"]

    def shifts(self, data: Data, problem: Problem, members: Int[Array, "folds width"]) -> Shifts:
        """A fold's mean is lower by its held-out deviations, over the weight that is left."""
        missing = take_rows(self.cells, members)
        weights = jnp.where(missing, 0, take_rows(data.weights, members)[..., None])
        known = self.known[None] - weights.sum(axis=1)
        known = jnp.where(known > LEAST_SHARE * self.known[None], known, jnp.nan)
        deviations = jnp.sum(weights * (take_rows(data.X, members) - self.means[None, None]), 1)
        shifted = (self.cells.any(axis=0) & (self.known > 0))[None]
        shift = jnp.where(shifted, -deviations / known, 0) * problem.space.scale[None]
        shift = jnp.pad(shift.T, ((1, 0), (0, 0)))
        # By the triangle inequality, the reach of what the shift adds to each row.
        added = self.mask @ (jnp.abs(shift) * self.unit_reach[:, None])
        return Shifts(
            known=jnp.where(self.known[None] > 0, known, 1).T,
            shift=shift,
            held_out=_with_intercept(missing).transpose(1, 2, 0) * shift[None],
            stretch=1 + jnp.max(jnp.where(added == 0, 0, added / self.reach[:, None]), axis=0),
            share=jnp.sqrt(self.curvature @ added**2),
        )

    def correction(
        self,
        shifts: Shifts,
        w: Float[Array, "size scores folds"],
        step: Float[Array, "size scores folds"],
        weights: Float[Array, "incomplete folds"],
    ) -> tuple[Float[Array, "size scores folds"], Float[Array, " folds"]]:
        """What the shifts add to the gradient at `w`, and at most to a training row's `eta`.

        Args:
            step: From the fit to all rows to `w`.
        """
        rows, shift, weights = self.rows, shifts.shift[:, None], weights[:, None]
        eta, change, added = rows.eta[..., None], dot(rows.design, step), dot(self.mask, shift * w)
        shared = weights * rows.loss.residual(eta, change)
        own = weights * rows.loss.residual(eta, change + added)
        gradient = dot(rows.transposed, own - shared) + shift * dot(self.mask_transposed, own)
        return gradient, jnp.max(jnp.where(weights[:, 0] > 0, rows.loss.spread(added), 0), axis=0)


@partial(Program, n_static=1)
def describe_missing(
    n_incomplete: int,
    cells: Bool[Array, "rows features"],
    data: Data,
    fit: tuple[Problem, Point, Saturation],
) -> MissingCells:
    """At most `n_incomplete` rows have any of these `cells`, which `data` has filled."""
    problem, full, saturation = fit
    (size, scores), numbers = problem.shape, jnp.argsort(~cells.any(axis=1))[:n_incomplete]
    rows = Rows.of(problem, full.eta, saturation).at(numbers)
    mask, curvature = _with_intercept(cells[numbers]), rows.loss.curvature(rows.eta)
    unit_rows = replace(problem, space=replace(problem.space, design=identity(size)))
    return MissingCells(
        cells=cells,
        means=jnp.take_along_axis(data.X, cells.argmax(axis=0)[None], axis=0)[0],
        known=data.weights @ ~cells,
        numbers=numbers,
        rows=rows,
        mask=mask,
        mask_transposed=mask.T,
        reach=full.reach[numbers],
        curvature=problem.weights[numbers] * sum(curvature(k, k) for k in range(scores)),
        unit_reach=unit_rows.reach(full.inverse),
    )


def _with_intercept(cells: Bool[Array, "... features"]) -> Float[Array, "... size"]:
    return jnp.pad(cells.astype(float), [(0, 0)] * (cells.ndim - 1) + [(1, 0)])
