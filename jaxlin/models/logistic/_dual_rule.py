"""The shared steps for wide sparse rows, at one product with the hat matrix each."""

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxlin._data.matrix import dot
from jaxlin._data.memory import scaled
from jaxlin._data.precision import epsilon
from jaxlin._data.record import Record
from jaxlin._data.sparse import Sparse
from jaxlin._engine.folds import without
from jaxlin._engine.refits import BLOCK_NUMBERS
from jaxlin._engine.rule import Outcome, Task
from jaxlin._run.program import Program
from jaxlin.models.logistic._bound import distance_after_step, drift_from_slack, row_bounds
from jaxlin.models.logistic._changes import LEAST_SHARE
from jaxlin.models.logistic._dual import Dual, fit_dual
from jaxlin.models.logistic._own_newton import OwnNewton, fixed
from jaxlin.models.logistic._shared_steps import secant, totals, until_settled

if TYPE_CHECKING:
    from jaxlin.models.logistic._model import Logistic

MAX_SHARED_STEPS = 100  # by then a fold's own Newton steps are cheaper


def suits_dual(model: "Logistic", task: Task) -> bool:
    """Whether all folds have the same penalty and weights, in the span of sparse rows."""
    X, alike = task.data.X, not (model.standardize or model.balanced or np.ndim(model.l2))
    wide = isinstance(X, Sparse) and X.shape[1] > X.shape[0]
    return wide and alike and task.data.n_classes == 2 and task.width == 1


@dataclass(frozen=True)
class _Iterate(Record):
    """As `Iterate`. `v` and `step` are changes: of `alpha`, the logits and the intercept."""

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
    def prepare(cls, task: Task) -> "DualRule":
        return cls(task, *_fit_all_rows(task))

    def sizes(self) -> tuple[int, int]:
        d = self.task.data.X.shape[1]
        most = max(1, scaled(BLOCK_NUMBERS) // d) if self._needs_params else scaled(512)
        return min(scaled(64), most), most

    def effort(self) -> Float[Array, " rows"]:
        return self.influence

    def block(self, members: Int[Array, "folds 1"]) -> Outcome:
        dual, (_, data, solver) = self.dual, fixed(self.task)
        padding = members[:, 0] == len(data.weights)
        rows = jnp.where(padding, jnp.argmin(self.influence), members[:, 0])
        block = _Block.of(dual, data.weights, rows)
        reach = block.stretch * jnp.sqrt(dual.hat[rows, rows])
        blur = block.blur()
        # Kept parameters may be used on any row.
        farthest = (
            block.stretch * jnp.sqrt(jnp.diag(dual.hat).max()) if self.task.keep_params else reach
        )
        allowed = jnp.minimum(0.999 * (solver.tol - blur) / farthest, 1)
        end = block.run(allowed, jnp.minimum(MAX_SHARED_STEPS, solver.max_steps))
        alpha, logits, intercept = jax.tree.map(lambda v, step: (v - step)[:, 0], end.v, end.step)
        params = None
        if self._needs_params:
            coef, intercept = dual.expand(dual.alpha + alpha, dual.intercept + intercept[0])
            params = jax.vmap(dual.link.to_linear, -1)(coef[:, None], intercept[None])
        own = dual.logits[rows] + logits[rows, jnp.arange(len(rows))][:, None]
        emptied = data.weights[rows] > (1 - LEAST_SHARE) * dual.totals[data.y[rows]]
        return Outcome(
            values=dual.link.log_proba(own)[:, None],
            error_bound=row_bounds(reach, end.distance, blur)[:, None],
            status=jnp.zeros(len(rows), np.int32),
            params=params,
            pending=~(end.distance <= allowed) | ~dual.found | emptied,
        )

    def single(self, members: Int[Array, " 1"]) -> Outcome:
        """First around a hat matrix of its own, which costs a fraction of Newton's method."""
        own = self.prepare(replace(self.task, data=without(self.task.data, members)))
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
        stretch: As in `Block`.
        noise: An allowance for rounding in a logit, for a row of length 1.
    """

    dual: Dual
    weights: Float[Array, " rows"]
    rows: Int[Array, " folds"]
    columns: Float[Array, "rows 1 folds"]
    stretch: Float[Array, " folds"]
    noise: Float[Array, " folds"]

    @classmethod
    def of(cls, dual: Dual, weights: Array, rows: Array) -> "_Block":
        gain = 1 / (1 - dual.curvature[rows, 0] * dual.hat[rows, rows])
        sizes = dual.lengths * jnp.abs(dual.alpha[:, 0])
        noise = 2 * epsilon() * (jnp.linalg.norm(sizes) + gain * sizes[rows])
        return cls(dual, weights, rows, dual.hat[rows].T[:, None], jnp.sqrt(gain), noise)

    def blur(self) -> Float[Array, " folds"]:
        """Rounding in the held-out logits: their own, and what the fit passes on from others."""
        dual, own = self.dual, jnp.arange(len(self.weights))[:, None] == self.rows[None]
        passed = jnp.where(own, 0, self.columns[:, 0] * dual.curvature * dual.lengths[:, None])
        others = self.stretch**2 * jnp.linalg.norm(passed, axis=0)
        return self.noise * (dual.lengths[self.rows] + others)

    def run(self, allowed: Float[Array, " folds"], most_steps: Array) -> _Iterate:
        def advance(old: _Iterate, v: Any, first: Array) -> tuple[_Iterate, Any]:
            new = self._inspect(v, allowed, first)
            moved, swerve = jax.tree.map(jnp.subtract, (v, new.step), (old.v, old.step))
            # A gradient's product with a step is that of `g` with the change in the logits.
            a, b = secant(
                moved[1], new.gradient - old.gradient, swerve[1], new.gradient, new.step[1]
            )

            def advanced(v: Array, step: Array, moved: Array, swerve: Array) -> Array:
                return v - jnp.where(new.settled[None, None], 0, step + a * moved + b * swerve)

            return new, jax.tree.map(advanced, v, new.step, moved, swerve)

        zeros = jnp.zeros_like(self.columns)
        start = zeros, zeros, zeros[:1]
        blank = _Iterate(start, zeros, start, zeros[0, 0], zeros[0, 0] > 0)
        return until_settled(advance, blank, most_steps)

    def _inspect(self, v: tuple[Array, Array, Array], allowed: Array, at_start: Array) -> _Iterate:
        dual, rows, folds, (alpha, change, _) = self.dual, self.rows, jnp.arange(len(self.rows)), v
        own = jnp.arange(len(self.weights))[:, None, None] == rows[None, None]
        weights = jnp.where(own, 0, self.weights[:, None, None])
        residual = dual.link.residual(dual.logits[..., None], change)
        g = weights * residual + dual.alpha[..., None] + alpha

        def from_columns(_: Array) -> Array:
            residual = self.weights[:, None] * dual.link.residual(dual.logits)
            shared = dot(dual.hat, residual + dual.alpha)
            return shared[..., None] - self.columns * residual[rows].T[None]

        image = jax.lax.cond(at_start, from_columns, lambda g: dot(dual.hat, g), g)
        # Sherman and Morrison's formula takes the held-out row out of the Hessian.
        recoil = (self.stretch**2 * dual.curvature[rows, 0] * image[rows, 0, folds])[None, None]
        pushed, logits = g + jnp.where(own, recoil, 0), image + self.columns * recoil
        step = pushed - dual.curvature[..., None] * logits, logits, dot(dual.lever.T, pushed)
        decrement = jnp.sqrt(jnp.abs(totals(g * logits)))
        drift = jnp.max(jnp.where(weights > 0, jnp.abs(change), 0), axis=(0, 1))
        drift += drift_from_slack(dual.slack * self.stretch**2)
        farthest = jnp.sqrt(jnp.max(jnp.where(self.weights > 0, jnp.diag(dual.hat), 0)))
        noise = self._gradient_noise(v, weights * jnp.abs(residual) * (1 - jnp.abs(residual)))
        distance = distance_after_step(decrement, noise, drift, self.stretch * farthest)
        hopeless = ~(jnp.exp(drift) * noise <= allowed) | ~dual.found
        return _Iterate(v, g, step, distance, (distance <= allowed) | hopeless)

    def _gradient_noise(self, v: tuple[Array, Array, Array], curvature: Array) -> Array:
        """An allowance for rounding in the gradient, in the norm of the fold's preconditioner.

        The logits come from `hat`, and not from `alpha`. Their rounding would drop out of the
        gradient if the fold's `curvature` were that of all rows.
        """
        dual, (alpha, change, _) = self.dual, v
        shared, lengths = dual.curvature[..., None], dual.lengths[:, None, None]
        pushed = jnp.sqrt(totals((lengths * (alpha + shared * change)) ** 2))
        blur = lengths * (self.noise + 2 * epsilon() * pushed)[None, None]
        errors = jnp.abs(curvature - shared) * blur + epsilon() * jnp.abs(dual.alpha[..., None])
        return self.stretch * jnp.sqrt(totals(jnp.diag(dual.hat)[:, None, None] * errors**2))


@Program
def _fit_all_rows(task: Task) -> tuple[Dual, Array]:
    """Also each row's influence: roughly how far holding it out moves its own logit."""
    dual = fit_dual(*fixed(task))
    return dual, jnp.abs(dual.alpha[:, 0]) * jnp.diag(dual.hat)
