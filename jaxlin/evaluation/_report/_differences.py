"""Paired differences between the figures of two models, which have had the same runs."""

from dataclasses import replace

from jaxlin.evaluation._report._figures import Figures
from jaxlin.evaluation._report._intervals import Jackknifed, linear
from jaxlin.evaluation._report._runs import Runs


def subtract(
    own: Figures, first: Figures, runs: Runs, runs_of_first: Runs, withheld: dict[str, str]
) -> tuple[Figures, Runs]:
    """The figures that both have, and runs with the flags of both.

    Args:
        withheld: The metrics that must not rank these two models, and why.
    """

    def difference(name: str) -> Jackknifed | str:
        ours, theirs = own[name], first[name]
        if name in withheld:
            return withheld[name]
        if isinstance(ours, str) or isinstance(theirs, str):
            return ours if isinstance(ours, str) else theirs
        return Jackknifed(ours.values - theirs.values, linear)

    figures = {name: difference(name) for name in own if name in first}
    return figures, replace(runs, status=runs.status | runs_of_first.status)
