"""A lasso's coefficients along its penalty."""

from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullFormatter

import jaxlin as jl
from jaxlin.plot._style import axes, legend, lines, plain

NAMED = 8  # lines, which are the largest at the marked penalty, or else the first to enter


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

    The model's own `l1` is marked, so pass a sweep's `best` to see its choice. With `standardize`,
    the coefficients are still in the units of `X`.

    Args:
        model: A `Logistic` or a `GLM`, which may be within `Encoded`.
        X: The rows.
        y: Their labels or responses.
        l1: The penalties, by default from `jl.l1_grid`. A vector is drawn at its largest entry.
        weights: As in `jl.fit`.
        offset: As in `jl.fit`.
    """
    lasso = model.model if isinstance(model, jl.Encoded) else model
    if not isinstance(lasso, jl.Logistic | jl.GLM):
        raise TypeError(
            f"This plot is for a Logistic or a GLM, which may be within Encoded, not {model!r}."
        )
    rows = {"X": X, "y": y, "weights": weights, "offset": offset}
    values = jl.l1_grid(model, **rows) if l1 is None else np.asarray(l1, float)
    if values.ndim not in (1, 2) or not values.size or not np.all(_size(values) > 0):
        raise ValueError(
            f"l1 must be a list of positive penalties, as from jl.l1_grid, not {l1!r}."
        )
    values, fits = values[np.argsort(-_size(values))], list[jl.Fit]()
    for value in values:
        at: Any = replace(lasso, l1=value)
        at = replace(model, model=at) if isinstance(model, jl.Encoded) else at
        fits.append(
            jl.fit(at, **rows, init=fits[-1].params if fits and fits[-1].converged else None)
        )

    x = _size(values)
    coef = np.array([np.ravel(fit.linear.coef) if fit.converged else _gap(fit) for fit in fits])
    own = float(np.max(list(dict(lasso.l1).values()) if hasattr(lasso.l1, "keys") else lasso.l1))
    entry = np.where((coef != 0).any(axis=0), np.argmax(coef != 0, axis=0), len(x))
    size_there = np.abs(coef[np.argmin(np.abs(np.log(x / own)))]) if own > 0 else 0 * entry
    order = np.lexsort((entry, -np.nan_to_num(size_there)))
    order = order[entry[order] < len(x)]

    ax, names = axes(ax, "l1", "coefficient"), _names(fits[0])
    ax.plot(x, coef[:, order[NAMED:]], color="0.75", linewidth=0.8)
    for column, style in zip(order, lines(NAMED), strict=False):
        ax.plot(x, coef[:, column], label=plain(names[column]), **style)
    if own > 0:
        ax.axvline(own, color="0.4", linestyle=":", label=f"l1 = {own:.3g}")
    ax.set_xscale("log")
    if x.max() < 100 * x.min():  # matplotlib's own labels would collide
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        ax.xaxis.set_major_formatter("{x:g}")
        ax.xaxis.set_minor_formatter(NullFormatter())
    ax.xaxis.set_inverted(True)
    return legend(ax) if len(order) or own > 0 else ax


def _size(values: Float[np.ndarray, "points ..."]) -> Float[np.ndarray, " points"]:
    return values.reshape(len(values), -1).max(axis=1)


def _gap(fit: jl.Fit) -> np.ndarray:
    return np.full(np.size(fit.linear.coef), np.nan)


def _names(fit: jl.Fit) -> list[Any]:
    """Of the coefficients, flattened."""
    *classes, n_features = np.shape(fit.linear.coef)
    given = fit.params.features if isinstance(fit.model, jl.Encoded) else fit.columns
    names = list(given or (f"x{j}" for j in range(n_features)))
    if not classes or fit.classes is None:
        return names
    return [f"{name} ({label})" for label in fit.classes.tolist() for name in names]
