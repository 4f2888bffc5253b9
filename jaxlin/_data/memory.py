"""How much memory there is: for the size of a block, and to refuse what cannot fit."""

import math
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import psutil

from jaxlin._data.precision import float_dtype

UNIT = 2**31  # bytes of an accelerator's memory, for each multiple of the sizes that suit a CPU
ON_MANY_HOSTS = 4  # that multiple, which any accelerator with 8 GiB has room for


@cache
def _device_bytes() -> int | None:
    """`None` for a CPU."""
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")


def scaled(size: int) -> int:
    """A size that suits a CPU's caches, grown with an accelerator's memory."""
    if jax.process_count() > 1:  # hosts must cut the same blocks, whatever memory each has
        return size if jax.default_backend() == "cpu" else size * ON_MANY_HOSTS
    return size * max(1, (_device_bytes() or 0) // UNIT)


def bytes_of(tree: Any) -> int:
    """Of arrays, or of their shapes from `jax.eval_shape`."""
    leaves = jax.tree.leaves(tree)
    return sum(math.prod(np.shape(leaf)) * jnp.result_type(leaf).itemsize for leaf in leaves)


def check_array(shape: tuple[int, ...], what: str, alternative: str, copies: int = 1) -> None:
    """`check_fits` for floats. Shapes are known while tracing, so a warm call pays nothing."""
    size = copies * math.prod(shape) * float_dtype().itemsize
    check_fits(size, f"{what}, of shape {shape},", alternative)


def check_fits(size: int, what: str, alternative: str) -> None:
    """Refuse to go on if `what` needs more than all the memory."""
    limit = _device_bytes() or psutil.virtual_memory().total
    if size > limit:
        owner = "device" if _device_bytes() else "machine"
        raise MemoryError(
            f"{what} would need at least {size / 1e9:,.1f} GB, and this {owner} has "
            f"{limit / 1e9:,.1f} GB. {alternative}"
        )
