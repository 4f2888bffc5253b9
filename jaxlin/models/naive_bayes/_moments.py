"""Each feature's mean and scatter, by class and over all classes, and without a fold's rows."""

from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxlin._data.data import Data
from jaxlin._data.precision import least_share
from jaxlin._data.record import Record
from jaxlin._data.sparse import CACHED
from jaxlin._run.device import scaled
from jaxlin.models._means import Means, class_means, from_mean, nonzero, span_of, weights_by_class
from jaxlin.models._shortcut import HeldRows

REPAIRED_AT_ONCE = 8  # columns


@dataclass(frozen=True)
class ClassMoments(Record):
    """As in `Means`, with the weighted sum of squared residuals in the columns' units."""

    total: Float[Array, "classes features"]
    mean: Float[Array, "classes features"]
    remainder: Float[Array, "classes features"]
    squares: Float[Array, "classes features"]

    def without(
        self, X: Array, y: Int[Array, " width"], weights: Array, unit: Array
    ) -> tuple["ClassMoments", Bool[Array, " features"]]:
        """Also the features in which the subtraction left too few digits."""
        by_class, residuals = (
            weights_by_class(y, weights, len(self.total)),
            _scaled(self, X, y, unit),
        )
        total = self.total - by_class @ (~jnp.isnan(X)).astype(float)
        pull = by_class @ residuals
        shift = pull / nonzero(total)
        squares = self.squares - by_class @ residuals**2 - pull * shift
        share = total[y] / nonzero(self.total[y])
        lost = (total[y] < least_share() * self.total[y]) | (
            share * squares[y] < least_share() * self.squares[y]
        )
        remainder = self.remainder - shift * unit[None]
        return ClassMoments(total, self.mean, remainder, squares), lost.any(axis=0)


@dataclass(frozen=True)
class Statistics(Record):
    """The moments of each class, and of all as one.

    Attributes:
        span: Each feature's range, which is 0 if it is constant. It has no derivative.
        class_spans: The same within each class.
    """

    by_class: ClassMoments
    overall: ClassMoments
    span: Float[Array, " features"]
    class_spans: Float[Array, "classes features"]

    @classmethod
    def of(cls, data: Data) -> "Statistics":
        """Wide data is taken a few columns at a time, which stay in the cache for all passes."""
        n, d = data.X.shape
        size = max(scaled(CACHED) // n, 256)
        if d <= size:
            return cls._of_block(data)

        def of_block(start: Array) -> Statistics:
            X = jax.lax.dynamic_slice_in_dim(jnp.asarray(data.X), start, size, axis=1)
            return cls._of_block(replace(data, X=X))

        def joined(blocks: Array) -> Array:
            whole = jnp.moveaxis(blocks[:-1], 0, -2).reshape(*blocks.shape[1:-1], -1)
            return jnp.concatenate([whole, blocks[-1][..., -d % size :]], axis=-1)

        starts = np.minimum(np.arange(0, d, size), d - size)
        return jax.tree.map(joined, jax.lax.map(of_block, starts))

    @classmethod
    def _of_block(cls, data: Data) -> "Statistics":
        means = class_means(data, missing=True)
        span = span_of(means.low.min(axis=0), means.high.max(axis=0))
        residuals = _scaled(means, data.X, data.y, nonzero(span))
        squares = weights_by_class(data.y, data.weights, len(means.total)) @ residuals**2
        by_class = ClassMoments(means.total, means.mean, means.remainder, squares)
        return cls(by_class, _merged(by_class, nonzero(span)), span, means.span)

    def centres(self) -> tuple[Array, Array]:
        """Each class's `mean` and `remainder`, or those of all rows where it has no value."""
        own, overall, seen = self.by_class, self.overall, self.by_class.total > 0
        return jnp.where(seen, own.mean, overall.mean), jnp.where(
            seen, own.remainder, overall.remainder
        )

    def without(self, rows: HeldRows) -> tuple["Statistics", Bool[Array, " features"]]:
        unit = nonzero(self.span)
        by_class, lost = self.by_class.without(rows.X, rows.y, rows.weights, unit)
        overall, lost_too = self.overall.without(rows.X, 0 * rows.y, rows.weights, unit)
        return replace(self, by_class=by_class, overall=overall), lost | lost_too

    def repaired(self, lost: Bool[Array, " features"], training: Data) -> "Statistics":
        """With the `lost` features taken afresh. A fold seldom has many, even in wide data."""

        def repair(state: tuple[Statistics, Array]) -> tuple[Statistics, Array]:
            stats, lost = state
            _, columns = jax.lax.top_k(lost.astype(float), min(REPAIRED_AT_ONCE, len(lost)))
            fresh = Statistics.of(replace(training, X=training.X[:, columns]))
            stats = jax.tree.map(lambda old, new: old.at[..., columns].set(new), stats, fresh)
            return stats, lost.at[columns].set(False)

        return jax.lax.while_loop(lambda state: state[1].any(), repair, (self, lost))[0]


def _scaled(means: ClassMoments | Means, X: Array, y: Array, unit: Array) -> Array:
    """Residuals, with 0 for a missing cell. A row of weight 0 may lie anywhere, and is clipped."""
    missing, limit = jnp.isnan(X), np.finfo(X.dtype).max ** 0.4
    residuals = from_mean(jnp.where(missing, 0, X), means.mean[y], means.remainder[y]) / unit[None]
    return jnp.where(missing, 0, jnp.clip(residuals, -limit, limit))


def _merged(moments: ClassMoments, unit: Array) -> ClassMoments:
    total = jnp.sum(moments.total, axis=0, keepdims=True)
    heaviest = jnp.argmax(moments.total, axis=0, keepdims=True)
    anchor = jnp.take_along_axis(moments.mean, heaviest, axis=0)
    apart = (moments.mean - anchor) + moments.remainder
    offset = jnp.sum(moments.total * apart, axis=0, keepdims=True) / nonzero(total)
    between = moments.total * ((apart - offset) / unit[None]) ** 2
    squares, mean = jnp.sum(moments.squares + between, axis=0, keepdims=True), anchor + offset
    return ClassMoments(total, mean, offset - (mean - anchor), squares)
