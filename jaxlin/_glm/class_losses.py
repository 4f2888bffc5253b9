r"""The losses of logistic regression: minus the log probability of a row's own class.

$$\ell = \log \textstyle\sum_k e^{\eta_k} - \eta_y$$

Two classes have one score, the first class's being 0. The derivatives in $\eta$ are the cumulants
of the class distribution, so $M = 1$. `targets` is 1 for the row's own class, and -1 elsewhere.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxlin._data.data import Data, class_count, class_totals
from jaxlin._data.log_probabilities import log_softmax, two_class_log_proba
from jaxlin._data.matrix import batched_like
from jaxlin._glm.loss import ByScores, Likelihood, Loss, Tangent, exp_remainder
from jaxlin.linear import Linear


@dataclass(frozen=True)
class Classes(Likelihood):
    """`offset_origin` is subtracted from the offsets, or a far one would round every row's odds."""

    offset_origin: Float[Array, ""] | None = None

    def loss(self, data: Data) -> Loss:
        seen = class_totals(data) > 0
        scored = np.arange(len(seen), dtype=data.y.dtype)[None, -self.n_scores(data) :]
        signs = jnp.where(data.y[:, None] == scored, 1.0, -1.0).astype(float)
        return Sigmoid(signs, seen, self.offset_origin) if len(seen) == 2 else Softmax(signs, seen)

    def n_scores(self, data: Data) -> int:
        return 1 if class_count(data) == 2 else class_count(data)


@dataclass(frozen=True)
class _ClassLoss(Loss):
    def probabilities(self, eta: Float[Array, "rows scores"]) -> tuple[Array, Array]:
        """`p` and `1 - p`, each to full relative precision."""
        raise NotImplementedError

    def curvature(self, eta: Float[Array, "rows scores"]) -> ByScores:
        p, slope = self._slopes(eta)
        return lambda k, j: p[:, k] * slope(k, j)

    def third(self, eta: Float[Array, "rows scores"]) -> ByScores:
        p, slope = self._slopes(eta)
        return lambda a, b, c: p[:, a] * (slope(a, b) * slope(a, c) - p[:, b] * slope(b, c))

    def _slopes(self, eta: Array) -> tuple[Array, ByScores]:
        """`p`, and the derivative of `log p[k]` in the score `j`."""
        p, rest = self.probabilities(eta)
        return p, lambda k, j: jnp.where(jnp.asarray(k == j)[None], rest[:, k], -p[:, j])


@dataclass(frozen=True)
class Sigmoid(_ClassLoss):
    """Two classes. If one is not seen, the other is certain, and there is nothing to fit."""

    offset_origin: Float[Array, ""] | None = None

    def own_offset(self, offset: Float[Array, " rows"]) -> Float[Array, " rows"]:
        return offset + self._shift

    def value(self, eta: Float[Array, "rows scores"]) -> Float[Array, " rows"]:
        return jnp.where(self.seen.all(), -two_class_log_proba((self.targets * eta)[:, 0])[:, 1], 0)

    def residual(self, eta: Array, change: Array | float = 0.0) -> Array:
        sign = batched_like(self.targets, eta)
        return sign / (-1 - jnp.exp(sign * (eta + change)))  # `p - 1` would cancel

    def probabilities(self, eta: Float[Array, "rows scores"]) -> tuple[Array, Array]:
        return 1 / (1 + jnp.exp(-eta)), 1 / (1 + jnp.exp(eta))

    def outputs(self, eta: Float[Array, "rows scores"]) -> Float[Array, "rows classes"]:
        certain = jnp.where(self.seen, 0, -jnp.inf)[None]
        return jnp.where(self.seen.all(), two_class_log_proba(eta[:, 0]), certain)

    def hessian_times(self, eta: Array, weights: Float[Array, "rows ..."]) -> Callable[..., Array]:
        small = jnp.exp(-jnp.abs(eta))
        factor = weights[:, None] * small / (1 + small) ** 2
        return lambda change: factor * change

    def tangent(self, eta: Float[Array, "rows scores"]) -> Tangent:
        return _SigmoidTangent(1 / (1 + jnp.exp(jnp.abs(eta.T))), jnp.where(eta.T < 0, 1.0, -1.0))

    def log_curvature_limit(self, eta: Float[Array, "rows scores"]) -> Float[Array, "rows scores"]:
        """The one score stands for the less probable class."""
        return -jnp.abs(eta)

    def centred(self, w: Array) -> Array:
        return jnp.where(self.seen.all(), w, 0)

    def to_linear(self, coef: Float[Array, "features scores"], intercept: Array) -> Linear:
        certain = jnp.where(self.seen[1], jnp.inf, -jnp.inf)
        intercept = jnp.where(self.seen.all(), intercept[0] + self._shift, certain)
        return Linear(coef=coef[:, 0], intercept=intercept)

    def from_linear(self, linear: Linear) -> tuple[Array, Array]:
        intercept = jnp.where(self.seen.all(), linear.intercept - self._shift, 0)
        return linear.coef[:, None], intercept[None]

    @property
    def _shift(self) -> Any:
        """The user's intercept where the solver's is 0."""
        return 0.0 if self.offset_origin is None else -self.offset_origin


@dataclass(frozen=True)
class Softmax(_ClassLoss):
    """Three classes or more. One that is not seen keeps its place, with score -inf."""

    def value(self, eta: Float[Array, "rows scores"]) -> Float[Array, " rows"]:
        own = (self.targets > 0) & self.seen[None]
        return -jnp.sum(jnp.where(own, self.outputs(eta), 0), axis=1)

    def residual(self, eta: Array, change: Array | float = 0.0) -> Array:
        """`change` must be small enough for `exp`: then only `eta` needs its maximum found."""
        eta, own = self._masked(eta), batched_like(self.targets > 0, eta)
        terms = jnp.exp(eta - jnp.max(eta, axis=1, keepdims=True) + change)
        total = _over_classes(jnp.add, terms)
        others = _over_classes(jnp.add, jnp.where(own, 0, terms))  # `p - 1` would cancel
        return jnp.where(own, -others / total, terms * (1 / total))

    def probabilities(self, eta: Float[Array, "rows scores"]) -> tuple[Array, Array]:
        p = jnp.exp(self.outputs(eta))
        return p, p @ (1 - jnp.eye(len(self.seen)))

    def coupling(self, eta: Float[Array, "rows scores"]) -> Float[Array, "rows scores"]:
        return jnp.exp(self.outputs(eta))

    def curvature_root(self, eta: Array) -> Float[Array, "rows scores scores"]:
        """The curvature is the covariance of the class's indicators."""
        (p, slope), (k, m) = self._slopes(eta), np.indices(2 * self.seen.shape)
        return jnp.sqrt(p[:, m]) * slope(m, k)

    def outputs(self, eta: Float[Array, "rows scores"]) -> Float[Array, "rows classes"]:
        return log_softmax(self._masked(eta))

    def hessian_times(self, eta: Array, weights: Float[Array, "rows ..."]) -> Callable[..., Array]:
        p = jnp.exp(self.outputs(eta))
        return lambda change: weights[:, None] * p * (change - _over_classes(jnp.add, p * change))

    def spread(self, change: Array) -> Float[Array, "rows ..."]:
        return (_over_classes(jnp.maximum, change) - _over_classes(jnp.minimum, change))[:, 0]

    def after(self, eta: Array, change: Array, depth: Array) -> tuple[Array, Array]:
        highest = _over_classes(jnp.maximum, change - depth)
        lowest = _over_classes(jnp.minimum, change + depth)
        # A wild row's scores move too far for `exp`, but not against its most probable class.
        return self.residual(eta, change - highest), (highest - lowest)[:, 0]

    def tangent(self, eta: Float[Array, "rows scores"]) -> Tangent:
        return _SoftmaxTangent(jnp.exp(self.outputs(eta)).T)

    def log_curvature_limit(self, eta: Float[Array, "rows scores"]) -> Float[Array, "rows scores"]:
        best = jnp.max(self._masked(eta), axis=1, keepdims=True)
        return jnp.where(self.seen[None], eta - best, 0)

    def movable(self, curvature: Float[Array, " scores"]) -> Bool[Array, " scores"]:
        # Only differences between classes matter, so one stays put. A class that is far from all
        # others would, as that one, leave their common shift with almost no curvature.
        anchor = jnp.argmax(jnp.where(self.seen, curvature, -1))
        return self.seen & (jnp.arange(len(self.seen)) != anchor)

    def centred(self, w: Array) -> Array:
        seen = batched_like(self.seen[None], w)
        return jnp.where(seen, w - jnp.mean(w, axis=1, keepdims=True, where=seen), 0)

    def centring(self) -> Float[Array, "scores scores"]:
        return self.centred(jnp.eye(len(self.seen)))

    def to_linear(self, coef: Float[Array, "features scores"], intercept: Array) -> Linear:
        return Linear(coef=coef.T, intercept=jnp.where(self.seen, intercept, -jnp.inf))

    def from_linear(self, linear: Linear) -> tuple[Array, Array]:
        return linear.coef.T, jnp.where(self.seen, linear.intercept, 0)

    def _masked(self, eta: Array) -> Array:
        return jnp.where(batched_like(self.seen[None], eta), eta, -jnp.inf)


@dataclass(frozen=True)
class _SigmoidTangent(Tangent):
    """`p` is the smaller probability, and `sign` is 1 where a rising `eta` raises it.

    If its logit rises by u, it rises by p(1 - p)·E / (1 + p·E), with E = exp(u) - 1.
    """

    p: Float[Array, "1 rows"]
    sign: Float[Array, "1 rows"]

    def remainder(self, change: Array, depth: Array) -> tuple[Array, Array]:
        p, sign = self.p[None], self.sign[None]
        u = sign * change
        F = exp_remainder(u)
        pE = p * (u + F)
        moved = jnp.max(jnp.abs(change) - depth[None], axis=(1, 2))
        return sign * p * (1 - p) * (F - pE * u) / (1 + pE), moved


@dataclass(frozen=True)
class _SoftmaxTangent(Tangent):
    """Let u be the change less its mean under `p`, F = exp(u) - 1 - u, and z the mean of F.

    Then p becomes p·(1 + u + F) / (1 + z), and the tangent is p·(1 + u).
    """

    p: Float[Array, "scores rows"]

    def remainder(self, change: Array, depth: Array) -> tuple[Array, Array]:
        p = self.p[None]
        # Sums that are written out, as in `_over_classes`, would each compute F again.
        u = change - jnp.sum(p * change, axis=1, keepdims=True)
        F = exp_remainder(u)
        z = jnp.sum(p * F, axis=1, keepdims=True)
        # A log probability changes by u - log(1 + z), which is quicker to limit than the spread.
        moved = jnp.max(jnp.abs(u) - depth[None], axis=(1, 2)) + jnp.log1p(z.max(axis=(1, 2)))
        return p * (F - z * (1 + u)) * (1 / (1 + z)), moved


def _over_classes(operation: Any, array: Array) -> Array:
    """A reduction of axis 1, which it keeps. Written out, XLA fuses it with its neighbours."""
    if array.shape[1] > 32:
        return operation.reduce(array, axis=1, keepdims=True)
    return functools.reduce(operation, [array[:, k : k + 1] for k in range(array.shape[1])])
