"""Putting a grid's models in paths, so that each fold of a lasso goes through many penalties."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from jaxlin._engine.model import Model
from jaxlin._engine.progress import Share, Tick
from jaxlin._engine.task import Outcome, Path
from jaxlin.evaluation._common._validation import Score, Validation

LONGEST = 256  # settings in a path
PATH_NUMBERS = 2**23  # predictions of all its settings, which are held at once


@dataclass(frozen=True)
class Walk:
    """Models that differ only in the penalties of a lasso, in the order of their `path`.

    Attributes:
        places: Those that the models had in the grid.
    """

    models: list[Model]
    places: list[int]
    path: Path | None

    def outcomes(self, validation: Validation, share: Share) -> Iterator[Outcome]:
        """One for each model. If the first's plan leaves the path, each has a run of its own."""
        first = validation.outcome(self.models[0], share, self.path)
        yield from (replace(first, later=()), *first.later)
        yield from (validation.outcome(each, share) for each in self.models[1 + len(first.later) :])


def scores_along(models: Sequence[Model], validation: Validation, tick: Tick) -> list[Score]:
    """Those that a choice among these lassos goes by."""
    validation, scores = validation.to_choose(models[0]), dict[int, Score]()
    for walk in walks(models, validation):
        outcomes = walk.outcomes(validation, Share(tick))
        scores.update(zip(walk.places, map(validation.judge, outcomes), strict=True))
    return [scores[place] for place in range(len(models))]


def walks(models: Sequence[Model], validation: Validation) -> list[Walk]:
    """Every model is in one. A model that is no lasso is alone."""
    alike: dict[Any, list[int]] = {}
    for place, model in enumerate(models):
        follows = model._traits.follows_path and not validation.plain
        alike.setdefault(_all_but_strengths(model) if follows else place, []).append(place)
    numbers = len(validation.folds.rows) * (validation.data.n_classes or 4)
    longest, found = int(np.clip(PATH_NUMBERS // numbers, 1, LONGEST)), []
    for places in alike.values():
        order = [places[each] for each in _tour([models[place] for place in places])]
        for part in np.array_split(order, -(-len(order) // longest)):
            chosen = [models[place] for place in part]
            found.append(
                Walk(chosen, part.tolist(), path_through(chosen) if len(part) > 1 else None)
            )
    return found


def path_through(models: list[Model]) -> Path:
    steps = np.diff(_positions(models), axis=0)
    along = np.sum(steps[1:] * steps[:-1], axis=1) / np.maximum(
        np.sum(steps[:-1] ** 2, axis=1), 1e-9
    )
    return Path(*_strengths(models), momentum=np.pad(np.clip(along, 0, 1), (2, 0))[: len(models)])


def _tour(models: list[Model]) -> list[int]:
    """From the largest `l1`, always on to the nearest penalties."""
    if len(models) == 1:
        return [0]
    positions, left = _positions(models), np.ones(len(models), bool)
    order = [int(np.lexsort((positions[:, 1], -positions[:, 0]))[0])]
    for _ in models[1:]:
        left[order[-1]] = False
        distances = np.sum((positions - positions[order[-1]]) ** 2, axis=1)
        order.append(int(np.argmin(np.where(left, distances, np.inf))))
    return order


def _strengths(models: list[Model]) -> tuple[np.ndarray, np.ndarray]:
    lassos: list[Any] = [model._traits.innermost or model for model in models]
    return np.array([m.l1 for m in lassos], float), np.array([m.l2 for m in lassos], float)


def _positions(models: list[Model]) -> Float[np.ndarray, "models 2"]:
    """The logarithms of the largest `l1` and `l2`."""
    largest = [each.reshape(len(models), -1).max(axis=1) for each in _strengths(models)]
    return np.log(np.maximum(np.column_stack(largest), 1e-300))


def _all_but_strengths(model: Model) -> Any:
    """Equal for the models of one path. They must leave the same columns without each penalty."""
    leaves, structure = jax.tree.flatten_with_path(model)
    lasso = ".model" * _count_wrappers(model)
    strengths = f"{lasso}.l1", f"{lasso}.l2"
    values = [
        np.equal(leaf, 0) if jax.tree_util.keystr(keys) in strengths else np.asarray(leaf)
        for keys, leaf in leaves
    ]
    return structure, *((each.shape, each.tobytes()) for each in values)


def _count_wrappers(model: Any) -> int:
    return 0 if model._traits.innermost is None else 1 + _count_wrappers(model.model)
