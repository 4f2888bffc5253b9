"""The fast rule of the closed forms: take a fold's rows out of the sufficient statistics.

A subtraction cancels when the fold carries nearly all of a weight or a variance. Only a few folds
can, and those are left pending, to be computed from their training rows.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias, cast

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxlin._data.data import Data, class_totals, labelled
from jaxlin._data.memory import scaled
from jaxlin._data.precision import least_share
from jaxlin._data.record import Record
from jaxlin._data.sparse import CACHED, Sparse
from jaxlin._data.status import Status, flag
from jaxlin._engine.folds import without
from jaxlin._engine.pivotal import find_pivotal
from jaxlin._engine.refits import Refits, exact_outcome
from jaxlin._engine.route import Route
from jaxlin._engine.rule import Outcome, Rule, Task, even_batch
from jaxlin._run.program import Program
from jaxlin.optim._implicit import with_derivatives_of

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
        """The same, by a route that need not be differentiable."""
        return self.log_densities(rows)

    def any_faint(self) -> Bool[Array, ""] | None:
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


@dataclass(frozen=True)
class Shortcut(Rule):
    """The rule of a `ClosedForm`. `faint` is the downdate's `any_faint`."""

    totals: Float[Array, " classes"]
    downdate: Downdate
    faint: Bool[Array, ""] | None

    route = Route.DOWNDATES

    @classmethod
    def prepare(cls, task: Task) -> "Shortcut":
        return cls(task, *_summarise(task))

    def sizes(self) -> tuple[int, int]:
        numbers = self.downdate.numbers(self.task.width, quickly=True)
        return max(1, scaled(CACHED) // numbers), max(1, scaled(CHUNK_NUMBERS) // numbers)

    def block(self, members: Int[Array, "folds width"]) -> Outcome:
        fixed = jax.lax.stop_gradient(self)
        return jax.vmap(lambda fold: fixed._subtracted(fold, fixed.downdate.quickly))(members)

    def overlooked(self) -> Bool[Array, " rows"] | None:
        return find_pivotal(self.task.data, self.task.width, self.faint, by_class=True)

    def single(self, members: Int[Array, " width"]) -> Outcome:
        return jax.lax.stop_gradient(self)._recomputed(members)

    def with_derivatives(self, members: Int[Array, "folds width"], outcome: Outcome) -> Outcome:
        assert outcome.pending is not None
        singular = (outcome.status & int(Status.SINGULAR)) != 0
        arguments = self, members, outcome.pending | singular, outcome.pending & ~singular
        return replace(outcome, values=with_derivatives_of(_values, outcome.values, arguments))

    def _subtracted(self, members: Array, densities: Callable[[HeldRows], Densities]) -> Outcome:
        rows = self._rows(members)
        log_densities, lost = densities(rows)
        emptied = jnp.any(rows.totals < least_share() * self.totals)
        return replace(self._outcome(log_densities, rows.totals), pending=lost | emptied)

    def _recomputed(self, members: Int[Array, " width"]) -> Outcome:
        training = labelled(without(self.task.data, members))
        rows = replace(self._rows(members), totals=class_totals(training))
        repaired = self.downdate.repaired(rows, training)
        if repaired is None:
            return Refits(self.task).single(members)
        return self._outcome(repaired, rows.totals)

    def _rows(self, members: Int[Array, " width"]) -> HeldRows:
        data = labelled(self.task.data)
        real = members < len(data.weights)
        numbers = jnp.where(real, members, jnp.where(real[0], members[0], 0))
        y, weights = data.y[numbers], jnp.where(real, data.weights[numbers], 0)
        totals = self.totals - jax.nn.one_hot(y, len(self.totals), axis=0) @ weights
        X = None if isinstance(data.X, Sparse) else data.X[numbers]
        return HeldRows(numbers, cast(Array, X), y, weights, totals)

    def _outcome(self, log_densities: Array, totals: Array) -> Outcome:
        values = self.task.model._held_out(log_densities, totals)
        return exact_outcome(values, flag(jnp.any(totals == 0), Status.MISSING_CLASS))


@Program
def _summarise(task: Task) -> tuple[Array, Downdate, Array | None]:
    downdate = task.model._downdate(task)
    return class_totals(labelled(task.data)), downdate, downdate.any_faint()


def _values(arguments: tuple[Shortcut, Array, Array, Array]) -> Array:
    """The values of a chunk's folds, by routes that can be differentiated."""
    rule, members, spared, pending = arguments

    def densities(rows: HeldRows) -> Densities:
        values, lost = rule.downdate.log_densities(rows)
        return jnp.where(jnp.isnan(values), 0, values), lost

    @jax.checkpoint
    def subtracted(fold: Array) -> Array:
        return rule._subtracted(fold, densities).values

    # One fold's NaN would spread to all derivatives. So pending and singular ones take nothing out.
    harmless = jnp.where(spared[:, None], len(rule.task.data.weights), members)
    most = scaled(CACHED) // rule.downdate.numbers(rule.task.width, quickly=False)
    values = jax.lax.map(subtracted, harmless, batch_size=even_batch(len(members), most))

    @jax.checkpoint
    def refit(fold: tuple[Array, Array, Array]) -> Array:
        rows, needed, value = fold
        return jax.lax.cond(needed, lambda: Refits(rule.task).single(rows).values, lambda: value)

    return jax.lax.cond(
        pending.any(), lambda: jax.lax.map(refit, (members, pending, values)), lambda: values
    )
