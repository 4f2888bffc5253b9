"""The rule of `Encoded(impute=True)`, where the model within fills each fold's means itself."""

from dataclasses import dataclass, replace

import jax
from jaxtyping import Array, Float, Int

from jaxlin._data.matrix import take_rows
from jaxlin._engine.folds import without
from jaxlin._engine.route import Route
from jaxlin._engine.rule import Outcome, Rule
from jaxlin.models._wrappers._preparation import InTurn, with_own_values


@dataclass(frozen=True)
class Filling(Rule):
    """Blocks go to the `inner` rule. A fold is refitted if its most frequent level may be another.

    Attributes:
        at_stake: Each row's weight, as a share of the lead of a most frequent level that it has.
    """

    inner: Rule
    at_stake: Float[Array, " rows"]

    @property
    def route(self) -> Route:  # type: ignore[override]
        return self.inner.route

    def sizes(self) -> tuple[int, int]:
        return self.inner.sizes()

    def effort(self) -> Float[Array, " rows"] | None:
        return self.inner.effort()

    def screen(self) -> Rule | None:
        screen = self.inner.screen()
        return None if screen is None else replace(self, inner=screen)

    def block(self, members: Int[Array, "folds width"]) -> Outcome:
        task = self.task
        outcome = with_own_values(self.inner.task, self.inner.block(members), members)
        if task.keep_params:
            maps = jax.lax.map(lambda rows: task.model._learn(without(task.data, rows)), members)
            outcome = replace(outcome, params=replace(maps, inner=outcome.params))
        assert outcome.pending is not None
        overturned = take_rows(self.at_stake, members).sum(axis=1) >= 1
        return replace(outcome, pending=outcome.pending | overturned)

    def single(self, members: Int[Array, " width"]) -> Outcome:
        return InTurn(self.task).single(members)
