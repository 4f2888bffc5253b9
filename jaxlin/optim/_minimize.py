"""Minimising any smooth function with an optax optimizer."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import optax
from jaxtyping import Array, Bool, Float, Int

from jaxlin._data.entry import follows_flag
from jaxlin._data.record import Record, static
from jaxlin._data.status import describe, report
from jaxlin._data.text import is_printable
from jaxlin._run.program import Program
from jaxlin._run.tracing import as_index, pinned, refuse_traced
from jaxlin.optim._descend import Trace, as_params, descend
from jaxlin.optim._implicit import implicit
from jaxlin.optim._solver import Solver, read_solver


@dataclass(frozen=True, eq=False, repr=False)
class Minimum(Record):
    """What `minimize` found.

    Attributes:
        params: The last iterate.
        value: The objective there.
        steps: The optimizer's steps.
        status: `OK`, `MAX_STEPS` or `DIVERGED`.
        trace: If asked for, `values` and `grad_norms` at the start and after each step. Under
            `jit` and `vmap` they have `max_steps + 1` entries, with NaN after the last step.
    """

    params: Any
    value: Float[Array, ""]
    steps: Int[Array, ""]
    status: Int[Array, ""]
    trace: Trace | None

    @property
    def converged(self) -> Bool[Array, ""]:
        return _is_ok(self.status)

    def __repr__(self) -> str:
        if not is_printable(self, self.status):
            return "Minimum (traced or stacked)"
        return f"Minimum {self.value:.10g} after {self.steps} steps: {describe(self.status)}"


@dataclass(frozen=True)
class _Minimization(Record):
    init: Any
    captured: list[Array]
    solver: Solver
    fn: Callable[..., Array] = static()
    trace_length: int | None = static()


@follows_flag
@pinned
def minimize(
    fn: Callable[[Any], Array],
    init: Any,
    optimizer: optax.GradientTransformation | None = None,
    *,
    tol: float | None = None,
    max_steps: int | None = None,
    trace: bool = False,
) -> Minimum:
    r"""Minimise a smooth scalar function of a pytree, by its autodiff gradient.

    The result is differentiable, implicitly, in the arrays that `fn` closes over. Each call
    traces `fn` anew; to repeat one cheaply, put it inside `jax.jit`.

    Args:
        fn: The objective.
        init: The starting point.
        optimizer: An optax optimizer; `newton()` by default.
        tol: The limit on the Newton decrement $\sqrt{g^\top H^{-1} g}$, which does not depend on
            the parameters' units. By default 1e-6 in float64 and 1e-3 in float32.
        max_steps: By default 10,000 for a given optimizer, and 200 otherwise.
        trace: Whether to keep the objective and the gradient's norm at every step.

    Examples:
        >>> import optax
        >>> result = minimize(lambda x: (x - 3) ** 2, 0.0, optax.sgd(0.25))
        >>> round(float(result.params), 4), bool(result.converged)
        (3.0, True)
    """
    solver, init = read_solver(optimizer, tol, max_steps), as_params(init)
    if trace:
        fault = "With trace=True, max_steps fixes a shape and must be a Python integer."
        refuse_traced(solver.max_steps, ValueError(fault))
    # A new function each time: JAX would otherwise keep what `fn` closed over at its first call.
    pure, captured = jax.closure_convert(lambda params: fn(params), init)
    length = int(solver.max_steps) + 1 if trace else None
    params, value, steps, status, path = _run(_Minimization(init, captured, solver, pure, length))
    report(status)
    if (taken := as_index(steps)) is not None:
        path = jax.tree.map(lambda values: _head(taken + 1, values), path)
    return Minimum(params, value, steps, status, path)


@Program
def _is_ok(status: Array) -> Array:
    return status == 0


@partial(Program, n_static=1)
def _head(count: int, values: Array) -> Array:
    return values[:count]


@Program
def _run(job: _Minimization) -> tuple[Any, Array, Array, Array, Trace | None]:
    fn, fixed = job.fn, jax.lax.stop_gradient(job)
    end, status = descend(
        lambda at: fn(at, *fixed.captured), fixed.init, fixed.solver, job.trace_length
    )
    params = implicit(lambda at, captured: fn(at, *captured), end.params, job.captured)
    return params, fn(params, *job.captured), end.steps, status, jax.lax.stop_gradient(end.trace)
