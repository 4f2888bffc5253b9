"""The loss's third derivative, summed over rows once, for all folds to use."""

import itertools
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxlin._data.memory import scaled
from jaxlin._data.record import Record
from jaxlin._glm.folds.rows import Rows
from jaxlin._run.tracing import opaque

TILE = 2**17  # products of two columns that are formed at once


@dataclass(frozen=True)
class Cubic(Record):
    """It has a column for each pair of unknowns, without regard to their order."""

    packed: Float[Array, "unknowns pairs"]

    @classmethod
    def of(cls, rows: Rows, weights: Float[Array, " rows"]) -> "Cubic":
        size, scores = rows.design.shape[1], rows.eta.shape[1]
        (_, pair_of), (_, triple_of) = _unordered(size, 2), _unordered(scores, 3)
        column, score = np.divmod(np.arange(size * scores), scores)
        first, second = _unordered(size * scores, 2)[0]
        pairs, triple_of = opaque((pair_of[column[first], column[second]], triple_of))
        triples = triple_of[score[:, None], score[None, first], score[None, second]]
        terms = _summed(rows, weights)[pairs[None], column[:, None], triples]
        return cls(terms * np.where(first == second, 0.5, 1).astype(terms.dtype)[None])

    def gradient(self, step: Float[Array, "unknowns folds"]) -> Float[Array, "unknowns folds"]:
        """The gradient's term of second order in `step`."""
        first, second = _unordered(len(step), 2)[0]
        return self.packed @ (step[first] * step[second])


def _summed(rows: Rows, weights: Array) -> Float[Array, "column_pairs size score_triples"]:
    (n, size), scores = rows.design.shape, rows.eta.shape[1]
    first, second = _unordered(size, 2)[0]
    triples = _unordered(scores, 3)[0]
    tile = min(n, max(256, scaled(TILE) // max(len(first), size * triples.shape[1])))

    @jax.checkpoint
    def add(total: Array, part: tuple[Array, ...]) -> tuple[Array, None]:
        design, eta, targets, weights = part
        third = weights[:, None] * replace(rows.loss, targets=targets).third(eta)(*triples)
        columns = jax.lax.optimization_barrier(design.T)
        right = (design[:, :, None] * third[:, None, :]).reshape(tile, -1)
        return total + (columns[first] * columns[second]) @ right, None

    def in_tiles(array: Array) -> Array:
        padded = jnp.pad(array, [(0, -n % tile)] + [(0, 0)] * (array.ndim - 1))
        return padded.reshape(-1, tile, *array.shape[1:])

    tiles = jax.tree.map(in_tiles, (rows.design, rows.eta, rows.loss.targets, weights))
    total, _ = jax.lax.scan(add, jnp.zeros((len(first), size * triples.shape[1])), tiles)
    return total.reshape(len(first), size, -1)


def _unordered(count: int, order: int) -> tuple[Int[np.ndarray, "order tuples"], np.ndarray]:
    """The rising tuples of numbers below `count`, and for any tuple its place among them."""
    tuples = np.array(list(itertools.combinations_with_replacement(range(count), order))).T
    places = np.zeros((count,) * order, np.int32)
    for axes in itertools.permutations(tuples):
        places[axes] = np.arange(tuples.shape[1])
    return tuples, places
