"""One round of a search: the fit on one working set, and what is proven of it."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxlin._data.precision import epsilon
from jaxlin._data.record import Record
from jaxlin._data.status import Status, flag
from jaxlin._glm.bound import row_bounds
from jaxlin._glm.l1.descent import descend
from jaxlin._glm.l1.selection import Search, Selection
from jaxlin._glm.l1.ties import examine
from jaxlin._glm.l1.working_set import restricted
from jaxlin._glm.newton import explain
from jaxlin._glm.point import error_bounds
from jaxlin._glm.shapes import WorkingSize
from jaxlin._run.control import seldom
from jaxlin._run.program import Program


@dataclass(frozen=True, kw_only=True)
class Attempt(Record):
    """Where a round starts. A *retry* follows one that lacked no coordinate, but had no proof."""

    search: Search
    start: Selection
    is_first: Bool[Array, ""]
    is_retry: Bool[Array, ""]


@dataclass(frozen=True, kw_only=True)
class Solution(Record):
    """The fit on a working set, in terms that do not depend on its size.

    Attributes:
        covered: The coordinates that the bounds account for. Any other must be shown to stay at 0.
        leeway: How far the gradient of a column of length 1 can be from its value at the optimum.
        tied: The part of the `bounds` by which several optima may differ.
        fault: The status if those are too wide.
    """

    w: Float[Array, "columns scores"]
    eta: Float[Array, "rows scores"]
    covered: Bool[Array, "columns scores"]
    leeway: Float[Array, ""]
    bounds: Float[Array, " watched"]
    tied: Float[Array, " watched"]
    fault: Int[Array, ""]
    in_use: Int[Array, ""]
    converged: Bool[Array, ""]


@partial(Program, n_static=1)
def solve_on(size: WorkingSize, attempt: Attempt) -> Solution:
    search, start, warm = attempt.search, attempt.start, attempt.search.warm
    problem, solver, loss = search.problem, search.solver, search.problem.loss
    small = restricted(problem, start.urgency, size, start.eta, search.lengths)
    chosen = small.columns, small.scores
    if warm is not None and warm.eta is not None:  # which only the start's coefficients may lack
        warm = replace(warm, used=warm.used & attempt.is_first, eta=start.eta)
    # A retry goes on to the limit of rounding, where fewer gradients are too near their `l1`.
    allowed = jnp.where(attempt.is_retry, 0, 0.9 * loss.tol_share * search.margin * solver.tol)
    watched = search.of_watched(small.values.T)
    end = descend(small, start.w[chosen][:, None], watched, allowed, solver.max_steps, warm)

    def solution(z: Array, eta: Array, covered: Any, moved: Array, **proven: Array) -> Solution:
        used, residual = (small.l1 == 0) | (z[:, 0] != 0), small.weighted_residual(eta)
        idle = jnp.broadcast_to(~loss.live[None], problem.shape)
        return Solution(
            w=jnp.zeros(problem.shape).at[chosen].set(z[:, 0]),
            eta=eta,
            covered=idle.at[chosen].set(used | covered | ~small.moving),
            leeway=moved + epsilon() * jnp.linalg.norm(residual),
            in_use=jnp.sum(used, dtype=np.int32),
            converged=end.converged,
            **proven,
        )

    def with_ties(z: Array) -> Solution:
        band = 4 * end.leeway * small.lengths
        found = examine(small, z, band=jnp.where(band < small.l1, band, 0))
        tied = loss.output_bounds(found.tied)
        return solution(
            found.point.w,
            found.point.eta,
            found.covered,
            found.leeway,
            bounds=search.of_watched(error_bounds(small, found.point) + tied),
            tied=search.of_watched(tied),
            fault=explain(small, found.point, jnp.array(jnp.inf), solver.tol),
        )

    eta = small.eta(end.w)
    bounds = row_bounds(end.reach, end.distance, loss.output_rounding(search.of_watched(eta)))
    bounds = loss.output_bounds(bounds)
    solved = solution(
        end.w,
        eta,
        small.is_implied(jnp.sign(end.w[:, 0])),
        end.leeway,
        bounds=bounds,
        tied=jnp.zeros_like(bounds),
        fault=flag(True, Status.MAX_STEPS),
    )
    if not (search.with_ties and size.holds_ties):
        return solved
    return seldom(attempt.is_retry | (end.distance == jnp.inf), with_ties, end.w, otherwise=solved)
