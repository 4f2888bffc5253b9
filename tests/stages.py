"""Seeing which rule finished which fold. A fast rule that fails falls back, and is still right."""

from collections import defaultdict
from contextlib import contextmanager
from unittest import mock

from jaxlin._engine import hold_out
from jaxlin._engine.chunk import run_single


@contextmanager
def watching():
    """Gives a dict that concrete calls fill, from each stage to the folds that it finished.

    A stage is the name of a rule, or "alone" for the folds that a rule had to do one by one.
    """
    finished, outcomes = defaultdict(list), hold_out._outcomes

    def watch(job, fn, rule, chunks):
        stage = "alone" if fn is run_single else type(rule).__name__
        for numbers, outcome in outcomes(job, fn, rule, chunks):
            done = numbers < job.folds.count
            if outcome.pending is not None:
                done &= ~outcome.pending
            finished[stage] += numbers[done].tolist()
            yield numbers, outcome

    with mock.patch.object(hold_out, "_outcomes", watch):
        yield finished


def share(finished, stage):
    """Of all the folds that were finished."""
    return len(finished[stage]) / sum(map(len, finished.values()))
