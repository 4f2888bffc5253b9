"""The loss's third derivative, summed over rows once, for all folds to use."""

from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Array, Float

from jaxlin._data.matrix import dense
from jaxlin._data.record import Record
from jaxlin._glm.folds.rows import Rows
from jaxlin._glm.symmetric import sum_column_pairs, unordered
from jaxlin._run.device import scaled
from jaxlin._run.tracing import opaque

TILE = 2**17  # products of two columns that are formed at once


@dataclass(frozen=True)
class Cubic(Record):
    """The third derivative, with a column for each unordered pair of unknowns."""

    packed: Float[Array, "unknowns pairs"]

    @classmethod
    def of(cls, rows: Rows, weights: Float[Array, " rows"]) -> "Cubic":
        size, scores = rows.design.shape[1], rows.eta.shape[1]
        (_, pair_of), (_, triple_of) = unordered(size, 2), unordered(scores, 3)
        column, score = np.divmod(np.arange(size * scores), scores)
        first, second = unordered(size * scores, 2)[0]
        pairs, triple_of = opaque((pair_of[column[first], column[second]], triple_of))
        triples = triple_of[score[:, None], score[None, first], score[None, second]]
        terms = _summed(rows, weights)[pairs[None], column[:, None], triples]
        return cls(terms * np.where(first == second, 0.5, 1).astype(terms.dtype)[None])

    def gradient(self, step: Float[Array, "unknowns folds"]) -> Float[Array, "unknowns folds"]:
        """The gradient's term of second order in `step`."""
        first, second = unordered(len(step), 2)[0]
        return self.packed @ (step[first] * step[second])


def _summed(rows: Rows, weights: Array) -> Float[Array, "column_pairs size score_triples"]:
    size, triples = rows.design.shape[1], unordered(rows.eta.shape[1], 3)[0]
    n_pairs = size * (size + 1) // 2

    def terms(design: Array, eta: Array, targets: Array, weights: Array) -> Array:
        third = weights[:, None] * replace(rows.loss, targets=targets).third(eta)(*triples)
        return (design[:, :, None] * third[:, None, :]).reshape(len(design), -1)

    design, tile = dense(rows.design), scaled(TILE) // max(n_pairs, size * triples.shape[1])
    by_row = design, rows.eta, rows.loss.targets, weights
    return sum_column_pairs(design, terms, by_row, tile=max(256, tile)).reshape(n_pairs, size, -1)
