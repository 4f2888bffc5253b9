r"""Minus the log-likelihood of proportional odds, as a loss.

A row's loss is $-\log\sigma(b - \eta) - \log\sigma(\eta - a) + f(b - a)$, with
$f(t) = -\log(1 - e^{-t})$. The first cutpoint is 0, and the intercept stands for it. The *gap* $t$
of each inner level is a further intercept, and $M t$ is the `eta` of an extra row.

The curvature rate of $f$ is $\coth(t/2)$, which has no limit. But if the level has the share $p$ of
the weight, its optimum has $e^t - 1 > 2p$. So below the $t_0$ with $e^{t_0} - 1 = p$, the loss goes
on at the rate $M = \coth(t_0/2) = 1 + 2/p$. That moves no optimum, and leaves no step infeasible.
The $1/M$ add up to under a half, so $b - \eta$ moves by at most 1.5 times the largest change.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.nn import sigmoid
from jaxtyping import Array, Bool, Float, Int

from jaxlin._data.data import Data, class_count, class_totals, mean_weight
from jaxlin._data.matrix import batched_like, dense, take_rows
from jaxlin._glm.coupled.loss import CoupledLoss
from jaxlin._glm.loss import ByScores, Likelihood
from jaxlin._glm.space import Space
from jaxlin._likelihoods.cumulative import OrdinalParams, log_proba


@dataclass(frozen=True)
class ProportionalOdds(Likelihood):
    is_coupled = True

    def n_intercepts(self, data: Data) -> int:
        return class_count(data) - 1

    def loss(self, data: Data) -> "OrdinalLoss":
        totals, levels = class_totals(data), np.arange(class_count(data))
        shares, seen = jax.lax.stop_gradient(totals / totals.sum()), totals > 0
        count = jnp.cumsum(seen)
        has_lower, has_upper = count - seen > 0, count < count[-1]
        floors = jnp.where(has_lower & has_upper, shares, 0)[1:-1]
        return OrdinalLoss(
            jnp.stack([has_lower[data.y], has_upper[data.y]], axis=1).astype(float),
            seen,
            data.weights,
            members=(data.y[None] == levels[:, None]).astype(float),
            below_upper=(data.y[:, None] >= levels[None, 1:-1]).astype(float),
            below_lower=(data.y[:, None] > levels[None, 1:-1]).astype(float),
            totals=totals,
            floors=floors,
            gap_weight=jax.lax.stop_gradient(mean_weight(data.weights)),
        )


@dataclass(frozen=True, kw_only=True)
class OrdinalLoss(CoupledLoss):
    """`targets` marks the rows that have a finite lower cutpoint, and those with an upper one.

    Attributes:
        members: Marks each level's rows.
        below_upper: Marks the gaps that add up to each row's upper cutpoint, and so for the lower.
        floors: Each gap's $p$. It is 0 if the gap is held at 0, as a level without rows has it.
        gap_weight: That of an extra row, which only sets the scale of its residual.
    """

    members: Float[Array, "levels rows"]
    below_upper: Float[Array, "rows gaps"]
    below_lower: Float[Array, "rows gaps"]
    totals: Float[Array, " levels"]
    floors: Float[Array, " gaps"]
    gap_weight: Float[Array, ""]

    @property
    def n_scores(self) -> int:
        return 1

    @property
    def curvature_rate(self) -> float:
        return 1.5

    @property
    def typical_curvature(self) -> float:
        return 0.5

    @property
    def centre(self) -> Float[Array, " intercepts"]:
        """The optimum without any columns."""
        below, above = jnp.cumsum(self.totals)[:-1], jax.lax.cumsum(self.totals, reverse=True)[1:]
        return self._intercepts(jnp.log(below) - jnp.log(above))

    @property
    def extra_weights(self) -> Float[Array, " gaps"]:
        return jnp.full(len(self.floors), self.gap_weight)

    def extended(self, space: Space) -> Space:
        rows, count, free = dense(space.design), len(self.floors), self.floors > 0
        rows = jnp.hstack([rows[:, :1], jnp.zeros((len(rows), count)), rows[:, 1:]])
        gaps = jnp.pad(jnp.diag(self._rates), ((0, 0), (1, rows.shape[1] - 1 - count)))
        design = jax.lax.optimization_barrier(jnp.vstack([rows, gaps]))
        penalty = jnp.concatenate([space.penalty[:1], ~free, space.penalty[1:]])
        wider = replace(space, design=design, transposed=design.T, penalty=penalty)
        return replace(wider, n_intercepts=1 + count)

    def reweighted(self, weights: Float[Array, " rows"]) -> tuple[Self, Bool[Array, ""]]:
        """The floors hold for as long as each level keeps over half of its weight."""
        totals = self.members @ weights
        serves = jnp.all(~self.seen | (2 * totals > self.totals))
        return replace(self, weights=weights, totals=totals), serves

    def predictors(self, products: Array, intercept: Array) -> Array:
        return jnp.vstack([products + intercept[0], (self._rates * intercept[1:])[:, None]])

    def own_offset(self, offset: Float[Array, " rows"]) -> Array:
        return jnp.pad(offset, (0, len(self.floors)))

    def residual(self, eta: Array, change: Array | float = 0.0) -> Array:
        eta = (eta + change)[:, 0]
        over_lower, over_upper = self._from_cutpoints(eta)
        has_lower, has_upper, weights, per_rate, totals = (
            batched_like(each, eta)
            for each in (*self.targets.T, self.weights, self._per_rate, self.totals[1:-1])
        )
        down, up = has_lower * sigmoid(-over_lower), has_upper * sigmoid(over_upper)
        gaps = jnp.tensordot(self.below_lower, weights * down, (0, 0))
        gaps -= jnp.tensordot(self.below_upper, weights * up, (0, 0))
        gaps += totals * self._of_gaps(eta)[0]
        return jnp.concatenate([up - down, gaps * per_rate / self.gap_weight])[:, None]

    def curvature(self, eta: Float[Array, "rows 1"]) -> ByScores:
        each = jnp.pad(jnp.add(*self._curvatures(eta)), (0, len(self.floors)))[:, None]
        return lambda k, j: each[:, k]

    def hessian_root(self, eta: Array, design: Array) -> tuple[Array, Int[Array, " rank"]]:
        """From the Cholesky factor of each row's 2 x 2 Hessian in η - b and η - a."""
        (lower, upper), (a, b) = self._curvatures(eta), self._from_cutpoints(design)
        gap = (self.below_upper - self.below_lower) @ self._of_gaps(eta[:, 0])[1]
        share = jnp.where(gap > 0, gap / (upper + gap), 0)
        first = jnp.sqrt(self.weights * (upper + gap))[:, None] * (b - share[:, None] * a)
        second = jnp.sqrt(self.weights * (lower + share * upper))[:, None] * a
        return jnp.vstack([first, second]), jnp.tile(jnp.arange(len(a)), 2)

    def row_gradients(self, eta: Array, design: Array) -> Float[Array, "rows size"]:
        (over_lower, over_upper), (a, b) = map(self._from_cutpoints, (eta[:, 0], design))
        gap = (self.below_upper - self.below_lower) @ self._of_gaps(eta[:, 0])[0]
        down = self.targets[:, 0] * sigmoid(-over_lower) - gap
        up = self.targets[:, 1] * sigmoid(over_upper) - gap
        return (self.weights * up)[:, None] * b - (self.weights * down)[:, None] * a

    def movable(self, curvature: Float[Array, " 1"]) -> Bool[Array, " 1"]:
        """A single level is certain, and leaves nothing to fit."""
        return jnp.sum(self.seen, keepdims=True) > 1

    def centred(self, w: Array) -> Array:
        return jnp.where(jnp.sum(self.seen) > 1, w, 0)

    def held_out(self, eta: Float[Array, "rows 1"], members: Int[Array, " width"]) -> Array:
        own, scaled = jnp.split(eta[:, 0], [len(self.weights)])
        gaps = scaled * self._per_rate
        return log_proba(self._cutpoints(0.0, gaps), take_rows(own, members), gaps)

    def to_linear(self, coef: Float[Array, "features 1"], intercept: Array) -> Any:
        cutpoints = self._cutpoints(intercept[0], intercept[1:])
        return OrdinalParams(coef=coef[:, 0], cutpoints=cutpoints)

    def from_linear(self, linear: Any) -> tuple[Float[Array, "features 1"], Array]:
        return linear.coef[:, None], self._intercepts(jnp.asarray(linear.cutpoints, float))

    @property
    def _per_rate(self) -> Float[Array, " gaps"]:
        return self.floors / (self.floors + 2)

    @property
    def _rates(self) -> Float[Array, " gaps"]:
        return jnp.where(self.floors > 0, 1 / self._per_rate, 0)

    def _from_cutpoints(self, eta: Float[Array, "rows ..."]) -> tuple[Array, Array]:
        """η - a and η - b. They are linear, so this takes the design's columns too."""
        own, scaled = jnp.split(eta, [len(self.weights)])
        gaps = batched_like(self._per_rate, scaled) * scaled
        lower, upper = (jnp.tensordot(m, gaps, 1) for m in (self.below_lower, self.below_upper))
        return own - lower, own - upper

    def _curvatures(self, eta: Float[Array, "rows 1"]) -> tuple[Array, Array]:
        small = jnp.exp(-jnp.abs(jnp.stack(self._from_cutpoints(eta[:, 0]))))
        lower, upper = self.targets.T * small / (1 + small) ** 2
        return lower, upper

    def _of_gaps(self, eta: Float[Array, "rows ..."]) -> tuple[Array, Array]:
        """The first two derivatives of $f$."""
        scaled = eta[len(self.weights) :]
        free, floors = (batched_like(each, scaled) for each in (self.floors > 0, self.floors))
        floors = jnp.where(free, floors, 1)
        t, t0, rate = scaled * floors / (floors + 2), jnp.log1p(floors), 1 + 2 / floors
        odds = jnp.exp(-jnp.maximum(t, t0)) / -jnp.expm1(-jnp.maximum(t, t0))
        curvature, beyond = odds * (1 + odds), jnp.expm1(rate * jnp.maximum(t0 - t, 0))
        slope = -odds - curvature * beyond / rate
        return jnp.where(free, slope, 0), jnp.where(free, curvature * (1 + beyond), 0)

    def _cutpoints(self, intercept: Any, gaps: Float[Array, " gaps"]) -> Array:
        finite = jnp.cumsum(jnp.append(0, jnp.where(self.floors > 0, gaps, 0))) - intercept
        count = jnp.cumsum(self.seen)
        return jnp.select([count[:-1] == 0, count[:-1] == count[-1]], [-jnp.inf, jnp.inf], finite)

    def _intercepts(self, cutpoints: Float[Array, " cutpoints"]) -> Array:
        finite = jnp.where(jnp.isinf(cutpoints), 0, cutpoints)
        gaps = jnp.where(self.floors > 0, jnp.diff(finite), 0)
        return jnp.append(-jnp.take(finite, jnp.argmax(self.seen), mode="clip"), gaps)
