"""Linear discriminant functions."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxlin._data.features import read_new_rows
from jaxlin._data.matrix import Matrix
from jaxlin._data.numbers import as_array
from jaxlin._data.record import Record
from jaxlin._data.tracing import compiled

__all__ = ["Linear"]


@dataclass(frozen=True, eq=False, kw_only=True)
class Linear(Record):
    r"""One linear score for two classes, or one for each of K classes.

    $$g_k(x) = \mathrm{coef}_k \cdot x + \mathrm{intercept}_k$$

    Attributes:
        coef: Shape `(features,)`, where a positive score favours the second class, or
            `(classes, features)`.
        intercept: A scalar, or shape `(classes,)`.

    Examples:
        >>> Linear(coef=[1.0, -1.0], intercept=0.5).scores([[2, 1], [0, 3]]).tolist()
        [1.5, -2.5]
    """

    coef: Any
    intercept: Any

    def __post_init__(self) -> None:
        for name in ("coef", "intercept"):
            if isinstance(value := getattr(self, name), list | tuple):
                object.__setattr__(self, name, as_array(value, name))

    def scores(self, X: Any) -> Float[Array, "rows ..."]:
        """Shape `(rows,)` for one coefficient vector, and `(rows, classes)` for several."""
        coef, intercept = np.shape(self.coef), np.shape(self.intercept)
        if len(coef) not in (1, 2) or intercept not in ((), coef[:-1]):
            raise ValueError(
                f"coef has shape {coef} and intercept {intercept}, but they must have (features,) "
                "and (), or (classes, features) and (classes,). Use jax.vmap over stacked fits."
            )
        return _scores(self, read_new_rows(X, coef[-1]))

    def predict(self, X: Any) -> Int[Array, " rows"]:
        """The code of the class with the highest score. A tie goes to the first."""
        scores = self.scores(X)
        return (scores > 0).astype(int) if scores.ndim == 1 else jnp.argmax(scores, axis=1)


@compiled
def _scores(linear: Linear, X: Matrix) -> Array:
    scores = X @ linear.coef.astype(float).T
    return scores + jnp.broadcast_to(linear.intercept.astype(float), scores.shape)
