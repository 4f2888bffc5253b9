"""The last stage of every plan: a fold's own Newton steps, on its own columns.

It serves every loss and penalty, and ends with a proof or with the status that says why there is
none. It shares nothing with other folds but its warm start.
"""

from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from jaxlin._data.matrix import take_rows
from jaxlin._data.record import static
from jaxlin._engine.estimate import missing_class
from jaxlin._engine.folds import without
from jaxlin._engine.refits import BLOCK_NUMBERS
from jaxlin._engine.route import Route
from jaxlin._engine.stage import Derivatives, FoldByFold, settings_last
from jaxlin._engine.task import Outcome, Task
from jaxlin._glm.derivatives import differentiable, output_tangent
from jaxlin._glm.fit import Method, Newton, Optimum, Start
from jaxlin._glm.shapes import Shapes
from jaxlin._glm.space import Space
from jaxlin._glm.specification import Specification
from jaxlin._run.blockwise import map_each
from jaxlin._run.device import scaled
from jaxlin.linear import Linear

CHUNK_WORK = 2**30  # products in the Hessians of a chunk, so that it takes under a second
MOST_FOLDS = 1024  # in a chunk


@dataclass(frozen=True)
class OwnNewton(FoldByFold):
    """Each fold takes Newton steps on the objective that `spec` describes.

    Attributes:
        start: The fit to all rows, if one was made.
        span: The span of wide rows, if it serves every fold.
        final: Whether no dearer `method` follows. If one does, it gets the folds that need it.
    """

    spec: Specification
    start: Start | None = None
    span: Space | None = None
    method: Method = static(Method())
    final: bool = static(True)

    @property
    def route(self) -> Route:  # type: ignore[override]
        if self.task.design is not None:
            return Route.OWN_COLUMNS
        return Route.OWN_NEWTON if self.spec.penalty.l1 is None else Route.WORKING_SETS

    def most_in_chunk(self, width: int) -> int:
        return most_with_own_hessians(self.task, Shapes.of(self.spec, self.task.data), width)

    def solve_fold(self, members: Int[Array, " width"]) -> Outcome:
        return self.task.on_own_columns(self._fit, members)

    def _fit(self, task: Task, members: Int[Array, " width"]) -> Outcome:
        data = without(task.data, members)
        found = Newton(
            spec=self._spec_of(task.model),
            data=data,
            solver=task.solver_for(members),
            is_fold=True,
            start=self.start,
            space=self.span,
            method=self.method,
            watched=None if task.keep_params else members,
            path=task.path,
        ).run()

        def outcome(found: Optimum) -> Outcome:
            unfinished = found.stopped_short if self.method.with_ties else found.unproven
            return Outcome(
                values=self.spec.likelihood.loss(data).held_out(found.eta, members),
                error_bound=take_rows(found.error_bound, members),
                status=found.status | missing_class(data),
                params=found.params if task.needs_params else None,
                pending=None if self.final else unfinished,
            )

        return outcome(found) if task.path is None else settings_last(jax.vmap(outcome)(found))

    def _spec_of(self, model: Any) -> Specification:
        """A fold that selects its own columns has their penalty factors."""
        if self.task.design is None or self.spec.penalty.factor is None:
            return self.spec
        return replace(self.spec, penalty=model._solver_penalty)

    def derivatives(self, width: int) -> Derivatives:
        return Derivatives.ALL

    def differentiate(self, members: Int[Array, "folds width"], done: Outcome) -> tuple[Any, Any]:
        """Differentiate by one solve with each fold's own Hessian."""
        task = self.task

        @jax.checkpoint
        def attach(fold: tuple[Array, Linear]) -> tuple[Array, Linear]:
            (rows, params), data, spec = fold, task.data, self.spec
            if task.design is not None:
                own = task.design.columns(rows)
                data, spec = replace(data, X=own.X), self._spec_of(own.suited(task.model))
            data = without(data, rows)
            params = differentiable(spec, data, params, self.span)
            return output_tangent(spec.likelihood.loss(data), data, params, rows), params

        (n, d), unknowns = task.data.X.shape, Shapes.of(self.spec, task.data).n_unknowns
        most = min(32, BLOCK_NUMBERS // max(n * d, unknowns**2)) if task.design is None else 1
        zeros, params = map_each(attach, (members, done.params), most)
        return jax.tree.map(jnp.add, done.values, zeros), params


def most_with_own_hessians(task: Task, shapes: Shapes, width: int) -> int:
    """The folds in a chunk, if each forms Hessians of its own."""
    cells = shapes.n_rows * (shapes.n_features if task.design is None else task.design.X.shape[1])
    work = 32 * cells + shapes.n_rows * min(shapes.n_unknowns, shapes.n_rows) ** 2
    outcome = shapes.n_scores * max(width, shapes.n_features * task.needs_params)
    if task.path is not None:
        work, outcome = (each * len(task.path.momentum) for each in (work // 8, outcome))
    most = min(scaled(CHUNK_WORK) // max(work, 1), scaled(BLOCK_NUMBERS) // outcome)
    return max(1, min(most, scaled(MOST_FOLDS)))
