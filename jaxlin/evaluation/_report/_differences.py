r"""Paired differences between the figures of two models, which have had the same runs.

A difference $D$ is skewed. If a marker looks weak in this sample, then the two models are close,
and both $D$ and its standard error $s$ are too small. So let $s^2$ change with $D$ at the rate
$\kappa$. An interval that is symmetric in $s$ then has the limits $D \pm t s + \kappa t^2 / 4$.
Only the limit that this moves outwards is moved, since $\kappa$ is uncertain where $s$ is small.

The runs give that rate. Take $s^2$ to be in proportion to $\Lambda$, the mean squared difference
of the rows' losses. Then $\kappa / s^2$ is the slope of $\log \Lambda$ on $D$.
"""

from dataclasses import replace

import numpy as np

from jaxlin.evaluation._report._figures import Figures
from jaxlin.evaluation._report._intervals import Jackknifed, Scale
from jaxlin.evaluation._report._runs import Runs, mean_by_run

DISTANCES = "log_loss", "squared_error", "error"  # the first that both models have gives Λ
# The share of κ for an AUC of held-out pairs. Its jackknife is not smoothed, and so is too wide
# already where the models are close.
OF_PAIRS = 1 / 3


def subtract(
    own: Figures, first: Figures, runs: Runs, runs_of_first: Runs, withheld: dict[str, str]
) -> tuple[Figures, Runs]:
    """The figures that both have, and runs with the flags of both.

    Args:
        withheld: The metrics that must not rank these two models, and why.
    """
    shared = [n for n in DISTANCES if n in runs.values and n in runs_of_first.values]
    loss = next(name for name in shared if name not in withheld)
    distances = mean_by_run((runs.values[loss] - runs_of_first.values[loss]) ** 2, runs.weights)
    growth = np.nan_to_num(distances[1:] / distances[0], posinf=0)

    def difference(name: str) -> Jackknifed | str:
        ours, theirs = own[name], first[name]
        if name in withheld:
            return withheld[name]
        if isinstance(ours, str) or isinstance(theirs, str):
            return ours if isinstance(ours, str) else theirs
        values = ours.values - theirs.values
        changes = values[1:] - values[1:].mean()
        slope = np.nan_to_num(changes @ growth / (changes @ changes), posinf=0, neginf=0)
        # Two models that count the same rows here may differ in one of the next data set.
        scale = _skewed(
            slope * (OF_PAIRS if name in ("auc", "concordance") and runs.all_pairs else 1)
        )
        return Jackknifed(values, scale, least_error=ours.one_row / 2)

    figures = {name: difference(name) for name in own if name in first}
    return figures, replace(runs, status=runs.status | runs_of_first.status)


def _skewed(slope: float) -> Scale:
    """Where the squared standard error changes by the share `slope` for each unit of the figure."""

    def limits(value: float, error: float, quantile: float) -> tuple[float, float]:
        margin = quantile * error
        shift = np.clip(slope * margin**2 / 4, -margin, margin)
        return value - margin + min(shift, 0), value + margin + max(shift, 0)

    return limits
