"""Derivatives of a block of single-row folds, around one Hessian."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxlin._data.columns import ColumnUnits, median_of_three
from jaxlin._data.data import Data
from jaxlin._data.record import Record
from jaxlin._engine.folds import without
from jaxlin.linear import Linear
from jaxlin.models.logistic._block_solve import conjugate_gradients
from jaxlin.models.logistic._derivatives import solve_with_own_hessian
from jaxlin.models.logistic._links import link_for
from jaxlin.models.logistic._settings import left_out, row_weights
from jaxlin.models.logistic._shared_steps import Block
from jaxlin.optim._implicit import implicit

if TYPE_CHECKING:
    from jaxlin.models.logistic._model import Logistic

Stacked: TypeAlias = tuple[Float[Array, "folds features scores"], Float[Array, "folds scores"]]


@dataclass(frozen=True)
class BlockFits(Record):
    """What the fits of a block depend on. The rows are dense, and `block` has no span.

    Attributes:
        apart: The folds that are too far from the fit to all rows to use its Hessian.
    """

    model: "Logistic"
    data: Data
    block: Block
    apart: Bool[Array, " folds"]
    tol: Float[Array, ""]

    def differentiable(self, params: Linear) -> Linear:
        """The stacked optima `params`, with implicit derivatives."""
        links = jax.vmap(lambda rows: link_for(without(self.data, rows)))(self.block.members)
        finite = jax.vmap(type(links).from_linear)(links, params)
        return jax.vmap(type(links).to_linear)(links, *implicit(_loss, finite, self, _solve))


def _loss(params: Stacked, fits: BlockFits) -> Float[Array, ""]:
    """The sum of the folds' objectives, with their variances taken by matrix products."""
    model, data, unit = fits.model, fits.data, fits.block.problem.space.scaling.columns.unit
    # This centre lies among the training rows' values, whichever one row is held out.
    kept = jnp.nonzero(data.weights > 0, size=3)[0]
    centre = median_of_three(*jax.lax.stop_gradient(data.X[kept]))
    deviations = (data.X - centre[None]) / unit[None]

    def one(coef: Array, intercept: Array, rows: Array) -> Array:
        fold = without(data, rows)
        constant = (fold.weights > 0).astype(float) @ (deviations != 0).astype(float) == 0
        coef = jnp.where(left_out(model, ColumnUnits(centre, unit, constant))[:, None], 0, coef)
        link, size = link_for(fold), coef**2
        log_proba = link.log_proba(data.X @ coef + model.intercept * intercept[None])
        own = (data.y[:, None] == jnp.arange(len(link.seen))[None]) & link.seen[None]
        if model.standardize:
            shares = fold.weights / fold.weights.sum()
            variance = shares @ deviations**2 - (shares @ deviations) ** 2
            size = (coef * unit[:, None]) ** 2 * variance[:, None]
        fit = row_weights(model, fold) @ jnp.sum(jnp.where(own, log_proba, 0), axis=1)
        return jnp.sum(model.l2 * size.sum(axis=1)) / 2 - fit

    return jax.vmap(one)(*params, fits.block.members).sum()


def _solve(params: Stacked, fits: BlockFits, b: Stacked) -> Stacked:
    """Each fold's inverse Hessian, in the units of `X`."""
    block = fits.block
    space, link = block.problem.space, block.problem.link

    def expand(w: Array) -> Stacked:
        coef, intercept = jax.vmap(space.expand, 2)(link.centred(w))
        return coef, fits.model.intercept * intercept

    optima = jax.vmap(space.restrict, out_axes=2)(*params)
    (pulled,) = jax.linear_transpose(expand, optima)(b)
    curvature = link.curvature(block.problem.logits(optima), block.weights())

    def hessian_times(v: Array) -> Array:
        image = block.problem.pull_back(curvature(block.problem.logits(v)))
        return image + block.penalty() * link.centred(v)

    w, solved = conjugate_gradients(block, hessian_times, pulled, fits.tol, fits.apart)
    if (constant := block.changes.constant) is not None:
        solved &= jnp.all(constant == space.scaling.columns.constant[:, None], axis=0)

    def redo(state: tuple[Stacked, Array]) -> tuple[Stacked, Array]:
        fold = jnp.argmin(state[1])
        own, rhs = jax.tree.map(lambda each: each[fold], (params, b))
        data = without(fits.data, block.members[fold])
        x = solve_with_own_hessian(own, (fits.model, data, None), rhs)
        return jax.tree.map(lambda every, one: every.at[fold].set(one), state, (x, True))

    return jax.lax.while_loop(lambda state: ~state[1].all(), redo, (expand(w), solved))[0]
