"""Predicted survival beside that observed, in groups of like risk."""

from typing import Any

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes

import jaxlin as jl
from jaxlin.plot._inputs import check_same_index, equal_bins, read_weights, rows_to_draw
from jaxlin.plot._style import Series, axes, legend

POINTS = 100  # along a predicted curve
CHECKED = 20  # events, by which `y` is recognised
NAMES = {1: ["all rows"], 2: ["low risk", "high risk"], 3: ["low risk", "middle risk", "high risk"]}
NOTE = "Thick: mean prediction. Thin: Kaplan-Meier"


def survival(
    held_out: jl.HeldOut | jl.Fit,
    y: Any,
    *,
    X: Any = None,
    offset: Any = None,
    weights: Any = None,
    bins: int = 3,
    label: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Each risk group's mean predicted curve, over its Kaplan-Meier curve.

    The rows are sorted by their predicted risk at the median time of the events. A group's curves
    end with its follow-up. Rows whose fit failed are left out, and counted.

    Args:
        held_out: From `jl.loo` of a `Cox`. Or a `Fit`, with new rows `X`.
        y: The times and events of those rows.
        X: For a `Fit`, the new rows.
        offset: Their offset, if the fit has one.
        weights: The rows' weights, as `jl.loo` was given them.
        bins: Into how many groups of equal weight the rows are sorted. Equal risks stay together.
        label: The model's name in the legend.
    """
    if not isinstance(held_out, jl.HeldOut | jl.Fit):
        kind = type(held_out).__name__
        raise TypeError(f"This plot draws the result of jl.loo or jl.fit, not a {kind}.")
    if not isinstance(bins, int | np.integer) or not 1 <= bins <= 8:
        raise ValueError(f"bins must be an integer from 1 to 8, not {bins!r}.")
    if isinstance(held_out, jl.Fit):
        if X is None:
            raise TypeError("A Fit is drawn on rows that it has not seen. Pass them as X=.")
        if not held_out.converged:
            raise ValueError("This fit is flagged, so there is nothing to draw. See its `status`.")
        for name, other in (("y", y), ("weights", weights)):
            check_same_index(X, name, other)
    elif X is not None or offset is not None:
        raise TypeError("X and offset are for a Fit. The result of jl.loo has its predictions.")

    def curves(times: Any) -> np.ndarray:
        if isinstance(held_out, jl.Fit):
            return np.asarray(held_out.survival(X, times, offset=offset))
        return np.asarray(held_out.survival(times))

    times, events = _read(y, len(curves([0])))
    weights = read_weights(weights, len(times))
    kept, left_out = weights > 0, None
    if isinstance(held_out, jl.HeldOut):
        kept, left_out = rows_to_draw(held_out, weights)
    if isinstance(held_out, jl.Fit):
        known = float(held_out.follow_up)
    else:  # the follow-up of the fold that holds out the longest
        fold, followed = np.asarray(held_out.fold), times * (weights > 0)
        known = followed[fold != fold[followed.argmax()]].max()
        _check_own(held_out, times, events & kept & (times <= known))
    grid = np.linspace(0, min(times[kept].max(), known), POINTS)
    middle = min(np.median(times[kept & events]), grid[-1]) if np.any(kept & events) else grid[-1]
    predicted = curves(np.append(grid, middle))[kept]
    times, events, weights = times[kept], events[kept], weights[kept]
    groups = equal_bins(1 - predicted[:, -1], weights, bins)

    ax, count = axes(ax, "time", "survival"), groups.max() + 1
    names = NAMES.get(count) or [f"risk group {number + 1}" for number in range(count)]
    for number, name in enumerate(names):
        own, series = groups == number, Series.next(ax, label, same_model=number > 0)
        observed = _kaplan_meier(times[own], events[own], weights[own])
        ax.step(*observed, where="post", color=series.colour, linewidth=0.8)
        mean = np.average(predicted[own, :-1], axis=0, weights=weights[own])
        shown, text = grid <= times[own].max(), series.named(f"{name} ({own.sum()} rows)")
        ax.plot(grid[shown], mean[shown], linewidth=2.2, label=text, **series.line)
    ax.set(ylim=(-0.03, 1.03), xlim=(0, None))
    return legend(ax, notes=[NOTE, left_out], loc="lower left")


def _read(y: Any, n_rows: int) -> tuple[Float[np.ndarray, " rows"], np.ndarray]:
    if names := getattr(getattr(y, "dtype", None), "names", None):
        y = np.column_stack(
            sorted((y[name] for name in names), key=lambda each: each.dtype == bool)
        )
    table = np.asarray(y, float)
    if table.shape != (n_rows, 2) or not np.all((table[:, 0] >= 0) & np.isin(table[:, 1], (0, 1))):
        raise ValueError(
            f"y must have {n_rows} rows, each with a time and then an event of 0 or 1."
        )
    return table[:, 0], table[:, 1] > 0


def _check_own(held_out: jl.HeldOut, times: np.ndarray, events: np.ndarray) -> None:
    """A row's own event is no part of its fold, so its curve does not fall at that time."""
    order = np.argsort(times)
    alone = np.convolve(np.diff(times[order]) <= 1e-5 * times[order][1:], [1, 1]) == 0
    rows = order[alone & (events & (times > 0))[order]][:CHECKED]
    if len(rows):
        at_own = np.asarray(held_out.survival(np.append(times[rows] * (1 - 1e-6), times[rows])))
        before, after = (np.diag(each) for each in np.split(at_own[rows], 2, axis=1))
        if not np.allclose(before, after, rtol=1e-5, atol=0):
            raise ValueError("y is not what jl.loo was given. Pass the same, in the same order.")


def _kaplan_meier(times: np.ndarray, events: np.ndarray, weights: np.ndarray) -> Any:
    """From time 0, the times at which it may step, and its height from each on."""
    distinct, places = np.unique(times, return_inverse=True)
    at_risk = np.cumsum(np.bincount(places, weights)[::-1])[::-1]
    heights = np.cumprod(1 - np.bincount(places, weights * events) / at_risk)
    return np.append(0, distinct), np.append(1, heights)
