r"""Minus Cox's log partial likelihood, as a loss.

Each term is a log-sum-exp, so a change in $\eta$ multiplies the curvature by at most $e$ to the
power of its range. That is at most twice its largest size: $M = 2$.

No shift of $\eta$ changes the loss, so the columns are centred, and the intercept is held at 0. The
one extra row is the origin, $x = 0$, and a row's output is its $\eta$ less the origin's.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxlin._data.data import Data
from jaxlin._data.matrix import batched_like, dense, take_rows
from jaxlin._data.precision import epsilon
from jaxlin._data.summation import running_sums
from jaxlin._engine.forecast import Forecast
from jaxlin._engine.hazards import FollowUp
from jaxlin._glm.coupled.loss import CoupledLoss
from jaxlin._glm.loss import ByScores, Likelihood
from jaxlin._glm.space import Space
from jaxlin._likelihoods.partial import PartialLikelihood, at
from jaxlin.linear import Linear


@dataclass(frozen=True)
class ProportionalHazards(Likelihood):
    follow_up: FollowUp

    is_coupled = True

    def loss(self, data: Data) -> "CoxLoss":
        sets = self.follow_up.everyone.sets
        events, training = sets.events.astype(float)[:, None], sets.weighted(data.weights)
        return CoxLoss(events, jnp.ones(1, bool), data.weights, training, self.follow_up)


@dataclass(frozen=True)
class CoxLoss(CoupledLoss):
    """`targets` is 1 for an event."""

    training: PartialLikelihood
    follow_up: FollowUp

    @property
    def curvature_rate(self) -> float:
        return 2.0

    @property
    def is_empty(self) -> Bool[Array, ""]:
        return ~jnp.any(self.training.counts > 0)

    @property
    def extra_weights(self) -> Float[Array, " 1"]:
        return jnp.zeros(1)

    def extended(self, space: Space) -> Space:
        rows = jnp.vstack([dense(space.design)[:, 1:], space.origin[None]])
        design = jax.lax.optimization_barrier(jnp.pad(rows, ((0, 0), (1, 0))))
        held = space.penalty.at[0].set(1)
        return replace(space, design=design, transposed=design.T, penalty=held)

    def reweighted(self, weights: Float[Array, " rows"]) -> tuple[Self, Bool[Array, ""]]:
        loss = replace(self, weights=weights, training=self.training.sets.weighted(weights))
        return loss, ~loss.is_empty

    def without_rare_cases(self) -> Self:
        sets = replace(self.training.sets, any_range=False)
        follow_up = replace(self.follow_up, everyone=replace(self.follow_up.everyone, sets=sets))
        return replace(self, training=replace(self.training, sets=sets), follow_up=follow_up)

    def predictors(self, products: Array, intercept: Array) -> Array:
        return _with_origin(products)

    def own_offset(self, offset: Float[Array, " rows"]) -> Array:
        return _with_origin(offset)

    def residual(self, eta: Array, change: Array | float = 0.0) -> Array:
        """Minus the martingale residuals."""
        expected = self.training.hazards((eta + change)[:-1]).expected
        return _with_origin(expected - batched_like(self.targets, expected))

    def curvature(self, eta: Float[Array, "rows 1"]) -> ByScores:
        expected = _with_origin(self.training.hazards(eta[:-1]).expected)
        return lambda k, j: expected[:, k]

    def hessian_root(self, eta: Array, design: Array) -> tuple[Array, Int[Array, " rank"]]:
        """The risk sets grow by a row at a time, so their scatters follow by Welford's update.

        Nothing cancels in that, as it would in X'diag(μ)X - Z'Z. Each of Efron's terms mixes two
        sets, which adds the scatter between their means.
        """
        training, sets, order = self.training, self.training.sets, self.training.sets.latest_first
        hazards, X = training.hazards(eta[:-1, 0]), at(design, order)
        r, expected = (
            at(self.weights * each, order) for each in (hazards.relative, hazards.expected)
        )
        totals = running_sums(r)
        per_total = 1 / jnp.where(totals > 0, totals, 1)
        means = running_sums(r[:, None] * X) * per_total[:, None]
        root = jnp.sqrt(expected * (totals[:-1] * per_total[1:]))[:, None] * (X - means[:-1])
        if training.fractions is None:
            return root, order
        share = training.fractions * at(totals, sets.survivors) / hazards.totals
        apart = at(means, sets.at_risk) - at(means, sets.survivors)
        between = jnp.sqrt(training.counts * share * (1 - share))[:, None] * apart
        return jnp.vstack([root, between]), jnp.append(order, sets.owners)

    def row_gradients(self, eta: Array, design: Array) -> Float[Array, "rows size"]:
        """Minus the weighted score residuals."""
        hazards, X = self.training.hazards(eta[:-1, 0]), design[:-1]
        means = hazards.means(X)
        at_risk = hazards.expected[:, None] * X - hazards.accumulated(means)
        own = self.targets * X - self.training.mean_of_own_time(means)
        return self.weights[:, None] * (at_risk - own)

    def lost_curvature(self, eta: Array, design: Array) -> Float[Array, " rows"]:
        """A term's variance is a sum over pairs of rows, and loses at most those with this row.

        An event is also taken to remove all the terms of its own time.
        """
        hazards, X = self.training.hazards(eta[:-1, 0]), design[:-1]
        squares = jnp.sum(X**2, axis=1, keepdims=True)
        means, mean_square = hazards.means(X), hazards.means(squares)
        crossed = jnp.sum(X * hazards.accumulated(means), axis=1, keepdims=True)
        pairs = hazards.expected[:, None] * squares - 2 * crossed + hazards.accumulated(mean_square)
        variances = mean_square[:, 0] - jnp.sum(means**2, axis=1)
        own = self.training.of_own_time(self.training.counts * variances)
        return self.weights * pairs[:, 0] + jnp.where(self.weights > 0, own, 0)

    def rounding(self, eta: Float[Array, "rows 1"], size: Array) -> Float[Array, " rows"]:
        of_eta = self.curvature(eta)(0, 0) * (4 + size + jnp.abs(eta[:, 0]))
        return epsilon() * (of_eta + _with_origin(self.targets[:, 0]))

    def held_out(self, eta: Float[Array, "rows 1"], members: Int[Array, " width"]) -> Forecast:
        every = self.follow_up.forecast(self.training, eta[:-1, 0], origin=eta[-1, 0])
        return jax.tree.map(lambda each: take_rows(each, members), every)

    def to_linear(self, coef: Float[Array, "features 1"], intercept: Array) -> Any:
        return Linear(coef=coef[:, 0], intercept=jnp.zeros(()))


def _with_origin(by_row: Array) -> Array:
    return jnp.pad(by_row, [(0, 1)] + [(0, 0)] * (by_row.ndim - 1))
