"""The options that every fit takes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxlin._data.precision import default_tol, float_dtype
from jaxlin._data.record import Record, static
from jaxlin._data.text import brief
from jaxlin._run.tracing import is_traced

NEWTON_STEPS = 200
OPTIMIZER_STEPS = 10_000


@dataclass(frozen=True)
class Solver(Record):
    """`tol` and `max_steps` are leaves, so that a new value does not compile again.

    Attributes:
        init: The params to start from, if the user gave any.
        scored: Marks the rows whose predictions the fit must determine, even if their weight is 0,
            as a held-out row's is. Any other row of weight 0 counts as deleted.
    """

    tol: Any
    max_steps: Any
    optimizer: Any = static()
    init: Any = None
    scored: Any = None


def is_optimizer(given: Any) -> bool:
    return hasattr(given, "init") and hasattr(given, "update")


def read_solver(optimizer: Any = None, tol: Any = None, max_steps: Any = None) -> Solver:
    """Check the options and fill in their defaults."""
    if optimizer is not None and not is_optimizer(optimizer):
        raise TypeError(
            f"optimizer must be an optax optimizer, such as optax.lbfgs(), not {optimizer!r}."
        )
    if tol is None:
        tol = default_tol()
    if max_steps is None:
        max_steps = NEWTON_STEPS if optimizer is None else OPTIMIZER_STEPS
    if not is_traced(tol):
        if np.ndim(tol) or not 0 <= tol < np.inf:
            raise ValueError(f"tol must be a finite number, 0 or more, not {brief(tol)}.")
        tol = np.asarray(tol, float_dtype())
    if not is_traced(max_steps):
        if np.ndim(max_steps) or max_steps % 1 or max_steps < 0:
            raise ValueError(
                f"max_steps must be a whole number, 0 or more, not {brief(max_steps)}."
            )
        max_steps = np.int32(min(int(float(max_steps)), 2**30))
    return Solver(tol, max_steps, optimizer)
