"""The plain path: the model's own fit, vmapped over the folds' weights."""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxlin._data.data import Data, class_totals
from jaxlin._data.status import Status, flag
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
        return jax.vmap(self._refit)(members)

    def _refit(self, members: Int[Array, " width"]) -> Outcome:
        model, data = self.task.model, without(self.task.data, members)
        estimate = model._estimate(data, self.task.solver)
        if model._is_classifier:
            values = _among_classes_seen(model._training_log_proba(estimate.params, data), data)
        else:
            values = model.log_likelihood(estimate.params, data)
        values = jnp.take(values, members, axis=0, mode="fill", fill_value=0)
        return Outcome(
            values=values,
            error_bound=jnp.full(members.shape, jnp.inf),
            status=estimate.status
            | missing_class(data)
            | flag(jnp.isnan(values).any(), Status.DIVERGED),
            params=estimate.params if self.task.keep_params else None,
        )


def _among_classes_seen(log_proba: Float[Array, "rows classes"], data: Data) -> Array:
    seen = class_totals(data) > 0
    masked = jnp.where(seen[None], log_proba, -jnp.inf)
    return jnp.where(seen.all(), log_proba, jax.nn.log_softmax(masked))
