"""Columns of numbers and of levels, as numbers and indicators."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxlin._data.categories import Kinds
from jaxlin._data.lineage import Making
from jaxlin._data.memory import check_array
from jaxlin._data.misread import refuse_misread, warn_of_odd_levels
from jaxlin._data.names import Names, column_names
from jaxlin._data.precision import negligible
from jaxlin._data.record import Stored


@dataclass(frozen=True)
class Layout(Stored):
    """The columns of `X`, in which text has become codes."""

    columns: tuple[Any, ...]
    given: Kinds

    @property
    def features(self) -> tuple[Any, ...]:
        levels = dict(self.given.text)
        return tuple(
            self.columns[j] if code < 0 else f"{self.columns[j]}={levels[j][code]}"
            for j, code in self._sources
        )

    @property
    def making(self) -> Making:
        def rename(columns: tuple[Any, ...]) -> tuple[Any, ...]:
            return replace(self, columns=columns).features

        return Making(len(self._sources), lambda: [[j] for j, _ in self._sources], rename)

    @property
    def references(self) -> dict[Any, str]:
        """Each factor's first level, by its column."""
        names = self.columns
        return {names[j]: f"{names[j]}={levels[0]}" for j, levels in self.given.text if levels}

    @property
    def kinds(self) -> Kinds:
        """The kinds of the features."""
        binary = [code >= 0 or j in self.given.booleans for j, code in self._sources]
        return Kinds(booleans=tuple(np.flatnonzero(binary).tolist()))

    def matches(self, other: "Layout") -> bool:
        same_kinds = self.given.booleans == other.given.booleans
        return (
            self.columns == other.columns and same_kinds and self.given.has_levels_of(other.given)
        )

    @property
    def _sources(self) -> list[tuple[int, int]]:
        """Each feature's column, and the code that it indicates, or -1."""
        codes = {j: range(1, len(levels)) for j, levels in self.given.text}
        return [(j, code) for j in range(len(self.columns)) for code in codes.get(j, [-1])]

    def indicators(self, X: Float[Array, "rows columns"]) -> Float[Array, "rows features"]:
        """A gap stays NaN, in each of its features."""
        if not self.given.text:
            return X
        columns, codes = np.array(self._sources).T
        alternative = "Merge or drop rare levels, or use CategoricalNB, which needs no indicators."
        check_array((len(X), len(columns)), "The indicators", alternative, copies=2)
        values, codes = X[:, columns], codes[None].astype(X.dtype)
        return jnp.where((codes < 0) | ~jnp.isfinite(values), values, values == codes)

    def typical(self, X: Array, weights: Float[Array, " rows"]) -> Float[Array, " columns"]:
        """Each column's mean, or most frequent code, where it has no gap; 0 if that is nowhere."""
        X, weights = jnp.asarray(X), jnp.asarray(weights)
        known = ~jnp.isnan(X)
        counted = jnp.where(known, weights[:, None], 0)
        totals, X = weights @ known.astype(float), jnp.where(known, X, 0)
        # Measured from one of its values, a constant column's mean is exactly that constant.
        anchor = jax.lax.stop_gradient(jnp.take_along_axis(X, counted.argmax(0)[None], axis=0))
        shift = weights @ jnp.where(known, X - anchor, 0) / jnp.where(totals > 0, totals, 1)
        fill = jnp.where(totals > 0, anchor[0] + shift, 0)
        for alike, counts in self._level_counts(X, counted):
            most = counts >= (1 - negligible()) * counts.max(axis=1, keepdims=True)
            fill = fill.at[alike].set(jnp.argmax(most, axis=1).astype(float))
        return fill

    def filled_with_means(self, X: Array) -> Bool[Array, "rows features"]:
        """The missing cells of the features that are numbers."""
        columns = np.array(self._sources)[:, 0]
        return jnp.isnan(self.indicators(X)) & ~np.isin(columns, list(self._n_levels))[None]

    def lead(self, X: Array, weights: Float[Array, " rows"]) -> Float[Array, " columns"]:
        """The weight that each most frequent level can lose, and still fill the missing cells.

        It is `inf` for numbers, and for a column without such cells.
        """
        known, lead = ~jnp.isnan(X), jnp.full(X.shape[1], jnp.inf)
        counted = jnp.where(known, weights[:, None], 0)
        for alike, counts in self._level_counts(jnp.where(known, X, 0), counted):
            second, first = jnp.sort(jnp.pad(counts, ((0, 0), (1, 0))))[:, -2:].T
            lead = lead.at[alike].set((1 - 2 * negligible()) * first - second)
        return jnp.where(known.all(axis=0), jnp.inf, lead)

    @property
    def _n_levels(self) -> dict[int, int]:
        return dict.fromkeys(self.given.booleans, 2) | {j: len(v) for j, v in self.given.text}

    def _level_counts(self, X: Array, counted: Array) -> Iterator[tuple[np.ndarray, Array]]:
        """Columns that have equally many levels, and the weight of each level in each."""
        sizes = self._n_levels
        for size in set(sizes.values()) - {0}:
            alike = np.array([j for j in sizes if sizes[j] == size])
            levels = jax.nn.one_hot(X[:, alike].astype(int), size)
            yield alike, jnp.sum(counted[:, alike, None] * levels, axis=0)


def read_layout(X: Any, columns: Names, kinds: Kinds, n_kept: int) -> Layout:
    layout = Layout(column_names(columns, X.shape[1]), kinds)
    refuse_misread(kinds, layout.columns, X, n_kept)
    if not (features := layout.features):
        raise ValueError("No column of X has numbers, or more than one level.")
    name, count = Counter(features).most_common(1)[0]
    if count > 1:
        raise ValueError(f"Two features of X would be named {name!r}. Rename a column or a level.")
    warn_of_odd_levels(kinds, layout.columns)
    return layout
