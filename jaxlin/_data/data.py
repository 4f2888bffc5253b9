"""The rows that a model is fitted to."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxlin._data.entry import follows_rows
from jaxlin._data.features import Takes, read_features
from jaxlin._data.matrix import entries
from jaxlin._data.numbers import as_array
from jaxlin._data.record import Record, added, static
from jaxlin._data.sparse import Sparse


@dataclass(frozen=True, eq=False, kw_only=True)
class Data(Record):
    """What a model's methods receive. The verbs build it, and check it first.

    Attributes:
        X: An array of shape `(rows, features)`.
        y: A classifier's labels, as codes from 0. Another model gets its responses, or `None`.
        weights: One per row, 1 if not given. A held-out row is still there, with weight 0.
        groups: Codes from 0, or `None`.
        offset: What is added to each row's linear predictor, or `None`.
        n_classes: The number of classes, or `None` if `y` holds no labels.
        n_groups: The number of groups, or `None`.
    """

    X: Any
    y: Any = None
    weights: Any = None
    groups: Any = None
    offset: Any = added(None, since=2)
    n_classes: int | None = static(None)
    n_groups: int | None = static(None)
    # How many groups have at most how many rows, for a model whose fit holds them out in turn.
    _buckets: tuple[tuple[int, int], ...] = added((), since=3, static=True, repr=False)
    # The time at which a report asks for each held-out row's risk.
    _horizon: Any = added(None, since=3, repr=False)

    def __post_init__(self) -> None:
        floats = isinstance(self.X, np.ndarray | jax.Array) and self.X.dtype.kind == "f"
        matrix = floats and self.X.ndim != 1 and not isinstance(self.X, np.ma.MaskedArray)
        # What the verbs have read passes as it is. Only a user's own `Data` is read here.
        if not (matrix or isinstance(self.X, Sparse)):
            object.__setattr__(self, "X", _read_own(self.X))
        for name in ("y", "weights", "groups", "offset"):
            if isinstance(value := getattr(self, name), np.ma.MaskedArray):
                object.__setattr__(self, name, _unmasked(value, name))
            elif not isinstance(value, np.ndarray | jax.Array | None):
                object.__setattr__(self, name, as_array(value, name))
        if self.weights is None:
            object.__setattr__(self, "weights", np.ones(np.shape(self.X)[0]))


@follows_rows
def _read_own(X: Any) -> Any:
    return read_features(X, Takes(sparse=True, missing=True))[0]


def _unmasked(values: np.ma.MaskedArray, name: str) -> np.ndarray:
    if np.ma.is_masked(values):
        row = np.argwhere(values.mask)[0, 0]
        raise ValueError(f"{name} is masked at row {row}. Fill it in or drop the row.")
    return np.asarray(values)


def class_count(data: Data) -> int:
    """`n_classes`, for a model that cannot do without labels."""
    if data.n_classes is None:
        raise ValueError("A classifier needs labels: give Data both y and n_classes.")
    return data.n_classes


def labelled(data: Data) -> Data:
    """`data`, in which rows without classes are all of one class."""
    if data.n_classes is not None:
        return data
    return replace(data, y=jnp.zeros(len(data.weights), jnp.int32), n_classes=1)


def class_totals(data: Data) -> Float[Array, " classes"]:
    """The weight of each class."""
    return jax.nn.one_hot(data.y, class_count(data), axis=0) @ data.weights


def plus_offset(eta: Float[Array, "rows ..."], offset: Float[Array, " rows"] | None) -> Array:
    return eta if offset is None else eta + offset.reshape(-1, *[1] * (eta.ndim - 1))


def mean_weight(weights: Float[Array, " rows"]) -> Float[Array, ""]:
    """The mean of the positive weights."""
    kept = (weights > 0).astype(float)
    return (weights @ kept) / (kept @ kept)


def is_valid(data: Data, *, missing: bool = False) -> Bool[Array, ""]:
    """What compiled code can tell of the faults that concrete input is refused for."""
    gaps = missing and not isinstance(data.X, Sparse)
    numbers = ~jnp.isinf(data.X) if gaps else jnp.isfinite(entries(data.X))
    checks = [numbers, jnp.isfinite(data.weights), data.weights >= 0]
    optional = (data.y, data.n_classes), (data.groups, data.n_groups), (data.offset, None)
    for codes, count in optional:
        if codes is not None:
            checks.append(jnp.isfinite(codes) if count is None else (codes >= 0) & (codes < count))
    return jnp.all(jnp.stack([jnp.all(check) for check in checks])) & jnp.any(data.weights > 0)


def largest_factor(data: Data) -> int:
    """About the rows of the largest matrix that a model of these data factors."""
    n_classes = data.n_classes or 1
    return min(data.X.shape) * (n_classes if n_classes > 2 else 1)
