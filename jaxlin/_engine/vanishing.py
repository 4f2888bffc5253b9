"""Noticing a user's log-likelihood that says nothing of a row whose weight is 0.

Held-out rows are scored with their fold's weights, in which they have 0. A likelihood that sums
over a group with `data.weights` then gives them all the same score, often a perfect one.
"""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from jaxlin._data.data import Data


def scores_vanish(model: Any, params: Any, training: Data, data: Data) -> Bool[Array, ""]:
    """Whether the held-out rows' scores ignore their values, though with weight they would not.

    Args:
        training: `data`, with weight 0 in the held-out rows.
    """
    if not (model._traits.scored_by_user and _reads_weights(model, params, data)):
        return jnp.array(False)
    model, params, training, data = jax.lax.stop_gradient((model, params, training, data))
    held_out = (training.weights == 0) & (data.weights > 0)

    def swapped(values: Array) -> Array:
        """The held-out rows get a training row's values, which the model is known to take."""
        marks = held_out.reshape(-1, *[1] * (values.ndim - 1))
        return jnp.where(marks, jnp.asarray(values)[jnp.argmax(training.weights)][None], values)

    def own_scores(rows: Data) -> tuple[Array, Array]:
        """The held-out rows' scores, and whether any depends on their values."""
        other = replace(rows, X=swapped(rows.X), y=jax.tree.map(swapped, rows.y))
        scores = [
            jnp.where(held_out, model.log_likelihood(params, each), 0) for each in (rows, other)
        ]
        return scores[0], jnp.any(scores[0] != scores[1])

    (scores, depend), (with_weight, would_depend) = own_scores(training), own_scores(data)
    return ~depend & (would_depend | (~scores.any() & with_weight.any()))


def _reads_weights(model: Any, params: Any, data: Data) -> bool:
    """Most likelihoods do not, and need no further look."""
    jaxpr = jax.make_jaxpr(lambda own: model.log_likelihood(params, replace(data, weights=own)))(
        data.weights
    ).jaxpr
    return any(atom is jaxpr.invars[0] for eqn in jaxpr.eqns for atom in eqn.invars)
