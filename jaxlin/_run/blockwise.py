"""Mapping a function over many members, a block at a time.

A plain `vmap` holds the arrays of all members at once. It also runs both branches of each `cond`,
and each loop until its slowest member ends, so that one hard member makes all others take its
steps. `map_blockwise` reads the function's jaxpr, and

- computes once whatever does not depend on the member;
- on a CPU, takes the members in turn if their values decide any branch or loop;
- otherwise vmaps as many as fit in a block.

`blockwise` marks a part of a program, so that a caller's own `vmap` maps it in that way.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
from jax.extend import core
from jax.interpreters import ad, batching, mlir

from jaxlin._run.device import on_cpu, scaled

T = TypeVar("T")
Flat: TypeAlias = Callable[..., Sequence[Any]]  # takes arrays, and gives a list of them

CACHED, RESIDENT = 2**19, 2**22  # numbers in a block's largest array: on a CPU, and elsewhere
KEPT = 2**21  # those of all members, above which reverse mode computes each block again

# It only calls its `jaxpr`, but for its rule under `vmap`.
_blockwise_p = core.Primitive("blockwise")
_blockwise_p.multiple_results = True


def blockwise(fn: Callable[[], T]) -> T:
    """`fn()`. Under `vmap`, it and its derivatives run as in `map_blockwise`.

    Use it within a `Program`: anywhere else, each call would be compiled anew.
    """
    closed, shapes = jax.make_jaxpr(fn, return_shape=True)()
    call = functools.partial(jax.core.eval_jaxpr, closed.jaxpr)
    if closed.effects:  # such as a user's `jax.debug.print`, which only JAX's own rules know
        leaves = call(closed.consts)
    else:
        jaxpr = jax.make_jaxpr(call)(list(closed.consts))
        leaves = _blockwise_p.bind(*closed.consts, jaxpr=jaxpr)
    return jax.tree.unflatten(jax.tree.structure(shapes), leaves)


def map_blockwise(fn: Callable[[Any], T], members: Any) -> T:
    """`fn` along the first axis of the pytree `members`, stacked."""
    leaves, first = jax.tree.leaves(members), jax.tree.map(lambda each: each[0], members)
    closed, shapes = jax.make_jaxpr(fn, return_shape=True)(first)
    found, mapped = _map(closed, leaves, [True] * len(leaves))
    stacked = [
        each if own else jnp.broadcast_to(each, (len(leaves[0]), *jnp.shape(each)))
        for each, own in zip(found, mapped, strict=True)
    ]
    return jax.tree.unflatten(jax.tree.structure(shapes), stacked)


def map_each(fn: Callable[[Any], T], members: Any, most_on_cpu: int = 1) -> T:
    """`map_blockwise` on an accelerator. A CPU's blocks are the caller's to choose."""
    if not on_cpu():
        return map_blockwise(fn, members)
    if most_on_cpu <= 1:
        return jax.lax.map(fn, members)
    return in_equal_blocks(jax.vmap(fn), members, most_on_cpu)


def in_equal_blocks(fn: Callable[[Any], T], members: Any, most: int) -> T:
    """`fn` of blocks along the first axis of the pytree `members`, joined again."""
    count = len(jax.tree.leaves(members)[0])
    if (n_blocks := -(-count // max(most, 1))) == 1:
        return fn(members)

    def cut(each: Any) -> Any:
        """The last member fills up the last block: a remainder would be compiled separately."""
        if count % n_blocks:
            each = jnp.take(each, jnp.arange(count + -count % n_blocks), axis=0, mode="clip")
        return each.reshape(n_blocks, len(each) // n_blocks, *each.shape[1:])

    found = jax.lax.map(fn, jax.tree.map(cut, members))
    return jax.tree.map(lambda each: jax.lax.collapse(each, 0, 2)[:count], found)


@jax.custom_batching.custom_vmap
def in_any_member(condition: Any) -> Any:
    """`condition`, or under `vmap` whether it holds for any member. A `cond` on it stays one."""
    return condition


@in_any_member.def_vmap
def _in_any_member_vmap(count: int, mapped: Any, condition: Any) -> tuple[Any, bool]:
    return in_any_member(condition.any(axis=0)), False


def _map(jaxpr: Any, arguments: Sequence[Any], mapped: Sequence[bool]) -> tuple[list[Any], Any]:
    """The results, and which of them are stacked. So are the `mapped` arguments."""
    members, stacked = list(itertools.compress(arguments, mapped)), list[bool]()

    def run() -> list[Any]:
        shared, rest = _hoist(jaxpr, _with_gaps(arguments, mapped))
        stacked.extend(each is None for each in shared)

        def of_member(*member: Any) -> list[Any]:
            results = rest(*_filled(_with_gaps(arguments, mapped), member))
            return list(itertools.compress(results, stacked))

        return _filled(shared, _in_blocks(of_member, members))

    return blockwise(run), stacked  # which a further `vmap` then maps as a whole


def _in_blocks(fn: Flat, members: list[Any]) -> Sequence[Any]:
    if not (count := len(members[0])):
        return jax.vmap(fn)(*members)
    closed = jax.make_jaxpr(fn)(*(each[0] for each in members))
    own = list(_varying(closed.jaxpr, [True] * len(members)))
    largest = max([1, *(math.prod(var.aval.shape) for eqn, _ in own for var in eqn.outvars)])
    most = (CACHED if on_cpu() else scaled(RESIDENT)) // largest
    fn = core.jaxpr_as_fun(closed)
    fn = jax.checkpoint(fn) if count > most and count * largest > KEPT else fn
    if most <= 1 or (on_cpu() and any(decides for _, decides in own)):
        return jax.lax.map(lambda member: fn(*member), members)
    return in_equal_blocks(lambda some: jax.vmap(fn)(*some), members, most)


def _hoist(jaxpr: Any, arguments: Sequence[Any]) -> tuple[list[Any], Flat]:
    """Run the equations that need none of the arguments which are `None`.

    Returns:
        The results, with `None` for those still unknown; and the function that takes all the
        arguments and gives all the results.
    """
    known = dict(zip(jaxpr.jaxpr.constvars, jaxpr.consts, strict=True))
    known |= zip(jaxpr.jaxpr.invars, arguments, strict=True)
    later: list[tuple[Any, Flat]] = []
    for eqn in jaxpr.jaxpr.eqns:
        operands = _read(known, eqn.invars)
        run: Flat = functools.partial(_apply, eqn)
        if all(each is not None for each in operands) and not eqn.effects:
            results = run(*operands)
        else:
            results = [None] * len(eqn.outvars)
            if eqn.primitive in (core.primitives.jit_p, _blockwise_p):
                results, run = _hoist(eqn.params["jaxpr"], operands)
            later.append((eqn, run))
        known |= zip(eqn.outvars, results, strict=True)

    def rest(*arguments: Any) -> list[Any]:
        values = known | dict(zip(jaxpr.jaxpr.invars, arguments, strict=True))
        for eqn, run in later:
            values |= zip(eqn.outvars, run(*_read(values, eqn.invars)), strict=True)
        return _read(values, jaxpr.jaxpr.outvars)

    return _read(known, jaxpr.jaxpr.outvars), rest


def _read(values: dict[Any, Any], atoms: Sequence[Any]) -> list[Any]:
    return [atom.val if isinstance(atom, core.Literal) else values[atom] for atom in atoms]


def _apply(eqn: Any, *operands: Any) -> list[Any]:
    with eqn.ctx.manager:
        results = eqn.primitive.bind(*operands, **eqn.primitive.get_bind_params(eqn.params))
    return results if eqn.primitive.multiple_results else [results]


def _varying(jaxpr: Any, varies: Sequence[bool]) -> Iterator[tuple[Any, bool]]:
    """The equations that depend on the marked arguments, and whether those decide their course.

    Only the size of a block rests on this, so it may be rough: a body's arguments are taken to be
    its equation's last. A `blockwise` part makes blocks of its own, and is not looked into.
    """
    moving = {var for var, own in zip(jaxpr.invars[::-1], varies[::-1], strict=False) if own}
    for eqn in jaxpr.eqns:
        name = eqn.primitive.name
        marks = [isinstance(atom, core.Var) and atom in moving for atom in eqn.invars]
        if not any(marks) or name == "custom_vmap_call":
            continue
        moving.update(eqn.outvars)
        yield eqn, name == "while" or (name == "cond" and marks[0])
        if name == "while":  # its state may start alike in all members
            marks[-len(eqn.outvars) :] = [True] * len(eqn.outvars)
        for body in core.jaxprs_in_params(eqn.params) if eqn.primitive is not _blockwise_p else ():
            yield from _varying(body, marks)


def _with_gaps(values: Sequence[Any], gaps: Sequence[bool]) -> list[Any]:
    return [None if gap else each for each, gap in zip(values, gaps, strict=True)]


def _filled(values: Sequence[Any], fillers: Sequence[Any]) -> list[Any]:
    """`values`, with the `fillers` in place of each `None`."""
    remaining = iter(fillers)
    return [next(remaining) if each is None else each for each in values]


def _call(*operands: Any, jaxpr: Any) -> list[Any]:
    return core.jaxpr_as_fun(jaxpr)(*operands)


def _vmap(operands: Any, axes: Any, *, jaxpr: Any) -> tuple[list[Any], list[int | None]]:
    pairs = zip(operands, axes, strict=True)
    moved = [each if axis is None else jnp.moveaxis(each, axis, 0) for each, axis in pairs]
    results, stacked = _map(jaxpr, moved, [axis is not None for axis in axes])
    return results, [0 if own else None for own in stacked]


def _jvp(operands: Any, tangents: Any, *, jaxpr: Any) -> tuple[list[Any], list[Any]]:
    """The results and the linear map are marked apart, so that reverse mode can part them."""
    moving = [type(tangent) is not ad.Zero for tangent in tangents]

    def of_moving(*moved: Any) -> list[Any]:
        return _call(*_filled(_with_gaps(operands, moving), moved), jaxpr=jaxpr)

    moved = list(itertools.compress(operands, moving))
    results, linear = blockwise(lambda: jax.linearize(of_moving, *moved))
    slopes = blockwise(lambda: linear(*(each for each in tangents if type(each) is not ad.Zero)))
    return results, [
        ad.Zero(jax.typeof(slope)) if slope.dtype == jax.dtypes.float0 else slope
        for slope in slopes
    ]


def _transpose(cotangents: Any, *operands: Any, jaxpr: Any) -> list[Any]:
    """A cotangent that is known to be 0 is left out: times an infinite slope, it would be NaN."""
    linear = list(map(ad.is_undefined_primal, operands))
    pulls = {place: each for place, each in enumerate(cotangents) if type(each) is not ad.Zero}

    def of_linear(*moves: Any) -> dict[int, Any]:
        results = _call(*_filled(_with_gaps(operands, linear), moves), jaxpr=jaxpr)
        return {place: results[place] for place in pulls}

    types = [each.aval for each in itertools.compress(operands, linear)]
    pulled = iter(blockwise(lambda: jax.linear_transpose(of_linear, *types)(pulls)))
    return [next(pulled) if own else None for own in linear]


_blockwise_p.def_impl(_call)
_blockwise_p.to_lojax = _call  # type: ignore[method-assign]
_blockwise_p.def_abstract_eval(lambda *_, jaxpr: jaxpr.out_avals)
mlir.register_lowering(_blockwise_p, mlir.lower_fun(_call))
batching.primitive_batchers[_blockwise_p] = _vmap
ad.primitive_jvps[_blockwise_p] = _jvp
ad.primitive_transposes[_blockwise_p] = _transpose
