"""Primitives that move elements to places that are known beforehand."""

import math
from typing import Any

import numpy as np

from jaxlin._run.primitives.table import VIEW, Equation, Kernel, require, rule

SMALL = 2**10  # elements, up to which filling an array is quicker than `np.broadcast_to`


@rule("copy", "stop_gradient", work=VIEW)
def _identity(eqn: Equation) -> Kernel:
    return lambda x: x


@rule("optimization_barrier", work=VIEW)
def _identities(eqn: Equation) -> Kernel:
    return lambda *operands: operands


@rule("device_put", work=VIEW, ignored=("copy_semantics",))
def _device_put(eqn: Equation, *, devices: Any, srcs: Any) -> Kernel:
    require(all(each is None for each in (*devices, *srcs)), "a move to a certain device")
    return _identities(eqn)


@rule("empty", "empty2", ignored=("shape", "dtype", "memory_space"))
def _empty(eqn: Equation) -> Kernel:
    return lambda: np.zeros(eqn.output.shape, eqn.output.dtype)


@rule("iota")
def _iota(eqn: Equation, *, dtype: Any, shape: Any, dimension: int) -> Kernel:
    aligned = [size if axis == dimension else 1 for axis, size in enumerate(shape)]
    return lambda: np.broadcast_to(np.arange(shape[dimension], dtype=dtype).reshape(aligned), shape)


@rule("broadcast_in_dim", work=VIEW)
def _broadcast_in_dim(eqn: Equation, *, shape: Any, broadcast_dimensions: Any) -> Kernel:
    require(list(broadcast_dimensions) == sorted(broadcast_dimensions), "a transposing broadcast")
    sizes = dict(zip(broadcast_dimensions, eqn.inputs[0].shape, strict=True))
    aligned = tuple(sizes.get(axis, 1) for axis in range(len(shape)))
    if aligned == shape:
        return lambda x: x.reshape(shape)
    if math.prod(shape) > SMALL:
        return lambda x: np.broadcast_to(x.reshape(aligned), shape)

    def fill(x: Any) -> Any:
        result = np.empty(shape, x.dtype)
        result[...] = x.reshape(aligned)
        return result

    return fill


@rule("reshape", work=VIEW)
def _reshape(eqn: Equation, *, new_sizes: Any, dimensions: Any) -> Kernel:
    if dimensions is None:
        return lambda x: x.reshape(new_sizes)
    return lambda x: x.transpose(dimensions).reshape(new_sizes)


@rule("squeeze", work=VIEW)
def _squeeze(eqn: Equation, *, dimensions: Any) -> Kernel:
    return lambda x: x.squeeze(dimensions)


@rule("transpose", work=VIEW)
def _transpose(eqn: Equation, *, permutation: Any) -> Kernel:
    return lambda x: x.transpose(permutation)


@rule("rev", work=VIEW)
def _rev(eqn: Equation, *, dimensions: Any) -> Kernel:
    return lambda x: np.flip(x, dimensions)


@rule("slice", work=VIEW)
def _slice(eqn: Equation, *, start_indices: Any, limit_indices: Any, strides: Any) -> Kernel:
    index = tuple(map(slice, start_indices, limit_indices, strides or [1] * len(start_indices)))
    return lambda x: x[index]


@rule("split", work=VIEW)
def _split(eqn: Equation, *, sizes: Any, axis: int) -> Kernel:
    ends, before = np.cumsum(sizes), (slice(None),) * axis
    parts = [(*before, slice(end - size, end)) for size, end in zip(sizes, ends, strict=True)]
    return lambda x: [x[part] for part in parts]


@rule("unstack", work=VIEW)
def _unstack(eqn: Equation, *, axis: int) -> Kernel:
    return lambda x: list(np.moveaxis(x, axis, 0))


@rule("concatenate")
def _concatenate(eqn: Equation, *, dimension: int) -> Kernel:
    return lambda *operands: np.concatenate(operands, dimension)


@rule("stack")
def _stack(eqn: Equation, *, axis: int) -> Kernel:
    return lambda *operands: np.stack(operands, axis)


@rule("tile")
def _tile(eqn: Equation, *, reps: Any) -> Kernel:
    return lambda x: np.tile(x, reps)


@rule("pad")
def _pad(eqn: Equation, *, padding_config: Any) -> Kernel:
    """Each axis has padding before, after and between its elements. The first two may cut."""
    padded, places, kept = [], [], []
    for size, (before, after, between) in zip(eqn.inputs[0].shape, padding_config, strict=True):
        start = max(before, 0)
        end = start + size + between * max(size - 1, 0)
        padded.append(end + max(after, 0))
        places.append(slice(start, end, between + 1))
        kept.append(slice(max(-before, 0), end + after))

    def pad(x: Any, value: Any) -> Any:
        result = np.full(padded, value, x.dtype)
        result[tuple(places)] = x
        return result[tuple(kept)]

    return pad
