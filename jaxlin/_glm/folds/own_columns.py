r"""Shared steps for folds that each have columns of their own, as after a selection.

No Hessian serves all such folds. But their linear predictors stay near those of the fit to all
rows, $\eta_0$. So a fold's preconditioner is its own Hessian $H$ at $\eta_0$, which is inverted
once, where Newton's method would do so at each step. With the curvature $C$ and the residual $r$
there, it starts from one step of reweighted least squares,

$$w = H^{-1} A^\top (C \eta_0 - r).$$

Under a weak penalty a fold ends far from $\eta_0$. The block then starts again, with each fold's
latest linear predictors as its own $\eta_0$.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxlin._data.data import Data
from jaxlin._data.matrix import take_rows
from jaxlin._data.record import Record
from jaxlin._engine.folds import without
from jaxlin._engine.rule import Outcome, Task
from jaxlin._glm.bound import distance_after_step, drift_from_share
from jaxlin._glm.cholesky import least_jitter
from jaxlin._glm.fit import Newton, may_have_unknown_effect
from jaxlin._glm.folds.own_newton import OwnNewton
from jaxlin._glm.folds.shared_steps import Block, Iterate
from jaxlin._glm.loss import Loss
from jaxlin._glm.newton import gradient_noise
from jaxlin._glm.problem import Inverse, Problem, offset_of, pose
from jaxlin._glm.specification import Specification
from jaxlin._run.program import Program

MOST_STARTS = 4


@dataclass(frozen=True, kw_only=True)
class _Fold(Record):
    """One fold at the linear predictors that it starts from. See `Point` for the fields.

    Attributes:
        origin: Those linear predictors.
        doubtful: Whether it lacks a class, or may not determine a held-out row.
    """

    problem: Problem
    origin: Float[Array, "rows scores"]
    inverse: Inverse
    start: Float[Array, "size scores"]
    reach: Float[Array, " rows"]
    farthest: Float[Array, ""]
    noise: Float[Array, ""]
    doubtful: Bool[Array, ""]

    def inspect(self, w: Array, members: Array) -> Iterate:
        problem, loss = self.problem, self.problem.loss
        eta, training = problem.eta(w), problem.weights > 0
        gradient = problem.pull_back(problem.weights[:, None] * loss.residual(eta))
        gradient += problem.space.penalty[:, None] * problem.centred(w)
        step = self.inverse(gradient)
        decrement = jnp.sqrt(jnp.abs(jnp.vdot(gradient, step)))
        drift = loss.curvature_rate * jnp.max(
            jnp.where(training, loss.spread(eta - self.origin), 0)
        )
        drift += drift_from_share(self.inverse.jitter_share) + loss.assumed_drift
        reach = loss.curvature_rate * self.farthest
        return Iterate(
            v=w,
            gradient=gradient,
            step=step,
            eta=take_rows(eta, members) - take_rows(problem.space.design, members) @ step,
            decrement=decrement,
            noise=self.noise,
            drift=drift,
            distance=distance_after_step(decrement, self.noise, drift, reach),
        )


@dataclass(frozen=True)
class _OwnColumnsBlock(Block):
    folds: _Fold

    most_steps: ClassVar[int] = 12  # by then a new Hessian is cheaper

    def start(self) -> tuple[Array, int]:
        return jnp.moveaxis(self.folds.start, 0, -1), self.folds.start.shape[1]

    def inspect(self, v: Array, way: Int[Array, ""]) -> Iterate:
        inspect = jax.vmap(_Fold.inspect, in_axes=(0, -1, 0), out_axes=-1)
        return inspect(self.folds, v, self.members)

    def reach(self) -> tuple[Array, Array]:
        return jax.vmap(take_rows)(self.folds.reach, self.members), self.folds.reach.max(axis=1)

    def rounding(self) -> Float[Array, " folds"]:
        return jnp.zeros(len(self.members))


@dataclass(frozen=True)
class OwnColumns(OwnNewton):
    """Its task has the columns of the fit to all rows, and keeps no params.

    Attributes:
        origin: The linear predictors of that fit.
    """

    loss: Loss
    origin: Float[Array, "rows scores"]
    refuted: Bool[Array, ""] | None

    @classmethod
    def prepare(cls, spec: Specification, task: Task) -> Self:
        return cls(task, spec, *_fit_all_rows(spec, task))

    def block_on(
        self, members: Int[Array, "folds width"], columns: Callable[[Any], Any], maps: Any
    ) -> Outcome:
        """`columns(map)` is a fold's `X`, for its entry of `maps`."""

        def describe(fold: tuple[Array, Any, Array]) -> _Fold:
            rows, own_map, origin = fold
            data = replace(without(self.task.data, rows), X=columns(own_map))
            return self._describe(data, origin, self.task.solver_for(rows).scored)

        @jax.jit  # so that it is traced once, for its shapes and for the loop
        def start_from(origins: Array) -> tuple[Outcome, Array]:
            # In turn, since a batch of factorisations is no quicker.
            folds = jax.lax.map(describe, (members, maps, origins))
            block = _OwnColumnsBlock(members, folds)
            outcome, end = self.step(
                block, self.loss, doubtful=folds.doubtful, refuted=self.refuted
            )
            return outcome, jax.vmap(Problem.eta, (0, -1))(folds.problem, end.v)

        def again(state: tuple[Outcome, Array, Array]) -> tuple[Outcome, Array, Array]:
            outcome, origins = start_from(state[1])
            return outcome, origins, state[2] + 1

        origins = jnp.broadcast_to(self.origin, (len(members), *self.origin.shape))
        blank = jax.tree.map(jnp.ones_like, jax.eval_shape(start_from, origins)[0])  # all pending
        return jax.lax.while_loop(
            lambda state: jnp.any(state[0].pending) & (state[2] < MOST_STARTS),
            again,
            (blank, origins, jnp.array(0)),
        )[0]

    def _describe(self, data: Data, eta: Float[Array, "rows scores"], scored: Array) -> _Fold:
        loss, own = self.loss, pose(self.spec, data)
        problem = replace(own, loss=loss, offset=offset_of(loss, data))  # in the units of `origin`
        inverse = problem.inverse_hessian(eta, least_jitter(math.prod(problem.shape)))
        residual = problem.weights[:, None] * loss.residual(eta)
        linear = eta if problem.offset is None else eta - problem.offset[:, None]
        working = loss.hessian_times(eta, problem.weights)(linear) - residual
        start, reach = problem.centred(inverse(problem.pull_back(working))), problem.reach(inverse)
        unknown = may_have_unknown_effect(self.spec, own, scored)
        return _Fold(
            problem=problem,
            origin=eta,
            inverse=inverse,
            start=start,
            reach=reach,
            farthest=jnp.max(jnp.where(problem.weights > 0, reach, 0)),
            noise=gradient_noise(problem, start, eta, jnp.abs(residual).sum(), inverse, reach),
            doubtful=unknown | jnp.any(own.loss.seen != loss.seen),
        )


@Program
def _fit_all_rows(spec: Specification, task: Task) -> tuple[Loss, Array, Array | None]:
    loss = spec.likelihood.loss(task.data)
    eta = Newton(spec=spec, data=task.data, solver=task.solver).run().eta
    return loss, eta, loss.is_refuted(eta)
