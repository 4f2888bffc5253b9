"""The models at all points of a grid."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin._data.record import Record, static
from jaxlin._engine.model import Model
from jaxlin._engine.progress import Tick
from jaxlin._engine.shared import Shared
from jaxlin._engine.task import Cache
from jaxlin._run.tracing import as_index, namespace
from jaxlin.evaluation._choice._grid import Grid
from jaxlin.evaluation._choice._lasso_paths import scores_along
from jaxlin.evaluation._choice._paths import with_settings
from jaxlin.evaluation._common._runs import join, pick, run_each
from jaxlin.evaluation._common._validation import Score, Validation, stack


@dataclass(frozen=True)
class Cohort(Record):
    """Models that one compiled program serves.

    Attributes:
        varying: By their number in `first`, the leaves that differ, stacked.
        points: The members' places in the grid.
    """

    first: Model
    varying: dict[int, Any]
    points: tuple[int, ...] = static()

    @classmethod
    def of(cls, members: dict[int, Model]) -> "Cohort":
        columns = enumerate(zip(*map(jax.tree.leaves, members.values()), strict=True))
        varying = {
            number: namespace(leaves).stack(leaves)
            for number, leaves in columns
            if any(leaf is not leaves[0] for leaf in leaves)
        }
        return cls(next(iter(members.values())), varying, tuple(members))

    def member(self, place: Any) -> Model:
        return _with_leaves(
            self.first, {n: pick(values, place) for n, values in self.varying.items()}
        )

    def members(self) -> Iterator[Model]:
        return map(self.member, range(len(self.points)))

    def scores(self, validation: Validation, tick: Tick) -> Score:
        items = (
            np.array(self.points),
            self.varying,
        )  # the points give it a length, if nothing varies
        return run_each(_score_member, validation, self.first, items, tick)


@dataclass(frozen=True)
class Candidates(Record):
    cohorts: tuple[Cohort, ...]

    @classmethod
    def of(cls, model: Model, grid: Grid, settle: Callable[[Model], Model]) -> "Candidates":
        alike: dict[Any, dict[int, Model]] = {}
        for point in range(math.prod(grid._shape)):
            candidate = settle(with_settings(model, grid._at(point)))
            alike.setdefault(stacking_key(candidate), {})[point] = candidate
        return cls(tuple(map(Cohort.of, alike.values())))

    @property
    def homes(self) -> tuple[tuple[int, int], ...]:
        """Each point's cohort, and its place there."""
        homes = {
            point: (number, place)
            for number, cohort in enumerate(self.cohorts)
            for place, point in enumerate(cohort.points)
        }
        return tuple(homes[point] for point in range(len(homes)))

    def members(self) -> list[Model]:
        return [model for cohort in self.cohorts for model in cohort.members()]

    def at(self, point: Any) -> Model:
        """The model at a concrete point."""
        number, place = self.homes[int(point)]
        return self.cohorts[number].member(place)

    def scores(self, validation: Validation, tick: Tick = lambda count: None) -> Score:
        """At every point, stacked."""
        if validation.traced:
            return self.in_order([cohort.scores(validation, tick) for cohort in self.cohorts])
        parts = []
        for models, own in self.simplified(replace(validation, cache=Cache()), same_weights=True):
            if models[0]._traits.follows_path:
                parts.append(stack(scores_along(models, own, tick)))
            else:
                parts.append(Cohort.of(dict(enumerate(models))).scores(own, tick))
        return self.in_order(parts)

    def simplified(
        self, validation: Validation, *, same_weights: bool
    ) -> Iterator[tuple[tuple[Model, ...], Validation]]:
        """Models and rows that hold out alike at less cost, for a concrete run.

        Models that can be stacked, and that have the same rows, come together.

        Args:
            same_weights: Whether the rows keep their weights, for a model that `likes_pairs`.
        """
        rows = Shared(validation.data.X, validation.data.weights if same_weights else None)
        validation = validation.on(X=rows.X)
        pairs = (validation.simplified(model, rows) for model in self.members())
        for _, alike in itertools.groupby(pairs, _sharing):
            models, validations = zip(*alike, strict=True)
            yield models, validations[0]

    def each(self, fn: Callable[[Model, Validation], Any], validation: Validation) -> Any:
        """`fn` at every point of a traced run, stacked."""

        def within(cohort: Cohort) -> Any:
            places = np.arange(len(cohort.points))
            return validation.each(lambda place: fn(cohort.member(place), validation), places)

        return self.in_order(list(map(within, self.cohorts)))

    @property
    def _order(self) -> np.ndarray:
        """Each point's place among the members of all cohorts."""
        return np.argsort(np.concatenate([cohort.points for cohort in self.cohorts]))

    def in_order(self, parts: list[Any]) -> Any:
        """Stacked results of the members, joined in the order of the grid's points."""
        return jax.tree.map(lambda each: each[self._order], join(parts))

    def only_at(self, point: Any, fn: Callable[[Model, int], Any]) -> tuple[Any, ...]:
        """`fn(the point's model, its cohort's number)` for that cohort, and zeros for others."""
        home, place = jnp.asarray(self.homes)[point]

        def within(number: int, cohort: Cohort) -> Any:
            call = jax.jit(lambda place: fn(cohort.member(place), number))
            if len(self.cohorts) == 1:
                return call(place)
            blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(call, place))
            return jax.lax.cond(home == number, call, lambda _: blank, place)

        return tuple(within(*each) for each in enumerate(self.cohorts))

    def call(self, point: Any, fn: Callable[[Model, int], Any]) -> Any:
        """The same, of a result that has one shape in all cohorts."""
        if (known := as_index(point)) is not None:
            return fn(self.at(known), self.homes[known][0])
        return jax.tree.map(lambda *each: sum(each[1:], each[0]), *self.only_at(point, fn))


def _with_leaves(model: Model, changed: dict[int, Any]) -> Model:
    leaves, tree = jax.tree.flatten(model)
    return jax.tree.unflatten(tree, (dict(enumerate(leaves)) | changed).values())


def _score_member(validation: Validation, first: Model, item: tuple[Any, dict[int, Any]]) -> Score:
    return validation.to_choose(first).score(_with_leaves(first, item[1]))


def _sharing(pair: tuple[Model, Validation]) -> Any:
    return id(pair[1].data.X), stacking_key(pair[0])


def stacking_key(tree: Any) -> Any:
    """What trees must share to be stacked."""
    leaves, structure = jax.tree.flatten(tree)
    return structure, *((aval.shape, aval.dtype) for aval in map(jax.typeof, leaves))
