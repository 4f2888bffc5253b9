"""Which stages solve the folds of a penalised loss. No array's values enter that choice.

Every plan ends with `OwnNewton`, which solves any fold. A stage comes before it only where it is
at least twice as quick: `python -m benchmarks.stages` measures that.
"""

from dataclasses import replace

import jax
import numpy as np

from jaxlin._data.precision import float_dtype
from jaxlin._data.sparse import Sparse
from jaxlin._engine.folds import Folds
from jaxlin._engine.stage import Stage
from jaxlin._engine.task import Task
from jaxlin._glm.dual.stage import DualSteps
from jaxlin._glm.fit import NEAR, Method, Newton
from jaxlin._glm.folds.full_fit import share_hessian
from jaxlin._glm.folds.missing import describe_missing
from jaxlin._glm.folds.own_newton import OwnNewton
from jaxlin._glm.folds.shared_chords import SharedChords
from jaxlin._glm.folds.stage import SharedSteps
from jaxlin._glm.lasso.frozen import Frozen
from jaxlin._glm.lasso.own_support import OwnSupports
from jaxlin._glm.lasso.stage import WorkingSets, select_on_all_rows
from jaxlin._glm.shapes import MAX_RANK, Shapes, working_rows
from jaxlin._glm.space import choose_space
from jaxlin._glm.specification import Specification
from jaxlin._glm.spectral import Spectral, Spectrum
from jaxlin._glm.tall.stage import Expanded
from jaxlin._run.program import Program

WIDE = 1000  # columns, from which a traced lasso gains by scaling them only once

_working_rows, _choose_space = Program(working_rows), Program(choose_space)


def plan(
    spec: Specification, task: Task, folds: Folds, spectrum: Spectrum | None = None
) -> tuple[Stage, ...]:
    """Fit all rows, and give the stages for their folds, cheapest first.

    Args:
        spectrum: The decomposition of the rows, if the model is a ridge regression that has one.
    """
    shapes, (n_narrow, narrowest) = Shapes.of(spec, task.data), folds.shapes[-1]
    if isinstance(task.data.X, Sparse):
        task = replace(task, data=replace(task.data, X=_working_rows(task.data.X)))
    # Derivatives are attached to the solvers' answers afterwards.
    inputs = spec, task.data, task.solver
    fixed, data, solver = jax.lax.stop_gradient(inputs) if task.traced else inputs
    fit, design = Newton(spec=fixed, data=data, solver=solver), task.design
    downdates, shared_columns = shapes.suits_downdates(narrowest), design is None
    only_gaps_differ = design is not None and design.only_gaps_differ and not shapes.in_span
    # Derivatives need all of a span's digits. And under `vmap` every branch is run, so a second
    # way to the span, or to a gradient, would only add to the time.
    span_tol = None if task.traced else solver.tol
    rough = shapes.suits_rough_gradients and not task.traced
    shares_span = shapes.in_span and shared_columns and not shapes.standardize
    stages: list[Stage] = []

    if spectrum is not None and narrowest <= MAX_RANK:
        return Spectral.prepare(task, spec, spectrum), OwnNewton(task, spec)

    if shapes.selects:
        return _for_lasso(spec, task, fit, downdates=downdates, rough=rough)

    if shapes.suits_inner_products and shared_columns and narrowest == 1:
        # This fit aims far below `NEAR`, but is spared a Hessian if it proves that much.
        start, span = replace(_loosened(fit), margin=1e-6).warm_start(), None
        stages.append(DualSteps.prepare(task, fit, start))
    elif shapes.suits_shared_chords(narrowest) and shared_columns:
        (chords, start), span = SharedChords.prepare(task, spec, fit), None
        stages.append(chords)
    elif downdates and (shared_columns or only_gaps_differ):
        full, start, space = share_hessian(fit, task, rough=rough, span_tol=span_tol)
        missing = describe_missing(task, full) if only_gaps_differ else None
        if shapes.suits_expansion(n_narrow):
            stages.append(Expanded.prepare(task, spec, full, missing))
        stages.append(SharedSteps(task, spec, full, missing))
        span = space if shares_span else None
    else:
        span = _choose_space(fixed, data, span_tol) if shares_span and not shapes.sparse else None
        start = replace(_loosened(fit), space=span).warm_start()
    by_eta = shapes.starts_from_eta or not (shared_columns or shapes.matrix_free)
    methods = [Method(matrix_free=True), Method()] if shapes.matrix_free else [Method()]
    return *stages, *_own_newton(
        OwnNewton(task, spec, start.for_folds(by_eta=by_eta), span), methods
    )


def _for_lasso(
    spec: Specification, task: Task, fit: Newton, *, downdates: bool, rough: bool
) -> tuple[Stage, ...]:
    shapes, shared_columns = Shapes.of(spec, task.data), task.design is None
    shares_support = downdates and shared_columns
    shares_support &= shapes.suits_shared_support(on_path=task.path is not None)
    task = replace(task, path=None) if shares_support else task
    lasso, stages = select_on_all_rows(fit, task, roughly=not shares_support), list[Stage]()
    # One program holds all stages of a traced call, so it does without the less useful ones.
    if shares_support and (shapes.n_scores > 1 or not task.traced):
        stages.append(Frozen.prepare(task, spec, fit, lasso, rough=rough))
    if shares_support and shapes.n_scores == 1:
        stages.append(OwnSupports.prepare(task, spec, fit, lasso))
    methods = [Method(working_sizes=lasso.sizes)]
    if shared_columns and (not task.traced or shapes.n_features >= WIDE):
        stages.append(WorkingSets(task, spec, lasso))
    elif not lasso.search.with_ties:
        methods.insert(0, Method(working_sizes=lasso.sizes, with_ties=False))
    larger = [size for size in shapes.working_sizes(few=task.traced) if size > lasso.sizes[-1]]
    methods += [Method(working_sizes=(size,)) for size in larger]
    start = lasso.start.for_folds(by_eta=False) if shared_columns else lasso.start
    return *stages, *_own_newton(OwnNewton(task, spec, start), methods)


def _loosened(fit: Newton) -> Newton:
    return replace(fit, solver=replace(fit.solver, tol=np.asarray(NEAR, float_dtype())))


def _own_newton(floor: OwnNewton, methods: list[Method]) -> list[OwnNewton]:
    """A stage for each method, so that a concrete run compiles only those that it needs."""
    return [replace(floor, method=method, final=method is methods[-1]) for method in methods]
