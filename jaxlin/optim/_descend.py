"""The loop that drives every optimizer."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Float, Int

from jaxlin._data.precision import epsilon
from jaxlin._data.record import Record
from jaxlin._data.status import Status, flag
from jaxlin._run.program import Program
from jaxlin.optim._curvature import curvature, flatten
from jaxlin.optim._newton import newton
from jaxlin.optim._solver import Solver

PATIENCE = 100  # steps that change nothing, after which an optimizer has stalled


@dataclass(frozen=True, eq=False)
class Trace(Record):
    """The objective and its gradient's norm at the start, and after each step."""

    values: Float[Array, " steps"]
    grad_norms: Float[Array, " steps"]


@dataclass(frozen=True)
class Descent(Record):
    """An optimizer on its way.

    Attributes:
        idle: How many of the latest steps left `params` as they were; -1 until the first move,
            since a schedule may start at rate 0.
        rising: The share of recent steps that raised the objective, as a moving average.
    """

    params: Any
    state: Any
    value: Float[Array, ""]
    gradient: Any
    grad_norm: Float[Array, ""]
    steps: Int[Array, ""]
    idle: Int[Array, ""]
    rising: Float[Array, ""]
    trace: Trace | None

    @property
    def finite(self) -> Bool[Array, ""]:
        return jnp.isfinite(self.value) & jnp.isfinite(self.grad_norm)


@dataclass(frozen=True)
class _Test(Record):
    """The latest test of convergence."""

    decrement: Float[Array, ""]
    newton_step: Float[Array, " size"]
    grad_norm: Float[Array, ""]
    next_due: Int[Array, ""]


def descend(
    fn: Callable[[Any], Array], init: Any, solver: Solver, trace_length: int | None = None
) -> tuple[Descent, Int[Array, ""]]:
    r"""Step until the Newton decrement $\sqrt{g^\top H^{-1} g}$ is at most `tol`.

    The decrement does not depend on the parameters' units, but costs a Hessian. So it is taken
    when the gradient's norm has shrunk enough to promise success, and whenever the steps double.

    Returns:
        Where the descent ended, and its status.
    """
    optimizer = optax.with_extra_args_support(solver.optimizer or newton())
    patience = PATIENCE if solver.optimizer else 1  # Newton's method would only repeat itself

    def can_step(descent: Descent) -> Array:
        return descent.finite & (descent.steps < solver.max_steps) & (descent.idle < patience)

    def unfinished(pair: tuple[Descent, _Test]) -> Array:
        descent, test = pair
        return ~(test.decrement <= solver.tol) & (can_step(descent) | (test.next_due == 0))

    def step_and_test(pair: tuple[Descent, _Test]) -> tuple[Descent, _Test]:
        descent, test = pair

        def too_early(descent: Descent) -> Array:
            promising = test.decrement * descent.grad_norm <= solver.tol * test.grad_norm
            moved = descent.steps > pair[0].steps
            return can_step(descent) & (descent.steps < test.next_due) & ~(promising & moved)

        descent = jax.lax.while_loop(too_early, lambda d: _step(fn, optimizer, d), descent)
        return descent, _test(fn, descent)

    start = _start(fn, optimizer, init, trace_length)
    untested = _Test(jnp.array(jnp.inf), ravel_pytree(init)[0], start.grad_norm, start.steps)
    end, test = jax.lax.while_loop(unfinished, step_and_test, (start, untested))
    converged = end.finite & (test.decrement <= solver.tol)
    if solver.optimizer is None:
        # The test has paid for one more Newton step, which squares the error.
        point, unravel = ravel_pytree(end.params)
        params = unravel(
            jnp.where(
                test.decrement <= jnp.minimum(solver.tol, 1e-3), point + test.newton_step, point
            )
        )
        end = replace(end, params=params)
    diverged = ~converged & (~end.finite | (end.value > start.value) | (end.rising > 0.25))
    return end, flag(diverged, Status.DIVERGED) | flag(~converged & ~diverged, Status.MAX_STEPS)


@Program
def as_params(tree: Any) -> Any:
    """A starting point as arrays in the working precision."""
    return jax.tree.map(lambda leaf: jnp.asarray(leaf).astype(float), tree)


def take_step(
    optimizer: Any, fn: Callable[[Any], Array], params: Any, state: Any, value: Array, gradient: Any
) -> tuple[Any, Any]:
    """The next params and state. An optimizer that cannot step fails while tracing, so at once."""
    try:
        updates, state = optimizer.update(
            gradient, state, params, value=value, grad=gradient, value_fn=fn
        )
        return optax.apply_updates(params, updates), state
    except (AttributeError, IndexError, TypeError, ValueError) as error:
        raise TypeError(
            "This optimizer cannot step from plain parameters, their gradient, and the extra "
            "arguments value, grad and value_fn. optax's lookahead, sophia, sam, sm3 and dpsgd "
            f"need more: choose another, such as optax.lbfgs(). It said: {error}"
        ) from error


def _start(fn: Callable[[Any], Array], optimizer: Any, init: Any, length: int | None) -> Descent:
    value, gradient = jax.value_and_grad(fn)(init)
    trace = None if length is None else Trace(*jnp.full((2, length), jnp.nan))
    zero, norm = jnp.zeros((), jnp.int32), _norm(gradient)
    return _traced(
        Descent(
            init, optimizer.init(init), value, gradient, norm, zero, zero - 1, jnp.zeros(()), trace
        )
    )


def _step(fn: Callable[[Any], Array], optimizer: Any, old: Descent) -> Descent:
    params, state = take_step(optimizer, fn, old.params, old.state, old.value, old.gradient)
    value, gradient = jax.value_and_grad(fn)(params)
    still = jnp.all(ravel_pytree(params)[0] == ravel_pytree(old.params)[0])
    rose = value > old.value + 1e3 * epsilon() * jnp.abs(old.value)
    idle, rising = (
        jnp.where(still, old.idle + (old.idle >= 0), 0),
        0.95 * old.rising + jnp.where(rose, 0.05, 0),
    )
    return _traced(
        Descent(
            params, state, value, gradient, _norm(gradient), old.steps + 1, idle, rising, old.trace
        )
    )


def _test(fn: Callable[[Any], Array], descent: Descent) -> _Test:
    flat, point, _ = flatten(fn, descent.params)
    gradient, _ = ravel_pytree(descent.gradient)
    hessian = curvature(flat, point)
    ascent, trusted = hessian.solve(gradient)
    decrement = jnp.where(trusted & hessian.convex, jnp.sqrt(jnp.abs(gradient @ ascent)), jnp.inf)
    return _Test(decrement, -ascent, descent.grad_norm, 2 * descent.steps + 1)


def _norm(gradient: Any) -> Array:
    return jnp.linalg.norm(ravel_pytree(gradient)[0])


def _traced(descent: Descent) -> Descent:
    if descent.trace is None:
        return descent
    latest = Trace(descent.value, descent.grad_norm)
    trace = jax.tree.map(lambda past, now: past.at[descent.steps].set(now), descent.trace, latest)
    return replace(descent, trace=trace)
