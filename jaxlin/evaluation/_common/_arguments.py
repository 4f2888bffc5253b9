"""Checking a model together with its data."""

import numbers
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin._data.data import Data
from jaxlin._data.inputs import Table, check_two_classes, read_table
from jaxlin._data.numbers import is_number
from jaxlin._data.precision import in_working_precision
from jaxlin._data.status import quietly
from jaxlin._data.text import brief
from jaxlin._engine.folds import partition
from jaxlin._engine.model import Model
from jaxlin._run.memory import check_fits
from jaxlin._run.tracing import is_traced, runs_traced
from jaxlin.optim._solver import Solver, read_solver

RUN_BYTES = 100  # of a run's metrics and status, with the copies that are made of them


def read_arguments(
    model: Model,
    X: Any,
    y: Any,
    weights: Any = None,
    groups: Any = None,
    n_classes: int | None = None,
    n_groups: int | None = None,
    offset: Any = None,
) -> tuple[Model, Table]:
    """The model and the data, in the one form that compiled programs are keyed on."""
    check_model(model)
    traits = model._traits
    check_takes_offset(model, offset)
    table = read_table(
        X,
        y,
        response=traits.response,
        takes=traits.takes,
        weights=weights,
        groups=groups,
        offset=offset,
        n_classes=n_classes,
        n_groups=n_groups,
    )
    for support in traits.supports:
        support.check(table.data.y)
    if traits.nests and table.data.groups is not None:  # which its fit will see only traced
        table = replace(table, data=replace(table.data, _buckets=partition(table.data)[0].shapes))
    model = settled(model, table)
    with quietly():  # it could only warn that a row of weight 0 has a new level
        model._check_rows(table.data.X, table.columns)
    return model, table


def check_model(model: Any) -> None:
    if not isinstance(model, Model):
        raise TypeError(
            f"model must be an instance of jl.Model, such as jl.Logistic(), not {brief(model)}."
        )


def check_takes_offset(model: Model, offset: Any) -> None:
    if offset is not None and not model._traits.takes_offset:
        raise TypeError(
            f"This {type(model).__name__} takes no offset. That is added to the one linear "
            "predictor of a GLM, Cox, Ordinal or two-class Logistic, which may be within Encoded, "
            "WithBasis, SelectFeatures or Tuned."
        )


def settled(model: Model, table: Table) -> Model:
    return jax.tree_util.tree_map_with_path(_as_setting, model._checked(table))


def count_folds(data: Data) -> int | None:
    """The rows or groups of positive weight; `None` if they are traced."""
    if is_traced(data.weights, data.groups):
        return None
    if data.groups is None:
        return int(np.count_nonzero(data.weights))
    return int(np.count_nonzero(np.bincount(data.groups, data.weights)))


def check_folds(table: Table) -> None:
    """Refuse rows of which none can be held out."""
    check_two_classes(table)
    if count_folds(table.data) == 1:
        fault = "X has a single row" if table.data.groups is None else "groups has a single group"
        raise ValueError(f"{fault} of positive weight. Holding it out leaves nothing to fit.")


def check_concrete(verb: str, *trees: Any) -> None:
    if runs_traced(*trees):
        raise TypeError(f"{verb} needs concrete arguments. Call it outside jit, vmap and grad.")


def read_count(name: str, value: Any, least: int = 1) -> int:
    if not isinstance(value, numbers.Integral) or isinstance(value, bool) or value < least:
        raise ValueError(f"{name} must be an integer, {least} or more, not {brief(value)}.")
    return int(value)


def read_runs(name: str, value: Any, least: int = 1) -> int:
    """A count of runs whose results are all kept."""
    count = read_count(name, value, least)
    check_fits(RUN_BYTES * count, f"With {name}={count:,}, the results", "Ask for fewer.")
    return count


def read_level(level: Any) -> float:
    if not is_number(level) or not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {brief(level)}.")
    return float(level)


def check_key(key: Any) -> None:
    if not isinstance(key, jax.Array | np.ndarray):
        raise TypeError(f"key must be a JAX key, such as jax.random.key(0), not {brief(key)}.")


def generator(key: Any, *stream: int) -> np.random.Generator:
    """Random numbers on the host that follow from a JAX key, whatever the precision."""
    check_key(key)
    return np.random.default_rng([*np.ravel(jax.random.key_data(key)).tolist(), *stream])


def generator_or_fixed(key: Any, *stream: int) -> np.random.Generator:
    """`None` stands for `jax.random.key(0)`, whose data is two zeros. Making it would compile."""
    return np.random.default_rng([0, 0, *stream]) if key is None else generator(key, *stream)


def read_solver_for(model: Model, optimizer: Any, tol: Any, max_steps: Any) -> Solver:
    if optimizer is not None:
        model._optimizer_view.check_optimizer()
    return read_solver(optimizer, tol, max_steps)


def _as_setting(path: Any, leaf: Any) -> Any:
    """`1`, `1.0` and `np.float32(1)` must not compile three programs."""
    if type(leaf) is float:
        return leaf
    if isinstance(leaf, jax.Array) and (is_traced(leaf) or leaf.ndim > 0 or not _is_real(leaf)):
        return in_working_precision(leaf)
    array = np.asarray(leaf)
    if array.dtype.kind in "USO":
        raise TypeError(
            f"The setting model{jax.tree_util.keystr(path)} is {brief(leaf)}, which is not a "
            "number. Declare such a field with jl.static()."
        )
    if array.ndim == 0 and _is_real(array):
        return float(array)
    return in_working_precision(array)


def _is_real(array: Any) -> bool:
    return any(jnp.issubdtype(array.dtype, kind) for kind in (np.integer, np.floating))
