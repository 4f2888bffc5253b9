"""The figures of a censored outcome: the concordance, and those of two classes at a horizon.

A pair is *comparable* if one row has an event, and the other is followed beyond that time or is
censored at it. At the horizon, a row is a *case* if it has had its event, and a *control* if it was
followed that long without one. Any other row has weight 0, and each of these has its weight over
the Kaplan-Meier chance of staying uncensored for as long as it had to.
"""

from dataclasses import replace

import numpy as np
from jaxtyping import Float, Int

from jaxlin._data.survival import at_horizon
from jaxlin.evaluation._common._pairs import comparable_spans, log_odds_of_hazard
from jaxlin.evaluation._report._figures import (
    SMALL_FOLDS,
    Figures,
    estimate_all,
    share_in_order,
)
from jaxlin.evaluation._report._intervals import Jackknifed
from jaxlin.evaluation._report._runs import Pairs, Runs, rounding_of

NO_PAIRS = "no fit ranks an event and a row that outlasts it"


def estimate_censored(runs: Runs, threshold: float | None) -> Figures:
    figures: Figures = {"concordance": _concordance(runs)}
    if runs.horizon is None:
        return figures
    if not (two := _as_two_classes(runs, runs.horizon)).weights[0].any():
        return figures | {"auc": "every row is censored before the horizon"}
    figures |= estimate_all(two, ("error", "brier"), threshold)
    del figures["error"]
    return figures


def _concordance(runs: Runs) -> Jackknifed | str:
    """Harrell's: the weighted share of comparable pairs in which the event has the higher risk."""
    events, pairs = runs.weights[0] * runs.y[:, 1], runs.some_pairs
    if not events.any() or (pairs is not None and not len(pairs.rows)):
        return NO_PAIRS
    if runs.n_splits and pairs is not None and len(pairs.rows) < np.count_nonzero(events) / 2:
        return SMALL_FOLDS
    sizes = runs.count(runs.weights[0]), runs.count(events)
    found = share_in_order(runs, "risk", _concordance_within_groups, sizes)
    return found if np.isfinite(found.values[0]) else NO_PAIRS


def _concordance_within_groups(runs: Runs, scores: np.ndarray) -> Float[np.ndarray, " runs"]:
    """By sorting, since there are too many pairs to list. A tie counts half."""
    if np.ptp(scores[:, runs.weights[0] > 0], axis=0).any():  # each run has a fit of its own
        each = zip(runs.weights, scores, strict=True)
        return np.concatenate(
            [_concordance_within_groups(replace(runs, weights=w[None]), s[None]) for w, s in each]
        )
    groups = (
        np.zeros(len(runs.y), np.int64) if runs.groups is None else runs.groups.astype(np.int64)
    )
    ordered = scores[0, order := np.argsort(scores[0])]
    ranks = np.cumsum(np.append(0, np.diff(ordered) > rounding_of(ordered[1:])))[np.argsort(order)]
    events = runs.weights * runs.y[:, 1]

    def pairs(keys: np.ndarray, of_events: np.ndarray, of_others: np.ndarray) -> np.ndarray:
        later = _outlasting(groups * len(ranks) + keys, runs.y, of_others)
        return np.sum(of_events * later, axis=1)

    # Two unequal ranks first differ in one binary digit, in which the higher has the 1.
    wins = pairs(ranks, events, runs.weights) / 2
    for digit in range(int(ranks.max()).bit_length()):
        high = (ranks >> digit) % 2
        wins += pairs(ranks >> (digit + 1), events * high, runs.weights * (1 - high))
    return np.clip(wins / pairs(0 * ranks, events, runs.weights), 0, 1)


def _outlasting(
    keys: Int[np.ndarray, " rows"], y: np.ndarray, weights: Float[np.ndarray, "runs rows"]
) -> Float[np.ndarray, "runs rows"]:
    """For each event, the weight of the comparable rows that have its key."""
    order, after, end = comparable_spans(y, keys)
    sums = np.pad(np.cumsum(weights[:, order], axis=1), ((0, 0), (1, 0)))
    return sums[:, end] - sums[:, after]


def _as_two_classes(runs: Runs, horizon: float) -> Runs:
    cases, controls, until = at_horizon(runs.y, horizon)
    uncensored = _uncensored_before(runs.y, runs.weights, until)
    weights = np.where((cases | controls) & (runs.weights > 0), runs.weights / uncensored, 0)
    log_odds = log_odds_of_hazard(runs.values["log_hazard"])
    margin = np.where(cases, log_odds, -log_odds)
    values = {"log_odds": log_odds, "margin": margin, "width": runs.values["width"]}
    values |= {"error": 1.0 * (margin < 0), "brier": 1 / (1 + np.exp(margin)) ** 2}

    def of_both_classes(pairs: Pairs | None) -> Pairs | None:
        if pairs is None:
            return None
        both = controls[pairs.rows[:, 0]] & cases[pairs.rows[:, 1]]
        if pairs.at_horizon is None:  # then the rows' own values are of one fit
            gaps = np.diff(log_odds[:, pairs.rows[both]])[..., 0]
        else:
            gaps = pairs.at_horizon[:, both]
        wins = None if pairs.wins is None else pairs.wins[:, both]
        return Pairs(pairs.rows[both], np.where(pairs.gaps[:, both] == 0, 0, gaps), wins)

    pairs = {name: of_both_classes(getattr(runs, name)) for name in ("all_pairs", "some_pairs")}
    return replace(runs, y=cases.astype(int), weights=weights, values=values, **pairs)  # type: ignore[arg-type]


def _uncensored_before(y: np.ndarray, weights: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Each run's Kaplan-Meier estimate of censoring. At one time, the events come first."""
    distinct, places = np.unique(y[:, 0], return_inverse=True)
    ended, censored = (
        np.stack([np.bincount(places, own) for own in each])
        for each in (weights, weights * (1 - y[:, 1]))
    )
    later = np.pad(np.cumsum(ended[:, :0:-1], axis=1)[:, ::-1], ((0, 0), (0, 1)))
    kept = np.where(censored > 0, later / (later + censored), 1)
    chances = np.pad(np.cumprod(kept, axis=1), ((0, 0), (1, 0)), constant_values=1)
    return chances[:, np.searchsorted(distinct, times)]
