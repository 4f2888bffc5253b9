"""Leave-one-out cross-validation of all rows at once."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np
import optax

from jaxlin._data.data import Data
from jaxlin._data.entry import follows_rows
from jaxlin._data.inputs import Table
from jaxlin._data.status import report
from jaxlin._engine.devices import Mesh, read_mesh
from jaxlin._engine.folds import Folds, partition
from jaxlin._engine.forecast import Forecast, rows_of
from jaxlin._engine.model import Model
from jaxlin._engine.task import Outcome, Task
from jaxlin._engine.traits import Prediction
from jaxlin._run.memory import check_fits
from jaxlin._run.program import to_device
from jaxlin._run.tracing import if_concrete, namespace, opaque, runs_traced
from jaxlin.evaluation._common._arguments import check_folds, read_arguments, read_solver_for
from jaxlin.evaluation._common._culprits import name_culprits
from jaxlin.evaluation._common._scores import own_copy
from jaxlin.evaluation._fitting._fit import params_bytes
from jaxlin.evaluation._fitting._held_out import HeldOut
from jaxlin.evaluation._fitting._survival import FoldFits
from jaxlin.optim._solver import Solver


@follows_rows
def loo(
    model: Model,
    X: Any,
    y: Any = None,
    *,
    weights: Any = None,
    groups: Any = None,
    offset: Any = None,
    n_classes: int | None = None,
    n_groups: int | None = None,
    method: Literal["auto", "refit"] = "auto",
    keep_params: bool = False,
    optimizer: optax.GradientTransformation | None = None,
    tol: float | None = None,
    max_steps: int | None = None,
    progress: bool | None = None,
    mesh: Mesh = None,
) -> HeldOut:
    """Predict each row from the model fitted without it.

    The arguments not listed here are those of `fit`.

    Args:
        groups: Rows of one group are held out together.
        method: `"auto"` takes the model's shortcut if it has one. `"refit"` forces a whole
            fit for each fold, by mapping the model's `fit` over the folds' row weights with
            `jax.vmap`, and so does an `optimizer`.
        keep_params: Whether to keep the parameters fitted without each row.
        tol: For the shortcut of the linear models, the limit on `error_bound`. With the
            identity link, that limit is `tol` times the standard deviation of `y`.
        max_steps: A shortcut allows that many of each kind of step.
        progress: Whether to show a progress bar. By default a call that lasts over a second shows
            one on a terminal or in a notebook. A transformed call shows none.
        mesh: A `jax.sharding.Mesh`, whose devices share the folds. Each holds all rows.

    Examples:
        >>> import jaxlin as jl
        >>> held = jl.loo(jl.Logistic(), [0, 0, 0, 0, 0, 0], [0, 0, 0, 1, 1, 1])
        >>> [round(p, 3) for p in held.proba[:, 1].tolist()]
        [0.6, 0.6, 0.6, 0.4, 0.4, 0.4]
    """
    if method not in ("auto", "refit"):
        raise ValueError(f'method must be "auto" or "refit", not {method!r}.')
    model, table = read_arguments(model, X, y, weights, groups, n_classes, n_groups, offset)
    check_folds(table)
    solver = read_solver_for(model, optimizer, tol, max_steps)
    mesh = read_mesh(mesh, model, table.data, solver, method, bool(keep_params))
    held = hold_out_rows(
        model,
        table,
        solver,
        keep_params=bool(keep_params),
        plain=method == "refit" or optimizer is not None,
        progress=progress,
        mesh=mesh,
    )
    if (status := if_concrete(held.status)) is not None:
        report(status, model._traits.advice, name_culprits(model, table, status, by_row=True))
    return held


def hold_out_rows(
    model: Model,
    table: Table,
    solver: Solver,
    *,
    keep_params: bool,
    plain: bool = False,
    progress: bool | None = None,
    mesh: Mesh = None,
) -> HeldOut:
    """`loo` of arguments that have been read, without its warning."""
    data = table.data
    if keep_params:
        _check_kept(model, data, solver)
    has_curves = model._traits.prediction is Prediction.HAZARD
    folds, fold_of_row = partition(data)
    traced = runs_traced(model, data, solver)
    task = Task(
        model=model,
        data=data,
        solver=solver,
        width=folds.width,
        plain=plain,
        keep_params=keep_params or has_curves,
        traced=traced,
        differentiable=traced,
        mesh=mesh,
    )
    outcome = model._hold_out(task.sent(), folds, progress)
    shown = outcome if keep_params else replace(outcome, params=None)
    held = _by_row(task, shown, folds, fold_of_row, table)
    if not has_curves:
        return held
    model, data = own_copy((model, data))
    return replace(held, _fold_fits=FoldFits(model, outcome.params, data))


def _check_kept(model: Model, data: Data, solver: Solver) -> None:
    each, n_rows = params_bytes(model, data, solver), len(data.weights)
    check_fits(
        2 * n_rows * each,  # they are stored by fold, and then by row
        f"With keep_params, {n_rows:,} sets of parameters of {each / 1e6:.3g} MB each",
        "Leave it out, and for a row of interest call jl.fit with that row's weight 0.",
    )


def _by_row(task: Task, outcome: Outcome, folds: Folds, fold_of_row: Any, table: Table) -> HeldOut:
    data, entry_of_row = table.data, namespace(folds).argsort(folds.rows)
    values, traits = rows_of(outcome.values, entry_of_row), task.model._traits
    by_row = {
        "error_bound": outcome.error_bound[entry_of_row],
        "status": outcome.status[fold_of_row],
        "params": rows_of(outcome.params, fold_of_row),
        "fold": fold_of_row.astype(np.int32),
        "_log_score": values,
        "_scores": None,
        "_ambiguous": None if traits.ambiguous is None else traits.ambiguous(values),
        "_route": np.full(len(entry_of_row), outcome.route, np.int8),
    }
    if traits.is_classifier:
        y = opaque(data.y) if task.traced else data.y
        by_row |= {"_log_score": values[np.arange(len(values)), y], "_scores": values}
    elif isinstance(values, Forecast):
        by_row |= {"_log_score": values.log_score, "_means": values.mean}
        by_row["_deviances"] = values.deviance
    y, weights = own_copy((data.y, data.weights))
    return HeldOut(**to_device(by_row), _y=y, _weights=weights, _labels=table.labels)
