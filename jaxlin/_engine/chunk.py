"""The programs that one device runs on its part of a chunk."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from jaxlin._engine.folds import holds_any, leaves_rows
from jaxlin._engine.rule import Outcome, Rule, join_blocks
from jaxlin.optim._implicit import with_derivatives_of

FAN = 16  # parts that a search for flagged blocks splits its folds into


def run_blocks(rule: Rule, members: Int[Array, "blocks folds width"]) -> Outcome:
    return join_blocks(jax.lax.map(rule.block, members))


def run_single(rule: Rule, members: Int[Array, "1 width"]) -> Outcome:
    return jax.tree.map(lambda each: each[None], rule.single(members[0]))


def run_whole(
    rules: tuple[Rule | None, Rule], members: Int[Array, "blocks folds width"]
) -> Outcome:
    """Every stage, with derivatives, for a caller that cannot look at what is pending."""
    (screen, rule), task = rules, rules[1].task
    outcome, members = run_blocks(screen or rule, members), join_blocks(members)
    marks = rule.overlooked()
    overlooked = False if marks is None else holds_any(marks, members)
    unproven = None if outcome.pending is None else outcome.pending | overlooked
    if screen is not None:
        outcome = _redo_in_blocks(rule, members, outcome)
    if outcome.pending is not None:
        outcome = replace(outcome, pending=outcome.pending | overlooked)
        finished = jax.lax.while_loop(_any_pending, partial(_finish_next, rule, members), outcome)
        outcome = replace(finished, pending=outcome.pending)
    if task.differentiable and screen is None:
        outcome = rule.with_derivatives(members, outcome)
    elif task.differentiable:
        stages = screen, rule, members, outcome, unproven
        values, params = with_derivatives_of(_by_stage, (outcome.values, outcome.params), stages)
        outcome = replace(outcome, values=values, params=params)
    return jax.vmap(Outcome.unless_invalid)(
        replace(outcome, params=outcome.params if task.keep_params else None),
        task.model._accepts(task.data) & leaves_rows(task.data, members),
    )


def _redo_in_blocks(rule: Rule, members: Int[Array, "folds width"], outcome: Outcome) -> Outcome:
    count, n_rows = len(members), len(rule.task.data.weights)

    def redo(state: tuple[Outcome, Array]) -> tuple[Outcome, Array]:
        (folds,) = jnp.nonzero(state[1], size=min(count, rule.sizes()[0]), fill_value=count)
        found = rule.block(jnp.take(members, folds, axis=0, mode="fill", fill_value=n_rows))
        return jax.tree.map(lambda every, new: every.at[folds].set(new), state, (found, False))

    assert outcome.pending is not None
    return jax.lax.while_loop(lambda state: state[1].any(), redo, (outcome, outcome.pending))[0]


def _any_pending(outcome: Outcome) -> Array:
    assert outcome.pending is not None
    return jnp.any(outcome.pending)


def _finish_next(rule: Rule, members: Int[Array, "folds width"], outcome: Outcome) -> Outcome:
    assert outcome.pending is not None
    fold = jnp.argmax(outcome.pending)
    finished = replace(rule.single(members[fold]), pending=jnp.array(False))
    return jax.tree.map(lambda every, one: every.at[fold].set(one), outcome, finished)


def _by_stage(stages: tuple[Rule, Rule, Array, Outcome, Array]) -> tuple[Array, Any]:
    """The values and params, with derivatives from the screen where it proved them."""
    screen, rule, members, outcome, unproven = stages
    screened = screen.with_derivatives(members, replace(outcome, pending=unproven))
    shape = [min(len(members), rule.sizes()[0])]
    while (count := -(-len(members) // math.prod(shape))) > 1:
        shape.insert(0, min(count, FAN))
    order = jnp.argsort(~unproven)
    places = jnp.pad(order, (0, math.prod(shape) - len(order)), "edge").reshape(shape)
    arguments = jax.tree.map(lambda each: each[places], (unproven, members, outcome, screened))
    found = jax.tree.map(
        lambda each: jax.lax.collapse(each, 0, len(shape))[jnp.argsort(order)],
        _where_flagged(rule, *arguments),
    )
    return found.values, found.params


def _where_flagged(
    rule: Rule, flags: Bool[Array, "... folds"], members: Array, outcome: Outcome, other: Outcome
) -> Outcome:
    """`rule.with_derivatives` of each block that has a flag, and `other` for the rest.

    In reverse mode a skipped branch still writes zeros of the data's size, so most blocks must be
    skipped many at a time.
    """

    def attach() -> Outcome:
        if flags.ndim == 1:
            return rule.with_derivatives(members, outcome)
        each = jax.checkpoint(lambda part: _where_flagged(rule, *part))
        return jax.lax.map(each, (flags, members, outcome, other))

    return jax.lax.cond(flags.any(), attach, lambda: other)
