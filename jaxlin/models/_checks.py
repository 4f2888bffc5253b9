"""Checks of settings that several models share."""

from typing import Any

import numpy as np

from jaxlin._data.inputs import Table
from jaxlin._data.names import Names, column_names, has_names
from jaxlin._data.text import brief


def check_switches(model: Any, *names: str) -> None:
    for name in names:
        if not isinstance(value := getattr(model, name), bool | np.bool_):
            raise TypeError(f"{name} must be True or False, not {brief(value)}.")


def stand_in_names(model: Any, table: Table, n_features: int) -> Names:
    """For features without the columns' names, so that a named setting is not passed over."""
    named = table.columns is not None and has_names(model)
    return column_names(None, n_features) if named else None


def refuse_labels(model: Any, table: Table) -> None:
    if table.data.y is not None:
        raise ValueError(f"{type(model).__name__} is a density model of X, and takes no y.")
