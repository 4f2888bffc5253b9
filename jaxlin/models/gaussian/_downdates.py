"""Held-out densities of Gaussian classes, with one covariance or one for each."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxlin._data.data import Data
from jaxlin._data.precision import epsilon
from jaxlin.models._means import (
    Means,
    class_means,
    faint_columns,
    from_mean,
    gaps,
    nonzero,
    weights_by_class,
)
from jaxlin.models._shortcut import Densities, Downdate, HeldRows
from jaxlin.models.gaussian._covariance import log_normal
from jaxlin.models.gaussian._factor import shrink
from jaxlin.models.gaussian._folds import Scatter
from jaxlin.models.gaussian._row_space import in_row_space

MANY_CLASSES = 6


@dataclass(frozen=True)
class _Gaussians(Downdate):
    """Wide data keeps its `residuals`, in their own span. Other rows are read from `X`."""

    residuals: Float[Array, "rows size"] | None
    means: Means
    scatter: Scatter

    @classmethod
    def of(cls, data: Data, shrinkage: Array) -> Any:
        (n, d), means = data.X.shape, class_means(data)
        residuals = means.residuals(data.X, data.y)
        if d > n:
            residuals, means = in_row_space(residuals, means, data)

        def scatter(rows: Any, weights: Array, span: Array) -> Scatter:
            return Scatter.of(shrink(residuals[rows].T, weights, span, shrinkage, d), shrinkage, d)

        return cls(residuals if d > n else None, means, cls._scatters(scatter, data, means))

    @staticmethod
    def _scatters(scatter: Any, data: Data, means: Means) -> Scatter:
        raise NotImplementedError

    def any_nearly_constant(self) -> Bool[Array, ""] | None:
        """Wide rows need shrinkage, beside which no one column matters."""
        tall = self.residuals is None
        return faint_columns(self.means.span, self.means.mean).any() if tall else None

    def _from_own_mean(self, rows: HeldRows) -> Float[Array, "width size"]:
        if self.residuals is None:
            return self.means.residuals(rows.X, rows.y)
        return self.residuals[rows.numbers]


@dataclass(frozen=True)
class Pooled(_Gaussians):
    """Its log densities are those of each class, less that of the row's own."""

    @staticmethod
    def _scatters(scatter: Any, data: Data, means: Means) -> Scatter:
        return scatter(..., data.weights, means.span.max(axis=0))

    def numbers(self, width: int, *, quickly: bool) -> int:
        n_classes, size = self.means.mean.shape
        return size * (n_classes if quickly and width == 1 else max(size, width * n_classes))

    def log_densities(self, rows: HeldRows) -> Densities:
        residuals = self._from_own_mean(rows)
        pulls = weights_by_class(rows.y, rows.weights, len(rows.totals)) @ residuals
        shifts = pulls / nonzero(rows.totals)[:, None]
        fold = self.scatter.without(
            jnp.concatenate([residuals, shifts]),
            jnp.concatenate([rows.weights, rows.totals]),
            jnp.sum(rows.weights),
        )
        z = (residuals + shifts[rows.y]) @ fold.whitening.T
        centres = (self._gaps - shifts) @ fold.whitening.T
        apart = centres[None] - centres[rows.y][:, None]
        contrasts = jnp.sum(apart * (z[:, None] - apart / 2), axis=2)
        lengths = jnp.sum(apart**2, axis=2)
        sizes = lengths + jnp.sqrt(lengths * jnp.sum(z**2, axis=1, keepdims=True))
        return contrasts, fold.lost | _is_inexact(contrasts, fold.rounding_error * sizes)

    def quickly(self, rows: HeldRows) -> Densities:
        if len(rows.y) > 1:
            return self.log_densities(rows)
        y, weight, residual = rows.y[0], rows.weights[0], self._from_own_mean(rows)[0]
        # Without the row, its class's mean is `1 + recoil` times as far from it.
        recoil, u = weight / nonzero(rows.totals[y]), self.scatter.rotated @ residual
        fold = self.scatter.without_one(residual, u, weight * (1 + recoil), weight)
        centres = self._gaps @ self.scatter.rotated.T
        apart = centres[y][None] - centres
        along = jnp.sum(apart * (fold.stretch * u)[None], axis=1)
        length = jnp.sum(apart**2 * fold.stretch[None], axis=1)
        coupled = along * (2 + fold.pull * along) - recoil * (2 + recoil) * fold.leverage
        farther = jnp.where(jnp.arange(len(centres)) == y, 0, length + coupled / fold.margin)
        contrasts = -fold.kept * farther[None] / 2
        sizes = jnp.sqrt(length * fold.leverage) + jnp.abs(coupled) / fold.margin
        return contrasts, fold.lost | _is_inexact(contrasts, fold.rounding_error * sizes[None])

    @property
    def _gaps(self) -> Float[Array, "classes size"]:
        return gaps(self.means.mean, self.means.remainder, jnp.argmax(self.means.total[:, 0]))


@dataclass(frozen=True)
class Separate(_Gaussians):
    """`scatter` is a stack, and a fold changes only those of its own rows' classes."""

    @staticmethod
    def _scatters(scatter: Any, data: Data, means: Means) -> Scatter:
        """With many classes, one of about the usual size reads only a window of the sorted rows."""
        n, n_classes = len(data.weights), len(means.mean)
        window, order = -(-2 * n // n_classes), jnp.argsort(data.y)

        def from_rows(rows: Any, k: Array) -> Scatter:
            return scatter(rows, jnp.where(data.y[rows] == k, data.weights[rows], 0), means.span[k])

        def of_class(k: Array) -> Scatter:
            if n_classes < MANY_CLASSES:
                return from_rows(..., k)
            rows = jax.lax.dynamic_slice_in_dim(order, jnp.sum(data.y < k), window)
            fits = jnp.sum(data.y == k) <= window
            return jax.lax.cond(fits, lambda: from_rows(rows, k), lambda: from_rows(..., k))

        return jax.lax.map(jax.checkpoint(of_class), jnp.arange(n_classes))

    def numbers(self, width: int, *, quickly: bool) -> int:
        n_classes, size = self.means.mean.shape
        changed = 0 if quickly and width == 1 else min(width, n_classes)
        return size * max(size * changed, width * n_classes)

    def log_densities(self, rows: HeldRows) -> Densities:
        residuals, n_classes = self._from_each_mean(rows), len(rows.totals)

        def changed(k: Int[Array, ""]) -> tuple[Array, Array, Array]:
            weights, total = jnp.where(rows.y == k, rows.weights, 0), rows.totals[k]
            shift = (weights @ residuals[k] / nonzero(total))[None]
            fold = self._of_class(k).without(
                jnp.concatenate([residuals[k], shift]), jnp.append(weights, total), weights.sum()
            )
            forms = jnp.sum(((residuals[k] + shift) @ fold.whitening.T) ** 2, axis=1)
            return (
                log_normal(forms, fold.log_det, self.scatter.d),
                fold.rounding_error * forms,
                fold.lost,
            )

        classes = rows.y if len(rows.y) < n_classes else jnp.arange(n_classes)
        values, errors, lost = jax.vmap(changed)(classes)
        if len(rows.y) < n_classes:
            white = jnp.einsum("kij,kwj->kwi", self.scatter.whitening, residuals)
            values = self._unchanged(white).at[classes].set(values)
            errors = jnp.zeros_like(values).at[classes].set(errors)
        return values.T, lost.any() | _has_inexact_gap(values.T, errors.T)

    def quickly(self, rows: HeldRows) -> Densities:
        if len(rows.y) > 1:
            return self.log_densities(rows)
        y, weight, residuals = rows.y[0], rows.weights[0], self._from_each_mean(rows)
        white = jnp.einsum("kij,kwj->kwi", self.scatter.rotated, residuals)
        recoil = weight / nonzero(rows.totals[y])
        fold = self._of_class(y).without_one(
            residuals[y, 0], white[y, 0], weight * (1 + recoil), weight
        )
        form = fold.kept * (1 + recoil) ** 2 * fold.leverage / fold.margin
        own = log_normal(form, fold.log_det, self.scatter.d)
        is_own = jnp.arange(len(white))[None] == y
        values = jnp.where(is_own, own, self._unchanged(white).T)
        return values, fold.lost | _has_inexact_gap(
            values, jnp.where(is_own, fold.rounding_error * form, 0)
        )

    def _from_each_mean(self, rows: HeldRows) -> Float[Array, "classes width size"]:
        mean, remainder = self.means.mean[:, None], self.means.remainder[:, None]
        if self.residuals is None:
            return from_mean(rows.X, mean, remainder)
        return self._from_own_mean(rows)[None] + (self.means.mean[rows.y][None] - mean)

    def _of_class(self, k: Int[Array, ""]) -> Scatter:
        return jax.tree.map(lambda stack: stack[k], self.scatter)

    def _unchanged(self, white: Float[Array, "classes width size"]) -> Array:
        return log_normal(jnp.sum(white**2, axis=2), self.scatter.log_det[:, None], self.scatter.d)


def _is_inexact(contrasts: Float[Array, "width classes"], errors: Array) -> Bool[Array, ""]:
    """Measured from a distant class, the gaps between the near ones lose digits too."""
    rounding = 4 * epsilon() * jnp.abs(contrasts) * (contrasts.shape[1] > 2)
    return _has_inexact_gap(contrasts, errors + rounding)


def _has_inexact_gap(values: Float[Array, "width classes"], errors: Array) -> Bool[Array, ""]:
    """Large densities that nearly tie need more of their digits than any one does alone."""
    best = jnp.arange(values.shape[1])[None] == jnp.argmax(values, axis=1, keepdims=True)
    gap = jnp.max(values, axis=1, keepdims=True) - values
    errors += jnp.sum(jnp.where(best, errors, 0), axis=1, keepdims=True)
    return jnp.any(~best & (errors > epsilon() ** 0.55 * jnp.maximum(gap, 1)))
