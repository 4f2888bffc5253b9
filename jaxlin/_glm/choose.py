"""From a specification and a task to the rule that its route needs."""

from dataclasses import dataclass, replace

from jaxtyping import Array, Bool

from jaxlin._data.sparse import Sparse
from jaxlin._engine.refits import Refits
from jaxlin._engine.route import Route
from jaxlin._engine.rule import Rule, Task
from jaxlin._glm.dual.rule import DualRule
from jaxlin._glm.folds.large_folds import LargeFolds
from jaxlin._glm.folds.own_columns import OwnColumns
from jaxlin._glm.folds.rule import SharedSteps
from jaxlin._glm.lasso.rule import WorkingSets
from jaxlin._glm.plan import Shapes, plan, working_rows
from jaxlin._glm.specification import Specification
from jaxlin._glm.tall.screen import Screened
from jaxlin._run.program import Program

RULES: dict[Route, type[SharedSteps | LargeFolds | DualRule | WorkingSets]] = {
    Route.EXPANSION: Screened,
    Route.SHARED_STEPS: SharedSteps,
    Route.OWN_NEWTON: LargeFolds,
    Route.DUAL: DualRule,
    Route.WORKING_SETS: WorkingSets,
}

_working_rows = Program(working_rows)


@dataclass(frozen=True)
class WithoutHessian(Refits):
    route = Route.NO_HESSIAN


def choose_rule(spec: Specification, task: Task, n_folds: int) -> Rule:
    """It has fitted all rows, and is ready for blocks of folds."""
    route = plan(Shapes.of(spec, task.data), width=task.width, n_folds=n_folds)
    if route is Route.NO_HESSIAN:
        return WithoutHessian(task)
    if isinstance(task.data.X, Sparse):
        task = replace(task, data=replace(task.data, X=_working_rows(task.data.X)))
    return RULES[route].prepare(spec, task)


def choose_own_columns(spec: Specification, task: Task) -> OwnColumns | None:
    """`None` under an `l1`, and in the span of wide rows."""
    shapes = Shapes.of(spec, task.data)
    suits = shapes.has_hessian and not (shapes.selects or shapes.in_span)
    return OwnColumns.prepare(spec, task) if suits else None


def choose_filling_rule(
    spec: Specification, task: Task, n_folds: int, cells: Bool[Array, "rows features"], n_rows: int
) -> Rule | None:
    """See `SharedSteps.filling`. `None` on other routes, and in the span of wide rows."""
    shapes = Shapes.of(spec, task.data)
    kind = RULES.get(plan(shapes, width=task.width, n_folds=n_folds))
    if kind is None or not issubclass(kind, SharedSteps) or shapes.in_span:
        return None
    return kind.prepare(spec, task).filling(cells, n_rows)
