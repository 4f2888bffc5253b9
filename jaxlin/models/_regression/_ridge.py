"""Ridge regression under a transform, where only the program can tell if the closed form serves.

One decomposition of the rows serves all outcomes and penalties of a `vmap`. The general solver
takes over for derivatives, for rows of weight 0, and where the closed form proves too little.
"""

from dataclasses import replace
from functools import partial
from typing import TypeAlias

import jax
import jax.numpy as jnp

from jaxlin._engine.folds import Folds
from jaxlin._engine.hold_out import hold_out, trace_plan
from jaxlin._engine.route import Route
from jaxlin._engine.stage import Plan
from jaxlin._engine.task import Outcome, Task
from jaxlin._glm.spectral import Spectral, Spectrum, ridge_of
from jaxlin._run.blockwise import blockwise
from jaxlin._run.control import mostly
from jaxlin._run.program import Program
from jaxlin._run.tracing import opaque
from jaxlin.models._regression._forecasts import with_own_values
from jaxlin.optim._implicit import unless_differentiated

Job: TypeAlias = tuple[Task, Folds, Spectrum]


@Program
def hold_out_ridge(task: Task, folds: Folds) -> Outcome:
    def run() -> Outcome:
        X, weights = opaque(jax.lax.stop_gradient((task.data.X, task.data.weights)))
        job = task, folds, Spectrum.of(X, weights, intercept=task.model.intercept)
        return unless_differentiated(_in_closed_form, _by_steps, job)

    return blockwise(run)


def _in_closed_form(job: Job) -> Outcome:
    task, folds, spectrum = opaque(job)
    task, model, data = replace(task, differentiable=False), task.model, task.data
    stage = Spectral.prepare(task, model._spec_for(data), spectrum)
    serves = jnp.all(data.weights > 0) & spectrum.serves(ridge_of(model.l2, model.family))
    if folds.by_row:
        found, proven = stage.solve_each_row, stage.proves_each_row() & model._accepts(data)
    else:
        solved = trace_plan(Plan((stage,)), task, folds)
        found, proven = lambda: solved, jnp.all(solved.error_bound < jnp.inf)

    def closed() -> Outcome:
        return replace(with_own_values(task, folds, found()), route=stage.route)

    return mostly(serves & proven, closed, partial(_by_steps, job))


def _by_steps(job: Job) -> Outcome:
    """Its route is the closed form's, since both ways must give the same type."""
    return replace(hold_out(*job[:2], progress=False), route=Route.SPECTRAL)
