"""Which stages solve the folds of a penalised loss. No array's values enter that choice.

Every plan ends with `OwnNewton`, which solves any fold. A stage comes before it only where it is
at least twice as quick: `python -m benchmarks.stages` measures that.
"""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin._data.precision import float_dtype
from jaxlin._data.sparse import Sparse
from jaxlin._engine.folds import Folds
from jaxlin._engine.stage import Stage
from jaxlin._engine.task import Task
from jaxlin._glm.dual.stage import DualSteps
from jaxlin._glm.fit import Method, Newton
from jaxlin._glm.folds.full_fit import fit_all_rows
from jaxlin._glm.folds.missing import describe_missing
from jaxlin._glm.folds.own_newton import OwnNewton
from jaxlin._glm.folds.stage import SharedSteps
from jaxlin._glm.lasso.frozen import Frozen
from jaxlin._glm.lasso.own_support import OwnSupports
from jaxlin._glm.lasso.working_sets import WorkingSets, select_on_all_rows
from jaxlin._glm.shapes import MANY_FOLDS, MAX_RANK, Shapes, working_rows
from jaxlin._glm.space import choose_space
from jaxlin._glm.specification import Specification
from jaxlin._glm.spectral import Spectral, Spectrum
from jaxlin._glm.tall.stage import Expanded
from jaxlin._run.program import Program

NEAR = 0.1  # the `tol` of a fit that folds only start from

_working_rows, _choose_space = Program(working_rows), Program(choose_space)
_either = Program(jnp.logical_or)


def plan(
    spec: Specification, task: Task, folds: Folds, spectrum: Spectrum | None = None
) -> tuple[Stage, ...]:
    """Fit all rows, and give the stages for their folds, cheapest first."""
    shapes, (n_narrow, narrowest) = Shapes.of(spec, task.data), folds.shapes[-1]
    if isinstance(task.data.X, Sparse):
        task = replace(task, data=replace(task.data, X=_working_rows(task.data.X)))
    # Derivatives are attached to the solvers' answers afterwards.
    inputs = spec, task.data, task.solver
    fixed, data, solver = jax.lax.stop_gradient(inputs) if task.traced else inputs
    fit = Newton(spec=fixed, data=data, solver=solver)
    loose = replace(fit, solver=replace(solver, tol=np.asarray(NEAR, float_dtype())))
    own_columns, downdates = task.design is not None, shapes.suits_downdates(narrowest)
    # Derivatives need all of a span's digits. And under `vmap` every branch is run, so a second
    # way to the span, or to a gradient, would only add to the time.
    span_tol = None if task.traced else solver.tol
    rough = shapes.suits_rough_gradients and not task.traced
    shares_span = shapes.in_span and not (own_columns or shapes.standardize)
    stages: list[Stage] = []

    if spectrum is not None and narrowest <= MAX_RANK:
        return Spectral.prepare(task, spec, spectrum), OwnNewton(task, spec)

    if shapes.selects:
        shares_support = downdates and shapes.suits_frozen_support and not own_columns
        lasso = select_on_all_rows(fit if shares_support else loose, task)
        if shares_support:
            if shapes.n_scores > 1 or not task.traced:  # each stage makes one program larger
                stages.append(Frozen.prepare(task, spec, fit, lasso, rough=rough))
            if shapes.n_scores == 1:
                stages.append(OwnSupports.prepare(task, spec, fit, lasso))
        sizes = shapes.working_sizes(None if task.traced else int(lasso.selection.in_use))
        if sizes[0] <= shapes.n_features and not own_columns:
            stages.append(WorkingSets(task, spec, lasso, sizes[0]))
        start = lasso.start if own_columns else lasso.start.for_folds(by_eta=False)
        return *stages, *_own_newton(
            OwnNewton(task, spec, start), [Method(working_size=size) for size in sizes]
        )

    dual = shapes.suits_inner_products and narrowest == 1 and not own_columns
    gaps = None if task.design is None or shapes.in_span else task.design.gaps
    if downdates and not dual and (gaps is not None or not own_columns):
        if shapes.has_dear_hessian:  # then only the last step forms one
            rough_fit = replace(fit, margin=1e-2, method=Method(matrix_free=True))
            fit = replace(fit, start=rough_fit.warm_start().for_folds(by_eta=False))
        full, start, penalty = fit_all_rows(rough, fit, span_tol)
        doubts = full.doubts.with_pivotal(data, folds.width)
        # Where a column is nearly constant, only a fold's own fill shows whether it is.
        if gaps is not None:
            doubts = replace(doubts, unknown=_either(doubts.unknown, doubts.nearly_constant))
        full = replace(full, doubts=doubts)
        missing = None if gaps is None else describe_missing(gaps, data, full)
        if shapes.tall and n_narrow >= MANY_FOLDS:
            stages.append(Expanded.prepare(task, spec, full, missing))
        stages.append(SharedSteps(task, spec, full, missing))
        span = replace(full.problem.space, penalty=penalty) if shares_span else None
    else:
        span = _choose_space(fixed, data, span_tol) if shares_span and not shapes.sparse else None
        # The dual's fit aims far below `NEAR`, but is spared a Hessian if it proves that much.
        start = replace(loose, margin=1e-6 if dual else 1.0, space=span).warm_start()
        if dual:
            stages.append(DualSteps.prepare(task, fit, start))
    by_eta = (own_columns or span is not None) and not shapes.matrix_free
    floor = OwnNewton(task, spec, start.for_folds(by_eta=by_eta), span)
    return *stages, *_own_newton(
        floor, [*[Method(matrix_free=True)] * shapes.matrix_free, Method()]
    )


def _own_newton(floor: OwnNewton, methods: list[Method]) -> list[OwnNewton]:
    """A stage for each method, so that a concrete run compiles only those that it needs."""
    return [replace(floor, method=method, final=method is methods[-1]) for method in methods]
