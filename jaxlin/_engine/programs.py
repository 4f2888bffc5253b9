"""The programs that one device runs on its part of a chunk."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from jaxlin._engine.folds import leaves_rows
from jaxlin._engine.stage import Derivatives, Stage, join_blocks
from jaxlin._engine.task import Outcome, Task
from jaxlin.optim._implicit import with_derivatives_of

FAN = 16  # parts that a search for flagged blocks splits its folds into


def run_blocks(stage: Stage, members: Int[Array, "blocks folds width"]) -> Outcome:
    return join_blocks(jax.lax.map(stage.solve, members))


def run_some_blocks(stage: Stage, members: Int[Array, "blocks folds width"]) -> Outcome:
    """`run_blocks` up to the first block of padding, so that one program serves any count."""
    solve = jax.jit(stage.solve)  # traced once, for its shapes and for the loop

    def store(place: Array, found: Outcome) -> Outcome:
        return _put(found, place, solve(members[place]))

    shapes = jax.eval_shape(solve, members[0])
    blank = jax.tree.map(lambda each: jnp.zeros((len(members), *each.shape), each.dtype), shapes)
    real = members[:, 0, 0] < len(stage.task.data.weights)
    count = jnp.max(real * jnp.arange(1, len(members) + 1))
    return join_blocks(jax.lax.fori_loop(0, count, store, blank))


def run_all_stages(
    job: tuple[Task, tuple[Stage, ...]], blocks: Int[Array, "blocks folds width"]
) -> Outcome:
    """Every stage, with derivatives, for a caller that cannot look at what is pending."""
    (task, stages), members = job, join_blocks(blocks)
    if stages[0].derivatives(members.shape[1]) is Derivatives.BY_AUTODIFF:
        outcome = run_blocks(stages[0], blocks)
    else:
        first, *later = jax.lax.stop_gradient(stages)
        outcome, left = run_blocks(first, blocks), []
        for stage in later:
            left.append(outcome.pending)
            outcome = _solve_pending(stage, members, outcome)
        if task.differentiable:
            values, params = with_derivatives_of(
                _differentiate,
                (outcome.values, outcome.params),
                (stages, [*left, None], members, outcome),
            )
            outcome = replace(outcome, values=values, params=params)
    return jax.vmap(Outcome.unless_invalid)(
        replace(outcome, params=outcome.params if task.keep_params else None),
        task.model._accepts(task.data) & leaves_rows(task.data, members),
    )


def _solve_pending(stage: Stage, members: Int[Array, "folds width"], outcome: Outcome) -> Outcome:
    (count, width), n_rows = members.shape, len(stage.task.data.weights)
    size = min(count, stage.sizes(width).block)

    def solve_next(state: tuple[Outcome, Array]) -> tuple[Outcome, Array]:
        (folds,) = jnp.nonzero(state[1], size=size, fill_value=count)
        found = stage.solve(jnp.take(members, folds, axis=0, mode="fill", fill_value=n_rows))
        pending: Any = False if found.pending is None else found.pending
        return _put(state, folds, (replace(found, pending=pending), False))

    assert outcome.pending is not None
    return jax.lax.while_loop(lambda state: state[1].any(), solve_next, (outcome, outcome.pending))[
        0
    ]


def _put(tree: Any, index: Array, parts: Any) -> Any:
    return jax.tree.map(lambda every, part: every.at[index].set(part), tree, parts)


def _differentiate(job: tuple[tuple[Stage, ...], list[Any], Array, Outcome]) -> tuple[Any, Any]:
    """The values and params, from the first stage that has their derivatives.

    Args:
        job: The stages, the folds that each has left pending, the members, and their outcome.
    """
    (stage, *later), (pending, *left), members, done = job

    def by_later_stages(left: list[Any], members: Array, done: Outcome) -> tuple[Any, Any]:
        return _differentiate((tuple(later), left, members, done))

    if (derivatives := stage.derivatives(members.shape[1])) is Derivatives.NONE:
        return by_later_stages(left, members, done)
    own = stage.differentiate(members, replace(done, pending=pending))
    if derivatives is Derivatives.ALL:
        return own
    shape = [min(len(members), later[0].sizes(members.shape[1]).block)]
    while (count := -(-len(members) // math.prod(shape))) > 1:
        shape.insert(0, min(count, FAN))
    order = jnp.argsort(~pending)
    places = jnp.pad(order, (0, math.prod(shape) - len(order)), "edge").reshape(shape)
    arguments = jax.tree.map(lambda each: each[places], (pending, (left, members, done), own))
    return jax.tree.map(
        lambda each: jax.lax.collapse(each, 0, len(shape))[jnp.argsort(order)],
        _where_flagged(by_later_stages, arguments),
    )


def _where_flagged(fn: Callable[..., Any], parts: tuple[Bool[Array, "... folds"], Any, Any]) -> Any:
    """`parts` are flags, arguments and defaults. Gives `fn(*arguments)` in each flagged block.

    In reverse mode a skipped branch still writes zeros of the data's size, so most blocks must be
    skipped many at a time.
    """
    flags, arguments, defaults = parts

    def apply() -> Any:
        if flags.ndim == 1:
            return fn(*arguments)
        return jax.lax.map(jax.checkpoint(partial(_where_flagged, fn)), parts)

    return jax.lax.cond(flags.any(), apply, lambda: defaults)
