"""Several sums and maxima in one kernel."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

Vectors = Sequence[Float[Array, " length"]]


def reduce_together(*, sums: Vectors = (), maxima: Vectors = ()) -> tuple[list[Array], list[Array]]:
    """The sum of each of `sums`, and the largest entry of each of `maxima`. It has no derivative.

    On a CPU, XLA makes three kernels of a plain reduction, and one of all these together. That
    counts where the vectors are short, both in running and in compiling.
    """
    operands, count = (*sums, *maxima), len(sums)
    ends = [0] * count + [-np.inf] * len(maxima)
    starts = tuple(np.array(end, each.dtype) for end, each in zip(ends, operands, strict=True))

    def combine(left: Vectors, right: Vectors) -> tuple[Array, ...]:
        pairs = enumerate(zip(left, right, strict=True))
        return tuple(a + b if place < count else jnp.maximum(a, b) for place, (a, b) in pairs)

    found = jax.lax.reduce(operands, starts, combine, (0,))
    return list(found[:count]), list(found[count:])
