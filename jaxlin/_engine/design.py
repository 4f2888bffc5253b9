"""Columns that each fold makes for itself, as it does by imputing or by selecting."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxlin._data.matrix import Matrix
from jaxlin._data.record import Record, static
from jaxlin._engine.folds import Folds
from jaxlin._run.program import Program


@dataclass(frozen=True)
class FoldColumns(Record):
    """All rows, in the columns of one fold.

    Attributes:
        faults: Status flags, if the fold's training rows do not determine these columns.
        params: What the last step has learned from those rows.
    """

    X: Matrix
    faults: Int[Array, ""]
    params: Any = None


@dataclass(frozen=True)
class Step(Record):
    """How one wrapper makes a fold's columns from those that it is given."""

    def __call__(self, X: Matrix, members: Int[Array, " width"]) -> FoldColumns:
        raise NotImplementedError


@dataclass(frozen=True)
class Gaps(Record):
    """The only cells in which folds differ. A fold puts one value in all those of a column.

    Attributes:
        fill: A pytree that takes a fold's members to a row of those values, as the first step
            gives them. They are NaN if the fold may differ in other cells too.
        n_rows: At least the number of rows that have such a cell.
    """

    cells: Bool[Array, "rows features"]
    fill: Callable[[Array], Array]
    n_rows: int = static()


@dataclass(frozen=True)
class Design(Record):
    """Rows, and the steps that make a fold's columns of them, outermost wrapper first."""

    X: Matrix
    steps: tuple[Step, ...] = ()
    gaps: Gaps | None = None

    def then(self, step: Step, gaps: Gaps | None = None) -> "Design":
        return Design(self.X, (*self.steps, step), gaps)

    def columns(self, members: Int[Array, " width"]) -> FoldColumns:
        made = FoldColumns(self.X, jnp.zeros((), jnp.int32))
        for step in self.steps:
            found = step(made.X, members)
            made = replace(found, faults=found.faults | made.faults)
        return made

    def fill(self, members: Int[Array, " width"]) -> Float[Array, " features"]:
        """The values that a fold has in the `gaps`, after all steps."""
        assert self.gaps is not None
        row: Any = self.gaps.fill(members)[None]
        for step in self.steps[1:]:
            row = step(row, members).X
        return row[0]


@Program
def learned_by_each(design: Design, folds: Folds) -> Any:
    """What the design's last step learns in each fold, stacked."""

    @jax.checkpoint
    def learn(number: Array) -> Any:
        return design.columns(folds.members(number, design.X.shape[0])).params

    return jax.lax.map(learn, jnp.arange(folds.count))


@Program
def on_all_rows(step: Step, X: Matrix) -> Matrix:
    """The columns of a fold that holds out nothing."""
    return step(X, jnp.full(1, X.shape[0])).X
