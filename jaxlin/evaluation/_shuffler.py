"""Shuffling labels by blocks, within strata."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxlin._data.data import Data
from jaxlin._data.labels import encode
from jaxlin._data.numbers import as_vector


@dataclass(frozen=True)
class Shuffler:
    """Moves the labels of the rows of positive weight. The weights stay where they are.

    Attributes:
        rows: Those rows.
        blocks: Each one's block.
        labels: Each block's label.
        strata: Each block's stratum.
    """

    y: np.ndarray
    rows: np.ndarray
    blocks: np.ndarray
    labels: np.ndarray
    strata: np.ndarray

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        sources = np.lexsort((rng.random(len(self.labels)), self.strata))
        labels, y = self.labels.copy(), self.y.copy()
        labels[np.argsort(self.strata, kind="stable")] = self.labels[sources]
        y[self.rows] = labels[self.blocks]
        return y


def read_shuffler(data: Data, blocks: Any, within: Any) -> Shuffler:
    if data.y is None:
        raise ValueError("permutation_test shuffles y, and a density model of X has none.")
    if data.groups is not None and blocks is None and within is None:
        raise ValueError(
            "With groups, say how the labels may move: blocks=groups if each group has one label, "
            "within=groups if each has several, or both blocks and within."
        )
    n_rows, rows = len(data.weights), np.flatnonzero(data.weights)
    units = np.arange(n_rows) if blocks is None else _codes(blocks, "blocks", n_rows)
    strata = np.zeros(n_rows, int) if within is None else _codes(within, "within", n_rows)
    _, firsts, units = np.unique(units[rows], return_index=True, return_inverse=True)
    leaders = rows[firsts]
    for name, values, remedy in (
        ("y", data.y, "A block has one label. To shuffle among its rows, pass it as `within`."),
        ("within", strata, "A block lies in one stratum. Give each block a name of its own."),
    ):
        if (differs := values[rows] != values[leaders][units]).any():
            place = np.argmax(differs)
            raise ValueError(
                f"Rows {leaders[units[place]]} and {rows[place]} are in one of `blocks`, but "
                f"differ in {name}. {remedy}"
            )
    if len(set(zip(strata[leaders], data.y[leaders], strict=True))) == len(set(strata[leaders])):
        raise ValueError(
            "No shuffle can change a label, since each stratum of `within` has only one. Pass "
            "those as `blocks`."
        )
    return Shuffler(data.y, rows, units, data.y[leaders], strata[leaders])


def _codes(values: Any, name: str, n_rows: int) -> np.ndarray:
    return encode(as_vector(values, name, n_rows), name, None, "")[0]
