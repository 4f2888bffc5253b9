"""The scatter of classes, and the directions that set them furthest apart."""

import numbers
from dataclasses import dataclass, replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxlin._data.constant import levelled
from jaxlin._data.data import Data, class_count, is_valid
from jaxlin._data.entry import follows_rows
from jaxlin._data.features import Takes
from jaxlin._data.inputs import Response, Table, check_two_classes, read_table
from jaxlin._data.memory import check_array
from jaxlin._data.names import in_order
from jaxlin._data.numbers import read_numbers
from jaxlin._data.precision import negligible
from jaxlin._data.ranges import FRACTION
from jaxlin._data.record import Record
from jaxlin._data.status import Status, flag, report
from jaxlin._engine.estimate import nan_unless
from jaxlin._run.program import Program
from jaxlin._run.tracing import if_concrete
from jaxlin.models._means import Means, class_means, gaps, nonzero
from jaxlin.models.gaussian._covariance import SINGULAR_ADVICE, pooled_covariance


@dataclass(frozen=True, eq=False)
class Scatters(Record):
    """The matrices $S_W$ and $S_B$."""

    within: Float[Array, "features features"]
    between: Float[Array, "features features"]


@follows_rows
def scatter(X: Any, y: Any, *, weights: Any = None, n_classes: int | None = None) -> Scatters:
    r"""The scatter `within` the classes and `between` them.

    $$S_W = \textstyle\sum_i (x_i - m_{y_i})(x_i - m_{y_i})^\top, \qquad
    S_B = \sum_k n_k (m_k - m)(m_k - m)^\top$$

    For two classes, $S_B = (m_2 - m_1)(m_2 - m_1)^\top$.

    Examples:
        >>> found = scatter([0, 2, 4, 6], [0, 0, 1, 1])
        >>> found.within.tolist(), found.between.tolist()
        ([[4.0]], [[16.0]])
    """
    return _scatter(_read(X, y, weights, n_classes).data)


@follows_rows
def criterion(
    w: Any, X: Any, y: Any, *, weights: Any = None, n_classes: int | None = None
) -> Float[Array, ""]:
    r"""How well the direction `w` sets the classes apart.

    $$J(w) = w^\top S_B w \big/ w^\top S_W w$$

    Examples:
        >>> float(criterion([1], [0, 2, 4, 6], [0, 0, 1, 1]))
        4.0
    """
    table = _read(X, y, weights, n_classes)
    data, w = table.data, read_numbers(in_order(w, table.columns, "w"), "w")
    if w.shape != data.X.shape[1:]:
        raise ValueError(f"w has shape {w.shape}, but X has {data.X.shape[1]} columns.")
    return _criterion(w, data)


@follows_rows
def direction(
    X: Any, y: Any, *, weights: Any = None, shrinkage: Any = 0.0
) -> Float[Array, " features"]:
    r"""The unit vector that maximises `criterion` for two classes, and points to the second.

    $$w \propto S_W^{-1} (m_2 - m_1)$$

    `shrinkage` is that of `LDA`. A singular $S_W$ gives NaN and a `FitWarning`.

    Examples:
        >>> w = direction([[0, 0], [1, 1], [3, 4], [4, 5]], [0, 0, 1, 1], shrinkage=1)
        >>> [round(each, 6) for each in w.tolist()]
        [0.6, 0.8]
    """
    data = _read(X, y, weights, 2 if if_concrete(y) is None else None).data
    if data.n_classes != 2:
        raise ValueError(f"y has {data.n_classes} classes. For more than two, use `projection`.")
    return _directions(data, shrinkage, np.array(0))


@follows_rows
def projection(
    X: Any,
    y: Any,
    n_components: int,
    *,
    weights: Any = None,
    shrinkage: Any = 0.0,
    n_classes: int | None = None,
) -> Float[Array, "features components"]:
    r"""The matrix `W` for which `X @ W` sets K classes furthest apart.

    Its columns are the leading eigenvectors of $S_W^{-1} S_B$, best first. Each has unit length,
    and points from the first class's mean to the last's. `shrinkage` is as in `direction`.

    Examples:
        >>> projection([0, 1, 3, 4, 8, 9], [0, 0, 1, 1, 2, 2], 1).tolist()
        [[1.0]]
    """
    data = _read(X, y, weights, n_classes).data
    most = min(class_count(data) - 1, data.X.shape[1])
    if not isinstance(n_components, numbers.Integral) or not 1 <= n_components <= most:
        raise ValueError(
            f"n_components must be a whole number from 1 to {most}, not {n_components!r}: it is "
            "limited by the number of columns, and by the number of classes less one."
        )
    return _directions(data, shrinkage, np.arange(n_components))


def _read(X: Any, y: Any, weights: Any, n_classes: int | None) -> Table:
    table = read_table(
        X, y, weights=weights, n_classes=n_classes, response=Response.LABELS, takes=Takes()
    )
    check_two_classes(table)
    return table


def _directions(data: Data, shrinkage: Any, ranks: np.ndarray) -> Array:
    """The eigenvectors of these ranks, from 0. A scalar rank gives one vector."""
    FRACTION.check_scalar("shrinkage", shrinkage)
    found, singular, undetermined = _eigenvectors(data, read_numbers(shrinkage, "shrinkage"), ranks)
    report(singular, {Status.SINGULAR: SINGULAR_ADVICE})
    few = "the classes' means differ in fewer directions than were asked for. The others are NaN"
    report(undetermined, {Status.SINGULAR: few})
    return found


def _between(means: Means) -> tuple[Float[Array, "count features"], Float[Array, " count"]]:
    """$S_B$ is the sum of these vectors' outer products, by these weights."""
    totals = means.total[:, 0]
    if len(totals) == 2:
        apart = gaps(means.mean, means.remainder, jnp.array(0))
        return apart[1:], jnp.where(jnp.all(totals > 0), jnp.ones(1), jnp.nan)
    apart = gaps(means.mean, means.remainder, jnp.argmax(totals))
    return apart - (totals @ apart / jnp.sum(totals))[None], totals


@Program
def _scatter(data: Data) -> Scatters:
    check_array((2, *data.X.shape[1:] * 2), "The scatters", "`criterion` does without them.")
    data = replace(data, X=levelled(data.X, data.weights))
    means = class_means(data)
    parts = (means.residuals(data.X, data.y), data.weights), _between(means)
    found = Scatters(*((vectors.T * weights[None]) @ vectors for vectors, weights in parts))
    return nan_unless(is_valid(data), found)


@Program
def _criterion(w: Array, data: Data) -> Array:
    data = replace(data, X=levelled(data.X, data.weights))
    means = class_means(data)
    apart, sizes = _between(means)
    ratio = sizes @ (apart @ w) ** 2 / (data.weights @ (means.residuals(data.X, data.y) @ w) ** 2)
    return nan_unless(is_valid(data), ratio)


@Program
def _eigenvectors(data: Data, shrinkage: Array, ranks: np.ndarray) -> tuple[Array, ...]:
    """They lie in the span of $S_W^{-1} (m_k - m)$, so the eigenproblem has the classes' size.

    Also gives two statuses: for a singular $S_W$, and for an eigenvalue of 0.
    """
    shape, ranks, means = (-1, *ranks.shape), ranks.ravel(), class_means(data)
    within = pooled_covariance(means, data, shrinkage)
    apart, sizes = _between(means)
    spread = jnp.where(sizes == 0, 0, jnp.sqrt(nonzero(sizes)))[:, None] * apart
    solved = within.solve(spread)
    product = spread @ solved.T
    # Absent classes would tie at 0, where eigenvectors have no derivatives.
    absent = jnp.where(sizes == 0, jnp.arange(1, len(sizes) + 1), 0) * jnp.trace(product)
    values, vectors = jnp.linalg.eigh(product - jnp.diag(absent))
    found = solved.T @ vectors[:, -1 - ranks]
    found /= jnp.max(jnp.abs(found), axis=0, keepdims=True)
    seen = means.total[:, 0] > 0
    across = gaps(means.mean, means.remainder, jnp.argmax(seen))[-1 - jnp.argmax(seen[::-1])]
    forward = across @ found >= 0
    found *= (jnp.where(forward, 1, -1) / jnp.linalg.norm(found, axis=0))[None]
    determined = values[-1 - ranks] > negligible() * values[-1]
    valid = is_valid(data) & FRACTION.holds(shrinkage)
    found, singular = nan_unless(valid & determined[None], found), jnp.isnan(solved).any()
    undetermined = jnp.isnan(found).any() & ~singular
    return found.reshape(shape), *(flag(each, Status.SINGULAR) for each in (singular, undetermined))
