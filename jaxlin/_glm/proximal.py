r"""The Newton step under an `l1` penalty, which goes to the minimum of

$$g^\top (z - w) + \tfrac12 (z - w)^\top H (z - w) + \textstyle\sum_j \mathrm{l1}_j\, |z_j|.$$

An active-set method finds that exactly. It first solves for the coordinates that are not 0, with
their signs fixed. Then it takes the coordinate that is farthest from optimal along its edge. A move
ends early where a coordinate reaches 0, which then leaves. So a column that depends on the others
can take the place of one, and is never solved for beside them.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxlin._data.precision import epsilon
from jaxlin._data.record import Record
from jaxlin._glm.problem import Inverse, Problem
from jaxlin._glm.tableau import Tableau, unit_diagonal

ROUNDING = 32  # times epsilon: by this share a gradient must exceed its `l1`, to select a column
MOVES = 16  # for each coordinate, at most. The next Newton step goes on from there


@dataclass(frozen=True)
class Face(Inverse):
    """The inverse Hessian on the support and the borderline coordinates, and 0 elsewhere.

    Attributes:
        ties: Those of them that depend on the others, and are held where they are.
        covered: All that the bound accounts for. Any other must be shown to stay at 0.
        rounding: That of the gradient where it balances `l1`, in the norm of this inverse.
    """

    ties: Bool[Array, "size scores"]
    covered: Bool[Array, "size scores"]
    rounding: Float[Array, ""]


@dataclass(frozen=True)
class _Point(Record):
    """In units where the Hessian's diagonal is 1.

    Attributes:
        gradient: Of the quadratic, at `z`.
        stationary: Whether the basic coordinates are optimal, given their signs and the others.
        barred: The coordinates that are not to be tried again.
    """

    tableau: Tableau
    z: Float[Array, " size"]
    gradient: Float[Array, " size"]
    signs: Float[Array, " size"]
    stationary: Bool[Array, ""]
    barred: Bool[Array, " size"]
    moves: Int[Array, ""]

    def subgradient(self, l1: Float[Array, " size"]) -> Float[Array, " size"]:
        """The least one."""
        at_zero = self.gradient - jnp.clip(self.gradient, -l1, l1)
        return jnp.where(self.signs == 0, at_zero, self.gradient + l1 * self.signs)

    def excess(self, l1: Float[Array, " size"]) -> Float[Array, " size"]:
        """How far each coordinate that may still enter is from optimal; 0 for the others."""
        size = jnp.abs(self.subgradient(l1))
        open_ = ~(self.tableau.basic | self.barred) & (size > ROUNDING * epsilon() * l1)
        return jnp.where(open_, size, 0)


def proximal_step(
    problem: Problem, w: Array, eta: Array, gradient: Array, jitter: Array
) -> tuple[Face, Float[Array, "size scores"], Float[Array, ""], Float[Array, ""]]:
    """The face, the step `w - z`, and a decrement and what is unsolved, as a `Point` has them."""
    assert problem.l1 is not None and problem.band is not None
    (H, scale), allowed = unit_diagonal(problem.hessian(eta)), problem.movable(eta).ravel()
    l1, band = (scale * jnp.repeat(each, w.shape[1]) for each in (problem.l1, problem.band))
    start, g = w.ravel() / scale, scale * gradient.ravel()

    tableau = Tableau.of(H, allowed & ((start != 0) | (l1 == 0)), jitter)
    first = _Point(
        tableau, start, g, jnp.sign(start), jnp.array(False), ~allowed, jnp.zeros((), np.int32)
    )
    end = jax.lax.while_loop(
        lambda at: (~at.stationary | jnp.any(at.excess(l1) > 0)) & (at.moves < MOVES * len(H)),
        lambda at: _move(at, l1, jitter),
        first,
    )
    z = jnp.where((end.z * end.signs < 0) & (l1 > 0), 0, end.z)
    pushed = jnp.sum(H * (z - start)[None], axis=1)
    # Afresh, so that the bound need not trust the pivots.
    end = _Point(end.tableau, z, g + pushed, jnp.sign(z), end.stationary, end.barred, end.moves)
    left, slack = end.subgradient(l1), band + epsilon() ** 0.5 * l1
    near = allowed & ((z != 0) | (jnp.abs(end.gradient) >= l1 - slack))
    tableau = _with_borderline(end.tableau, near, jitter)

    ties, inverse = near & ~tableau.basic, tableau.inverse
    # Along such a tie the penalty does not stay level, or there is none.
    flat = jnp.any(ties & ((l1 == 0) | (jnp.abs(left) > slack)))
    condition = jnp.linalg.norm(inverse)
    face = Face(
        matrix=scale[:, None] * inverse * scale[None],
        condition=condition,
        jitter_share=jnp.where(flat, 1, condition * jitter),
        ties=ties.reshape(w.shape),
        covered=(tableau.basic | ties | ~allowed).reshape(w.shape),
        rounding=epsilon() * jnp.sqrt(jnp.abs(jnp.diag(inverse)) @ l1**2),
    )
    unsolved = jnp.sqrt(jnp.abs(jnp.sum(left[:, None] * inverse * left[None])))
    # The bound is for a step within the face, and so not for one that has just dropped a column.
    unsolved = jnp.where(jnp.any(~tableau.basic & (z != start)), epsilon() ** -2, unsolved)
    step = jnp.where(z == 0, w.ravel(), scale * (start - z)).reshape(w.shape)
    # Twice the step's length makes the smooth bound hold here. See docs/exactness.md.
    return face, step, 2 * jnp.sqrt(jnp.abs((z - start) @ pushed)), unsolved


def _move(at: _Point, l1: Array, jitter: Array) -> _Point:
    """To the minimum on the basic coordinates, or along one edge; or to the first 0 on the way."""
    basic, left, excess = at.tableau.basic, at.subgradient(l1), at.excess(l1)
    # A coordinate that is under way goes on first.
    j = jnp.argmax(jnp.where(jnp.any((excess > 0) & (at.z != 0)) & (at.z == 0), 0, excess))
    curvature, dependent = at.tableau.edge(j, jitter)
    chosen = (jnp.arange(len(l1)) == j) & at.stationary
    tie = dependent & (excess[j] <= epsilon() ** 0.5 * l1[j])
    along_edge = jnp.where(chosen & ~tie, -left / curvature, 0)
    given = jnp.where(at.stationary, along_edge, jnp.where(basic, -left, 0))
    implied = jnp.sum(at.tableau.matrix * given[None], axis=1)
    dz, dg = jnp.where(basic, implied, given), jnp.where(basic, given, implied)

    signs = jnp.where(chosen & (at.signs == 0), jnp.sign(dz), at.signs)
    shrinking = (l1 > 0) & (dz * signs < 0)
    room = jnp.where(shrinking, jnp.maximum(at.z * signs, 0) / jnp.abs(dz), jnp.inf)
    k, length = jnp.argmin(room), jnp.minimum(jnp.min(room), 1)
    blocked = length < 1
    zeroed = (jnp.arange(len(l1)) == k) & blocked
    enters = at.stationary & ~dependent
    return _Point(
        at.tableau.pivot(jnp.where(blocked, k, j), jnp.where(blocked, basic[k], enters)),
        z=jnp.where(zeroed, 0, at.z + length * dz),
        gradient=at.gradient + length * dg,
        signs=jnp.where(zeroed, 0, signs),
        stationary=at.stationary | ~blocked,
        barred=at.barred | chosen & dependent & ~blocked,
        moves=at.moves + 1,
    )


def _with_borderline(tableau: Tableau, near: Bool[Array, " size"], jitter: Array) -> Tableau:
    """Makes the `near` coordinates basic, as far as they are independent."""

    def add(state: tuple[Tableau, Array]) -> tuple[Tableau, Array]:
        tableau, waiting = state
        j = jnp.argmax(waiting)
        return tableau.pivot(j, ~tableau.edge(j, jitter)[1]), waiting.at[j].set(False)

    first = tableau, near & ~tableau.basic
    return jax.lax.while_loop(lambda state: state[1].any(), add, first)[0]


def tie_errors(problem: Problem, w: Array, eta: Array, face: Face) -> Float[Array, " rows"]:
    """How far each row's outputs can differ between optima.

    Moving weight to a tied column changes no training row, but may change another. All optima have
    the same penalty, which limits that weight.
    """
    assert problem.l1 is not None
    hessian, edges = problem.hessian(eta), jnp.diag(face.ties.ravel().astype(float))
    for _ in range(2):  # the second time takes out what the jitter has left
        edges -= face.matrix @ (hessian @ edges)
    moved = problem.loss.spread(problem.loss.centred(problem.change(edges.reshape(*w.shape, -1))))
    l1 = jnp.repeat(problem.l1, w.shape[1])
    most_weight = jnp.where(l1 > 0, l1 @ jnp.abs(w.ravel()) / l1, 0)
    return jnp.max(moved * most_weight[None], axis=1)
