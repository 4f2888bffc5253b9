"""Quadratic discriminant functions."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxlin._data.features import Takes, read_new_rows
from jaxlin._data.numbers import as_array
from jaxlin._data.record import Record
from jaxlin._run.program import Program
from jaxlin.linear import Linear


@dataclass(frozen=True, eq=False, kw_only=True)
class Quadratic(Record):
    r"""One quadratic score for two classes, or one for each of K classes.

    $$g_k(x) = x^\top \mathrm{square}_k\, x + \mathrm{coef}_k \cdot x + \mathrm{intercept}_k$$

    Attributes:
        square: Symmetric matrices, with one more axis than `coef`. Naive Bayes has no cross terms,
            and gives only their diagonals, in the shape of `coef`.
        coef: As in `Linear`.
        intercept: As in `Linear`.

    Examples:
        >>> Quadratic(square=[1.0], coef=[0.0], intercept=-4.0).scores([1, 3]).tolist()
        [-3.0, 5.0]
    """

    square: Any
    coef: Any
    intercept: Any

    def scores(self, X: Any) -> Float[Array, "rows ..."]:
        """Shape `(rows,)` for two classes, and `(rows, classes)` for more."""
        linear = Linear(coef=self.coef, intercept=self.intercept)
        X = read_new_rows(X, np.shape(linear.coef)[-1], takes=Takes())
        listed = isinstance(self.square, list | tuple) or hasattr(self.square, "to_numpy")
        return _scores(as_array(self.square, "square") if listed else self.square, linear, X)


@Program
def _scores(square: Any, linear: Linear, X: Array) -> Array:
    square, scores = jnp.asarray(square, float), linear.scores(X)
    if square.ndim == linear.coef.ndim:
        return scores + X**2 @ square.T
    matrices = square.reshape(-1, *square.shape[-2:])
    forms = jax.lax.map(lambda matrix: jnp.sum((X @ matrix) * X, axis=1), matrices)
    return scores + forms.T.reshape(scores.shape)
