"""The sizes in memory of the arrays that a call asks for."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin._data.precision import float_dtype
from jaxlin._run.memory import check_fits


def bytes_of(tree: Any) -> int:
    """Of arrays, or of their shapes from `jax.eval_shape`."""
    leaves = jax.tree.leaves(tree)
    return sum(math.prod(np.shape(leaf)) * jnp.result_type(leaf).itemsize for leaf in leaves)


def check_array(shape: tuple[int, ...], what: str, alternative: str, copies: int = 1) -> None:
    """`check_fits` for floats. Shapes are known while tracing, so a warm call pays nothing."""
    size = copies * math.prod(shape) * float_dtype().itemsize
    check_fits(size, f"{what}, of shape {shape},", alternative)
