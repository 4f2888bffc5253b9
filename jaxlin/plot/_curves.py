"""Progress with more steps, or with more rows."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes

import jaxlin as jl
from jaxlin.plot._inputs import expect, metric_of
from jaxlin.plot._style import (
    METRICS,
    NOT_AN_INTERVAL,
    axes,
    legend,
    lines,
    log_axis,
    plain,
    points,
)

HEADROOM = 1e3  # times the first gap, above which a diverging trace leaves the picture


def optimizer_traces(
    comparison: jl.OptimizerComparison | Mapping[Any, jl.OptimizerTrace],
    *,
    by: Literal["steps", "seconds", "learning_rate"] = "steps",
    ax: Axes | None = None,
) -> Axes:
    """Each optimizer's gap to the optimum, on logarithmic axes.

    A line is the median over seeds, at the best rate. Its band goes from the least to the most.

    Args:
        comparison: From `jl.compare_optimizers`; or a dict of traces, such as `comparison[name]`,
            to set minibatches beside full batches.
        by: What runs across. Seconds leave out compiling, and begin at the first step. With
            `"learning_rate"`, the picture shows the last gap at each rate.
    """
    if not isinstance(comparison, Mapping):
        expect(comparison, jl.OptimizerComparison, "jl.compare_optimizers")
        comparison = {name: comparison[name] for name in comparison.names}
    for trace in (traces := list(comparison.values())):
        expect(trace, jl.OptimizerTrace, "jl.compare_optimizers(...)[name]")
    if by not in ("steps", "seconds", "learning_rate"):
        raise ValueError(f'by must be "steps", "seconds" or "learning_rate", not {by!r}.')
    rates = [trace.learning_rates for trace in traces if trace.learning_rates is not None]
    if (by_rate := by == "learning_rate") and not rates:
        raise ValueError('by="learning_rate" needs a comparison that was given learning_rates.')
    ax = axes(ax, by.replace("_", " "), "last " * by_rate + "gap to the optimum")
    curves = [_at_each_rate(trace) if by_rate else _at_best_rate(trace, by) for trace in traces]
    # A gap that rounding has made 0 lies at the foot of the picture.
    floor = min(gaps.min(where=gaps > 0, initial=1.0) for _, gaps in curves) / 2
    ceiling = HEADROOM * max(traces[0].gap[0], floor)
    for (name, trace), (x, gaps), style in zip(
        comparison.items(), curves, lines(len(traces)), strict=True
    ):
        gaps = np.clip(np.where(np.isfinite(gaps), gaps, np.inf), floor, HEADROOM * ceiling)
        marked = None if by_rate else slice(-1, None)
        look: dict[str, Any] = {"marker": "o", "markevery": marked, "markersize": 4}
        if x is None:  # an optimizer without a rate is a level across all of them
            x, look = np.array([min(map(min, rates)), max(map(max, rates))]), {}
        ax.plot(x, np.median(gaps, axis=0), label=_label(name, trace, by_rate), **look, **style)
        if len(gaps) > 1:
            ax.fill_between(x, gaps.min(0), gaps.max(0), color=style["color"], alpha=0.2, lw=0)
    ax.set_yscale("log")
    if by_rate:
        log_axis(ax, np.concatenate(rates))
    elif by == "steps":
        ax.set_xscale("symlog", linthresh=1, linscale=0.3)
        ax.set_xlim(left=0)
    else:
        ax.set_xscale("log")
        ax.tick_params(axis="x", which="minor", labelbottom=False)  # which would collide
    ax.set_ylim(max(ax.get_ylim()[0], floor / 3), min(ax.get_ylim()[1], ceiling))
    seeds = any(len(gaps) > 1 for _, gaps in curves)
    title = "Median and range over seeds" if seeds else None
    return legend(ax, loc="best" if by_rate else "lower left", title=title)


def _at_best_rate(trace: jl.OptimizerTrace, by: str) -> tuple[Any, np.ndarray]:
    """What runs across, and the gaps there for each seed."""
    rates = trace.learning_rates
    gaps = trace.gaps[0 if rates is None else np.argmax(rates == trace.learning_rate)]
    gaps = gaps[:, : len(trace.gap)]
    return (np.arange(len(trace.gap)), gaps) if by == "steps" else (trace.seconds[1:], gaps[:, 1:])


def _at_each_rate(trace: jl.OptimizerTrace) -> tuple[Any, np.ndarray]:
    """The rates, rising, and the last gaps there for each seed."""
    if trace.learning_rates is None:
        return None, trace.gaps[[0, 0], :, -1].T
    order = np.argsort(trace.learning_rates)
    return trace.learning_rates[order], trace.gaps[order, :, -1].T


def _label(name: Any, trace: jl.OptimizerTrace, by_rate: bool) -> str:
    rate = "" if by_rate or trace.learning_rate is None else f", rate {trace.learning_rate:.3g}"
    return plain(name) + rate + " (diverged)" * bool(trace.status == jl.Status.DIVERGED)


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
