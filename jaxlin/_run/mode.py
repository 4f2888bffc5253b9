"""What the user and the verbs say of the choice between compiling and evaluating."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Literal

from jaxlin._run.context import holding

MODES = ("auto", "always", "never")
VARIABLE = "JAXLIN_COMPILATION"

_chosen: ContextVar[str | None] = ContextVar("compilation", default=None)
_repeats = ContextVar("repeats", default=1)


@contextmanager
def compilation(mode: Literal["auto", "always", "never"]) -> Iterator[None]:
    """Choose whether the calls in a `with` block are compiled, or evaluated at once with NumPy.

    The two ways agree but for rounding. A call on an accelerator, on a mesh, or under `jit`, `vmap`
    or `grad` is compiled in every mode. Outside any block the mode is that of the environment
    variable `JAXLIN_COMPILATION`, or else `"auto"`. A block holds for its own thread.

    Args:
        mode: `"auto"` evaluates a program until its work has cost about as much as compiling
            would. `"always"` compiles it at its first call. `"never"` compiles only what cannot be
            evaluated.

    Examples:
        >>> import jaxlin as jl
        >>> with jl.compilation("never"):
        ...     float(jl.loo(jl.LDA(), [0, 1, 2, 7, 8, 9], [0, 0, 0, 1, 1, 1]).error)
        0.0
    """
    with holding(_chosen, _checked(mode, "mode")):
        yield


def repeated(times: int) -> AbstractContextManager[None]:
    """A block whose programs will be called for this many such blocks, this one included."""
    return holding(_repeats, times * _repeats.get())


def count_repeats() -> int:
    return _repeats.get()


def current_mode() -> str:
    return _chosen.get() or _checked(os.environ.get(VARIABLE) or "auto", VARIABLE)


def _checked(mode: str, name: str) -> str:
    if mode not in MODES:
        raise ValueError(f'{name} must be "auto", "always" or "never", not {mode!r}.')
    return mode
