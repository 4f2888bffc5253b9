"""A nested validation as one run, whose folds are all pairs of rows or of groups.

The fit without groups i and j serves the inner loop of i and that of j, which halves the work. A
group that is paired with itself is an outer fold.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import jax
import numpy as np
from jaxtyping import Int

from jaxlin._data.record import Record
from jaxlin._engine.folds import Folds, without
from jaxlin._engine.forecast import rows_of
from jaxlin._engine.model import Model
from jaxlin._engine.progress import Share, Tick
from jaxlin._engine.task import Outcome
from jaxlin._engine.traits import Prediction
from jaxlin._run.blockwise import map_each
from jaxlin._run.program import Program
from jaxlin._run.tracing import on_host
from jaxlin.evaluation._choice._lasso_paths import walks
from jaxlin.evaluation._common._validation import Score, Validation

PAIRED = 2**22  # log probabilities of all pairs, up to which they are held at once
FORECAST = 4  # those that a `Forecast` counts for


@dataclass(frozen=True)
class Pairs(Record):
    """The pairs, as `folds`, and where each `outer` fold finds its inner validation among them.

    Attributes:
        numbers: The pair of each outer fold with each inner one.
        entries: Where each inner entry lies among those of the pairs.
        own: The inner fold that each outer one is.
    """

    folds: Folds
    outer: Folds
    numbers: Int[np.ndarray, "outer inner"]
    entries: Int[np.ndarray, "outer entries"]
    own: Int[np.ndarray, " outer"]

    @classmethod
    def of(cls, inner: Validation, outer: Folds, *, of_groups: bool) -> "Pairs | None":
        """`None` unless the outer folds are inner ones: single rows, or groups if `of_groups`."""
        if inner.prediction is Prediction.HAZARD:  # a pair's score would use the outer row's y
            return None
        data, (folds, outer) = inner.data, on_host((inner.folds, outer))
        per_row = FORECAST if inner.prediction is Prediction.FORECAST else data.n_classes or 1
        if data.groups is None and outer.width == 1:
            own = np.asarray(outer.rows)
        elif of_groups and all(map(np.array_equal, *map(jax.tree.leaves, (folds, outer)))):
            own = np.arange(folds.count)
        else:
            return None
        if folds.count * len(folds.rows) * per_row > PAIRED:
            return None

        (low, high), sizes = np.triu_indices(folds.count), np.diff(folds.starts)
        numbers = np.zeros((folds.count, folds.count), np.int32)
        numbers[low, high] = numbers[high, low] = np.arange(len(low))
        both = sizes[low] + sizes[high] * (low < high)
        starts, owners, each = np.append(0, np.cumsum(both)), folds.owners, np.arange(folds.count)
        entries = starts[numbers[:, owners]] + np.arange(len(owners)) - folds.starts[owners]
        entries += (sizes[:, None] * (each[:, None] < owners)).astype(entries.dtype)
        rows = np.zeros(starts[-1], folds.rows.dtype)
        rows[entries] = folds.rows
        pairs = Folds(rows, starts, ((len(low), int(both.max())),))
        return cls(pairs, outer, numbers[own], entries[own], own)

    def solve(
        self, models: Sequence[Model], inner: Validation, tick: Tick
    ) -> list[tuple[Score, Outcome]]:
        """For each model, the inner scores and the outcome of every outer fold."""
        paired, found = replace(inner, folds=self.folds), dict[int, tuple[Score, Outcome]]()
        for walk in walks(models, paired):
            outcomes = walk.outcomes(paired, Share(tick, self.outer.count))
            for place, outcome in zip(walk.places, outcomes, strict=True):
                found[place] = on_host(_read(self, inner, outcome))
        return [found[place] for place in range(len(models))]


@Program
def _read(pairs: Pairs, inner: Validation, outcome: Outcome) -> tuple[Score, Outcome]:
    def part(entries: Int[np.ndarray, " entries"], numbers: Int[np.ndarray, " folds"]) -> Outcome:
        values, bound = rows_of((outcome.values, outcome.error_bound), entries)
        return Outcome(values, bound, outcome.status[numbers], None)

    def score(fold: Int[np.ndarray, ""]) -> Score:
        data = without(inner.data, pairs.outer.members(fold, len(inner.data.weights)))
        return replace(inner, data=data).judge(part(pairs.entries[fold], pairs.numbers[fold]))

    outer, each = pairs.outer, np.arange(pairs.outer.count)
    within = inner.folds.starts[pairs.own[outer.owners]] - outer.starts[outer.owners]
    entries = pairs.entries[outer.owners, within + np.arange(len(outer.rows))]
    return map_each(score, each), part(entries, pairs.numbers[each, pairs.own])
