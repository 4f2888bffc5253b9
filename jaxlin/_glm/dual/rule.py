"""The shared steps for wide sparse rows, at one product with the hat matrix each."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxlin._data.data import Data, labelled
from jaxlin._data.matrix import dot
from jaxlin._data.memory import scaled
from jaxlin._data.precision import epsilon
from jaxlin._data.record import Record
from jaxlin._engine.folds import without
from jaxlin._engine.refits import BLOCK_NUMBERS
from jaxlin._engine.rule import Outcome, Task
from jaxlin._glm.bound import distance_after_step, drift_from_share, row_bounds
from jaxlin._glm.dual.fit import Dual, fit_dual
from jaxlin._glm.folds.changes import LEAST_SHARE
from jaxlin._glm.folds.own_newton import OwnNewton, without_derivatives
from jaxlin._glm.folds.shared_steps import bfgs_correction, fold_sums, until_settled
from jaxlin._glm.specification import Specification
from jaxlin._run.program import Program
from jaxlin.optim._solver import Solver

MAX_SHARED_STEPS = 100  # by then a fold's own Newton steps are cheaper


@dataclass(frozen=True)
class _Iterate(Record):
    """As `Iterate`. `v` and `step` are changes: of `alpha`, `eta` and the intercept."""

    v: tuple[Array, Array, Array]
    gradient: Float[Array, "rows 1 folds"]
    step: tuple[Array, Array, Array]
    distance: Float[Array, " folds"]
    settled: Bool[Array, " folds"]


@dataclass(frozen=True)
class DualRule(OwnNewton):
    dual: Dual
    influence: Float[Array, " rows"]

    @classmethod
    def prepare(cls, spec: Specification, task: Task) -> "DualRule":
        return cls(task, spec, *_fit_all_rows(*without_derivatives(spec, task)))

    def sizes(self) -> tuple[int, int]:
        d = self.task.data.X.shape[1]
        most = max(1, scaled(BLOCK_NUMBERS) // d) if self._needs_params else scaled(512)
        return min(scaled(64), most), most

    def effort(self) -> Float[Array, " rows"]:
        return self.influence

    def block(self, members: Int[Array, "folds 1"]) -> Outcome:
        dual, (_, data, solver) = self.dual, without_derivatives(self.spec, self.task)
        padding = members[:, 0] == len(data.weights)
        rows = jnp.where(padding, jnp.argmin(self.influence), members[:, 0])
        block = _Block.of(dual, data.weights, rows)
        reach = block.reach_growth * jnp.sqrt(dual.hat[rows, rows])
        rounding = block.rounding()
        # Kept parameters may be used on any row.
        farthest = (
            block.reach_growth * jnp.sqrt(jnp.diag(dual.hat).max())
            if self.task.keep_params
            else reach
        )
        allowed = jnp.minimum(0.999 * (solver.tol - rounding) / farthest, 1)
        end = block.run(allowed, jnp.minimum(MAX_SHARED_STEPS, solver.max_steps))
        alpha, eta, intercept = jax.tree.map(lambda v, step: (v - step)[:, 0], end.v, end.step)
        params = None
        if self._needs_params:
            coef, intercept = dual.expand(dual.alpha + alpha, dual.intercept + intercept[0])
            params = jax.vmap(dual.loss.to_linear, -1)(coef[:, None], intercept[None])
        own = dual.eta[rows] + eta[rows, jnp.arange(len(rows))][:, None]
        emptied = data.weights[rows] > (1 - LEAST_SHARE) * dual.totals[labelled(data).y[rows]]
        return Outcome(
            values=dual.loss.outputs(own)[:, None],
            error_bound=row_bounds(reach, end.distance, rounding)[:, None],
            status=jnp.zeros(len(rows), np.int32),
            params=params,
            pending=~(end.distance <= allowed) | ~dual.found | emptied,
        )

    def single(self, members: Int[Array, " 1"]) -> Outcome:
        """First around a hat matrix of its own, which costs a fraction of Newton's method."""
        own = self.prepare(self.spec, replace(self.task, data=without(self.task.data, members)))
        outcome = jax.tree.map(lambda each: each[0], own.block(members[None]))
        by_newton = partial(super().single, members)
        return jax.lax.cond(outcome.pending, by_newton, lambda: replace(outcome, pending=None))

    def _full_fit(self) -> tuple[Array, Array, Array]:
        return *self.dual.expand(self.dual.alpha, self.dual.intercept[None]), self.dual.found


@dataclass(frozen=True)
class _Block(Record):
    """A block of folds, each of which holds out one of `rows`.

    Attributes:
        columns: Those of `hat` for the held-out rows.
        reach_growth: The most that a row's reach grows from the full fit's norm to the fold's.
        noise: An allowance for rounding in `eta`, for a row of length 1.
    """

    dual: Dual
    weights: Float[Array, " rows"]
    rows: Int[Array, " folds"]
    columns: Float[Array, "rows 1 folds"]
    reach_growth: Float[Array, " folds"]
    noise: Float[Array, " folds"]

    @classmethod
    def of(cls, dual: Dual, weights: Array, rows: Array) -> "_Block":
        gain = 1 / (1 - dual.curvature[rows, 0] * dual.hat[rows, rows])
        sizes = dual.lengths * jnp.abs(dual.alpha[:, 0])
        noise = 2 * epsilon() * (jnp.linalg.norm(sizes) + gain * sizes[rows])
        return cls(dual, weights, rows, dual.hat[rows].T[:, None], jnp.sqrt(gain), noise)

    def rounding(self) -> Float[Array, " folds"]:
        """Rounding in the held-out `eta`: their own, and what the fit passes on from others."""
        dual, own = self.dual, jnp.arange(len(self.weights))[:, None] == self.rows[None]
        passed = jnp.where(own, 0, self.columns[:, 0] * dual.curvature * dual.lengths[:, None])
        others = self.reach_growth**2 * jnp.linalg.norm(passed, axis=0)
        return self.noise * (dual.lengths[self.rows] + others)

    def run(self, allowed: Float[Array, " folds"], most_steps: Array) -> _Iterate:
        def advance(old: _Iterate, v: Any, first: Array) -> tuple[_Iterate, Any]:
            new = self._inspect(v, allowed, first)
            s, Hy = jax.tree.map(jnp.subtract, (v, new.step), (old.v, old.step))
            # A gradient's product with a step is that of `g` with the change in `eta`.
            a, b = bfgs_correction(
                s[1], new.gradient - old.gradient, Hy[1], new.gradient, new.step[1]
            )

            def advanced(v: Array, step: Array, s: Array, Hy: Array) -> Array:
                return v - jnp.where(new.settled[None, None], 0, step + a * s + b * Hy)

            return new, jax.tree.map(advanced, v, new.step, s, Hy)

        zeros = jnp.zeros_like(self.columns)
        start = zeros, zeros, zeros[:1]
        blank = _Iterate(start, zeros, start, zeros[0, 0], zeros[0, 0] > 0)
        return until_settled(advance, blank, most_steps)

    def _inspect(self, v: tuple[Array, Array, Array], allowed: Array, at_start: Array) -> _Iterate:
        dual, rows, folds, (alpha, change, _) = self.dual, self.rows, jnp.arange(len(self.rows)), v
        own = jnp.arange(len(self.weights))[:, None, None] == rows[None, None]
        weights = jnp.where(own, 0, self.weights[:, None, None])
        residual, eta = (
            dual.loss.residual(dual.eta[..., None], change),
            dual.eta[..., None] + change,
        )
        g = weights * residual + dual.alpha[..., None] + alpha

        def from_columns(_: Array) -> Array:
            residual = self.weights[:, None] * dual.loss.residual(dual.eta)
            shared = dot(dual.hat, residual + dual.alpha)
            return shared[..., None] - self.columns * residual[rows].T[None]

        image = jax.lax.cond(at_start, from_columns, lambda g: dot(dual.hat, g), g)
        # Sherman and Morrison's formula takes the held-out row out of the Hessian.
        recoil = (self.reach_growth**2 * dual.curvature[rows, 0] * image[rows, 0, folds])[
            None, None
        ]
        pushed, move = g + jnp.where(own, recoil, 0), image + self.columns * recoil
        step = pushed - dual.curvature[..., None] * move, move, dot(dual.lever.T, pushed)
        decrement = jnp.sqrt(jnp.abs(fold_sums(g * move)))
        rate = dual.loss.curvature_rate
        drift = rate * jnp.max(jnp.where(weights > 0, jnp.abs(change), 0), axis=(0, 1))
        drift += drift_from_share(dual.jitter_share * self.reach_growth**2)
        farthest = jnp.sqrt(jnp.max(jnp.where(self.weights > 0, jnp.diag(dual.hat), 0)))
        noise = self._gradient_noise(
            v, dual.loss.hessian_times(eta, weights[:, 0])(jnp.ones_like(eta))
        )
        distance = distance_after_step(decrement, noise, drift, rate * self.reach_growth * farthest)
        hopeless = ~(jnp.exp(drift) * noise <= allowed) | ~dual.found
        return _Iterate(v, g, step, distance, (distance <= allowed) | hopeless)

    def _gradient_noise(self, v: tuple[Array, Array, Array], curvature: Array) -> Array:
        """An allowance for rounding in the gradient, in the norm of the fold's preconditioner.

        `eta` comes from `hat`, and not from `alpha`. Its rounding would drop out of the
        gradient if the fold's `curvature` were that of all rows.
        """
        dual, (alpha, change, _) = self.dual, v
        shared, lengths = dual.curvature[..., None], dual.lengths[:, None, None]
        pushed = jnp.sqrt(fold_sums((lengths * (alpha + shared * change)) ** 2))
        rounding = lengths * (self.noise + 2 * epsilon() * pushed)[None, None]
        errors = jnp.abs(curvature - shared) * rounding + epsilon() * jnp.abs(dual.alpha[..., None])
        return self.reach_growth * jnp.sqrt(
            fold_sums(jnp.diag(dual.hat)[:, None, None] * errors**2)
        )


@Program
def _fit_all_rows(spec: Specification, data: Data, solver: Solver) -> tuple[Dual, Array]:
    """Also each row's influence: roughly how far holding it out moves its own `eta`."""
    dual = fit_dual(spec, data, solver)
    return dual, jnp.abs(dual.alpha[:, 0]) * jnp.diag(dual.hat)
