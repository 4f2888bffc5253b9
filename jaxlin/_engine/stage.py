"""A stage solves some folds, and leaves the others pending. A plan is a list of stages."""

import enum
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxlin._data.record import Record
from jaxlin._engine.route import Route
from jaxlin._engine.task import Outcome, Task
from jaxlin._run.blockwise import map_blockwise
from jaxlin._run.device import on_cpu


class Derivatives(enum.Enum):
    """The folds whose derivatives a stage gives."""

    NONE = "a later stage gives those of this one's folds too"
    OWN = "those of the folds that it has solved"
    ALL = "those of the folds that it has left pending too"
    BY_AUTODIFF = "its `solve` can be differentiated, and it is the only stage"


class Sizes(NamedTuple):
    """The most folds in a block, for memory, and in a chunk between two progress reports."""

    block: int
    chunk: int


@dataclass(frozen=True)
class Stage(Record):
    """A way to hold rows out, with whatever it has prepared for all folds.

    `members` are row numbers, padded with the number of rows to the `width` of their bucket.

    Attributes:
        route: How a printed result describes a plan that begins with this stage.
    """

    task: Task

    route: ClassVar[Route]

    @property
    def in_turn(self) -> bool:
        """True if it works on one fold's small matrices after another's, in blocks of one.

        That keeps only one core busy, so a CPU runs several of its chunks side by side.
        """
        return False

    def takes(self, width: int) -> bool:
        """False if folds of this width go straight to the next stage."""
        return True

    def sizes(self, width: int) -> Sizes:
        raise NotImplementedError

    def effort(self) -> Float[Array, " rows"] | None:
        """How hard each row is to hold out. Folds of like effort share a block."""
        return None

    def solve(self, members: Int[Array, "folds width"]) -> Outcome:
        """The outcome of a block. The last stage of a plan leaves no fold pending."""
        raise NotImplementedError

    def derivatives(self, width: int) -> Derivatives:
        return Derivatives.NONE

    def differentiate(self, members: Int[Array, "folds width"], done: Outcome) -> tuple[Any, Any]:
        """The values and params of finished folds, as functions of the task.

        Args:
            done: Its `pending` marks the folds that this stage did not solve itself.
        """
        raise NotImplementedError


@dataclass(frozen=True)
class FoldByFold(Stage):
    """A stage in which each fold has matrices of its own.

    A CPU takes such folds in turn: under `vmap`, each `lax.cond` would run both branches, and all
    folds would wait for the slowest. An accelerator takes a whole chunk as one block.
    """

    @property
    def in_turn(self) -> bool:
        return on_cpu()

    def sizes(self, width: int) -> Sizes:
        most = self.most_in_chunk(width)
        return Sizes(1 if self.in_turn else most, most)

    def solve(self, members: Int[Array, "folds width"]) -> Outcome:
        if len(members) > 1:
            return map_blockwise(self.solve_fold, members)
        return jax.tree.map(lambda each: each[None], self.solve_fold(members[0]))

    def most_in_chunk(self, width: int) -> int:
        raise NotImplementedError

    def solve_fold(self, members: Int[Array, " width"]) -> Outcome:
        raise NotImplementedError


class Plan(NamedTuple):
    """Stages, cheapest first, and what turns the outcome of all folds into the model's own.

    Stages whose task has a `path` solve all of it. Their outcomes have its settings last.
    """

    stages: tuple[Stage, ...]
    convert: Callable[[Outcome], Outcome] = lambda outcome: outcome

    @property
    def n_settings(self) -> int:
        path = self.stages[0].task.path
        return 1 if path is None else len(path.momentum)


def settings_last(outcome: Outcome) -> Outcome:
    """One fold's outcome along a path, from those at each setting, stacked."""
    pending = None if outcome.pending is None else outcome.pending.any()
    moved = jax.tree.map(lambda each: jnp.moveaxis(each, 0, -1), outcome)
    return replace(moved, pending=pending)


def join_blocks(blocks: Any) -> Any:
    return jax.tree.map(lambda each: jax.lax.collapse(each, 0, 2), blocks)
