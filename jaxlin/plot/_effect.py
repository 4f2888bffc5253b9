"""What a fit predicts along one column."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes

import jaxlin as jl
from jaxlin.plot._inputs import columns_of, expect
from jaxlin.plot._style import Series, axes, legend, places_on

POINTS, FEW = 100, 5  # along a curve; and the most distinct numbers that are drawn as points
TAIL = 0.01  # of the rows at each end, where a curve would rest on one or two
NO_BAND = "No band: the fit's summary has no intervals"


def effect(
    fitted: jl.Fit,
    X: Any,
    column: Any,
    *,
    at: Mapping[Any, Any] | None = None,
    offset: Any = None,
    level: float = 0.95,
    label: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """The predicted mean or probability along one column, with the others at typical values.

    Those are the median of numbers, and otherwise the most frequent value. A curve runs from the
    column's 1% to its 99% quantile, and levels get a point each. The band is that of
    `Fit.interval`, and is left out where that is refused. For `Cox`, the curve is the hazard ratio
    against the column's typical value, and the band is that of `Fit.contrast`.

    Args:
        fitted: From `jl.fit`.
        X: The rows that give the ranges and the typical values, such as the training rows.
        column: Its name, or its position if the columns have no names.
        at: Values for other columns, as in `{"stage": "III"}`.
        offset: One number, if the fit has an offset. 0 gives the rate per unit of exposure.
        level: The band's confidence level.
        label: The name in the legend. By default it is made from `at`.
    """
    expect(fitted, jl.Fit, "jl.fit")
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")
    if np.ndim(offset):
        raise ValueError("offset must be one number for the whole curve, such as 0.")
    if not fitted.converged:
        raise ValueError("This fit is flagged, so there is nothing to draw. See its `status`.")
    columns, at = columns_of(X, fitted.columns), dict(at or {})
    by_name = dict(zip(fitted.columns or range(len(columns)), columns, strict=True))
    if unknown := [name for name in (column, *at) if name not in by_name]:
        raise ValueError(f"The fit has no column {unknown[0]!r}, only {list(by_name)[:10]}.")
    if column in at:
        raise ValueError(f"at sets {column!r}, which is the column to draw along. Leave it out.")
    values, is_curve = _along(by_name[column], column)
    typical = {name: _typical(each) for name, each in by_name.items()} | at
    rows: Any = [typical | {column: value} for value in values]
    rows = rows if fitted.columns else [list(row.values()) for row in rows]
    given = {} if offset is None else {"offset": np.full(len(rows), offset)}
    if jl.traits(fitted.model).predicts_survival:
        reference = typical if fitted.columns else list(typical.values())
        (means, ends), names = _hazard_ratios(fitted, rows, reference, level), [""]
        shown = f"{typical[column]:g}" if isinstance(typical[column], float) else typical[column]
        title = f"hazard ratio against {shown}"
    else:
        means, ends, names = _predict(fitted, rows, level, given)
        what = "mean" if fitted.classes is None else "probability"
        title = f"predicted {what}" + f" of {names[0]}" * (len(names) == 1 and what != "mean")
    ax = axes(ax, column if fitted.columns else f"x{column}", title)
    label = label if label is not None else ", ".join(f"{k} = {v}" for k, v in at.items()) or None
    x = np.array(values) if is_curve else places_on(ax.xaxis, values)
    for place, name in enumerate(names):
        series, mean = Series.next(ax, label, same_model=place > 0), means[:, place]
        text = series.named(name if len(names) > 1 else None) or "at typical values"
        if is_curve:
            ax.plot(x, mean, label=text, **series.line)
            if ends is not None:
                ax.fill_between(x, *ends[:, :, place], color=series.colour, alpha=0.18, lw=0)
        else:
            bars = None if ends is None else np.abs(ends[:, :, place] - mean)
            ax.errorbar(x + series.nudge, mean, bars, label=text, **series.points)
            ax.set_xlim(-0.5, len(ax.get_xticks()) - 0.5)
    note = NO_BAND if ends is None else f"With {100 * level:g}% intervals"
    return legend(ax, notes=[note])


def _known(column: np.ndarray) -> list[Any]:
    return [value for value in column.tolist() if value is not None and value == value]


def _typical(column: np.ndarray) -> Any:
    """A value that occurs, since halfway between two codes is no patient."""
    if not (known := _known(column)):
        return None
    if column.dtype == object:
        return Counter(known).most_common(1)[0][0]
    return np.quantile(known, 0.5, method="lower").item()


def _along(column: np.ndarray, name: Any) -> tuple[list[Any], bool]:
    """The values to predict at, and whether they make a curve."""
    distinct = sorted(set(known := _known(column)))
    if not distinct:
        raise ValueError(f"Column {name!r} of X has no values.")
    if column.dtype == object or len(distinct) <= FEW:
        return distinct, False
    low, high = np.quantile(known, [TAIL, 1 - TAIL])
    low, high = (low, high) if low < high else (distinct[0], distinct[-1])
    values = np.linspace(low, high, POINTS)
    whole = all(value.is_integer() for value in distinct)  # a model of counts takes no others
    return (np.unique(values.round()) if whole else values).tolist(), True


def _hazard_ratios(
    fitted: jl.Fit, rows: Any, reference: Any, level: float
) -> tuple[np.ndarray, np.ndarray | None]:
    """The estimates as one column, and their two limits. Equal offsets cancel."""
    eta = np.asarray(fitted.predict([*rows, reference], offset=np.zeros(len(rows) + 1)))
    ratios = np.exp(eta[:-1] - eta[-1])[:, None]
    try:
        found = fitted.contrast(rows, [reference], level=level)
    except ValueError:  # the rows have passed, so the fit has no intervals
        return ratios, None
    return ratios, np.exp([found.low, found.high])[..., None]


def _predict(
    fitted: jl.Fit, rows: Any, level: float, given: dict[str, Any]
) -> tuple[np.ndarray, np.ndarray | None, list[str]]:
    """The estimates with a column for each curve, their two limits, and the curves' names."""
    if fitted.classes is None:
        means, names = np.asarray(fitted.predict(rows, **given)).reshape(len(rows), -1), [""]
        names = names if means.shape[1] == 1 else [f"response {j}" for j in range(means.shape[1])]
    else:
        drawn = slice(1 if len(fitted.classes) == 2 else 0, None)
        means = np.asarray(fitted.proba(rows, **given))[:, drawn]
        names = [f"y = {each!r}" for each in fitted.classes.tolist()[drawn]]
    try:
        found = fitted.interval(rows, level=level, **given)
    except (TypeError, ValueError):  # the rows have passed, so the fit has no intervals
        return means, None, names
    return means, np.stack([found.low, found.high]).reshape(2, *means.shape), names
