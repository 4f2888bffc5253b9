"""The operations on rows that models need, for dense and sparse matrices alike."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxlin._data.sparse import Sparse

Matrix: TypeAlias = Array | Sparse


def dense(X: Matrix) -> Float[Array, "rows features"]:
    return X.todense() if isinstance(X, Sparse) else X


def entries(X: Matrix) -> Array:
    """Every stored number."""
    return X.values if isinstance(X, Sparse) else X


def row_sums(X: Matrix, values: Array) -> Float[Array, " rows"]:
    """Each row's sum of `values`, which stand in the places of `entries(X)`."""
    if not isinstance(X, Sparse):
        return jnp.sum(values, axis=1)
    return jax.ops.segment_sum(values, X.rows, X.shape[0])


def dot(X: Matrix, other: Float[Array, "features ..."]) -> Float[Array, "rows ..."]:
    """`X @ other`, summing over the first axis of `other` however many follow."""
    columns = other.reshape(other.shape[0], -1)
    if columns.shape[1] == 1 and not isinstance(X, Sparse):
        # XLA compiles a loop for each matrix-vector product, but calls a library for two columns.
        product = (X @ jax.lax.optimization_barrier(jnp.tile(columns, (1, 2))))[:, :1]
    else:
        product = X @ columns
    return product.reshape(X.shape[0], *other.shape[1:])


def with_vector(a: Matrix, b: Array) -> Array:
    """`a @ b`, where one is a vector, for a loop that does little else.

    Asking for full precision changes nothing in float64, but costs JAX 0.12 its vectorised loop.
    """
    if isinstance(a, Sparse):
        return a @ b
    return jnp.matmul(a, b, precision="default" if b.dtype == jnp.float64 else "highest")


def take_rows(X: Matrix, index: Int[Array, "..."]) -> Float[Array, "... features"]:
    """The chosen rows, dense. An index past the end gives zeros."""
    if not isinstance(X, Sparse):
        return jnp.take(X, index, axis=0, mode="fill", fill_value=0)
    rows = _each(X, lambda row: X.T @ _unit(row, X.shape[0]), index.ravel())
    return rows.reshape(*index.shape, X.shape[1])


def take_columns(X: Matrix, index: Int[Array, " chosen"]) -> Matrix:
    """The chosen columns, which must all differ."""
    if not isinstance(X, Sparse):
        return jnp.asarray(X)[:, index]
    count = len(index)
    places = jnp.full(X.shape[1] + 1, count, X.columns.dtype)
    columns = places.at[index].set(jnp.arange(count, dtype=places.dtype))[X.columns]
    return Sparse(jnp.where(columns < count, X.values, 0), X.rows, columns, (X.shape[0], count))


def map_entries(X: Matrix, fn: Callable[..., Array], *by_column: Array) -> Matrix:
    """`fn(entry, *its column's values)` for every stored entry."""
    if not isinstance(X, Sparse):
        return fn(X, *(each[None] for each in by_column))
    values = fn(X.values, *(jnp.take(each, X.columns, mode="clip") for each in by_column))
    return replace(X, values=jnp.where(X.columns < X.shape[1], values, 0))


def with_first_column(X: Matrix, value: float) -> Matrix:
    """`X` after a column that holds `value` in every row."""
    n, d = X.shape
    if not isinstance(X, Sparse):
        return jnp.pad(X, ((0, 0), (1, 0)), constant_values=value)
    return Sparse(
        jnp.pad(X.values, (n, 0), constant_values=value),
        jnp.concatenate([jnp.arange(n, dtype=X.rows.dtype), X.rows]),
        jnp.pad(X.columns + 1, (n, 0)),
        (n, d + 1),
    )


def gram(
    A: Matrix, B: Matrix, weights: Float[Array, " inner"] | None = None
) -> Float[Array, "m m"]:
    """`A @ diag(weights) @ B`, dense, where `B` is the transpose of `A`."""
    if not isinstance(B, Sparse):
        return dense(A) @ (B if weights is None else weights[:, None] * B)
    return B.gram(jnp.ones(B.shape[0]) if weights is None else weights)


def quadratic_forms(columns: Matrix, A: Float[Array, "d d"]) -> Float[Array, " rows"]:
    """`x @ A @ x` for each row `x` of `columns.T`. Along the rows, XLA's loops are long."""
    if not isinstance(columns, Sparse):
        return jnp.ones(len(A)) @ ((A @ columns) * columns)
    X = columns.T

    def add_column(k: Array, total: Array) -> Array:
        return total + (X @ A[k]) * (X @ _unit(k, X.shape[1]))

    return jax.lax.fori_loop(0, X.shape[1], add_column, jnp.zeros(X.shape[0]))


def _unit(index: Array, size: int) -> Array:
    return jax.nn.one_hot(index, size)


def _each(X: Sparse, fn: Callable[[Array], Array], index: Array) -> Array:
    return jax.lax.map(jax.checkpoint(fn), index, batch_size=X.batch)


def in_tiles(array: Float[Array, "rows ..."], size: int) -> Float[Array, "tiles size ..."]:
    """The last is filled with zeros."""
    padded = jnp.pad(array, [(0, -len(array) % size)] + [(0, 0)] * (array.ndim - 1))
    return padded.reshape(-1, size, *array.shape[1:])


def batched_like(array: Array, batched: Any) -> Array:
    """With an axis of length 1 for each further one that `batched` has."""
    return array.reshape(array.shape + (1,) * (batched.ndim - array.ndim))
