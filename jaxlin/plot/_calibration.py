"""Whether held-out probabilities come true as often as they say."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

import jaxlin as jl
from jaxlin.plot._inputs import expect, held_out_codes, read_weights, rows_to_draw
from jaxlin.plot._style import axes, legend, plain, points

Z = 1.959964  # the normal quantile of a 95% interval


def calibration(
    held_out: jl.HeldOut, y: Any, *, weights: Any = None, bins: int = 10, ax: Axes | None = None
) -> Axes:
    """Each class's observed share against its held-out probability, with Wilson's 95% intervals.

    Of two classes only the second is drawn. Rows whose fit failed are left out, and counted.

    Args:
        held_out: From `jl.loo`.
        y: The labels that it was given.
        weights: The weights that it was given.
        bins: Into how many parts of equal weight the rows are sorted. Equal probabilities stay
            together.
    """
    expect(held_out, jl.HeldOut, "jl.loo")
    if not isinstance(bins, int | np.integer) or bins < 1:
        raise ValueError(f"bins must be an integer, 1 or more, not {bins!r}.")
    log_proba, classes = np.asarray(held_out.log_proba), held_out.classes
    codes = held_out_codes(held_out, y)
    weights = read_weights(weights, len(codes))
    kept, left_out = rows_to_draw(held_out, weights)

    ax = axes(ax, "held-out probability", "observed share")
    ax.plot([0, 1], [0, 1], color="0.4", linestyle=":", label="perfect calibration")
    assert classes is not None
    drawn = [1] if len(classes) == 2 else list(range(len(classes)))
    for code, style in zip(drawn, points(len(drawn)), strict=True):
        proba, hits = np.exp(log_proba[kept, code]), codes[kept] == code
        mean, share, count = _binned(proba, hits, weights[kept], bins)
        bars = np.abs(_wilson(share, count) - share)
        label = plain(classes[code])
        ax.errorbar(mean, share, bars, markersize=4, elinewidth=0.8, label=label, **style)
    ax.set(xlim=(-0.03, 1.03), ylim=(-0.03, 1.03))
    return legend(ax, title=left_out)


def _binned(
    proba: np.ndarray, hits: np.ndarray, weights: np.ndarray, bins: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each bin's mean probability, share of hits, and weight."""
    _, levels = np.unique(proba.round(6), return_inverse=True)
    totals = np.bincount(levels, weights)
    middles = (np.cumsum(totals) - totals / 2) / totals.sum()
    owners = np.unique(np.floor(bins * middles), return_inverse=True)[1][levels]
    count = np.bincount(owners, weights)
    mean, share = (np.bincount(owners, weights * each) / count for each in (proba, hits))
    return mean, share, count


def _wilson(share: np.ndarray, count: np.ndarray) -> np.ndarray:
    half = Z * np.sqrt(np.abs(count * share * (1 - share)) + Z**2 / 4)
    return (count * share + Z**2 / 2 + np.array([[-1], [1]]) * half) / (count + Z**2)
