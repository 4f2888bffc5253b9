"""The objective that every fit maximises."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxlin._data.data import Data
from jaxlin._engine.model import Model
from jaxlin._run.program import Program
from jaxlin.evaluation._arguments import read_arguments


def log_posterior(
    model: Model,
    params: Any,
    X: Any,
    y: Any = None,
    *,
    weights: Any = None,
    groups: Any = None,
    n_classes: int | None = None,
    n_groups: int | None = None,
) -> Float[Array, ""]:
    r"""The scalar to hand to an optimizer or a sampler. NaN if traced input is invalid.

    $$\sum_i w_i \log p(y_i \mid x_i, \theta) + \log p(\theta)$$

    The data arguments are those of `fit`.

    Examples:
        >>> import jaxlin as jl
        >>> params = jl.Linear(coef=[0.0], intercept=0.0)
        >>> round(float(jl.log_posterior(jl.Logistic(), params, [1, 2], [0, 1])), 4)
        -1.3863
    """
    model, table = read_arguments(model, X, y, weights, groups, n_classes, n_groups)
    return _evaluate(model, params, table.data)


@Program
def _evaluate(model: Model, params: Any, data: Data) -> Array:
    # A factor, so that the gradient is NaN too.
    return jnp.where(model._accepts(data), 1, jnp.nan) * model._log_posterior(data)(params)
