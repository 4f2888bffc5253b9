"""Naming the columns that are likely to have made a fit `SINGULAR` or `SEPARATED`."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Bool

from jaxlin._data import degeneracy
from jaxlin._data.data import Data
from jaxlin._data.features import Takes, read_features
from jaxlin._data.inputs import Table
from jaxlin._data.names import column_names
from jaxlin._data.sparse import Sparse
from jaxlin._data.status import Status
from jaxlin._engine.model import Model
from jaxlin._engine.traits import Traits
from jaxlin._run.tracing import runs_traced, surely

SHOWN = 10
MOST_CELLS = 2**24  # of rows that are searched, in all
FAR = 20  # standard deviations from 0, beyond which a column's powers are nearly collinear


def name_culprits(model: Model, table: Table, status: Any, *, by_row: bool = False) -> list[str]:
    """Lines for a `FitWarning`, if any columns are found.

    Args:
        status: Any array of flags.
        by_row: Whether it has an entry for each row, which shows the fold to look at.
    """
    if not surely(np.asarray, status) or runs_traced(model, table.data):
        return []
    status = np.asarray(status)
    lines = []
    for kind in (Status.SINGULAR, Status.SEPARATED):
        if (flagged := (status & int(kind)) != 0).any() and (design := _Design.of(model, table)):
            one_fold = by_row and not flagged[table.kept].all()
            lines += design.explain(kind, int(flagged.argmax()) if one_fold else None)
    return list(dict.fromkeys(lines))


@dataclass(frozen=True)
class _Design:
    """The columns that the innermost model gets, without those that a penalty holds in check."""

    traits: Traits
    data: Data
    names: list[Any]
    kept: Bool[np.ndarray, " rows"]

    @classmethod
    def of(cls, model: Model, table: Table) -> "_Design | None":
        names = column_names(table.columns, table.data.X.shape[1])
        model, data, names = model._optimizer_view.innermost(table.data, names)
        if not np.prod(data.X.shape) or (
            isinstance(data.X, Sparse) and np.prod(data.X.shape) > MOST_CELLS
        ):
            return None
        X = read_features(data.X, Takes())[0] if isinstance(data.X, Sparse) else np.asarray(data.X)
        free = np.flatnonzero(model._optimizer_view.least_penalised(X.shape[1]))
        return cls(model._traits, replace(data, X=X[:, free]), [names[j] for j in free], table.kept)

    def explain(self, kind: Status, row: int | None) -> list[str]:
        """In the fold that holds `row` out; or else in all rows, or in any fold that shows it."""
        alone = self._constant if kind is Status.SINGULAR else self._separating_alone
        training = self.kept if row is None else self._without(row)
        found = alone(training)
        if not found or kind is Status.SINGULAR:  # mending one cause would leave the other
            found += self._together(kind, training)
        if found or row is not None:
            return found
        return next(filter(None, map(alone, self._telling_folds())), [])

    def _without(self, row: int) -> Bool[np.ndarray, " rows"]:
        folds = np.arange(len(self.kept)) if self.data.groups is None else self.data.groups
        return self.kept & (folds != folds[row])

    def _telling_folds(self) -> Iterator[Bool[np.ndarray, " rows"]]:
        """Those without the row that has a column's least or largest value in its class."""
        X, rows = np.nan_to_num(self.data.X), set[int]()
        for members in map(np.flatnonzero, self._classes(self.kept)):
            rows.update(members[X[members].argmin(axis=0)], members[X[members].argmax(axis=0)])
        folds = map(self._without, sorted(rows)[: MOST_CELLS // X.size])
        return (training for training in folds if training.any())

    def _classes(self, training: np.ndarray) -> list[np.ndarray]:
        if self.data.n_classes is None:
            return [training]
        return [training & (self.data.y == code) for code in np.unique(self.data.y[training])]

    def _constant(self, training: np.ndarray) -> list[str]:
        X = self.data.X
        if not self.traits.closed_form:  # which can leave out one that is constant in all rows
            in_fold, in_all = (degeneracy.constant(X[rows]) for rows in (training, self.kept))
            places = np.setdiff1d(in_fold, in_all)
            return self._line("are constant in a fold's training rows, but not in all rows", places)
        each = [degeneracy.constant(X[rows]) for rows in self._classes(training)]
        counts = np.bincount(np.concatenate(each), minlength=X.shape[1])
        everywhere = np.flatnonzero(counts == len(each))
        within = f" within {'every' if len(everywhere) else 'a'} class" * (len(each) > 1)
        places = everywhere if len(everywhere) else np.flatnonzero(counts)
        return self._line(f"are constant or empty{within}", places)

    def _separating_alone(self, training: np.ndarray) -> list[str]:
        X, y = self.data.X[training], self.data.y
        if self.traits.ties is not None:
            return self._line(
                "each order the events perfectly", degeneracy.ordering_events(X, y[training])
            )
        if self.traits.ordered:
            return self._line(
                "each order the levels perfectly", degeneracy.ordering_levels(X, y[training])
            )
        each = [degeneracy.separating_alone(X, sides) for sides in self._sides(training)]
        return self._line("each separate y by themselves", np.unique(np.concatenate([[], *each])))

    def _together(self, kind: Status, training: np.ndarray) -> list[str]:
        X = self.data.X[training]
        for sides in self._sides(training) if kind is Status.SEPARATED else ():
            if line := self._line("together separate y", degeneracy.separating_together(X, sides)):
                return line + self._collinear(X, training, only_if_far=True)
        return self._collinear(X, training, only_if_far=False)

    def _collinear(self, X: np.ndarray, training: np.ndarray, *, only_if_far: bool) -> list[str]:
        within = X.astype(np.float64)
        for members in self._classes(training) if self.traits.closed_form else ():
            within[members[training]] -= within[members[training]].mean(axis=0)
        places = degeneracy.collinear(within)
        with np.errstate(over="ignore"):
            far = np.abs(X[:, places].mean(axis=0)) > FAR * within[:, places].std(axis=0)
        lines = self._line("are collinear, or nearly so", places)
        if far.sum() < 2:
            return [] if only_if_far else lines
        return [
            *lines,
            "They lie far from 0 beside their spread, as the powers of a year do. Centre such a "
            "column before taking its powers or products, as in year - 2000.",
        ]

    def _sides(self, training: np.ndarray) -> list[np.ndarray]:
        """As `separating_alone` takes them: for each class against the others, or for a number."""
        if self.traits.ordered:
            return []
        if self.data.n_classes is not None:
            classes = self._classes(training)
            return [2 * members[training] - 1 for members in classes[len(classes) <= 2 :]]
        if np.ndim(self.data.y) != 1:
            return []
        y, (low, high) = self.data.y[training], self.traits.limits
        return [(y == high).astype(int) - (y == low)]

    def _line(self, fault: str, places: np.ndarray) -> list[str]:
        names = [self.names[int(place)] for place in places[:SHOWN]]
        more = f", and {len(places) - SHOWN} more" * (len(places) > SHOWN)
        return [f"These columns {fault}: {names}{more}."] * bool(names)
