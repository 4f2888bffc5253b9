"""The objective that every fit maximises."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxlin._data.categories import OtherLevels
from jaxlin._data.data import Data
from jaxlin._data.entry import follows_rows
from jaxlin._data.inputs import Table
from jaxlin._engine.model import Model
from jaxlin._run.program import Program
from jaxlin.evaluation._common._arguments import read_arguments
from jaxlin.evaluation._fitting._start import params_in_order


@follows_rows
def log_posterior(
    model: Model,
    params: Any,
    X: Any,
    y: Any = None,
    *,
    weights: Any = None,
    groups: Any = None,
    offset: Any = None,
    n_classes: int | None = None,
    n_groups: int | None = None,
    jacobian: bool = False,
) -> Float[Array, ""]:
    r"""The scalar that a fit maximises. NaN if traced input is invalid.

    $$\sum_i w_i \log p(y_i \mid x_i, \theta) + \log p(\theta)$$

    The data arguments are those of `fit`.

    Args:
        jacobian: Pass `True` for a sampler. A prior is a density of rates, probabilities or
            variances, but `params` hold their logarithms or logits. This adds the log determinant
            of that map, and so gives the density of `params` themselves.

    Examples:
        >>> import jaxlin as jl
        >>> params = jl.Linear(coef=[0.0], intercept=0.0)
        >>> round(float(jl.log_posterior(jl.Logistic(), params, [1, 2], [0, 1])), 4)
        -1.3863
    """
    if not isinstance(jacobian, bool | np.bool_):
        raise TypeError(f"jacobian must be True or False, not {jacobian!r}.")

    def evaluate(model: Model, table: Table) -> Array:
        return _evaluate(bool(jacobian), model, params_in_order(params, table), table.data)

    own_model, own = read_arguments(model, X, y, weights, groups, n_classes, n_groups, offset)
    try:
        return evaluate(own_model, own)
    except OtherLevels:
        if own.kept.all():
            raise
    # The params may be those of all rows, of which some are now scored.
    model, every = read_arguments(model, X, y, None, groups, n_classes, n_groups, offset)
    return evaluate(model, replace(every, data=replace(every.data, weights=own.data.weights)))


@partial(Program, n_static=1)
def _evaluate(jacobian: bool, model: Model, params: Any, data: Data) -> Array:
    value = model._optimizer_view.log_density(data)(params)
    if jacobian:
        value += model._optimizer_view.log_jacobian(params)
    # A factor, so that the gradient is NaN too.
    return jnp.where(model._accepts(data), 1, jnp.nan) * value
