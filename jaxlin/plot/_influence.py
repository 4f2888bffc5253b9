"""How far each row or group moves a fit."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

import jaxlin as jl
from jaxlin.plot._inputs import expect
from jaxlin.plot._style import COLOURS, axes, legend, plain

NAMED = 5  # points, which are the highest
MOST_TICKS = 30  # groups, up to which the axis names them all


def influence(result: jl.Influence, *, ax: Axes | None = None) -> Axes:
    """Cook's distance of each row or group, with names on the largest.

    For a model without that distance, it draws the largest change in any coefficient. A fold
    whose fit is flagged has no value, and gets a cross at the top.

    Args:
        result: From `jl.influence`.
    """
    expect(result, jl.Influence, "jl.influence")
    sizes, measure = np.asarray(result.cooks_distance, float), "Cook's distance"
    if np.isnan(sizes).all():
        changes = np.abs(result.coef_change).reshape(len(sizes), -1)
        sizes = np.where(result.status == 0, changes.max(axis=1, initial=0), np.nan)
        measure = "largest coefficient change"
    places, known = np.arange(len(sizes)), ~np.isnan(sizes)
    names = [plain(name) for name in (places if result.groups is None else result.groups)]

    ax = axes(ax, "row" if result.groups is None else "group", measure)
    ax.vlines(places[known], 0, sizes[known], color=COLOURS[0], linewidth=0.8)
    ax.plot(places, sizes, "o", color=COLOURS[0], markersize=3)
    if result.groups is not None and len(places) <= MOST_TICKS:
        ax.set_xticks(places, names, rotation=45, ha="right", rotation_mode="anchor")
    else:
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        for place in np.argsort(-sizes, kind="stable")[: min(NAMED, np.sum(sizes > 0))]:
            ax.annotate(
                names[place],
                (place, sizes[place]),
                xytext=(0, 4),
                textcoords="offset points",
                ha="center",
                fontsize="small",
            )
    ax.margins(y=0.12)
    ax.set_ylim(bottom=0)
    if known.all():
        return ax
    # At the top, since a row without which there is no fit may matter most of all.
    ax.plot(
        places[~known],
        np.ones(np.sum(~known)),
        "x",
        color=COLOURS[1],
        transform=ax.get_xaxis_transform(),
        clip_on=False,
        label="flagged fit",
    )
    return legend(ax)
