"""The held-out figures of a paper, each with an interval."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import optax
from jaxtyping import Int, PRNGKeyArray

from jaxlin._data.entry import follows_rows
from jaxlin._data.inputs import Table
from jaxlin._data.numbers import is_number
from jaxlin._data.status import explain_flags, warn_of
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
from jaxlin.evaluation._common._families import has_default_dispersion
from jaxlin.evaluation._common._scores import metrics_of
from jaxlin.evaluation._common._validation import Validation
from jaxlin.evaluation._report._figures import Figures, estimate_all
from jaxlin.evaluation._report._intervals import Jackknife
from jaxlin.evaluation._report._parts import LEAST_ROWS, deal, draw_parts
from jaxlin.evaluation._report._result import Figure, Report
from jaxlin.evaluation._report._runs import Runs, run_all

# The rows of each class that a group needs for an interval of its own. Few rows may be all but
# separated, which gives their slope a tail that no interval covers.
LEAST_IN_A_GROUP = {"auc": 3, "calibration_intercept": 3, "calibration_slope": 20}
BY_CONSTRUCTION = (
    "it is near 0 by construction, since each fit has nearly the same share of events as all rows; "
    "only a group's own, or that of new data, tests calibration"
)


@follows_rows
def report(
    model: Model,
    X: Any,
    y: Any = None,
    *,
    threshold: float | None = None,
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
) -> Report:
    """How well the model predicts held-out rows, in the figures of a paper.

    Each interval is for the figure's mean over data sets of this size from the same source. It
    comes from a jackknife: the whole validation is repeated without each of 20 parts of the rows.
    The arguments not listed here are those of `loo`.

    The figures are the model's metrics, under their names in `HeldOut`. Two classes have `auc`,
    `calibration_slope` and `calibration_intercept` in place of `balanced_error`. With a `threshold`
    they also have `sensitivity`, `specificity`, `ppv`, `npv` and `net_benefit`.

    Args:
        threshold: A row is positive if its held-out probability of the second class is at least
            this.
        level: The intervals' confidence level.
        key: Draws the parts, and a sample of the pairs. By default it is `jax.random.key(0)`.
        groups: They are held out whole and deleted whole, and each gets figures of its own.

    Examples:
        >>> import jaxlin as jl
        >>> found = jl.report(jl.LDA(), np.arange(12.0), [0, 0, 0, 0, 1, 0, 1, 0, 1, 1, 1, 1])
        >>> round(found["auc"].estimate, 3), found["auc"].low < 0.8
        (0.917, True)
    """
    level = read_level(level)
    model, table = read_arguments(model, X, y, weights, groups, n_classes, n_groups, offset)
    solver = read_solver_for(model, optimizer, tol, max_steps)
    check_concrete("report", key, model, table.data, solver)
    two_classes = model._traits.prediction is Prediction.PROBABILITIES and table.data.n_classes == 2
    threshold = _read_threshold(threshold, two_classes=two_classes)
    metrics = metrics_of(model)
    metrics = tuple(name for name in metrics if not (two_classes and name == "balanced_error"))
    rng = generator_or_fixed(key, 1)
    parts = draw_parts(rng, table)

    given = model
    validation = Validation.of(model, table.data, solver, metrics, mesh, key)
    model, validation = validation.simplified(model, Shared(table.data.X))
    runs = run_all(model, validation, parts, generator_or_fixed(key), progress)
    status = np.bitwise_or.reduce(runs.status)
    spoilt = (
        "The figures are NaN."
        if runs.status[0]
        else "That was with a part of the rows deleted, so the intervals are NaN."
    )
    faults = explain_flags(status, given._traits.advice) + name_culprits(given, table, status)
    warn_of(faults + [spoilt] * bool(status) + list(runs.doubts))

    def lines(runs: Runs, sizes: tuple[int, ...]) -> Report:
        jackknife = Jackknife(sizes, level)
        with np.errstate(all="ignore"):  # a figure that is not finite gets a reason
            found = estimate_all(runs, metrics, threshold, jackknife)
            figures = tuple(_with_intervals(found, runs, jackknife))
        return Report(
            names=tuple(found),
            classes=() if table.labels is None else table.labels.values,
            n_rows=int(np.count_nonzero(runs.weights[0])),
            level=level,
            threshold=threshold,
            status=status,
            _figures=figures,
            _is_group=len(sizes) > 1,
            _lacks_dispersion=all(map(has_default_dispersion, given._fit_reader(None).families())),
        )

    whole = lines(runs, (len(runs.weights) - 1,))
    members = _members_of_groups(table)
    own = [lines(*_of_group(runs, rows, parts, rng)) for rows in members.values()]
    return replace(whole, _groups=tuple(members), _of_groups=tuple(own))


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
            "Leave it out, or pass y == a class."
        )
    return float(threshold)


def _members_of_groups(table: Table) -> dict[Any, np.ndarray]:
    """Each group's rows of positive weight, if it has any."""
    if table.groups is None or table.data.groups is None:
        return {}
    rows = np.flatnonzero(table.data.weights)
    rows = rows[np.argsort(table.data.groups[rows], kind="stable")]
    codes, starts = np.unique(table.data.groups[rows], return_index=True)
    names = [table.groups.values[code] for code in codes]
    return dict(zip(names, np.split(rows, starts[1:]), strict=True))


def _of_group(
    runs: Runs, rows: Int[np.ndarray, " own"], parts: np.ndarray, rng: np.random.Generator
) -> tuple[Runs, tuple[int, int]]:
    """A group's figures vary with the groups that were fitted, and with its own rows.

    The runs without other parts show the first. Deleting parts of its own rows shows the second,
    and needs no fit.
    """
    others = np.delete(np.arange(len(runs.weights)), 1 + parts[rows[0]])
    own_parts = deal(rng, len(rows))
    n_own = own_parts.max() + 1
    taken = np.append(others, np.zeros(n_own, int))
    weights = runs.weights[np.ix_(taken, rows)]
    weights[len(others) + own_parts, np.arange(len(rows))] = 0
    values = {name: each[np.ix_(taken, rows)] for name, each in runs.values.items()}
    y = None if runs.y is None else runs.y[rows]
    return Runs(y, None, weights, values, runs.status[taken]), (len(others) - 1, n_own)


def _with_intervals(found: Figures, runs: Runs, jackknife: Jackknife) -> Iterator[Figure]:
    kept, least = runs.weights[0] > 0, LEAST_IN_A_GROUP if runs.some_pairs is None else {}
    for name, estimate in found.items():
        if runs.status[0] or isinstance(estimate, str):
            reason = "a fold is flagged" if runs.status[0] else str(estimate)
            yield Figure(estimate=np.nan, low=np.nan, high=np.nan, reason=reason)
            continue
        value, fault = float(estimate.values[0]), None
        if name == "calibration_intercept" and runs.some_pairs is not None:
            fault = BY_CONSTRUCTION
        elif runs.status.any():
            fault = "a fold of the jackknife is flagged"
        elif kept.sum() < LEAST_ROWS:
            fault = f"an interval needs {LEAST_ROWS} rows"
        elif name in least and np.bincount(runs.y[kept]).min() < least[name]:
            fault = f"an interval needs {least[name]} rows of each class"
        elif not np.isfinite(estimate.values).all():
            fault = "it is not finite in every run of the jackknife"
        low, high = (np.nan, np.nan) if fault else estimate.interval(jackknife)
        if not (fault or np.isfinite([low, high]).all()):
            low, high, fault = np.nan, np.nan, "it varies too much for a finite interval"
        yield Figure(estimate=value, low=float(low), high=float(high), reason=fault)
