"""Settings and parameters that carry names, such as a covariance frame, matched by those names."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import jax
import narwhals.stable.v2 as nw
import numpy as np

from jaxlin._data.numbers import as_array, as_narwhals
from jaxlin._data.record import added
from jaxlin._data.status import warn_of

Names: TypeAlias = tuple[Hashable, ...] | None
T = TypeVar("T")

COLUMNS = "the columns of X"


@dataclass(frozen=True, eq=False)
class Named:
    """A record that turns a series or a frame into an array, and keeps the features' names.

    They are static, so they outlast `jit` and `grad`. They are `None` unless the user gave some.
    """

    _names: Names = added(None, since=2, static=True, kw_only=True, repr=False)

    def _keep_names(self, *candidates: Names) -> None:
        object.__setattr__(self, "_names", next(filter(None, candidates), None))


def column_names(columns: Names, n_features: int) -> tuple[Any, ...]:
    return columns or tuple(f"x{j}" for j in range(n_features))


def names_of(value: Any) -> Names:
    """Along the last axis. A default index, which only counts from 0, names nothing."""
    if isinstance(value, Named):
        return value._names
    if isinstance(value, Mapping):
        return tuple(value)
    names = _last_axis(value)
    return None if names == tuple(range(len(names or ()))) else names


def has_names(tree: Any) -> bool:
    """Whether any setting within a model does."""
    return bool(_names_within(tree))


def names_any(tree: Any, wanted: tuple[Hashable, ...]) -> bool:
    """Whether any setting within a model has just the `wanted` names, in any order."""
    return set(wanted) in map(set, _names_within(tree))


def _names_within(tree: Any) -> list[tuple[Hashable, ...]]:
    leaves = jax.tree.leaves(tree, lambda node: bool(names_of(node)))
    return list(filter(None, map(names_of, leaves)))


def order_of(own: Names, wanted: Names, name: str, whose: str = COLUMNS) -> np.ndarray | None:
    """Where each of the `wanted` names lies among a value's `own`, or `None` to go by position.

    Args:
        name: The value's, for messages.
        whose: What the wanted names are those of.
    """
    if own is None or wanted is None or own == wanted or len(own) != len(wanted):
        return None  # a wrong length has a message of its own
    places = {each: place for place, each in enumerate(own)}
    if not (lacking := [each for each in wanted if each not in places]):
        return np.array([places[each] for each in wanted])
    fault = f"{name} has the names {list(own[:5])}, but {whose} are {list(wanted[:5])}."
    if any(places.get(each, place) != place for place, each in enumerate(wanted)):
        raise ValueError(f"{fault} It lacks {lacking[:5]}. Rename it, or pass an array.")
    warn_of([f"{fault} It is matched by position. If that is meant, pass it as an array."])
    return None


def in_order(value: Any, wanted: Names, name: str, whose: str = COLUMNS) -> Any:
    """A series or a dict in the order of the `wanted` names. Any other value stays as it is."""
    if not isinstance(value, Mapping):
        order = order_of(names_of(value), wanted, name, whose)
        return value if order is None else as_array(value, name)[..., order]
    if wanted is None:
        raise TypeError(f"{name} is a dict, but {whose} have no names. Pass a list in their order.")
    if set(value) != set(wanted):
        raise ValueError(
            f"{name} has the keys {list(value)[:5]}, but {whose} are {list(wanted[:5])}. It lacks "
            f"{[each for each in wanted if each not in value][:5]}. Give it just those keys."
        )
    return as_array([value[key] for key in wanted], name)


def square_in_order(matrix: Any, wanted: Names, name: str, whose: str = COLUMNS) -> Any:
    """`in_order` for a matrix of features by features. Its rows follow its columns in any case."""
    if (own := names_of(matrix)) is None or np.shape(matrix) != (len(own), len(own)):
        return matrix
    values, rows = as_array(matrix, name), tuple(getattr(matrix, "index", own))
    if set(rows) == set(own):
        values = values[[rows.index(each) for each in own]]
    return reordered(values, order_of(own, wanted, name, whose), axes=2)


def reordered(values: Any, order: np.ndarray | None, axes: int = 1) -> Any:
    """Along the last one or two axes."""
    if order is None:
        return values
    return values[..., order] if axes == 1 else values[..., order[:, None], order[None]]


def leaves_in_order(tree: T, wanted: Names) -> T:
    """For a user's fields, of unknown meaning: those that have exactly the `wanted` names."""

    def match(leaf: Any) -> Any:
        if (own := names_of(leaf)) is None or set(own) != set(wanted or ()):
            return leaf
        square = np.ndim(leaf) == 2 and set(getattr(leaf, "index", ())) == set(own)
        return (square_in_order if square else in_order)(leaf, wanted, "A setting")

    return tree if wanted is None else jax.tree.map(match, tree)


def _last_axis(value: Any) -> Names:
    if nw.dependencies.is_pandas_series(value):
        return tuple(value.index)
    frame = as_narwhals(value) if hasattr(value, "columns") else None
    return tuple(frame.columns) if isinstance(frame, nw.DataFrame) else None
