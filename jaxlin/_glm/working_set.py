r"""A fit under an `l1` penalty, by Newton steps on a few columns at a time.

The *working set* holds the columns in use, and those whose gradient is nearest to their `l1`. Once
Newton's method has solved for them, one product gives every other column's gradient. A distance $T$
from their optimum limits how far that can still move:

$$|\Delta g_j| \le \lVert a_j \rVert \, \max_i \sqrt{w_i\, \ell''_i} \; T.$$

If each stays below its `l1`, the optimum of the working set is that of all columns.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxlin._data.matrix import dense, map_entries, take_columns
from jaxlin._data.precision import epsilon
from jaxlin._data.record import Record
from jaxlin._data.sparse import Sparse
from jaxlin._data.status import Status, flag
from jaxlin._glm.equal_columns import sharing
from jaxlin._glm.newton import WarmStart, explain, solve
from jaxlin._glm.point import Point, error_bounds
from jaxlin._glm.problem import Problem
from jaxlin._glm.proximal import Face, tie_errors
from jaxlin._glm.shapes import has_room, working_sizes
from jaxlin._run.control import seldom
from jaxlin._run.program import Program
from jaxlin._run.tracing import on_host, runs_traced
from jaxlin.optim._solver import Solver

RETRIES = 2  # on a working set that lacks no column, to prove what the last solve could not


@dataclass(frozen=True, kw_only=True)
class Search(Record):
    """What is asked of the fit.

    Attributes:
        margin: See `newton.solve`, and so for `warm`.
        decisive: The rows whose bounds decide the status.
        unique_for: Further rows, whose predictions need only be the same in every optimum.
        lengths: At least each column's norm over the training rows.
    """

    problem: Problem
    solver: Solver
    margin: Any
    decisive: Bool[Array, " rows"]
    unique_for: Bool[Array | np.ndarray, " rows"]
    lengths: Float[Array, " size"]
    warm: WarmStart | None = None


@dataclass(frozen=True, kw_only=True)
class Selection(Record):
    """A fit, in the solver's coordinates and units.

    Attributes:
        in_use: How many columns are selected, or have no `l1`.
        crowded: Whether a larger working set might get further.
    """

    w: Float[Array, "size scores"]
    eta: Float[Array, "rows scores"]
    error_bound: Float[Array, " rows"]
    status: Int[Array, ""]
    in_use: Int[Array, ""]
    crowded: Bool[Array, ""]

    @classmethod
    def at(cls, problem: Problem, w: Float[Array, "size scores"]) -> "Selection":
        """A start, of which nothing is known."""
        return cls(
            w=w,
            eta=problem.eta(w),
            error_bound=jnp.full(len(problem.weights), jnp.inf, float),
            status=flag(True, Status.MAX_STEPS),
            in_use=jnp.sum(in_use(problem, w), dtype=np.int32),
            crowded=jnp.array(True),
        )


@dataclass(frozen=True, kw_only=True)
class _Round(Record):
    """`urgency` orders the columns for the next working set. `band` is as in `Problem`."""

    found: Selection
    urgency: Float[Array, " size"]
    band: Float[Array, " size"]
    retries: Int[Array, ""]
    count: Int[Array, ""]
    finished: Bool[Array, ""]


def select(search: Search, start: Selection) -> Selection:
    """On ever larger working sets, each of a fixed size, until one has room."""
    (n_columns, scores), n_rows = search.problem.shape, len(search.decisive)
    sizes, found = working_sizes(n_rows, n_columns, scores, few=runs_traced(search, start)), start
    for size in sizes:
        crowded, count = on_host((found.crowded, found.in_use))
        wanted = crowded & (has_room(size, count) | (size == sizes[-1]))
        found = seldom(wanted, partial(_on_working_sets, size), (search, found), otherwise=found)
    return found


@partial(Program, n_static=1)
def _on_working_sets(size: int, arguments: tuple[Search, Selection]) -> Selection:
    return on_working_sets(size, *arguments)


def on_working_sets(size: int, search: Search, start: Selection) -> Selection:
    problem = search.problem
    first = _Round(
        found=start,
        urgency=_urgency(problem, start.w, loss_gradient(problem, start.eta)[0]),
        band=jnp.zeros(problem.shape[0]),
        retries=jnp.zeros((), np.int32),
        count=jnp.zeros((), np.int32),
        finished=jnp.array(False),
    )
    return jax.lax.while_loop(lambda at: ~at.finished, partial(_round, size, search), first).found


def _round(size: int, search: Search, before: _Round) -> _Round:
    problem, solver = replace(search.problem, band=before.band), search.solver
    assert problem.l1 is not None
    columns = most_urgent(before.urgency, size)
    small = restricted(problem, columns)
    warm = search.warm
    if warm is not None and warm.eta is not None:  # which only the start's coefficients may lack
        warm = replace(warm, used=warm.used & (before.count == 0), eta=before.found.eta)
    point = solve(small, before.found.w[columns], solver, search.margin, warm)
    face, stepped = point.inverse, (point.distance < jnp.inf) | (point.moving < 1)
    assert isinstance(face, Face)
    z = point.w - jnp.where(stepped, point.step, 0)
    eta = point.eta - jnp.where(stepped, point.change, 0)
    untied = z, eta, point.reach, jnp.zeros(len(eta))
    z, eta, reach, tied = seldom(
        face.ties.any(), _resolve_ties, (small, z, point.eta, face), otherwise=untied
    )
    w, point = jnp.zeros(problem.shape).at[columns].set(z), replace(point, reach=reach)

    gradient, residual = loss_gradient(problem, eta)
    slack = problem.l1[:, None] - jnp.abs(gradient)
    slack = jnp.where(problem.loss.live[None], slack, jnp.inf)
    slack = slack.at[columns].set(jnp.where(face.covered, jnp.inf, slack[columns])).min(axis=1)
    leeway = search.lengths * _leeway(small, point, residual)
    lacking = jnp.any(slack.at[columns].set(0) < 0)

    bounds = jnp.where(jnp.all(slack > leeway), error_bounds(small, point) + tied, jnp.inf)
    worst, worst_tie = (jnp.max(jnp.where(search.decisive, each, 0)) for each in (bounds, tied))
    status = explain(small, point, worst, solver.tol)
    ambiguous = (worst < jnp.inf) & (worst > solver.tol) & (2 * worst_tie > solver.tol)
    ambiguous |= (worst < jnp.inf) & jnp.any(search.unique_for & (tied > solver.tol))
    status = jnp.where(ambiguous, flag(True, Status.SINGULAR), status)

    count, retries = jnp.sum(in_use(problem, w), dtype=np.int32), before.retries + ~lacking
    unproven = (status != 0) & ~ambiguous & (status != int(Status.DIVERGED))
    # Every round adds a column or more, and so must have room for some.
    full = (count > size - max(size // 16, 2)) & (size < problem.shape[0])
    stuck = full | (retries > RETRIES) | (before.count >= solver.max_steps)
    # Where Newton's method has given up for itself, it would do so again.
    stuck |= ~lacking & ~(point.decrement <= jnp.maximum(1e3 * point.noise, point.distance))
    stuck &= ~((point.distance < jnp.inf) & (retries <= RETRIES) & ~lacking)
    found = Selection(
        w=w,
        eta=eta,
        error_bound=bounds,
        status=status,
        in_use=count,
        crowded=unproven & (lacking | (status == int(Status.MAX_STEPS))),
    )
    return _Round(
        found=found,
        urgency=_urgency(problem, w, gradient),
        band=jnp.where(lacking | ~(leeway < problem.l1), 0, 4 * leeway),
        retries=retries,
        count=before.count + 1,
        finished=~unproven | stuck,
    )


def _resolve_ties(fit: tuple[Problem, Array, Array, Face]) -> tuple[Array, Array, Array, Array]:
    """Share among equal columns. Gives `w`, `eta`, the reach, and the error from any other ties."""
    problem, w, eta, face = fit
    split, space = sharing(problem), problem.space
    # A held-out row then sees the mean of its equal columns, which makes them equal in all rows.
    averaged = replace(problem, space=replace(space, design=space.design @ split))
    errors = tie_errors(averaged, w, eta, face)
    return split @ w, averaged.eta(w), averaged.reach(face), errors


def in_use(problem: Problem, w: Float[Array, "size scores"]) -> Bool[Array, " size"]:
    return (problem.l1 == 0) | jnp.any(w != 0, axis=1)


def most_urgent(urgency: Float[Array, " size"], count: int) -> Any:
    """The intercept stays first, since the first of equal values does."""
    return slice(None) if count == len(urgency) else jax.lax.top_k(urgency, count)[1]


def restricted(problem: Problem, columns: Any) -> Problem:
    """To these columns, dense. Its `space` can no longer `expand`."""
    space = problem.space
    design = dense(
        space.design if isinstance(columns, slice) else take_columns(space.design, columns)
    )
    design, transposed = map(jax.lax.optimization_barrier, (design, design.T))
    space = replace(space, design=design, transposed=transposed, penalty=space.penalty[columns])
    by_column = {name: getattr(problem, name)[columns] for name in ("l1", "given_l1", "band")}
    return replace(problem, space=space, **by_column)


def column_lengths(problem: Problem) -> Float[Array, " size"]:
    training = (problem.weights > 0).astype(float)
    return jnp.sqrt(map_entries(problem.space.design, jnp.square).T @ training)


def loss_gradient(problem: Problem, eta: Array) -> tuple[Float[Array, "size scores"], Array]:
    """The gradient of the loss, which is all that a coefficient of 0 feels; and the residuals."""
    residual = problem.weights[:, None] * problem.loss.residual(eta)
    design = problem.space.design
    return design.T @ residual if isinstance(design, Sparse) else (residual.T @ design).T, residual


def _urgency(problem: Problem, w: Array, gradient: Array) -> Float[Array, " size"]:
    """In float32, for which XLA finds the largest without a sort."""
    assert problem.l1 is not None
    share = jnp.max(jnp.abs(gradient), axis=1) / problem.l1
    return jnp.where(in_use(problem, w), jnp.inf, jnp.fmin(share, 1e30)).astype(np.float32)


def _leeway(problem: Problem, point: Point, residual: Array) -> Float[Array, ""]:
    """How far the gradient of a column of length 1 can be from its value at the optimum."""
    each = np.arange(problem.shape[1])
    curvature = problem.weights[:, None] * problem.loss.curvature(point.eta)(each, each)
    # The curvature near the optimum is within this factor of that at `point`, or nothing is proven.
    drift = problem.loss.curvature_rate * problem.largest_spread(point.change)
    growth = 2 * jnp.exp(drift + problem.loss.assumed_drift)
    moved = growth * jnp.sqrt(jnp.max(curvature)) * point.distance
    return moved + epsilon() * jnp.linalg.norm(residual)
