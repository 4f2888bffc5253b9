"""Distributions on a line, with a mark that they are judged against."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

import jaxlin as jl
from jaxlin.plot._inputs import class_codes, expect
from jaxlin.plot._style import COLOURS, METRICS, axes, legend, plain

BINS = 30


def permutation_null(test: jl.PermutationTest, *, ax: Axes | None = None) -> Axes:
    """The held-out metric under shuffled labels, and under the true ones.

    Args:
        test: From `jl.permutation_test`.
    """
    expect(test, jl.PermutationTest, "jl.permutation_test")
    ax = axes(ax, f"held-out {METRICS[test.metric]}", "permutations")
    null = np.asarray(test.null, float)[np.isfinite(test.null)]
    lost = len(test.null) - len(null)
    label = "shuffled labels" + f" ({lost} failed, or infinite)" * bool(lost)
    ax.hist(null, _even_bins(null), color=COLOURS[0], edgecolor="white", lw=0.5, label=label)
    ax.axvline(test.statistic, color=COLOURS[1], lw=2, label=f"true labels, p = {test.p_value:.3g}")
    ax.locator_params(axis="y", integer=True)
    return legend(ax)


def fisher_projection(fitted: jl.Fit, X: Any, y: Any, *, ax: Axes | None = None) -> Axes:
    """Two classes projected on a fit's direction, of unit length, and the threshold between them.

    Args:
        fitted: From `jl.fit`, of `Fisher` or of any other model with one `linear` score.
        X: The rows to project.
        y: Their labels.
    """
    expect(fitted, jl.Fit, "jl.fit")
    if fitted.classes is None or len(fitted.classes) != 2:
        raise ValueError("A projection on one direction needs a fit to two classes.")
    linear, odds = fitted.linear, np.diff(fitted.log_proba(X), axis=1)[:, 0]
    length, codes = np.linalg.norm(linear.coef), class_codes(y, fitted.classes, len(odds))
    if not 0 < length < np.inf:
        raise ValueError("This fit has no direction: its coefficients are all 0, or not finite.")
    threshold = -float(linear.intercept) / length
    projected = threshold + odds / length
    # No bin lies on both sides of the threshold.
    width = (np.ptp(projected) or 1.0) / BINS
    first, last = np.floor((np.array([projected.min(), projected.max()]) - threshold) / width)
    bins = threshold + width * np.arange(first, last + 2)

    ax = axes(ax, "projection on the direction", "rows")
    for code, hatch in enumerate(("///", "\\\\\\")):
        counts, colour = np.histogram(projected[codes == code], bins)[0], COLOURS[code]
        style: Any = {"facecolor": (colour, 0.3), "edgecolor": colour, "hatch": hatch, "lw": 1}
        ax.stairs(counts, bins, fill=True, label=plain(fitted.classes[code]), **style)
    ax.axvline(threshold, color="black", linestyle="--", label=f"threshold, {threshold:.3g}")
    ax.locator_params(axis="y", integer=True)
    return legend(ax)


def _even_bins(values: np.ndarray) -> Any:
    """Error rates are multiples of 1/n. Bins that held unequal numbers of those would mislead."""
    gaps = np.diff(np.unique(values.round(6)))
    if not gaps.size:
        return values[:1] + np.array([-0.005, 0.005]) if values.size else 1
    unit = np.ptp(values) / np.round(np.ptp(values) / gaps.min())
    width = unit * np.ceil(np.ptp(values) / unit / BINS)
    return values.min() - unit / 2 + width * np.arange((np.ptp(values) + unit / 2) // width + 2)
