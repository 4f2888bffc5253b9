r"""The loss of a `Family`: minus its log-likelihood, with one score for each row.

With the identity link, $\eta$ has the units of $y$. The solver then works on $\eta / u$, where $u$
is the standard deviation of $y$, and on the objective over $u^2$. That leaves the curvature and the
penalty as they are, and makes every tolerance relative.

With an intercept, the offsets and a Gaussian $y$ are also measured from a typical one of their
values. Otherwise a far origin, such as a year's, would round their residuals.
"""

import enum
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxlin._data.columns import are_constant, describe_columns, find_moments, typical_value
from jaxlin._data.data import Data
from jaxlin._data.matrix import batched_like
from jaxlin._data.precision import epsilon, float_dtype
from jaxlin._data.record import OWN_CLASSES
from jaxlin._engine.traits import customises
from jaxlin._glm.loss import ByScores, Likelihood, Loss
from jaxlin._run.user_code import call_watched
from jaxlin.families import Family, Gaussian, _BuiltIn
from jaxlin.linear import Linear

# Without a `curvature_rate`, the steps go on as if the Hessian could be wrong by exp(3), or 20.
ASSUMED_DRIFT = 3.0
PROBES = (-1.0, -0.25, 0.0, 0.25, 1.0)  # the distances from each row's `eta` that a check tries


class Link(enum.IntEnum):
    OTHER = 0
    IDENTITY = 1
    LOG = 2
    LOGIT = 3


def link_of(family: Family) -> Int[Array, ""]:
    """The `Link` whose inverse is the family's mean, over the range that predictors have.

    A user's family declares no link. No optimum depends on it, only the start and the units.
    """
    eta = np.linspace(-9.7, 9.7, 65, dtype=float_dtype())
    inverses = np.stack([eta, np.exp(eta), 1 / (1 + np.exp(-eta))])
    errors = jnp.abs(inverses - _mean(family, jnp.asarray(eta))[None])
    matches = jnp.all(errors <= epsilon() ** 0.5 * (1 + np.abs(inverses)), axis=1)
    return matches.astype(np.int32) @ np.array([Link.IDENTITY, Link.LOG, Link.LOGIT], np.int32)


def built_in(family: Family) -> _BuiltIn | None:
    """The family, if its formulas are known to be those of its log-likelihood."""
    if isinstance(family, _BuiltIn) and not customises(family, "log_likelihood", "mean"):
        return family
    return None


def log_likelihood(family: Family, eta: Array, y: Array) -> Array:
    """Elementwise, though a family is handed vectors, and a classifier's `y` as integers."""
    y = jnp.broadcast_to(y, eta.shape).astype(int if family._defines("log_proba") else float)
    return family.log_likelihood(eta.ravel(), y.ravel()).reshape(eta.shape)


def derivative(family: Family, order: int, eta: Array, y: Array) -> Array:
    """The derivative in `eta` of minus each row's log-likelihood."""
    if (known := built_in(family)) is not None and order <= 3:
        return known._derivative(order, eta, y)
    if order == 0:
        return -log_likelihood(family, eta, y)
    return jax.jvp(lambda at: derivative(family, order - 1, at, y), (eta,), (jnp.ones_like(eta),))[
        1
    ]


@dataclass(frozen=True, kw_only=True)
class Responses(Likelihood):
    """A family, and scales from the rows that all their folds share. No optimum depends on these.

    Attributes:
        unit: $u$, or 1 for another link.
        origin: What is subtracted from `y`, and so from the linear predictor.
        offset_origin: What is subtracted from the offsets.
        centre: The link of the mean response, less `origin` and over `unit`; 0 if it is not known.
        curvature: The mean there.
        filler: A response that the family takes, for rows that are only padding.
    """

    family: Family
    unit: Float[Array, ""]
    origin: Float[Array, ""]
    offset_origin: Float[Array, ""]
    centre: Float[Array, ""]
    curvature: Float[Array, ""]
    filler: Float[Array, ""]

    @classmethod
    def of(cls, family: Family, y: Array, weights: Array, offset: Any, intercept: Any) -> Self:
        fixed, y, weights = jax.lax.stop_gradient((family, y.astype(float), weights))
        column = describe_columns(y[:, None], weights)
        moments, link = find_moments(y[:, None], weights, column), link_of(fixed)
        origin = column.centre[0] * (intercept & isinstance(built_in(family), Gaussian))
        typical = 0.0 if offset is None else typical_value(offset, weights)
        y, mean = y - origin, (column.centre - origin + column.unit * moments.mean)[0]
        sd = (column.unit * jnp.sqrt(moments.variance))[0]
        unit = jnp.where((link == Link.IDENTITY) & ~column.constant[0], sd, 1)
        centre = jnp.stack([0 * mean, mean, jnp.log(mean), jnp.log(mean) - jnp.log1p(-mean)])[link]
        centre = jnp.where(jnp.isfinite(centre), centre, 0)
        curvature = weights @ derivative(fixed, 2, jnp.full_like(y, centre), y) / weights.sum()
        return cls(
            family=family,
            unit=unit,
            origin=origin,
            offset_origin=jnp.where(intercept, typical, 0),
            centre=centre / unit,
            curvature=jnp.where((curvature > 0) & (curvature < jnp.inf), curvature, 1),
            filler=jnp.where(jnp.any(y == 0), 0, y[0]),
        )

    @property
    def has_bound(self) -> bool:
        return stated_rate(self.family) is not None

    @property
    def decrement_unit(self) -> Float[Array, ""]:
        return jnp.where(self.unit == 1, 1, self.unit * jnp.sqrt(self.curvature))

    def loss(self, data: Data) -> Loss:
        targets = jnp.stack([data.y - self.origin, (data.weights > 0).astype(float)], axis=1)
        return FamilyLoss(targets, jnp.ones(1, bool), self)


@dataclass(frozen=True)
class FamilyLoss(Loss):
    """`targets` holds each row's response less the origin, and then 1 if it is a training row."""

    responses: Responses

    @property
    def n_scores(self) -> int:
        return 1

    @property
    def unit(self) -> Float[Array, ""]:
        return self.responses.unit

    @property
    def centre(self) -> Float[Array, ""]:
        return self.responses.centre

    @property
    def typical_curvature(self) -> Float[Array, ""]:
        return self.responses.curvature

    @property
    def curvature_rate(self) -> Any:
        stated = stated_rate(self._family)
        return 1.0 if stated is None else jax.lax.stop_gradient(stated) * self.unit

    @property
    def assumed_drift(self) -> float:
        return 0.0 if self.responses.has_bound else ASSUMED_DRIFT

    def residual(self, eta: Array, change: Array | float = 0.0) -> Array:
        return self._derivative(1, eta + change)

    def curvature(self, eta: Float[Array, "rows 1"]) -> ByScores:
        each = self._derivative(2, eta)
        return lambda k, j: each[:, k]

    def third(self, eta: Float[Array, "rows 1"]) -> ByScores:
        each = self._derivative(3, eta)
        return lambda a, b, c: each[:, a]

    def hessian_times(self, eta: Array, weights: Float[Array, "rows ..."]) -> Callable[..., Array]:
        factor = weights[:, None] * self._derivative(2, eta)
        return lambda change: factor * change

    def outputs(self, eta: Float[Array, "rows 1"]) -> Float[Array, "rows 1"]:
        return self.responses.origin + self.unit * eta

    def own_offset(self, offset: Float[Array, " rows"]) -> Float[Array, " rows"]:
        return (offset - self.responses.offset_origin) / self.unit

    def log_curvature_limit(self, eta: Float[Array, "rows 1"]) -> Float[Array, "rows 1"]:
        if (known := built_in(self._family)) is None:
            return super().log_curvature_limit(eta)
        return known._log_curvature_limit(eta, self.targets[:, :1])

    def rounding(self, eta: Float[Array, "rows 1"], size: Array) -> Float[Array, " rows"]:
        # The residual's own counts too: where it is large, so is `eta` after the next step.
        of_eta = self.curvature(eta)(0, 0) * (1 + size + jnp.abs(eta[:, 0]))
        return epsilon() * (of_eta + jnp.abs(self.residual(eta)[:, 0]))

    def output_rounding(self, eta: Float[Array, "rows 1 ..."]) -> Float[Array, "rows ..."]:
        # Adding the origin rounds to half a unit in its last place.
        of_origin = epsilon() / 2 * jnp.abs(self.responses.origin) / self.unit
        return super().output_rounding(eta) + of_origin

    @property
    def least_residual(self) -> Any:
        # A user's formula may subtract terms of ordinary size where their difference is tiny.
        cancelled = 4 * epsilon() * jnp.minimum(self.typical_curvature, 1)
        return 0.0 if built_in(self._family) else cancelled

    def intercept_may_run_off(self) -> Bool[Array, ""]:
        return are_constant(self.targets[:, :1], self.targets[:, 1])[0]

    def is_refuted(self, eta: Float[Array, "rows 1"]) -> Bool[Array, ""] | None:
        family = self._family
        if built_in(family) is not None and not customises(family, "curvature_rate"):
            return None
        rate = self.curvature_rate
        steps = np.array(PROBES, float_dtype()) / jnp.maximum(rate, 1)
        near = eta + steps[None]
        curvature = self._derivative(2, near)
        own = curvature[:, PROBES.index(0), None]
        training = self.targets[:, 1:] > 0
        largest = jnp.max(jnp.abs(curvature), where=training & jnp.isfinite(curvature), initial=0)
        slack = epsilon() ** 0.5 * (self.typical_curvature + largest)
        broken = curvature < -slack
        if self.responses.has_bound:
            # The curvature may jump, as Huber's does, between points where its derivatives are 0.
            growth = 1.001 * jnp.exp(rate * jnp.abs(steps))[None]
            broken |= (curvature > growth * (own + slack)) | (own > growth * (curvature + slack))
            for order in (3, 4):
                limit = 1.001 * rate ** (order - 2) * (own + slack) + slack
                # Far in a tail, the powers in a higher derivative overflow before its value does.
                broken |= (own > slack) & (jnp.abs(self._derivative(order, eta)) > limit)
        return jnp.any(broken & training)

    def to_linear(self, coef: Float[Array, "features 1"], intercept: Array) -> Linear:
        return super().to_linear(self.unit * coef, self._shift + self.unit * intercept)

    def from_linear(self, linear: Linear) -> tuple[Float[Array, "features 1"], Array]:
        coef, intercept = super().from_linear(linear)
        return coef / self.unit, (intercept - self._shift) / self.unit

    @property
    def _shift(self) -> Float[Array, ""]:
        """The user's intercept where the solver's is 0."""
        return self.responses.origin - self.responses.offset_origin

    @property
    def _family(self) -> Family:
        return self.responses.family

    def _derivative(self, order: int, eta: Array) -> Array:
        """In the solver's units."""
        y, training = (batched_like(self.targets[:, k : k + 1], eta) for k in range(2))
        y += jnp.where(y == 0, self.responses.filler, 0)
        # A wild row that is held out would overflow, and its weight of 0 times that is NaN.
        farthest = math.log(np.finfo(float_dtype()).max) / 4 / jnp.asarray(self.curvature_rate)
        wild = (training == 0) & (jnp.abs(eta - self.centre) > farthest)
        eta = self.unit * jnp.where(wild, self.centre, eta)
        return derivative(self._family, order, eta, y) * self.unit ** (order - 2)


def stated_rate(family: Family) -> Any:
    """The family's `curvature_rate`, which a user's class may change between calls."""
    return _read_rate(family) if type(family) in OWN_CLASSES else call_watched(_read_rate, family)


def _read_rate(family: Family) -> Any:
    return family.curvature_rate


def _mean(family: Family, eta: Array) -> Array:
    if family._defines("log_proba"):
        return jnp.exp(family.log_proba(eta)[:, 1])
    return family.mean(eta) if family._defines("mean") else jnp.full_like(eta, jnp.nan)
