"""The bases that are one formula each, and the choice of columns."""

import itertools
import math
import numbers
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlin._data.choices import as_choice, find_columns
from jaxlin._data.names import Named, Names, names_of, order_of, reordered
from jaxlin._data.numbers import read_setting
from jaxlin._data.ranges import POSITIVE, REAL, Range
from jaxlin._data.record import static
from jaxlin._data.text import brief
from jaxlin._run.tracing import surely
from jaxlin.basis._base import _as_basis, _Basis, numbered

_MAX_MONOMIALS = 100_000


@dataclass(frozen=True)
class Identity(_Basis):
    """The columns as they are.

    Examples:
        >>> (Identity() + Product())([[2, 3]]).tolist()
        [[2.0, 3.0, 6.0]]
    """

    _is_additive = True

    def _of_row(self, x: Array) -> Array:
        return x

    def _feature_names(self, columns: tuple[Any, ...]) -> tuple[Any, ...]:
        return columns

    def _sources(self, n_columns: int) -> list[tuple[int, ...]]:
        return [(j,) for j in range(n_columns)]


@dataclass(frozen=True)
class Sum(_Basis):
    """One feature: the sum of a row's columns."""

    def _of_row(self, x: Array) -> Array:
        return jnp.sum(x)


@dataclass(frozen=True)
class Product(_Basis):
    """One feature: the product of a row's columns."""

    def _of_row(self, x: Array) -> Array:
        return jnp.prod(x)


@dataclass(frozen=True)
class Norm(_Basis):
    """One feature: a row's Euclidean length. Its derivative at the origin is taken as 0."""

    def _of_row(self, x: Array) -> Array:
        size = jax.lax.stop_gradient(jnp.max(jnp.abs(x)))
        return size * jnp.linalg.norm(jnp.where(size == 0, 1, x / jnp.where(size == 0, 1, size)))


@dataclass(frozen=True, kw_only=True)
class Polynomial(_Basis):
    """All monomials from degree 1 to `degree`, lowest first. The intercept is left to the model.

    Examples:
        >>> Polynomial(degree=2)([[2, 3]]).tolist()
        [[2.0, 3.0, 4.0, 6.0, 9.0]]
    """

    degree: int = static()

    _ranges: ClassVar[dict[str, Range]] = {"degree": Range(1, 100, simpler="smaller")}

    def _of_row(self, x: Array) -> Array:
        return jnp.concatenate([jnp.prod(x[each], axis=1) for each in self._factors(len(x))])

    def _factors(self, n_features: int) -> list[np.ndarray]:
        """For each degree, the columns that each of its monomials multiplies."""
        return [
            np.array(list(itertools.combinations_with_replacement(range(n_features), degree)))
            for degree in range(1, self.degree + 1)
        ]

    def _feature_names(self, columns: tuple[Any, ...]) -> tuple[Any, ...]:
        def name(factors: np.ndarray) -> str:
            powers = Counter(factors.tolist()).items()
            return "*".join(f"{columns[j]}" + f"^{power}" * (power > 1) for j, power in powers)

        return (*columns, *map(name, itertools.chain(*self._factors(len(columns))[1:])))

    def _sources(self, n_columns: int) -> list[tuple[int, ...]]:
        return [tuple(each) for degree in self._factors(n_columns) for each in degree.tolist()]

    def _checked(self, names: Names, n_features: int) -> Self:
        if not isinstance(self.degree, numbers.Integral) or not 1 <= self.degree <= 100:
            raise ValueError(f"degree must be a whole number from 1 to 100, not {self.degree!r}.")
        if (count := math.comb(n_features + int(self.degree), n_features) - 1) > _MAX_MONOMIALS:
            raise ValueError(
                f"{n_features} columns have {count:,} monomials up to degree {self.degree}, and "
                f"the limit is {_MAX_MONOMIALS:,}. Lower the degree, or choose fewer columns."
            )
        return self


@dataclass(frozen=True, kw_only=True)
class Fourier(_Basis):
    r"""All $\cos(f x_j)$, then all $\sin(f x_j)$: by column $j$, then by angular frequency $f$.

    Examples:
        >>> Fourier(frequencies=[1, 2])([0]).tolist()
        [[1.0, 1.0, 0.0, 0.0]]
    """

    frequencies: Any

    _ranges: ClassVar[dict[str, Range]] = {"frequencies": REAL}
    _is_additive = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "frequencies", read_setting(self.frequencies, "frequencies"))

    def _of_row(self, x: Array) -> Array:
        angles = jnp.outer(x, jnp.atleast_1d(self.frequencies))
        return jnp.stack([jnp.cos(angles), jnp.sin(angles)])

    def _feature_names(self, columns: tuple[Any, ...]) -> tuple[Any, ...]:
        waves = [f"{wave}({column})" for wave in ("cos", "sin") for column in columns]
        return tuple(name for wave in waves for name in numbered(wave, np.size(self.frequencies)))

    def _sources(self, n_columns: int) -> list[tuple[int, ...]]:
        each = np.repeat(np.arange(n_columns), np.size(self.frequencies)).tolist()
        return [(j,) for j in 2 * each]

    def _checked(self, names: Names, n_features: int) -> Self:
        if np.ndim(self.frequencies) > 1 or np.size(self.frequencies) == 0:
            raise ValueError(
                f"frequencies must be a list of numbers, but has shape {self.frequencies.shape}."
            )
        return self


@dataclass(frozen=True, kw_only=True)
class RBF(Named, _Basis):
    r"""One feature for each centre $c$.

    $$\exp\left(-\lVert x - c \rVert^2 / (2\, \mathrm{width}^2)\right)$$

    Attributes:
        centers: Shape `(centres, features)`. A flat sequence is one column. A frame is matched to
            the columns by name.
        width: Above 0: a scalar, or one for each centre.
    """

    centers: Any
    width: Any

    _ranges: ClassVar[dict[str, Range]] = {"centers": REAL, "width": POSITIVE}

    def __post_init__(self) -> None:
        centers = read_setting(self.centers, "centers")
        self._keep_names(names_of(self.centers) if centers.ndim == 2 else None, self._names)
        object.__setattr__(self, "centers", centers[:, None] if centers.ndim == 1 else centers)
        object.__setattr__(self, "width", read_setting(self.width, "width"))

    def _of_row(self, x: Array) -> Array:
        width = jnp.reshape(self.width, (-1, 1))
        gaps = (x[None] - self.centers) / jnp.where(width > 0, width, jnp.nan)
        return jnp.exp(-jnp.sum(gaps**2, axis=1) / 2)

    def _checked(self, names: Names, n_features: int) -> Self:
        shape = np.shape(self.centers)
        if shape[1:] != (n_features,) or shape[0] == 0:
            raise ValueError(f"centers must have shape (centres, {n_features}), not {shape}.")
        if np.shape(self.width) not in ((), shape[:1]):
            raise ValueError(f"width must be a scalar, or {shape[0]} values: one for each centre.")
        if surely(lambda width: ~(np.asarray(width) > 0), self.width):
            raise ValueError(f"width must be above 0, not {brief(self.width)}.")
        if self._names is None:
            return self
        order = order_of(self._names, names, "centers")
        return replace(self, centers=reordered(self.centers, order), _names=None)


@dataclass(frozen=True)
class Columns(_Basis):
    """Some columns, by position or by a frame's names; or another basis of those alone.

    Within `Encoded`, the name of a text column stands for all of its indicators.

    Examples:
        >>> (Columns([2]) + Columns([0, 1], Product()))([[2, 3, 5]]).tolist()
        [[5.0, 6.0]]
    """

    columns: Any = static()
    basis: Any = Identity()

    def __post_init__(self) -> None:
        object.__setattr__(self, "columns", as_choice(self.columns))
        object.__setattr__(self, "basis", _as_basis(self.basis))

    def _of_row(self, x: Array) -> Array:
        return self.basis._of_row(x[np.array(self.columns)])

    def _feature_names(self, columns: tuple[Any, ...]) -> tuple[Any, ...]:
        return self.basis._feature_names(tuple(columns[j] for j in self.columns))

    def _sources(self, n_columns: int) -> list[tuple[int, ...]]:
        within = self.basis._sources(len(self.columns))
        return [tuple(self.columns[j] for j in each) for each in within]

    def _spline_marks(self, marks: tuple[bool, ...]) -> tuple[bool, ...]:
        return self.basis._spline_marks(tuple(marks[j] for j in self.columns))

    @property
    def _is_additive(self) -> bool:
        return self.basis._is_additive

    def _checked(self, names: Names, n_features: int) -> Self:
        by_column = [_indicators_of(column, names or ()) for column in self.columns]
        if any(isinstance(part, Product) for part in self.basis._parts):
            _refuse_product_of_levels(self.columns, by_column)
        positions = find_columns(tuple(itertools.chain(*by_column)), names, n_features)
        chosen = None if names is None else tuple(names[position] for position in positions)
        return replace(self, columns=positions, basis=self.basis._checked(chosen, len(positions)))


def _refuse_product_of_levels(columns: tuple[Any, ...], indicators: list[list[Any]]) -> None:
    for column, own in zip(columns, indicators, strict=True):
        if len(own) > 1:
            crossed = " * ".join(f"Columns([{each!r}])" for each in columns)
            raise ValueError(
                f"Product() would multiply the indicators {brief(own)} of {column!r} by each "
                f"other, which gives 0 in every row. For an interaction, use *, as in {crossed}."
            )


def _indicators_of(column: int | str, names: tuple[Any, ...]) -> list[Any]:
    """Such as `"stage=II"` and `"stage=III"` for `"stage"`. Any other column stands for itself."""
    if not isinstance(column, str) or column in names:
        return [column]
    return [name for name in names if str(name).startswith(f"{column}=")] or [column]
