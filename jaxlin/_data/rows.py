"""Reading new rows: for a fit, which knows its columns, and for a formula."""

import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import narwhals.stable.v2 as nw
import numpy as np
import scipy.sparse

from jaxlin._data.categories import Kinds
from jaxlin._data.features import NUMBERS, Takes, convert_features, open_features
from jaxlin._data.names import Names
from jaxlin._data.numbers import as_objects, is_container
from jaxlin._run.program import Program

P = ParamSpec("P")
T = TypeVar("T")


def read_new_rows(
    X: Any,
    n_features: int,
    columns: Names = None,
    takes: Takes = NUMBERS,
    kinds: Kinds | None = None,
) -> Any:
    """`X` for a fit that has seen `n_features` columns, named `columns`, in the fit's order."""
    if columns is None and is_keyed(X):
        raise TypeError(
            "X is given by name, but the fit's columns have none. Pass rows as lists, in the order "
            "of its columns."
        )
    X, names = _open(X, replace(takes, no_columns=n_features == 0), columns)
    if names is not None and columns is not None and names != columns:
        X, names = X[:, _places(names, columns)], columns
    return _read(X, names, n_features, takes, kinds or Kinds())


def read_named_rows(X: Any, n_features: int, takes: Takes, own: Names) -> tuple[Any, Names]:
    """`X` for a formula, in its own order, and the names to match the parameters' `own` to."""
    X, names = _open(X, replace(takes, no_columns=n_features == 0), own)
    return _read(X, names, n_features, takes, Kinds()), names


def or_one_row(n_features: Callable[..., int]) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Lets a function of rows `X` take the single row that `vmap` gives it.

    A flat sequence is otherwise one column, which it cannot be where several are needed.

    Args:
        n_features: Gives the number needed, from the arguments before `X`.
    """

    def decorate(fn: Callable[P, T]) -> Callable[P, T]:
        place = list((signature := inspect.signature(fn)).parameters).index("X")

        @functools.wraps(fn)
        def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
            X = args[place] if len(args) > place else kwargs.get("X")
            if not isinstance(X, jax.core.Tracer) or X.ndim > 1:
                return fn(*args, **kwargs)
            given = list(signature.bind(*args, **kwargs).arguments.items())
            before, after = [value for _, value in given[:place]], dict(given[place + 1 :])
            one_response = any(
                value is not None and np.ndim(value) == 0 for value in after.values()
            )
            if X.size != n_features(*before) or (X.shape == (1,) and not one_response):
                return fn(*args, **kwargs)
            of_rows: Any = fn
            after = jax.tree.map(lambda value: jnp.asarray(value)[None], after)
            return of_rows(*before, X.reshape(1, -1), **after)[0]

        return wrapper

    return decorate


@Program
def first_entry(stacked: Any) -> Any:
    return jax.tree.map(lambda each: each[0], stacked)


def is_keyed(X: Any) -> bool:
    """Whether rows are given as dicts."""
    listed = isinstance(X, list | tuple) and X and all(isinstance(row, Mapping) for row in X)
    return bool(listed) or (isinstance(X, Mapping) and not scipy.sparse.issparse(X))  # DOK is one


def _open(X: Any, takes: Takes, expected: Names) -> tuple[Any, Names]:
    """`open_features`, also of a row as a dict, a list of those, or a dict of columns."""
    series = expected is not None and nw.dependencies.is_pandas_series(X)
    if series and _is_one_row(X.index, expected or ()):
        X = X.to_dict()  # one row of a frame
    if not is_keyed(X):
        return open_features(X, takes)
    if isinstance(X, Mapping) and X and all(map(is_container, X.values())):
        if len(set(map(len, X.values()))) > 1:
            raise ValueError("X is a dict of columns that differ in length.")
        X = [dict(zip(X, row, strict=True)) for row in zip(*X.values(), strict=True)] or [{}]
    rows = [X] if isinstance(X, Mapping) else X
    names = tuple(rows[0])
    for number, row in enumerate(rows):
        if odd := set(row) ^ set(names):
            raise ValueError(
                f"Rows 0 and {number} of X differ in the keys {sorted(odd, key=str)[:5]}. Give all "
                "rows the same, with None for a missing value."
            )
    cells = as_objects([row[name] for row in rows for name in names])
    return open_features(cells.reshape(len(rows), -1), takes)[0], names


def _is_one_row(index: Any, columns: tuple[Any, ...]) -> bool:
    """Whether a series is a frame's row. A single column, named 0, is also in a default index."""
    may_have_more = len(columns) > 1 or isinstance(columns[0], str) if columns else False
    return (
        index.is_unique
        and set(index) >= set(columns)
        and (may_have_more or len(index) == len(columns))
    )


def _places(names: tuple[Any, ...], columns: tuple[Any, ...]) -> list[int]:
    """Where each of the fit's `columns` lies among `names`, which may have others too."""
    places = {name: place for place, name in enumerate(names)}
    if missing := [name for name in columns if name not in places]:
        known = set(columns)
        extra = [name for name in names if name not in known]
        raise ValueError(
            f"X does not have the columns of the fit: it lacks {missing[:5]}"
            + f" and adds {extra[:5]}" * bool(extra)
            + ". Add what it lacks."
        )
    return [places[name] for name in columns]


def _read(X: Any, names: Names, n_features: int, takes: Takes, kinds: Kinds) -> Any:
    if X.shape[1] != n_features:
        remedy = "Pass the columns that it was given."
        if X.shape == (n_features, 1):
            remedy = "A single row needs shape (1, features): X[[i]], or frame.iloc[[i]]."
        raise ValueError(f"X has {X.shape[1]} column(s), but the fit has {n_features}. {remedy}")
    return convert_features(X, names, takes, kinds)[0]
