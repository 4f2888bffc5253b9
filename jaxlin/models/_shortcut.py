"""The shortcut of the closed forms: take a fold's rows out of the sufficient statistics.

A subtraction cancels when the fold carries nearly all of a weight or a variance. Only a few folds
can, and those are left pending, to be computed from their training rows.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias, cast

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxlin._data.data import Data, class_totals, labelled
from jaxlin._data.precision import least_share
from jaxlin._data.record import Record
from jaxlin._data.sparse import CACHED, Sparse
from jaxlin._data.status import Status, flag
from jaxlin._engine.folds import holds_any, without
from jaxlin._engine.pivotal import find_pivotal
from jaxlin._engine.refits import exact_outcome, most_in_block, refit
from jaxlin._engine.route import Route
from jaxlin._engine.stage import Derivatives, FoldByFold, Plan, Sizes, Stage
from jaxlin._engine.task import Outcome, Task
from jaxlin._run.blockwise import map_each
from jaxlin._run.device import scaled
from jaxlin._run.program import Program

CHUNK_NUMBERS = 2**26  # in a chunk's largest arrays, so that it takes about a second

Densities: TypeAlias = tuple[Float[Array, "width classes"], Bool[Array, ""]]


@dataclass(frozen=True)
class HeldRows(Record):
    """A fold's held-out rows. Padding repeats the first, with weight 0.

    Attributes:
        X: `None` for sparse data.
        totals: The weight of each class in the fold's training rows.
    """

    numbers: Int[Array, " width"]
    X: Float[Array, "width features"]
    y: Int[Array, " width"]
    weights: Float[Array, " width"]
    totals: Float[Array, " classes"]


@dataclass(frozen=True)
class Downdate(Record):
    """Statistics of all rows, from which a fold's can be had. A density model has one class."""

    def numbers(self, width: int, *, quickly: bool) -> int:
        """The size of the largest array that one fold needs."""
        raise NotImplementedError

    def log_densities(self, rows: HeldRows) -> Densities:
        """The rows' log densities under their fold's fit, and whether too many digits were lost.

        NaN marks a singular fit. A classifier's may be off by a constant in each row.
        """
        raise NotImplementedError

    def quickly(self, rows: HeldRows) -> Densities:
        """`log_densities`, by a route that need not be differentiable."""
        return self.log_densities(rows)

    def any_nearly_constant(self) -> Bool[Array, ""] | None:
        """Whether a column is nearly constant in a class. `None` where that does not matter."""
        return None

    def repaired(self, rows: HeldRows, training: Data) -> Float[Array, "width classes"] | None:
        """The log densities of a fold that lost digits, if they cost less than a refit."""
        return None


@dataclass(frozen=True)
class Lookup(Downdate):
    """Every row's log densities without its own group, worked out beforehand."""

    values: Float[Array, "rows classes"]

    def numbers(self, width: int, *, quickly: bool) -> int:
        return width * self.values.shape[1]

    def log_densities(self, rows: HeldRows) -> Densities:
        return self.values[rows.numbers], jnp.array(False)


def plan_downdates(task: Task) -> Plan:
    """The stages of a `ClosedForm`."""
    totals, downdate, nearly_constant = _summarise(task)
    pivotal = find_pivotal(task.data, task.width, nearly_constant, by_class=True)
    return Plan((Downdates(task, totals, downdate, pivotal), Recomputed(task, downdate)))


@Program
def _summarise(task: Task) -> tuple[Array, Downdate, Array | None]:
    downdate = task.model._downdate(task)
    return class_totals(labelled(task.data)), downdate, downdate.any_nearly_constant()


@dataclass(frozen=True)
class Downdates(Stage):
    """Each fold's statistics by subtraction. `pivotal` is from `find_pivotal`."""

    totals: Float[Array, " classes"]
    downdate: Downdate
    pivotal: Bool[Array, " rows"] | None

    route = Route.DOWNDATES

    def sizes(self, width: int) -> Sizes:
        numbers = self.downdate.numbers(width, quickly=True)
        return Sizes(max(1, scaled(CACHED) // numbers), max(1, scaled(CHUNK_NUMBERS) // numbers))

    def solve(self, members: Int[Array, "folds width"]) -> Outcome:
        return jax.vmap(partial(self._subtracted, self.downdate.quickly))(members)

    def derivatives(self, width: int) -> Derivatives:
        return Derivatives.ALL

    def differentiate(self, members: Int[Array, "folds width"], done: Outcome) -> tuple[Any, Any]:
        assert done.pending is not None
        singular = (done.status & int(Status.SINGULAR)) != 0

        def densities(rows: HeldRows) -> Densities:
            values, lost = self.downdate.log_densities(rows)
            return jnp.where(jnp.isnan(values), 0, values), lost

        @jax.checkpoint
        def subtracted(fold: Array) -> Array:
            return self._subtracted(densities, fold).values

        # One fold's NaN would spread to all derivatives, so doubtful ones take nothing out.
        spared, refitted = done.pending | singular, done.pending & ~singular
        harmless = jnp.where(spared[:, None], len(self.task.data.weights), members)
        most = CACHED // self.downdate.numbers(members.shape[1], quickly=False)
        values = map_each(subtracted, harmless, most)

        @jax.checkpoint
        def mend(fold: tuple[Array, Array, Array]) -> Array:
            rows, needed, value = fold
            return jax.lax.cond(needed, lambda: refit(self.task, rows).values, lambda: value)

        folds = members, refitted, values
        return jax.lax.cond(refitted.any(), lambda: map_each(mend, folds), lambda: values), None

    def _subtracted(self, densities: Callable[[HeldRows], Densities], members: Array) -> Outcome:
        rows = _held_rows(self.task.data, self.totals, members)
        log_densities, lost = densities(rows)
        lost |= jnp.any(rows.totals < least_share() * self.totals)
        if self.pivotal is not None:
            lost |= holds_any(self.pivotal, members)
        return replace(_outcome(self.task, log_densities, rows.totals), pending=lost)


@dataclass(frozen=True)
class Recomputed(FoldByFold):
    """The few folds whose subtraction would cancel, from their training rows."""

    downdate: Downdate

    route = Route.REFITS

    def most_in_chunk(self, width: int) -> int:
        return most_in_block(self.task.model, self.task.data)

    def solve_fold(self, members: Int[Array, " width"]) -> Outcome:
        training = labelled(without(self.task.data, members))
        totals = class_totals(training)
        rows = replace(_held_rows(self.task.data, totals, members), totals=totals)
        repaired = self.downdate.repaired(rows, training)
        if repaired is None:
            return refit(self.task, members)
        return _outcome(self.task, repaired, totals)


def _held_rows(data: Data, totals: Array, members: Int[Array, " width"]) -> HeldRows:
    """`totals` are the classes' weights in all rows."""
    data = labelled(data)
    real = members < len(data.weights)
    numbers = jnp.where(real, members, jnp.where(real[0], members[0], 0))
    y, weights = data.y[numbers], jnp.where(real, data.weights[numbers], 0)
    X = None if isinstance(data.X, Sparse) else data.X[numbers]
    left = totals - jax.nn.one_hot(y, len(totals), axis=0) @ weights
    return HeldRows(numbers, cast(Array, X), y, weights, left)


def _outcome(task: Task, log_densities: Array, totals: Array) -> Outcome:
    values = task.model._held_out(log_densities, totals)
    return exact_outcome(values, flag(jnp.any(totals == 0), Status.MISSING_CLASS))
