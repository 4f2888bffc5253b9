r"""The minimum of a quadratic with an `l1` penalty,

$$g^\top (z - w) + \tfrac12 (z - w)^\top H (z - w) + \textstyle\sum_j \mathrm{l1}_j\, |z_j|.$$

Each move guesses the signs, which makes the penalty linear, and solves by one Cholesky factor. Then
all coordinates with a wrong sign leave, and all whose gradient exceeds their `l1` enter. From a
warm start, one or two moves do.

That can cycle, or run off along dependent columns. So after the first few, a move must gain at
least what it would by stopping where the first coordinate reaches 0, and otherwise it stops there.
A column that depends on others then takes the place of one.
"""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxlin._data.precision import epsilon
from jaxlin._data.record import Record
from jaxlin._glm.l1.hessian import Factor, Hessian
from jaxlin._run.reductions import reduce_together

BOLD, RISE = 5, 100  # so many first moves may raise the objective, by this multiple of the slope
MOVES = 32  # and one more for each coordinate, at most. The next Newton step goes on from there


@dataclass(frozen=True, kw_only=True)
class Minimum(Record):
    """The point `z` so far, with the quadratic's `gradient` there.

    Attributes:
        signs: The guess for the next move.
        factor: That of the last move. Once `finished`, its face is the support of `z`.
        decrement: The length of the step to `z`, in the Hessian's norm.
    """

    z: Float[Array, " size"]
    gradient: Float[Array, " size"]
    signs: Float[Array, " size"]
    factor: Factor
    decrement: Float[Array, ""]
    moves: Int[Array, ""]
    finished: Bool[Array, ""]


def least_subgradient(signs: Array, gradient: Array, l1: Array) -> Array:
    return jnp.where(signs == 0, gradient - jnp.clip(gradient, -l1, l1), gradient + l1 * signs)


def minimise(
    hessian: Hessian,
    w: Float[Array, " size"],
    g: Float[Array, " size"],
    l1: Float[Array, " size"],
    movable: Bool[Array, " size"],
    admit: Callable[[Array, Array], Array] = lambda signs, excess: excess > 0,
) -> Minimum:
    """`admit` chooses the coordinates that enter, from the signs and each one's excess."""

    def with_entering(signs: Array, gradient: Array) -> Array:
        # A tied column's gradient exceeds its `l1` by rounding alone.
        excess = jnp.where(signs == 0, jnp.abs(gradient) - (1 + epsilon() ** 0.7) * l1, 0)
        return jnp.where(admit(signs, excess) & movable & (l1 > 0), -jnp.sign(gradient), signs)

    def move(at: Minimum) -> Minimum:
        factor = hessian.factor(movable & ((at.signs != 0) | (l1 == 0)))
        slope = at.gradient + l1 * at.signs
        step = -hessian.solve(factor, slope[None])[0]
        wrong = (l1 > 0) & ((at.z + step) * at.signs < 0)
        room = jnp.where(wrong, jnp.abs(at.z / step), 1)
        cut = jnp.where(wrong, -at.z, step)
        by_step, by_cut = hessian.times(step), hessian.times(cut)
        (cut_change, descent), (shortest,) = reduce_together(
            sums=[cut * (slope + by_cut / 2), slope * step], maxima=[-room]
        )
        # On the way to the solution, the objective changes by (t - t²/2) times the slope.
        length = -shortest
        limit = jnp.where(at.moves < BOLD, -RISE * descent, (length - length**2 / 2) * descent)
        cuts = (length == 1) | (cut_change < limit)
        zeroed = wrong & (cuts | (room <= length))
        z = jnp.where(zeroed, 0, at.z + jnp.where(cuts, step, length * step))
        gradient = at.gradient + jnp.where(cuts, by_cut, length * by_step)
        grown = jnp.where(cuts, with_entering(at.signs, at.gradient + by_step), at.signs)
        signs = jnp.where(zeroed, 0, grown)
        (squared,), (changed,) = reduce_together(
            sums=[(z - w) * (gradient - g)], maxima=[(zeroed | (signs != at.signs)).astype(float)]
        )
        finished = (changed == 0) | ~jnp.isfinite(squared) | (at.moves >= MOVES + len(w))
        return Minimum(
            z=z,
            gradient=gradient,
            signs=signs,
            factor=factor,
            decrement=jnp.sqrt(jnp.abs(squared)),
            moves=at.moves + 1,
            finished=finished,
        )

    first = Minimum(
        z=w,
        gradient=g,
        signs=with_entering(jnp.sign(w), g),
        factor=jax.tree.map(jnp.zeros_like, jax.eval_shape(hessian.factor, movable)),
        decrement=jnp.zeros(()),
        moves=jnp.zeros((), np.int32),
        finished=jnp.array(False),
    )
    return jax.lax.while_loop(lambda at: ~at.finished, move, first)
