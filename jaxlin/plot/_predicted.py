"""How near the held-out predictions of a numeric `y` come to it."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

import jaxlin as jl
from jaxlin.plot._inputs import expect, gives_metric, read_weights, rows_to_draw
from jaxlin.plot._style import COLOURS, Series, axes, legend, reference

AREA, LARGEST_AREA = 18, 200  # in square points: of a row of the mean weight, and of any row


def predicted_observed(
    held_out: jl.HeldOut, y: Any, *, weights: Any = None, label: Any = None, ax: Axes | None = None
) -> Axes:
    """A point for each row, with its held-out prediction across and its observed `y` upwards.

    If the predictions are calibrated, the mean height of the points follows the diagonal.
    Rows whose fit failed are left out, and counted.

    Args:
        held_out: From `jl.loo`, for a model of a numeric `y`.
        y: The responses that it was given. If a row has several, each gets a marker of its own.
        weights: The weights that it was given. A point's area is in proportion to its weight.
        label: The model's name in the legend.
    """
    expect(held_out, jl.HeldOut, "jl.loo")
    if held_out.classes is not None:
        raise TypeError("This plot is for a numeric y. For a classifier, use plot.calibration.")
    predicted = np.asarray(held_out.predictions)
    observed = _read_responses(y, predicted)
    predicted = predicted.reshape(observed.shape)
    weights = read_weights(weights, len(observed))
    kept, left_out = rows_to_draw(held_out, weights)
    with np.errstate(invalid="ignore", over="ignore"):  # in rows that are not drawn
        misses = np.abs(observed - predicted).mean(axis=1)
    if not gives_metric(misses, weights, held_out.absolute_error):
        raise ValueError(
            "y and weights are not what jl.loo was given. Pass the same, in the same order."
        )

    predicted, observed, weights = predicted[kept], observed[kept], weights[kept]
    areas = weights * min(AREA / weights.mean(), LARGEST_AREA / weights.max())
    ax, n_responses = axes(ax, "held-out prediction", "observed"), observed.shape[1]
    ends = [min(predicted.min(), observed.min()), max(predicted.max(), observed.max())]
    reference(ax, ends, ends, "perfect prediction")
    named = 1 < n_responses <= len(COLOURS)
    for j in range(n_responses):
        series = Series.next(ax, label, same_model=j > 0)
        text = series.named(f"response {j}" if named else None) if named or not j else ""
        style: Any = {"color": series.colour, "marker": series.points["marker"], "label": text}
        ax.scatter(predicted[:, j], observed[:, j], areas, alpha=0.6, lw=0, **style)
    return legend(ax, notes=[left_out], loc="upper left")


def _read_responses(y: Any, predicted: np.ndarray) -> np.ndarray:
    """A column for each response, rounded as `jl.loo` rounded them."""
    try:
        observed = np.ma.filled(np.ma.asarray(y).astype(predicted.dtype), np.nan)
    except (TypeError, ValueError) as error:
        raise TypeError("y must be the numbers that jl.loo was given.") from error
    if observed.shape[:1] != predicted.shape[:1] or observed.size != predicted.size:
        raise ValueError(f"y has shape {observed.shape}, but the predictions {predicted.shape}.")
    return observed.reshape(len(observed), -1)
