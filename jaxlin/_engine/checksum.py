"""A checksum of a call's arguments that is the same in every process that has the same ones."""

import dataclasses
import numbers
import types
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

DEEPEST = 24  # levels of nesting. A function's closure may hold that function itself


def checksum(tree: Any) -> np.uint32:
    """A checksum of a pytree's arrays, and of the classes, switches and functions in it."""
    total = 0
    for piece in _pieces(tree, DEEPEST):
        total = zlib.crc32(piece.encode() if isinstance(piece, str) else piece, total)
    return np.uint32(total)


def _pieces(thing: Any, depth: int) -> Iterator[Any]:
    """Never an address or a `hash`, which differ between processes."""
    if isinstance(thing, jax.Array | np.ndarray) and thing.dtype != object:
        is_key = jnp.issubdtype(thing.dtype, jax.dtypes.prng_key)
        array = np.ascontiguousarray(jax.random.key_data(thing) if is_key else thing)
        yield from (f"{array.dtype} {array.shape}", array.reshape(-1).view(np.uint8))
    elif isinstance(thing, str | numbers.Number | np.generic | None):
        yield repr(thing)
    else:
        yield getattr(thing, "__qualname__", type(thing).__qualname__)
        for part in _parts(thing) if depth else ():
            yield from _pieces(part, depth - 1)


def _parts(thing: Any) -> list[Any]:
    if dataclasses.is_dataclass(thing) and not isinstance(thing, type):
        return [getattr(thing, field.name) for field in dataclasses.fields(thing)]
    if isinstance(thing, Mapping):
        return sorted(thing.items(), key=lambda item: str(item[0]))
    if isinstance(thing, types.FunctionType):  # an optax optimizer keeps its settings in closures
        return [cell.cell_contents for cell in thing.__closure__ or ()]
    return list(thing) if isinstance(thing, tuple | list) else []
