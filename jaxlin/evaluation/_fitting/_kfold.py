"""Stratified folds."""

import numbers
from typing import Any

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxlin._data.labels import encode_classes
from jaxlin._data.numbers import as_vector
from jaxlin._run.program import Program
from jaxlin.evaluation._common._arguments import check_concrete

_shuffled = Program(jax.random.permutation)


def kfold(key: PRNGKeyArray, y: Any, k: int) -> np.ndarray:
    """A random fold number from 0 to `k - 1` for each row, to pass to `loo` as `groups`.

    The folds' sizes differ by at most one, and so do their counts of each class.

    Examples:
        >>> folds = kfold(jax.random.key(0), ["a", "a", "a", "b", "b", "b"], 3)
        >>> sorted(folds[:3].tolist()), sorted(folds[3:].tolist())
        ([0, 1, 2], [0, 1, 2])
    """
    y = as_vector(y, "y", None)
    check_concrete("kfold", key, y, k)
    if not isinstance(k, numbers.Integral) or not 2 <= k <= len(y):
        raise ValueError(f"k must be an integer from 2 to the number of rows, {len(y)}, not {k!r}.")
    codes, _ = encode_classes(y, None)
    shuffled = np.asarray(_shuffled(key, np.arange(len(y))))
    dealt = shuffled[np.argsort(codes[shuffled], kind="stable")]
    return np.argsort(dealt) % k
