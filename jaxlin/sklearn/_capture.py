"""Capturing one thread's warnings, while those of other threads go their usual way.

`warnings.catch_warnings` swaps the whole process's state. If two such blocks overlap, the later one
restores the state of the earlier, and every warning after that is lost.
"""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_caught: ContextVar[list[Warning] | None] = ContextVar("caught", default=None)
_lock = threading.Lock()
_n_open = 0
_original: tuple[Any, Any] = None, None  # the filters and `showwarning`, while any block is open


class _WhileCapturing(type):
    def __subclasscheck__(cls, category: type) -> bool:
        return _caught.get() is not None


class Captured(Warning, metaclass=_WhileCapturing):
    """As a filter's category, it matches all warnings of a capturing thread, and no others."""


@contextmanager
def captured_warnings() -> Iterator[list[Warning]]:
    """A block whose warnings are put in a list, whatever the filters say, and are not shown."""
    global _n_open, _original
    with _lock:
        if _n_open == 0:
            _original = warnings.filters, warnings.showwarning
            warnings.filters, warnings.showwarning = list(warnings.filters), _dispatcher()
        warnings.simplefilter("always", Captured)
        _n_open += 1
    token = _caught.set(caught := list[Warning]())
    try:
        yield caught
    finally:
        _caught.reset(token)
        with _lock:
            _n_open -= 1
            if _n_open == 0:
                warnings.filters, warnings.showwarning = _original


def _dispatcher() -> Any:
    show = warnings.showwarning

    def dispatch(message: Warning, *details: Any, **options: Any) -> None:
        if (caught := _caught.get()) is None:
            show(message, *details, **options)
        else:
            caught.append(message)

    return dispatch
