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
from jaxtyping import Array, Bool, Float, Int

from jaxlin._data.data import Data
from jaxlin._data.matrix import take_rows
from jaxlin._data.precision import epsilon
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
    """

    targets: Float[Array, "rows scores"]
    seen: Bool[Array, " classes"]

    @property
    def n_scores(self) -> int:
        return self.targets.shape[1]

    @property
    def curvature_rate(self) -> Any:
        """$M$."""
        return 1.0

    @property
    def assumed_drift(self) -> float:
        """0 if $M$ is known. Otherwise it is a guess, and this margin is added to every drift."""
        return 0.0

    @property
    def unit(self) -> Any:
        """What an `eta` of 1 is in the user's units. Offsets, outputs and bounds are in those."""
        return 1.0

    @property
    def centre(self) -> Any:
        """The intercept that a fit starts from, or one for each if there are several."""
        return 0.0

    @property
    def typical_curvature(self) -> Any:
        """The order of a row's, at `centre`."""
        return 1.0

    def value(self, eta: Float[Array, "rows scores"]) -> Float[Array, " rows"]:
        """For implicit derivatives. These zeros have the residual as their own derivative."""
        return _antiderivative(self, eta)[:, 0]

    def predictors(self, products: Float[Array, "rows scores"], intercept: Array) -> Array:
        """`eta` without the offsets, from the rows' products with the coefficients."""
        return products + intercept[None]

    def residual(self, eta: Array, change: Array | float = 0.0) -> Array:
        """The gradient at `eta + change`, which may have axes of folds."""
        raise NotImplementedError

    def curvature(self, eta: Float[Array, "rows scores"]) -> ByScores:
        """The second derivative in the scores `k` and `j`."""
        raise NotImplementedError

    def coupling(self, eta: Float[Array, "rows scores"]) -> Float[Array, "rows scores"]:
        """`u`, where the curvature in two different scores `k` and `j` is `-u[k] * u[j]`."""
        raise NotImplementedError

    def curvature_root(self, eta: Array) -> Float[Array, "rows scores scores"]:
        """For each row, a matrix whose product with its own transpose is the curvature."""
        return jnp.sqrt(self.curvature(eta)(0, 0))[:, None, None]

    def third(self, eta: Float[Array, "rows scores"]) -> ByScores:
        """The third derivative in the scores `a`, `b` and `c`."""
        raise NotImplementedError

    def outputs(self, eta: Float[Array, "rows scores"]) -> Float[Array, "rows outputs"]:
        """What a fold says of a row, and what `error_bound` refers to."""
        return eta

    def held_out(self, eta: Float[Array, "rows scores"], members: Int[Array, " width"]) -> Any:
        """The outputs of a fold's rows, from the `eta` of all."""
        return self.outputs(take_rows(eta, members))

    def output_bounds(self, bounds: Float[Array, " rows"]) -> Float[Array, " rows"]:
        """Those on the outputs, from those on the spread of each row's `eta`."""
        return bounds

    @property
    def tol_share(self) -> Any:
        """The share of `tol` that each of the latter may have."""
        return 1.0

    @property
    def is_empty(self) -> Any:
        """Whether the training rows add nothing to it, as they do without an event."""
        return False

    def own_offset(self, offset: Float[Array, " rows"]) -> Float[Array, " rows"]:
        """The user's offsets, as they enter `eta`."""
        return offset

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

    def log_curvature_limit(self, eta: Float[Array, "rows scores"]) -> Float[Array, "rows scores"]:
        """At least the log of each score's curvature, and moving no faster than its spread.

        For a class, that is its log odds against the most probable. With 0, it is never saturated.
        """
        return jnp.zeros_like(eta)

    def rounding(self, eta: Float[Array, "rows scores"], size: Array) -> Array | None:
        """An allowance for it in each row's residual, or `None` if the residuals are bounded.

        Args:
            size: That of the terms that add up to `eta`.
        """
        return None

    def output_rounding(self, eta: Float[Array, "rows scores ..."]) -> Float[Array, "rows ..."]:
        """An allowance for rounding in each row's outputs themselves, in the units of `eta`."""
        return epsilon() * (16 + 2 * self.spread(eta))

    @property
    def least_residual(self) -> Any:
        """Below this, a row's residual may be only rounding."""
        return 0.0

    def intercept_may_run_off(self) -> Any:
        """As it does for counts that are all 0. That of a class without rows is not solved for."""
        return False

    def is_refuted(self, eta: Float[Array, "rows scores"]) -> Bool[Array, ""] | None:
        """Whether a training row, near this `eta`, denies convexity or $M$. `None` if none can."""
        return None

    def movable(self, curvature: Float[Array, " scores"]) -> Bool[Array, " scores"]:
        """The scores that a Newton step solves for, given their total curvature."""
        return jnp.all(self.seen, keepdims=True)

    def centred(self, w: Array) -> Array:
        """The least penalised coefficients that give the same outputs as `w`."""
        return w

    @property
    def live(self) -> Bool[Array, " scores"]:
        """The scores that the training rows say anything about."""
        return jnp.any(self.centred(jnp.eye(self.n_scores)) != 0, axis=0)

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

    is_coupled: ClassVar[bool] = False  # whether its loss is a `CoupledLoss`

    @property
    def has_bound(self) -> bool:
        """Whether its $M$ is known."""
        return True

    @property
    def decrement_unit(self) -> Any:
        """The Newton decrement, as an optimizer sees it, that stands for a `tol` of 1."""
        return 1.0

    def loss(self, data: Data) -> Loss:
        raise NotImplementedError

    def n_scores(self, data: Data) -> int:
        return 1

    def n_intercepts(self, data: Data) -> int:
        """Those of each score."""
        return 1


def exp_remainder(u: Array) -> Array:
    """`exp(u) - 1 - u` to the relative precision of float32, or NaN above `FARTHEST`."""
    series: Any = 0.0
    for order in range(9, 1, -1):
        series = series * u + 1 / math.factorial(order)
    far = jnp.where(u <= FARTHEST, jnp.exp(u) - 1 - u, jnp.nan)
    return jnp.where(jnp.abs(u) < 0.75, series * u * u, far)


@jax.custom_jvp
def _antiderivative(loss: Loss, eta: Array) -> Array:
    return jnp.zeros_like(eta)


@_antiderivative.defjvp
def _antiderivative_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    loss, eta = primals
    return _antiderivative(loss, eta), loss.residual(eta) * tangents[1]
