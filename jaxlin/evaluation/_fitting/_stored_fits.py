"""The predictions of a `HeldOut` of a user's model that was stored in format 2.

That format holds no predictions of a user's `predict`, but a pickle of what gives them. It is read
only when they are asked for, so the rest of the result opens without the user's class.
"""

import pickle
from typing import Any

import jax
from jaxtyping import Array, Float

from jaxlin._data.data import Data
from jaxlin._engine.forecast import means_for, rows_of
from jaxlin._run.program import Program

BATCH = 256  # held-out rows that are predicted at once, each with a copy of its fold's params


def stored_predictions(fits: Any, y: Any) -> Float[Array, "rows ..."]:
    """`fits` are the bytes of the model, its folds' params, each row's fold, and `X`."""
    model, params, fold_of_row, X = pickle.loads(bytes(fits))
    return _predict(model, params, fold_of_row, X, y)


@Program
def _predict(model: Any, params: Any, fold_of_row: Array, X: Array, y: Array) -> Array:
    if fold_of_row.ndim > 1:  # the result is stacked
        return jax.vmap(_predict)(model, params, fold_of_row, X, y)

    def predict(row: tuple[Array, Array, Array]) -> Array:
        fold, x, response = row
        return means_for(model, rows_of(params, fold), Data(X=x[None], y=response[None]))[0]

    return jax.lax.map(predict, (fold_of_row, X, y), batch_size=BATCH)
