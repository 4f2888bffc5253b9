"""The features that sparse rows lack, counted as all features less the present ones."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxlin._data.data import Data, class_totals
from jaxlin._data.matrix import row_sums
from jaxlin._data.precision import epsilon
from jaxlin._data.record import Record
from jaxlin._data.sparse import Sparse
from jaxlin._data.summation import power_above, split
from jaxlin.models._counts import class_sums
from jaxlin.models._means import nonzero
from jaxlin.optim._implicit import with_derivatives_of


def sum_over_absent(present: Sparse, logs: Float[Array, "classes features"]) -> Array:
    """For each row and class, the sum of `logs` over the features that the row lacks."""
    parts = _finite_and_zeros(logs)
    return _joined(*(each.sum(axis=1)[None] - present @ each.T for each in parts))


@dataclass(frozen=True)
class Absences(Record):
    """The weight of the rows that lack each feature, in each class.

    It is a difference of sums, which a heavy row would make cancel. So weights are split into
    multiples of `grain`, whose sums are exact, and the little that is left.
    """

    coarse: Float[Array, "classes features"]
    fine: Float[Array, "classes features"]
    presences: Float[Array, "classes features"]
    grain: Float[Array, ""]

    @classmethod
    def of(cls, present: Sparse, data: Data) -> "Absences":
        grain = epsilon() * power_above(jnp.sum(data.weights))
        parts = [replace(data, weights=part) for part in split(data.weights, grain)]
        sums = [class_sums(present, part) for part in parts]
        coarse, fine = (
            class_totals(p)[:, None] - each for p, each in zip(parts, sums, strict=True)
        )
        return cls(coarse, fine, sums[0] + sums[1], grain)

    def without(self, weight: Array, cells: Any) -> Array:
        """The weight in `cells`, less that of an absent row."""
        coarse, fine = split(weight, self.grain)
        left = (self.coarse[cells] - coarse) + (self.fine[cells] - fine)
        return jnp.where(left > self.grain / 64, left, left - jax.lax.stop_gradient(left))

    def held_out(self, present: Sparse, data: Data, alpha: Array) -> Float[Array, " rows"]:
        """Over the features that a row lacks, the sum of its log probabilities without it."""
        cells = data.y[present.rows], present.columns
        skipped = self._logs(alpha, data.weights[present.rows], cells)
        pairs = zip(self._over_all_features(data, alpha), skipped, strict=True)
        return _joined(*(every - row_sums(present, present.values * each) for every, each in pairs))

    def _logs(self, alpha: Array, weight: Array, cells: Any) -> tuple[Array, Array]:
        counts = self.without(weight, cells) + alpha
        odds = (self.presences[cells] + alpha) / nonzero(counts)
        return jnp.where(counts == 0, 0, -jnp.log1p(odds)), (counts == 0).astype(float)

    def _over_all_features(self, data: Data, alpha: Array) -> tuple[Array, Array]:
        """In order of class and weight, most rows have the sum of the row before."""
        order = jnp.lexsort((data.weights, data.y))
        y, weights = data.y[order], data.weights[order]
        new = (jnp.diff(y, prepend=-1) != 0) | (jnp.diff(weights, prepend=-1) != 0)

        def step(last: Array, row: tuple[Array, Array, Array]) -> tuple[Array, Array]:
            sums = jax.lax.cond(
                row[0], lambda: jnp.stack(self._logs(alpha, *row[1:])).sum(axis=1), lambda: last
            )
            return sums, sums

        _, sums = jax.lax.scan(step, jnp.zeros(2), (new, weights, y))
        finite, zeros = jax.lax.stop_gradient(sums)[jnp.argsort(order)].T
        return with_derivatives_of(_row_by_row, finite, (self, alpha, data.weights, data.y)), zeros


def _row_by_row(arguments: tuple[Absences, Array, Array, Array]) -> Array:
    absences, alpha, weights, y = arguments
    of_row = jax.checkpoint(lambda row: absences._logs(alpha, *row)[0].sum())
    return jax.lax.map(of_row, (weights, y))


def _finite_and_zeros(logs: Array) -> tuple[Array, Array]:
    """The finite logarithms, and a 1 for each that is -inf. Unlike -inf, these subtract."""
    zeros = logs == -jnp.inf
    return jnp.where(zeros, 0, logs), zeros.astype(float)


def _joined(finite: Array, zeros: Array) -> Array:
    return jnp.where(zeros > 0, -jnp.inf, finite)
