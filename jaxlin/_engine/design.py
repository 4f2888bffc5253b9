"""Columns that each fold makes for itself, as it does by imputing or by selecting."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxlin._data.lineage import with_selection
from jaxlin._data.matrix import Matrix
from jaxlin._data.record import Record, static
from jaxlin._engine.folds import Folds
from jaxlin._run.blockwise import map_each
from jaxlin._run.program import Program


@dataclass(frozen=True)
class FoldColumns(Record):
    """All rows, in the columns of one fold.

    Attributes:
        faults: Status flags, if the fold's training rows do not determine these columns.
        params: What the last step has learned from those rows.
        selected: The columns that a step has kept, if a setting of the model must follow them.
    """

    X: Matrix
    faults: Int[Array, ""]
    params: Any = None
    selected: Int[Array, " k"] | None = None

    def suited(self, model: Any) -> Any:
        """The model that gets these columns."""
        return model if self.selected is None else with_selection(model, self.selected)


@dataclass(frozen=True)
class Step(Record):
    """How one wrapper makes a fold's columns from those that it is given."""

    def __call__(self, X: Matrix, members: Int[Array, " width"]) -> FoldColumns:
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class Gaps(Record):
    """The only cells in which folds differ after a design's first `n_steps` steps.

    Attributes:
        features: What those steps make of all rows.
        cells: A fold puts one value in all those of a column.
        fill: A pytree that takes a fold's members to a row of such values, as the first step gives
            them. They are NaN if the fold may differ in other cells too.
        n_rows: At least the number of rows that have such a cell.
    """

    features: Float[Array, "rows features"]
    cells: Bool[Array, "rows features"]
    fill: Callable[[Array], Array]
    n_rows: int = static()
    n_steps: int = static(1)


@dataclass(frozen=True)
class Design(Record):
    """Rows, and the steps that make a fold's columns of them, outermost wrapper first."""

    X: Matrix
    steps: tuple[Step, ...] = ()
    gaps: Gaps | None = None

    @property
    def only_gaps_differ(self) -> bool:
        return self.gaps is not None and self.gaps.n_steps == len(self.steps)

    def then(self, step: Step, gaps: Gaps | None = None) -> "Design":
        return Design(self.X, (*self.steps, step), gaps or self.gaps)

    def columns(self, members: Int[Array, " width"]) -> FoldColumns:
        given, gaps = FoldColumns(self.X, jnp.zeros((), jnp.int32)), self.gaps
        if gaps is None:
            return _through(self.steps, given, members)
        fill = self.fill(members)
        filled = jax.lax.cond(
            jnp.isfinite(fill).all(),
            lambda: replace(given, X=jnp.where(gaps.cells, fill[None], gaps.features)),
            lambda: replace(_through(self.steps[: gaps.n_steps], given, members), params=None),
        )
        return _through(self.steps[gaps.n_steps :], filled, members)

    def fill(self, members: Int[Array, " width"]) -> Float[Array, " features"]:
        """The values that a fold has in the `gaps`."""
        assert self.gaps is not None
        row: Any = self.gaps.fill(members)[None]
        for step in self.steps[1 : self.gaps.n_steps]:
            row = step(row, members).X
        return row[0]


def _through(steps: tuple[Step, ...], made: FoldColumns, members: Array) -> FoldColumns:
    for step in steps:
        found = step(made.X, members)
        selected = made.selected if found.selected is None else found.selected
        made = replace(found, faults=found.faults | made.faults, selected=selected)
    return made


@Program
def learned_by_each(design: Design, folds: Folds) -> Any:
    """What the design's last step learns in each fold, stacked."""
    design = replace(design, gaps=None) if design.only_gaps_differ else design

    @jax.checkpoint
    def learn(number: Array) -> Any:
        return design.columns(folds.members(number, design.X.shape[0])).params

    return map_each(learn, jnp.arange(folds.count))


@Program
def on_all_rows(step: Step, X: Matrix) -> Matrix:
    """The columns of a fold that holds out nothing."""
    return step(X, jnp.full(1, X.shape[0])).X
