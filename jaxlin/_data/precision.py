"""The working precision, which follows JAX's flag."""

from typing import Any

import jax
import numpy as np


def float_dtype() -> np.dtype[Any]:
    return np.dtype(jax.dtypes.canonicalize_dtype(np.float64))


def narrowed(leaf: Any) -> Any:
    """NumPy floats in the working precision.

    JAX 0.10 does not narrow an array that a program has once captured with the x64 flag on.
    """
    floats = isinstance(leaf, np.ndarray) and leaf.dtype.kind == "f"
    return leaf.astype(float_dtype(), copy=False) if floats else leaf


def epsilon() -> float:
    return float(np.finfo(float_dtype()).eps)


def least_share() -> float:
    """A difference is trusted if it keeps this share of the total: a quarter of the digits go."""
    return float(epsilon() ** 0.25)


def negligible() -> float:
    """A relative gap that rounding alone may have made."""
    return float(epsilon() ** 0.75)


def default_tol() -> float:
    return 1e-6 if float_dtype() == np.float64 else 1e-3
