"""Seeing which stage finished which fold. A stage that fails leaves its folds to the next."""

from collections import defaultdict
from contextlib import contextmanager
from unittest import mock

from jaxlin._engine import hold_out


@contextmanager
def watching():
    """Gives a dict that concrete calls fill, from each stage's name to the folds it finished."""
    finished, outcomes = defaultdict(list), hold_out._outcomes

    def watch(run, stage, folds, width, chunks):
        for numbers, outcome in outcomes(run, stage, folds, width, chunks):
            done = numbers < folds.count
            if outcome.pending is not None:
                done &= ~outcome.pending
            finished[type(stage).__name__] += numbers[done].tolist()
            yield numbers, outcome

    with mock.patch.object(hold_out, "_outcomes", watch):
        yield finished


def share(finished, stage):
    """Of all the folds that were finished."""
    return len(finished[stage]) / sum(map(len, finished.values()))
