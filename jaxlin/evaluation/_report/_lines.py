"""From runs to the lines of a report: each figure with its interval, or the reason for none."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import Int

from jaxlin._data.inputs import Table
from jaxlin._data.survival import at_horizon
from jaxlin.evaluation._report._draws import LEAST_ROWS, deal
from jaxlin.evaluation._report._figures import Figures
from jaxlin.evaluation._report._result import Figure
from jaxlin.evaluation._report._runs import Runs

# The rows of each class that the figures of one fit need for an interval. Few rows may be all but
# separated, which gives their slope a tail that no interval covers.
LEAST_OF_EACH_CLASS = {
    "auc": 3,
    "concordance": 3,
    "calibration_intercept": 3,
    "calibration_in_the_large": 3,
    "calibration_slope": 20,
}
BY_CONSTRUCTION = (
    "it is near 0 by construction, since each fit has nearly the same share of events as all rows; "
    "only a group's own, or that of new data, tests calibration"
)
POOLED = (
    "risks that are too high in some groups cancel those that are too low in others, so judge it "
    "by each group's own"
)


def with_intervals(found: Figures, runs: Runs) -> Iterator[Figure]:
    flagged = "the fit is flagged" if runs.is_external else "a fold is flagged"
    for name, estimate in found.items():
        if runs.status[0] or isinstance(estimate, str):
            reason = flagged if runs.status[0] else str(estimate)
            yield Figure(estimate=np.nan, low=np.nan, high=np.nan, reason=reason)
            continue
        fault = _fault(name, estimate.values, runs)
        low, high = (np.nan, np.nan) if fault else estimate.interval(runs.jackknife)
        if not (fault or np.isfinite([low, high]).all()):
            low, high, fault = np.nan, np.nan, "it varies too much for a finite interval"
        value = float(estimate.values[0])
        yield Figure(estimate=value, low=float(low), high=float(high), reason=fault)


def _fault(name: str, values: np.ndarray, runs: Runs) -> str | None:
    """Why this figure gets no interval, if it does not."""
    kept, of_one_fit = runs.weights[0] > 0, runs.some_pairs is None
    least = LEAST_OF_EACH_CLASS.get(name)
    if name == "calibration_intercept" and not of_one_fit:
        return POOLED if runs.groups is not None and not runs.n_splits else BY_CONSTRUCTION
    if runs.status.any():
        return "a fold of the jackknife is flagged"
    if kept.sum() < LEAST_ROWS:
        return f"an interval needs {LEAST_ROWS} rows"
    if of_one_fit and least and (needs := _lacking(name, runs.y[kept], runs.horizon, least)):
        return f"an interval needs {least} {needs}"
    return None if np.isfinite(values).all() else "it is not finite in every run of the jackknife"


def _lacking(name: str, y: np.ndarray, horizon: float | None, least: int) -> str | None:
    """What there are fewer than `least` of, if anything."""
    if name == "concordance":
        return "events" if y[:, 1].sum() < least else None
    if horizon is None:
        return "rows of each class" if np.bincount(y).min() < least else None
    few = np.sum(at_horizon(y, horizon)[:2], axis=1).min() < least
    return "events by the horizon, and as many rows that reach it" if few else None


def members_of_groups(table: Table) -> dict[Any, np.ndarray]:
    """Each group's rows of positive weight, if it has any."""
    if table.groups is None or table.data.groups is None:
        return {}
    rows = np.flatnonzero(table.data.weights)
    rows = rows[np.argsort(table.data.groups[rows], kind="stable")]
    codes, starts = np.unique(table.data.groups[rows], return_index=True)
    names = [table.groups.values[code] for code in codes]
    return dict(zip(names, np.split(rows, starts[1:]), strict=True))


def of_group(
    runs: Runs, rows: Int[np.ndarray, " own"], parts: np.ndarray, rng: np.random.Generator
) -> Runs:
    """A group's figures vary with the groups that were fitted, and with its own rows.

    The runs without other parts show the first, unless the fit is given. Deleting parts of its own
    rows shows the second, and needs no fit.
    """
    others = np.delete(np.arange(len(runs.weights)), 1 + parts[rows[0]])
    others = others[:1] if runs.is_external else others
    own_parts = deal(rng, len(rows))
    n_own = own_parts.max() + 1
    taken = np.append(others, np.zeros(n_own, int))
    weights = runs.weights[np.ix_(taken, rows)]
    weights[len(others) + own_parts, np.arange(len(rows))] = 0
    return Runs(
        y=None if runs.y is None else runs.y[rows],
        weights=weights,
        values={name: each[np.ix_(taken, rows)] for name, each in runs.values.items()},
        status=runs.status[taken],
        jackknife=replace(runs.jackknife, sizes=(len(others) - 1, n_own)[runs.is_external :]),
        is_external=runs.is_external,
        horizon=runs.horizon,
    )
