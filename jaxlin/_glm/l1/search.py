r"""A fit under an `l1` penalty, by Newton steps on a few coordinates at a time.

The *working set* holds the coordinates in use, and those whose gradient is nearest to their `l1`.
Once Newton's method has solved for them, one product gives every other one's gradient. A distance
$T$ from their optimum limits how far that can still move:

$$|\Delta g_j| \le \lVert a_j \rVert \, \max_i \sqrt{w_i\, \ell''_i} \; T.$$

If each stays below its `l1`, the optimum of the working set is that of all columns. Otherwise the
next *round* chooses the set again.

On a path through very wide rows, those gradients are first found in float32, and the worst case of
that rounding is added.
"""

from dataclasses import dataclass, replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from jaxlin._data.precision import epsilon
from jaxlin._data.record import Record
from jaxlin._data.status import Status, flag
from jaxlin._glm.l1.selection import Search, Selection, urgency_of
from jaxlin._glm.l1.solution import Attempt, Solution, solve_on
from jaxlin._glm.shapes import WorkingSize
from jaxlin._run.control import only_if, seldom
from jaxlin._run.program import Program
from jaxlin._run.reductions import reduce_together
from jaxlin._run.tracing import runs_traced

RETRIES = 2  # on a working set that lacks no coordinate, to prove what the last round could not


@dataclass(frozen=True, kw_only=True)
class _Round(Record):
    """`level` is the place of the last working set's size."""

    found: Selection
    level: Int[Array, ""]
    retries: Int[Array, ""]
    count: Int[Array, ""]
    finished: Bool[Array, ""]


def select(search: Search, start: Selection, sizes: tuple[WorkingSize, ...]) -> Selection:
    """On the least of these working sets that has room. A concrete call traces no larger one."""
    if runs_traced(search, start):
        return _in_rounds(sizes, search, start)
    found = start
    for size in sizes:
        if np.asarray(found.crowded) and (size.has_room(int(found.in_use)) or size == sizes[-1]):
            found = _in_rounds((size,), search, found)
    return found


def select_simply(
    search: Search, start: Selection, sizes: tuple[WorkingSize, ...]
) -> tuple[Search, Selection]:
    """`select`, and the search that it took. A concrete one has `with_ties` only if it must."""
    if not runs_traced(search, start):
        found = select(simple := replace(search, with_ties=False), start, sizes)
        if not np.asarray(found.status):
            return simple, found
        start = found.resumed()
    return (search := replace(search, with_ties=True)), select(search, start, sizes)


@partial(Program, n_static=1)
def _in_rounds(sizes: tuple[WorkingSize, ...], search: Search, start: Selection) -> Selection:
    zero = jnp.zeros((), np.int32)
    first = _Round(found=start, level=zero, retries=zero, count=zero, finished=jnp.array(False))
    return jax.lax.while_loop(lambda at: ~at.finished, partial(_round, sizes, search), first).found


def _round(sizes: tuple[WorkingSize, ...], search: Search, before: _Round) -> _Round:
    problem, tol = search.problem, search.solver.tol
    assert problem.l1 is not None
    level = jnp.maximum(before.level, _level(sizes, before.found.in_use))
    attempt = Attempt(
        search=search, start=before.found, is_first=before.count == 0, is_retry=before.retries > 0
    )
    solved = _solve_at(sizes, level, attempt)

    gradient, error = search.gradient_at(solved.eta, exact=attempt.is_retry)
    excess = jnp.where(solved.covered, -jnp.inf, jnp.abs(gradient) - problem.l1[:, None])
    lengths = search.lengths[:, None]
    is_near = ~(excess + (solved.leeway + error) * lengths < 0)
    enters = excess > epsilon() ** 0.7 * problem.l1[:, None] + error * lengths
    # In one pass: 2 if a coordinate should enter, 1 if one is too near its `l1` to tell, or 0.
    doubt = jnp.max(jnp.where(enters, 2.0, is_near))
    lacking, bounds = doubt == 2, jnp.where(doubt == 0, solved.bounds, jnp.inf)

    decisive, unique_for = (
        search.of_watched(rows) for rows in (search.decisive, search.unique_for)
    )
    _, (worst, worst_tie, other_tie, widest) = reduce_together(
        maxima=[
            jnp.where(decisive, bounds, 0),
            jnp.where(decisive, solved.tied, 0),
            jnp.where(unique_for, solved.tied, 0),
            bounds,
        ]
    )
    ambiguous = (widest < jnp.inf) & ((worst > tol) & (2 * worst_tie > tol) | (other_tie > tol))
    status = jnp.where((widest < jnp.inf) & (worst <= tol), 0, solved.fault)
    status = jnp.where(ambiguous, flag(True, Status.SINGULAR), status)
    settled = (status == 0) | ambiguous

    largest, grows = sizes[-1], _level(sizes, solved.in_use) > level
    has_more = largest.width < solved.w.size
    # Every round adds a coordinate or more, and so must have room for some.
    full = (solved.in_use > largest.width - max(largest.width // 16, 2)) & has_more
    retries = jnp.where(grows, 0, before.retries + ~lacking)
    stuck = (
        full | (retries > RETRIES) | ~solved.converged | (before.count >= search.solver.max_steps)
    )
    found = Selection(
        w=solved.w,
        eta=solved.eta,
        urgency=urgency_of(problem, solved.w, gradient),
        error_bound=search.for_all_rows(bounds),
        status=status,
        in_use=solved.in_use,
        crowded=~settled & ~largest.has_room(solved.in_use) & has_more,
    )
    finished = settled | stuck
    return _Round(
        found=found, level=level, retries=retries, count=before.count + 1, finished=finished
    )


def _level(sizes: tuple[WorkingSize, ...], in_use: Int[Array, ""]) -> Int[Array, ""]:
    return sum((~size.has_room(in_use) for size in sizes[:-1]), jnp.zeros((), np.int32))


def _solve_at(sizes: tuple[WorkingSize, ...], level: Int[Array, ""], job: Attempt) -> Solution:
    """Under `vmap`, `lax.switch` would run every size."""
    least, *larger = (partial(solve_on, size) for size in sizes)
    if not larger:
        return least(job)
    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(least, job))
    solved: Solution = only_if(level == 0, least, job, otherwise=blank)
    for place, solve in enumerate(larger, 1):
        solved = seldom(level == place, solve, job, otherwise=solved)
    return solved
