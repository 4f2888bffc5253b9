"""Fits at one penalty after another, each of which starts from the last two."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import jax
import jax.numpy as jnp

from jaxlin._engine.task import Path
from jaxlin._glm.l1.search import select
from jaxlin._glm.l1.selection import Search, Selection
from jaxlin._glm.problem import Problem
from jaxlin._glm.shapes import WorkingSize

T = TypeVar("T")


def follow(
    path: Path | None,
    penalised: Callable[[Path], Problem],
    search: Search,
    start: Selection,
    sizes: tuple[WorkingSize, ...],
    report: Callable[[Problem, Selection], T],
) -> T:
    """`report` of the search's fit; or with a `path`, of the fit at each penalty, stacked.

    Args:
        penalised: Gives the search's problem at one point of the path.
    """
    if path is None:
        return report(search.problem, select(search, start, sizes))

    def advance(state: tuple[Selection, Any, Any], at: Path) -> tuple[Any, T]:
        last, earlier, warm = state
        ahead = last.w + at.momentum * (last.w - earlier)
        guess = replace(last, w=jnp.where(ahead * last.w > 0, ahead, 0))
        problem = penalised(at)
        found = select(replace(search, problem=problem, warm=warm), guess, sizes)
        # After a failure there may be no optimum, and so nothing to start from.
        sound = jnp.all(search.of_watched(found.error_bound) < jnp.inf)
        after = jax.tree.map(lambda new, old: jnp.where(sound, new, old), found, last)
        if warm is not None and warm.eta is not None:
            warm = replace(warm, used=warm.used & ~sound)
        return (after, last.w, warm), report(problem, found)

    return jax.lax.scan(advance, (start, start.w, search.warm), path)[1]
