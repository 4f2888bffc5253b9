"""Holding out for many models, labels or weights, and keeping only the scores."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxlin._data.data import Data
from jaxlin._data.record import Record, static
from jaxlin._data.status import Status, any_flag, converged, flag
from jaxlin._engine.devices import Mesh, read_mesh
from jaxlin._engine.folds import Folds, partition
from jaxlin._engine.model import Model
from jaxlin._engine.progress import Progress
from jaxlin._engine.shared import Shared
from jaxlin._engine.task import Cache, Outcome, Path, Task
from jaxlin._engine.traits import Prediction
from jaxlin._run.blockwise import map_blockwise
from jaxlin._run.program import Program
from jaxlin._run.tracing import namespace, runs_traced
from jaxlin.evaluation._common import _metrics
from jaxlin.evaluation._common._metrics import MetricName
from jaxlin.evaluation._common._ranking import above
from jaxlin.optim._solver import Solver

TIES_COUNT = "A fold with such a tie is scored by one of its optima."


@dataclass(frozen=True)
class Score(Record):
    """One run's metrics, which are NaN if a fold of positive weight failed.

    Each metric has arrays of its own, so that a compiler can drop those that nobody reads.

    Attributes:
        floors: The part of each metric that no prediction changes. See `Forecast`.
        excesses: The rest.
        status: All flags of those folds.
        error_bound: How far the proven bounds leave the first metric open.
    """

    floors: tuple[Float[Array, "..."], ...]
    excesses: tuple[Float[Array, "..."], ...]
    errors: tuple[Float[Array, "..."], ...]
    status: Int[Array, "..."]
    error_bound: Float[Array, "..."]

    @property
    def values(self) -> tuple[Float[Array, "..."], ...]:
        return tuple(map(operator.add, self.floors, self.excesses))

    def comparable(self, place: int = 0) -> Float[Array, " runs"]:
        """One metric of stacked runs, less the best one's floor, which could round it away."""
        floors, values = self.floors[place], self.values[place]
        xp = namespace(values)
        best = xp.argmin(xp.where(xp.isnan(values), xp.inf, values))
        return self.excesses[place] + above(floors, floors[best])


@dataclass(frozen=True)
class _Truth(Record):
    """The label and the weight of each entry of `folds`."""

    y: Any
    weights: Any
    folds: Folds
    metrics: tuple[MetricName, ...] = static()
    prediction: Prediction = static()
    counts_ties: bool = static()


@dataclass(frozen=True)
class Validation(Record):
    """Data, folds and a solver, on which models are judged. Most switches are `Task`'s.

    Attributes:
        counts_ties: Whether a fold of a lasso with several optima is scored by the one found.
        outer: In a nested validation, the folds that each get a run of their own.
    """

    data: Data
    folds: Folds
    solver: Solver
    metrics: tuple[MetricName, ...] = static()
    plain: bool = static()
    traced: bool = static()
    differentiable: bool = static()
    mesh: Mesh = static()
    prediction: Prediction = static()
    cache: Cache | None = static(None)
    counts_ties: bool = static(False)
    differentiated: bool = static(False)
    outer: Folds | None = None

    @classmethod
    def of(
        cls,
        model: Model,
        data: Data,
        solver: Solver,
        metrics: tuple[MetricName, ...],
        mesh: Any = None,
        others: Any = None,
    ) -> "Validation":
        """Leaving out each row or group. All hosts must also agree on `others`."""
        solver = replace(solver, scored=None)  # that of an outer fold
        traced = runs_traced(model, data, solver)
        plain, mesh = (
            solver.optimizer is not None,
            read_mesh(mesh, model, data, solver, metrics, others),
        )
        folds, prediction = partition(data)[0], model._traits.prediction
        return cls(data, folds, solver, metrics, plain, traced, traced, mesh, prediction)

    def simplified(self, model: Model, rows: Shared) -> tuple[Model, "Validation"]:
        """An optimizer is left the problem as the user posed it."""
        model, rows = (model, rows) if self.plain else model._simplified(rows)
        return model, self if rows.X is self.data.X else self.on(X=rows.X)

    def to_choose(self, model: Model) -> "Validation":
        """For a choice of settings, which must not pass over a penalty for a tie in one fold."""
        return replace(self, counts_ties=model._traits.selects)

    def on(self, **changes: Any) -> "Validation":
        return replace(self, data=replace(self.data, **changes))

    def frozen(self, model: Any) -> tuple[Any, "Validation"]:
        """For scores that are only compared, and need no derivatives."""
        pair = model, replace(self, differentiable=False)
        return jax.lax.stop_gradient(pair) if self.traced else pair

    def outcome(
        self, model: Model, progress: Progress = False, path: Path | None = None
    ) -> Outcome:
        task = Task(
            model=model,
            data=self.data,
            solver=self.solver,
            path=path,
            width=self.folds.width,
            plain=self.plain,
            traced=self.traced,
            differentiable=self.differentiable,
            differentiated=self.differentiated,
            mesh=self.mesh,
            cache=self.cache,
        )
        found = model._hold_out(task, self.folds, progress)
        # Without these, the outcomes of different models can be stacked.
        first, *later = (replace(each, params=None, route=None) for each in (found, *found.later))
        return replace(first, later=tuple(later))

    def score(self, model: Model) -> Score:
        return self.judge(self.outcome(model))

    def judge(self, outcome: Outcome) -> Score:
        return _score(self._truth(), outcome)

    def influences(self, outcome: Outcome) -> tuple[Score, list[Array], list[Array]]:
        """Also, by metric, each fold's part in its sampling error, and how many folds have one."""
        return _judge(self._truth(), outcome)

    def each(self, fn: Callable[[Any], Any], items: Any) -> Any:
        """`fn` along the first axis, stacked."""
        if self.traced:
            return map_blockwise(fn, items)
        return stack([fn(item) for item in items])

    def _truth(self) -> _Truth:
        y, weights = jax.tree.map(self.folds.for_entries, (self.data.y, self.data.weights))
        return _Truth(y, weights, self.folds, self.metrics, self.prediction, self.counts_ties)


def stack(trees: list[Any]) -> Any:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


@Program
def _score(truth: _Truth, outcome: Outcome) -> Score:
    return _judge(truth, outcome)[0]


@Program
def _judge(truth: _Truth, outcome: Outcome) -> tuple[Score, list[Array], list[Array]]:
    values, bound, by_fold = outcome.values, outcome.error_bound, truth.folds.totals
    counted = by_fold(truth.weights) > 0
    flags = jnp.where(counted, outcome.status, 0) | flag(counted.sum() < 2, Status.INVALID_INPUT)
    status, sound = any_flag(flags, axis=0), converged(flags)
    if truth.counts_ties:
        # A tie keeps a bound, which any other SINGULAR fold lacks, unless the model proves none.
        bounded = by_fold(jnp.where(bound < jnp.inf, 0, truth.weights)) == 0
        as_any = bounded | jnp.any(counted & sound & ~bounded)
        sound |= converged(flags & ~int(Status.SINGULAR)) & as_any
    predictable = truth.weights
    if truth.prediction.of_classes:
        members = jax.nn.one_hot(truth.y, values.shape[1]) * (truth.weights > 0)[:, None]
        others = members.sum(axis=0, keepdims=True) - by_fold(members)[truth.folds.owners]
        predictable = jnp.where(jnp.sum(members * others, axis=1) > 0, truth.weights, 0)
    floors, excesses, counts, influences = [], [], [], []
    for metric in truth.metrics:
        weights = predictable if _metrics.look_up(metric).infinite_if_unseen else truth.weights
        floor, excess, influence = _metrics.with_influence(metric, values, bound, truth.y, weights)
        floors.append(floor)
        excesses.append(excess)
        influences.append(by_fold(influence))
        counts.append(jnp.sum(by_fold(weights) > 0, dtype=float))
    spoil = jnp.where(sound.all(), 0, jnp.nan)
    parts = [influence + spoil for influence in influences]
    score = Score(
        floors=tuple(floors),
        excesses=tuple(excess + spoil for excess in excesses),
        errors=tuple(map(_metrics.standard_error, parts, counts)),
        status=status,
        error_bound=_metrics.leeway(truth.metrics[0], values, bound, truth.y, truth.weights),
    )
    return score, parts, counts
