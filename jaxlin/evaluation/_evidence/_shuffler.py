"""Shuffling labels by blocks, within strata."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import gammaln

from jaxlin._data.data import Data
from jaxlin._data.labels import encode
from jaxlin._data.numbers import as_vector

FEW_WAYS = 19.5  # to arrange the labels, below which no p-value is 0.05


@dataclass(frozen=True)
class Shuffler:
    """Moves the labels of the rows of positive weight, with what belongs to them.

    Attributes:
        rows: Those rows.
        blocks: Each one's block.
        members: The rows again, block after block.
        places: Each row's place within its block, from 0.
        labels: A code for each block's label, and for what moves with it.
        strata: Each block's stratum.
    """

    n_rows: int
    rows: np.ndarray
    blocks: np.ndarray
    members: np.ndarray
    places: np.ndarray
    labels: np.ndarray
    strata: np.ndarray

    def doubts(self) -> list[str]:
        """Why no p-value could be small, if that is so."""
        cells, counts = np.unique([self.strata, self.labels], axis=1, return_counts=True)
        strata = cells[0].astype(int)
        ways = gammaln(np.bincount(strata, counts) + 1).sum() - gammaln(counts + 1).sum()
        movable = np.sum(np.bincount(strata)[self.strata[self.blocks]] > 1)
        weak = "so a large p-value says little."
        if ways < np.log(FEW_WAYS):
            return [f"The labels have only {np.exp(ways):.0f} arrangements, {weak}"]
        if movable < len(self.rows) / 2:
            return [f"Only {movable} of {len(self.rows)} labels can move `within` strata, {weak}"]
        return []

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        """For each row, the row that it takes its label from.

        A block's k-th row takes the k-th of another, so blocks of one size give a permutation.
        Where the other block is shorter, its rows are used again: they all have one label.
        """
        shuffled = np.lexsort((rng.random(len(self.labels)), self.strata))
        sources = np.empty_like(shuffled)
        sources[np.argsort(self.strata, kind="stable")] = shuffled
        sizes, source, order = (
            np.bincount(self.blocks),
            sources[self.blocks],
            np.arange(self.n_rows),
        )
        starts = np.cumsum(sizes) - sizes
        order[self.rows] = self.members[starts[source] + self.places % sizes[source]]
        return order


def responses_of(data: Data, *, weights: bool) -> dict[str, np.ndarray]:
    """The fields of `data` that move together, with or without its weights."""
    fields = {"y": data.y, "offset": data.offset, "weights": data.weights if weights else None}
    return {name: values for name, values in fields.items() if values is not None}


def read_shuffler(data: Data, blocks: Any, within: Any, *, shares: bool = False) -> Shuffler:
    if data.y is None:
        raise ValueError("permutation_test shuffles y, and a density model of X has none.")
    if data.groups is not None and blocks is None and within is None:
        raise ValueError(
            "With groups, say how the labels may move: blocks=groups if each group has one label, "
            "within=groups if each has several (as from kfold), or both blocks and within."
        )
    n_rows, rows = len(data.weights), np.flatnonzero(data.weights)
    units = np.arange(n_rows) if blocks is None else _codes(blocks, "blocks", n_rows)
    strata = np.zeros(n_rows, int) if within is None else _codes(within, "within", n_rows)
    _, firsts, units = np.unique(units[rows], return_index=True, return_inverse=True)
    leaders = rows[firsts]
    moved = responses_of(data, weights=shares)  # a share means nothing without its trials
    table = np.column_stack([values.reshape(n_rows, -1) for values in moved.values()])
    labels, response = np.unique(table, axis=0, return_inverse=True)[1].ravel(), " or ".join(moved)
    for name, values, remedy in (
        (response, labels, "If few blocks do, drop them. If most do, pass them as `within`."),
        ("within", strata, "A block lies in one stratum. Give each block a name of its own."),
    ):
        if (differs := values[rows] != values[leaders][units]).any():
            place = np.argmax(differs)
            raise ValueError(
                f"The rows of {len(set(units[differs]))} of {len(leaders)} blocks differ in "
                f"{name}, such as rows {leaders[units[place]]} and {rows[place]}. {remedy}"
            )
    if len(set(zip(strata[leaders], labels[leaders], strict=True))) == len(set(strata[leaders])):
        raise ValueError(
            "No shuffle can change a label, since each stratum of `within` has only one. Pass "
            "those as `blocks`."
        )
    by_block, places = np.argsort(units, kind="stable"), np.empty_like(rows)
    places[by_block] = np.arange(len(rows)) - np.searchsorted(units[by_block], units[by_block])
    return Shuffler(n_rows, rows, units, rows[by_block], places, labels[leaders], strata[leaders])


def _codes(values: Any, name: str, n_rows: int) -> np.ndarray:
    return encode(as_vector(values, name, n_rows, tuples=True), name, None, "")[0]
