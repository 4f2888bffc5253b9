"""A held-out metric along one axis of a grid."""

import numbers
from typing import Any

import numpy as np
from matplotlib.axes import Axes

import jaxlin as jl
from jaxlin.plot._inputs import expect, metric_of
from jaxlin.plot._style import COLOURS, METRICS, axes, legend, plain

WIDE = 50  # the ratio of a grid's ends, from which its axis is logarithmic


def sweep(
    result: jl.Sweep, *, along: str | None = None, metric: str | None = None, ax: Axes | None = None
) -> Axes:
    """A held-out metric, the setting that the sweep chose, and the limit of `Sweep.simplest`.

    Args:
        result: From `jl.sweep`.
        along: One of its `axes`, by default the longest. The others stay at their best values.
        metric: By default the one that it chose by.
    """
    expect(result, jl.Sweep, "jl.sweep")
    along = max(result.axes, key=lambda name: len(result.grid[name])) if along is None else along
    if along not in result.axes:
        raise ValueError(f"along must be one of {result.axes}, not {along!r}.")
    metric, best = metric or result.metric, dict(zip(result.axes, result.best_index, strict=True))
    line = tuple(slice(None) if name == along else place for name, place in best.items())
    values, errors = (metric_of(each, metric)[line] for each in (result, result.standard_error))
    values = np.where(np.isinf(values), np.nan, values)

    ax = axes(ax, along, f"held-out {METRICS[metric]}")
    x = _draw(ax, [_scalar(each) for each in result.grid[along]], values)
    chosen = best[along]
    settings = (f"{name} = {_named(result.grid[name], place)}" for name, place in best.items())
    label = plain(f"best {METRICS[result.metric]}: {', '.join(settings)}")
    ax.plot(x[chosen], values[chosen], "*", color=COLOURS[1], markersize=14, label=label, zorder=3)
    if metric == result.metric:
        limit = values[chosen] + errors[chosen]
        ax.axhline(limit, color="0.4", linestyle=":", label="limit of the one-standard-error rule")
    if (failed := np.isnan(values)).any():
        at_top: Any = {"transform": ax.get_xaxis_transform(), "label": "failed, or infinite"}
        ax.plot(x[failed], np.full(failed.sum(), 0.97), "kx", **at_top)
    return legend(ax)


def _draw(ax: Axes, settings: list[Any], values: np.ndarray) -> np.ndarray:
    """Returns where each setting lies."""
    blue = COLOURS[0]
    if not all(isinstance(s, numbers.Real) and not isinstance(s, bool) for s in settings):
        x = np.arange(len(settings))
        ax.plot(x, values, "o", color=blue)
        ax.set_xticks(x, [plain(_named(settings, place)) for place in x])
        ax.margins(x=0.2)
        return x
    x = np.array(settings)
    order = np.argsort(x)
    ax.plot(x[order], values[order], "o-", color=blue, markersize=3)
    if x.min() >= 0 and x.max() >= WIDE * (least := x.min(where=x > 0, initial=x.max() + 1)):
        ax.set_xscale("log") if x.min() > 0 else ax.set_xscale("symlog", linthresh=least)
    elif x.dtype.kind == "i":
        ax.locator_params(axis="x", integer=True)
    return x


def _scalar(value: Any) -> Any:
    return value.item() if getattr(value, "shape", None) == () else value


def _named(settings: Any, place: Any) -> str:
    value = _scalar(settings[place])
    text = f"{value:.3g}" if isinstance(value, float) else str(value)
    return text if len(text) <= 24 else f"{type(value).__name__} {place}"
