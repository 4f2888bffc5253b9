"""The plain path: the model's own fit, vmapped over the folds' weights."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxlin._data.data import Data, class_count, class_totals
from jaxlin._data.log_probabilities import log_softmax
from jaxlin._data.record import static
from jaxlin._data.status import Status, converged, flag
from jaxlin._engine.estimate import Estimate, Fittable, estimate, missing_class
from jaxlin._engine.folds import without
from jaxlin._engine.forecast import Forecast
from jaxlin._engine.hazards import FollowUp
from jaxlin._engine.posterior import shaped
from jaxlin._engine.route import Route
from jaxlin._engine.stage import Derivatives, FoldByFold
from jaxlin._engine.task import Outcome, Task
from jaxlin._engine.vanishing import scores_vanish
from jaxlin._run.device import scaled

BLOCK_NUMBERS = 2**22  # a fit keeps a few arrays of this size for a block
MAX_BLOCK = 64  # a vmapped loop runs until its slowest fold ends


@dataclass(frozen=True)
class Refits(FoldByFold):
    """A whole fit for each fold.

    Attributes:
        few: Whether it only gets the folds that an earlier stage has left pending.
    """

    few: bool = static(False)
    route: Route = static(Route.REFITS)  # type: ignore[misc]

    @property
    def in_turn(self) -> bool:
        return super().in_turn and not self._share_products

    @property
    def _share_products(self) -> bool:
        """Whether `vmap` makes large products of the folds' small ones."""
        return not self.few and self.task.design is None

    def most_in_chunk(self, width: int) -> int:
        return most_in_block(self.task.model, self.task.data)

    def solve(self, members: Int[Array, "folds width"]) -> Outcome:
        if self._share_products:
            return jax.vmap(partial(refit, self.task))(members)
        return super().solve(members)

    def solve_fold(self, members: Int[Array, " width"]) -> Outcome:
        return jax.checkpoint(partial(self.task.on_own_columns, self._refit))(members)

    def derivatives(self, width: int) -> Derivatives:
        return Derivatives.BY_AUTODIFF

    def _refit(self, task: Task, members: Int[Array, " width"]) -> Outcome:
        found = refit(task, members)
        if self.task.design is None:
            return found
        return found.unless_invalid(task.model._accepts(without(task.data, members)))


def refit(task: Task, members: Int[Array, " width"]) -> Outcome:
    """One fold, by the model's own fit."""
    found = estimate(task.model, without(task.data, members), task.solver_for(members))
    return outcome_of_fit(task, found, members)


def outcome_of_fit(task: Task, found: Estimate, members: Int[Array, " width"]) -> Outcome:
    """What a fit to one fold's training rows says of its `members`."""
    model, data = task.model, without(task.data, members)
    take = partial(jnp.take, indices=members, axis=0, mode="fill", fill_value=0)
    status = found.status | missing_class(data)
    if (ties := model._traits.ties) is None:
        values = jax.tree.map(take, predictions(model, found.params, data))
    else:
        follow_up, eta = FollowUp.of(task.data, ties), model._fit_reader(found.params).means(data)
        training = follow_up.everyone.sets.weighted(data.weights)
        values = jax.tree.map(take, follow_up.forecast(training, eta))
        status |= flag(~jnp.any(training.counts > 0), Status.SINGULAR)
    params = found.params if task.keep_params else None
    if model._traits.closed_form and task.solver.optimizer is None:
        return exact_outcome(values, status, params)
    parts = (values.excess, values.mean) if isinstance(values, Forecast) else values
    failed = jnp.any(jnp.stack([jnp.isnan(part).any() for part in jax.tree.leaves(parts)]))
    status |= flag(failed & converged(status), Status.DIVERGED)
    outcome = Outcome(values, jnp.full(members.shape, jnp.inf), status, params)
    if not model._traits.scored_by_user:
        return outcome
    return outcome.unless_invalid(~scores_vanish(model, found.params, data, task.data))


def most_in_block(model: Fittable, data: Data) -> int:
    """How many fits to data of this shape may be vmapped together."""
    return max(1, min(scaled(MAX_BLOCK), scaled(BLOCK_NUMBERS) // model._workspace(data)))


def predictions(model: Fittable, params: Any, data: Data) -> Any:
    """What a fit to `data` says of all its rows, as in `Outcome.values`."""
    values = model._row_values(params, data)
    if not model._traits.is_classifier:
        return values
    values = shaped(model, "log_proba", values, (len(data.weights), class_count(data)))
    return _among_classes_seen(values, data)


def exact_outcome(values: Float[Array, "width ..."], status: Array, params: Any = None) -> Outcome:
    """One fold of a closed form, where NaN marks what the training rows do not determine."""
    unknown = jnp.isnan(values).reshape(len(values), -1).any(axis=1)
    status |= flag(unknown.any(), Status.SINGULAR)
    return Outcome(values, jnp.where(unknown, jnp.inf, jnp.zeros(len(values))), status, params)


def _among_classes_seen(log_proba: Float[Array, "rows classes"], data: Data) -> Array:
    seen = class_totals(data) > 0
    masked = jnp.where(seen[None], log_proba, -jnp.inf)
    return jnp.where(seen.all(), log_proba, log_softmax(masked))
