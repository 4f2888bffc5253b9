"""A lasso's coefficients along its penalty."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

import jaxlin as jl
from jaxlin.plot._style import axes, legend, lines, log_axis, plain

NAMED = 8  # lines


def coefficient_path(
    model: jl.Model,
    X: Any,
    y: Any,
    *,
    l1: Any = None,
    weights: Any = None,
    offset: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Each coefficient of the fit to all rows, from a large `l1` on the left to a small one.

    A coefficient is drawn for one standard deviation of its feature. The model's own `l1` is
    marked, so pass a sweep's `best` to see its choice. The largest coefficients there are named,
    and then those that are largest at the end of the path.

    Args:
        model: As for `jl.l1_path`.
        X: The rows.
        y: Their labels or responses.
        l1: The penalties, by default from `jl.l1_grid`. A vector is drawn at its largest entry.
        weights: As in `jl.fit`.
        offset: As in `jl.fit`.
    """
    path = jl.l1_path(model, X, y, l1=l1, weights=weights, offset=offset)
    x = path.l1.reshape(len(path.l1), -1).max(axis=1)
    by_class = path.coef.reshape(len(x), -1, len(path.sd))
    classes, features = np.nonzero(np.nan_to_num(by_class).any(axis=0))
    coef = by_class[:, classes, features] * path.sd[None, features]

    lasso: Any = jl.traits(model).innermost
    own = float(np.max(list(dict(lasso.l1).values()) if hasattr(lasso.l1, "keys") else lasso.l1))
    sizes = np.nan_to_num(np.abs(coef))
    marked = sizes[np.argmin(np.abs(np.log(x / own))) if own > 0 else -1]
    order = np.lexsort((-sizes.max(axis=0), -sizes[-1], -marked))

    ax = axes(ax, "l1", "coefficient per standard deviation")
    others: Any = np.stack(np.broadcast_arrays(x[None], coef.T[order[NAMED:]]), axis=-1)
    ax.add_collection(LineCollection(others, color="0.75", linewidth=0.8, zorder=1))
    for line, style in zip(order, lines(NAMED), strict=False):
        name = path.features[features[line]]
        if by_class.shape[1] > 1 and path.classes is not None:
            name = f"{name} ({path.classes[classes[line]]})"
        ax.plot(x, coef[:, line], label=plain(name), **style)
    if own > 0:
        ax.axvline(own, color="0.4", linestyle=":", label=f"l1 = {own:.3g}")
    log_axis(ax, x)
    ax.xaxis.set_inverted(True)
    return legend(ax, beside=True) if len(order) or own > 0 else ax
