"""The shuffles of `permutation_test`, for statistics of one's own."""

from typing import Any

import numpy as np
from jaxtyping import Int, PRNGKeyArray

from jaxlin._data.data import Data
from jaxlin._data.entry import follows_flag
from jaxlin._data.inputs import check_same_order
from jaxlin._data.labels import encode
from jaxlin._data.numbers import as_array, as_narwhals, as_vector
from jaxlin._data.status import warn_of
from jaxlin._run.memory import check_fits
from jaxlin.evaluation._common._arguments import check_concrete, check_key, generator, read_count
from jaxlin.evaluation._evidence._shuffler import read_shuffler


@follows_flag
def permutations(
    key: PRNGKeyArray, y: Any, n: int, *, blocks: Any = None, within: Any = None
) -> Int[np.ndarray, "n rows"]:
    """The orders of rows that `permutation_test` uses with this key. `y[order]` is a shuffle.

    Each order is a permutation of the rows, unless `blocks` of different sizes trade labels. A
    longer block then repeats rows of a shorter one, so apply such an order only to what is
    constant within blocks. The true order is not added, though a shuffle may equal it by chance.

    To match `permutation_test`, first drop the rows of weight 0, and index an offset, and any
    weights that move with `y`, by the order too. As there, a `FitWarning` says if the labels have
    fewer than 20 arrangements.

    Args:
        key: A JAX key. With a larger `n`, the first orders stay the same.
        y: A label or a number for each row, or a table with a column for each outcome. It is
            checked against `blocks` and `within`, and the orders do not depend on its values.
        n: How many orders. The result has shape `(n, rows)`.
        blocks: A name for each row. The rows of one block have one label, and keep a common one.
        within: A name for each row. Labels move only among the rows of one name.

    Examples:
        >>> import jax
        >>> import jaxlin as jl
        >>> orders = jl.permutations(jax.random.key(0), [0, 0, 0, 0, 1, 1, 1, 1], 99)
        >>> orders.shape, sorted(orders[0].tolist())
        ((99, 8), [0, 1, 2, 3, 4, 5, 6, 7])
    """
    check_key(key)
    n = read_count("n", n)
    check_concrete("permutations", key, y, blocks, within)
    check_same_order(y=y, blocks=blocks, within=within)
    codes = _codes_of(y)
    if not codes.any():
        raise ValueError("y is the same in every row, so no shuffle can change it.")
    check_fits(8 * n * len(codes), f"{n:,} orders", "Ask for fewer at a time, with other keys.")
    shuffler = read_shuffler(Data(X=np.zeros((len(codes), 0)), y=codes), blocks, within)
    warn_of(shuffler.doubts())
    rng, orders = generator(key), np.empty((n, len(codes)), np.intp)
    for order in orders:
        order[:] = shuffler.draw(rng)
    return orders


def _codes_of(y: Any) -> Int[np.ndarray, " rows"]:
    """A number from 0 for each row, which is the same for rows whose outcomes all agree."""
    frame = as_narwhals(y)
    table = np.asarray(as_array(frame.to_numpy() if hasattr(frame, "columns") else y, "y"))
    if table.ndim == 0 or table.size == 0:
        raise ValueError(f"y must have a label or a number for each row, not {y!r}.")
    if table.ndim == 1:
        return encode(as_vector(y, "y", None), "y", None, "")[0]
    table = table.reshape(len(table), -1)
    if table.dtype.kind not in "biuf" or np.isnan(table).any():  # which `encode` reads, or refuses
        table = np.column_stack([_codes_of(column) for column in table.T])
    return np.unique(table, axis=0, return_inverse=True)[1].ravel()
