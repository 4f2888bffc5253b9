"""Derivatives of values that were found in a way that cannot be differentiated."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jax.flatten_util import ravel_pytree
from jaxtyping import Array

from jaxlin._run.tracing import pinned
from jaxlin.optim._curvature import curvature, flatten

Objective: TypeAlias = Callable[[Any, Any], Array]
Gradient: TypeAlias = Callable[[Any, Any], Any]
Solve: TypeAlias = Callable[[Any, Any, Any], Any]


def implicit(objective: Objective, params: Any, args: Any, solve: Solve | None = None) -> Any:
    """`params`, which minimise `objective(params, args)`, with their derivatives in `args`.

    These come from the implicit function theorem.

    Args:
        objective: Takes all that may be traced through `args`.
        params: The optimum, however it was found.
        args: Any pytree.
        solve: `solve(params, args, b)` is the inverse Hessian applied to `b`, a tree like `params`.
    """
    solve = solve or partial(_solve_by_autodiff, objective)
    return implicit_root(jax.grad(objective), params, args, solve)


def implicit_root(gradient: Gradient, params: Any, args: Any, solve: Solve) -> Any:
    """The same, for an objective of which only the gradient is at hand."""
    return _optimum(gradient, solve, jax.lax.stop_gradient(params), args)


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _optimum(gradient: Gradient, solve: Solve, params: Any, args: Any) -> Any:
    return params


@partial(_optimum.defjvp, symbolic_zeros=True)
@pinned  # the rule is traced after the caller's own pinning has ended
def _optimum_jvp(gradient: Gradient, solve: Solve, primals: Any, tangents: Any) -> tuple[Any, Any]:
    # Going through `_optimum` again makes higher derivatives right too.
    params, args = _optimum(gradient, solve, *primals), primals[1]
    _, push = _jvp(lambda args: gradient(params, args), args, tangents[1])
    # As one vector: `custom_linear_solve` cannot transpose a tree with a leaf that is known zero.
    push, unravel = ravel_pytree(push)
    fixed = jax.lax.stop_gradient((params, args))

    def hessian_times(vector: Array) -> Array:
        _, image = jax.jvp(lambda at: gradient(at, args), (params,), (unravel(vector),))
        return ravel_pytree(image)[0]

    def inverse_times(_: Any, vector: Array) -> Array:
        return ravel_pytree(solve(*fixed, unravel(vector)))[0]

    move = jax.lax.custom_linear_solve(hessian_times, push, inverse_times, symmetric=True)
    return params, unravel(-move)


def _solve_by_autodiff(objective: Objective, params: Any, args: Any, b: Any) -> Any:
    fn, point, unravel = flatten(lambda at: objective(at, args), params)
    x, trusted = curvature(fn, point).solve(ravel_pytree(b)[0])
    return unravel(jnp.where(trusted, x, jnp.nan))


def with_derivatives_of(fn: Callable[[Any], Any], value: Any, args: Any) -> Any:
    """`value`, which equals `fn(args)`. `fn` runs only if derivatives are asked for."""
    return _stand_in(fn, jax.lax.stop_gradient(value), args)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _stand_in(fn: Callable[[Any], Any], value: Any, args: Any) -> Any:
    return value


@partial(_stand_in.defjvp, symbolic_zeros=True)
@pinned
def _stand_in_jvp(fn: Callable[[Any], Any], primals: Any, tangents: Any) -> tuple[Any, Any]:
    return _stand_in(fn, *primals), _jvp(fn, primals[1], tangents[1])[1]


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def unless_differentiated(
    shortcut: Callable[[Any], Any], fn: Callable[[Any], Any], args: Any
) -> Any:
    """`shortcut(args)`, which equals `fn(args)`. If derivatives are asked for, only `fn` runs."""
    return _mapped_like(args, shortcut(args))


@partial(unless_differentiated.defjvp, symbolic_zeros=True)
@pinned
def _shortcut_jvp(
    shortcut: Callable[[Any], Any], fn: Callable[[Any], Any], primals: Any, tangents: Any
) -> tuple[Any, Any]:
    return _jvp(lambda args: _mapped_like(args, fn(args)), primals[0], tangents[0])


def _mapped_like(args: Any, results: Any) -> Any:
    """The same `results`. Under a `vmap` of any of `args`, they all have the mapped axis first.

    JAX takes a `custom_jvp` and its rule to agree on those axes, and does not check it.
    """
    firsts = [jnp.ravel(leaf)[:1] != 0 for leaf in jax.tree.leaves(args)]
    either = jnp.concatenate(firsts).any()
    return jax.tree.map(lambda each: jnp.where(either, each, each), results)


def _jvp(fn: Callable[[Any], Any], args: Any, tangents: Any) -> tuple[Any, Any]:
    """`fn(args)`, and its derivative along those `tangents` that are not known to be zero."""
    leaves, tree = jax.tree.flatten(args)
    moves = dict(enumerate(jax.tree.leaves(tangents)))
    moves = {index: move for index, move in moves.items() if not isinstance(move, SymbolicZero)}

    def given(moved: dict[int, Array]) -> Any:
        return fn(jax.tree.unflatten(tree, (dict(enumerate(leaves)) | moved).values()))

    return jax.jvp(given, ({index: leaves[index] for index in moves},), (moves,))
