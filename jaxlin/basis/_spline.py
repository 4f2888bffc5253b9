"""Natural cubic splines, as B-splines whose second derivative is 0 at both end knots."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxlin._data.entry import follows_rows
from jaxlin._data.features import Takes, read_features
from jaxlin._data.names import Named, Names, names_of, order_of
from jaxlin._data.numbers import read_setting
from jaxlin._data.ranges import REAL, Range
from jaxlin._run.tracing import refuse_traced, surely
from jaxlin.basis._base import _Basis, numbered

DEGREE = 3
OUTER_QUANTILES = 0.05, 0.95


@dataclass(frozen=True, kw_only=True)
class Spline(Named, _Basis):
    """A natural cubic spline in each column: cubic between its knots, and linear beyond them.

    A column with k knots gives k - 1 features, which are the columns of R's `ns`.

    Attributes:
        knots: Rising positions, the two ends included. One list serves every column. Otherwise
            give a list for each, in their order or in a dict by their names.

    Examples:
        >>> Spline(knots=[0, 1, 2])([0, 2, 3, 4]).shape
        (4, 2)
    """

    knots: Any

    _ranges: ClassVar[dict[str, Range]] = {"knots": REAL}
    _is_additive = True

    def __post_init__(self) -> None:
        knots = self.knots
        if isinstance(knots, Mapping) or hasattr(knots, "columns"):
            self._keep_names(tuple(getattr(knots, "columns", knots)))
            knots = [self.knots[name] for name in self._names or ()]
        if isinstance(knots, list | tuple) and len({np.shape(each) for each in knots}) > 1:
            knots = tuple(read_setting(each, "knots") for each in knots)
        else:
            knots = read_setting(knots, "knots")
        object.__setattr__(self, "knots", knots)

    @classmethod
    @follows_rows
    def at_quantiles(cls, X: Any, n: int = 4) -> Self:
        """With `n` knots in each column, evenly from its 5% to its 95% quantile.

        Knots that coincide count once. If all do, they are the column's least and largest values.
        A column with too few distinct values for its knots gets them at those values, so an
        indicator stays one linear feature. Missing values are skipped.
        """
        if not isinstance(n, int | np.integer) or n < 2:
            raise ValueError(f"n must be a whole number of knots, 2 or more, not {n!r}.")
        rows, names, _ = read_features(X, Takes(missing=True))
        fault = "at_quantiles needs concrete rows. Make the Spline outside the transform."
        refuse_traced(rows, TypeError(fault))
        knots = []
        for position, column in enumerate(np.asarray(rows, float).T):
            known = column[~np.isnan(column)]
            if len(np.unique(known)) < 2:
                name = names[position] if names else position
                raise ValueError(f"Column {name!r} of X is constant, so it has no knots. Drop it.")
            knots.append(_knots_for(known, n))
        named = names is not None and names_of(X) is not None
        return cls(knots=dict(zip(names or (), knots, strict=True)) if named else knots)

    def _of_row(self, x: Array) -> Array:
        if isinstance(self.knots, tuple):
            return jnp.concatenate([natural_spline(x[j], t) for j, t in enumerate(self.knots)])
        return jax.vmap(natural_spline, (0, None if self._is_shared else 0))(x, self.knots)

    @property
    def _is_shared(self) -> bool:
        return not isinstance(self.knots, tuple) and np.ndim(self.knots) < 2

    def _feature_names(self, columns: tuple[Any, ...]) -> tuple[Any, ...]:
        lists = [self.knots] * len(columns) if self._is_shared else self.knots
        terms = zip(columns, lists, strict=True)
        return tuple(name for column, knots in terms for name in numbered(column, len(knots) - 1))

    def _sources(self, n_columns: int) -> list[tuple[int, ...]]:
        lists = [self.knots] * n_columns if self._is_shared else self.knots
        return [(j,) for j, knots in enumerate(lists) for _ in range(len(knots) - 1)]

    def _spline_marks(self, marks: tuple[bool, ...]) -> tuple[bool, ...]:
        return (True,) * len(self._feature_names(marks))

    def _checked(self, names: Names, n_features: int) -> Self:
        if not self._is_shared and len(self.knots) != n_features:
            raise ValueError(
                f"knots has {len(self.knots)} lists, but the spline gets {n_features} columns. "
                "Give one for each, or choose some with Columns(names, Spline(...))."
            )
        for knots in self.knots if isinstance(self.knots, tuple) else [self.knots]:
            fits = np.ndim(knots) in (1, 2 - isinstance(self.knots, tuple)) and knots.shape[-1] > 1
            if not fits or surely(lambda t: ~(np.diff(t) > 0), knots):
                raise ValueError(
                    f"knots must be two or more numbers that rise, both ends included, or "
                    f"such a list for each column, not {knots}."
                )
        if (order := order_of(self._names, names, "knots")) is None:
            return self if self._names is None else replace(self, _names=None)
        return replace(self, knots=[self.knots[j] for j in order], _names=None)


def _knots_for(values: np.ndarray, n: int) -> np.ndarray:
    shares, distinct = np.linspace(*OUTER_QUANTILES, n), np.unique(values)
    knots = np.unique(np.quantile(values, shares))
    # A quantile may lie between two values. The values determine a spline unless there are fewer
    # of them than knots, or three knots have none between them.
    between = np.searchsorted(distinct, knots[2:]) - np.searchsorted(distinct, knots[:-2], "right")
    if len(knots) > len(distinct) or not between.all():
        knots = np.unique(np.quantile(values, shares, method="nearest"))
    return knots if len(knots) > 1 else distinct[[0, -1]]


def natural_spline(x: Float[Array, ""], knots: Float[Array, " k"]) -> Float[Array, " k-1"]:
    """NaN unless the knots rise."""
    knots = jnp.asarray(knots, float)
    inside = jnp.clip(x, knots[0], knots[-1])
    (slope_first, bend_first), (slope_last, bend_last) = _at_start(knots), _at_start(-knots[::-1])
    beyond = (x - inside) * jnp.where(x <= knots[0], slope_first, -slope_last[::-1])
    # The first B-spline is left to the intercept.
    values = (_b_splines(inside, knots) + beyond)[1:]
    first, last = bend_first[1:], bend_last[::-1][1:]
    # Two reflections turn the end conditions onto the first two axes. The others then meet them.
    values, last = _reflect(first, values)[1:], _reflect(first, last)[1:]
    return jnp.where(jnp.all(jnp.diff(knots) > 0), _reflect(last, values)[1:], jnp.nan)


def _b_splines(x: Float[Array, ""], knots: Float[Array, " k"]) -> Float[Array, " k+2"]:
    """By the recursion of Cox and de Boor, with each end knot taken four times."""
    t = jnp.concatenate([jnp.full(DEGREE, knots[0]), knots, jnp.full(DEGREE, knots[-1])])
    values = (np.arange(len(t) - 1) == DEGREE + jnp.sum(x >= knots[1:-1])).astype(float)
    for degree in range(1, DEGREE + 1):
        span = t[degree:] - t[:-degree]
        share = (x - t[:-degree]) / jnp.where(span > 0, span, 1)
        values = (share * values)[:-1] + ((1 - share) * values)[1:]
    return values


def _at_start(knots: Float[Array, " k"]) -> tuple[Float[Array, " k+2"], Float[Array, " k+2"]]:
    """The B-splines' slopes at the first knot, and a positive multiple of their curvatures."""
    near, far = knots[1] - knots[0], knots[min(2, len(knots) - 1)] - knots[0]
    slopes, bends = jnp.stack([-3 / near, 3 / near]), jnp.stack([1, -1 - near / far, near / far])
    return jnp.pad(slopes, (0, len(knots))), jnp.pad(bends, (0, len(knots) - 1))


def _reflect(direction: Float[Array, " m"], vector: Float[Array, " m"]) -> Float[Array, " m"]:
    """Householder's reflection that takes `direction` onto the first axis, signed as in R's QR."""
    length = jnp.where(direction[0] < 0, -1, 1) * jnp.sqrt(jnp.sum(direction**2))
    normal = direction + length * (np.arange(len(direction)) == 0)
    return vector - 2 * normal * jnp.sum(normal * vector) / jnp.sum(normal**2)
