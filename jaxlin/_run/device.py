"""The kind of device that a call runs on. Every choice between CPU and accelerator asks here.

What a CPU takes in turn, an accelerator takes as one block: folds with their own columns or Newton
steps, settings, permutations, and the members of a user's `vmap`. The rows are sent to it once. The
solvers' loops are compiled whole, so Python only hands out chunks of folds, and queues the next one
before it reads the results of the last.
"""

import functools
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import jax

from jaxlin._run.tracing import is_traced

UNIT = 2**31  # bytes of an accelerator's memory, for each multiple of the sizes that suit a CPU
ON_MANY_HOSTS = 4  # that multiple, which any accelerator with 8 GiB has room for


class Device(NamedTuple):
    """`memory` is an accelerator's, in bytes, if it is known."""

    platform: str
    memory: int | None


def current_device() -> Device:
    return _describe(jax.default_device.value)


def on_cpu() -> bool:
    return current_device().platform == "cpu"


def scaled(size: int) -> int:
    """A size that suits a CPU's caches, grown with an accelerator's memory."""
    if jax.process_count() > 1:  # hosts must cut the same blocks, whatever memory each has
        return size if on_cpu() else size * ON_MANY_HOSTS
    return size * max(1, (current_device().memory or 0) // UNIT)


def following(mesh: Any, rows: Any) -> AbstractContextManager[Any]:
    """A block whose device is of the kind that the mesh has, or else that the rows are on.

    Rows on the host have no device, and JAX does not tell that of traced ones. Both go to the
    default device, which `jax.default_device` sets.
    """
    if isinstance(mesh, jax.sharding.Mesh) and not mesh.empty:
        devices = list(mesh.local_devices)
    else:
        placed = isinstance(rows, jax.Array) and not is_traced(rows)
        devices = list(rows.sharding.addressable_devices) if placed else []
    if not devices or devices[0].platform == current_device().platform:
        return nullcontext()
    return jax.default_device(devices[0])


@functools.cache
def _describe(default: Any) -> Device:
    """`default` is a device, the name of a platform, or `None` for JAX's own choice."""
    device = default if isinstance(default, jax.Device) else jax.local_devices(backend=default)[0]
    return Device(device.platform, (device.memory_stats() or {}).get("bytes_limit"))
