"""The parts of the rows that the jackknife deletes in turn."""

import numpy as np
from jaxtyping import Int

from jaxlin._data.inputs import Table

MOST_PARTS = 20
LEAST_ROWS, LEAST_GROUPS = 10, 3
LEAST_OF_A_CLASS = 3  # rows or groups: one to delete, one to hold out, and one to fit
TRIES = 1000


def deal(rng: np.random.Generator, count: int) -> Int[np.ndarray, " count"]:
    return rng.permutation(count) % MOST_PARTS


def draw_parts(rng: np.random.Generator, table: Table) -> Int[np.ndarray, " rows"]:
    """Each row's part. A group lies within one.

    The parts are not stratified, since the classes' sizes also vary between data sets.
    """
    data = table.data
    kept, unit = data.weights > 0, "rows" if data.groups is None else "groups"
    names = np.arange(len(kept)) if data.groups is None else data.groups
    units = np.unique(names[kept], return_inverse=True)[1]
    count, least = units.max() + 1, LEAST_ROWS if data.groups is None else LEAST_GROUPS
    if count < least:
        raise ValueError(
            f"An interval needs at least {least} {unit} of positive weight, and there are {count}. "
            "jl.loo gives the figures without intervals."
        )
    classes = [] if table.labels is None else _units_of_classes(table, units, unit)
    for _ in range(TRIES):
        dealt = deal(rng, count)
        if all(len(own) - np.bincount(dealt[own]).max() >= 2 for own in classes):
            parts = np.zeros(len(kept), int)
            parts[kept] = dealt[units]
            return parts
    raise ValueError(f"Too many classes have too few {unit} for an interval. Merge the rarest.")


def _units_of_classes(table: Table, units: np.ndarray, unit: str) -> list[np.ndarray]:
    assert table.labels is not None
    y = table.data.y[table.data.weights > 0]
    classes = [np.unique(units[y == code]) for code in range(len(table.labels.values))]
    for label, own in zip(table.labels.values, classes, strict=True):
        if len(own) < LEAST_OF_A_CLASS:
            remedy = "Merge it with another" if len(own) else "Leave it out of y and of n_classes"
            raise ValueError(
                f"An interval needs each class in at least {LEAST_OF_A_CLASS} {unit} of positive "
                f"weight, and class {label!r} is in {len(own)}. {remedy}, or use "
                "jl.loo for the figures without intervals."
            )
    return classes
