"""Choosing real-valued settings by the gradient of the held-out log loss."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array

from jaxlin._data.entry import follows_rows
from jaxlin._data.names import has_names
from jaxlin._data.record import Record, static
from jaxlin._data.status import Status, consequences, describe, explain_flags, warn_of
from jaxlin._data.text import show, show_settings
from jaxlin._engine.devices import Mesh, agreed, fetch
from jaxlin._engine.model import Model
from jaxlin._engine.progress import progress_bar
from jaxlin._engine.shared import Shared
from jaxlin._engine.traits import Prediction
from jaxlin._run.program import Program, to_device
from jaxlin.evaluation._choice._candidates import stacking_key
from jaxlin.evaluation._choice._coordinates import Coordinates, read_coordinates
from jaxlin.evaluation._choice._paths import find_setting, with_settings
from jaxlin.evaluation._choice._search import Evaluate, Probe, follow_gradient, scan
from jaxlin.evaluation._common._arguments import (
    check_concrete,
    check_folds,
    check_model,
    read_arguments,
    read_count,
    read_solver_for,
)
from jaxlin.evaluation._common._culprits import name_culprits
from jaxlin.evaluation._common._ranking import above
from jaxlin.evaluation._common._scores import metrics_of, own_copy
from jaxlin.evaluation._common._validation import TIES_COUNT, Validation
from jaxlin.optim._descend import Trace

SCAN_STEPS = 40  # of a fit. A sound one takes under ten


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Tuning(Record):
    """What `tune` found.

    Attributes:
        model: With the tuned settings.
        log_loss: Its held-out log loss. That is optimistic, as the settings were fitted to it.
        trace: The `values` of that loss, and its `grad_norms`, after the scan and after each step.
        status: All flags of the folds there; and `MAX_STEPS` if the loss was still falling.
    """

    model: Any
    log_loss: Any
    trace: Trace
    status: Any
    _over: tuple[str, ...] = static()

    def __repr__(self) -> str:
        found = {path: find_setting(self.model, path).value for path in self._over}
        return (
            f"Tuning: {show_settings(found)}\n"
            f"  log loss {show(self.log_loss)} after {len(self.trace.values) - 1} steps. That is "
            "optimistic: report loo of Tuned\n"
            f"  status {describe(self.status)}"
        )


@follows_rows
def tune(
    model: Model,
    X: Any,
    y: Any = None,
    *,
    over: str | Iterable[str] | Mapping[str, tuple[float, float]],
    steps: int = 200,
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
) -> Tuning:
    """Scan the settings coarsely, then descend the exact gradient of `loo`'s log loss by L-BFGS.

    The loss found is optimistic, the more so the more values are tuned. For one to report, take
    `loo` of `Tuned`. The arguments not listed here are those of `loo`: `optimizer`, `tol` and
    `max_steps` govern each fit.

    The scan goes up to six powers of ten to either side of a setting, and on while the loss does
    not rise. The descent ends once five steps together lower the loss by less than `tol`, which for
    a `GLM` is a share of the loss's excess over that of a perfect fit. A setting that is far from
    its column's scale has almost no gradient, so each is then tried at further powers of ten. If
    that helps, the descent resumes. The minimum found is a local one.

    Args:
        over: The fields' names or paths. Every entry of an array is tuned. A dict gives each field
            limits `(low, high)`, which may be infinite. By default a field keeps to its own range,
            and one of your own model's stays above 0. One that starts at a limit is first moved
            inside.
        steps: The most steps of the descent, after which the result is flagged `MAX_STEPS`.

    Examples:
        >>> import jaxlin as jl
        >>> X, y = [[3, 0], [2, 1], [2, 0], [1, 2], [0, 3], [2, 1]], [0, 0, 0, 1, 1, 1]
        >>> 0.1 < jl.tune(jl.MultinomialNB(), X, y, over="alpha").model.alpha < 10
        True
    """
    check_model(model)
    steps, given = read_count("steps", steps, 0), model
    model, table = read_arguments(model, X, y, weights, groups, n_classes, n_groups, offset)
    solver = read_solver_for(model, optimizer, tol, max_steps)
    check_concrete("tune", model, table.data, solver)
    check_folds(table)
    if "log_loss" not in metrics_of(model):
        raise TypeError("This model predicts labels only, so it has no log loss. Use sweep.")
    if has_names(given):
        given = model  # whose settings are in the order of the columns, as the tuned ones will be
    coordinates, start = read_coordinates(given, over)
    validation = Validation.of(model, table.data, solver, ("log_loss",), mesh, (coordinates, steps))
    simple, cheaper = validation.simplified(model, Shared(table.data.X))
    if stacking_key(simple) == stacking_key(model):  # no setting went into the rows
        validation = cheaper
    validation = validation.to_choose(model)
    validation = replace(validation, traced=True, differentiable=True, differentiated=True)
    job = to_device(_TuningProblem(model, validation, coordinates))

    with progress_bar(None, "loo", progress) as bar:
        loss = _Loss(job, validation.mesh, bar.update)
        hasty = max_steps is None and optimizer is None
        best = scan(*loss.for_scan(start, hasty=hasty), coordinates.scans())
        if model._traits.prediction is Prediction.FORECAST:
            best = loss.relative_to(best)
        path, finished = follow_gradient(loss, best, steps, solver.tol)
    path = list(map(loss.restored, path))
    end = path[-1]
    if not np.isfinite(end.loss) and not end.status & ~int(Status.MISSING_CLASS):
        raise ValueError(f"The log loss is {end.loss} at every setting tried. Add smoothing.")
    doubts = explain_flags(end.status, model._traits.advice)
    doubts += name_culprits(model, table, end.status)
    failed = "Folds failed at every setting tried. The log loss is NaN."
    doubts += consequences(end.status, TIES_COUNT if np.isfinite(end.loss) else failed)
    if not finished:
        doubts.append(
            f"MAX_STEPS: the descent stopped short after {len(path) - 1} of {steps} steps."
        )
    warn_of(doubts)
    found = {name: np.asarray(value) for name, value in coordinates.settings(end.place).items()}
    return Tuning(
        model=with_settings(
            own_copy(given), {name: v if v.ndim else v.item() for name, v in found.items()}
        ),
        log_loss=np.float64(end.loss),
        trace=Trace(*np.array([(each.loss, np.linalg.norm(each.gradient)) for each in path]).T),
        status=np.int32(end.status | (0 if finished else Status.MAX_STEPS)),
        _over=coordinates.paths,
    )


@dataclass(frozen=True)
class _TuningProblem(Record):
    model: Model
    validation: Validation
    coordinates: Coordinates = static()


@dataclass
class _Loss:
    """The held-out log loss as the search sees it: less `floor`, and divided by `unit`.

    Then neither a constant nor the units of `y` affect where the search ends.
    """

    job: _TuningProblem
    mesh: Mesh
    tick: Callable[[], Any]
    floor: float = math.nan
    unit: float = 1.0

    def __call__(self, place: np.ndarray, max_steps: int | None = None) -> Probe:
        floor, excess, status, gradient = self._parts(place, max_steps)
        self.floor = floor if math.isnan(self.floor) else self.floor
        loss = excess + float(above(floor, self.floor))
        return Probe(place, loss / self.unit, gradient / self.unit, status)

    def for_scan(self, start: np.ndarray, *, hasty: bool) -> tuple[Evaluate, Probe]:
        """What a scan evaluates, and its first point.

        Most of a scan's settings are absurd, and a fit can take a hundred times as long there. So
        if `hasty`, it gives up after `SCAN_STEPS`, unless the start itself needs more.
        """
        if hasty and not math.isnan((first := self(start, SCAN_STEPS)).loss):
            return partial(self, max_steps=SCAN_STEPS), first
        return self, self(start)

    def relative_to(self, point: Probe) -> Probe:
        """From now on, the loss is measured by what the predictions add to it at this point."""
        self.floor, excess, *_ = self._parts(point.place)
        self.unit = abs(excess) if 0 < abs(excess) < math.inf else 1.0
        return replace(point, loss=excess / self.unit, gradient=point.gradient / self.unit)

    def restored(self, point: Probe) -> Probe:
        loss, gradient = self.unit * point.loss + self.floor, self.unit * point.gradient
        return replace(point, loss=loss, gradient=gradient)

    def _parts(
        self, place: np.ndarray, max_steps: int | None = None
    ) -> tuple[float, float, int, np.ndarray]:
        steps = self.job.validation.solver.max_steps if max_steps is None else np.int32(max_steps)
        found = fetch(_evaluate(place, np.asarray(steps), self.job))
        found = jax.tree.map(partial(agreed, self.mesh), found)
        gradient, (floor, excess, status) = found
        self.tick()
        return float(floor), float(excess), int(status), np.asarray(gradient)


@Program
def _evaluate(place: Any, max_steps: Any, job: _TuningProblem) -> Any:
    solver = replace(job.validation.solver, max_steps=max_steps)
    validation = replace(job.validation, solver=solver)

    def loss(place: Array) -> tuple[Array, tuple[Array, ...]]:
        score = validation.score(with_settings(job.model, job.coordinates.settings(place)))
        return score.values[0], (score.floors[0], score.excesses[0], score.status)

    return jax.grad(loss, has_aux=True)(jnp.asarray(place, float))
