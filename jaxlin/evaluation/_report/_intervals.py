r"""Intervals from a jackknife, each on a scale that suits its figure.

With the values $\theta_k$ of a figure in $G$ runs that each lack one part of the rows,

$$\mathrm{se}^2 = \frac{G - 1}{G} \sum_k (\theta_k - \bar\theta)^2.$$
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from jaxtyping import Float
from scipy.special import stdtrit

# It takes the estimate, its standard error and Student's quantile, and gives the two limits.
Scale: TypeAlias = Callable[[float, float, float], tuple[float, float]]


@dataclass(frozen=True)
class Jackknife:
    """`sizes` counts the runs, after the first, for each source of variance. The variances add."""

    sizes: tuple[int, ...]
    level: float

    def spread(self, values: Float[np.ndarray, " runs"]) -> tuple[float, float]:
        """The standard error, and Student's quantile at Satterthwaite's degrees of freedom."""
        freedoms = np.array(self.sizes) - 1
        unit = np.abs(values).max() or 1  # or the squares might leave the floats' range
        sources = np.split(values[1:] / unit, np.cumsum(self.sizes)[:-1])
        variances = freedoms * [each.var() for each in sources]
        total = variances.sum()
        freedom = 1 / np.sum((variances / total) ** 2 / freedoms) if total > 0 else freedoms.max()
        return unit * np.sqrt(total), stdtrit(freedom, (1 + self.level) / 2)


@dataclass(frozen=True)
class Jackknifed:
    """A figure in the run of all rows, and then in each of the others.

    Attributes:
        least_error: A floor on the standard error, where the jackknife may miss a part of it.
        plausible: Further values that the interval must hold.
        within: The least and the most that the figure can be.
        one_row: For a count, what one row adds to it.
    """

    values: Float[np.ndarray, " runs"]
    scale: Scale
    least_error: float = 0.0
    plausible: tuple[float, ...] = ()
    within: tuple[float, float] = (-np.inf, np.inf)
    one_row: float = 0.0

    def interval(self, jackknife: Jackknife) -> tuple[float, float]:
        error, quantile = jackknife.spread(self.values)
        low, high = self.scale(self.values[0], np.maximum(error, self.least_error), quantile)
        ends = np.clip([low, high, *self.plausible], *self.within)
        return ends.min(), ends.max()


def linear(value: float, error: float, quantile: float) -> tuple[float, float]:
    return value - quantile * error, value + quantile * error


def logarithmic(origin: float) -> Scale:
    """In the log of the distance from `origin`, since a mean loss varies more when it is large."""

    def limits(value: float, error: float, quantile: float) -> tuple[float, float]:
        distance = value - origin
        factor = np.exp(quantile * error / abs(distance)) if distance else 1.0
        low, high = np.sort([origin + distance / factor, origin + distance * factor])
        return low, high

    return limits


def wilson(trials: float) -> Scale:
    """For a share, as if of so many independent trials that its standard error is the one found.

    They are never more than `trials`. So a share of 0 or 1, which no run changes, has a width too.
    """

    def limits(share: float, error: float, quantile: float) -> tuple[float, float]:
        spread = share * (1 - share)
        pull = quantile**2 * np.maximum(1 / trials, error**2 / spread if spread > 0 else 0 * error)
        centre, margin = share + pull / 2, np.sqrt(pull * spread + pull**2 / 4)
        low, high = (centre - margin) / (1 + pull), (centre + margin) / (1 + pull)
        return np.clip(low, 0, share), np.clip(high, share, 1)

    return limits
