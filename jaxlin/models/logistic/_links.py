"""All that differs between two classes and more.

The solvers hold coefficients as `(size, scores, ...)` and logits as `(rows, scores, ...)`. There is
one score for two classes, and otherwise one for each class. Further axes are batches.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxlin._data.data import Data, class_count, class_totals
from jaxlin._data.log_probabilities import log_softmax
from jaxlin._data.record import Record
from jaxlin.linear import Linear
from jaxlin.models.logistic._formulas import log_proba


@dataclass(frozen=True)
class Link(Record):
    """From logits to probabilities.

    Attributes:
        signs: 1 where a score is that of the row's own class, and -1 elsewhere.
        seen: The classes that have training rows.
    """

    signs: Float[Array, "rows scores"]
    seen: Bool[Array, " classes"]

    def residual(self, z: Array, change: Array | float = 0.0) -> Array:
        """The loss's gradient at `z + change`, without the cancellation in `p - 1`.

        `change` must be small enough for `exp`.
        """
        raise NotImplementedError

    def odds(self, z: Float[Array, "rows scores"]) -> tuple[Array, Array]:
        """`p` and `1 - p`, each to full relative precision."""
        raise NotImplementedError

    def curvature(self, z: Array, weights: Float[Array, "rows ..."]) -> Callable[[Array], Array]:
        """Multiplies a change of logits by the weighted loss's Hessian at `z`."""
        raise NotImplementedError

    def spread(self, change: Array) -> Float[Array, "rows ..."]:
        """The most that a change of logits can alter a log probability, or the log curvature."""
        raise NotImplementedError

    def after(self, z: Array, change: Array, depth: Array) -> tuple[Array, Array]:
        """`residual` at `z + change`, and the `spread` of what goes beyond each logit's `depth`."""
        raise NotImplementedError

    def log_odds_to_best(self, z: Float[Array, "rows scores"]) -> Float[Array, "rows scores"]:
        """Of each class that was seen, or of the less probable of two, against the best."""
        raise NotImplementedError

    def movable(self, curvature: Float[Array, " scores"]) -> Bool[Array, " scores"]:
        """The scores that a Newton step solves for, given their total curvature."""
        raise NotImplementedError

    def centred(self, w: Array) -> Array:
        """The one way to write `w` that the penalty prefers."""
        raise NotImplementedError

    def penalty_shape(self) -> Float[Array, "scores scores"]:
        """`centred`, as a matrix."""
        raise NotImplementedError

    def log_proba(self, z: Float[Array, "rows scores"]) -> Float[Array, "rows classes"]:
        raise NotImplementedError

    def to_linear(
        self, coef: Float[Array, "features scores"], intercept: Float[Array, " scores"]
    ) -> Linear:
        raise NotImplementedError

    def from_linear(self, linear: Linear) -> tuple[Array, Array]:
        raise NotImplementedError


@dataclass(frozen=True)
class Sigmoid(Link):
    """Two classes, with one score."""

    def residual(self, z: Array, change: Array | float = 0.0) -> Array:
        sign = _like(self.signs, z)
        return sign / (-1 - jnp.exp(sign * (z + change)))

    def odds(self, z: Float[Array, "rows scores"]) -> tuple[Array, Array]:
        return 1 / (1 + jnp.exp(-z)), 1 / (1 + jnp.exp(z))

    def curvature(self, z: Array, weights: Float[Array, "rows ..."]) -> Callable[[Array], Array]:
        small = jnp.exp(-jnp.abs(z))
        factor = weights[:, None] * small / (1 + small) ** 2
        return lambda change: factor * change

    def spread(self, change: Array) -> Float[Array, "rows ..."]:
        return jnp.abs(change[:, 0])

    def after(self, z: Array, change: Array, depth: Array) -> tuple[Array, Array]:
        return self.residual(z, change), jnp.maximum(self.spread(change) - depth[:, 0], 0)

    def log_odds_to_best(self, z: Float[Array, "rows scores"]) -> Float[Array, "rows scores"]:
        return -jnp.abs(z)

    def movable(self, curvature: Float[Array, " scores"]) -> Bool[Array, " scores"]:
        return jnp.all(self.seen, keepdims=True)

    def centred(self, w: Array) -> Array:
        return jnp.where(self.seen.all(), w, 0)

    def penalty_shape(self) -> Float[Array, "scores scores"]:
        return jnp.ones((1, 1))

    def log_proba(self, z: Float[Array, "rows scores"]) -> Float[Array, "rows classes"]:
        return jnp.where(
            self.seen.all(), log_proba(z[:, 0]), jnp.where(self.seen, 0, -jnp.inf)[None]
        )

    def to_linear(
        self, coef: Float[Array, "features scores"], intercept: Float[Array, " scores"]
    ) -> Linear:
        certain = jnp.where(self.seen[1], jnp.inf, -jnp.inf)
        return Linear(coef=coef[:, 0], intercept=jnp.where(self.seen.all(), intercept[0], certain))

    def from_linear(self, linear: Linear) -> tuple[Array, Array]:
        return linear.coef[:, None], jnp.where(self.seen.all(), linear.intercept, 0)[None]


@dataclass(frozen=True)
class Softmax(Link):
    """Three classes or more. One that is not seen keeps its place, with logit -inf."""

    def residual(self, z: Array, change: Array | float = 0.0) -> Array:
        z, own = self._masked(z), _like(self.signs > 0, z)
        terms = jnp.exp(z - jnp.max(z, axis=1, keepdims=True) + change)
        total = _over_classes(jnp.add, terms)
        return jnp.where(
            own, -_over_classes(jnp.add, jnp.where(own, 0, terms)) / total, terms * (1 / total)
        )

    def odds(self, z: Float[Array, "rows scores"]) -> tuple[Array, Array]:
        p = jnp.exp(self.log_proba(z))
        return p, p @ (1 - jnp.eye(len(self.seen)))

    def curvature(self, z: Array, weights: Float[Array, "rows ..."]) -> Callable[[Array], Array]:
        p = jnp.exp(self.log_proba(z))
        return lambda change: weights[:, None] * p * (change - _over_classes(jnp.add, p * change))

    def spread(self, change: Array) -> Float[Array, "rows ..."]:
        return (_over_classes(jnp.maximum, change) - _over_classes(jnp.minimum, change))[:, 0]

    def after(self, z: Array, change: Array, depth: Array) -> tuple[Array, Array]:
        highest = _over_classes(jnp.maximum, change - depth)
        lowest = _over_classes(jnp.minimum, change + depth)
        # A wild row's logits move too far for `exp`, but not against its most probable class.
        return self.residual(z, change - highest), (highest - lowest)[:, 0]

    def log_odds_to_best(self, z: Float[Array, "rows scores"]) -> Float[Array, "rows scores"]:
        return jnp.where(self.seen[None], z - jnp.max(self._masked(z), axis=1, keepdims=True), 0)

    def movable(self, curvature: Float[Array, " scores"]) -> Bool[Array, " scores"]:
        # Only differences between classes matter, so one stays put. A class that is far from all
        # others would, as that one, leave their common shift with almost no curvature.
        anchor = jnp.argmax(jnp.where(self.seen, curvature, -1))
        return self.seen & (jnp.arange(len(self.seen)) != anchor)

    def centred(self, w: Array) -> Array:
        seen = _like(self.seen[None], w)
        return jnp.where(seen, w - jnp.mean(w, axis=1, keepdims=True, where=seen), 0)

    def penalty_shape(self) -> Float[Array, "scores scores"]:
        return self.centred(jnp.eye(len(self.seen)))

    def log_proba(self, z: Float[Array, "rows scores"]) -> Float[Array, "rows classes"]:
        return log_softmax(self._masked(z))

    def to_linear(
        self, coef: Float[Array, "features scores"], intercept: Float[Array, " scores"]
    ) -> Linear:
        return Linear(coef=coef.T, intercept=jnp.where(self.seen, intercept, -jnp.inf))

    def from_linear(self, linear: Linear) -> tuple[Array, Array]:
        return linear.coef.T, jnp.where(self.seen, linear.intercept, 0)

    def _masked(self, z: Array) -> Array:
        return jnp.where(_like(self.seen[None], z), z, -jnp.inf)


def link_for(data: Data) -> Link:
    seen = class_totals(data) > 0
    scored = np.arange(len(seen), dtype=data.y.dtype)[None, -score_count(data) :]
    signs = jnp.where(data.y[:, None] == scored, 1.0, -1.0).astype(float)
    return Sigmoid(signs, seen) if len(seen) == 2 else Softmax(signs, seen)


def score_count(data: Data) -> int:
    return 1 if class_count(data) == 2 else class_count(data)


def _over_classes(operation: Any, array: Array) -> Array:
    """A reduction of axis 1, which it keeps. Written out, XLA fuses it with its neighbours."""
    if array.shape[1] > 32:
        return operation.reduce(array, axis=1, keepdims=True)
    return functools.reduce(operation, [array[:, k : k + 1] for k in range(array.shape[1])])


def _like(array: Array, batched: Array) -> Array:
    return array.reshape(array.shape + (1,) * (batched.ndim - array.ndim))
