"""The validation of all rows, and again without each part of them."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from jaxtyping import Array, Float, Int

from jaxlin._data.constant import rounding_at
from jaxlin._engine.folds import Folds
from jaxlin._engine.forecast import Forecast
from jaxlin._engine.model import Model
from jaxlin._engine.progress import progress_bar
from jaxlin._engine.task import tie_width
from jaxlin._run.program import Program
from jaxlin.evaluation._common._metrics import METRICS
from jaxlin.evaluation._common._pairs import (
    MAX_PAIRS,
    HeldOutPairs,
    draw_pairs,
    hold_out_pairs,
    too_flat,
)
from jaxlin.evaluation._common._validation import Validation, stack

# The runs without a part hold out only a sample of the pairs: this many for each row of the rarer
# class, whose size sets the AUC's variance. The sample's own noise can only widen an interval.
PAIRS_FOR_A_ROW = 50
ONE_MORE = (
    "That is after report has deleted a part of the rows or groups, so it needs more of them."
)
MOST_BATCHES = 20  # of the sample's size, in which the first run holds out all pairs


def mean_by_run(values: Any, weights: Float[np.ndarray, "runs rows"]) -> Float[np.ndarray, " runs"]:
    """A row of weight 0 never counts, whatever it holds."""
    return np.sum(weights * values, axis=1, where=weights > 0) / weights.sum(axis=1)


def rounding_of(log_odds: np.ndarray) -> np.ndarray:
    """How far apart one fit may put the log odds of two equal rows."""
    return rounding_at(1 + np.abs(log_odds))


@dataclass(frozen=True)
class Pairs:
    """Pairs of a row of each class. `gaps` is 0 for a tie."""

    rows: Int[np.ndarray, "pairs 2"]
    gaps: Float[np.ndarray, "runs pairs"]
    wins: Float[np.ndarray, "runs pairs"] | None = None

    def weights(self, of_rows: Float[np.ndarray, "runs rows"]) -> Float[np.ndarray, "runs pairs"]:
        return of_rows[:, self.rows[:, 0]] * of_rows[:, self.rows[:, 1]]


@dataclass(frozen=True)
class Runs:
    """Held-out values of each row. The first run is of all rows, and each other lacks a part.

    Attributes:
        weights: They are 0 in the part that a run lacks.
        values: Each metric's losses. Two classes also have their `log_odds`, and the `width` up to
            which a probability is unsure.
        status: All flags of each run's folds.
        all_pairs: For two classes without groups, those of the first run.
        some_pairs: Those of the other runs. With groups they are those of all runs.
        doubts: What to warn of, besides `status`.
    """

    y: Any
    groups: Int[np.ndarray, " rows"] | None
    weights: Float[np.ndarray, "runs rows"]
    values: dict[str, Float[np.ndarray, "runs rows"]]
    status: Int[np.ndarray, " runs"]
    all_pairs: Pairs | None = None
    some_pairs: Pairs | None = None
    doubts: tuple[str, ...] = ()

    def first(self) -> "Runs":
        """That of all rows alone, without its pairs."""
        values = {name: each[:1] for name, each in self.values.items()}
        return Runs(self.y, self.groups, self.weights[:1], values, self.status[:1])


def run_all(
    model: Model,
    validation: Validation,
    parts: Int[np.ndarray, " rows"],
    rng: np.random.Generator,
    progress: bool | None,
) -> Runs:
    data = validation.data
    weights = data.weights * (np.arange(-1, parts.max() + 1)[:, None] != parts)
    values, status = list[dict[str, np.ndarray]](), list[int]()
    with progress_bar(len(weights), "run", progress) as bar:
        for own in weights:
            try:
                found, flags = _hold_out_rows(model, validation.on(weights=own))
            except ValueError as error:
                if values:
                    error.add_note(ONE_MORE)
                raise
            values.append(found)
            status.append(flags)
            bar.update()
    runs = Runs(data.y, data.groups, weights.astype(float), stack(values), np.array(status))
    if "log_odds" not in runs.values:
        return runs
    if data.groups is None:
        return _with_held_out_pairs(runs, model, validation, rng, progress)
    pairs, _ = draw_pairs(rng, MAX_PAIRS, data.y, data.weights > 0, data.groups)
    low, high = np.moveaxis(runs.values["log_odds"][:, pairs], -1, 0)
    gaps = np.subtract(high, low, out=np.zeros_like(low), where=high != low)
    widths = rounding_of(np.nan_to_num(low, posinf=0, neginf=0))
    doubts = tuple(too_flat(gaps[0], widths[0], data.X))
    gaps = np.where(np.abs(gaps) <= widths, 0, gaps)
    return replace(runs, some_pairs=Pairs(pairs, gaps), doubts=doubts)


def _hold_out_rows(model: Model, validation: Validation) -> tuple[dict[str, np.ndarray], int]:
    outcome, data, folds = validation.outcome(model), validation.data, validation.folds
    y = None if data.y is None else data.y[folds.rows]
    values = _values_of(validation.metrics, outcome.values, outcome.error_bound, y)
    entry_of_row, counted = np.argsort(folds.rows), folds.owners[data.weights[folds.rows] > 0]
    by_row = {name: np.asarray(each, float)[entry_of_row] for name, each in values.items()}
    return by_row, np.bitwise_or.reduce(np.asarray(outcome.status)[counted])


@partial(Program, n_static=1)
def _values_of(metrics: Any, values: Any, bound: Array, y: Any) -> dict[str, Array]:
    found = {name: METRICS[name].losses(values, bound, y) for name in metrics}
    if isinstance(values, Forecast):
        found["floor"] = values.floor  # which `losses` leaves out of the log loss
    elif "brier" in metrics and values.shape[1] == 2:
        found |= {"log_odds": values[:, 1] - values[:, 0], "width": tie_width(bound)}
    return found


def _with_held_out_pairs(
    runs: Runs,
    model: Model,
    validation: Validation,
    rng: np.random.Generator,
    progress: bool | None,
) -> Runs:
    data, status = validation.data, runs.status.copy()
    kept = data.weights > 0
    pairs, _ = draw_pairs(rng, MAX_PAIRS, data.y, kept)
    limit = max(PAIRS_FOR_A_ROW * np.bincount(data.y[kept]).min(), len(pairs) // MOST_BATCHES)
    sample, _ = draw_pairs(rng, min(limit, MAX_PAIRS), data.y, kept)
    found = hold_out_pairs(model, validation, pairs, progress, batch=len(sample))
    status[0] |= np.bitwise_or.reduce(found.status)
    doubts = tuple(too_flat(found.gaps, found.widths, data.X))
    all_pairs = Pairs(pairs, np.where(found.tied, 0, found.gaps)[None], found.wins[None])

    validation, gaps, wins = replace(validation, folds=Folds.of_members(sample)), [], []
    with progress_bar(len(status) - 1, "run of pairs", progress) as bar:
        for run, own in enumerate(runs.weights[1:].astype(data.weights.dtype), start=1):
            found = HeldOutPairs.of(validation.on(weights=own).outcome(model))
            status[run] |= np.bitwise_or.reduce(found.status[own[sample].all(axis=1)])
            gaps.append(np.where(found.tied, 0, found.gaps))
            wins.append(found.wins)
            bar.update()
    some_pairs = Pairs(sample, np.array(gaps), np.array(wins))
    return replace(runs, status=status, all_pairs=all_pairs, some_pairs=some_pairs, doubts=doubts)
