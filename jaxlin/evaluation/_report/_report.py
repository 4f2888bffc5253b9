"""The held-out figures of a paper, each with an interval."""

import numbers
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import optax
from jaxtyping import PRNGKeyArray

from jaxlin._data.entry import follows_rows
from jaxlin._data.inputs import Table
from jaxlin._data.numbers import is_number
from jaxlin._data.status import explain_flags, warn_of
from jaxlin._data.survival import at_horizon, read_times
from jaxlin._data.text import brief
from jaxlin._engine.devices import Mesh
from jaxlin._engine.model import Model
from jaxlin._engine.shared import Shared
from jaxlin._engine.traits import Prediction
from jaxlin.evaluation._common._arguments import (
    check_concrete,
    generator_or_fixed,
    read_arguments,
    read_level,
    read_solver_for,
)
from jaxlin.evaluation._common._culprits import name_culprits
from jaxlin.evaluation._common._families import has_default_dispersion, incomparable
from jaxlin.evaluation._common._scores import metrics_of
from jaxlin.evaluation._common._validation import Validation
from jaxlin.evaluation._fitting._fit import Fit
from jaxlin.evaluation._report._censored import estimate_censored
from jaxlin.evaluation._report._differences import subtract
from jaxlin.evaluation._report._draws import LEAST_OF_A_CLASS, Draws
from jaxlin.evaluation._report._external import NewRows
from jaxlin.evaluation._report._figures import Figures, estimate_all
from jaxlin.evaluation._report._lines import members_of_groups, of_group, with_intervals
from jaxlin.evaluation._report._reports import Reports
from jaxlin.evaluation._report._result import Report
from jaxlin.evaluation._report._runs import Runs
from jaxlin.evaluation._report._validating import ranks, validate_all

NESTED_FOLDS = 10
ALONE: Any = object()  # the name of a model that is not in a dict


@dataclass(frozen=True)
class _Entrant:
    """A model, and the rows as it has read them."""

    name: Any
    model: Model
    table: Table

    @property
    def ranks(self) -> bool:
        return ranks(self.model._traits.prediction, self.table.data)

    @property
    def is_censored(self) -> bool:
        return self.model._traits.prediction is Prediction.HAZARD

    @property
    def metrics(self) -> tuple[str, ...]:
        return tuple(
            m for m in metrics_of(self.model) if not (self.ranks and m == "balanced_error")
        )

    @property
    def classes(self) -> tuple[Any, ...]:
        return () if self.table.labels is None else self.table.labels.values

    @property
    def outcome(self) -> str:
        """What it predicts, in words."""
        if self.model._traits.is_classifier:
            return f"the classes {list(self.classes)}"
        if self.is_censored:
            return "censored times"
        return "a numeric y" if self.model._traits.has_mean else "only a density"


@follows_rows
def report(
    model: Model | Fit | Mapping[Any, Model] | Mapping[Any, Fit],
    X: Any,
    y: Any = None,
    *,
    folds: int | None = None,
    threshold: float | None = None,
    horizon: float | None = None,
    level: float = 0.95,
    key: PRNGKeyArray | None = None,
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
) -> Any:
    """How well a model predicts held-out or new rows, in the figures of a paper.

    Each interval is for the figure's mean over data sets of this size from the same source. It
    comes from a jackknife: the whole validation is repeated without each of 20 parts of the rows,
    or 10 with `folds`. The arguments not listed here are those of `loo`.

    The figures are the model's metrics, under their names in `HeldOut`. Two classes have `auc`,
    `calibration_slope` and `calibration_intercept` in place of `balanced_error`. With a `threshold`
    they also have `sensitivity`, `specificity`, `ppv`, `npv` and `net_benefit`.

    `Cox` has `concordance`. With a `horizon` it also has `brier` and the figures of two classes,
    for an event by that time, with the rows weighted for censoring.

    Args:
        model: A model, to be cross-validated. Or a `Fit`, to be validated on new rows; the
            intervals are then for that fitted model. Or a dict of either kind, by name.
        folds: Hold out this many stratified folds, and average over up to five random splits. By
            default each row is held out, unless a model is `Tuned`, which gets ten folds.
        threshold: A row is positive if its held-out probability of the second class is at least
            this.
        horizon: For `Cox`, a time within the follow-up, in the units of `y`.
        level: The intervals' confidence level.
        key: Draws the parts, the folds and a sample of the pairs. By default it is
            `jax.random.key(0)`.
        groups: They are held out whole and deleted whole, and each gets figures of its own.

    Returns:
        A `Report`. A dict gives `Reports`, with paired differences from its first entry.

    Examples:
        >>> import jaxlin as jl
        >>> found = jl.report(jl.LDA(), np.arange(12.0), [0, 0, 0, 0, 1, 0, 1, 0, 1, 1, 1, 1])
        >>> round(found["auc"].estimate, 3), found["auc"].low < 0.8
        (0.917, True)
    """
    level, named = read_level(level), _by_name(model)
    entrants, validations, new_rows = list[_Entrant](), list[Validation](), list[NewRows]()
    for name, each in named.items():  # all are checked before the first long run
        with _concerning(name):
            if isinstance(each, Fit):
                fitting = {"folds": folds, "optimizer": optimizer, "tol": tol, "mesh": mesh}
                _refuse_for_a_fit(
                    **fitting, max_steps=max_steps, n_classes=n_classes, n_groups=n_groups
                )
                check_concrete("report", key, each, X, y, weights, groups, offset)
                own_offset = offset if each._has_offset else None
                new_rows.append(NewRows.read(each, X, y, weights, groups, own_offset))
                entrants.append(_Entrant(name, each.model, new_rows[-1].table))
                continue
            own, table = read_arguments(each, X, y, weights, groups, n_classes, n_groups, offset)
            solver = read_solver_for(own, optimizer, tol, max_steps)
            check_concrete("report", key, own, table.data, solver)
            entrants.append(_Entrant(name, own, table))
            metrics = entrants[-1].metrics
            validations.append(Validation.of(own, table.data, solver, metrics, mesh, (key, folds)))
    _check_one_outcome(entrants)
    time = None
    for entrant in entrants:
        with _concerning(entrant.name):
            time = _read_horizon(horizon, entrant, named[entrant.name])
            two_classes = time is not None if entrant.is_censored else entrant.ranks
            threshold = _read_threshold(threshold, two_classes=two_classes)
    if new_rows and offset is not None and not any(each._has_offset for each in named.values()):
        raise ValueError("offset is given, but the fit was made without one. Leave it out.")

    rng = generator_or_fixed(key, 1)
    if new_rows:
        parts = new_rows[0].draw_parts(rng)
        pairs = zip(new_rows, entrants, strict=True)
        every = [rows.runs(entrant.metrics, parts, level, time) for rows, entrant in pairs]
    else:
        folds, any_ranks = _read_folds(folds, entrants), any(each.ranks for each in entrants)
        first = entrants[0]
        draws = Draws.of(rng, key, first.table, folds, ranks=any_ranks, censored=first.is_censored)
        simplified = [
            validation.on(_horizon=time).simplified(entrant.model, Shared(validation.data.X))
            for entrant, validation in zip(entrants, validations, strict=True)
        ]
        parts, every = draws.parts, validate_all(simplified, draws, level, progress)
    every = [replace(runs, horizon=None if time is None else float(time)) for runs in every]
    warn_of([line for pair in zip(entrants, every, strict=True) for line in _doubts(*pair)])

    with np.errstate(all="ignore"):  # a figure that is not finite gets a reason
        reports = _assemble(entrants, every, threshold, horizon, folds, parts, rng)
    return reports[ALONE] if ALONE in named else reports


def _assemble(
    entrants: list[_Entrant],
    every: list[Runs],
    threshold: float | None,
    horizon: float | None,
    folds: int | None,
    parts: np.ndarray,
    rng: np.random.Generator,
) -> Reports:
    def lines(entrant: _Entrant, found: Figures, runs: Runs) -> Report:
        families = entrant.model._fit_reader(None).families()
        return Report(
            names=tuple(found),
            classes=entrant.classes,
            n_rows=int(np.count_nonzero(runs.weights[0])) // runs.copies,
            level=runs.jackknife.level,
            threshold=threshold,
            horizon=None if horizon is None else float(horizon),
            status=np.bitwise_or.reduce(runs.status),
            _figures=tuple(with_intervals(found, runs)),
            _lacks_dispersion=all(map(has_default_dispersion, families)),
            _folds=None if folds is None else (folds, runs.copies),
            _is_external=runs.is_external,
            _is_weighted=not entrant.table.groups and not np.isin(runs.weights[0], (0, 1)).all(),
        )

    def estimate(entrant: _Entrant, runs: Runs) -> Figures:
        if runs.is_censored:
            return estimate_censored(runs, threshold)
        return estimate_all(runs, entrant.metrics, threshold)

    members, reports, differences = members_of_groups(entrants[0].table), [], []
    found = list(map(estimate, entrants, every))
    start = rng.bit_generator.state
    for entrant, figures, runs in zip(entrants, found, every, strict=True):
        whole, own = lines(entrant, figures, runs), []
        rng.bit_generator.state = start  # a model's report must not depend on the other models
        for rows in members.values():
            some = of_group(runs, rows, parts, rng)
            group = lines(entrant, estimate(entrant, some), some)
            own.append(replace(group, status=whole.status, _is_group=True))
        reports.append(replace(whole, _groups=tuple(members), _of_groups=tuple(own)))
        if entrant is not entrants[0]:
            withheld = incomparable([entrants[0].model, entrant.model])
            paired = lines(entrant, *subtract(figures, found[0], runs, every[0], withheld))
            differences.append(replace(paired, _between=(entrant.name, entrants[0].name)))
    names = tuple(entrant.name for entrant in entrants)
    return Reports(_names=names, _reports=tuple(reports), _differences=tuple(differences))


def _by_name(model: Any) -> dict[Any, Any]:
    if not isinstance(model, Mapping):
        if isinstance(model, list | tuple):
            raise TypeError('Several models go in a dict by name, such as {"lda": jl.LDA()}.')
        return {ALONE: model}
    if not model:
        raise ValueError('model is an empty dict. Name the models, as in {"lda": jl.LDA()}.')
    fits = [name for name, each in model.items() if isinstance(each, Fit)]
    if 0 < len(fits) < len(model):
        raise TypeError(
            f"{fits[0]!r} is a Fit, which needs new rows, and others are models, which would be "
            "fitted to these rows. Pass only fits, or only models."
        )
    return dict(model)


@contextmanager
def _concerning(name: Any) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as error:
        if name is not ALONE:
            error.add_note(f"That concerns the model {name!r}.")
        raise


def _refuse_for_a_fit(**options: Any) -> None:
    if given := [name for name, value in options.items() if value is not None]:
        raise TypeError(
            f"{given[0]} does not apply to a Fit, which is validated on new rows as it stands. "
            "Leave it out, or pass the model to cross-validate it."
        )


def _check_one_outcome(entrants: list[_Entrant]) -> None:
    first = entrants[0]
    for other in entrants[1:]:
        alike = other.classes == first.classes and (first.classes or other.outcome == first.outcome)
        if not alike or first.model._traits.is_classifier != other.model._traits.is_classifier:
            raise TypeError(
                f"The models of one report must predict the same outcome, but {first.name!r} "
                f"predicts {first.outcome}, and {other.name!r} predicts {other.outcome}. Give each "
                "a report of its own."
            )


def _read_threshold(threshold: Any, *, two_classes: bool) -> float | None:
    if threshold is None:
        return None
    if not is_number(threshold) or not 0 < threshold < 1:
        raise ValueError(
            f"threshold must be a probability between 0 and 1, such as 0.2, not {brief(threshold)}."
        )
    if not two_classes:
        raise ValueError(
            "threshold needs the probabilities of two classes, which this model and y do not give. "
            "Leave it out, or pass y == a class. For Cox, pass a horizon."
        )
    return float(threshold)


def _read_horizon(horizon: Any, entrant: _Entrant, given: Model | Fit) -> Any:
    """As an array in the working precision, or `None`."""
    if horizon is None:
        return None
    if not entrant.is_censored:
        raise ValueError("horizon needs a model of times and events, such as jl.Cox. Leave it out.")
    if not is_number(horizon) or isinstance(horizon, bool):
        raise TypeError(f"horizon must be one number, in the units of y, not {brief(horizon)}.")
    y = entrant.table.data.y[entrant.table.kept]
    if isinstance(given, Fit) and given.follow_up is not None:
        read_times(horizon, given.follow_up, "horizon", "of the fit's training rows")
    time = read_times(horizon, y[:, 0].max(), "horizon").reshape(())
    cases, controls, _ = at_horizon(y, float(time))
    data, least = entrant.table.data, 1 if isinstance(given, Fit) else LEAST_OF_A_CLASS
    units = np.arange(len(y)) if data.groups is None else data.groups[entrant.table.kept]
    for marks, fact, remedy in (
        (cases, "have an event by", "a later"),
        (controls, "reach, without an event,", "an earlier"),
    ):
        if (count := len(np.unique(units[marks]))) < least:
            raise ValueError(
                f"{count} {'row' if data.groups is None else 'group'}(s) {fact} the horizon, "
                f"{horizon:g}, and at least {least} must. Use {remedy} one."
            )
    return time


def _read_folds(folds: Any, entrants: list[_Entrant]) -> int | None:
    """`None` if each row or group is a fold."""
    table = entrants[0].table
    if folds is None:
        nests = any(entrant.model._traits.nests for entrant in entrants)
        folds = NESTED_FOLDS if nests and table.groups is None else len(table.kept)
    elif table.groups is not None:
        raise ValueError(
            "folds and groups are both given, but groups are the folds: random folds of rows would "
            "split them. Leave folds out. To hold out several groups together, give them one name."
        )
    elif not isinstance(folds, numbers.Integral) or not 2 <= int(folds) <= len(table.kept):
        raise ValueError(
            f"folds must be an integer from 2 to the number of rows, {len(table.kept)}, not "
            f"{brief(folds)}. For folds of your own, pass groups."
        )
    return int(folds) if folds < table.kept.sum() else None


def _doubts(entrant: _Entrant, runs: Runs) -> list[str]:
    status = np.bitwise_or.reduce(runs.status)
    lines = explain_flags(status, entrant.model._traits.advice)
    lines += [] if runs.is_external else name_culprits(entrant.model, entrant.table, status)
    if runs.status[0]:
        lines.append("The figures are NaN.")
    elif status:
        lines.append("That was with a part of the rows deleted, so the intervals are NaN.")
    lines += runs.doubts
    return lines if entrant.name is ALONE or not lines else [f"For {entrant.name!r}:", *lines]
