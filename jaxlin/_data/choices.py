"""Columns that a setting chooses, by position or by name."""

from typing import Any

import numpy as np

from jaxlin._data.names import Names
from jaxlin._data.text import brief


def find_columns(chosen: tuple[int | str, ...], names: Names, n_features: int) -> tuple[int, ...]:
    """The positions of columns that are chosen by position or by a frame's name."""
    positions = {name: position for position, name in enumerate(names or ())}
    for column in chosen:
        if isinstance(column, str) and column not in positions:
            known = "is no frame" if names is None else f"has {list(names[:10])}"
            raise ValueError(f"X has no column {column!r}: it {known}.")
        if not isinstance(column, str) and positions.get(column, column) != column:
            raise ValueError(
                f"{column} is a position, and also the name of another column of X. Choose by text "
                "names, after X.rename(columns=str), or pass an array."
            )
        if not isinstance(column, str) and not -n_features <= column < n_features:
            raise ValueError(f"X has no column {column}: it has {n_features}, counted from 0.")
    return tuple(positions[c] if isinstance(c, str) else c % n_features for c in chosen)


def as_choice(columns: Any) -> tuple[int | str, ...]:
    """One column or several, as a tuple of names and positions."""
    chosen = [columns] if isinstance(columns, str) or not np.iterable(columns) else list(columns)
    if not chosen or not all(
        isinstance(each, str | int | np.integer) and not isinstance(each, bool) for each in chosen
    ):
        raise TypeError(f"Choose columns by a list of names or positions, not by {brief(columns)}.")
    return tuple(str(each) if isinstance(each, str) else int(each) for each in chosen)
