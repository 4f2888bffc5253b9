"""The penalties of a lasso's path."""

import math
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxlin._data.constant import is_constant
from jaxlin._data.data import Data
from jaxlin._data.entry import follows_rows
from jaxlin._data.inputs import Table, check_two_classes
from jaxlin._data.numbers import is_number
from jaxlin._data.text import brief
from jaxlin._engine.model import Model
from jaxlin.evaluation._common._arguments import (
    check_concrete,
    read_arguments,
    read_runs,
)


@follows_rows
def l1_grid(
    model: Model,
    X: Any,
    y: Any = None,
    *,
    weights: Any = None,
    groups: Any = None,
    offset: Any = None,
    n_classes: int | None = None,
    n_groups: int | None = None,
    size: int = 50,
    ratio: float = 0.01,
) -> Float[np.ndarray, "size ..."]:
    """Falling values of `l1` for a grid, from one at which the fit to all rows selects nothing.

    The first is rounded up to a fixed lattice, whose points are about a factor of 2 apart. So one
    row's label hardly ever changes the grid, and a nested `loo` learns next to nothing from it. The
    arguments not listed here are those of `loo`.

    Args:
        model: A `Logistic`, `GLM`, `Cox` or `Ordinal`, which may be within `Encoded`,
            `WithBasis` or `SelectFeatures`. If it has an `l1` for each feature, the values
            are multiples of that.
        size: How many values to give. They are evenly spaced in their logarithms.
        ratio: The last value over the first.

    Examples:
        >>> import jaxlin as jl
        >>> jl.l1_grid(jl.Logistic(l2=0), [0, 1, 2, 3], [0, 0, 1, 1], size=3, ratio=0.25).round(6)
        array([4., 2., 1.])
    """
    size = read_runs("size", size, least=2)
    if not is_number(ratio) or not 0 < ratio < 1:
        raise ValueError(f"ratio must lie between 0 and 1, such as 0.01, not {brief(ratio)}.")
    model, table = read_arguments(model, X, y, weights, groups, n_classes, n_groups, offset)
    check_concrete("l1_grid", model, table.data)
    check_two_classes(table)
    return penalties_for(*model._optimizer_view.unwrapped(table.data), table, size, ratio)


def penalties_for(
    inner: Model, data: Data, table: Table, size: int = 50, ratio: float = 0.01
) -> Float[np.ndarray, "size ..."]:
    """`l1_grid` of the model within all wrappers, and of the rows that it sees."""
    _refuse_constant(table)
    inner._optimizer_view.check_l1()
    pattern, least = inner._optimizer_view.empty_l1(data)

    step = -math.log(ratio) / (size - 1)
    # With a whole number of steps between its points, grids that start apart still share values.
    spacing = step * round(math.log(2) / step) if step < math.log(2) else math.log(2)
    first = spacing * (math.floor(math.log(least) / spacing + 1e-3) + 1)
    return np.multiply.outer(np.exp(first - step * np.arange(size)), pattern)


def _refuse_constant(table: Table) -> None:
    data = table.data
    if data.y is None or data.offset is not None or data.y.ndim > 1 or table.labels is not None:
        return
    y = data.y[table.kept].astype(data.weights.dtype)
    if is_constant(y.min(), y.max()):
        raise ValueError(
            f"y is constant: it is {y.flat[0]:g} in every row of positive weight. So no column "
            "says anything of it, and there is no path."
        )
