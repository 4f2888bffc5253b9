"""Solving with the Hessian on a fit's support, which is what its derivatives need."""

from functools import partial

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxlin._glm.cholesky import identity, least_jitter
from jaxlin._glm.l1.selection import column_lengths, in_use
from jaxlin._glm.l1.ties import Basis, sharing
from jaxlin._glm.l1.working_set import restricted
from jaxlin._glm.problem import Problem
from jaxlin._glm.shapes import WorkingSize, working_sizes
from jaxlin._run.control import seldom


def solve_on_support(
    problem: Problem, w: Array, eta: Array, b: Float[Array, "columns scores"]
) -> Float[Array, "columns scores"]:
    """Equal columns share the solution. It is 0 for any other that depends on earlier ones."""
    used = in_use(problem, w)

    def within(size: WorkingSize, b: Array) -> Array:
        small = restricted(problem, used.astype(np.float32), size, eta, column_lengths(problem))
        chosen = small.columns, small.scores
        on = small.moving & used[chosen]
        if size.holds_ties:
            basis = Basis.of(small.hessian(eta), on)
            split = seldom(basis.ties.any(), sharing, small, otherwise=identity(size.width))
            solved = split @ (basis.matrix @ (b[chosen] @ split))
        else:
            hessian = small.solver_at(eta, least_jitter(size.width))
            solve = partial(hessian.solve, hessian.factor(on))
            solved = solve(b[chosen][None])[0]
            solved += solve((b[chosen] - hessian.times(solved))[None])[0]  # undoes the jitter
        return jnp.zeros_like(b).at[chosen].set(solved)

    solved, smaller = jnp.full_like(b, jnp.nan), 0
    for size in working_sizes(len(eta), *problem.shape, few=True):
        suits = (smaller < used.sum()) & (used.sum() <= size.width)
        solved, smaller = seldom(suits, partial(within, size), b, otherwise=solved), size.width
    return solved
