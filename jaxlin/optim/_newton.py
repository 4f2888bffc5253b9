"""Newton's method as an optax transformation."""

import functools
from collections.abc import Callable
from typing import Any

import optax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array

from jaxlin._run.tracing import pinned
from jaxlin.optim._curvature import curvature, flatten
from jaxlin.optim._line_search import backtrack


@functools.cache  # an equal optimizer finds its compiled program again
def newton() -> optax.GradientTransformationExtraArgs:
    r"""Damped Newton steps. For logistic regression this is IRLS.

    $$\theta \leftarrow \theta - t\, H^{-1} g$$

    `t` is halved from 1 until the objective falls enough. Negative eigenvalues of the Hessian
    change sign. Above 512 parameters it is not formed: conjugate gradients solve with it.
    Like `optax.lbfgs`, its `update` needs `params`, `value` and `value_fn`.

    Examples:
        >>> from jaxlin.optim import minimize
        >>> float(minimize(lambda x: (x - 3) ** 2, 0.0, newton()).params.round(6))
        3.0
    """
    return optax.GradientTransformationExtraArgs(lambda params: optax.EmptyState(), _update)


@pinned
def _update(
    updates: Any,
    state: Any,
    params: Any,
    *,
    value: Array,
    value_fn: Callable[..., Array],
    **unused: Any,
) -> tuple[Any, Any]:
    fn, point, unravel = flatten(value_fn, params)
    gradient, _ = ravel_pytree(updates)
    ascent, _ = curvature(fn, point, rtol=1e-3).solve(gradient)
    return unravel(backtrack(fn, point, value, gradient, -ascent)), state
