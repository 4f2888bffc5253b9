"""Primitives that read or write windows of an array, at places that are known only as it runs.

Out of range, NumPy raises or counts from the end. XLA moves the window until it fits, or else
fills it (reading) or drops it (writing) as a whole.
"""

import math
from typing import Any

import numpy as np
from jax.lax import GatherScatterMode as Mode

from jaxlin._run.primitives.table import Equation, Kernel, require, rule

LOCATING = 8000  # the work of finding any windows


def _window(starts: Any, sizes: Any, shape: Any) -> tuple[slice, ...]:
    fitted = [
        min(max(int(start), 0), whole - size)
        for start, size, whole in zip(starts, sizes, shape, strict=True)
    ]
    return tuple(slice(start, start + size) for start, size in zip(fitted, sizes, strict=True))


@rule("dynamic_slice")
def _dynamic_slice(eqn: Equation, *, slice_sizes: Any) -> Kernel:
    return lambda x, *starts: x[_window(starts, slice_sizes, x.shape)]


@rule("dynamic_update_slice")
def _dynamic_update_slice(eqn: Equation) -> Kernel:
    def update(x: Any, new: Any, *starts: Any) -> Any:
        result = np.array(x)
        result[_window(starts, new.shape, x.shape)] = new
        return result

    return update


class _Windows:
    """Where the elements of a gather's result, or of a scatter's updates, lie in the flat operand.

    That array has batch axes, which pick a vector of starts from `indices`, and `window_axes`,
    which run along the window. An element's place is a sum over the operand's axes:

        place = sum of stride[axis] * (start[axis] + offset in the window[axis] + batch[axis])

    Args:
        sizes: The window's, along each of the operand's axes.
        indexed: The operand's axes that a vector of starts refers to.
        flat: Those along which the window has size 1, and no axis.
        batching: Pairs of an operand's axis and the batch axis that it moves along with.
    """

    def __init__(
        self, eqn: Equation, sizes: Any, indexed: Any, flat: Any, window_axes: Any, batching: Any
    ) -> None:
        shape, batch_shape = eqn.inputs[0].shape, eqn.inputs[1].shape[:-1]
        require(math.prod(shape), "windows of an empty array")
        require(eqn.inputs[1].dtype != np.uint64, "indices that int64 may not hold")
        strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        self._strides = np.array([strides[axis] for axis in indexed], np.int64)
        self._last_starts = np.array([shape[axis] - sizes[axis] for axis in indexed], np.int64)

        rank = len(batch_shape) + len(window_axes)
        batch_axes = [axis for axis in range(rank) if axis not in window_axes]
        batch_sizes = dict(zip(batch_axes, batch_shape, strict=True))
        self._batch_shape = [batch_sizes.get(axis, 1) for axis in range(rank)]

        def along(own_axis: int, count: int, stride: int) -> np.ndarray:
            aligned = [count if axis == own_axis else 1 for axis in range(rank)]
            return (stride * np.arange(count)).reshape(aligned)

        spanned = [axis for axis in range(len(shape)) if axis not in flat]
        self._offsets = np.zeros((), np.int64)
        for axis, own_axis in zip(spanned, window_axes, strict=True):
            self._offsets = self._offsets + along(own_axis, sizes[axis], strides[axis])
        for axis, batch in batching:
            self._offsets = self._offsets + along(batch_axes[batch], shape[axis], strides[axis])
        # Single entries of a vector, as in a sparse product, are found at their own indices.
        self._plain = len(shape) == len(indexed) == 1 and not window_axes

    def locate(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """The places, with each window moved to fit; and which ones did fit, unless all did."""
        if (
            self._plain
            and indices.size
            and indices.min() >= 0
            and indices.max() <= self._last_starts[0]
        ):
            return indices.reshape(self._batch_shape), None
        starts = np.minimum(np.maximum(indices, 0), self._last_starts)
        places = (starts @ self._strides).reshape(self._batch_shape) + self._offsets
        if (unmoved := starts == indices).all():
            return places, None
        return places, unmoved.all(axis=-1).reshape(self._batch_shape)


def _each(eqn: Equation, work: float) -> float:
    """The work for one entry, which is a third as much in a vector."""
    return work / 3 if eqn.inputs[0].ndim == 1 else work


def _check_mode(mode: Any) -> None:
    require(mode in (Mode.CLIP, Mode.FILL_OR_DROP, Mode.PROMISE_IN_BOUNDS), f"the mode {mode}")


@rule(
    "gather",
    work=lambda eqn: LOCATING + _each(eqn, 3) * (eqn.size + eqn.inputs[1].size),
    ignored=("unique_indices", "indices_are_sorted"),
)
def _gather(
    eqn: Equation, *, dimension_numbers: Any, slice_sizes: Any, mode: Any, fill_value: Any
) -> Kernel:
    _check_mode(mode)
    if not math.prod(eqn.output.shape):  # as from an X without columns
        return lambda x, indices: np.zeros(eqn.output.shape, eqn.output.dtype)
    window_axes, collapsed, indexed, batched, batches = dimension_numbers
    batching = zip(batched, batches, strict=True)
    windows = _Windows(eqn, slice_sizes, indexed, (*collapsed, *batched), window_axes, batching)

    def gather(x: Any, indices: Any) -> Any:
        places, fits = windows.locate(indices)
        found = x.take(places)
        if fits is None or mode != Mode.FILL_OR_DROP:
            return found
        return np.where(fits, found, np.asarray(fill_value, x.dtype))

    return gather


def _enter_scatter(name: str, combine_at: Kernel) -> None:
    @rule(
        name,
        work=lambda eqn: LOCATING + 0.5 * eqn.size + _each(eqn, 8) * eqn.inputs[2].size,
        ignored=("unique_indices", "indices_are_sorted"),
    )
    def build(
        eqn: Equation, *, dimension_numbers: Any, mode: Any, update_jaxpr: Any, update_consts: Any
    ) -> Kernel:
        _check_mode(mode)
        # The other primitives' names say what their `update_jaxpr` does. This one's may be any.
        require(name != "scatter" or update_jaxpr is None, "a scatter that applies a function")
        require(eqn.output.dtype != bool or name == "scatter", "arithmetic on booleans")
        window_axes, inserted, indexed, batched, batches = dimension_numbers
        flat, spans = (*inserted, *batched), (eqn.inputs[2].shape[axis] for axis in window_axes)
        sizes = [1 if axis in flat else next(spans) for axis in range(eqn.output.ndim)]
        batching = zip(batched, batches, strict=True)
        windows = _Windows(eqn, sizes, indexed, flat, window_axes, batching)

        def scatter(x: Any, indices: Any, updates: Any) -> Any:
            places, fits = windows.locate(indices)
            if fits is not None and mode != Mode.CLIP:
                kept = np.broadcast_to(fits, places.shape)
                places, updates = places[kept], updates[kept]
            result = x.flatten()
            combine_at(result, places.ravel(), updates.ravel())
            return result.reshape(x.shape)

        return scatter


_enter_scatter("scatter", np.put)
_enter_scatter("scatter-add", np.add.at)
_enter_scatter("scatter-max", np.maximum.at)
_enter_scatter("scatter-min", np.minimum.at)
_enter_scatter("scatter-mul", np.multiply.at)
