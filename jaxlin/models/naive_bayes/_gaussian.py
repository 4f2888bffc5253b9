"""Naive Bayes for real numbers."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxlin._data.data import Data
from jaxlin._data.entry import follows_values
from jaxlin._data.features import Takes
from jaxlin._data.inputs import Table
from jaxlin._data.ranges import NOT_NEGATIVE, Range
from jaxlin._data.record import static
from jaxlin._engine.task import Task
from jaxlin._quadratic import Quadratic
from jaxlin._run.program import Program
from jaxlin.linear import Linear
from jaxlin.models._checks import check_switches
from jaxlin.models._generative import Classes
from jaxlin.models._means import faint_columns, from_mean, gaps, tied_linear
from jaxlin.models._shortcut import Densities, Downdate, HeldRows
from jaxlin.models.naive_bayes._family import NaiveBayes
from jaxlin.models.naive_bayes._moments import Statistics
from jaxlin.models.naive_bayes._variances import Variances, find_variances

LOG_TWO_PI = float(np.log(2 * np.pi))
FACTORS = 8  # under one logarithm


@dataclass(frozen=True, eq=False, kw_only=True)
class GaussianNBParams(Classes):
    """`mean` has shape `(classes, features)`. `log_variance` has length 1 along a tied axis."""

    mean: Any
    log_variance: Any
    _remainder: Any = None
    _ignored: Any = None

    @property
    @follows_values
    @Program
    def variance(self) -> Float[Array, "classes features"]:
        """With smoothing. It is infinite for a feature that is ignored."""
        variance = jnp.broadcast_to(jnp.exp(self.log_variance), self.mean.shape)
        return jnp.where(self._used[..., None, :], variance, jnp.inf)

    @property
    def _n_features(self) -> int:
        return self.mean.shape[-1]

    @property
    def _n_free(self) -> int:
        return self.mean.size + self.log_variance.size

    @property
    def _used(self) -> Bool[Array, " features"]:
        return jnp.ones(self._n_features, bool) if self._ignored is None else self._ignored == 0

    @property
    def _scale(self) -> Float[Array, "classes features"]:
        return jnp.where(self._used[None], jnp.exp(-self.log_variance / 2), 0)

    def _standardised(self, X: Array) -> tuple[Float[Array, "rows classes features"], Array]:
        """Each cell's distance from each class's mean, or 0 if it does not count; and which do."""
        counted = (~jnp.isnan(X) & self._used[None])[:, None]
        residuals = from_mean(jnp.where(counted, X[:, None], 0), self.mean, self._remainder)
        return jnp.where(counted, residuals * self._scale[None], 0), counted

    def _summed(self, X: Array, offsets: Float[Array, "classes features"]) -> Array:
        z, counted = self._standardised(X)
        return -jnp.sum(z**2 + jnp.where(counted, offsets[None], 0), axis=2) / 2

    def _log_densities(self, X: Array) -> Array:
        return self._summed(X, self.log_variance + LOG_TWO_PI)

    def _contrasts(self, X: Array) -> Array:
        """With tied classes the squares cancel, so take each row against its nearest class."""
        if len(self.log_variance) > 1:
            return self._summed(X, _centred(self.log_variance))
        z, counted = self._standardised(X)
        nearest = jnp.argmin(jnp.sum(z**2, axis=2), axis=1)
        apart = jax.vmap(lambda k: gaps(self.mean, self._remainder, k))(nearest) * self._scale[None]
        own = jnp.take_along_axis(z, nearest[:, None, None], axis=1)
        return jnp.sum(jnp.where(counted, apart * (own - apart / 2), 0), axis=2)

    def _as_linear(self) -> Linear:
        if len(self.log_variance) > 1:
            raise TypeError(
                "This GaussianNB has no linear form: its variances differ by class, so the "
                "boundary is quadratic. Use `quadratic`, or set tie_classes=True."
            )
        scale = self._scale
        return tied_linear(
            self.mean, self._remainder, self.class_prior, lambda v: v * scale * scale
        )

    def _as_quadratic(self) -> Quadratic | None:
        if len(self.log_variance) == 1:
            return None
        precision, at_zero = self._scale**2, self._log_densities(jnp.zeros((1, self._n_features)))
        return Quadratic(square=-precision / 2, coef=precision * self.mean, intercept=at_zero[0])


@dataclass(frozen=True, kw_only=True)
class GaussianNB(NaiveBayes):
    """A Gaussian for each class and feature, by maximum likelihood. A missing cell is skipped.

    A class that has no value of a feature takes the mean and variance of all training rows. A
    feature that is constant in them is ignored, and its `variance` is infinite, unless it is tied
    to the others.

    Attributes:
        tie_classes: Pool each feature's variance over the classes. The boundary is then linear.
        tie_features: Pool each class's variance over the features.
        var_smoothing: Each variance gets this multiple of its feature's variance over all training
            rows, so units do not matter. Tied features share the mean of theirs.
        smooth_by_largest: Take the largest feature's variance instead, as scikit-learn does.
        class_prior: Fixed probabilities, in the order of the classes, in place of estimated ones.
        class_alpha: Added to each class's weight, where its probability is estimated.

    Examples:
        >>> import jaxlin as jl
        >>> fitted = jl.fit(GaussianNB(), [0, 2, 4, 6], [0, 0, 1, 1])
        >>> round(float(fitted.proba([2.25])[0, 0]), 6), fitted.n_parameters
        (0.952574, 5)
    """

    tie_classes: bool = static(False)
    tie_features: bool = static(False)
    var_smoothing: Any = 1e-9
    smooth_by_largest: bool = static(False)

    _ranges: ClassVar[dict[str, Range]] = NaiveBayes._ranges | {"var_smoothing": NOT_NEGATIVE}
    _takes = Takes(missing=True)
    _singular_advice = (
        "a variance is 0, since a column is constant within a class, or a row is too far from "
        "every class for this precision. Set `var_smoothing` above 0, or drop constant columns"
    )

    def _start(self, data: Data) -> GaussianNBParams:
        stats = Statistics.of(data)
        blank = replace(stats, by_class=jax.tree.map(jnp.zeros_like, stats.by_class))
        return replace(
            _as_params(blank, find_variances(self, blank)), _remainder=None, _ignored=None
        )

    def _densities(self, data: Data) -> GaussianNBParams:
        stats = Statistics.of(data)
        return _as_params(stats, find_variances(self, stats))

    def _log_density_prior(self, params: GaussianNBParams, data: Data) -> Array:
        """It adds the smoothing to each squared residual, which makes the estimate the maximum."""
        stats = Statistics.of(data)
        variances = find_variances(self, stats)
        precision = jnp.exp(2 * jnp.log(variances.unit)[None] - params.log_variance)
        added = jnp.where(variances.used, variances.smoothing, 0)
        return -jnp.sum(stats.by_class.total * added[None] * precision) / 2

    def _log_density_jacobian(self, params: GaussianNBParams) -> Array:
        return jnp.sum(params.log_variance)

    def _downdate(self, task: Task) -> Downdate:
        stats = Statistics.of(task.data)
        variances = find_variances(self, stats)
        return _Columns(self, stats, variances.values, _centred(variances.logs))

    def _checked(self, table: Table) -> Self:
        check_switches(self, "tie_classes", "tie_features", "smooth_by_largest")
        return super()._checked(table)


@dataclass(frozen=True)
class _Columns(Downdate):
    """`variances` are those of all rows, and `log_variances` are `_centred`."""

    model: GaussianNB
    stats: Statistics
    variances: Float[Array, "#classes #features"]
    log_variances: Float[Array, "#classes #features"]

    def numbers(self, width: int, *, quickly: bool) -> int:
        return width * self.stats.by_class.mean.size

    def any_nearly_constant(self) -> Bool[Array, ""]:
        return self._nearly_constant.any()

    @property
    def _nearly_constant(self) -> Bool[Array, " features"]:
        stats, mean = self.stats, self.stats.by_class.mean
        return faint_columns(stats.class_spans, mean) | faint_columns(stats.span[None], mean)

    def log_densities(self, rows: HeldRows) -> Densities:
        stats, lost = self.stats.without(rows)
        return self._contrasts(stats, rows), lost.any()

    def quickly(self, rows: HeldRows) -> Densities:
        """Logarithms would take most of the time, so it takes one for several features."""
        if self.model.tie_classes or self.model.tie_features:
            return self.log_densities(rows)
        stats, lost = self.stats.without(rows)
        (mean, remainder), fold = stats.centres(), find_variances(self.model, stats)
        counted = ~jnp.isnan(rows.X) & fold.used[None]
        residuals = from_mean(rows.X[:, None], mean, remainder)
        squares = (residuals * (1 / fold.unit)[None, None]) ** 2 / fold.values[None]
        changes = jnp.where(counted[:, None], (fold.values / self.variances)[None], 1)
        before = jnp.where(counted[:, None], squares + self.log_variances[None], 0)
        return -(jnp.sum(before, axis=2) + _sum_of_logs(changes)) / 2, lost.any()

    def repaired(self, rows: HeldRows, training: Data) -> Array:
        stats, lost = self.stats.without(rows)
        stale = lost | self._nearly_constant  # the fold may have made such a feature constant
        return self._contrasts(stats.repaired(stale, training), rows)

    def _contrasts(self, stats: Statistics, rows: HeldRows) -> Array:
        variances = find_variances(self.model, stats)
        return _as_params(stats, variances)._contrasts(rows.X)


def _as_params(stats: Statistics, variances: Variances) -> GaussianNBParams:
    mean, remainder = stats.centres()
    return GaussianNBParams(
        mean=mean,
        log_variance=variances.logs,
        _remainder=remainder,
        _ignored=(~variances.used).astype(float),
    )


def _centred(log_variances: Float[Array, "classes features"]) -> Array:
    """Less what all classes share, so that a sum over many features stays small and exact."""
    return log_variances - jnp.mean(log_variances, axis=0, keepdims=True) - 1


def _sum_of_logs(ratios: Float[Array, "width classes features"]) -> Array:
    """Unless digits were lost, no ratio is so far from 1 that a product of a few overflows."""
    padding = ((0, 0), (0, 0), (0, -ratios.shape[2] % FACTORS))
    grouped = jnp.pad(ratios, padding, constant_values=1).reshape(*ratios.shape[:2], -1, FACTORS)
    return jnp.sum(jnp.log(jnp.prod(grouped, axis=3)), axis=2)
