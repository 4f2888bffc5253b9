"""Solving with the Hessian on a fit's support, which is what its derivatives need."""

from functools import partial

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxlin._glm.cholesky import identity, least_jitter
from jaxlin._glm.equal_columns import sharing
from jaxlin._glm.problem import Problem
from jaxlin._glm.shapes import working_sizes
from jaxlin._glm.tableau import Tableau, unit_diagonal
from jaxlin._glm.working_set import in_use, most_urgent, restricted
from jaxlin._run.control import seldom


def solve_on_support(
    problem: Problem, w: Array, eta: Array, b: Float[Array, "size scores"]
) -> Float[Array, "size scores"]:
    """Equal columns share the solution. It is 0 for any other that depends on earlier ones."""
    used = in_use(problem, w)

    def within(size: int, b: Array) -> Array:
        columns = most_urgent(used.astype(np.float32), size)
        small = restricted(problem, columns)
        assert small.l1 is not None
        wanted = small.movable(eta) & ((w[columns] != 0) | (small.l1 == 0)[:, None])
        H, scale = unit_diagonal(small.hessian(eta))
        tableau = Tableau.of(H, wanted.ravel(), least_jitter(len(H)))
        ties = jnp.any(wanted.ravel() & ~tableau.basic)
        split = seldom(ties, sharing, small, otherwise=identity(size))
        solved = scale * (tableau.inverse @ (scale * (split.T @ b[columns]).ravel()))
        return jnp.zeros_like(b).at[columns].set(split @ solved.reshape(small.shape))

    solved, smaller = jnp.full_like(b, jnp.nan), 0
    for size in working_sizes(len(eta), *problem.shape, few=True):
        suits = (smaller < used.sum()) & (used.sum() <= size)
        solved, smaller = seldom(suits, partial(within, size), b, otherwise=solved), size
    return solved
