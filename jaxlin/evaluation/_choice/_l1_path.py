"""A lasso's fits to all rows, at many penalties."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from jaxlin._data.entry import follows_rows
from jaxlin._data.inputs import check_two_classes
from jaxlin._data.names import column_names
from jaxlin._data.numbers import as_array
from jaxlin._data.ranges import NOT_NEGATIVE
from jaxlin._data.record import Record, static
from jaxlin._data.status import converged, describe, explain_flags, warn_of
from jaxlin._data.text import brief, show
from jaxlin._engine.model import Model
from jaxlin.evaluation._choice._l1_grid import penalties_for
from jaxlin.evaluation._choice._lasso_paths import path_through
from jaxlin.evaluation._common._arguments import check_concrete, read_arguments


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class L1Path(Record):
    """What `l1_path` found. Each array but `sd` has the penalties first.

    Attributes:
        l1: The penalties, from the largest down.
        features: The names of what the lasso sees, such as `"age"` and `"stage=II"`.
        classes: The labels, or `None` for a numeric `y`.
        coef: As in each fit's `Linear`, and so for `intercept`. They are NaN where it failed.
            The intercepts of an `Ordinal` are minus its cutpoints.
        sd: Each feature's standard deviation (divisor n). `coef * sd` compares the features.
    """

    l1: Float[np.ndarray, "penalties ..."]
    features: tuple[Any, ...] = static()
    classes: tuple[Any, ...] | None = static()
    coef: Float[np.ndarray, "penalties ... features"]
    intercept: Float[np.ndarray, "penalties ..."]
    sd: Float[np.ndarray, " features"]
    status: Int[np.ndarray, " penalties"]

    def __repr__(self) -> str:
        selected = (
            np.nan_to_num(self.coef).reshape(len(self.l1), -1, len(self.features)).any(axis=1)
        )
        ends = [f"{selected[at].sum()} at l1 = {show(np.max(self.l1[at]))}" for at in (0, -1)]
        return (
            f"Path of {len(self.l1)} penalties, for {len(self.features)} features\n"
            f"  selected: {', and '.join(ends)}\n  status {describe(self.status, 'penalties')}"
        )


@follows_rows
def l1_path(
    model: Model,
    X: Any,
    y: Any = None,
    *,
    l1: Any = None,
    weights: Any = None,
    offset: Any = None,
    n_classes: int | None = None,
) -> L1Path:
    """The fit to all rows at each penalty, each of which starts from the one before.

    The arguments not listed here are those of `fit`.

    Args:
        model: A `Logistic`, `GLM`, `Cox` or `Ordinal`, which may be within `Encoded`,
            `WithBasis` or `SelectFeatures`. Its `l2` stays as it is.
        l1: Positive penalties, by default those of `l1_grid`.

    Examples:
        >>> import jaxlin as jl
        >>> path = jl.l1_path(jl.GLM(l2=0), [-1, 0, 1], [0.0, 3.0, 6.0], l1=[8, 4, 2])
        >>> path.coef.round(6).tolist()
        [[0.0], [1.0], [2.0]]
    """
    model, table = read_arguments(model, X, y, weights, None, n_classes, None, offset)
    check_concrete("l1_path", model, table.data, l1)
    check_two_classes(table)
    columns = column_names(table.columns, table.data.X.shape[1])
    model._optimizer_view.unwrapped(table.data)  # which refuses a model that makes several fits
    inner, data, features = model._optimizer_view.innermost(table.data, columns)
    values = penalties_for(inner, data, table) if l1 is None else _read(l1, len(features))
    values = values[np.argsort(-values.reshape(len(values), -1).max(axis=1), kind="stable")]
    view = inner._optimizer_view
    view.check_l1()
    found, sd = view.fits_along(data, path_through([replace(inner, l1=each) for each in values]))
    warn_of(explain_flags(found.status, model._traits.advice, "penalties"))
    coef, intercept = np.array(found.params.coef), np.array(found.params.intercept)
    coef[~converged(found.status)] = intercept[~converged(found.status)] = np.nan
    classes = None if table.labels is None else tuple(table.labels.values)
    return L1Path(
        l1=values,
        features=features,
        classes=classes,
        coef=coef,
        intercept=intercept,
        sd=sd,
        status=found.status,
    )


def _read(l1: Any, n_features: int) -> Float[np.ndarray, "penalties ..."]:
    values = as_array(l1, "l1")
    NOT_NEGATIVE.check("l1", values)
    shaped = values.ndim and len(values) and values.shape[1:] in ((), (n_features,))
    if not (shaped and values.reshape(len(values), -1).any(axis=1).all()):
        raise ValueError(
            f"l1 must be a list of positive penalties, as from jl.l1_grid, not {brief(l1)}."
        )
    if np.ptp((values == 0).astype(int), axis=0).any():
        raise ValueError("The vectors in l1 must all have their zeros in the same places.")
    return np.asarray(values, float)
