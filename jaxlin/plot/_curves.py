"""Progress with more steps, or with more rows."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes

import jaxlin as jl
from jaxlin.plot._inputs import expect, metric_of
from jaxlin.plot._style import METRICS, NOT_AN_INTERVAL, axes, legend, lines, plain, points

HEADROOM = 1e3  # times the first gap, above which a diverging trace leaves the picture


def optimizer_traces(
    comparison: jl.OptimizerComparison | Mapping[Any, jl.OptimizerTrace],
    *,
    by: Literal["steps", "seconds"] = "steps",
    ax: Axes | None = None,
) -> Axes:
    """Each optimizer's gap to the optimum, on logarithmic axes.

    Args:
        comparison: From `jl.compare_optimizers`; or a dict of traces, such as `comparison[name]`,
            to set minibatches beside full batches.
        by: What runs across. Seconds leave out compiling, and begin at the first step.
    """
    if not isinstance(comparison, Mapping):
        expect(comparison, jl.OptimizerComparison, "jl.compare_optimizers")
        comparison = {name: comparison[name] for name in comparison.names}
    for trace in (traces := list(comparison.values())):
        expect(trace, jl.OptimizerTrace, "jl.compare_optimizers(...)[name]")
    if by not in ("steps", "seconds"):
        raise ValueError(f'by must be "steps" or "seconds", not {by!r}.')
    ax = axes(ax, by, "gap to the optimum")
    gaps = np.concatenate([trace.gap for trace in traces])
    # A gap that rounding has made 0 lies at the foot of the picture.
    floor = gaps.min(where=gaps > 0, initial=1.0) / 2
    ceiling = HEADROOM * max(traces[0].gap[0], floor)
    for name, trace, style in zip(comparison, traces, lines(len(traces)), strict=True):
        gap = np.clip(trace.gap, floor, HEADROOM * ceiling)
        x, gap = (np.arange(len(gap)), gap) if by == "steps" else (trace.seconds[1:], gap[1:])
        label = plain(name) + " (diverged)" * bool(trace.status == jl.Status.DIVERGED)
        ax.plot(x, gap, marker="o", markevery=slice(-1, None), markersize=4, label=label, **style)
    ax.set_yscale("log")
    ax.set_xscale("symlog", linthresh=1, linscale=0.3) if by == "steps" else ax.set_xscale("log")
    if by == "steps":
        ax.set_xlim(left=0)
    ax.set_ylim(max(ax.get_ylim()[0], floor / 3), min(ax.get_ylim()[1], ceiling))
    return legend(ax, loc="lower left")


def learning_curves(
    curves: jl.LearningCurve | Mapping[Any, jl.LearningCurve],
    *,
    metric: str = "error",
    ax: Axes | None = None,
) -> Axes:
    """The mean over draws, with a band of one standard error of that mean.

    The band shows only whether there were enough draws, which all come from the same rows. For an
    interval, use `jl.report`. A size at which any draw failed has no mean, and the legend says
    so.

    Args:
        curves: From `jl.learning_curve`: one, or a dict of them by name.
        metric: For a `GLM` of a numeric `y`, `"error"` means `"deviance"`. A density model needs
            `"log_loss"`.
    """
    named = curves if isinstance(curves, Mapping) else {"mean": curves}
    for curve in named.values():
        expect(curve, jl.LearningCurve, "jl.learning_curve")
    if metric == "error" and any(map(_has_deviance, named.values())):
        metric = "deviance"
    drawn = [metric_of(curve, metric) for curve in named.values()]
    ax = axes(ax, "training rows", f"{METRICS.get(metric)} on the other rows")
    styles = zip(lines(len(named)), points(len(named)), strict=True)
    for (name, curve), values, (line, point) in zip(named.items(), drawn, styles, strict=True):
        order = np.argsort(curve.sizes)
        sizes, values = curve.sizes[order], np.where(np.isinf(values), np.nan, values)[order]
        mean, error = values.mean(axis=1), values.std(axis=1) / max(values.shape[1] - 1, 1) ** 0.5
        lost = np.isnan(mean).sum()
        label = plain(name) + f" (failed at {lost} of {len(sizes)} sizes)" * bool(lost)
        ax.plot(sizes, mean, markersize=4, label=label, **line | point)
        ax.fill_between(sizes, mean - error, mean + error, color=line["color"], alpha=0.2, lw=0)
    return legend(
        ax, title=f"Bands: ± standard error over draws from these rows\n{NOT_AN_INTERVAL}"
    )


def _has_deviance(curve: jl.LearningCurve) -> bool:
    try:
        return curve.deviance is not None
    except TypeError:
        return False
