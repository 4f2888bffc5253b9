"""Which columns of `X` a model's features are made from, so that a setting can follow them."""

import difflib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from jaxlin._data.record import Record, static
from jaxlin._data.text import brief
from jaxlin._run.tracing import namespace, on_host

T = TypeVar("T")


@dataclass(frozen=True)
class Making:
    """How one wrapper makes features of those that it gets. Few models ask, so it is lazy.

    Attributes:
        find_sources: Gives, for each feature, the places of those that it is made from. It is
            `None` for a selection, which only a fit knows.
        rename: Gives the features' names from those of its columns.
        refusal: Why no setting can follow a column through this wrapper, if none can.
    """

    count: int
    find_sources: Callable[[], Sequence[Sequence[int]]] | None = None
    rename: Callable[[tuple[Any, ...]], tuple[Any, ...]] | None = None
    refusal: str | None = None

    @cached_property
    def sources(self) -> Int[np.ndarray, "features most"]:
        """Padded with -1."""
        lists = self.find_sources() if self.find_sources else [[j] for j in range(self.count)]
        most = max(map(len, lists))
        return np.array([[*each, *[-1] * (most - len(each))] for each in lists], np.int32)


@dataclass(frozen=True)
class Lineage:
    """The names of the columns of `X`, and the wrappers' steps from them, outermost first."""

    columns: tuple[Any, ...]
    steps: tuple[Making, ...] = ()

    def then(self, step: Making) -> "Lineage":
        return Lineage(self.columns, (*self.steps, step))


@dataclass(frozen=True)
class Level(Record):
    """The columns of `X`, or the features after one wrapper.

    Attributes:
        sources: As in `Making`, or `None` for the columns of `X`.
        places: For each that is named itself, the place of its value; otherwise -1.
        selected: Whether each fit has `sources` of its own, which `with_selection` puts in.
    """

    sources: Int[Array | np.ndarray, "features most"] | None
    places: Int[Array | np.ndarray, " features"] | None
    selected: bool = static(False)


def read_levels(name: str, value: Any, lineage: Lineage) -> tuple[Level, ...]:
    """How a dict by name, or a value for each column of `X`, reaches each feature."""
    if refusals := [step.refusal for step in lineage.steps if step.refusal]:
        raise ValueError(f"{name} cannot follow a column of X here: {refusals[0]}")
    if sum(step.find_sources is None for step in lineage.steps) > 1:
        raise ValueError(f"{name} can follow its columns through only one SelectFeatures.")
    by_name, names = isinstance(value, Mapping), lineage.columns
    if not by_name and np.shape(value) != (len(names),):
        raise ValueError(
            f"{name} has shape {np.shape(value)}, but X has {len(names)} columns. Pass one value "
            "for each, or a dict of those that are not 1."
        )
    keys = {key: place for place, key in enumerate(sorted(value, key=str))} if by_name else {}
    known = list(names)

    def places(names: tuple[Any, ...]) -> np.ndarray:
        return np.array([keys.get(each, -1) for each in names], np.int32)

    levels = [Level(None, places(names) if by_name else np.arange(len(names), dtype=np.int32))]
    for step in lineage.steps:
        names = step.rename(names) if by_name and names and step.rename else ()
        known += names
        levels.append(Level(step.sources, places(names) if names else None, not step.find_sources))
    if unknown := sorted(keys.keys() - set(known), key=str):
        near = difflib.get_close_matches(str(unknown[0]), list(map(str, known)), n=1)
        hint = f"Did you mean {near[0]!r}? " if near else ""
        raise ValueError(
            f"{name} names {brief(unknown)}, which X does not have. {hint}Its columns are "
            f"{brief(list(lineage.columns))}."
        )
    return tuple(levels)


def by_feature(value: Any, levels: tuple[Level, ...]) -> Float[Array | np.ndarray, " features"]:
    """A feature that is made from several columns gets the least of their factors other than 1."""
    xp, (value, levels) = namespace(value, levels), on_host((value, levels))
    listed = [value[key] for key in sorted(value, key=str)] if isinstance(value, Mapping) else value
    values, factors = xp.append(xp.asarray(listed, float), 1), None
    for level in levels:
        if level.sources is not None:
            theirs = xp.append(factors, 1)[level.sources]
            least = xp.min(xp.where(theirs == 1, np.inf, theirs), axis=1)
            factors = xp.where(least == np.inf, theirs[:, 0], least)
        if level.places is not None:
            own = values[level.places]
            factors = own if factors is None else xp.where(level.places >= 0, own, factors)
    return factors  # type: ignore[return-value]


def follows_selection(model: Any) -> bool:
    return any(map(_is_selected, jax.tree.leaves(model, _is_selected)))


def with_selection(model: T, positions: Int[Array, " k"]) -> T:
    """The model within a `SelectFeatures`, for a fit that has selected these columns."""

    def put(node: Any) -> Any:
        return replace(node, sources=positions[:, None]) if _is_selected(node) else node

    return jax.tree.map(put, model, is_leaf=_is_selected)


def _is_selected(node: Any) -> bool:
    return isinstance(node, Level) and node.selected
