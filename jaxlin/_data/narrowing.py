"""Saying so when float64 values must become float32, and refusing if too little would be left."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np

from jaxlin._data.constant import is_constant
from jaxlin._data.status import PrecisionWarning, warn

T = TypeVar("T")

MOST_LOST = 0.01  # of a column's standard deviation, by which rounding may move a value
REMEDY = (
    'For float64, call jax.config.update("jax_enable_x64", True) first; or pass X as a NumPy array '
    "or a frame, outside jit, vmap and grad. A fit that was made in float32 stays so."
)


def warn_of_narrowing(name: str, dtype: Any) -> None:
    warn(
        f"{name} holds {dtype} values, and this call narrows them to float32. {REMEDY} If float32 "
        "is meant, convert them yourself.",
        PrecisionWarning,
    )


def check_spread(exact: np.ndarray, narrowed: np.ndarray, subject: Callable[[int], str]) -> None:
    """Refuse a column that float32 blurs, as it does a time in seconds since 1970.

    Args:
        subject: Names the column at a position.
    """
    exact = exact.reshape(len(exact), -1)
    errors = np.fmax.reduce(np.abs(narrowed.reshape(exact.shape) - exact), initial=0)
    for position in np.flatnonzero(errors).tolist():
        known = exact[~np.isnan(exact[:, position]), position]
        spread = known.std()
        if errors[position] > MOST_LOST * spread and not is_constant(known.min(), known.max()):
            raise ValueError(
                f"{subject(position)} varies by {spread:.2g} around {known.mean():.6g}, and this "
                f"call's float32 would move its values by up to {errors[position]:.2g}. Subtract "
                f"a typical value first. {REMEDY}"
            )


def narrowed_params(tree: T, name: str) -> T:
    """`tree` with float32 in place of concrete float64 arrays, and a warning if any value changes.

    JAX would not narrow an array that a float64 jaxpr holds.
    """
    leaves, structure = jax.tree.flatten(tree)
    wide = {place: np.asarray(leaf) for place, leaf in enumerate(leaves) if _is_wide(leaf)}
    if not wide:
        return tree
    with np.errstate(over="ignore"):
        narrow = {place: values.astype(np.float32) for place, values in wide.items()}
    if not all(np.array_equal(wide[place], narrow[place], equal_nan=True) for place in wide):
        warn_of_narrowing(name, "float64")
    return jax.tree.unflatten(structure, (dict(enumerate(leaves)) | narrow).values())


def _is_wide(leaf: Any) -> bool:
    is_array = isinstance(leaf, np.ndarray | np.generic | jax.Array)
    return is_array and not isinstance(leaf, jax.core.Tracer) and leaf.dtype == np.float64
