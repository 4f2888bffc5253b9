"""The least penalty that selects nothing, where a lasso's path begins."""

from dataclasses import replace

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxlin._data.data import Data
from jaxlin._glm.fit import Newton, pose_search
from jaxlin._glm.problem import Problem
from jaxlin._glm.specification import Specification
from jaxlin._glm.working_set import Search, Selection, loss_gradient, select
from jaxlin._run.program import Program
from jaxlin.optim._solver import read_solver

AMPLE = 1e6  # times the largest gradient that the start's residuals allow


def empty_from(spec: Specification, data: Data) -> tuple[Float[Array, ""], Int[Array, ""]]:
    """The factor on the spec's `l1` from which no column enters, and the status of that fit.

    That is the largest ratio of a gradient to its `l1`, at the fit to the columns without any.
    """
    search, start = pose_search(Newton(spec=spec, data=data, solver=read_solver()))
    empty = select(_admitting_none(search, start), start)
    return _largest_ratio(search.problem, empty), empty.status


@Program
def _admitting_none(search: Search, start: Selection) -> Search:
    problem = search.problem
    assert problem.l1 is not None
    limit = search.lengths * jnp.linalg.norm(loss_gradient(problem, start.eta)[1])
    l1 = jnp.where(problem.l1 > 0, problem.l1 + AMPLE * limit, 0)
    return replace(search, problem=replace(problem, l1=l1))


@Program
def _largest_ratio(problem: Problem, empty: Selection) -> Float[Array, ""]:
    assert problem.l1 is not None
    sizes = jnp.max(jnp.abs(loss_gradient(problem, empty.eta)[0]), axis=1)
    return jnp.max(jnp.where(problem.l1 > 0, sizes / problem.l1, 0))
