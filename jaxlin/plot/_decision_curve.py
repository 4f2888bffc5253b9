"""Whether acting on held-out probabilities beats treating everyone, or no one."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

import jaxlin as jl
from jaxlin.plot._risks import Risks
from jaxlin.plot._style import Series, axes, legend, reference

DEPTH = 0.25  # how far the picture reaches below 0, as a share of the largest possible benefit


def decision_curve(
    held_out: jl.HeldOut | jl.Fit,
    y: Any,
    *,
    X: Any = None,
    offset: Any = None,
    weights: Any = None,
    thresholds: Any = None,
    label: Any = None,
    ax: Axes | None = None,
) -> Axes:
    r"""The net benefit at each threshold, beside that of treating all rows and of treating none.

    $$\text{net benefit} = \frac{TP}{n} - \frac{FP}{n} \cdot \frac{t}{1 - t}$$

    A row is positive if its predicted probability of the second class is at least the threshold
    $t$. $TP$ and $FP$ are the weights of the true and the false positives, and $n$ is that of all
    rows. Rows whose fit failed are left out of all three curves, and counted. For an interval at
    one threshold, use `jl.report`.

    Args:
        held_out: From `jl.loo`, for two classes. Or a `Fit`, with new rows `X`.
        y: The labels of those rows.
        X: For a `Fit`, the new rows.
        offset: Their offset, if the fit has one.
        weights: The rows' weights, as `jl.loo` was given them.
        thresholds: Probabilities between 0 and 1. By default 0.01, 0.02 and so on to 0.99.
        label: The model's name in the legend.
    """
    thresholds = _read_thresholds(thresholds)
    risks = Risks.read(held_out, y, X, offset, weights).of_two_classes("A decision curve", held_out)
    log_risk, event, shares = _log_risk(risks), risks.codes == 1, risks.weights
    shares, odds = shares / shares.sum(), thresholds / (1 - thresholds)
    true, false = shares * event, shares * ~event
    positives = (log_risk >= np.log(t) for t in thresholds)
    tp, fp = np.transpose([(true @ positive, false @ positive) for positive in positives])

    ax = axes(ax, "threshold probability", "net benefit")
    marker = "o" if len(thresholds) == 1 else None
    series = Series.next(ax, label)
    ax.plot(
        thresholds,
        tp - fp * odds,
        marker=marker,
        label=series.named("treat by the model"),
        **series.line,
    )
    everyone = true.sum() - false.sum() * odds
    reference(ax, thresholds, everyone, "treat all", marker=marker, linewidth=1, linestyle="-")
    reference(ax, thresholds, 0 * odds, "treat none", marker=marker)
    # Treating all falls without limit, and would flatten the part that decides anything.
    largest = max(true.sum(), ax.get_ylim()[1] / 1.05 if series.number else 0) or 1.0
    ax.set_ylim(-DEPTH * largest, 1.05 * largest)
    return legend(ax, notes=[risks.left_out])


def _read_thresholds(thresholds: Any) -> np.ndarray:
    if thresholds is None:
        return np.arange(1, 100) / 100
    values = np.asarray(thresholds)
    numbers = values.dtype.kind in "iuf" and values.ndim <= 1 and values.size > 0
    if not numbers or not np.all((values > 0) & (values < 1)):
        raise ValueError(
            "thresholds must be probabilities above 0 and below 1, such as [0.05, 0.1, 0.2], not "
            f"{thresholds!r}."
        )
    return np.unique(values.astype(float))


def _log_risk(risks: Risks) -> np.ndarray:
    """The second class's log probability, raised by its possible error.

    As in `jl.report`, a solver's last digits must not decide a row that lies on a threshold.
    """
    log_proba, bound = risks.log_proba, risks.bound
    tol = 1e-6 if log_proba.dtype == np.float64 else 1e-3  # the solver's default
    rounding = np.finfo(log_proba.dtype).eps ** 0.75
    return log_proba[:, 1] + np.where(bound <= tol, 2 * bound, 0) + rounding
