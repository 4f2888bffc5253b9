"""A setting that holds within one block, for one thread."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")


@contextmanager
def holding(variable: ContextVar[T], value: T) -> Iterator[None]:
    """A block in which `variable` has this value."""
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
