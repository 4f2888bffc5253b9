"""From labels and group names to codes, and back."""

import numbers
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from jaxlin._data.numbers import is_missing
from jaxlin._run.tracing import is_traced


@dataclass(frozen=True)
class Labels:
    """The sorted labels. Hashable, so that a result can carry them through `jit`."""

    values: tuple[Any, ...]
    dtype: str

    @classmethod
    def of(cls, values: np.ndarray) -> "Labels":
        return cls(tuple(values.tolist()), values.dtype.str)

    @property
    def array(self) -> np.ndarray:
        return np.array(self.values, dtype=self.dtype)

    def decode(self, codes: Int[Array, "..."]) -> Any:
        if not is_traced(codes):
            return self.array[np.asarray(codes)]
        if self.array.dtype.kind not in "biuf":
            raise TypeError(
                "Traced predictions cannot be text. Take log_proba's argmax, and look it up in "
                "`classes` outside jit, vmap and grad."
            )
        return jnp.asarray(self.array)[codes]


def encode(values: Any, name: str, count: int | None, count_name: str) -> tuple[Any, Labels]:
    """Codes from 0 in sorted order, and the value that each stands for.

    Args:
        values: A vector of anything sortable, or of codes if it is traced.
        name: The argument's name, for messages.
        count: The number of codes, if the user gave it. Not all of them need occur.
        count_name: That argument's name.
    """
    if count is not None and (not isinstance(count, numbers.Integral) or count < 1):
        raise ValueError(f"{count_name} must be a positive Python integer, not {count!r}.")
    if is_traced(values):
        if count is None:
            raise ValueError(f"{name} is traced, so it must be codes from 0: pass {count_name}.")
        codes = values.astype(np.int32)
        whole = codes.astype(values.dtype) == values
        return jnp.where(whole, codes, -1), Labels.of(np.arange(count))
    distinct, codes = _sort(values, name)
    if count is None or count == len(distinct):
        return codes.astype(np.int32), Labels.of(distinct)
    if distinct.dtype.kind not in "biuf" or not np.isin(distinct, np.arange(count)).all():
        raise ValueError(
            f"{count_name} is {count}, but {name} has {len(distinct)} distinct values, which are "
            f"not all codes from 0 to {count - 1}. Leave {count_name} out."
        )
    return distinct[codes].astype(np.int32), Labels.of(np.arange(count))


def encode_classes(y: Any, n_classes: int | None) -> tuple[Any, Labels]:
    """`encode`, refusing what cannot be class labels."""
    codes, labels = encode(y, "y", n_classes, "n_classes")
    classes = labels.array
    if (
        classes.dtype.kind == "f"
        and not (whole := np.isfinite(classes) & (classes == np.trunc(classes))).all()
    ):
        row = np.argmin(whole[codes])
        raise ValueError(
            f"y holds continuous values, such as {classes[codes[row]]:g} at row {row}. Class "
            "labels must be whole numbers, booleans or text."
        )
    if n_classes is None and len(classes) == len(codes) > 20:
        raise ValueError(
            f"Each of the {len(codes)} rows of y has a different label, like a continuous value "
            "or an identifier. Pass class labels, or n_classes if these are."
        )
    if len(classes) < 2:
        raise ValueError(f"y has a single class, {labels.values[0]!r}. At least two are needed.")
    return codes, labels


def _sort(values: np.ndarray, name: str) -> tuple[np.ndarray, np.ndarray]:
    objects = values.dtype == object
    missing = np.array([is_missing(value) for value in values]) if objects else values != values
    if missing.any():
        raise ValueError(
            f"{name} has a missing value (None or NaN) at row {np.argmax(missing)}. "
            "Fill it in or drop the row."
        )
    try:
        distinct, codes = np.unique(values, return_inverse=True)
    except TypeError as error:
        kinds = sorted({type(value).__name__ for value in values})
        raise TypeError(f"{name} cannot be sorted: it holds {kinds}. Use one type.") from error
    if objects and (plain := np.array(distinct.tolist())).shape == distinct.shape:
        distinct = plain
    return distinct, codes
