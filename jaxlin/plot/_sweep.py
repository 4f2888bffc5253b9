"""A held-out metric along one axis of a grid."""

import numbers
from typing import Any

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes

import jaxlin as jl
from jaxlin.plot._inputs import expect, metric_of
from jaxlin.plot._style import COLOURS, METRICS, axes, legend, lines, log_axis, plain

WIDE = 50  # the ratio of a grid's ends, from which its axis is logarithmic
TICKS = 12  # at most, for settings that are no numbers
LINES = 8  # at most, for fields that move together


def sweep(
    result: jl.Sweep, *, along: Any = None, metric: str | None = None, ax: Axes | None = None
) -> Axes:
    """A held-out metric, the setting that the sweep chose, and the limit of `Sweep.simplest`.

    Two fields that move together are drawn along the first, with a line for each of their ratios.
    Multiples of a vector are drawn at their largest entries.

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

    ax, chosen = axes(ax, along, f"held-out {METRICS[metric]}"), best[along]
    x = _draw(ax, _by_field(result, along), values)
    settings = (
        f"{name} = {_named(each, place)}"
        for axis, place in best.items()
        for name, each in _by_field(result, axis).items()
    )
    label = plain(f"best {METRICS[result.metric]}: {', '.join(settings)}")
    ax.plot(x[chosen], values[chosen], "*", color=COLOURS[1], markersize=14, label=label, zorder=3)
    if metric == result.metric:
        limit = values[chosen] + errors[chosen]
        ax.axhline(limit, color="0.4", linestyle=":", label="limit of the one-standard-error rule")
    if (failed := np.isnan(values)).any():
        at_top: Any = {"transform": ax.get_xaxis_transform(), "label": "failed, or infinite"}
        ax.plot(x[failed], np.full(failed.sum(), 0.97), "kx", **at_top)
    return legend(ax)


def _by_field(result: jl.Sweep, axis: Any) -> dict[str, list[Any]]:
    """The values of each field of an axis. A vector's multiple becomes its largest entry."""
    settings, fields = result.grid[axis], {}
    parts = zip(*settings, strict=True) if isinstance(axis, tuple) else [settings]
    for name, values in zip(axis if isinstance(axis, tuple) else [axis], parts, strict=True):
        vectors = all(np.shape(each) == np.shape(values[0]) and _is_vector(each) for each in values)
        if vectors and np.linalg.matrix_rank(np.array(values)) == 1:
            fields[f"largest {name}"] = np.max(values, axis=1).tolist()
        else:
            fields[name] = [
                each.item() if getattr(each, "shape", None) == () else each for each in values
            ]
    return fields


def _draw(ax: Axes, fields: dict[str, list[Any]], values: np.ndarray) -> np.ndarray:
    """Returns where each setting lies."""
    numeric = {name: np.array(each) for name, each in fields.items() if all(map(_is_number, each))}
    if len(numeric) < len(fields):
        x, step = np.arange(len(values)), -(-len(values) // TICKS)
        ax.plot(x, values, "o", color=COLOURS[0])
        labels = [
            plain("\n".join(_named(each, at) for each in fields.values())) for at in x[::step]
        ]
        tilted: Any = {"rotation": 30, "ha": "right"} if sum(map(len, labels)) > 60 else {}
        ax.set_xticks(x[::step], labels, **tilted)
        ax.set_xlabel(plain(", ".join(fields)))
        ax.margins(x=0.2 if len(x) <= TICKS else 0.05)
        return x
    name = next((name for name, each in numeric.items() if np.ptp(each)), next(iter(numeric)))
    x = numeric.pop(name)
    ax.set_xlabel(plain(name))
    series = _series(name, x, numeric)
    for (label, members), style in zip(series.items(), lines(len(series)), strict=True):
        order = np.flatnonzero(members)[np.argsort(x[members])]
        joined = len(np.unique(x[order])) == len(order)
        style = style if joined else style | {"linestyle": ""}
        ax.plot(x[order], values[order], marker="o", markersize=3, label=label, **style)
    if x.min() >= 0 and _suits_logarithms(x):
        log_axis(ax, x)
    elif x.dtype.kind == "i":
        ax.locator_params(axis="x", integer=True)
    return x


def _series(
    name: str, x: Float[np.ndarray, " settings"], others: dict[str, np.ndarray]
) -> dict[str | None, np.ndarray]:
    """The settings of each line, by its label: those with equal ratios, or with equal values."""
    if len(others) == 1 and x.all():
        ((other, values),) = others.items()
        options = (
            [f"{other} = {each:.3g} x {name}" for each in values / x],
            [f"{other} = {each:.3g}" for each in values],
        )
        labels = min(options, key=lambda labels: len(set(labels)))
        if len(set(labels)) <= min(LINES, max(len(x) // 2, 1)):
            return {plain(each): np.equal(labels, each) for each in dict.fromkeys(labels)}
    return {None: np.ones(len(x), bool)}


def _suits_logarithms(x: np.ndarray) -> bool:
    """Whether the values lie far apart, or rise by a steady factor."""
    logs = np.log(np.unique(x[x > 0]))
    steady = len(logs) > 4 and x.dtype.kind == "f" and np.ptp(np.diff(logs)) < 0.01 * np.ptp(logs)
    return len(logs) > 1 and (steady or np.ptp(logs) >= np.log(WIDE) - 1e-9)


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def _is_vector(value: Any) -> bool:
    return getattr(value, "ndim", 0) == 1


def _named(settings: list[Any], place: Any) -> str:
    value = settings[place]
    text = f"{value:.3g}" if isinstance(value, float) else str(value)
    return text if len(text) <= 24 else f"{type(value).__name__} {place}"
