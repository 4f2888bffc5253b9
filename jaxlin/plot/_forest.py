"""Effects with their intervals, one to a line."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

import jaxlin as jl
from jaxlin.plot._style import Series, axes, legend, log_axis, places_on

MOST_LINES = 60
RATIOS = "odds_ratio", "rate_ratio", "hazard_ratio"
INTERCEPT = "(intercept)"


def forest(
    effects: jl.Summary | Mapping[Any, jl.Contrast],
    *,
    names: Sequence[Any] | None = None,
    label: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Odds, rate or hazard ratios with intervals, on a logarithmic axis; or else coefficients.

    A summary's intercepts are left out. So are a spline's features, which mean nothing singly: draw
    contrasts in their place, as in `{"age 70 to 50": fitted.contrast(older, younger)}`.

    Args:
        effects: A fit's `summary()`, or a dict of contrasts of one pair of rows each.
        names: The coefficients or contrasts to draw, from the top.
        label: The model's name in the legend.
    """
    lines, level, notes = _read(effects)
    if unknown := [name for name in names or () if name not in lines]:
        raise ValueError(f"There is no {unknown[0]!r} to draw, only {list(lines)[:10]}.")
    lines = {name: lines[name] for name in (lines if names is None else names)}
    if not 0 < len(lines) <= MOST_LINES:
        raise ValueError(
            f"A forest plot takes 1 to {MOST_LINES} lines, and this has {len(lines)}. Choose some "
            "with names=. For splines, pass a dict of contrasts."
        )
    kinds = {next((k for k in RATIOS if k in own), "") for own in lines.values()}
    if len(kinds) > 1:
        raise ValueError("These contrasts are on different scales. Draw them on axes of their own.")
    ratio, plain_title = (
        kinds.pop(),
        "coefficient" if isinstance(effects, jl.Summary) else "difference",
    )
    keys = (ratio, f"{ratio}_low", f"{ratio}_high") if ratio else ("estimate", "low", "high")
    estimate, *ends = np.array([[own.get(k, np.nan) for k in keys] for own in lines.values()]).T

    title = ratio.replace("_", " ") or plain_title
    if ax is not None and ax.has_data() and ax.get_xlabel() not in ("", title):
        raise ValueError(f"These axes show the {ax.get_xlabel()}, and this is the {title}.")
    ax = axes(ax, title, "")
    series = Series.next(ax, label)
    if not series.number:
        ax.axvline(1 if ratio else 0, color="0.4", linestyle=":")
    shown = [": ".join(map(str, n)) if isinstance(n, tuple) else n for n in lines]
    places, bars = places_on(ax.yaxis, shown) + series.nudge, np.abs(ends - estimate)
    lacking = np.isnan(ends).any(axis=0)
    text = series.named(None) or "estimate"
    ax.errorbar(estimate, places, xerr=None if lacking.all() else bars, label=text, **series.points)
    if ratio:
        drawn = np.append([estimate, *ends], 1)
        log_axis(ax, drawn[(drawn > 0) & (drawn < np.inf)])
    ax.set_ylim(len(ax.get_yticks()) - 0.5, -0.5)
    notes += [f"Bars are {100 * level:g}% intervals"] * (not lacking.all())
    notes += ["A point without a bar has no interval"] * bool(lacking.any())
    return legend(ax, notes=notes, beside=True)


def _read(effects: Any) -> tuple[dict[Any, dict[str, Any]], float, list[str]]:
    """Each line's entries of `to_dict`, the confidence level, and what is left out."""
    if isinstance(effects, jl.Summary):
        columns, hidden = (
            effects.to_dict(),
            {INTERCEPT, *effects.cutpoints, *map(str, effects.spline_features)},
        )
        columns["estimate"] = columns["coef"]
        lines = {
            name: {key: values[row] for key, values in columns.items()}
            for row, name in enumerate(effects.coef)
            if columns["column"][row] not in hidden
        }
        notes = ["Splines are left out"] * bool(effects.spline_features)
        if any("interaction" in note for note in effects.notes):
            notes.append("In an interaction, an effect is\nthat where the others are 0")
        return lines, effects.level, notes
    contrasts = list(effects.values()) if isinstance(effects, Mapping) else [effects]
    if not isinstance(effects, Mapping) or not all(isinstance(c, jl.Contrast) for c in contrasts):
        raise TypeError("This plot draws a fit's summary(), or a dict of its contrasts by name.")
    if len({c.level for c in contrasts}) != 1 or any(len(c.estimate) > 1 for c in contrasts):
        raise ValueError("The contrasts must be of one pair of rows each, and have one level.")
    lines = {name: {k: v[0] for k, v in c.to_dict().items()} for name, c in effects.items()}
    return lines, contrasts[0].level, []
