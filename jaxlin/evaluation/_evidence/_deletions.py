"""The fit to all rows and that of each fold, solved tightly enough to be subtracted."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxlin._data.data import Data
from jaxlin._data.precision import float_dtype
from jaxlin._data.status import Status
from jaxlin._engine.devices import Mesh, fetch
from jaxlin._engine.estimate import Estimate
from jaxlin._engine.folds import Folds
from jaxlin._engine.model import Model
from jaxlin._engine.task import Task
from jaxlin._run.memory import check_fits
from jaxlin.evaluation._fitting._fit import fit_rows, params_bytes
from jaxlin.optim._solver import Solver

# Shares of the default `tol`. A row moves the fit by about 1/n, and a well predicted one by far
# less, so at the default itself a small change could be all error.
TIGHTER = {"float64": (1e-4, 1e-2), "float32": (1e-2, 1e-1)}
COPIES = 8  # of the folds' params, that are held at once while their changes are scaled


@dataclass(frozen=True)
class Deletions:
    """`without` has a stack of params and a status for each fold. All are NumPy arrays."""

    full: Estimate
    without: Estimate


def check_room(model: Model, data: Data, solver: Solver, folds: Folds) -> None:
    check_fits(
        COPIES * folds.count * params_bytes(model, data, solver),
        f"The changes of {folds.count:,} folds",
        "Pass groups, or for a row of interest call jl.fit with that row's weight 0.",
    )


def solvers_to_try(model: Model, solver: Solver, *, tol_given: bool) -> list[Solver]:
    """The tightest first, and last the one that was asked for."""
    # Tuned passes over a setting that stops short of `tol`, so a tighter one could change its
    # choice. It fits each fold's choice afresh, which gives more digits anyway.
    if tol_given or solver.optimizer is not None or model._traits.nests:
        return [solver]
    shares = TIGHTER[float_dtype().name]
    return [*(replace(solver, tol=np.asarray(solver.tol * share)) for share in shares), solver]


def fit_deletions(
    model: Model,
    data: Data,
    folds: Folds,
    solvers: list[Solver],
    *,
    progress: bool | None,
    mesh: Mesh,
) -> Deletions:
    """Each fit is from the first of the `solvers` whose `tol` rounding lets it reach."""
    while True:
        full = fetch(fit_rows(model, data, solvers[0]))
        if len(solvers) == 1 or not _stopped_short(full.status):
            break
        solvers = solvers[1:]

    def fit_folds(solver: Solver) -> Estimate:
        task = Task(
            model=model,
            data=data,
            solver=solver,
            width=folds.width,
            plain=solver.optimizer is not None,
            keep_params=True,
            mesh=mesh,
        )
        found = model._hold_out(task, folds, progress)
        return fetch(Estimate(found.params, found.status))

    without = fit_folds(solvers[0])
    for solver in solvers[1:]:
        if (short := _stopped_short(without.status)).any():
            without = jax.tree.map(partial(where_folds, short), fit_folds(solver), without)
    return Deletions(full, without)


def where_folds(marks: np.ndarray, marked: Any, others: np.ndarray) -> np.ndarray:
    """`np.where` along the first axis."""
    return np.where(marks.reshape(-1, *[1] * (others.ndim - 1)), marked, others)


def _stopped_short(status: Any) -> Any:
    return (status & int(Status.MAX_STEPS)) != 0
