"""A lasso's path on all rows, and the least penalty that selects nothing, where that begins."""

from dataclasses import replace
from functools import partial

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxlin._data.columns import find_moments
from jaxlin._data.data import Data
from jaxlin._engine.estimate import Estimate
from jaxlin._engine.task import Path
from jaxlin._glm.fit import NEAR, Newton, Optimum, pose_search
from jaxlin._glm.l1.search import select_simply
from jaxlin._glm.l1.selection import Search, Selection, loss_gradient
from jaxlin._glm.problem import Problem, penalised
from jaxlin._glm.shapes import Shapes, WorkingSize
from jaxlin._glm.specification import Specification
from jaxlin._run.program import Program
from jaxlin._run.tracing import on_host
from jaxlin.optim._solver import read_solver

AMPLE = 1e6  # times the largest gradient that the start's residuals allow


def empty_from(spec: Specification, data: Data) -> tuple[Float[Array, ""], Int[Array, ""]]:
    """The factor on the spec's `l1` from which no column enters, and the status of that fit.

    That is the largest ratio of a gradient to its `l1`, at the fit to the columns without any.
    """
    search, start = pose_search(Newton(spec=spec, data=data, solver=read_solver()))
    sizes = Shapes.of(spec, data).working_sizes(few=False)
    _, empty = select_simply(_admitting_none(search, start), start, sizes)
    return _largest_ratio(search.problem, empty), empty.status


def foresee(
    fit: Newton, path: Path | None, search: Search, first: Selection
) -> tuple[Search, tuple[WorkingSize, ...]]:
    """The search and the sizes that a path is likely to need, from fits at its two ends."""
    shapes, last = Shapes.of(fit.spec, fit.data), first
    if path is not None:
        l1, l2 = (np.reshape(each, (len(each), -1)).max(axis=1) for each in (path.l1, path.l2))
        weakest = np.lexsort((-l2, l1))[0]
        penalty = fit.spec.penalty.at(path.l1[weakest], path.l2[weakest])
        there = replace(search, problem=_penalised(search.problem, penalty)).roughly(NEAR)
        there, last = select_simply(there, first.resumed(), shapes.working_sizes(few=False))
        search = replace(search, with_ties=search.with_ties or there.with_ties)
    return search, shapes.likely_sizes(int(first.in_use), int(last.in_use), tight=path is not None)


_penalised = Program(penalised)


def fits_along(spec: Specification, data: Data, path: Path) -> tuple[Estimate, np.ndarray]:
    """The fit at each of the concrete path's penalties, stacked; and each column's spread."""
    fit = Newton(spec=spec, data=data, solver=read_solver(), margin=0.1, path=path)
    every = Shapes.of(spec, data).working_sizes(few=False)
    search, cold = pose_search(fit)
    rough, start = select_simply(search.roughly(NEAR), cold, every)
    search, sizes = foresee(fit, path, replace(search, with_ties=rough.with_ties), start)
    found = on_host(_follow(sizes, fit, search, start))
    if found.unproven.any():  # some penalty on the way has ties, or a larger support
        sizes = (*sizes, *[size for size in every if size > sizes[-1]][:1])
        found = on_host(_follow(sizes, fit, replace(search, with_ties=True), start))
    return Estimate(found.params, found.status), np.asarray(_spreads(search.problem, data))


@partial(Program, n_static=1)
def _follow(
    sizes: tuple[WorkingSize, ...], fit: Newton, search: Search, start: Selection
) -> Optimum:
    return fit.select(search, start, sizes)


@Program
def _spreads(problem: Problem, data: Data) -> Float[Array, " features"]:
    columns, moments = problem.space.scaling.columns, problem.space.scaling.moments
    moments = moments or find_moments(data.X, data.weights, columns)
    return jnp.where(columns.constant, 0, columns.unit * jnp.sqrt(moments.variance))


@Program
def _admitting_none(search: Search, start: Selection) -> Search:
    problem = search.problem
    assert problem.l1 is not None
    limit = search.lengths * jnp.linalg.norm(problem.weighted_residual(start.eta))
    l1 = jnp.where(problem.l1 > 0, problem.l1 + AMPLE * limit, 0)
    return replace(search, problem=replace(problem, l1=l1))


@Program
def _largest_ratio(problem: Problem, empty: Selection) -> Float[Array, ""]:
    assert problem.l1 is not None
    sizes = jnp.max(jnp.abs(loss_gradient(problem, empty.eta)), axis=1)
    return jnp.max(jnp.where(problem.l1 > 0, sizes / problem.l1, 0))
