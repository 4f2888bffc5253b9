"""Sums that are symmetric in their indices, with each distinct entry computed once."""

import itertools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxlin._data.matrix import in_tiles


def sum_column_pairs(
    design: Float[Array, "rows size"],
    terms: Callable[..., Float[Array, "rows terms"]],
    by_row: tuple[Array, ...],
    *,
    tile: int,
) -> Float[Array, "pairs terms"]:
    """For each `unordered` pair of columns, the sum over rows of their product times `terms`.

    Args:
        terms: A function of `tile` rows of each array in `by_row`. It is finite for zeros.
    """
    first, second = unordered(design.shape[1], 2)[0]

    @jax.checkpoint
    def add(total: Array, rows: tuple[Array, ...]) -> tuple[Array, None]:
        columns = jax.lax.optimization_barrier(rows[0].T)
        return total + (columns[first] * columns[second]) @ terms(*rows[1:]), None

    tiles = tuple(in_tiles(each, min(tile, len(design))) for each in (design, *by_row))
    width = jax.eval_shape(terms, *by_row).shape[1]
    return jax.lax.scan(add, jnp.zeros((len(first), width)), tiles)[0]


def unordered(count: int, order: int) -> tuple[Int[np.ndarray, "order tuples"], np.ndarray]:
    """The rising tuples of numbers below `count`, and for any tuple its place among them."""
    tuples = np.array(list(itertools.combinations_with_replacement(range(count), order))).T
    places = np.zeros((count,) * order, np.int32)
    for axes in itertools.permutations(tuples):
        places[axes] = np.arange(tuples.shape[1])
    return tuples, places
