"""The models at all points of a grid."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin._data.record import Record, static
from jaxlin._data.tracing import is_traced, namespace
from jaxlin._engine.model import Model
from jaxlin._engine.shared import Shared
from jaxlin.evaluation._grid import Grid, pick
from jaxlin.evaluation._paths import with_settings
from jaxlin.evaluation._trial import Trial, stack


@dataclass(frozen=True)
class Family(Record):
    """Models that one compiled program serves.

    Attributes:
        varying: By their number in `first`, the leaves that differ, stacked.
        points: The members' places in the grid.
    """

    first: Model
    varying: dict[int, Any]
    points: tuple[int, ...] = static()

    @classmethod
    def of(cls, members: dict[int, Model]) -> "Family":
        columns = enumerate(zip(*map(jax.tree.leaves, members.values()), strict=True))
        varying = {
            number: namespace(leaves).stack(leaves)
            for number, leaves in columns
            if any(leaf is not leaves[0] for leaf in leaves)
        }
        return cls(next(iter(members.values())), varying, tuple(members))

    def member(self, place: Any) -> Model:
        leaves, tree = jax.tree.flatten(self.first)
        for number, values in self.varying.items():
            leaves[number] = pick(values, place)
        return jax.tree.unflatten(tree, leaves)


@dataclass(frozen=True)
class Candidates(Record):
    families: tuple[Family, ...]

    @classmethod
    def of(cls, model: Model, grid: Grid, settle: Callable[[Model], Model]) -> "Candidates":
        alike: dict[Any, dict[int, Model]] = {}
        for point in range(math.prod(grid._shape)):
            candidate = settle(with_settings(model, grid._at(point)))
            alike.setdefault(layout(candidate), {})[point] = candidate
        return cls(tuple(map(Family.of, alike.values())))

    @property
    def homes(self) -> tuple[tuple[int, int], ...]:
        """Each point's family, and its place there."""
        homes = {
            point: (number, place)
            for number, family in enumerate(self.families)
            for place, point in enumerate(family.points)
        }
        return tuple(homes[point] for point in range(len(homes)))

    def at(self, point: Any) -> Model:
        """The model at a concrete point."""
        number, place = self.homes[int(point)]
        return self.families[number].member(place)

    def each(self, fn: Callable[[Model, Trial], Any], trial: Trial) -> Any:
        """`fn` at every point, stacked. It may get any model and rows that hold out alike."""
        if not trial.traced:
            rows, members = (
                Shared(trial.data.X),
                (self.families[f].member(p) for f, p in self.homes),
            )
            return stack([fn(*trial.simplified(model, rows)) for model in members])

        def within(family: Family) -> Any:
            places = np.arange(len(family.points))
            return trial.each(lambda place: fn(family.member(place), trial), places)

        order = np.argsort(np.concatenate([family.points for family in self.families]))
        return jax.tree.map(
            lambda *parts: jnp.concatenate(parts)[order], *map(within, self.families)
        )

    def only_at(self, point: Any, fn: Callable[[Model, int], Any]) -> tuple[Any, ...]:
        """`fn(the point's model, its family's number)` for that family, and zeros for others."""
        home, place = jnp.asarray(self.homes)[point]

        def within(number: int, family: Family) -> Any:
            call = jax.jit(lambda place: fn(family.member(place), number))
            if len(self.families) == 1:
                return call(place)
            blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(call, place))
            return jax.lax.cond(home == number, call, lambda _: blank, place)

        return tuple(within(*each) for each in enumerate(self.families))

    def call(self, point: Any, fn: Callable[[Model, int], Any]) -> Any:
        """The same, of a result that has one shape in all families."""
        if not is_traced(point):
            return fn(self.at(point), self.homes[int(point)][0])
        return jax.tree.map(lambda *each: sum(each[1:], each[0]), *self.only_at(point, fn))


def layout(tree: Any) -> Any:
    """What trees must share to be stacked."""
    leaves, structure = jax.tree.flatten(tree)
    return structure, *((np.shape(leaf), jnp.result_type(leaf)) for leaf in leaves)
