r"""The exact minimum of a quadratic with an `l1` penalty,

$$g^\top (z - w) + \tfrac12 (z - w)^\top H (z - w) + \textstyle\sum_j \mathrm{l1}_j\, |z_j|.$$

An active-set method first solves for the coordinates that are not 0, with their signs fixed. Then
it takes the coordinate that is farthest from optimal along its edge. A move ends early where a
coordinate reaches 0, which then leaves. So a column that depends on the others can take the place
of one, and is never solved for beside them.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxlin._data.precision import epsilon
from jaxlin._data.record import Record
from jaxlin._glm.tableau import Tableau

ROUNDING = 32  # times epsilon: by this share a gradient must exceed its `l1`, to select a column
MOVES = 16  # for each coordinate, at most. The next Newton step goes on from there


@dataclass(frozen=True, kw_only=True)
class _Point(Record):
    """In the units of the tableau.

    Attributes:
        gradient: Of the quadratic, at `z`.
        ahead: The rest of the way to the optimum of the basic coordinates, as the tableau gives it.
        stationary: Whether that optimum is reached.
        barred: The coordinates that are not to be tried, or not again.
    """

    tableau: Tableau
    z: Float[Array, " size"]
    gradient: Float[Array, " size"]
    signs: Float[Array, " size"]
    ahead: Float[Array, " size"]
    stationary: Bool[Array, ""]
    barred: Bool[Array, " size"]
    moves: Int[Array, ""]

    def excess(self, l1: Float[Array, " size"]) -> Float[Array, " size"]:
        """How far each coordinate that may still enter is from optimal; 0 for the others."""
        size = jnp.abs(least_subgradient(self.signs, self.gradient, l1))
        may_enter = ~(self.tableau.basic | self.barred) & (size > ROUNDING * epsilon() * l1)
        return jnp.where(may_enter, size, 0)


def least_subgradient(signs: Array, gradient: Array, l1: Array) -> Array:
    return jnp.where(signs == 0, gradient - jnp.clip(gradient, -l1, l1), gradient + l1 * signs)


def minimise(
    tableau: Tableau, w: Array, g: Array, l1: Array, *, fixed: Array, jitter: ArrayLike
) -> tuple[Float[Array, " size"], Tableau]:
    """The minimum `z`, and the tableau whose basic coordinates are its support."""
    signs = jnp.sign(w)
    first = _Point(
        tableau=tableau,
        z=w,
        gradient=g,
        signs=signs,
        ahead=tableau.matrix @ jnp.where(tableau.basic, -least_subgradient(signs, g, l1), 0),
        stationary=jnp.array(False),
        barred=fixed,
        moves=jnp.zeros((), np.int32),
    )
    end = jax.lax.while_loop(
        lambda at: (~at.stationary | jnp.any(at.excess(l1) > 0)) & (at.moves < MOVES * len(w)),
        lambda at: _move(at, l1, jitter),
        first,
    )
    return jnp.where((end.z * end.signs < 0) & (l1 > 0), 0, end.z), end.tableau


def _move(at: _Point, l1: Array, jitter: ArrayLike) -> _Point:
    """To the optimum of the basic coordinates, or along one edge; or to the first 0 on the way."""
    tableau, basic, each = at.tableau, at.tableau.basic, jnp.arange(len(l1))
    left, excess = least_subgradient(at.signs, at.gradient, l1), at.excess(l1)
    # A coordinate that is under way goes on first.
    j = jnp.argmax(jnp.where(jnp.any((excess > 0) & (at.z != 0)) & (at.z == 0), 0, excess))
    curvature, dependent = tableau.edge(j, jitter)
    chosen, tie = (each == j) & at.stationary, dependent & (excess[j] <= epsilon() ** 0.5 * l1[j])
    amount = jnp.where(tie, 0, -left[j] / curvature)
    given = jnp.where(at.stationary, jnp.where(chosen, amount, 0), jnp.where(basic, -left, 0))
    implied = jnp.where(at.stationary, amount * tableau.column(j), at.ahead)
    dz, dg = jnp.where(basic, implied, given), jnp.where(basic, given, implied)

    signs = jnp.where(chosen & (at.signs == 0), jnp.sign(dz), at.signs)
    shrinking = (l1 > 0) & (dz * signs < 0)
    room = jnp.where(shrinking, jnp.maximum(at.z * signs, 0) / jnp.abs(dz), jnp.inf)
    k = jnp.argmin(room)
    length, blocked = jnp.minimum(room[k], 1), room[k] < 1
    zeroed, column = (each == k) & blocked, tableau.column(k)
    # For `k` to stay at 0, its gradient must change by this much more.
    pull = -(1 - length) * dz[k] / column[k]
    rest = jnp.where(zeroed, (1 - length) * dg + pull, (1 - length) * implied + pull * column)
    enters = at.stationary & ~dependent
    return _Point(
        tableau=tableau.pivot(jnp.where(blocked, k, j), jnp.where(blocked, basic[k], enters)),
        z=jnp.where(zeroed, 0, at.z + length * dz),
        gradient=at.gradient + length * dg,
        signs=jnp.where(zeroed, 0, signs),
        ahead=rest,
        stationary=at.stationary | ~blocked,
        barred=at.barred | (chosen & dependent & ~blocked),
        moves=at.moves + 1,
    )
