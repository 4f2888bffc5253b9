"""Leave-one-out at every point of a grid of settings."""

import contextlib
import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import optax
from jaxtyping import Array, Int

from jaxlin._data.entry import follows_result, follows_rows
from jaxlin._data.inputs import Table
from jaxlin._data.record import added, static
from jaxlin._data.status import consequences, converged, describe, explain_flags, warn_of
from jaxlin._data.text import MAX_LINES, as_html, is_printable, show_settings, with_notes
from jaxlin._engine.devices import Mesh
from jaxlin._engine.model import Model
from jaxlin._engine.progress import progress_bar
from jaxlin._run.program import Program
from jaxlin._run.tracing import if_concrete
from jaxlin.evaluation._choice._candidates import Candidates
from jaxlin.evaluation._choice._grid import Axis, Grid, of_one_type, paths_of
from jaxlin.evaluation._choice._paths import with_settings
from jaxlin.evaluation._choice._simplicity import Unordered, simplest_among
from jaxlin.evaluation._choice._tuned import Tuned
from jaxlin.evaluation._common._arguments import (
    check_concrete,
    check_folds,
    check_model,
    read_arguments,
    read_solver_for,
)
from jaxlin.evaluation._common._culprits import name_culprits
from jaxlin.evaluation._common._metrics import MetricName, name_of
from jaxlin.evaluation._common._ranking import first_best, no_worse
from jaxlin.evaluation._common._scores import (
    Estimates,
    Metrics,
    metrics_of,
    own_copy,
)
from jaxlin.evaluation._common._validation import TIES_COUNT, Validation

_in_own_precision = follows_result("_values")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Sweep(Estimates):
    """Each metric and its standard error, with one axis for each of `axes`.

    The standard errors treat held-out losses as independent, so are often too small. They guide a
    choice, and give no 95% interval. For that, use `report` of a `Tuned` model.

    In a notebook, it shows as a table.

    Attributes:
        grid: Maps each of `axes` to its values.
        metric: The one that `best` and `simplest` go by. A function of your own is
            `"own_metric"`.
        status: For each setting, all flags of its folds.
    """

    grid: Grid
    metric: str = static()
    status: Int[Array, "*axes"]
    _model: Model
    _comparable: Any = added(None, since=2)  # the `metric`, without a floor that would round it

    @property
    def axes(self) -> tuple[Axis, ...]:
        """The grid's keys, sorted: each is a field, or a tuple of fields that move together."""
        return tuple(self.grid)

    @property
    @_in_own_precision
    def best(self) -> Any:
        """The model with the lowest `metric`. A tie goes to the first in the grid."""
        return with_settings(self._model, self.grid._at(self._best_point()))

    @property
    @_in_own_precision
    def best_index(self) -> tuple[Any, ...]:
        """Where `best` lies in the grid, as in `result.error[result.best_index]`."""
        places = self.grid._places(self._best_point())
        return tuple(places[paths_of(axis)[0]] for axis in self.axes)

    @_in_own_precision
    def simplest(self, simpler: Mapping[str, Literal["larger", "smaller"]] | None = None) -> Any:
        """The one-standard-error choice: the simplest model that is within that of the best.

        Simpler means a larger penalty, smoothing, shrinkage or width, or a smaller `k` or degree.
        Earlier `axes` decide first. Those of switches or of whole models keep their best value. It
        refuses where the grid does not say which of two models is simpler: if no axis has numbers,
        if vectors are not multiples of one, or if fields that move together disagree.

        Args:
            simpler: Says which values are simpler, for fields of your own: `{"scale": "smaller"}`.
                Of fields that move together, only those named here then decide.
        """
        check_concrete("simplest", self)
        return with_settings(self._model, self.grid._at(self._simplest_point(dict(simpler or {}))))

    def to_dict(self) -> dict[str, list[Any]]:
        """Columns for a data frame, with a row for each setting. The last axis varies fastest.

        They are the grid's fields; each metric and its standard error, such as `log_loss` and
        `log_loss_standard_error`; and `status`, in words. A field is text unless it holds only
        numbers or only booleans, and one with another column's name gains `" (setting)"`.
        """
        check_concrete("to_dict", self)
        if np.ndim(self.status) != len(self.grid):
            raise ValueError(
                "This Sweep stacks sweeps. Take one, as in jax.tree.map(lambda a: a[0], result)."
            )
        return self._beside_settings(self._columns(), of_one_type)

    def _beside_settings(
        self, metrics: dict[str, list[Any]], of_axis: Callable[[Any], list[Any]]
    ) -> dict[str, list[Any]]:
        found = metrics | {"status": [describe(each) for each in np.ravel(self.status)]}
        settings = self.grid._columns(of_axis).items()
        return {path + " (setting)" * (path in found): each for path, each in settings} | found

    def _losses(self) -> Any:
        return self._metric(self.metric).ravel() if self._comparable is None else self._comparable

    def _best_point(self) -> Any:
        if np.ndim(self.status) != len(self.grid):
            raise ValueError("This Sweep stacks sweeps. Take one, or read `best` inside the vmap.")
        values = self._losses()
        values = values if (known := if_concrete(values)) is None else np.asarray(known)
        if known is not None and np.isnan(values).all():
            raise ValueError(
                f"There is no best setting, as folds failed at every one: {self._described()}."
            )
        return first_best(values)

    def _simplest_point(self, simpler: dict[str, Any]) -> int:
        best, values = self._best_point(), np.asarray(self._losses())
        error = np.nan_to_num(np.ravel(self.standard_error._metric(self.metric))[best])
        within = np.flatnonzero(no_worse(values, values[best] + error))
        return simplest_among(within, best, self.grid, self.best, simpler)

    @property
    def _advice(self) -> str:
        return "The best loss is optimistic. For one to publish, use jl.report of Tuned."

    def _described(self) -> str:
        return describe(self.status, "settings")

    def _line(self, title: str, point: int) -> str:
        shown = self._shown(self.metric, np.unravel_index(point, self.grid._shape))
        return f"{title}: {show_settings(self.grid._at(point))}; {self.metric} {shown}"

    def _title(self) -> str:
        return f"Sweep of {np.size(self.status)} settings: {self.grid}"

    def _choices(self) -> list[str]:
        if np.isnan(self._metric(self.metric)).all():
            return []
        lines = [self._line("best", self._best_point())]
        with contextlib.suppress(Unordered):
            lines.append(self._line("simplest within a standard error", self._simplest_point({})))
        return lines

    @_in_own_precision
    def __repr__(self) -> str:
        if not is_printable(self, self.status, ndim=len(self.grid)):
            return "Sweep (traced or stacked)"
        lines = [self._title(), *self._choices(), f"status {self._described()}"]
        of_brier = self._brier_note() if self.metric == "brier" else []
        return with_notes(["\n  ".join(lines)], [*of_brier, *self._notes()])

    @_in_own_precision
    def _repr_html_(self) -> str:
        if not is_printable(self, self.status, ndim=len(self.grid)):
            return as_html(repr(self))
        # Only the rows that a table shows are put into words.
        points = list(itertools.islice(np.ndindex(self.grid._shape), MAX_LINES))
        metrics = {name: [self._shown(name, at) for at in points] for name in self._values}
        notes = [*self._choices(), f"status {self._described()}"]
        return as_html(
            self._title(),
            self._beside_settings(metrics, list),
            notes=" ".join(
                [*(f"{n[0].upper()}{n[1:]}." for n in notes), *self._brier_note(), *self._notes()]
            ),
        )


@follows_rows
def sweep(
    model: Model,
    X: Any,
    y: Any = None,
    *,
    grid: Mapping[Any, Any],
    metric: MetricName = "log_loss",
    weights: Any = None,
    groups: Any = None,
    offset: Any = None,
    n_classes: int | None = None,
    n_groups: int | None = None,
    optimizer: optax.GradientTransformation | None = None,
    tol: float | None = None,
    max_steps: int | None = None,
    progress: bool | None = None,
    mesh: Mesh = None,
) -> Sweep:
    """`loo` at every combination of the grid's values.

    The best of many losses is optimistic. For one to report, take `loo` of `Tuned`. The arguments
    not listed here are those of `loo`.

    Args:
        grid: Maps a field's name, or a path such as `"model.l2"`, to its values. Fields that move
            together are one axis, as in `{("l1", "l2"): [(4, 2), (2, 1)]}`. Under `jit`, `vmap` and
            `grad`, only real-valued settings can be traced.
        metric: `"log_loss"`, `"error"`, `"balanced_error"` or `"brier"`; for a numeric `y`,
            `"log_loss"`, `"squared_error"`, `"absolute_error"` or `"deviance"`. Or a JAX function
            of `y` and the held-out predictions that gives each row's loss: for a classifier, of
            the codes and the log probabilities.

    Examples:
        >>> import jaxlin as jl
        >>> X, y = [[3, 0], [2, 1], [2, 0], [1, 2], [0, 3], [2, 1]], [0, 0, 0, 1, 1, 1]
        >>> jl.sweep(jl.MultinomialNB(), X, y, grid={"alpha": [0.001, 1, 1000]}).best.alpha
        1.0
    """
    check_model(model)
    tuned: Any = Tuned(model, grid, metric)
    tuned, table = read_arguments(tuned, X, y, weights, groups, n_classes, n_groups, offset)
    check_folds(table)
    solver = read_solver_for(tuned, optimizer, tol, max_steps)
    withheld = tuned._incomparable()
    metrics = (*(m for m in metrics_of(tuned) if m not in withheld), *[metric] * callable(metric))
    validation = Validation.of(tuned, table.data, solver, metrics, mesh)
    result = replace(_sweep(model, tuned, validation, progress), _withheld=tuple(withheld.items()))
    if (concrete := if_concrete((result, tuned))) is not None:
        warn_of(_doubts(*concrete, table))
    return result


def _sweep(model: Model, tuned: Tuned, validation: Validation, progress: bool | None) -> Sweep:
    points, names = tuned.grid, list(map(name_of, validation.metrics))
    if validation.traced:
        scores = _run_traced(tuned._candidates, validation)
    else:
        with progress_bar(math.prod(points._shape), "setting", progress) as bar:
            scores = tuned._candidates.scores(validation, bar.update)

    def by_metric(values: Any) -> dict[str, Any]:
        return {name: values[m].reshape(points._shape) for m, name in enumerate(names)}

    return Sweep(
        _values=by_metric(scores.values),
        standard_error=Metrics(_values=by_metric(scores.errors)),
        _n_classes=validation.data.n_classes,
        grid=points,
        metric=name_of(tuned.metric),
        status=scores.status.reshape(points._shape),
        _model=own_copy(model),
        _comparable=scores.comparable(names.index(name_of(tuned.metric))),
    )


_run_traced = Program(Candidates.scores)


def _doubts(result: Sweep, tuned: Tuned, table: Table) -> list[str]:
    status = np.asarray(result.status)
    lost = np.isnan(result._metric(result.metric)) & ~converged(status)
    failed = np.argmax(lost) if lost.any() else np.argmin(converged(status))
    example = show_settings(result.grid._at(failed))
    doubts = explain_flags(status, tuned._traits.advice, "settings")
    doubts += name_culprits(tuned._candidates.at(failed), table, status.flat[failed])
    effects = [f"Where a fold failed, as at {example}, the metrics are NaN."] * bool(lost.any())
    effects += [TIES_COUNT] * bool(np.any(~lost & ~converged(status)))
    doubts += consequences(status, " ".join(effects))
    if not np.isnan(result._metric(result.metric)).all():
        best = result._best_point()
        doubts += result.grid._edges(tuned._candidates.at(best), best)
    return doubts
