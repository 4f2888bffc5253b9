r"""What the solver asks of a loss $\ell(\eta, y)$, which must be convex in $\eta$.

The bound rests on one property. A change of *spread* $s$ in a row's $\eta$ moves its outputs by at
most $s$, and multiplies its curvature by between $e^{-Ms}$ and $e^{Ms}$. For one score, that is

$$|\ell'''| \le M \ell'', \qquad\text{and, for the expansion,}\quad |\ell''''| \le M^2 \ell''.$$
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxlin._data.data import Data
from jaxlin._data.record import Record
from jaxlin.linear import Linear

# Gives each row's derivative in the scores whose numbers it gets, as scalars or equal arrays.
ByScores: TypeAlias = Callable[..., Float[Array, "rows ..."]]


FARTHEST = 40.0  # the largest change that `exp_remainder` takes
UNDERFLOW = 1e-20  # what float32 rounds to 0, after growing by `exp(FARTHEST)`


@dataclass(frozen=True)
class Tangent(Record):
    """The tangent of a loss's gradient at each row's `eta`.

    Its leaves have the rows last, so that the loops over them are long.
    """

    def remainder(
        self, change: Float[Array, "folds scores rows"], depth: Float[Array, "scores rows"]
    ) -> tuple[Float[Array, "folds scores rows"], Float[Array, " folds"]]:
        """What the tangent leaves out of the gradient, and how far any row has moved.

        The first must have the relative precision of float32, or else not be finite. The second
        limits the change in curvature as the spread of `Loss.after` does. Rows that are all
        zeros, here and in `change`, must add to neither.
        """
        raise NotImplementedError


@dataclass(frozen=True)
class Loss(Record):
    """A loss, with the responses of some rows. The defaults are those for a single score.

    Attributes:
        targets: All that it needs to know of each row.
        seen: The classes that have training rows. Without classes, all rows are of one.
        curvature_rate: $M$.
    """

    targets: Float[Array, "rows scores"]
    seen: Bool[Array, " classes"]

    curvature_rate: ClassVar[float] = 1.0

    def value(self, eta: Float[Array, "rows scores"]) -> Float[Array, " rows"]:
        """Up to a constant. Only implicit derivatives need it."""
        raise NotImplementedError

    def residual(self, eta: Array, change: Array | float = 0.0) -> Array:
        """The gradient at `eta + change`, which may have axes of folds."""
        raise NotImplementedError

    def curvature(self, eta: Float[Array, "rows scores"]) -> ByScores:
        """The second derivative in the scores `k` and `j`."""
        raise NotImplementedError

    def third(self, eta: Float[Array, "rows scores"]) -> ByScores:
        """The third derivative in the scores `a`, `b` and `c`."""
        raise NotImplementedError

    def outputs(self, eta: Float[Array, "rows scores"]) -> Float[Array, "rows outputs"]:
        """What a fold says of a row, and what `error_bound` refers to."""
        return eta

    def hessian_times(self, eta: Array, weights: Float[Array, "rows ..."]) -> Callable[..., Array]:
        """Multiplies a change of `eta` by the weighted loss's Hessian there."""
        return jax.linearize(lambda at: weights[:, None] * self.residual(at), eta)[1]

    def spread(self, change: Array) -> Float[Array, "rows ..."]:
        return jnp.abs(change[:, 0])

    def after(self, eta: Array, change: Array, depth: Array) -> tuple[Array, Array]:
        """`residual` at `eta + change`, and the `spread` of what exceeds each score's `depth`."""
        return self.residual(eta, change), jnp.maximum(self.spread(change) - depth[:, 0], 0)

    def tangent(self, eta: Float[Array, "rows scores"]) -> Tangent | None:
        """With one, long passes over the rows can run in float32."""
        return None

    def log_odds_to_best(self, eta: Float[Array, "rows scores"]) -> Float[Array, "rows scores"]:
        """Of each score's class against the most probable. With 0, it is never saturated."""
        return jnp.zeros_like(eta)

    def movable(self, curvature: Float[Array, " scores"]) -> Bool[Array, " scores"]:
        """The scores that a Newton step solves for, given their total curvature."""
        return jnp.all(self.seen, keepdims=True)

    def centred(self, w: Array) -> Array:
        """Of the coefficients that give the same outputs, those that the penalty prefers."""
        return w

    def centring(self) -> Float[Array, "scores scores"]:
        """`centred`, as a matrix."""
        return jnp.ones((1, 1))

    def to_linear(self, coef: Float[Array, "features scores"], intercept: Array) -> Linear:
        return Linear(coef=coef[:, 0], intercept=intercept[0])

    def from_linear(self, linear: Linear) -> tuple[Float[Array, "features scores"], Array]:
        """The inverse of `to_linear`, with finite intercepts."""
        return linear.coef[:, None], jnp.asarray(linear.intercept)[None]


@dataclass(frozen=True)
class Likelihood(Record):
    """A kind of loss, before it has seen any rows. Its fields may be traced."""

    def loss(self, data: Data) -> Loss:
        raise NotImplementedError

    def n_scores(self, data: Data) -> int:
        return 1


def exp_remainder(u: Array) -> Array:
    """`exp(u) - 1 - u` to the relative precision of float32, or NaN above `FARTHEST`."""
    series: Any = 0.0
    for order in range(9, 1, -1):
        series = series * u + 1 / math.factorial(order)
    far = jnp.where(u <= FARTHEST, jnp.exp(u) - 1 - u, jnp.nan)
    return jnp.where(jnp.abs(u) < 0.75, series * u * u, far)


def batched_like(array: Array, batched: Any) -> Array:
    """With an axis of length 1 for each further one that `batched` has."""
    return array.reshape(array.shape + (1,) * (batched.ndim - array.ndim))
