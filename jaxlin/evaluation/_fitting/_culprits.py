"""Naming the columns that are likely to have made a closed form singular."""

from typing import Any

import numpy as np

from jaxlin._data.constant import is_constant
from jaxlin._data.inputs import Table
from jaxlin._data.sparse import Sparse
from jaxlin._data.status import Status
from jaxlin._engine.model import Model
from jaxlin._run.tracing import surely

SHOWN = 10


def constant_columns(model: Model, table: Table, status: Any) -> list[str]:
    """A line for a `FitWarning`, if there are any."""
    data = table.data
    if not surely(lambda status, _: np.asarray(status) & int(Status.SINGULAR), status, data):
        return []
    if isinstance(data.X, Sparse) or not model._traits.closed_form:
        return []
    y = np.zeros(len(data.X)) if data.n_classes is None else data.y
    classes = [data.X[(y == code) & (data.weights > 0)] for code in np.unique(y[data.weights > 0])]
    flat = np.array([is_constant(np.fmin.reduce(rows), np.fmax.reduce(rows)) for rows in classes])
    for where, marks in (("every class", flat.all(axis=0)), ("a class", flat.any(axis=0))):
        if places := np.flatnonzero(marks).tolist():
            names = [table.columns[j] if table.columns else j for j in places[:SHOWN]]
            more = f", and {len(places) - SHOWN} more" * (len(places) > SHOWN)
            within = f" within {where}" * (len(classes) > 1)
            return [f"These columns of X are constant or empty{within}: {names}{more}."]
    return []
