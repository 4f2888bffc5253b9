"""What can go wrong in a fit, and the warnings that say so."""

import enum
import os
import sys
import warnings
from collections.abc import Iterable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Int

from jaxlin._run.context import holding
from jaxlin._run.tracing import if_concrete

_quiet = ContextVar("quiet", default=False)


class Status(enum.IntFlag):
    """Bit flags that mark a doubtful result. Results hold them as integer arrays.

    Examples:
        >>> Status(20)
        <Status.SEPARATED|MISSING_CLASS: 20>
    """

    OK = 0
    MAX_STEPS = 1
    DIVERGED = 2
    SEPARATED = 4
    SINGULAR = 8
    MISSING_CLASS = 16
    INVALID_INPUT = 32


class FitWarning(UserWarning):
    """A result's `status` is not `OK`, or there is another reason to doubt it."""


class PrecisionWarning(UserWarning):
    """Float64 data or parameters lose digits in a call that computes in float32."""


ADVICE = {
    Status.MAX_STEPS: "the solver stopped short of `tol`. Raise `max_steps`, change a step size "
    "that creeps or oscillates, or, if rounding is the limit, look for a wild cell, subtract a "
    "typical value from a far `y`, raise `tol` or use float64",
    Status.DIVERGED: "the objective rose, oscillated or stopped being finite. Lower the step size, "
    "scale the columns, or look for a row whose log-likelihood overflows, even at weight 0",
    Status.SEPARATED: "the fit keeps improving as coefficients grow, as when a hyperplane "
    "separates the classes or a level's counts are all 0, and no finite optimum was found. Add a "
    "penalty, such as `l2=1.0`",
    Status.SINGULAR: "the training rows do not determine the parameters in this precision. Drop "
    "collinear or constant columns, raise the penalty, scale the columns or use float64",
    Status.MISSING_CLASS: "the training rows lack a class, which gets probability 0. Drop or "
    "merge the rare class",
    Status.INVALID_INPUT: "the data or the settings are not finite or out of range, or no "
    "training row is left. Call outside `jit`, `vmap` and `grad` for a message with the place. "
    "If you wrote the `Model`, its `log_likelihood` may ignore the held-out rows, whose weight is "
    "0: take each row's value, or its share of its group's, from unweighted sums",
}
OwnAdvice: TypeAlias = dict[Status, str | None] | None


def flag(condition: ArrayLike, status: Status) -> Int[Array, "..."]:
    """`status` where `condition` holds, and `OK` elsewhere."""
    return jnp.where(condition, np.int32(status), np.int32(Status.OK))


def any_flag(status: Int[Array, "..."], axis: int) -> Array:
    """All the flags along an axis."""
    return jax.lax.reduce_or(status.astype(np.int32), (axis,))


def converged(status: Any) -> Any:
    """Whether the solver reached an optimum, which a missing class does not prevent."""
    return (status & ~int(Status.MISSING_CLASS)) == 0


def describe(status: Any, unit: str = "rows") -> str:
    """A status array in a few words."""
    status = np.asarray(status)
    if not status.any():
        return "OK"
    return ", ".join(_count(status, kind, unit) for kind in ADVICE if (status & int(kind)).any())


def report(status: Any, own: OwnAdvice = None, doubts: Iterable[str] = ()) -> None:
    """Give one `FitWarning` for all that is flagged, unless `status` is traced.

    Args:
        status: A scalar, or one entry per row.
        own: A flag's cause and remedy, where a model has its own.
        doubts: More lines for the same warning.
    """
    if (status := if_concrete(status)) is not None:
        warn_of([*explain_flags(status, own), *doubts])


def explain_flags(status: Any, own: OwnAdvice, unit: str = "rows") -> list[str]:
    """A line for each flag that is set, with its cause and remedy."""
    if not (status := np.asarray(status)).any():
        return []
    return [
        f"{_count(status, kind, unit)}: {(own or {}).get(kind) or advice}."
        for kind, advice in ADVICE.items()
        if (status & int(kind)).any()
    ]


def consequences(status: Any, of_failure: str) -> list[str]:
    """What a warning says was done about flagged folds."""
    status, lines = np.asarray(status), []
    if not converged(status).all():
        lines.append(of_failure)
    if (status & int(Status.MISSING_CLASS)).any():
        lines.append("A log loss leaves out the rows whose own class their fold lacks.")
    return lines


def quietly() -> AbstractContextManager[None]:
    """A block without `FitWarning`s. Unlike `catch_warnings`, it holds for one thread alone."""
    return holding(_quiet, True)


def warn_of(doubts: list[str]) -> None:
    if doubts and not _quiet.get():
        warn("\n".join(doubts), FitWarning)


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the user's line: Python shows a warning once for each line that it points to."""
    libraries = tuple(path + os.sep for path in (*sys.modules["jaxlin"].__path__, *jax.__path__))
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(libraries):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def _count(status: np.ndarray, kind: Status, unit: str) -> str:
    if status.ndim == 0:
        return str(kind.name)
    rows = np.flatnonzero(status & int(kind))
    first = ", ".join(map(str, rows[:5])) + (", ..." if rows.size > 5 else "")
    return f"{kind.name} in {rows.size} of {status.size} {unit} ({first})"
