"""The working precision: that of JAX's flag, as `entry.py` has set it for the present call."""

from typing import Any

import jax
import numpy as np

from jaxlin._run.tracing import is_traced


def float_dtype() -> np.dtype[Any]:
    return np.dtype(jax.dtypes.canonicalize_dtype(np.float64))


def in_working_precision(setting: Any) -> Any:
    """A copy of a concrete array of floats, as NumPy's. Any other setting stays as it is.

    JAX would not widen its own arrays, and gives a NumPy array that any jaxpr holds the precision
    of that jaxpr.
    """
    is_array = isinstance(setting, np.ndarray | jax.Array) and not is_traced(setting)
    floats = is_array and getattr(setting.dtype, "kind", None) == "f"
    return np.array(setting, float_dtype()) if floats else setting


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
