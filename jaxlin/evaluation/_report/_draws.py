"""What is random in a report. All its models share it, so that their differences are paired."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Int

from jaxlin._data.data import Data
from jaxlin._data.inputs import Table
from jaxlin.evaluation._common._arguments import generator_or_fixed
from jaxlin.evaluation._common._pairs import MAX_PAIRS, draw_comparable, draw_pairs
from jaxlin.evaluation._fitting._kfold import stratify, stratify_censored

# With folds, each run is several validations. And larger parts magnify less the noise that comes
# from a choice of settings, which jumps.
MOST_PARTS, PARTS_WITH_FOLDS = 20, 10
LEAST_ROWS, LEAST_GROUPS = 10, 3
LEAST_OF_A_CLASS = 3  # rows or groups: one to delete, one to hold out, and one to fit
TRIES = 1000
# The luck of a split shrinks with the rows, so many rows get fewer splits.
MOST_SPLITS, ROWS_IN_ALL_SPLITS = 5, 10_000
# The runs without a part hold out only a sample of the pairs: this many for each row of the rarer
# class, whose size sets the AUC's variance. The sample's own noise can only widen an interval.
PAIRS_FOR_A_ROW = 50
MOST_BATCHES = 20  # of the sample's size, in which the first run holds out all pairs


@dataclass(frozen=True)
class Draws:
    """The parts that the jackknife deletes in turn, and what is held out.

    Attributes:
        splits: With `folds`, each row's fold in each random split.
        pairs: For two classes, those that the AUC and the slope compare. With `splits` they are of
            entries, as in `Runs`.
        sample: If the pairs must be held out themselves, those that the jackknife holds out.
    """

    parts: Int[np.ndarray, " rows"]
    splits: Int[np.ndarray, "splits rows"] | None = None
    pairs: Int[np.ndarray, "pairs 2"] | None = None
    sample: Int[np.ndarray, "sampled 2"] | None = None

    @classmethod
    def of(
        cls,
        rng: np.random.Generator,
        key: Any,
        table: Table,
        folds: int | None,
        *,
        ranks: bool,
        censored: bool,
    ) -> "Draws":
        """`ranks` says whether a model gives the probabilities of two classes, or hazards."""
        data, rng_of_pairs = table.data, generator_or_fixed(key)
        most, splits = MOST_PARTS if folds is None else PARTS_WITH_FOLDS, None
        parts = draw_parts(rng, table, most, censored=censored)
        if folds is not None:
            splits = _draw_splits(generator_or_fixed(key, 2), data, folds, censored=censored)
        if not ranks:
            return cls(parts, splits)
        y, kept, groups = data.y, data.weights > 0, data.groups
        if splits is not None:
            y, kept, groups = (
                np.concatenate([y] * len(splits)),
                np.tile(kept, len(splits)),
                apart(splits),
            )
        draw = draw_comparable if censored else draw_pairs
        pairs, _ = draw(rng_of_pairs, MAX_PAIRS, y, kept, groups)
        if groups is not None:
            return cls(parts, splits, pairs)
        rarer = int(np.count_nonzero(y[kept, 1]) if censored else np.bincount(y[kept]).min())
        if not len(pairs):
            raise ValueError("No row of y outlasts an event, so there is nothing to rank.")
        limit = max(PAIRS_FOR_A_ROW * rarer, len(pairs) // MOST_BATCHES)
        return cls(parts, None, pairs, draw(rng_of_pairs, min(limit, MAX_PAIRS), y, kept)[0])


def apart(splits: Int[np.ndarray, "splits rows"]) -> Int[np.ndarray, " entries"]:
    """Each entry's fold, numbered through all splits."""
    return (splits + (splits.max() + 1) * np.arange(len(splits))[:, None]).ravel()


def _draw_splits(
    rng: np.random.Generator, data: Data, k: int, *, censored: bool
) -> Int[np.ndarray, "splits rows"]:
    """Stratified as by `kfold`. Rows of weight 0 come last, so that they change no other's fold."""
    kept = data.weights > 0
    count, is_vector = int(kept.sum()), data.y is not None and data.y.ndim == 1
    strata = data.y[kept] if is_vector else np.zeros(count)
    splits = np.empty((np.clip(ROWS_IN_ALL_SPLITS // count, 1, MOST_SPLITS), len(kept)), np.int32)
    splits[:, ~kept] = np.arange(count, len(kept)) % k
    for split in splits:
        if censored:
            split[kept] = stratify_censored(rng.permutation(count), data.y[kept], k)
        else:
            split[kept] = stratify(
                rng.permutation(count), strata, k, by_rank=data.n_classes is None
            )
    return splits


def deal(rng: np.random.Generator, count: int, most: int = MOST_PARTS) -> Int[np.ndarray, " count"]:
    return rng.permutation(count) % most


def draw_parts(
    rng: np.random.Generator, table: Table, most: int, *, censored: bool
) -> Int[np.ndarray, " rows"]:
    """Each row's part. A group lies within one.

    The parts are not stratified, since the classes' sizes also vary between data sets.
    """
    data, kept = table.data, table.kept
    units = units_of(data, "jl.loo gives the figures without intervals.")
    count, unit = units.max() + 1, "rows" if data.groups is None else "groups"
    classes = [] if table.labels is None else _units_of_classes(table, units, unit)
    if censored:
        classes = [np.unique(units[data.y[kept, 1] > 0])]
        if len(classes[0]) < LEAST_OF_A_CLASS:
            raise ValueError(
                f"An interval needs events in at least {LEAST_OF_A_CLASS} {unit} of positive "
                f"weight, and they are in {len(classes[0])}."
            )
    for _ in range(TRIES):
        dealt = deal(rng, count, most)
        if all(len(own) - np.bincount(dealt[own]).max() >= 2 for own in classes):
            parts = np.zeros(len(kept), int)
            parts[kept] = dealt[units]
            return parts
    raise ValueError(f"Too many classes have too few {unit} for an interval. Merge the rarest.")


def units_of(data: Data, remedy: str) -> Int[np.ndarray, " kept"]:
    """For each row of positive weight, the number of its group, or else its own."""
    kept, unit = data.weights > 0, "rows" if data.groups is None else "groups"
    names = np.arange(len(kept)) if data.groups is None else data.groups
    units = np.unique(names[kept], return_inverse=True)[1]
    count, least = units.max() + 1, LEAST_ROWS if data.groups is None else LEAST_GROUPS
    if count < least:
        raise ValueError(
            f"An interval needs at least {least} {unit} of positive weight, and there are {count}. "
            + remedy
        )
    return units


def _units_of_classes(table: Table, units: np.ndarray, unit: str) -> list[np.ndarray]:
    assert table.labels is not None
    y = table.data.y[table.data.weights > 0]
    classes = [np.unique(units[y == code]) for code in range(len(table.labels.values))]
    for label, own in zip(table.labels.values, classes, strict=True):
        if len(own) < LEAST_OF_A_CLASS:
            remedy = "Merge it with another" if len(own) else "Leave it out of y and of n_classes"
            raise ValueError(
                f"An interval needs each class in at least {LEAST_OF_A_CLASS} {unit} of positive "
                f"weight, and class {label!r} is in {len(own)}. {remedy}, or use "
                "jl.loo for the figures without intervals."
            )
    return classes
