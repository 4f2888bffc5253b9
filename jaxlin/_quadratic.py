"""Quadratic discriminant functions."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxlin._data.entry import follows_values
from jaxlin._data.features import Takes
from jaxlin._data.names import in_order, square_in_order
from jaxlin._data.numbers import unlisted
from jaxlin._data.record import Record
from jaxlin._data.rows import or_one_row, read_named_rows
from jaxlin._run.program import Program
from jaxlin.linear import Linear, _n_features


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

    @follows_values
    @or_one_row(_n_features)
    def scores(self, X: Any) -> Float[Array, "rows ..."]:
        """Shape `(rows,)` for two classes, and `(rows, classes)` for more."""
        linear = Linear(coef=self.coef, intercept=self.intercept)
        X, columns = read_named_rows(X, _n_features(linear), Takes(), linear._names)
        full = np.ndim(self.square) > np.ndim(linear.coef)
        square = (square_in_order if full else in_order)(self.square, columns, "square")
        return _scores(unlisted(square, "square"), linear._in_order(columns), X)


@Program
def _scores(square: Any, linear: Linear, X: Array) -> Array:
    square, scores = jnp.asarray(square, float), linear.scores(X)
    if square.ndim == linear.coef.ndim:
        return scores + X**2 @ square.T
    matrices = square.reshape(-1, *square.shape[-2:])
    forms = jax.lax.map(lambda matrix: jnp.sum((X @ matrix) * X, axis=1), matrices)
    return scores + forms.T.reshape(scores.shape)
