"""What every basis is, and how bases and bare functions are joined."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxlin._data.entry import follows_rows
from jaxlin._data.features import Takes, read_features
from jaxlin._data.memory import check_array
from jaxlin._data.names import Names
from jaxlin._data.precision import in_working_precision
from jaxlin._data.record import static
from jaxlin._data.settings import Settings
from jaxlin._data.text import brief
from jaxlin._run.program import Program
from jaxlin._run.user_code import call_watched


@dataclass(frozen=True)
class _Basis(Settings):
    """A pytree that maps `(rows, features)` to `(rows, new features)`, each row by itself.

    `a + b` has the features of both, and `a * b` every product of a feature of each.
    """

    @follows_rows
    def __call__(self, X: Any) -> Float[Array, "rows new"]:
        X, names, _ = read_features(X, Takes())
        return self._of_rows(X, names)

    def _of_rows(self, X: Any, names: Names = None) -> Float[Array, "rows new"]:
        """For rows that have been read."""
        return _expand(jax.tree.map(in_working_precision, self._checked(names, X.shape[1])), X)

    def __add__(self, other: Any) -> "_Basis":
        return _Joined((*self._parts, *_as_basis(other)._parts))

    def __radd__(self, other: Any) -> "_Basis":
        return _as_basis(other) + self

    def __mul__(self, other: Any) -> "_Basis":
        return _Crossed(self, _as_basis(other))

    def __rmul__(self, other: Any) -> "_Basis":
        return _as_basis(other) * self

    @property
    def _parts(self) -> tuple["_Basis", ...]:
        return (self,)

    def _of_row(self, x: Float[Array, " features"]) -> Array:
        raise NotImplementedError

    def _checked(self, names: Names, n_features: int) -> Self:
        """Refuse concrete settings that do not suit the columns, and turn names into positions."""
        return self

    def _feature_names(self, columns: tuple[Any, ...]) -> tuple[Any, ...]:
        """For a basis that has been checked. By default, a function of all its columns."""
        count = jax.eval_shape(lambda x: self._of_row(x), np.zeros(len(columns))).size
        shown = columns if len(columns) <= 3 else (columns[0], "...", columns[-1])
        name = f"{self._function_name}({', '.join(map(str, shown))})"
        return (name,) if count == 1 else numbered(name, count)

    def _sources(self, n_columns: int) -> list[tuple[int, ...]]:
        """The columns that each feature is made from, for a basis that has been checked."""
        every = tuple(range(n_columns))
        return [every] * len(self._feature_names(every))

    def _spline_marks(self, marks: tuple[bool, ...]) -> tuple[bool, ...]:
        """Mark the features of splines, given those among the columns, for a checked basis."""
        return tuple(any(marks[j] for j in each) for each in self._sources(len(marks)))

    @property
    def _is_additive(self) -> bool:
        """True if each feature is a function of one column, and is NaN where that is."""
        return False

    @property
    def _hides_sources(self) -> bool:
        """True if a feature may be made from fewer columns than `_sources` says."""
        return False

    @property
    def _function_name(self) -> str:
        return type(self).__name__.lower()


@dataclass(frozen=True)
class Function(_Basis):
    """Any JAX function of one row that gives a number or a vector.

    `WithBasis` and `+` wrap a bare function in this. Each new function is traced again, and only
    a `def` of your own, in a module, can be pickled.

    Examples:
        >>> from jaxlin.basis import Identity
        >>> (Identity() + jnp.cos)([0]).tolist()
        [[0.0, 1.0]]
    """

    fn: Callable[[Array], Any] = static()

    _hides_sources = True

    def _of_row(self, x: Array) -> Array:
        try:
            return jnp.asarray(call_watched(self.fn, x), float)
        except (IndexError, TypeError) as error:
            error.add_note(
                f"A basis function gets one row, of shape {x.shape}, and must use jax.numpy."
            )
            raise

    @property
    def _function_name(self) -> str:
        name = getattr(self.fn, "__name__", "")
        return name if name.isidentifier() else "f"


@dataclass(frozen=True, repr=False)
class _Joined(_Basis):
    """The features of several bases, side by side."""

    bases: tuple[_Basis, ...]

    @property
    def _parts(self) -> tuple[_Basis, ...]:
        return self.bases

    def _of_row(self, x: Array) -> Array:
        return jnp.concatenate([basis._of_row(x).ravel() for basis in self.bases])

    def _checked(self, names: Names, n_features: int) -> Self:
        return replace(self, bases=tuple(basis._checked(names, n_features) for basis in self.bases))

    def _feature_names(self, columns: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(name for basis in self.bases for name in basis._feature_names(columns))

    def _sources(self, n_columns: int) -> list[tuple[int, ...]]:
        return [each for basis in self.bases for each in basis._sources(n_columns)]

    def _spline_marks(self, marks: tuple[bool, ...]) -> tuple[bool, ...]:
        return tuple(mark for basis in self.bases for mark in basis._spline_marks(marks))

    @property
    def _is_additive(self) -> bool:
        return all(basis._is_additive for basis in self.bases)

    @property
    def _hides_sources(self) -> bool:
        return any(basis._hides_sources for basis in self.bases)

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.bases))


@dataclass(frozen=True, repr=False)
class _Crossed(_Basis):
    """An interaction: each feature of `left` times each of `right`, which changes fastest."""

    left: _Basis
    right: _Basis

    def _of_row(self, x: Array) -> Array:
        return jnp.outer(self.left._of_row(x).ravel(), self.right._of_row(x).ravel())

    def _checked(self, names: Names, n_features: int) -> Self:
        left, right = (basis._checked(names, n_features) for basis in (self.left, self.right))
        return replace(self, left=left, right=right)

    def _feature_names(self, columns: tuple[Any, ...]) -> tuple[Any, ...]:
        pairs = product(self.left._feature_names(columns), self.right._feature_names(columns))
        return tuple(f"{a}:{b}" for a, b in pairs)

    def _sources(self, n_columns: int) -> list[tuple[int, ...]]:
        pairs = product(self.left._sources(n_columns), self.right._sources(n_columns))
        return [a + b for a, b in pairs]

    def _spline_marks(self, marks: tuple[bool, ...]) -> tuple[bool, ...]:
        pairs = product(self.left._spline_marks(marks), self.right._spline_marks(marks))
        return tuple(map(any, pairs))

    @property
    def _hides_sources(self) -> bool:
        return self.left._hides_sources or self.right._hides_sources

    def __repr__(self) -> str:
        sides = self.left, self.right
        return " * ".join(f"({b!r})" if isinstance(b, _Joined) else repr(b) for b in sides)


def _as_basis(basis: Any) -> _Basis:
    if isinstance(basis, type) or not callable(basis):
        raise TypeError(
            "A basis must be an instance from jaxlin.basis, such as Norm(), or a function of a "
            f"row, not {brief(basis)}."
        )
    return basis if isinstance(basis, _Basis) else Function(basis)


@Program
def _expand(basis: _Basis, X: Float[Array, "rows features"]) -> Float[Array, "rows new"]:
    features = jax.vmap(lambda x: basis._of_row(x).ravel())(X)
    check_array(features.shape, "The basis's features", "Choose a smaller basis.")
    return features


def numbered(name: Any, count: int) -> tuple[str, ...]:
    """From 1, as R numbers the columns of a term."""
    return tuple(f"{name}[{number}]" for number in range(1, count + 1))
