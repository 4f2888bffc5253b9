"""Finding the best of the penalised likelihood's maxima.

The prior rewards a fit that leaves a row of high leverage undecided. So there can be a maximum
that does, and another, nearer the plain estimate, that does not.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxlin._data.precision import negligible
from jaxlin.models._firth._objective import FirthRows, loss, smoothed_loss
from jaxlin.optim._descend import descend
from jaxlin.optim._solver import Solver

SMOOTHINGS = (0.02, 0.001)  # whose concave fits are further starts


def best_of_starts(
    design: FirthRows, solver: Solver, place: Callable[[Array], tuple[Array, Array]]
) -> tuple[Float[Array, " size"], Int[Array, ""]]:
    """The `w` of least loss, and its status.

    Args:
        place: Maps free coordinates, which start at 0, to `w` and a term to add to the loss.
    """

    def lowest(fn: Callable[[Array], Array], start: Array) -> tuple[Array, Array, Array]:
        end, status = descend(lambda at: fn(place(at)[0]) + place(at)[1], start, solver)
        return end.params, end.value, status

    zero = jnp.zeros(design.matrix.shape[1])
    further = jax.lax.map(
        lambda share: lowest(lambda w: smoothed_loss(w, design, share), zero)[0],
        np.array(SMOOTHINGS, zero.dtype),
    )
    starts = jnp.concatenate([zero[None], further])
    ends, values, status = jax.lax.map(lambda at: lowest(lambda w: loss(w, design), at), starts)
    # Ends that are as low as the best, to the solver's precision, count as the same.
    values = jnp.where(jnp.isfinite(values), values, jnp.inf)
    low = values <= values.min() + solver.tol**2 + 16 * negligible() * (1 + jnp.abs(values.min()))
    best = jnp.argmax(low * jnp.where(status == 0, 2, 1))
    return place(ends[best])[0], status[best]
