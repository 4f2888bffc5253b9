"""The working precision, which follows JAX's flag."""

from typing import Any

import jax
import numpy as np


def float_dtype() -> np.dtype[Any]:
    return np.dtype(jax.dtypes.canonicalize_dtype(np.float64))


def epsilon() -> float:
    return float(np.finfo(float_dtype()).eps)


def default_tol() -> float:
    return 1e-6 if float_dtype() == np.float64 else 1e-3
