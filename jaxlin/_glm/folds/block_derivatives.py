"""Derivatives of a block of single-row folds, around one Hessian."""

from dataclasses import dataclass
from typing import TypeAlias

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxlin._data.columns import ColumnUnits, median_of_three
from jaxlin._data.data import Data
from jaxlin._data.record import Record
from jaxlin._engine.folds import without
from jaxlin._glm.derivatives import data_term, solve_with_own_hessian
from jaxlin._glm.folds.primal_block import PrimalBlock
from jaxlin._glm.specification import Specification
from jaxlin.linear import Linear
from jaxlin.optim._implicit import implicit
from jaxlin.optim._linear_solve import conjugate_gradients

Stacked: TypeAlias = tuple[Float[Array, "folds features scores"], Float[Array, "folds scores"]]


@dataclass(frozen=True)
class BlockFits(Record):
    """What the fits of a block depend on. The rows are dense, and `block` has no span.

    Attributes:
        apart: The folds that are too far from the fit to all rows to use its Hessian.
    """

    spec: Specification
    data: Data
    block: PrimalBlock
    apart: Bool[Array, " folds"]
    tol: Float[Array, ""]

    def differentiable(self, params: Linear) -> Linear:
        """The stacked optima `params`, with implicit derivatives."""
        losses = jax.vmap(lambda rows: self.spec.likelihood.loss(without(self.data, rows)))(
            self.block.members
        )
        finite = jax.vmap(type(losses).from_linear)(losses, params)
        return jax.vmap(type(losses).to_linear)(
            losses, *implicit(_objectives, finite, self, _solve)
        )


def _objectives(params: Stacked, fits: BlockFits) -> Float[Array, ""]:
    """The sum of the folds' objectives, with their variances taken by matrix products."""
    spec, data, unit = fits.spec, fits.data, fits.block.problem.space.scaling.columns.unit
    # This centre lies among the training rows' values, whichever one row is held out.
    kept = jnp.nonzero(data.weights > 0, size=3)[0]
    centre = median_of_three(*jax.lax.stop_gradient(data.X[kept]))
    deviations = (data.X - centre[None]) / unit[None]

    def one(coef: Array, intercept: Array, rows: Array) -> Array:
        fold = without(data, rows)
        constant = (fold.weights > 0).astype(float) @ (deviations != 0).astype(float) == 0
        coef = jnp.where(spec.left_out(ColumnUnits(centre, unit, constant))[:, None], 0, coef)
        variance = None
        if spec.penalty.standardize:
            shares = fold.weights / fold.weights.sum()
            variance = shares @ deviations**2 - (shares @ deviations) ** 2
        return data_term(spec, fold, coef, intercept) + spec.penalty.value(coef.T, unit, variance)

    return jax.vmap(one)(*params, fits.block.members).sum()


def _solve(params: Stacked, fits: BlockFits, b: Stacked) -> Stacked:
    """Each fold's inverse Hessian, in the units of `X`."""
    block = fits.block
    space, loss = block.problem.space, block.problem.loss

    def expand(w: Array) -> Stacked:
        coef, intercept = jax.vmap(space.expand, 2)(loss.centred(w))
        return coef, fits.spec.intercept * intercept

    optima = jax.vmap(space.restrict, out_axes=2)(*params)
    (pulled,) = jax.linear_transpose(expand, optima)(b)
    curvature = loss.hessian_times(block.problem.eta(optima), block.weights())

    def hessian_times(v: Array) -> Array:
        image = block.problem.pull_back(curvature(block.problem.change(v)))
        return image + block.penalty() * loss.centred(v)

    w, left = conjugate_gradients(
        hessian_times, block.precondition, pulled, rtol=fits.tol / 10, skipped=fits.apart
    )
    solved = left == 0
    if (constant := block.changes.constant) is not None:
        solved &= ~jnp.any(constant & ~space.scaling.columns.constant[:, None], axis=0)

    def redo(state: tuple[Stacked, Array]) -> tuple[Stacked, Array]:
        fold = jnp.argmin(state[1])
        own, rhs = jax.tree.map(lambda each: each[fold], (params, b))
        data = without(fits.data, block.members[fold])
        x = solve_with_own_hessian(own, (fits.spec, data, None), rhs)
        return jax.tree.map(lambda every, one: every.at[fold].set(one), state, (x, True))

    return jax.lax.while_loop(lambda state: ~state[1].all(), redo, (expand(w), solved))[0]
