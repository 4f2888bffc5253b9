"""Checks of settings that several models share."""

from typing import Any

import numpy as np

from jaxlin._data.inputs import Table


def check_switches(model: Any, *names: str) -> None:
    for name in names:
        if not isinstance(value := getattr(model, name), bool | np.bool_):
            raise TypeError(f"{name} must be True or False, not {value!r}.")


def refuse_labels(model: Any, table: Table) -> None:
    if table.data.y is not None:
        raise ValueError(f"{type(model).__name__} is a density model of X, and takes no y.")
