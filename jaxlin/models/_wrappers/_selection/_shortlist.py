"""The columns that any fold might select, from one ranking that serves every `k` and setting."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxlin._data.data import Data
from jaxlin._data.precision import negligible
from jaxlin._engine.folds import Folds, without
from jaxlin._engine.refits import BLOCK_NUMBERS
from jaxlin._engine.task import Cache
from jaxlin._run.blockwise import map_each
from jaxlin._run.device import scaled
from jaxlin._run.program import Program
from jaxlin.models._wrappers._selection._anova import Centred, separation
from jaxlin.models._wrappers._selection._correlation import Deviations, correlation

Sums: TypeAlias = Centred | Deviations


def scores_of(data: Data) -> Float[Array, " features"]:
    """They rank the columns as F does."""
    return correlation(data) if data.n_classes is None else separation(data)


@Program
def shared_sums(data: Data) -> Sums:
    return Deviations.of(data) if data.n_classes is None else Centred.of(data)


def most_ranked(data: Data) -> int:
    """How many folds' scores may be found at once."""
    return max(1, scaled(BLOCK_NUMBERS) // (16 * (data.n_classes or 1) * max(data.X.shape)))


def scores_by_fold(
    sums: Sums, data: Data, members: Int[Array, "folds width"]
) -> Float[Array, "folds features"]:
    """From the shared sums, or from a fold's own rows if those sums would cancel."""
    scores, lost = sums.scores(data, jax.vmap(lambda rows: without(data, rows).weights)(members))

    def mended(fold: tuple[Array, Array, Bool[Array, ""]]) -> Array:
        rows, own, redo = fold
        return jax.lax.cond(redo, lambda: scores_of(without(data, rows)), lambda: own)

    return jax.lax.cond(
        lost.any(), lambda: map_each(mended, (members, scores, lost)), lambda: scores
    )


@dataclass(frozen=True)
class ScoreRanges:
    """Each column's lowest and highest score over the `folds` of concrete `data`."""

    data: Data
    folds: Folds
    low: Float[np.ndarray, " features"]
    high: Float[np.ndarray, " features"]

    @classmethod
    def of(cls, data: Data, folds: Folds, cache: Cache | None) -> "ScoreRanges":
        """Find the ranges, unless a run on the same rows and folds left them in the `cache`."""
        cache = cache or Cache()
        if cache.ranking is None or not cache.ranking._is_of(data, folds):
            low, high = np.full(data.X.shape[1], np.inf), np.full(data.X.shape[1], -np.inf)
            sums = shared_sums(data)
            for numbers, width in folds.buckets():
                n_blocks = -(-len(numbers) // most_ranked(data))
                for block in np.resize(numbers, (n_blocks, -(-len(numbers) // n_blocks))):
                    members = folds.members(block, len(data.weights), width)
                    least, most = _extremes(sums, data, members)
                    low, high = np.minimum(low, least), np.maximum(high, most)
            cache.ranking = cls(data, folds, low, high)
        return cache.ranking

    def shortlist(self, k: int) -> Int[np.ndarray, " some"]:
        """In every fold, `k` columns score at least the k-th highest `low`. These can reach that.

        Further ones fill the list up to `k` times a power of 4, so that few programs serve.
        """
        threshold = np.sort(np.nan_to_num(self.low, nan=-1))[-k]
        beaten = self.high < threshold - 64 * negligible() * (1 + abs(threshold))  # and no tie
        size = k
        while size < np.count_nonzero(~beaten):
            size *= 4
        return np.sort(np.argsort(beaten, kind="stable")[:size])

    def _is_of(self, data: Data, folds: Folds) -> bool:
        both: Any = (self.data, self.folds), (data, folds)
        alike = len(set(map(jax.tree.structure, both))) == 1
        return alike and jax.tree.all(jax.tree.map(np.array_equal, *both))


@Program
def _extremes(sums: Sums, data: Data, members: Int[Array, "folds width"]) -> tuple[Array, Array]:
    scores = scores_by_fold(sums, data, members)
    return jnp.min(scores, axis=0), jnp.max(scores, axis=0)
