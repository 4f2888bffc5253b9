"""Random halves of the rows or the groups, stratified by class."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Int

from jaxlin._data.inputs import Table

LEAST_UNITS = 4  # so that a half has two


@dataclass(frozen=True)
class Halves:
    """A unit is a row of positive weight, or a group that has one.

    Attributes:
        rows: Those of positive weight.
        units: Each one's unit.
        holds: Whether a unit has a row of a class, for the classes that have any.
        strata: A code for each unit's set of classes. For a row, that is its class.
    """

    n_rows: int
    rows: Int[np.ndarray, " positive"]
    units: Int[np.ndarray, " positive"]
    holds: Bool[np.ndarray, "units classes"]
    strata: Int[np.ndarray, " units"]

    def draw(self, rng: np.random.Generator) -> Bool[np.ndarray, " units"]:
        """Every second unit, in a random order that keeps each stratum together.

        So a half has half of each stratum and of all units, rounded up or down, and each unit is
        in it with probability 1/2.
        """
        count, places = len(self.strata), rng.permutation(self.strata.max() + 1)
        order = np.lexsort((rng.random(count), places[self.strata]))
        half = np.zeros(count, bool)
        half[order[rng.integers(2) :: 2]] = True
        return half

    def rows_in(self, half: Bool[np.ndarray, " units"]) -> Bool[np.ndarray, " rows"]:
        marks = np.zeros(self.n_rows, bool)
        marks[self.rows] = half[self.units]
        return marks

    def lacks_class(self, half: Bool[np.ndarray, " units"]) -> bool:
        """That can happen only if groups hold several classes."""
        return not self.holds[half].any(axis=0).all()


def read_halves(table: Table, *, censored: bool = False) -> Halves:
    data, noun = table.data, "row" if table.data.groups is None else "group"
    rows = np.flatnonzero(data.weights)
    names = rows if data.groups is None else np.asarray(data.groups)[rows]
    units = np.unique(names, return_inverse=True)[1]
    labels = np.zeros(len(rows), int) if table.labels is None else np.asarray(data.y)[rows]
    if censored:
        labels = np.asarray(data.y)[rows, 1].astype(int)
    present, classes = np.unique(labels, return_inverse=True)
    holds = np.zeros((units.max() + 1, len(present)), bool)
    holds[units, classes] = True
    if len(holds) < LEAST_UNITS:
        raise ValueError(
            f"There are {len(holds)} {noun}(s) of positive weight, and at least {LEAST_UNITS} are "
            "needed, so that each half has two."
        )
    if table.labels is not None and (rare := holds.sum(axis=0) < 2).any():
        raise ValueError(
            f"The class {table.labels.values[present[rare][0]]!r} is in a single {noun}, so half "
            "of the fits would lack it. Drop or merge that class."
        )
    strata = np.unique(holds, axis=0, return_inverse=True)[1].ravel()
    return Halves(len(data.weights), rows, units, holds, strata)
