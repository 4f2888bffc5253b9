"""From moments to the variances of Gaussian naive Bayes: tied, smoothed, or ignored."""

from dataclasses import dataclass
from typing import Any, Protocol

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxlin.models._means import nonzero
from jaxlin.models.naive_bayes._moments import Statistics


class Pooling(Protocol):
    """The settings of `GaussianNB` that the variances depend on."""

    @property
    def tie_classes(self) -> bool: ...
    @property
    def tie_features(self) -> bool: ...
    @property
    def var_smoothing(self) -> Any: ...
    @property
    def smooth_by_largest(self) -> bool: ...


@dataclass(frozen=True)
class Variances:
    """In the square of `unit`. An axis that is tied has length 1.

    Attributes:
        values: With `smoothing` added. NaN in place of 0, and 1 where they do not count.
    """

    values: Float[Array, "#classes #features"]
    smoothing: Float[Array, " #features"]
    unit: Float[Array, " #features"]
    used: Bool[Array, " features"]

    @property
    def logs(self) -> Float[Array, "#classes #features"]:
        """In the units of `X`."""
        return jnp.log(self.values) + 2 * jnp.log(self.unit)[None]


def find_variances(model: Pooling, stats: Statistics) -> Variances:
    by_class, overall = stats.by_class, stats.overall
    varies = jnp.minimum(stats.span, overall.squares[0]) > 0  # two tests would slow a refit
    used = overall.total[0] > 0 if model.tie_features else varies

    unit, rescale = nonzero(stats.span), jnp.ones_like(stats.span)
    if model.tie_features or model.smooth_by_largest:
        unit = nonzero(stats.span.max(keepdims=True))
        rescale = (stats.span / unit) ** 2

    spread = jnp.where(used, overall.squares[0] / nonzero(overall.total[0]) * rescale, 0)
    largest = spread.max(keepdims=True)
    if model.tie_features:
        spread = spread.sum(keepdims=True) / nonzero(used.sum())
    smoothing = model.var_smoothing * (largest if model.smooth_by_largest else spread)

    tied = (0,) * model.tie_classes + (1,) * model.tie_features
    total, squares = (
        jnp.sum(jnp.where(used[None], each, 0), axis=tied, keepdims=True)
        for each in (by_class.total, by_class.squares * rescale[None])
    )
    # A class's rounding is harmless beside any smoothing, but must not stand in for a variance.
    spread_out = jnp.any(stats.class_spans > 0, axis=tied, keepdims=True)
    squares = jnp.where(spread_out | (smoothing[None] > 0), squares, 0)
    values = jnp.where(total > 0, squares / nonzero(total), spread[None]) + smoothing[None]
    values = jnp.where((used.any(keepdims=True) if model.tie_features else used)[None], values, 1)
    return Variances(jnp.where(values > 0, values, jnp.nan), smoothing, unit, used)
