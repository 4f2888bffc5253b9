"""Holding out for every run of every model, under one progress bar."""

from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from jaxlin._data.data import Data
from jaxlin._engine.folds import Folds, partition
from jaxlin._engine.model import Model
from jaxlin._engine.progress import Share, progress_bar
from jaxlin._engine.task import Outcome
from jaxlin._engine.traits import Prediction
from jaxlin._run.mode import repeated
from jaxlin.evaluation._common._pairs import HeldOutPairs, settle_ties, too_flat
from jaxlin.evaluation._common._validation import Validation, stack
from jaxlin.evaluation._report._draws import Draws, apart
from jaxlin.evaluation._report._intervals import Jackknife
from jaxlin.evaluation._report._runs import Pairs, Runs, rounding_of, values_of

ONE_MORE = (
    "That is after report has deleted a part of the rows or groups, so it needs more of them."
)


@dataclass(frozen=True)
class _Job:
    """One call that holds out `folds`. `read` keeps what is needed of its outcome."""

    weights: Float[np.ndarray, " rows"]
    folds: Folds
    read: Callable[[Validation, Outcome], Any]


def validate_all(
    models: Sequence[tuple[Model, Validation]], draws: Draws, level: float, progress: bool | None
) -> list[Runs]:
    """The models have the same rows, though each may have read them in its own way."""
    data = models[0][1].data
    weights = data.weights * (np.arange(-1, draws.parts.max() + 1)[:, None] != draws.parts)
    folds, places = _all_folds(data, draws.splits)
    of_rows = [_Job(own, folds, partial(_read_rows, places)) for own in weights]
    of_pairs = _jobs_of_pairs(data, draws, weights[1:])
    queues = [
        (model, validation, jobs if jobs is of_rows or _ranks(validation) else [])
        for model, validation in models
        for jobs in (of_rows, *of_pairs)
    ]
    found, every = _run_side_by_side(queues, progress), []
    for number, (model, validation) in enumerate(models):
        rows, batches, samples = found[3 * number : 3 * number + 3]
        runs = _gather(data, draws.splits, weights, rows, level)
        runs = replace(runs, nests=model._traits.nests)
        if samples:
            runs = _with_held_out_pairs(runs, model, validation, draws, batches, samples)
        elif _ranks(validation):
            runs = _with_pairs_of_one_fit(runs, draws, validation.data)
        every.append(runs)
    return every


def _ranks(validation: Validation) -> bool:
    return ranks(validation.prediction, validation.data)


def ranks(prediction: Prediction, data: Data) -> bool:
    """Whether a model gives hazards, or the probabilities of two classes."""
    two_classes = prediction is Prediction.PROBABILITIES and data.n_classes == 2
    return two_classes or prediction is Prediction.HAZARD


def _all_folds(data: Data, splits: np.ndarray | None) -> tuple[Folds, Int[np.ndarray, " entries"]]:
    """The folds of all splits, for one call; and each entry's place among their rows."""
    n_rows = len(data.weights)
    if splits is not None:
        each = apart(splits)
        data = replace(data, weights=np.ones(len(each)), groups=each, n_groups=int(each.max()) + 1)
    folds, _ = partition(data)
    return replace(folds, rows=folds.rows % n_rows), np.argsort(folds.rows)


def _jobs_of_pairs(data: Data, draws: Draws, without: np.ndarray) -> tuple[list[_Job], list[_Job]]:
    """All pairs, in batches of the sample's size so that one program serves; and the sample."""
    if draws.pairs is None or draws.sample is None:
        return [], []
    # Rounded up by at most an eighth, so that like data sets share that program too.
    step = 1 << max(len(draws.sample).bit_length() - 4, 0)
    size = -(-len(draws.sample) // step) * step
    sample = Folds.of_members(np.resize(draws.sample, (size, 2)))
    batches = np.resize(draws.pairs, (-(-len(draws.pairs) // size), size, 2))
    return (
        [
            _Job(data.weights, Folds.of_members(batch), partial(_read_pairs, size))
            for batch in batches
        ],
        [_Job(own, sample, partial(_read_pairs, len(draws.sample))) for own in without],
    )


def _run_side_by_side(
    queues: list[tuple[Model, Validation, list[_Job]]], progress: bool | None
) -> list[list[Any]]:
    """All queues advance by equal shares, so the pace so far foretells the time that is left."""
    order = sorted(
        (place / len(jobs), number, place)
        for number, (*_, jobs) in enumerate(queues)
        for place in range(len(jobs))
    )
    total = sum(job.folds.count for *_, jobs in queues for job in jobs)
    found, done = [list[Any]() for _ in queues], 0
    with progress_bar(total, "fold", progress) as bar:
        for _, number, place in order:
            model, whole, jobs = queues[number]
            job = jobs[place]
            validation = replace(whole.on(weights=job.weights), folds=job.folds)
            try:
                with repeated(len(jobs) - place):
                    outcome = validation.outcome(model, Share(bar.update, job.folds.count))
            except ValueError as error:
                if not np.array_equal(job.weights, whole.data.weights):
                    error.add_note(ONE_MORE)
                raise
            found[number].append(job.read(validation, outcome))
            done += job.folds.count
            bar.update(done - bar.n)  # a model need not count its folds
            if not place:  # a queue's first job has compiled its programs
                bar.measure_from_here()
    return found


def _read_rows(
    places: np.ndarray, validation: Validation, outcome: Outcome
) -> tuple[dict[str, np.ndarray], int]:
    data, folds = validation.data, validation.folds
    y = None if data.y is None else data.y[folds.rows]
    values = values_of(
        validation.metrics, validation.prediction, outcome.values, outcome.error_bound, y
    )
    counted = folds.owners[data.weights[folds.rows] > 0]
    by_row = {name: np.asarray(each, float)[places] for name, each in values.items()}
    return by_row, np.bitwise_or.reduce(np.asarray(outcome.status)[counted])


def _read_pairs(count: int, validation: Validation, outcome: Outcome) -> HeldOutPairs:
    """Any after the first `count` are padding."""
    return HeldOutPairs(*(each[:count] for each in astuple(HeldOutPairs.of(outcome))))


def _gather(
    data: Data, splits: np.ndarray | None, weights: np.ndarray, rows: list[Any], level: float
) -> Runs:
    copies = 1 if splits is None else len(splits)
    return Runs(
        y=None if data.y is None else np.concatenate([data.y] * copies),
        groups=data.groups if splits is None else apart(splits),
        weights=np.tile(weights.astype(float), copies),
        values=stack([values for values, _ in rows]),
        status=np.array([flags for _, flags in rows]),
        jackknife=Jackknife((len(weights) - 1,), level),
        n_splits=None if splits is None else copies,
    )


def _with_pairs_of_one_fit(runs: Runs, draws: Draws, data: Data) -> Runs:
    assert draws.pairs is not None
    low, high = np.moveaxis(
        runs.values["risk" if runs.is_censored else "log_odds"][:, draws.pairs], -1, 0
    )
    gaps = np.subtract(high, low, out=np.zeros_like(low), where=high != low)
    widths = rounding_of(np.nan_to_num(low, posinf=0, neginf=0))
    doubts = tuple(too_flat(gaps[0], widths[0], data.X))
    gaps = np.where(np.abs(gaps) <= widths, 0, gaps)
    return replace(runs, some_pairs=Pairs(draws.pairs, gaps), doubts=doubts)


def _with_held_out_pairs(
    runs: Runs,
    model: Model,
    validation: Validation,
    draws: Draws,
    batches: list[HeldOutPairs],
    samples: list[HeldOutPairs],
) -> Runs:
    pairs, sample = draws.pairs, draws.sample
    assert pairs is not None and sample is not None
    fields = (
        np.concatenate(each)[: len(pairs)] for each in zip(*map(astuple, batches), strict=True)
    )
    whole = settle_ties(model, validation, pairs, HeldOutPairs(*fields))
    counted = [slice(None), *(own[sample].all(axis=1) for own in runs.weights[1:])]
    flags = [
        np.bitwise_or.reduce(found.status[own])
        for found, own in zip([whole, *samples], counted, strict=True)
    ]

    def of_runs(rows: np.ndarray, found: list[HeldOutPairs]) -> Pairs:
        gaps = [np.where(each.tied, 0, each.gaps) for each in found]
        wins, at_horizon = np.stack([(each.wins, each.at_horizon) for each in found], axis=1)
        return Pairs(rows, np.array(gaps), wins, at_horizon)

    return replace(
        runs,
        status=runs.status | np.array(flags),
        all_pairs=of_runs(pairs, [whole]),
        some_pairs=of_runs(sample, samples),
        doubts=tuple(too_flat(whole.gaps, whole.widths, validation.data.X)),
    )
