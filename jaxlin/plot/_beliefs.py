"""A parameter's distribution before and after the data."""

from typing import Any

import numpy as np
import scipy.stats
from matplotlib.axes import Axes

import jaxlin as jl
from jaxlin.plot._style import COLOURS, axes, legend


def prior_posterior(
    prior: jl.Gamma | jl.Normal,
    posterior: jl.Gamma | jl.Normal,
    *,
    feature: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Two densities of a rate or a mean, with the posterior's central 95% shaded.

    Args:
        prior: An improper `Gamma` has no density, and is only named in the legend.
        posterior: Of the same kind.
        feature: Which one to draw, if they are of several.
    """
    if not isinstance(prior, jl.Gamma | jl.Normal) or type(prior) is not type(posterior):
        raise TypeError("prior and posterior must be two jl.Gamma or two jl.Normal.")
    before, after = _marginal(prior, feature), _marginal(posterior, feature)
    if after is None:
        raise ValueError("The posterior is improper: its rate is 0.")
    low, high = after.ppf([1e-4, 1 - 1e-4])
    near = np.linspace(low, high, 400)
    if before is not None:
        # A vague prior must not squeeze the posterior into a spike.
        middle, reach = before.median(), 3 * (high - low)
        narrow = before.std() < high - low
        limits = (-np.inf, np.inf) if narrow else (min(low - reach, middle), high + reach)
        ends = np.clip(before.ppf([5e-3, 1 - 5e-3]), *limits)
        low, high = min(low, ends[0]), max(high, ends[1])
    x = np.union1d(near, np.linspace(low, high, 600))

    name = "rate" if isinstance(prior, jl.Gamma) else "mean"
    ax = axes(ax, name + f" of feature {feature}" * (feature is not None), "density")
    density = np.full_like(x, np.nan) if before is None else before.pdf(x)
    label = "prior" + " (improper)" * (before is None)
    ax.plot(x, density, color=COLOURS[1], linestyle="--", label=label)
    ax.plot(x, after.pdf(x), color=COLOURS[0], label="posterior")
    inner = np.linspace(after.ppf(0.025), after.ppf(0.975), 200)
    label = f"95%: {inner[0]:.4g} to {inner[-1]:.4g}"
    ax.fill_between(inner, after.pdf(inner), color=COLOURS[0], alpha=0.2, lw=0, label=label)
    # A Gamma of shape below 1 is infinite at 0.
    peaks = [each.pdf(each.ppf([0.25, 0.5])).max() for each in (before, after) if each is not None]
    ax.set_ylim(0, min(ax.get_ylim()[1], 2 * max(peaks)))
    return legend(ax)


def _marginal(belief: jl.Gamma | jl.Normal, feature: int | None) -> Any:
    """As a SciPy distribution; `None` if it is improper."""
    if isinstance(belief, jl.Gamma):
        shape, rate = _pick(belief.shape, belief.rate, feature)
        return scipy.stats.gamma(shape, scale=1 / rate) if rate > 0 else None
    cov = np.asarray(belief.cov)
    mean, variance = _pick(belief.mean, np.diag(cov) if cov.ndim == 2 else cov, feature)
    return scipy.stats.norm(mean, variance**0.5)


def _pick(first: Any, second: Any, feature: int | None) -> np.ndarray:
    pairs = np.array(np.broadcast_arrays(first, second), float).reshape(2, -1).T
    if len(pairs) > 1 and feature not in range(len(pairs)):
        raise ValueError(f"There are {len(pairs)} features. Pass feature=0 to {len(pairs) - 1}.")
    return pairs[feature if len(pairs) > 1 else 0]
