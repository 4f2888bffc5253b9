"""Whether acting on held-out probabilities beats treating everyone, or no one."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

import jaxlin as jl
from jaxlin.plot._inputs import expect, gives_metric, held_out_codes, read_weights, rows_to_draw
from jaxlin.plot._style import COLOURS, axes, legend

DEPTH = 0.25  # how far the picture reaches below 0, as a share of the largest possible benefit


def decision_curve(
    held_out: jl.HeldOut,
    y: Any,
    *,
    weights: Any = None,
    thresholds: Any = None,
    ax: Axes | None = None,
) -> Axes:
    r"""The net benefit at each threshold, beside that of treating all rows and of treating none.

    $$\text{net benefit} = \frac{TP}{n} - \frac{FP}{n} \cdot \frac{t}{1 - t}$$

    A row is positive if its held-out probability of the second class is at least the threshold
    $t$. $TP$ and $FP$ are the weights of the true and the false positives, and $n$ is that of all
    rows. Rows whose fit failed are left out of all three curves, and counted. For an interval at
    one threshold, use `jl.report`.

    Args:
        held_out: From `jl.loo`, for two classes.
        y: The labels that it was given.
        weights: The weights that it was given.
        thresholds: Probabilities between 0 and 1. By default 0.01, 0.02 and so on to 0.99.
    """
    expect(held_out, jl.HeldOut, "jl.loo")
    thresholds = _read_thresholds(thresholds)
    if held_out.classes is None:
        raise TypeError("This plot is for two classes. For a numeric y, use predicted_observed.")
    if len(held_out.classes) != 2:
        raise ValueError(
            f"A decision curve needs two classes, but y has {len(held_out.classes)}. Give jl.loo "
            "y == a class."
        )
    event = held_out_codes(held_out, y) == 1
    weights = read_weights(weights, len(event))
    kept, left_out = rows_to_draw(held_out, weights)
    brier = np.mean((np.asarray(held_out.proba) - np.column_stack([~event, event])) ** 2, axis=1)
    if not gives_metric(brier, weights, held_out.brier):
        raise ValueError("weights are not what jl.loo was given. Pass the same, in the same order.")

    log_risk, event, shares = _log_risk(held_out)[kept], event[kept], weights[kept]
    shares, odds = shares / shares.sum(), thresholds / (1 - thresholds)
    true, false = shares * event, shares * ~event
    positives = (log_risk >= np.log(t) for t in thresholds)
    tp, fp = np.transpose([(true @ positive, false @ positive) for positive in positives])

    ax = axes(ax, "threshold probability", "net benefit")
    marker = "o" if len(thresholds) == 1 else None
    for benefit, label, colour, dashes in (
        (tp - fp * odds, "treat by the model", COLOURS[0], "-"),
        (true.sum() - false.sum() * odds, "treat all", COLOURS[1], "--"),
        (0 * odds, "treat none", "0.4", ":"),
    ):
        ax.plot(thresholds, benefit, color=colour, linestyle=dashes, marker=marker, label=label)
    # Treating all falls without limit, and would flatten the part that decides anything.
    largest = true.sum() or 1.0
    ax.set_ylim(-DEPTH * largest, 1.05 * largest)
    return legend(ax, title=left_out)


def _read_thresholds(thresholds: Any) -> np.ndarray:
    if thresholds is None:
        return np.arange(1, 100) / 100
    values = np.asarray(thresholds)
    numbers = values.dtype.kind in "iuf" and values.ndim <= 1 and values.size > 0
    if not numbers or not np.all((values > 0) & (values < 1)):
        raise ValueError(
            "thresholds must be probabilities above 0 and below 1, such as [0.05, 0.1, 0.2], not "
            f"{thresholds!r}."
        )
    return np.unique(values.astype(float))


def _log_risk(held_out: jl.HeldOut) -> np.ndarray:
    """The second class's log probability, raised by its possible error.

    As in `jl.report`, a solver's last digits must not decide a row that lies on a threshold.
    """
    log_proba, bound = np.asarray(held_out.log_proba), np.asarray(held_out.error_bound)
    tol = 1e-6 if log_proba.dtype == np.float64 else 1e-3  # the solver's default
    rounding = np.finfo(log_proba.dtype).eps ** 0.75
    return log_proba[:, 1] + np.where(bound <= tol, 2 * bound, 0) + rounding
