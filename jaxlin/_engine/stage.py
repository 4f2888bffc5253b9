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


def block_of_one(solve: Callable[[Array], Outcome], members: Int[Array, "1 width"]) -> Outcome:
    """`solve` of a block's only fold. Under `vmap`, each `lax.cond` would run both branches."""
    (rows,) = members
    return jax.tree.map(lambda each: each[None], solve(rows))


def settings_last(outcome: Outcome) -> Outcome:
    """One fold's outcome along a path, from those at each setting, stacked."""
    pending = None if outcome.pending is None else outcome.pending.any()
    moved = jax.tree.map(lambda each: jnp.moveaxis(each, 0, -1), outcome)
    return replace(moved, pending=pending)


def even_batch(count: int, most: int) -> int:
    """The largest batch up to `most` that leaves no remainder, which would compile separately."""
    return max(size for size in range(1, max(1, min(most, count)) + 1) if count % size == 0)


def map_in_blocks(fn: Callable[[Any], Any], folds: Any, most: int) -> Any:
    """`fn` of equal blocks along the first axis of the pytree `folds`, joined again."""
    size = even_batch(len(jax.tree.leaves(folds)[0]), most)
    blocks = jax.tree.map(lambda each: each.reshape(-1, size, *each.shape[1:]), folds)
    return join_blocks(jax.lax.map(fn, blocks))


def join_blocks(blocks: Any) -> Any:
    return jax.tree.map(lambda each: jax.lax.collapse(each, 0, 2), blocks)
