"""The fast rule under an `l1` penalty.

Narrow rows are first screened by shared steps: with the full fit's support frozen, and then with
each fold's own. Every other fold starts from the full fit, and takes Newton steps on a working set
of its own, in a block with other folds. One that outgrows that working set is left to `single`.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxlin._data.matrix import entries, take_rows
from jaxlin._data.memory import scaled
from jaxlin._data.record import static
from jaxlin._data.sparse import Sparse
from jaxlin._data.status import Status, flag
from jaxlin._engine.pivotal import find_pivotal
from jaxlin._engine.refits import BLOCK_NUMBERS
from jaxlin._engine.route import Route
from jaxlin._engine.rule import Outcome, Task
from jaxlin._glm.fit import Newton, may_have_unknown_effect, pose_search
from jaxlin._glm.folds.changes import Changes, find_changes
from jaxlin._glm.folds.own_newton import OwnNewton, without_derivatives
from jaxlin._glm.folds.rule import takes_rough_gradients
from jaxlin._glm.lasso.frozen import Frozen, freeze
from jaxlin._glm.lasso.own_support import OwnSupports, share_tableau
from jaxlin._glm.plan import Shapes
from jaxlin._glm.specification import Specification
from jaxlin._glm.working_set import Search, Selection, on_working_sets, select
from jaxlin._run.program import Program

MOST_STEPS = 30  # by then a fold has a fault, which `single` will name
BLOCK = 8  # folds. A vmapped loop runs until its slowest fold ends


@dataclass(frozen=True, kw_only=True)
class WorkingSets(OwnNewton):
    """The fit to all rows, and what every block needs to know of it.

    Attributes:
        start: That fit, as `Newton` takes it.
        frozen: The fields of that screen, if it suits the shapes.
        own_supports: The same for the other.
        size: That of a fold's working set.
    """

    search: Search
    full: Selection
    start: tuple[Array, Array, Array]
    influence: Float[Array, " rows"]
    unknown: Bool[Array, ""]
    faint: Bool[Array, ""]
    refuted: Bool[Array, ""] | None
    frozen: dict[str, Any] | None
    own_supports: dict[str, Any] | None
    size: int = static()

    route = Route.WORKING_SETS

    @classmethod
    def prepare(cls, spec: Specification, task: Task) -> Self:
        (fixed, data, solver), shapes = without_derivatives(spec, task), Shapes.of(spec, task.data)
        relay = None if task.traced else task.relay
        coef = np.zeros((shapes.n_features, shapes.n_scores))
        start: Any = coef, coef.sum(axis=0), np.False_
        if relay is not None and relay.fit is not None and relay.fit[0].shape == coef.shape:
            start = relay.fit
        search, first = pose_search(Newton(spec=fixed, data=data, solver=solver, start=start))
        search = replace(search, unique_for=np.zeros(shapes.n_rows, bool))  # each fold has its own
        full = select(search, first)
        known = _describe(fixed, search, full, solver.scored)
        known.update(frozen=None, own_supports=None)
        if relay is not None:
            relay.fit = known["start"]
        if shapes.suits_frozen_support(task.width):
            if shapes.n_scores == 1:
                known["own_supports"] = share_tableau(
                    fixed, data, search.problem, full.w, solver.scored
                )
            if not (task.traced and shapes.n_scores == 1):  # one program has one screen
                rough = takes_rough_gradients(shapes, task)
                known["frozen"] = freeze(rough, fixed, data, solver, search.problem, full.w)
        size = shapes.working_size(None if task.traced else int(full.in_use))
        task = replace(task, relay=None)
        return cls(task, spec, search=search, full=full, size=size, **known)

    def screen(self) -> Frozen | OwnSupports | None:
        if self.own_supports is not None:
            return OwnSupports(self.task, self.spec, **self.own_supports, frozen=self.frozen)
        return None if self.frozen is None else Frozen(self.task, self.spec, **self.frozen)

    def sizes(self) -> tuple[int, int]:
        X, scores = self.task.data.X, self.search.problem.shape[1]
        (n, d), stored = X.shape, entries(X).size * isinstance(X, Sparse)
        by_column = d * max(scores, self.task.width * self.spec.penalty.standardize)
        numbers = max(n * self.size * scores, (self.size * scores) ** 2, by_column, stored)
        block = max(1, min(scaled(BLOCK), scaled(BLOCK_NUMBERS) // numbers))
        return block, max(block, min(16 * block, scaled(BLOCK_NUMBERS) // numbers))

    def effort(self) -> Float[Array, " rows"]:
        return self.influence

    def overlooked(self) -> Bool[Array, " rows"] | None:
        return find_pivotal(self.task.data, self.task.width, self.faint, by_class=False)

    def block(self, members: Int[Array, "folds width"]) -> Outcome:
        spec, data, _ = without_derivatives(self.spec, self.task)
        changes = find_changes(spec, data, self.search.problem, members)
        outcome = jax.vmap(self._fold, (0, -1))(members, changes)
        if self.refuted is None:
            return outcome
        assert outcome.pending is not None
        return replace(
            outcome.unless_invalid(~self.refuted), pending=outcome.pending & ~self.refuted
        )

    def _fold(self, members: Int[Array, " width"], changes: Changes) -> Outcome:
        problem, solver, w = self.search.problem, self.search.solver, self.full.w
        assert problem.l1 is not None
        held_out = jnp.zeros(len(problem.weights), bool).at[members].set(True, mode="drop")
        own = replace(problem, weights=jnp.where(held_out, 0, problem.weights))
        if changes.factors is not None:
            own = replace(own, weights=own.weights * changes.factors[self.task.data.y])
        if changes.variance is not None and changes.constant is not None:
            variance = jnp.pad(changes.variance, (1, 0), constant_values=1)
            space = replace(problem.space, penalty=problem.space.penalty * variance)
            own = replace(own, space=space, l1=problem.l1 * jnp.sqrt(variance))
            # Such a column is 0 in the training rows, so the full fit's `eta` holds for them.
            w = jnp.where(jnp.pad(changes.constant, (1, 0))[:, None], 0, w)
        doubtful = ~(changes.drift < jnp.inf) | self.unknown
        steps = jnp.where(doubtful, 0, jnp.minimum(solver.max_steps, MOST_STEPS))
        search = replace(
            self.search, problem=own, solver=replace(solver, max_steps=steps), decisive=held_out
        )
        found, loss = on_working_sets(self.size, search, replace(self.full, w=w)), problem.loss
        return Outcome(
            values=loss.outputs(take_rows(found.eta, members)),
            error_bound=loss.unit * take_rows(found.error_bound, members),
            status=flag(~loss.seen.all(), Status.MISSING_CLASS),
            params=own.to_linear(found.w) if self._needs_params else None,
            pending=doubtful | (found.status != 0),
        )

    def _full_fit(self) -> tuple[Array, Array, Array]:
        return self.start


@Program
def _describe(spec: Specification, search: Search, full: Selection, scored: Any) -> dict[str, Any]:
    problem = search.problem
    return {
        "start": (*problem.expand(full.w), full.status == 0),
        "influence": problem.weights * jnp.sum(jnp.abs(problem.loss.residual(full.eta)), axis=1),
        "unknown": may_have_unknown_effect(spec, problem, scored),
        "faint": spec.any_faint(problem.space.scaling.columns),
        "refuted": problem.loss.is_refuted(full.eta),
    }
