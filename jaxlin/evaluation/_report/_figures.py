"""Each figure of a report, in all runs at once. One that the rows do not give is a reason."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from jaxtyping import Float
from scipy.special import expit, log_expit, ndtr

from jaxlin._data.constant import is_constant
from jaxlin.evaluation._report import _calibration
from jaxlin.evaluation._report._intervals import Jackknifed, linear, logarithmic, wilson
from jaxlin.evaluation._report._runs import Pairs, Runs, mean_by_run, rounding_of

Figures: TypeAlias = dict[str, Jackknifed | str]

CALIBRATION = "calibration_slope", "calibration_intercept", "calibration_in_the_large"
ONE_CLASS = "the rows have one class"
NO_PAIRS = "no group has both classes, so no fit ranks a row of each"
SMALL_FOLDS = "the folds are so small that few hold both classes. Use fewer, or one for each row"
CHANCE = "the AUC is not clearly above 0.5, and the slope of what may be noise is biased"


def estimate_all(runs: Runs, metrics: tuple[str, ...], threshold: float | None) -> Figures:
    figures: Figures = {name: _metric(name, runs) for name in metrics}
    if "squared_error" in metrics:
        figures["r2"] = _r2(runs)
    if "log_odds" not in runs.values:
        return figures
    auc, *calibration = _of_both_classes(runs)
    names = CALIBRATION[: 2 + runs.is_external]
    figures = {"auc": auc, **figures, **dict(zip(names, calibration, strict=False))}

    # A count at a threshold is a step function, whose steps the deleting of a part may not reach.
    # So its interval also holds the values at plausible shifts of all the log odds together.
    shift = np.prod(runs.jackknife.spread(_common_shifts(runs)))
    shifted = runs.values["log_odds"][0] + np.array([[-shift], [shift]])
    wrong = mean_by_run((shifted > 0) != runs.y, runs.weights[[0, 0]])
    # An error of 1 on two equal classes shifts to just a half, which is no less a sample's share.
    margin = np.sqrt(wrong * (1 - wrong) / runs.count(runs.weights[0]))
    figures["error"] = _holding(
        figures["error"], np.append(wrong - margin, wrong + margin).clip(0, 1)
    )
    if threshold is None:
        return figures
    found = _at_threshold(runs.values["log_odds"], runs, threshold)
    ends = [_at_threshold(each[None], runs.first(), threshold) for each in shifted]
    for name, estimate in found.items():
        # A share that another data set may lack could be anything in the next.
        values = [[0, 1] if isinstance(end := each[name], str) else end.values for each in ends]
        if name == "net_benefit":  # where all rows cross together, it is no less a sample's mean
            values += [_with_margin(each, runs, threshold) for each in shifted]
        figures[name] = _holding(estimate, np.concatenate(values))
    return figures


def _with_margin(log_odds: np.ndarray, runs: Runs, threshold: float) -> Float[np.ndarray, " 2"]:
    """The net benefit of these predictions, less and plus one standard error."""
    odds, weights = threshold / (1 - threshold), runs.weights[:1]
    gains = (log_odds >= np.log(odds)) * np.where(runs.y == 1, 1, -odds)
    mean, square = mean_by_run(gains, weights), mean_by_run(gains**2, weights)
    return mean + np.array([-1, 1]) * np.sqrt(np.abs(square - mean**2) / runs.count(weights[0]))


def _of_both_classes(runs: Runs) -> tuple[Jackknifed | str, ...]:
    """The AUC, and then the figures of `CALIBRATION`."""
    if not np.ptp(runs.y[runs.weights[0] > 0]):
        return (ONE_CLASS,) * 4
    intercept = _calibration.intercept(runs)
    if runs.some_pairs is None:  # one fit has predicted all rows
        beside_slope, slope = _calibration.line_of_one_fit(runs)
        return _auc(runs), slope, *[beside_slope] * runs.is_external, intercept
    if not len(runs.some_pairs.rows):
        return NO_PAIRS, NO_PAIRS, intercept
    if runs.n_splits and _mostly_unpaired(runs):
        return SMALL_FOLDS, SMALL_FOLDS, intercept
    # The slope is a ratio, whose denominator is the spread of the log odds. Where that may be noise
    # alone, the ratio is biased below 0, and its tail is so long that no interval covers its mean.
    low, _ = (auc := _auc(runs)).interval(replace(runs.jackknife, level=0.95))
    return auc, _calibration.slope_by_pairs(runs) if low > 0.5 else CHANCE, intercept


def _mostly_unpaired(runs: Runs) -> bool:
    """Whether most rows of the rarer class share their fold with no row of the other."""
    assert runs.groups is not None
    rare, common = sorted(
        (runs.groups[(runs.y == k) & (runs.weights[0] > 0)] for k in (0, 1)), key=len
    )
    return np.isin(rare, common).mean() < 0.5


def _common_shifts(runs: Runs) -> Float[np.ndarray, " runs"]:
    """The mean change in the log odds from the first run, with most weight on doubtful rows."""
    log_odds = np.clip(runs.values["log_odds"], -30, 30)
    doubt = expit(log_odds[0]) * expit(-log_odds[0])
    return np.nan_to_num(mean_by_run(log_odds - log_odds[0], runs.weights * doubt))


def _holding(estimate: Jackknifed | str, values: np.ndarray) -> Jackknifed | str:
    return estimate if isinstance(estimate, str) else replace(estimate, plausible=tuple(values))


def _smoothed(
    marks: Any, margins: np.ndarray, weights: np.ndarray
) -> Float[np.ndarray, "runs entries"]:
    """The first run's `marks`, plus each other run's change in the chance that a margin is above 0.

    A deletion flips a few marks by chance, and the jackknife would multiply that noise by its
    number of parts. The chance is that of a normal error, as large as the margins' own.
    """
    margins = np.clip(np.where(weights > 0, margins, margins[:1]), -30, 30)
    margins = np.where(weights[:1] > 0, margins, 0)
    doubt = weights * expit(margins[0]) * expit(-margins[0])
    error = np.sqrt(np.nansum(mean_by_run((margins - margins[0]) ** 2, doubt)))
    chances = ndtr(margins / error) if error > 0 else np.zeros_like(margins)
    return marks + (chances - chances[0])


def _share(runs: Runs, hits: Any, weights: np.ndarray, if_none: str = "") -> Jackknifed | str:
    """A run without any such rows says nothing, and takes the value of the first."""
    if not weights[0].any():
        return if_none
    totals = weights.sum(axis=1)
    values = np.sum(weights * hits, axis=1, where=weights != 0) / totals
    values = np.where(totals > 0, values, values[0]).clip(0, 1)
    count = runs.count(weights[0])
    return Jackknifed(values, wilson(count), one_row=1 / count)


def _metric(name: str, runs: Runs) -> Jackknifed | str:
    losses, weights = runs.values[name], runs.weights
    if name in ("error", "balanced_error"):
        losses = _smoothed(losses[0], -runs.values["margin"], runs.weights)
    if name == "balanced_error":
        totals = np.stack([np.bincount(runs.y, own)[runs.y] for own in weights])
        return _share(runs, losses, weights / np.where(totals > 0, totals, 1))
    if name == "error":
        return _share(runs, losses, weights)
    means = mean_by_run(losses, weights)
    if name == "log_loss" and "error" not in runs.values:  # only a family has a least value
        floors = mean_by_run(runs.values.get("floor", 0), weights)
        scale = logarithmic(floors[0]) if "deviance" in runs.values and means[0] > 0 else linear
        return Jackknifed(means + floors, scale)
    # Fitting even an intercept moves a loss by about one part in n. That is of second order, so
    # the jackknife misses it where nothing else varies, as on two equal classes of noise.
    one_row = 1 / runs.count(weights[0])
    if "error" not in runs.values:
        return Jackknifed(means, logarithmic(0), means[0] * one_row)
    # However sure of these rows a classifier is, the next data set may have one that it gets wrong.
    unit = 0.5 if name == "brier" and "log_odds" in runs.values else 1.0  # a mean, and not a sum
    least_error, most = one_row * max(means[0], unit / 2), 2 * unit if name == "brier" else np.inf
    return Jackknifed(means, logarithmic(-one_row * unit), least_error, within=(0, most))


def _r2(runs: Runs) -> Jackknifed | str:
    y, weights = runs.y.reshape(len(runs.y), -1).astype(float), runs.weights
    counted = y[weights[0] > 0]
    if is_constant(counted.min(axis=0), counted.max(axis=0)).all():
        return "y is constant"
    if runs.values["absolute_error"][0].any() and not runs.values["squared_error"][0].any():
        return "the squared errors are too small for this precision"
    y = y - counted.mean(axis=0)
    variances = [
        mean_by_run((column - mean_by_run(column, weights)[:, None]) ** 2, weights)
        for column in y.T
    ]
    unexplained = mean_by_run(runs.values["squared_error"], weights) / np.mean(variances, axis=0)
    return Jackknifed(1 - unexplained, logarithmic(1))


def _auc(runs: Runs) -> Jackknifed:
    n0, n1 = (runs.count(runs.weights[0] * (runs.y == code)) for code in range(2))
    return share_in_order(runs, "log_odds", _auc_within_groups, (n0, n1))


def share_in_order(
    runs: Runs,
    score: str,
    within_groups: Callable[[Runs, np.ndarray], np.ndarray],
    sizes: tuple[float, float],
) -> Jackknifed:
    """The share of pairs that one of the `values` ranks rightly.

    Args:
        within_groups: Gives that share in each run, of all the pairs that one fit has predicted.
        sizes: The rows that can be a pair's first, and those that can be its second.
    """
    if runs.some_pairs is None:
        values = within_groups(runs, runs.values[score])
    elif runs.all_pairs is None:
        values = within_groups(runs, np.broadcast_to(runs.values[score][0], runs.weights.shape))
        values += _changes_of_order(runs, runs.some_pairs)
    else:
        first = mean_by_run(runs.all_pairs.wins, runs.all_pairs.weights(runs.weights[:1]))
        others = mean_by_run(runs.some_pairs.wins, runs.some_pairs.weights(runs.weights[1:]))
        values = np.append(first, others)
    auc, (n0, n1) = values[0], sizes
    # Hanley and McNeil's variance is auc * (1 - auc) / trials, here with the classes' mean size.
    shared = (1 - auc) / (2 - auc) + auc / (1 + auc)
    trials = n0 * n1 / (1 + ((n0 + n1) / 2 - 1) * shared)
    if runs.n_splits and runs.some_pairs is not None:  # small folds hold few pairs
        trials = min(trials, len(runs.some_pairs.rows))
    return Jackknifed(np.where(np.isnan(values), auc, values), wilson(trials))


def _changes_of_order(runs: Runs, pairs: Pairs) -> Float[np.ndarray, " runs"]:
    """What each run's own fits add to the AUC of the first run's predictions, smoothed."""
    assert runs.groups is not None
    weights, gaps = pairs.weights(runs.weights), np.clip(np.nan_to_num(pairs.gaps), -30, 30)
    folds = runs.groups[pairs.rows[:, 0]]
    # No rank depends on the size of a fit's log odds, which a tuned penalty changes by jumps.
    first, own = (
        np.stack([np.bincount(folds, w) for w in weights * g**2]) for g in (gaps[0], gaps)
    )
    gaps = gaps * np.sqrt(np.divide(first, own, out=np.ones_like(own), where=own > 0))[:, folds]
    return np.nan_to_num(mean_by_run(_smoothed(0, gaps, weights), weights))


def _auc_within_groups(runs: Runs, log_odds: np.ndarray) -> Float[np.ndarray, " runs"]:
    """By sorting, since a large group has too many pairs to list.

    A tie counts half, so this is the mean of the shares with all ties lost and with all ties won.
    """
    scores, event = np.clip(log_odds, -1e30, 1e30), runs.y == 1
    groups = np.zeros(len(event), int) if runs.groups is None else runs.groups
    codes = np.unique(groups, return_inverse=True)[1]
    others, events = runs.weights * ~event, runs.weights * event
    totals = np.stack([np.bincount(codes, own) for own in others])
    of_earlier_groups = (np.cumsum(totals, axis=1) - totals)[:, codes]

    def wins(sign: int) -> Float[np.ndarray, " runs"]:
        nudged = scores + sign * event * rounding_of(scores)
        order = np.lexsort((nudged, np.broadcast_to(codes, scores.shape)))
        in_order = partial(np.take_along_axis, indices=order, axis=1)
        below = np.cumsum(in_order(others), axis=1) - in_order(of_earlier_groups)
        return np.sum(in_order(events) * below, axis=1)

    return np.clip((wins(-1) + wins(1)) / 2 / np.sum(events * totals[:, codes], axis=1), 0, 1)


def _at_threshold(log_odds: np.ndarray, runs: Runs, threshold: float) -> Figures:
    # A solver's last digits must not decide a row whose probability is the threshold itself.
    positive = log_expit(log_odds[0]) >= np.log(threshold) - runs.values["width"][0]
    event, weights, odds = runs.y == 1, runs.weights, threshold / (1 - threshold)
    positive = _smoothed(positive, log_odds - np.log(odds), weights)
    benefit = mean_by_run(positive * np.where(event, 1, -odds), weights)
    return {
        "sensitivity": _share(runs, positive, weights * event, "no row is of the second class"),
        "specificity": _share(runs, 1 - positive, weights * ~event, "no row is of the first class"),
        "ppv": _share(runs, event, weights * positive, "no row reaches the threshold"),
        "npv": _share(runs, ~event, weights * (1 - positive), "every row reaches the threshold"),
        # If no run has a positive row, the next data set may still have one.
        "net_benefit": Jackknifed(
            benefit,
            linear,
            max(1, odds) / runs.count(weights[0]),
            within=(-odds, 1),
            one_row=max(1, odds) / runs.count(weights[0]),
        ),
    }
