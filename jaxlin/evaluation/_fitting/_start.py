"""Reading the params that a user gives."""

from typing import Any

import jax
import numpy as np

from jaxlin._data.inputs import Table
from jaxlin._data.names import leaves_in_order
from jaxlin._data.numbers import as_array
from jaxlin._data.precision import float_dtype
from jaxlin._engine.model import Model
from jaxlin._run.tracing import surely
from jaxlin.linear import Linear


def params_in_order(params: Any, table: Table) -> Any:
    """Those that carry names, in the order of the columns."""
    if isinstance(params, Linear):
        params = params._in_order(table.columns)
    return leaves_in_order(params, table.columns)


def read_init(model: Model, table: Table, init: Any) -> Any:
    """It must have the form of the model's own `init`."""
    expected = jax.eval_shape(lambda model, data: model.init(data), model, table.data)
    init, wanted = params_in_order(init, table), jax.tree.leaves(expected)
    structure: Any = jax.tree.structure(expected)
    try:
        # A closed form's params may hold more than the free ones, where `init` has `None`.
        free = jax.tree.map(
            lambda own, given: None if own is None else given,
            expected,
            init,
            is_leaf=lambda node: node is None,
        )
        leaves = [as_array(leaf, "init") for leaf in structure.flatten_up_to(free)]
    except (TypeError, ValueError):
        leaves = []
    if [leaf.shape for leaf in leaves] != [leaf.shape for leaf in wanted]:
        shapes = jax.tree.map(np.shape, expected)
        raise ValueError(
            f"init must be params of this model for these rows, such as an earlier fit's `params`. "
            f"They have the form and the shapes {shapes}, which this {type(init).__name__} lacks."
        )
    if any(leaf.dtype.kind not in "biuf" or surely(np.isnan, leaf) for leaf in leaves):
        raise ValueError("init holds NaN, or what is no number. Start from a fit that converged.")
    return jax.tree.unflatten(structure, [leaf.astype(float_dtype()) for leaf in leaves])
