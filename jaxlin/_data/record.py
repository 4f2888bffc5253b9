"""The base of every frozen dataclass that passes through `jit`, `vmap` and `pickle`."""

import dataclasses
import operator
from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin._run.tracing import is_traced

FORMAT = 3  # of pickles. See `added`
OWN_CLASSES: set[type] = set()  # `_stored` fills this. A user's class may change its own fields


def static(default: Any = dataclasses.MISSING, **options: Any) -> Any:
    """Mark a field as a switch, or as a setting that fixes a shape.

    A static field is not traced. Its value must be hashable, and a new one makes a new program.

    Args:
        default: The field's default.
        **options: Passed on to `dataclasses.field`.
    """
    return dataclasses.field(default=default, metadata={"static": True}, **options)


def added(default: Any, *, since: int, static: bool = False, **options: Any) -> Any:
    """A field that pickles of a format before `since` lack. They give it the default."""
    metadata = {"static": static, "since": since}
    return dataclasses.field(default=default, metadata=metadata, **options)


class Stored:
    """A frozen dataclass whose pickle holds its fields by name."""

    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[Any]]]
    _dropped: ClassVar[dict[str, range]] = {}  # former fields, and the formats that have them

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._restore(state, FORMAT)

    def _restore(self, stored: dict[str, Any], number: int) -> None:
        """A field takes its default only if it came after that format, as its `since` says."""
        fields = dataclasses.fields(self)
        stored = {k: v for k, v in stored.items() if number not in self._dropped.get(k, ())}
        later = {f.name: f.default for f in fields if f.metadata.get("since", 1) > number}
        expected = {field.name for field in fields} - set(later)
        if type(self) in OWN_CLASSES and set(stored) != expected:
            lacks, adds = sorted(expected - set(stored)), sorted(set(stored) - expected, key=str)
            faults = [f"lacks the fields {lacks}"] * bool(lacks)
            faults += [f"has the unknown fields {adds}"] * bool(adds)
            raise ValueError(
                f"This stored {type(self).__name__} {' and '.join(faults)}, so the file was "
                "damaged or altered. Load another copy, or make it again."
            )
        _fill(self, (later | stored).items())
        if number < FORMAT:
            _fill(self, self._migrated(number).items())

    def _migrated(self, number: int) -> dict[str, Any]:
        """The fields whose meaning has changed since that format, in today's meaning."""
        return {}


class Record(Stored):
    """Each subclass is a pytree, whose leaves are the fields not marked `static`."""

    _always_static: ClassVar[tuple[str, ...]] = ()  # names, should a subclass make fields of them

    def __init_subclass__(cls) -> None:
        # This runs before `@dataclass` has made the fields, so they are looked up on use.
        jax.tree_util.register_pytree_with_keys(
            cls, _flatten_with_keys, partial(_unflatten, cls), _flatten
        )

    def __getstate__(self) -> dict[str, Any]:
        # A pickled JAX array of float64 narrows silently when loaded with the x64 flag off.
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return {"format": FORMAT, "fields": jax.tree.map(_to_numpy, fields)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if set(state) != {"format", "fields"}:
            raise ValueError(f"This stored {type(self).__name__} is in no format of jaxlin's.")
        if state["format"] > FORMAT:
            raise ValueError(
                f"This {type(self).__name__} was stored in format {state['format']}, and this "
                f"jaxlin reads formats up to {FORMAT}. Upgrade jaxlin."
            )
        self._restore(state["fields"], state["format"])


def _to_numpy(leaf: Any) -> Any:
    concrete = isinstance(leaf, jax.Array) and not is_traced(leaf)
    return (
        np.asarray(leaf)
        if concrete and not jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)
        else leaf
    )


@cache
def _names(cls: Any) -> tuple[list[str], list[str]]:
    """Those of the leaves, and those of the static fields."""
    is_static = {
        field.name: field.metadata.get("static", field.name in cls._always_static)
        for field in dataclasses.fields(cls)
    }
    leaves = [name for name, static in is_static.items() if not static]
    return leaves, [name for name, static in is_static.items() if static]


@cache
def _getters(cls: Any) -> list[Callable[[Any], tuple[Any, ...]]]:
    """For those two kinds of field. A warm call flattens about a hundred records."""

    def getter(names: list[str]) -> Callable[[Any], tuple[Any, ...]]:
        if len(names) > 1:  # only then does it give a tuple
            return operator.attrgetter(*names)
        return lambda record: (getattr(record, names[0]),) if names else ()

    return list(map(getter, _names(cls)))


def _flatten(record: Record) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    cls: Any = type(record)
    leaves, fixed = _getters(cls)
    return leaves(record), fixed(record)


def _flatten_with_keys(record: Record) -> tuple[list[tuple[Any, Any]], tuple[Any, ...]]:
    cls: Any = type(record)
    leaves, fixed = _flatten(record)
    keys = map(jax.tree_util.GetAttrKey, _names(cls)[0])
    return list(zip(keys, leaves, strict=True)), fixed


def _unflatten(cls: Any, fixed: tuple[Any, ...], leaves: Iterable[Any]) -> Record:
    # Skips `__init__`: JAX rebuilds trees around placeholders that `__post_init__` would refuse.
    record, (of_leaves, of_fixed) = object.__new__(cls), _names(cls)
    _fill(record, zip(of_leaves + of_fixed, (*leaves, *fixed), strict=True))
    return record


def _fill(record: Stored, fields: Iterable[tuple[str, Any]]) -> None:
    for name, value in fields:
        object.__setattr__(record, name, value)
