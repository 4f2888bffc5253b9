r"""Missing cells, which each fold fills from its own training rows.

The shared design $A$ has them filled from all rows. With the mask $M$ of those cells, and the shift
$s$ of a fold's values in them, the fold's design is

$$A + M \operatorname{diag}(s).$$

So a fold's gradient is that on $A$, plus a correction from the incomplete rows alone.

The same holds after a basis in which each feature is a function of one column. Then $s$ is the
difference between the features of the two fills.

The shift adds a vector to each incomplete row $j$, whose reach $\rho_j$ is at most the sum of the
reaches of its entries. The bound of `bound.py` changes in three places:

- Every reach is multiplied by the largest $1 + \rho_j / r_j$, where $r_j$ is the row's own reach.
- The spread that the added vectors cause in a training row's `eta` is added to the drift.
- They change the Hessian's root by a share of at most
  $\delta = \sqrt{\gamma \sum_j w_j c_j \rho_j^2}$. Here $w_j$ is the row's weight, $c_j$ the trace
  of its curvature, and $\gamma$ the largest eigenvalue of $P^{-1} H$. So the Hessian stays between
  $(1 - \delta)^2$ and $(1 + \delta)^2$ times itself, and the drift gains a term for $2 \delta$.
"""

from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxlin._data.matrix import dot, take_rows
from jaxlin._data.record import Record
from jaxlin._engine.task import Task
from jaxlin._glm.cholesky import identity
from jaxlin._glm.folds.full_fit import FullFit
from jaxlin._glm.folds.rows import Rows
from jaxlin._glm.problem import Problem
from jaxlin._run.program import Program


@dataclass(frozen=True, kw_only=True)
class Shifts(Record):
    """How the filled values of a block's folds differ from those of all rows.

    Attributes:
        filled: The values that all rows give the missing cells, in the units of `X`.
        difference: What each fold adds to those. NaN if it differs in other cells too.
        weight: The training weight of each column's missing cells.
        shift: $s$, in the coordinates of the design.
        held_out: What it adds to the held-out rows of the design.
        stretch: The most that it multiplies any row's reach by.
        share: At least the norm of what it adds to the Hessian's root, relative to that root.
    """

    filled: Float[Array, "features folds"]
    difference: Float[Array, "features folds"]
    weight: Float[Array, "features folds"]
    shift: Float[Array, "size folds"]
    held_out: Float[Array, "width size folds"]
    stretch: Float[Array, " folds"]
    share: Float[Array, " folds"]


@dataclass(frozen=True, kw_only=True)
class MissingCells(Record):
    """What the fit to all rows provides for such folds.

    Attributes:
        cells: $M$, for all rows.
        filled: What fills them in the shared design, in the units of `X`.
        weight: The weight of each column's missing cells.
        numbers: The incomplete rows, and then some complete ones as padding.
        mask: $M$ for those, with a first column for the intercept.
        curvature: Their weights times the traces of their curvatures.
        unit_reach: That of a row which is 1 in one coordinate, and 0 in the others.
    """

    cells: Bool[Array, "rows features"]
    filled: Float[Array, " features"]
    weight: Float[Array, " features"]
    numbers: Int[Array, " incomplete"]
    rows: Rows
    mask: Float[Array, "incomplete size"]
    mask_transposed: Float[Array, "size incomplete"]
    reach: Float[Array, " incomplete"]
    curvature: Float[Array, " incomplete"]
    unit_reach: Float[Array, " size"]

    def shifts(self, task: Task, problem: Problem, members: Int[Array, "folds width"]) -> Shifts:
        assert task.design is not None
        missing, own = take_rows(self.cells, members), jax.vmap(task.design.fill)(members)
        held_out = jnp.where(missing, take_rows(task.data.weights, members)[..., None], 0)
        # The product keeps the NaN of a fold whose complete columns may differ.
        difference = (own - self.filled[None]) * self.cells.any(axis=0)[None]
        shift = difference * problem.space.scale[None]
        shift = jnp.pad(shift.T, ((1, 0), (0, 0)))
        # By the triangle inequality, the reach of what the shift adds to each row.
        added = self.mask @ (jnp.abs(shift) * self.unit_reach[:, None])
        return Shifts(
            filled=jnp.broadcast_to(self.filled[:, None], difference.T.shape),
            difference=difference.T,
            weight=(self.weight[None] - held_out.sum(axis=1)).T,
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


@Program
def describe_missing(task: Task, fit: FullFit) -> MissingCells:
    """For a task whose design has `gaps`. Its data has them filled from all rows."""
    assert task.design is not None and task.design.gaps is not None
    gaps, data = task.design.gaps, task.data
    problem, full, saturation, cells = fit.problem, fit.point, fit.saturation, gaps.cells
    (size, scores), numbers = problem.shape, jnp.argsort(~cells.any(axis=1))[: gaps.n_rows]
    rows = Rows.of(problem, full.eta, saturation).at(numbers)
    mask, curvature = _with_intercept(cells[numbers]), rows.loss.curvature(rows.eta)
    unit_rows = replace(problem, space=replace(problem.space, transposed=identity(size)))
    return MissingCells(
        cells=cells,
        filled=jnp.take_along_axis(data.X, cells.argmax(axis=0)[None], axis=0)[0],
        weight=data.weights @ cells,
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
