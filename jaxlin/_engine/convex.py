r"""The shortcut for a model that promises a convex objective.

Each fold starts from the fit to all rows, whose Hessian is $H$, and takes *chord steps*
$\theta \leftarrow \theta - H^{-1} g$ with its own gradient $g$.

That start knows the held-out rows. It is forgotten only if the fold's optimum is unique, which a
*probe* shows: with the fold's own Hessian $F$, the steps $z \leftarrow z - H^{-1} F z$ take a
random $z$ to 0 unless $F$ has a direction that is flat, or nearly so beside $H$. A fold that fails
either part is refitted from `init`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Float, Int

from jaxlin._data.data import Data, mean_weight
from jaxlin._data.precision import epsilon, float_dtype, negligible
from jaxlin._data.status import Status, flag
from jaxlin._engine.estimate import Estimate, Fittable, estimate, loss
from jaxlin._engine.folds import without
from jaxlin._engine.refits import Refits, most_in_block, outcome_of_fit
from jaxlin._engine.route import Route
from jaxlin._engine.stage import Derivatives, Plan, Sizes, Stage
from jaxlin._engine.task import Outcome, Task
from jaxlin._run.blockwise import map_each
from jaxlin._run.program import Program
from jaxlin._run.tracing import surely
from jaxlin.optim._curvature import MAX_EXPLICIT, flatten
from jaxlin.optim._implicit import implicit
from jaxlin.optim._solver import Solver

MOST_STEPS = 50  # which suffice for a fold that keeps a third of the curvature in every direction
MOST_PROBES = 30


@dataclass(frozen=True)
class ChordSteps(Stage):
    """Folds step from the `params` for all rows, and `root @ root.T` is their inverse Hessian.

    Attributes:
        usable: Whether they are an optimum, and that Hessian is definite.
    """

    params: Any
    root: Float[Array, "size size"]
    usable: Bool[Array, ""]

    route = Route.SHARED_STEPS

    def sizes(self, width: int) -> Sizes:
        block = max(8, most_in_block(self.task.model, self.task.data))
        return Sizes(block, 16 * block)

    def solve(self, members: Int[Array, "folds width"]) -> Outcome:
        return jax.vmap(self._stepped)(members)

    def derivatives(self, width: int) -> Derivatives:
        return Derivatives.ALL

    def differentiate(self, members: Int[Array, "folds width"], done: Outcome) -> tuple[Any, Any]:
        model, data = self.task.model, self.task.data

        @jax.checkpoint
        def attach(fold: tuple[Array, Any]) -> tuple[Array, Any]:
            rows, params = fold
            params = implicit(loss, params, (model, without(data, rows)))
            found = Estimate(params, flag(False, Status.OK))
            return outcome_of_fit(self.task, found, rows).values, params

        return map_each(attach, (members, done.params), most_in_block(model, data))

    def _stepped(self, members: Int[Array, " width"]) -> Outcome:
        task, data = self.task, without(self.task.data, members)
        objective, start, unravel = flatten(task.model._optimizer_view.objective(data), self.params)

        def gradient(step: Array) -> Array:
            """In the coordinates in which H is the identity."""
            return jax.grad(objective)(start + self.root @ step) @ self.root

        tol = task.solver.tol * jnp.sqrt(jnp.minimum(mean_weight(data.weights), 1))
        most = jnp.where(self.usable, jnp.minimum(MOST_STEPS, task.solver.max_steps), 0)
        step, solved = _chord_steps(gradient, len(start), tol, most)
        unique = _passes_probe(jax.linearize(gradient, step)[1], len(start), solved)
        found = Estimate(unravel(start + self.root @ step), flag(False, Status.OK))
        return replace(outcome_of_fit(task, found, members), pending=~unique)


def plan_for_convex(task: Task) -> Plan:
    """Chord steps and then refits; or refits alone, if it is known that the steps cannot help."""
    inputs = task.model, task.data, task.solver
    found = _fit_all_rows(*(jax.lax.stop_gradient(inputs) if task.traced else inputs))
    if found is None or surely(np.logical_not, found[2]):
        return Plan((Refits(task),))
    task = replace(task, keep_params=task.needs_params)
    return Plan((ChordSteps(task, *found), Refits(task, few=True)))


@Program
def _fit_all_rows(model: Fittable, data: Data, solver: Solver) -> tuple[Any, Array, Array] | None:
    """The fields of `ChordSteps`, or `None` if there are too many params for a Hessian."""
    if (size := ravel_pytree(model.init(data))[0].size) > MAX_EXPLICIT:
        return None
    found = estimate(model, data, solver)
    objective, point, _ = flatten(model._optimizer_view.objective(data), found.params)
    hessian = jax.hessian(objective)(point)
    scale = jax.lax.rsqrt(jnp.diag(hessian))
    lower = jnp.linalg.cholesky(scale[:, None] * hessian * scale[None, :])
    inverse = jax.lax.linalg.triangular_solve(lower, jnp.eye(size), left_side=True, lower=True)
    definite = jnp.sum(inverse**2) < 1 / negligible()
    usable = definite & (found.status == 0)
    return found.params, scale[:, None] * inverse.T, usable


def _chord_steps(
    gradient: Callable[[Array], Array], size: int, tol: Array, most: Array
) -> tuple[Float[Array, " size"], Bool[Array, ""]]:
    """The step to the optimum, and whether it was found.

    A Newton fit ends far within `tol`, and so must this one. It must also have gone most of its
    way, however short that is: a fold that stayed at the start would pass for a held-out fit.
    """

    def advance(state: tuple[Array, ...]) -> tuple[Array, ...]:
        step, first, last, count, _ = state
        descent = -gradient(step)
        decrement = jnp.linalg.norm(descent)
        first = jnp.where(count == 0, decrement, first)
        reached = decrement <= tol / 100 * jnp.minimum(first, 1)
        only_rounding = (decrement <= tol) & (decrement > 0.9 * last)
        return step + descent, first, decrement, count + 1, reached | only_rounding

    def unfinished(state: tuple[Array, ...]) -> Array:
        _, first, last, count, solved = state
        return ~solved & (count < most) & (last <= first)

    far = jnp.array(jnp.inf, float)
    start: Any = jnp.zeros(size), far, far, jnp.zeros((), jnp.int32), jnp.array(False)
    step, *_, solved = jax.lax.while_loop(unfinished, advance, start)
    return step, solved


def _passes_probe(
    hessian_times: Callable[[Array], Array], size: int, wanted: Array
) -> Bool[Array, ""]:
    """A flat direction goes unseen only if the probe has less than `goal` of it, by chance."""
    goal = epsilon() ** 0.4  # 5e-7 in float64
    probe = np.random.default_rng(0).normal(size=size).astype(float_dtype())

    def unfinished(state: tuple[Array, Array]) -> Array:
        return wanted & (jnp.linalg.norm(state[0]) > goal) & (state[1] < MOST_PROBES)

    def advance(state: tuple[Array, Array]) -> tuple[Array, Array]:
        return state[0] - hessian_times(state[0]), state[1] + 1

    left, _ = jax.lax.while_loop(unfinished, advance, (jnp.asarray(probe), jnp.zeros((), int)))
    return wanted & (jnp.linalg.norm(left) <= goal)
