"""What makes a public function a plain one, and the precision that it computes in.

Every public function and method that uses JAX has one of these decorators. A concrete call then

- computes in the precision that its decorator chooses, whatever JAX's flag says;
- runs on the kind of device that its mesh or its rows are on;
- has finished when it returns, since JAX would go on reading the user's arrays;
- probes each of the user's own functions once, as `_run/user_code.py` describes.

A call under a transform follows the flag, and one within another call follows that call.
"""

import functools
import inspect
import itertools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeAlias, TypeVar

import jax
import numpy as np
from jax.experimental.sparse import BCOO

from jaxlin._data.narrowing import narrowed_params
from jaxlin._data.record import Record
from jaxlin._data.sparse import Sparse
from jaxlin._run.device import current_device, following
from jaxlin._run.fork import refuse_if_forked
from jaxlin._run.tracing import in_transform
from jaxlin._run.user_code import one_call, within_a_call

P = ParamSpec("P")
T = TypeVar("T")

# From a call's first argument and its rows: whether to use float64, or `None` to follow the flag.
Choice: TypeAlias = Callable[[Any, Any], bool | None]

ROWS = "X", "data", "counts", "x", "q", "eta"  # the names of an argument that holds rows
PARAMS = "params", "init", "linear", "reference", "prior", "gamma"
NO_ROWS: Any = object()


def follows_rows(fn: Callable[P, T]) -> Callable[P, T]:
    """For a verb, a formula or a model's method: float64, unless the rows are a JAX array."""
    return _entry_point(fn, lambda _, rows: _is_from_host(rows) or None)


def follows_flag(fn: Callable[P, T]) -> Callable[P, T]:
    """For a function that has no rows."""
    return _entry_point(fn, lambda *_: None)


def follows_values(fn: Callable[P, T]) -> Callable[P, T]:
    """For a method of parameters, which a user may also have built: float64 if those are, too."""

    def choose(values: Any, rows: Any) -> bool | None:
        if own := _is_float64(values):
            return True
        return (own is None if rows is NO_ROWS else _is_from_host(rows)) or None

    return _entry_point(fn, choose, reads_first=True)


def follows_result(field: str) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """For a method of a result: the precision that this field was computed in, for any rows."""
    return functools.partial(
        _entry_point, choose=lambda result, _: _is_float64(getattr(result, field)), reads_first=True
    )


def _entry_point(fn: Callable[P, T], choose: Choice, reads_first: bool = False) -> Callable[P, T]:
    """With `reads_first`, the first argument holds parameters, as those named in `PARAMS` do."""
    names = list(inspect.signature(fn).parameters)
    # A user's method may give its rows any name. They come last.
    unnamed = names[-1] if names and not reads_first else ""
    rows_name = next((name for name in ROWS if name in names), unnamed)
    held = {*PARAMS, *names[:reads_first]}

    def named(args: tuple[Any, ...]) -> list[tuple[str, Any]]:
        return list(zip(itertools.chain(names, itertools.repeat("")), args, strict=False))

    def run(*args: Any, **kwargs: Any) -> T:
        if not jax.enable_x64.value:
            args = tuple(_narrowed(*pair, held) for pair in named(args))
            kwargs = {name: _narrowed(name, value, held) for name, value in kwargs.items()}
        return fn(*args, **kwargs)

    def in_precision(wanted: bool | None, args: tuple[Any, ...], kwargs: dict[str, Any]) -> T:
        flag = jax.enable_x64.value
        if wanted in (None, flag) or (wanted and not _has_float64()):
            return jax.block_until_ready(run(*args, **kwargs))
        views = {name: _as_views(name, value, held) for name, value in kwargs.items()}
        with jax.enable_x64(wanted):
            result = run(*(_as_views(*pair, held) for pair in named(args)), **views)
            jax.block_until_ready(result)
        return result if flag else _as_numpy(result)

    @functools.wraps(fn)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        if within_a_call():
            return run(*args, **kwargs)
        refuse_if_forked()
        given = dict(named(args)) | kwargs
        rows = given.get(rows_name, NO_ROWS)
        with one_call(), following(given.get("mesh"), _numbers_of(rows)):
            if in_transform():
                return run(*args, **kwargs)
            return in_precision(choose(given.get(names[0]), rows) if names else None, args, kwargs)

    return wrapper


def _narrowed(name: str, value: Any, held: set[str]) -> Any:
    """Parameters, and rows that have been read already. The reader narrows all other rows."""
    if name in held or (name in ROWS and isinstance(value, Record)):
        return narrowed_params(value, type(value).__name__ if name == "self" else name)
    return value


def _as_views(name: str, value: Any, held: set[str]) -> Any:
    """While a user's float32 jaxpr holds a NumPy array, JAX narrows that very object everywhere."""
    if not (name in held or isinstance(value, np.ndarray | Record)):
        return value
    leaves, structure = jax.tree.flatten(value)
    if not any(isinstance(leaf, np.ndarray) for leaf in leaves):
        return value
    views = [leaf.view() if isinstance(leaf, np.ndarray) else leaf for leaf in leaves]
    return jax.tree.unflatten(structure, views)


def _numbers_of(rows: Any) -> Any:
    """The array within a `Data` or a sparse matrix of JAX's. Any other rows stay as they are."""
    if isinstance(rows, Record):
        rows = getattr(rows, "X", rows)
    if isinstance(rows, BCOO):
        return rows.data
    return rows.values if isinstance(rows, Sparse) else rows


def _is_from_host(rows: Any) -> bool:
    return not isinstance(_numbers_of(rows), jax.Array)


def _is_float64(tree: Any) -> bool | None:
    """Whether any of its arrays is, or `None` if it has no array of floats."""
    types: list[Any] = [getattr(leaf, "dtype", None) for leaf in jax.tree.leaves(tree)]
    sizes = [dtype.itemsize for dtype in types if getattr(dtype, "kind", None) == "f"]
    return max(sizes) >= 8 if sizes else None


def _has_float64() -> bool:
    return current_device().platform in ("cpu", "gpu")


def _as_numpy(result: T) -> T:
    """With the flag off, JAX would narrow its own float64 arrays wherever they are used."""

    def is_numbers(leaf: Any) -> bool:
        return isinstance(leaf, jax.Array) and isinstance(leaf.dtype, np.dtype)  # not a key

    def stored(leaf: Any) -> Any:
        """Read-only, or `coef = fitted.params.coef; coef *= 10` would change the fit."""
        if is_numbers(leaf):
            (leaf := np.array(leaf)).flags.writeable = False
            return leaf[()]
        return leaf

    def given(part: Any) -> Any:
        if isinstance(part, Record):  # rebuilding one without need would sort its dicts
            has_numbers = any(map(is_numbers, jax.tree.leaves(part)))
            return jax.tree.map(stored, part) if has_numbers else part
        return np.array(part)[()] if is_numbers(part) or type(part) is np.ndarray else part

    if not any(isinstance(leaf, jax.Array | np.ndarray) for leaf in jax.tree.leaves(result)):
        return result
    return jax.tree.map(given, result, is_leaf=lambda part: isinstance(part, Record))
