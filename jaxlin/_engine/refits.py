"""The plain path: the model's own fit, vmapped over the folds' weights."""

import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxlin._data.data import Data, class_totals
from jaxlin._data.status import Status, converged, flag
from jaxlin._engine.estimate import missing_class
from jaxlin._engine.folds import without
from jaxlin._engine.rule import Outcome, Rule

BLOCK_NUMBERS = 2**22  # a fit keeps a few arrays of this size for a block
MAX_BLOCK = 64  # a vmapped loop runs until its slowest fold ends


@dataclass(frozen=True)
class Refits(Rule):
    def sizes(self) -> tuple[int, int]:
        data = self.task.data
        # An autodiff Hessian holds one score per row and class for each parameter.
        per_fold = math.prod(data.X.shape) * (data.n_classes or 1) ** 2
        block = max(1, min(MAX_BLOCK, BLOCK_NUMBERS // per_fold))
        return block, block

    def block(self, members: Int[Array, "folds width"]) -> Outcome:
        return jax.vmap(self.single)(members)

    def single(self, members: Int[Array, " width"]) -> Outcome:
        model, data = self.task.model, without(self.task.data, members)
        estimate = model._estimate(data, self.task.solver)
        if model._is_classifier:
            values = _among_classes_seen(model._training_scores(estimate.params, data), data)
        else:
            values = model._log_score(estimate.params, data)
        values = jnp.take(values, members, axis=0, mode="fill", fill_value=0)
        status = estimate.status | missing_class(data)
        params = estimate.params if self.task.keep_params else None
        if model._is_closed_form and self.task.solver.optimizer is None:
            return exact_outcome(values, status, params)
        status |= flag(jnp.isnan(values).any() & converged(status), Status.DIVERGED)
        return Outcome(values, jnp.full(members.shape, jnp.inf), status, params)


def exact_outcome(values: Float[Array, "width ..."], status: Array, params: Any = None) -> Outcome:
    """One fold of a closed form, where NaN marks what the training rows do not determine."""
    unknown = jnp.isnan(values).reshape(len(values), -1).any(axis=1)
    status |= flag(unknown.any(), Status.SINGULAR)
    return Outcome(values, jnp.where(unknown, jnp.inf, jnp.zeros(len(values))), status, params)


def _among_classes_seen(log_proba: Float[Array, "rows classes"], data: Data) -> Array:
    seen = class_totals(data) > 0
    masked = jnp.where(seen[None], log_proba, -jnp.inf)
    return jnp.where(seen.all(), log_proba, jax.nn.log_softmax(masked))
