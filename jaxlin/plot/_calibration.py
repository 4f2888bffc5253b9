"""Whether held-out probabilities come true as often as they say."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

import jaxlin as jl
from jaxlin.plot._inputs import equal_bins
from jaxlin.plot._risks import Risks
from jaxlin.plot._style import Series, axes, legend, reference

Z = 1.959964  # the normal quantile of a 95% interval
SPAN = 2 / 3  # the share of the weight in each local regression, as in R's lowess and val.prob
POINTS = 60  # along the smooth curve
LEAST_DISTINCT = 10  # probabilities. With fewer, the bins show all that there is


def calibration(
    held_out: jl.HeldOut | jl.Fit,
    y: Any,
    *,
    X: Any = None,
    offset: Any = None,
    weights: Any = None,
    bins: int = 10,
    label: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Each class's observed share against its predicted probability, in bins and as a curve.

    The bars are Wilson's 95% intervals, and the curve is a local linear regression (lowess). Of two
    classes only the second is drawn. Rows whose fit failed are left out, and counted.

    Args:
        held_out: From `jl.loo`. Or a `Fit`, with new rows `X`.
        y: The labels of those rows.
        X: For a `Fit`, the new rows.
        offset: Their offset, if the fit has one.
        weights: The rows' weights, as `jl.loo` was given them.
        bins: Into how many parts of equal weight the rows are sorted. Equal probabilities stay
            together.
        label: The model's name in the legend.
    """
    if not isinstance(bins, int | np.integer) or bins < 1:
        raise ValueError(f"bins must be an integer, 1 or more, not {bins!r}.")
    risks = Risks.read(held_out, y, X, offset, weights)

    ax = axes(
        ax, "predicted probability" if risks.are_new else "held-out probability", "observed share"
    )
    reference(ax, [0, 1], [0, 1], "perfect calibration")
    drawn = [1] if len(risks.classes) == 2 else list(range(len(risks.classes)))
    for code in drawn:
        proba, hits = np.exp(risks.log_proba[:, code]), risks.codes == code
        mean, share, count = _binned(proba, hits, risks.weights, bins)
        series = Series.next(ax, label, same_model=code != drawn[0])
        bars, text = np.abs(_wilson(share, count) - share), series.named(risks.event(code))
        ax.errorbar(mean, share, bars, markersize=4, elinewidth=0.8, label=text, **series.points)
        if len(np.unique(proba.round(6))) >= LEAST_DISTINCT:
            x = np.linspace(proba.min(), proba.max(), POINTS)
            ax.plot(x, _lowess(proba, hits, risks.weights, x).clip(0, 1), **series.line)
    ax.set(xlim=(-0.03, 1.03), ylim=(-0.03, 1.03))
    return legend(ax, notes=[risks.left_out])


def _lowess(x: np.ndarray, y: np.ndarray, weights: np.ndarray, at: np.ndarray) -> np.ndarray:
    """At each point, the height of a line through the nearest rows, under tricube weights."""

    def height(point: float) -> float:
        distances = np.abs(x - point)
        order = np.argsort(distances)
        within = np.cumsum(weights[order]) <= SPAN * weights.sum() * (1 + 1e-12)
        reach = distances[order[max(within.sum(), 1) - 1]]
        near = weights * np.clip(1 - (distances / max(reach, 1e-12)) ** 3, 0, 1) ** 3
        if not near.any():  # most rows have one probability
            return np.nan
        centre, mean = (np.average(each, weights=near) for each in (x, y))
        spread = near @ (x - centre) ** 2
        return mean + (point - centre) * (near * (x - centre) @ y / spread if spread > 1e-20 else 0)

    return np.array([height(point) for point in at])


def _binned(
    proba: np.ndarray, hits: np.ndarray, weights: np.ndarray, bins: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each bin's mean probability, share of hits, and weight."""
    owners = equal_bins(proba, weights, bins)
    count = np.bincount(owners, weights)
    mean, share = (np.bincount(owners, weights * each) / count for each in (proba, hits))
    return mean, share, count


def _wilson(share: np.ndarray, count: np.ndarray) -> np.ndarray:
    half = Z * np.sqrt(np.abs(count * share * (1 - share)) + Z**2 / 4)
    return (count * share + Z**2 / 2 + np.array([[-1], [1]]) * half) / (count + Z**2)
