"""What the engine asks of a way to hold rows out."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxlin._data.data import Data
from jaxlin._data.precision import default_tol, negligible
from jaxlin._data.record import Record, static
from jaxlin._engine.devices import Mesh
from jaxlin._engine.estimate import unless_invalid
from jaxlin._engine.route import Route
from jaxlin._run.program import Program
from jaxlin.optim._solver import Solver


@dataclass(unsafe_hash=True)
class Relay:
    """Where a concrete run leaves what the next can use.

    All relays are equal, so that none keys a program of its own.

    Attributes:
        fit: That to all rows, to start from.
        ranking: What the folds say of the columns, to select by.
    """

    fit: Any = field(default=None, compare=False)
    ranking: Any = field(default=None, compare=False)


@dataclass(frozen=True)
class Task(Record):
    """All that holding out depends on, besides the folds.

    Attributes:
        model: The `Model` that chose the rule, and that only its rule knows more of.
        width: The size that folds are padded to.
        keep_params: Whether the user asked for each fold's parameters.
        traced: Whether all folds must run within one program.
        differentiable: Whether derivatives may be asked for.
        mesh: The devices that share the folds.
    """

    model: Any
    data: Data
    solver: Solver
    width: int = static()
    keep_params: bool = static()
    traced: bool = static()
    differentiable: bool = static()
    mesh: Mesh = static()
    relay: Relay | None = static(None)

    def solver_for(self, members: Int[Array, " width"]) -> Solver:
        """That of one fold, which scores those of its held-out rows that count."""
        weights, scored = self.data.weights, self.solver.scored
        held_out = jnp.zeros(len(weights), bool).at[members].set(True, mode="drop")
        return replace(self.solver, scored=held_out & (weights > 0 if scored is None else scored))


@dataclass(frozen=True)
class Outcome(Record):
    """What folds say of their held-out rows. Every array has the folds' axes first.

    Attributes:
        values: The model's `Prediction` for each held-out row: an array, or a `Forecast`.
        params: May be `None` unless `Task.keep_params`.
        pending: Marks the folds that `Rule.single` must do again; `None` if there never are any.
        route: Set once all folds are done.
    """

    values: Any
    error_bound: Float[Array, "*folds width"]
    status: Int[Array, "*folds"]
    params: Any
    pending: Bool[Array, "*folds"] | None = None
    route: Route | None = static(None)

    def unless_invalid(self, valid: Bool[Array, ""]) -> "Outcome":
        return unless_invalid(valid, self)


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


@Program
def tie_width(error_bound: Any) -> Float[Array, "..."]:
    """How far apart the log probabilities of two classes can come out that are really equal."""
    return jnp.where(error_bound <= default_tol(), 2 * error_bound, 0) + negligible()


@dataclass(frozen=True)
class Rule(Record):
    """A way to hold rows out, with whatever it has prepared for all folds.

    `members` are row numbers, padded with the number of rows.

    Attributes:
        in_turn: Whether its work is on one fold's small matrices after another's. That keeps only
            one core busy, so a CPU runs several of its chunks side by side.
    """

    task: Task

    route: ClassVar[Route]
    in_turn: ClassVar[bool] = False

    def sizes(self) -> tuple[int, int]:
        """The most folds in a block, for memory, and in a chunk between progress reports."""
        raise NotImplementedError

    def effort(self) -> Float[Array, " rows"] | None:
        """How hard each row is to hold out. Folds of like effort share a block."""
        return None

    def screen(self) -> "Rule | None":
        """A quicker rule to try first, whose pending folds come to this one's `block`."""
        return None

    def block(self, members: Int[Array, "folds width"]) -> Outcome:
        raise NotImplementedError

    def overlooked(self) -> Bool[Array, " rows"] | None:
        """Rows whose folds `single` must do again, though `block` does not leave them pending.

        It is asked after the blocks have run, so that reading a prepared value holds nothing up.
        """
        return None

    def single(self, members: Int[Array, " width"]) -> Outcome:
        """A fold that `block` left pending. It runs in a loop that has no derivative."""
        raise NotImplementedError

    def with_derivatives(self, members: Int[Array, "folds width"], outcome: Outcome) -> Outcome:
        """The finished outcome, made differentiable in the task if it is not yet.

        Its `pending` marks the folds that this rule's `block` left pending.
        """
        return outcome
