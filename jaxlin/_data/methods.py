"""Making entry points of the methods of a `Model` or a `Family`, and watching those of a user."""

import functools
import inspect
import numbers
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np

from jaxlin._data.entry import follows_rows
from jaxlin._data.text import brief
from jaxlin._run.tracing import pinned
from jaxlin._run.user_code import call_watched

T = TypeVar("T")


def open_methods(cls: type, base: type, names: tuple[str, ...], *, elementwise: bool) -> None:
    """Make entry points of the methods that a new subclass of `base` brings.

    Called directly, such a method multiplies as it does within a verb, on a GPU too. If a user
    wrote it, the programs that call it watch it.

    Args:
        elementwise: Whether they take vectors of any length, so that one probe serves for all.
    """
    for name in names:
        owner = next((each for each in cls.__mro__ if name in vars(each)), base)
        if owner is not cls and issubclass(owner, base):
            continue
        given = vars(owner)[name]
        bound = inspect.isfunction(given)
        if not (bound or isinstance(given, staticmethod | classmethod)):
            if callable(given) or isinstance(given, functools.partialmethod):
                setattr(cls, name, _OtherMethod(given, elementwise))
            continue
        method = given if bound else given.__func__
        if not owner.__module__.startswith("jaxlin."):
            method = _watched(method, name if bound else None, elementwise)
        method = follows_rows(pinned(method))
        setattr(cls, name, method if bound else type(given)(method))


class _OtherMethod:
    """A callable object or a `partialmethod`, which its class still shows as the user gave it."""

    def __init__(self, given: Any, elementwise: bool) -> None:
        def method(owner: Any, *args: Any, **kwargs: Any) -> Any:
            return self._bound(owner, type(owner))(*args, **kwargs)

        self._given, self._method = given, follows_rows(pinned(_watched(method, None, elementwise)))

    def __get__(self, owner: Any, cls: type) -> Any:
        return self._bound(None, cls) if owner is None else functools.partial(self._method, owner)

    def _bound(self, owner: Any, cls: type) -> Any:
        given = self._given
        return given.__get__(owner, cls) if hasattr(given, "__get__") else given


def _watched(method: Callable[..., T], name: str | None, elementwise: bool) -> Callable[..., T]:
    """With a `name`, its probe looks the method up, and so also sees one that has replaced it."""

    def as_probed(leaf: Any) -> Any:
        vector = elementwise and isinstance(leaf, jax.Array | np.ndarray) and leaf.ndim == 1
        return np.zeros(2, leaf.dtype) if vector else leaf

    def probe(args: tuple[Any, ...], kwargs: dict[str, Any]) -> T:
        return (getattr(type(args[0]), name) if name else method)(*args, **kwargs)

    @functools.wraps(method)
    def wrapper(*args: Any, **kwargs: Any) -> T:
        def call() -> T:
            result = method(*args, **kwargs)
            return _only_arrays(result, method) if name in ("init", "fit") else result

        return call_watched(call, probe=(probe, tuple(map(as_probed, args)), kwargs))

    return wrapper


def _only_arrays(result: T, method: Any) -> T:
    for path, leaf in jax.tree.leaves_with_path(result):
        if not (isinstance(leaf, numbers.Number) or hasattr(leaf, "dtype")):
            raise TypeError(
                f"{getattr(method, '__qualname__', method)} gave {brief(leaf)} at "
                f"{jax.tree_util.keystr(path) or 'the top'}, and params must hold only arrays and "
                "numbers. Keep anything else in a field of the model, marked with jl.static. With "
                "Equinox or Flax, split the module, and keep its other part there."
            )
    return result
