"""What all pictures share. No series is told from another by colour alone."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullFormatter

# Okabe and Ito's palette, which readers with any common colour blindness can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#F0E442")
DASHES = ("-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1)))
MARKERS = "os^Dv<>PX*h"
METRICS = {
    "log_loss": "log loss",
    "error": "error",
    "balanced_error": "balanced error",
    "brier": "Brier score",
    "squared_error": "squared error",
    "absolute_error": "absolute error",
    "deviance": "deviance",
    "own_metric": "loss",
}
# The title of a legend, wherever a standard error is drawn: a band is easily read as an interval.
NOT_AN_INTERVAL = "A standard error gives no 95% interval: see jl.report"


def axes(ax: Axes | None, xlabel: Any, ylabel: Any) -> Axes:
    ax = plt.subplots(layout="constrained")[1] if ax is None else ax
    ax.set(xlabel=plain(xlabel), ylabel=plain(ylabel))
    return ax


def plain(name: Any) -> str:
    """Text that matplotlib neither reads as a formula nor leaves out of a legend."""
    text = str(name).replace("$", r"\$")
    return " " * text.startswith("_") + text


def colours(count: int) -> list[Any]:
    if count <= len(COLOURS):
        return list(COLOURS[:count])
    return list(plt.get_cmap("viridis")(np.linspace(0, 1, count)))


def lines(count: int) -> list[dict[str, Any]]:
    return [
        {"color": colour, "linestyle": DASHES[place % len(DASHES)]}
        for place, colour in enumerate(colours(count))
    ]


def points(count: int) -> list[dict[str, Any]]:
    return [
        {"color": colour, "marker": MARKERS[place % len(MARKERS)]}
        for place, colour in enumerate(colours(count))
    ]


def log_axis(ax: Axes, x: np.ndarray) -> None:
    """Makes the horizontal axis logarithmic, for these values, of which some may be 0."""
    if x.min() <= 0:
        ax.set_xscale("symlog", linthresh=x[x > 0].min())
        return
    ax.set_xscale("log")
    if x.max() < 1000 * x.min():  # matplotlib's own labels would collide, or be too few
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        ax.xaxis.set_major_formatter("{x:g}")
        ax.xaxis.set_minor_formatter(NullFormatter())


def legend(ax: Axes, *, beside: bool = False, **options: Any) -> Axes:
    options |= {"loc": "upper left", "bbox_to_anchor": (1, 1)} if beside else {}
    handles = options.get("handles") or ax.get_legend_handles_labels()[0]
    ax.legend(fontsize="small", title_fontsize="small", ncols=1 + len(handles) // 12, **options)
    return ax
