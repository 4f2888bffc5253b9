"""The Newton step under an `l1` penalty, which goes to the minimum that `active_set.py` finds."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxlin._data.precision import epsilon
from jaxlin._glm.active_set import least_subgradient, minimise
from jaxlin._glm.problem import Inverse, Problem
from jaxlin._glm.tableau import Tableau, unit_diagonal


@dataclass(frozen=True)
class Face(Inverse):
    """The inverse Hessian on the support and the borderline coordinates, and 0 elsewhere.

    Attributes:
        ties: Those that depend on the others and are held still, if that may change a prediction.
        covered: All that the bound accounts for. Any other must be shown to stay at 0.
        rounding: That of the gradient where it balances `l1`, in the norm of this inverse.
    """

    ties: Bool[Array, "size scores"]
    covered: Bool[Array, "size scores"]
    rounding: Float[Array, ""]


def proximal_step(
    problem: Problem, w: Array, eta: Array, gradient: Array, jitter: Array
) -> tuple[Face, Float[Array, "size scores"], Float[Array, ""], Float[Array, ""]]:
    """The face, the step `w - z`, and a decrement and what is unsolved, as a `Point` has them."""
    assert problem.l1 is not None and problem.band is not None
    (H, scale), allowed = unit_diagonal(problem.hessian(eta)), problem.movable(eta).ravel()
    l1, band = (scale * jnp.repeat(each, w.shape[1]) for each in (problem.l1, problem.band))
    start, g = w.ravel() / scale, scale * gradient.ravel()

    tableau = Tableau.of(H, allowed & ((start != 0) | (l1 == 0)), jitter)
    z, tableau = minimise(tableau, start, g, l1, fixed=~allowed, jitter=jitter)
    # Afresh, so that the bound need not trust the pivots.
    pushed = H @ (z - start)
    left, slack = least_subgradient(jnp.sign(z), g + pushed, l1), band + epsilon() ** 0.5 * l1
    near = allowed & ((z != 0) | (jnp.abs(g + pushed) >= l1 - slack))
    tableau = _with_borderline(tableau, near, jitter)

    ties, inverse = near & ~tableau.basic, tableau.inverse
    # Along such a tie the penalty does not stay level, or there is none.
    flat = jnp.any(ties & ((l1 == 0) | (jnp.abs(left) > slack)))
    covered, ties = (tableau.basic | ties | ~allowed).reshape(w.shape), ties.reshape(w.shape)
    if w.shape[1] > 1:  # shifting one column's coefficients in all classes changes no prediction
        n_basic = tableau.basic.reshape(w.shape).sum(axis=1, keepdims=True)
        ties &= n_basic < problem.loss.live.sum() - 1
    condition = jnp.linalg.norm(inverse)
    face = Face(
        matrix=scale[:, None] * inverse * scale[None],
        condition=condition,
        jitter_share=jnp.where(flat, 1, condition * jitter),
        ties=ties,
        covered=covered,
        rounding=epsilon() * jnp.linalg.norm(jnp.sqrt(jnp.abs(jnp.diag(inverse))) * l1),
    )
    unsolved = jnp.sqrt(jnp.abs(left @ (inverse @ left)))
    # The bound is for a step within the face, and so not for one that has just dropped a column.
    unsolved = jnp.where(jnp.any(~tableau.basic & (z != start)), epsilon() ** -2, unsolved)
    step = jnp.where(z == 0, w.ravel(), scale * (start - z)).reshape(w.shape)
    # Twice the step's length makes the smooth bound hold here. See docs/exactness.md.
    return face, step, 2 * jnp.sqrt(jnp.abs((z - start) @ pushed)), unsolved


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
