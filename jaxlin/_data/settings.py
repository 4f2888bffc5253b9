"""Records that are compared by their values."""

import dataclasses
from typing import Any, ClassVar

import jax
import numpy as np

from jaxlin._data.ranges import Range
from jaxlin._data.record import Record
from jaxlin._data.text import brief


class Settings(Record):
    """A record that equals another with the same values, also where those are arrays."""

    _ranges: ClassVar[dict[str, Range]] = {}

    def _range(self, name: str) -> Range | None:
        return self._ranges.get(name)

    def __init_subclass__(cls: Any) -> None:
        super().__init_subclass__()
        # `@dataclass` keeps what a class itself defines, and its own versions fail on arrays.
        if "__eq__" not in vars(cls):
            cls.__eq__, cls.__hash__ = _equal, vars(cls).get("__hash__", _hash)
        if cls.__repr__ in (object.__repr__, _repr):
            cls.__repr__ = _repr


def _repr(record: Any) -> str:
    """As a dataclass prints, but without whole arrays."""
    shown = [field.name for field in dataclasses.fields(record) if field.repr]
    settings = ", ".join(f"{name}={brief(getattr(record, name))}" for name in shown)
    return f"{type(record).__qualname__}({settings})"


def _equal(record: Record, other: Any) -> bool:
    if type(record) is not type(other):
        return NotImplemented
    trees: list[Any] = [jax.tree.flatten(each) for each in (record, other)]
    (ours, our_tree), (theirs, their_tree) = trees
    return our_tree == their_tree and all(
        a is b or np.array_equal(a, b) for a, b in zip(ours, theirs, strict=True)
    )


def _hash(record: Record) -> int:
    leaves = jax.tree.leaves(record)
    return hash((type(record), *(np.asarray(leaf).item() for leaf in leaves if np.ndim(leaf) == 0)))
