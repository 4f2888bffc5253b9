"""How well the predicted probabilities rank the events above the other rows."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

import jaxlin as jl
from jaxlin.plot._risks import Risks
from jaxlin.plot._style import Series, axes, legend, reference

MOST = 0.8  # of the weight, which must lie in folds of both classes for those to stand for all
POOLED = "Pooled over different fits, so biased low.\nHold out folds, with groups=jl.kfold(...)."


def roc(
    held_out: jl.HeldOut | jl.Fit,
    y: Any,
    *,
    X: Any = None,
    offset: Any = None,
    weights: Any = None,
    label: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """The ROC curve: sensitivity against 1 - specificity, as the threshold falls.

    Holding out an event lowers all predictions of its own fit, so rows of different fits do not
    rank fairly. With `groups`, this draws the mean of the folds' own curves, whose area is the AUC
    of `jl.report` for those groups. Single held-out rows are pooled, and the legend says so.

    Args:
        held_out: From `jl.loo`, for two classes. Or a `Fit`, with new rows `X`.
        y: The labels of those rows.
        X: For a `Fit`, the new rows.
        offset: Their offset, if the fit has one.
        weights: The rows' weights, as `jl.loo` was given them.
        label: The model's name in the legend.
    """
    risks = Risks.read(held_out, y, X, offset, weights).of_two_classes("An ROC curve", held_out)
    if not np.ptp(risks.codes):
        raise ValueError("An ROC curve needs rows of both classes, and y has one.")
    folds = _folds_of_both_classes(risks)
    within = sum(risks.weights[rows].sum() for rows in folds) >= MOST * risks.weights.sum()
    x, heights = _mean_curve([_curve(risks, rows) for rows in (folds if within else [slice(None)])])
    area = np.diff(x) @ (heights[1:] + heights[:-1]) / 2

    ax = axes(ax, "1 - specificity", f"sensitivity for {risks.event()}")
    reference(ax, [0, 1], [0, 1], "guessing")
    series = Series.next(ax, label)
    kind = "new rows" if risks.are_new else f"mean of {len(folds)} folds" if within else "pooled"
    ax.plot(x, heights, label=series.named(f"AUC {area:.2f}, {kind}"), **series.line)
    ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    return legend(ax, notes=[risks.left_out, None if within else POOLED], loc="lower right")


def _folds_of_both_classes(risks: Risks) -> list[np.ndarray]:
    if risks.fold is None:
        return []
    events, others = (risks.fold[risks.codes == code] for code in (1, 0))
    return [np.flatnonzero(risks.fold == fold) for fold in np.intersect1d(events, others)]


def _curve(risks: Risks, rows: Any) -> tuple[np.ndarray, np.ndarray, float]:
    """The corners of one curve, and the weight of its pairs of an event and another row."""
    log_odds = np.clip(np.diff(risks.log_proba[rows])[:, 0], -1e30, 1e30).astype(float)
    order = np.argsort(-log_odds)
    # Equal rows of one fit may differ by rounding.
    rounding = 16 * np.finfo(risks.log_proba.dtype).eps * (1 + np.abs(log_odds[order[1:]]))
    ends = np.append(-np.diff(log_odds[order]) > rounding, True)
    weights, event = risks.weights[rows][order], risks.codes[rows][order] == 1
    false, true = (np.append(0, np.cumsum(weights * each)[ends]) for each in (~event, event))
    return false / false[-1], true / true[-1], false[-1] * true[-1]


def _mean_curve(curves: list[Any]) -> tuple[np.ndarray, np.ndarray]:
    """The weighted mean height, just before and just after each corner of any curve."""
    x = np.unique(np.concatenate([across for across, _, _ in curves]))
    total = np.zeros((len(x), 2))
    for across, up, weight in curves:
        first, last = np.searchsorted(across, x), np.searchsorted(across, x, "right") - 1
        sides = np.column_stack([up[first], up[last]])
        on_corner = (first <= last)[:, None]
        total += weight * np.where(on_corner, sides, np.interp(x, across, up)[:, None])
    return x.repeat(2), total.ravel() / sum(weight for *_, weight in curves)
