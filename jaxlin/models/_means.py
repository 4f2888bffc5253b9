"""Each class's means, kept so exactly that an offset in a column costs no digits."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxlin._data.constant import is_constant, is_nearly_constant
from jaxlin._data.data import Data, class_count
from jaxlin._data.record import Record
from jaxlin.linear import Linear


@dataclass(frozen=True)
class Means(Record):
    """Over the rows of positive weight. A class without any borrows another's `mean`.

    Attributes:
        total: The weight of the values that are not missing.
        mean: Exactly the value, where all are equal.
        remainder: What rounding took from `mean`.
        low: The smallest value, or `inf` if there is none. It has no derivative.
        high: The largest value, or `-inf` if there is none. It has no derivative.
    """

    total: Float[Array, "classes features"]
    mean: Float[Array, "classes features"]
    remainder: Float[Array, "classes features"]
    low: Float[Array, "classes features"]
    high: Float[Array, "classes features"]

    @property
    def span(self) -> Float[Array, "classes features"]:
        return span_of(self.low, self.high)

    def residuals(self, X: Float[Array, "rows features"], y: Int[Array, " rows"]) -> Array:
        return from_mean(X, self.mean[y], self.remainder[y])


def class_means(data: Data, *, missing: bool = False) -> Means:
    X, by_class = jnp.asarray(data.X), weights_by_class(data.y, data.weights, class_count(data))
    observed = ~jnp.isnan(X) if missing else jnp.ones((len(X), 1), bool)
    total = by_class @ observed.astype(float)
    rough = by_class @ jnp.where(observed, X, 0) / nonzero(total)

    fixed, kept = jax.lax.stop_gradient(X), jnp.where(data.weights > 0, data.y, len(total))
    low = jax.ops.segment_min(jnp.where(observed, fixed, jnp.inf), kept, len(total))
    high = jax.ops.segment_max(jnp.where(observed, fixed, -jnp.inf), kept, len(total))
    seen = total > 0
    anchor = jnp.where(seen, jnp.clip(jax.lax.stop_gradient(rough), low, high), -jnp.inf)
    anchor = jnp.where(seen, anchor, jnp.nan_to_num(anchor.max(axis=0, keepdims=True), neginf=0))

    mean = anchor + (rough - jax.lax.stop_gradient(rough))
    remainder = by_class @ jnp.where(observed, X - mean[data.y], 0) / nonzero(total)
    return Means(jnp.broadcast_to(total, mean.shape), mean, remainder, low, high)


def span_of(low: Array, high: Array) -> Array:
    """The range of values, or 0 if they are constant but for rounding."""
    return jnp.where(is_constant(low, high), 0, high - low)


def faint_columns(span: Array, mean: Float[Array, "classes features"]) -> Bool[Array, " features"]:
    """Those that are nearly constant in some class, but not quite."""
    return jnp.any((span > 0) & is_nearly_constant(span, jax.lax.stop_gradient(mean)), axis=0)


def weights_by_class(y: Int[Array, " rows"], weights: Array, n_classes: int) -> Array:
    """Shape `(classes, rows)`: each row's weight, under its own class."""
    return jax.nn.one_hot(y, n_classes, axis=0) * weights[None]


def from_mean(X: Array, mean: Array, remainder: Array | None) -> Array:
    """`X - (mean + remainder)`, broadcast, without rounding that sum."""
    X, mean, remainder = jnp.broadcast_arrays(X, mean, 0.0 if remainder is None else remainder)
    return (X - mean) - remainder


def gaps(mean: Array, remainder: Array | None, reference: Int[Array, ""]) -> Array:
    """Each class's mean less that of the reference class."""
    apart = mean - mean[reference][None]
    return apart if remainder is None else apart + (remainder - remainder[reference][None])


def nonzero(divisor: Array) -> Array:
    """1 in place of 0, for a quotient whose numerator is 0 there too."""
    return jnp.where(divisor == 0, 1, divisor)


def tied_linear(
    mean: Array, remainder: Array | None, shares: Array, solve: Callable[[Array], Array]
) -> Linear:
    """The scores of Gaussian classes whose common covariance `solve` inverts.

    They are measured from the mean of all classes, which keeps offsets out of the coefficients.
    """
    heaviest = jnp.argmax(shares)
    apart = gaps(mean, remainder, heaviest)
    centred = apart - (shares @ apart)[None]
    coef = solve(centred)
    return Linear(coef=coef, intercept=-jnp.sum(coef * (mean - centred / 2), axis=1))
