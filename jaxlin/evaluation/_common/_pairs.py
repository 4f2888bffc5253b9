"""Pairs of an event and another row, and whether a fit ranks them rightly."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxlin._data.constant import is_constant
from jaxlin._data.precision import negligible
from jaxlin._data.sparse import Sparse
from jaxlin._data.status import converged, quietly
from jaxlin._engine.folds import Folds
from jaxlin._engine.forecast import Forecast
from jaxlin._engine.model import Model
from jaxlin._engine.task import Outcome, tie_width
from jaxlin._run.memory import check_fits
from jaxlin.evaluation._common._validation import Validation

MAX_PAIRS = 100_000
PAIR_BYTES = 100


def draw_pairs(
    rng: np.random.Generator,
    limit: int,
    y: Int[np.ndarray, " rows"],
    kept: Bool[np.ndarray, " rows"],
    groups: Int[np.ndarray, " rows"] | None = None,
) -> tuple[Int[np.ndarray, "pairs 2"], int]:
    """All pairs of `kept` rows within a group, or a random `limit` of them; and their total."""
    groups = np.zeros(len(y), int) if groups is None else groups
    by_group = np.argsort(groups, kind="stable")
    first, second = (by_group[(kept & (y == code))[by_group]] for code in range(2))
    n_first, n_second = (
        np.bincount(groups[rows], minlength=groups.max() + 1) for rows in (first, second)
    )
    group, places = _draw_among(rng, limit, n_first * n_second)
    low, high = np.divmod(places, n_second[group])
    low, high = (
        low + (n_first.cumsum() - n_first)[group],
        high + (n_second.cumsum() - n_second)[group],
    )
    return np.column_stack([first[low], second[high]]), int(n_first @ n_second)


def draw_comparable(
    rng: np.random.Generator,
    limit: int,
    y: Float[np.ndarray, "rows 2"],
    kept: Bool[np.ndarray, " rows"],
    groups: Int[np.ndarray, " rows"] | None = None,
) -> tuple[Int[np.ndarray, "pairs 2"], int]:
    """`draw_pairs` for times and events: a row that outlasts an event, and then that event."""
    y, keys = y[kept], np.zeros(kept.sum(), int) if groups is None else groups[kept]
    order, after, end = comparable_spans(y, keys)
    events = order[y[order, 1] > 0]
    after, sizes = after[events], (end - after)[events]
    event, further = _draw_among(rng, limit, sizes)
    pairs = np.column_stack([order[after[event] + further], events[event]])
    return np.flatnonzero(kept)[pairs], int(sizes.sum())


def comparable_spans(
    y: Float[np.ndarray, "rows 2"], keys: Int[np.ndarray, " rows"]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`order[after[i] : end[i]]` are the rows that have event i's key, and outlast it.

    A row that is censored at the event's own time counts as outlasting it.
    """
    steps = 2 * np.unique(y[:, 0], return_inverse=True)[1] + (y[:, 1] == 0)
    firsts = np.unique(keys, return_inverse=True)[1] * (width := steps.max() + 1)
    order = np.argsort(firsts + steps, kind="stable")
    after, end = (np.searchsorted((firsts + steps)[order], firsts + n) for n in (steps + 1, width))
    return order, after, end


def _draw_among(rng: np.random.Generator, limit: int, sizes: np.ndarray) -> tuple[Any, Any]:
    """All the items of sets of these sizes, or a random `limit`: each one's set, and its place."""
    ends = np.cumsum(sizes)
    count = min(total := int(ends[-1]), limit)
    check_fits(PAIR_BYTES * count, f"The results of {count:,} pairs", "Lower max_pairs.")
    numbers = (
        np.arange(total) if total <= limit else np.sort(rng.choice(total, limit, replace=False))
    )
    sets = np.searchsorted(ends, numbers, side="right")
    return sets, numbers - (ends - sizes)[sets]


def log_odds_of_hazard(log_hazard: np.ndarray) -> np.ndarray:
    """Those of the risk 1 - exp(-H), from the log of the cumulative hazard H."""
    with np.errstate(over="ignore", divide="ignore"):
        hazard = np.exp(np.asarray(log_hazard, float))
        return hazard + np.log(-np.expm1(-hazard))


@dataclass(frozen=True)
class HeldOutPairs:
    """What the fit without each pair says of it.

    Attributes:
        gaps: By how much the log odds or log hazard of its second row exceed those of its first.
        widths: The size up to which that is a tie.
        at_horizon: The gaps in the log odds of an event by a report's horizon, or else 0.
    """

    gaps: Float[np.ndarray, " pairs"]
    widths: Float[np.ndarray, " pairs"]
    status: Any
    at_horizon: Float[np.ndarray, " pairs"]

    @classmethod
    def of(cls, outcome: Outcome) -> "HeldOutPairs":
        values, hazards = outcome.values, isinstance(outcome.values, Forecast)
        low, high = np.reshape(np.asarray(values.mean) if hazards else np.diff(values), (-1, 2)).T
        at_horizon = np.zeros(len(low))
        if hazards and values.log_hazard is not None:
            with np.errstate(invalid="ignore"):
                at_horizon = np.diff(log_odds_of_hazard(values.log_hazard).reshape(-1, 2))[:, 0]
        widths = np.asarray(tie_width(outcome.error_bound)).reshape(-1, 2).sum(axis=1)
        widths += negligible() * np.nan_to_num(np.minimum(np.abs(low), np.abs(high)), posinf=0)
        gaps = np.subtract(high, low, out=np.zeros_like(low), where=high != low)
        return cls(gaps, widths, outcome.status, at_horizon)

    @property
    def tied(self) -> Bool[np.ndarray, " pairs"]:
        return np.abs(self.gaps) <= self.widths

    @property
    def wins(self) -> Float[np.ndarray, " pairs"]:
        """1 for the right order, a half for a tie, and NaN if the fold failed."""
        wins = np.where(self.tied, 0.5, (1.0 + np.sign(self.gaps).astype(float)) / 2)
        return np.where(converged(self.status), wins, np.nan)


def hold_out_pairs(
    model: Model, validation: Validation, pairs: Int[np.ndarray, "pairs 2"], progress: bool | None
) -> HeldOutPairs:
    outcome = replace(validation, folds=Folds.of_members(pairs)).outcome(model, progress)
    return settle_ties(model, validation, pairs, HeldOutPairs.of(outcome))


def settle_ties(
    model: Model, validation: Validation, pairs: Int[np.ndarray, "pairs 2"], found: HeldOutPairs
) -> HeldOutPairs:
    """Solve a pair further if the error bounds leave its order open."""
    gaps, widths = found.gaps, found.widths
    unsure = found.tied & (gaps != 0) & (widths > 4 * negligible())
    if unsure.any() and not model._traits.closed_form:
        solver = replace(validation.solver, tol=np.full_like(validation.solver.tol, negligible()))
        further = replace(validation, solver=solver, folds=Folds.of_members(pairs[unsure]))
        with quietly():  # tol may be too small
            new = HeldOutPairs.of(further.outcome(model))
        better = (new.widths < widths[unsure]) & (np.abs(new.gaps - gaps[unsure]) <= widths[unsure])
        places = np.flatnonzero(unsure)[better]
        gaps[places], widths[places] = new.gaps[better], new.widths[better]
    return found


def too_flat(gaps: np.ndarray, widths: np.ndarray, X: Any) -> list[str]:
    """A doubt, if the ties among these pairs may be the work of rounding."""
    tied = np.abs(gaps) <= widths
    if not tied.any() or not np.abs(gaps).max() < 1000 * np.median(widths[tied]):
        return []
    if not isinstance(X, Sparse) and is_constant(X.min(axis=0), X.max(axis=0)).all():
        return []
    return [
        f"The held-out probabilities hardly vary, and {tied.sum()} pairs count as ties, perhaps by "
        "rounding. Scale the columns, lower the penalty or use float64."
    ]
