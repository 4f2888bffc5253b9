"""Sizes in memory: of a block of folds, and of the arrays that a call asks for."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin._data.precision import float_dtype
from jaxlin._run.memory import check_fits, device_bytes

UNIT = 2**31  # bytes of an accelerator's memory, for each multiple of the sizes that suit a CPU
ON_MANY_HOSTS = 4  # that multiple, which any accelerator with 8 GiB has room for


def scaled(size: int) -> int:
    """A size that suits a CPU's caches, grown with an accelerator's memory."""
    if jax.process_count() > 1:  # hosts must cut the same blocks, whatever memory each has
        return size if jax.default_backend() == "cpu" else size * ON_MANY_HOSTS
    return size * max(1, (device_bytes() or 0) // UNIT)


def bytes_of(tree: Any) -> int:
    """Of arrays, or of their shapes from `jax.eval_shape`."""
    leaves = jax.tree.leaves(tree)
    return sum(math.prod(np.shape(leaf)) * jnp.result_type(leaf).itemsize for leaf in leaves)


def check_array(shape: tuple[int, ...], what: str, alternative: str, copies: int = 1) -> None:
    """`check_fits` for floats. Shapes are known while tracing, so a warm call pays nothing."""
    size = copies * math.prod(shape) * float_dtype().itemsize
    check_fits(size, f"{what}, of shape {shape},", alternative)
