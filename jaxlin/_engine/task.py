"""What is asked of a model's folds, and what they give back."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxlin._data.data import Data
from jaxlin._data.precision import default_tol, negligible
from jaxlin._data.record import Record, static
from jaxlin._data.status import Status
from jaxlin._engine.design import Design
from jaxlin._engine.devices import Mesh
from jaxlin._engine.estimate import unless_invalid
from jaxlin._engine.route import Route
from jaxlin._run.device import on_cpu
from jaxlin._run.program import Program, on_device
from jaxlin.optim._solver import Solver


@dataclass(unsafe_hash=True)
class Cache:
    """Where a concrete run leaves what the next can use.

    All caches are equal, so that none keys a program of its own.

    Attributes:
        fit: The fit to all rows, as a warm start.
        ranking: What the folds say of the columns, to select by.
    """

    fit: Any = field(default=None, compare=False)
    ranking: Any = field(default=None, compare=False)


@dataclass(frozen=True)
class Path(Record):
    """Penalties for the lasso within a model, which begin with its own.

    Attributes:
        momentum: The step to each, as a multiple of the step before it. That extrapolates a fit.
    """

    l1: Float[Array | np.ndarray, "settings ..."]
    l2: Float[Array | np.ndarray, "settings ..."]
    momentum: Float[Array | np.ndarray, " settings"]


@dataclass(frozen=True)
class Outcome(Record):
    """What folds say of their held-out rows. Every array has the folds' axes first.

    Attributes:
        values: The model's `Prediction` for each held-out row: an array, or a `Forecast`.
        params: May be `None` unless `Task.keep_params`.
        pending: Marks the folds that a later stage must do again; `None` if there never are any.
        route: Set once all folds are done.
        later: The outcomes at the further settings of `Task.path`, if those were solved too.
    """

    values: Any
    error_bound: Float[Array, "*folds width"]
    status: Int[Array, "*folds"]
    params: Any
    pending: Bool[Array, "*folds"] | None = None
    route: Route | None = static(None)
    later: tuple["Outcome", ...] = ()

    def unless_invalid(self, valid: Bool[Array, ""]) -> "Outcome":
        return unless_invalid(valid, self)


@dataclass(frozen=True, kw_only=True)
class Task(Record):
    """All that holding out depends on, besides the folds.

    Attributes:
        model: The `Model` that plans the stages.
        design: Makes each fold's columns, if they are its own. `data` then has the columns that
            all rows would make.
        path: The settings that a concrete sweep will ask for next. A plan may solve them too.
        width: The size of the largest fold.
        plain: Whether each fold must be refitted, whatever shortcuts the model has.
        keep_params: Whether the user asked for each fold's parameters.
        traced: Whether all folds must run within one program.
        differentiable: Whether derivatives may be asked for.
        differentiated: Whether they surely are, so that no way to the values alone need be traced.
        mesh: The devices that share the folds.
    """

    model: Any
    data: Data
    solver: Solver
    design: Design | None = None
    path: Path | None = None
    width: int = static()
    plain: bool = static(False)
    keep_params: bool = static(False)
    traced: bool = static(False)
    differentiable: bool = static(False)
    differentiated: bool = static(False)
    mesh: Mesh = static(None)
    cache: Cache | None = static(None)

    @property
    def needs_params(self) -> bool:
        """Implicit derivatives start from each fold's parameters."""
        return self.keep_params or self.differentiable

    def sent(self) -> "Task":
        """With the rows on an accelerator, to which each program would otherwise send them."""
        if self.traced or on_cpu():
            return self
        return replace(self, data=replace(self.data, X=on_device(self.data.X)))

    def solver_for(self, members: Int[Array, " width"]) -> Solver:
        """The solver of one fold, which scores those of its held-out rows that count."""
        weights, scored = self.data.weights, self.solver.scored
        held_out = jnp.zeros(len(weights), bool).at[members].set(True, mode="drop")
        return replace(self.solver, scored=held_out & (weights > 0 if scored is None else scored))

    def on_own_columns(
        self, solve: Callable[["Task", Array], Outcome], members: Int[Array, " width"]
    ) -> Outcome:
        """One fold's `solve(task, members)`, where the task's data has that fold's columns."""
        if self.design is None:
            return solve(self, members)
        own = self.design.columns(members)
        model, data = own.suited(self.model), replace(self.data, X=own.X)
        found = solve(replace(self, model=model, data=data, design=None), members)
        bound = jnp.where(own.faults == 0, found.error_bound, jnp.inf)
        found = replace(found, status=found.status | own.faults, error_bound=bound)
        return found.unless_invalid(own.faults & int(Status.INVALID_INPUT) == 0)


@Program
def tie_width(error_bound: Any) -> Float[Array, "..."]:
    """How far apart the log probabilities of two classes can come out that are really equal."""
    return jnp.where(error_bound <= default_tol(), 2 * error_bound, 0) + negligible()
