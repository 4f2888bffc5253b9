r"""Wald's covariance and the jackknife's, for a coupled loss.

A *unit* is a group, or a row if there are no groups. To first order, deleting one moves the fit by
$H^{-1}$ times its part of the gradient. That is near enough for a small unit, so only the leading
ones are refitted. Their effective number is as in `_glm/deletions.py`.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxlin._data.data import Data
from jaxlin._data.matrix import dense
from jaxlin._data.record import Record, static
from jaxlin._engine.covariance import CentredCovariance
from jaxlin._engine.jackknife import Jackknife
from jaxlin._glm.cholesky import least_jitter
from jaxlin._glm.coupled.loss import CoupledLoss
from jaxlin._glm.fit import Method, Newton, Start
from jaxlin._glm.problem import Problem
from jaxlin._glm.specification import Specification
from jaxlin._run.blockwise import map_each
from jaxlin.models._information import pose_at
from jaxlin.optim._solver import read_solver

REFITS, REFIT_WORK = (8, 256), 2**31  # the range of their number, and products in their Hessians
# If a refit fails, the coefficients at fault are those of which its unit has this share of the
# information, or that it moves by this many standard errors.
MOSTLY, FAR = 0.3, 5


@dataclass(frozen=True)
class Posed(Record):
    """A fit in the solver's terms.

    The *centred* coordinates are a 0 for the intercept, the scaled coefficients, and then the
    cutpoints of the shifted columns.
    """

    spec: Specification
    data: Data
    params: Any
    problem: Problem
    eta: Float[Array, "rows 1"]
    inverse: Float[Array, "size size"]
    n_cutpoints: int = static()

    @classmethod
    def at(cls, spec: Specification, params: Any, data: Data, n_cutpoints: int) -> Self:
        problem, eta = pose_at(spec, params, data)
        inverse = problem.inverse_hessian(eta, least_jitter(problem.shape[0])).matrix
        return cls(spec, data, params, problem, eta, inverse, n_cutpoints)

    def wald(self) -> tuple[Float[Array, " shown"], CentredCovariance]:
        return self._described(self._centred(self._centred(self.inverse).T))

    def jackknife(self, doubt: Int[Array, ""]) -> Jackknife:
        data, loss, design = self.data, self.problem.loss, dense(self.problem.space.design)
        assert isinstance(loss, CoupledLoss)
        n_rows, n_units = len(data.weights), data.n_groups or len(data.weights)
        units = jnp.arange(n_rows) if data.groups is None else data.groups
        responses = self._centred(design @ self.inverse)
        steps = jax.ops.segment_sum(loss.row_gradients(self.eta, responses), units, n_units)
        root, owners = loss.hessian_root(self.eta, self._in_units(responses))
        parts = jax.ops.segment_sum(root**2, units[owners], n_units)
        variances, squares = parts.sum(axis=0, keepdims=True), self._in_units(steps) ** 2
        shares = jnp.nan_to_num(parts / variances)
        lead = jnp.maximum(shares, jnp.nan_to_num(squares / squares.sum(axis=0, keepdims=True)))
        most = min(max(REFIT_WORK // (n_rows * len(self.inverse) ** 2), REFITS[0]), REFITS[1])
        leading = jax.lax.top_k(lead.max(axis=1), min(most, n_units))[1]
        exact, failed = map_each(lambda unit: self._without(units == unit), leading)
        infinite = ~jnp.isfinite(exact)
        exact = jnp.where(infinite, 0, exact)
        at_fault = (shares[leading] > MOSTLY) | (self._in_units(exact) ** 2 > FAR**2 * variances)
        at_fault |= ~at_fault.any(axis=1, keepdims=True)
        lost = jnp.any(infinite | failed[:, None] & at_fault, axis=0)
        steps = steps.at[leading].set(exact)
        count = jnp.sum(jax.ops.segment_sum(data.weights, units, n_units) > 0, dtype=float)
        errors, covariance = self._described((1 - 1 / count) * steps.T @ steps)
        effective = jnp.where(lost, 0, 1 / jnp.sum(shares**2, axis=0))
        return Jackknife(
            doubt=doubt, count=count, errors=errors, effective=effective, covariance=covariance
        )

    def _without(self, deleted: Bool[Array, " rows"]) -> tuple[Array, Bool[Array, ""]]:
        """The change in the centred coordinates, and whether the refit has failed."""
        data, space, old = self.data, self.problem.space, self.params
        found = Newton(
            spec=self.spec,
            data=replace(data, weights=jnp.where(deleted, 0, data.weights)),
            solver=replace(read_solver(), scored=deleted & (data.weights > 0)),
            is_fold=True,
            start=Start(coef=self.problem.loss.from_linear(old), eta=None, found=jnp.array(True)),
            method=Method(),
        ).run()
        coef = found.params.coef - old.coef
        # An ordinal fit's intercepts are its cutpoints, negated.
        cutpoints = jnp.ravel(old.intercept - found.params.intercept)[: self.n_cutpoints]
        scaled = jnp.where(space.scale > 0, coef / space.scale, 0)
        change = jnp.concatenate([jnp.zeros(1), scaled, cutpoints - space.scaling.shift @ coef])
        return change, found.status != 0

    def _centred(self, w: Float[Array, "many size"]) -> Float[Array, "many shown"]:
        first, gaps, scaled = jnp.split(w, [1, self.problem.space.n_intercepts], axis=1)
        cutpoints = jnp.cumsum(jnp.hstack([-first, gaps]), axis=1)[:, : self.n_cutpoints]
        return jnp.hstack([0 * first, scaled, cutpoints])

    def _in_units(self, centred: Float[Array, "many shown"]) -> Float[Array, "many shown"]:
        space = self.problem.space
        first, scaled, cutpoints = jnp.split(centred, [1, 1 + len(space.scale)], axis=1)
        coef = scaled * space.scale[None]
        return jnp.hstack([first, coef, cutpoints + (coef @ space.scaling.shift)[:, None]])

    def _described(self, matrix: Float[Array, "shown shown"]) -> tuple[Array, CentredCovariance]:
        """The standard errors in the units of `X`, and the covariance as a `Fit` keeps it."""
        space, count = self.problem.space, self.n_cutpoints
        scale = jnp.concatenate([jnp.zeros(1), space.scale, jnp.ones(count)])
        errors = jnp.sqrt(jnp.diag(self._in_units(self._in_units(matrix).T)))
        shift = jnp.pad(space.scaling.shift, (1, count))
        covariance = CentredCovariance(
            matrix=matrix[None, :, None], scale=scale, shift=shift, n_cutpoints=count
        )
        return jnp.where(scale > 0, errors, jnp.nan).at[0].set(1), covariance
