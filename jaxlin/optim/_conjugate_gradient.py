"""Nonlinear conjugate gradients as an optax transformation."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array

from jaxlin._run.tracing import pinned
from jaxlin.optim._curvature import flatten, second_derivative
from jaxlin.optim._line_search import backtrack


class Previous(NamedTuple):
    gradient: Array
    direction: Array


@functools.cache  # an equal optimizer finds its compiled program again
def conjugate_gradient() -> optax.GradientTransformationExtraArgs:
    r"""Polak-Ribière conjugate gradients, restarted when a direction does not descend.

    $$u \leftarrow -g + \max\left(0, \frac{g^\top (g - g_\mathrm{old})}
    {g_\mathrm{old}^\top g_\mathrm{old}}\right) u, \qquad
    \theta \leftarrow \theta - t\, \frac{g^\top u}{u^\top H u}\, u$$

    The line search is one Newton step along `u`, with `t` halved from 1 until the objective falls
    enough. Like `optax.lbfgs`, its `update` needs `params`, `value` and `value_fn`.

    Examples:
        >>> from jaxlin.optim import minimize
        >>> float(minimize(lambda x: (x - 3) ** 2, 0.0, conjugate_gradient()).params)
        3.0
    """
    return optax.GradientTransformationExtraArgs(_init, _update)


def _init(params: Any) -> Previous:
    zeros = jnp.zeros_like(ravel_pytree(params)[0])
    return Previous(zeros, zeros)


@pinned
def _update(
    updates: Any,
    state: Any,
    params: Any,
    *,
    value: Array,
    value_fn: Callable[..., Array],
    **unused: Any,
) -> tuple[Any, Previous]:
    fn, point, unravel = flatten(value_fn, params)
    gradient, _ = ravel_pytree(updates)
    old = state.gradient @ state.gradient
    memory = jnp.maximum(gradient @ (gradient - state.gradient) / jnp.where(old > 0, old, 1), 0)
    direction = memory * state.direction - gradient
    direction = jnp.where(gradient @ direction < 0, direction, -gradient)
    bend = jnp.abs(second_derivative(fn, point, direction))
    length = jnp.where(bend > 0, -(gradient @ direction) / bend, 1)
    step = backtrack(fn, point, value, gradient, length * direction)
    return unravel(step), Previous(gradient, direction)
