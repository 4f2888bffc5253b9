"""Checks of settings that several models share."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from jaxlin._data.inputs import Table


def check_switches(model: Any, *names: str) -> None:
    for name in names:
        if not isinstance(value := getattr(model, name), bool | np.bool_):
            raise TypeError(f"{name} must be True or False, not {value!r}.")


def is_reordered(setting: Any, names: tuple[Any, ...] | None) -> bool:
    """Whether `setting` is a pandas series, whose index has these names in another order."""
    if names is None or not nw.dependencies.is_pandas_series(setting):
        return False
    return tuple(setting.index) != names and set(setting.index) == set(names)


def refuse_labels(model: Any, table: Table) -> None:
    if table.data.y is not None:
        raise ValueError(f"{type(model).__name__} is a density model of X, and takes no y.")
