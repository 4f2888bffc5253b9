"""Checking a model together with its data."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin._data.inputs import Table, read_table
from jaxlin._data.precision import float_dtype
from jaxlin._data.tracing import is_traced
from jaxlin._engine.model import Model
from jaxlin.optim._solver import Solver, read_solver


def read_arguments(
    model: Model,
    X: Any,
    y: Any,
    weights: Any,
    groups: Any,
    n_classes: int | None,
    n_groups: int | None,
) -> tuple[Model, Table]:
    """The model and the data, in the one form that compiled programs are keyed on."""
    if not isinstance(model, Model):
        raise TypeError(
            f"model must be an instance of jl.Model, such as jl.Logistic(), not {model!r}."
        )
    table = read_table(
        X,
        y,
        weights,
        groups,
        n_classes,
        n_groups,
        classifier=model._is_classifier,
        takes=model._takes,
    )
    model = model._checked(table)
    model._check_rows(table.data.X, table.columns)
    return jax.tree_util.tree_map_with_path(_as_setting, model), table


def read_solver_for(model: Model, optimizer: Any, tol: Any, max_steps: Any) -> Solver:
    if optimizer is not None:
        model._check_optimizer()
    return read_solver(optimizer, tol, max_steps)


def _as_setting(path: Any, leaf: Any) -> Any:
    """`1`, `1.0` and `np.float32(1)` must not compile three programs."""
    if isinstance(leaf, jax.Array) and (is_traced(leaf) or leaf.ndim > 0 or not _is_real(leaf)):
        return leaf
    array = np.asarray(leaf)
    if array.dtype.kind in "USO":
        raise TypeError(
            f"The setting model{jax.tree_util.keystr(path)} is {leaf!r}, which is not a number. "
            "Declare such a field with jl.static()."
        )
    if array.ndim == 0 and _is_real(array):
        return float(array)
    return array.astype(float_dtype()) if array.dtype.kind == "f" else array


def _is_real(array: Any) -> bool:
    return any(jnp.issubdtype(array.dtype, kind) for kind in (np.integer, np.floating))
