"""Settings and parameters that carry names, such as a covariance frame, matched by those names."""

from collections.abc import Hashable, Mapping
from typing import Any, TypeAlias, TypeVar

import jax
import narwhals.stable.v2 as nw
import numpy as np

from jaxlin._data.numbers import as_array, as_narwhals
from jaxlin._data.status import warn_of

Names: TypeAlias = tuple[Hashable, ...] | None
T = TypeVar("T")


class NamedArray(np.ndarray):
    """An array that remembers the names along each axis of the series or frame that it was.

    The names are no field of a record, so that trees with and without them have one structure. An
    array that is computed from this one has none.
    """

    axes: tuple[Names, ...] = ()

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else np.asarray(array)

    def __deepcopy__(self, memo: Any) -> "NamedArray":
        return named(np.array(self), self.axes)

    def __repr__(self) -> str:
        return repr(np.asarray(self))


def named(values: Any, axes: tuple[Names, ...]) -> Any:
    """`values` with these names along its axes, if there are any and it is concrete."""
    if not isinstance(values, np.ndarray) or len(axes) != values.ndim or not any(axes):
        return values
    array = values.view(NamedArray)
    array.axes = axes
    return array


def axes_of(value: Any) -> tuple[Names, ...]:
    """The names along each axis, or `()` if there are none."""
    if isinstance(value, NamedArray):
        return value.axes
    if isinstance(value, Mapping):
        return (tuple(value),)
    if nw.dependencies.is_pandas_series(value) or nw.dependencies.is_pandas_dataframe(value):
        return tuple(map(tuple, value.axes))
    frame = as_narwhals(value) if hasattr(value, "shape") else None
    return (None, tuple(frame.columns)) if isinstance(frame, nw.DataFrame) else ()


def names_of(value: Any) -> Names:
    """Along the last axis."""
    return (axes_of(value) or (None,))[-1]


def keeping_names(value: Any, name: str) -> Any:
    """A list, a series, a frame or a masked array as an array. Any other value stays as it is."""
    if isinstance(value, list | tuple | np.ma.MaskedArray) or hasattr(value, "to_numpy"):
        return named(as_array(value, name), axes_of(value))
    return value


def in_order(value: Any, wanted: Names, name: str, whose: str = "the columns of X") -> Any:
    """`value`, in the order of the `wanted` names if it has names too, and otherwise as it is.

    Args:
        name: The value's, for messages.
        whose: What the wanted names are those of.
    """
    own, keyed = names_of(value), isinstance(value, Mapping)
    if own is None or (wanted is None and not keyed):
        return value
    if wanted is None:
        raise TypeError(f"{name} is a dict, but {whose} have no names. Pass a list in their order.")
    if _is_reordering(own, wanted):
        return as_array([value[key] for key in wanted], name) if keyed else _taken(value, wanted)
    if not keyed and (len(own) != len(wanted) or own == tuple(range(len(own)))):
        return value  # a wrong shape has its own message, and a default index names nothing
    fault = f"{name} has the names {list(own[:5])}, but {whose} are {list(wanted[:5])}."
    if keyed or set(own) & set(wanted):
        lacking = [each for each in wanted if each not in own]
        raise ValueError(
            f"{fault} It lacks {lacking[:5]}. Rename it, or pass a list in their order."
        )
    warn_of([f"{fault} It is matched by position. If that is meant, pass it as an array."])
    return value


def leaves_in_order(tree: T, wanted: Names) -> T:
    """For leaves of unknown meaning: only those whose names are exactly the `wanted` ones."""

    def match(leaf: Any) -> Any:
        matches = any(_is_reordering(names, wanted) for names in axes_of(leaf))
        return _taken(leaf, wanted) if matches else leaf

    return tree if wanted is None else jax.tree.map(match, tree)


def _is_reordering(own: Names, wanted: Names) -> bool:
    """The same order counts as one too."""
    if own is None or wanted is None:
        return False
    return len(own) == len(wanted) == len(set(own)) and set(own) == set(wanted)


def _taken(value: Any, wanted: Any) -> np.ndarray:
    array = np.asarray(value)
    for axis, own in enumerate(axes_of(value)):
        if own is not None and _is_reordering(own, wanted):
            places = {name: place for place, name in enumerate(own)}
            array = array.take([places[name] for name in wanted], axis)
    return array
