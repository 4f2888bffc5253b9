"""Stratified folds."""

import numbers
from typing import Any

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxlin._data.entry import follows_flag
from jaxlin._data.labels import are_amounts, encode, encode_classes
from jaxlin._data.numbers import as_vector
from jaxlin._data.survival import is_censored, read_censored
from jaxlin._data.text import brief
from jaxlin._run.program import Program
from jaxlin.evaluation._common._arguments import check_concrete

_shuffled = Program(jax.random.permutation)


@follows_flag
def kfold(key: PRNGKeyArray, y: Any, k: int) -> np.ndarray:
    """A random fold number from 0 to `k - 1` for each row, to pass to `loo` as `groups`.

    The folds' sizes differ by at most one, and so do their counts of each class. A continuous `y`
    is stratified by rank: each fold gets one of the `k` lowest rows, one of the next `k`, and
    so on. Times and events are stratified by the event, and then by time.

    Examples:
        >>> folds = kfold(jax.random.key(0), ["a", "a", "a", "b", "b", "b"], 3)
        >>> sorted(folds[:3].tolist()), sorted(folds[3:].tolist())
        ([0, 1, 2], [0, 1, 2])
    """
    y = read_censored(y, None) if (censored := is_censored(y)) else as_vector(y, "y", None)
    check_concrete("kfold", key, y, k)
    if not isinstance(k, numbers.Integral) or not 2 <= k <= len(y):
        raise ValueError(
            f"k must be an integer from 2 to the number of rows, {len(y)}, not {brief(k)}."
        )
    shuffled = np.asarray(_shuffled(key, np.arange(len(y))))
    if censored:
        return stratify_censored(shuffled, y, k)
    codes, labels = encode(y, "y", None, "")
    if are_amounts(labels, len(y)):
        return stratify(shuffled, codes, k, by_rank=True)
    return stratify(shuffled, encode_classes(y, None)[0], k, by_rank=False)


def stratify_censored(shuffled: np.ndarray, y: np.ndarray, k: int) -> np.ndarray:
    """A stratum is `k` events that are neighbours in time, or `k` such censored rows."""
    events, strata = y[:, 1] > 0, np.zeros(len(y), int)
    for kind in (False, True):
        rows = shuffled[events[shuffled] == kind]
        ranks = np.argsort(np.argsort(y[rows, 0], kind="stable"))
        strata[rows] = kind * len(y) + ranks // k
    return stratify(shuffled, strata, k, by_rank=False)


def stratify(shuffled: np.ndarray, strata: np.ndarray, k: int, *, by_rank: bool) -> np.ndarray:
    """Each row's fold, when the `shuffled` rows are dealt out stratum by stratum.

    With `by_rank`, a stratum is `k` rows whose values in `strata` are neighbours.
    """

    def in_order(strata: np.ndarray) -> np.ndarray:
        return np.argsort(shuffled[np.argsort(strata[shuffled], kind="stable")])

    return in_order(in_order(strata) // k if by_rank else strata) % k
