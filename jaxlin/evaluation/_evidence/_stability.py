"""How often each feature is selected on random halves of the rows."""

from collections import Counter
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any

import jax
import numpy as np
import optax
from jaxtyping import PRNGKeyArray

from jaxlin._data.entry import follows_rows
from jaxlin._data.inputs import check_two_classes
from jaxlin._data.names import column_names
from jaxlin._data.record import Record, static
from jaxlin._data.status import Status, describe, explain_flags, warn_of
from jaxlin._data.text import tabulate
from jaxlin._engine.devices import Mesh, read_mesh
from jaxlin._engine.fit_reader import Selected
from jaxlin._engine.folds import Folds
from jaxlin._engine.model import Model
from jaxlin._engine.progress import Share, progress_bar
from jaxlin._engine.task import Task
from jaxlin._run.tracing import on_host
from jaxlin.evaluation._common._arguments import (
    check_concrete,
    check_key,
    generator,
    read_arguments,
    read_runs,
    read_solver_for,
)
from jaxlin.evaluation._common._culprits import name_culprits
from jaxlin.evaluation._evidence._halves import read_halves

SHOWN = 10  # features
KEPT_NUMBERS = 2**22  # of the halves' parameters and rows, at once


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Stability(Record):
    """What `stability` found.

    Attributes:
        features: The names of the columns at the step that selects, such as `"stage=II"`.
        frequency: For each, the share of the halves that select it. Flagged halves are left out,
            and if all are flagged it is NaN.
        status: `Status` flags for each half.
    """

    features: tuple[Any, ...] = static()
    frequency: Any
    status: Any

    def __repr__(self) -> str:
        fitted, total = int(np.sum(self.status == 0)), len(self.status)
        halves = f"{total} halves" if fitted == total else f"{fitted} of {total} halves"
        lines = [f"Stability of {len(self.features)} features, in {halves}"]
        if fitted:
            top = np.argsort(-self.frequency, kind="stable")[:SHOWN]
            top = top[self.frequency[top] > 0]
            shares = [f"{share:.2f}" for share in self.frequency[top]]
            lines += tabulate({"feature": [self.features[j] for j in top], "frequency": shares})
            lines.append(f"  a half selects {self.frequency.sum():.1f} features on average")
        return "\n".join([*lines, f"  status {describe(self.status, 'halves')}"])


@follows_rows
def stability(
    key: PRNGKeyArray,
    model: Model,
    X: Any,
    y: Any = None,
    *,
    repeats: int = 100,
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
) -> Stability:
    """Fit to random halves of the rows, and count how often each feature is selected.

    A half has half of each class, rounded up or down at random. Events and censored rows count
    as classes, but a numeric `y` is not stratified. Rows of weight 0 are never drawn. A half's
    weights are doubled, so that a penalty keeps its strength. At least four rows or groups are
    needed, and each class must be in two of them.

    A lasso selects a feature if its coefficient is not 0, for any class. An unpenalised feature has
    frequency 1, and exact copies are selected together. With a lasso directly within
    `SelectFeatures`, a feature must pass both. `Tuned` passes over a setting that fails in a half,
    with a warning. A model with no step that selects is refused, and so is an `l1` so large that no
    half selects anything.

    The arguments not listed here are those of `loo`.

    Args:
        key: A JAX key. It gives every model the same halves, and with more `repeats` the first
            ones stay the same.
        model: `SelectFeatures`, or a linear model with an `l1`. It may be within `Encoded`,
            `WithBasis` or `Tuned`.
        repeats: How many halves.
        groups: A half then takes whole groups, and half of those that hold each set of classes.

    Examples:
        >>> import jax
        >>> import jaxlin as jl
        >>> y = np.arange(20) % 2
        >>> X = np.random.default_rng(0).normal(size=(20, 3)) + np.outer(y, [0, 9, 0])
        >>> found = jl.stability(jax.random.key(0), jl.SelectFeatures(jl.LDA(), k=1), X, y)
        >>> found.features, found.frequency.tolist()
        (('x0', 'x1', 'x2'), [0.0, 1.0, 0.0])

    References:
        Meinshausen and Bühlmann, Journal of the Royal Statistical Society B 72 (2010), 417-473.
    """
    check_key(key)
    repeats = read_runs("repeats", repeats)
    model, table = read_arguments(model, X, y, weights, groups, n_classes, n_groups, offset)
    solver, data = read_solver_for(model, optimizer, tol, max_steps), table.data
    check_concrete("stability", key, model, data, solver)
    if not model._fit_reader(None).selects():
        raise ValueError(
            f"This {type(model).__name__} selects no features, so there is nothing to count. Use "
            "SelectFeatures, or a linear model with a positive l1. They may be within Encoded, "
            "WithBasis or Tuned, but not within PrincipalComponents."
        )
    check_two_classes(table)
    halves, rng = read_halves(table, censored=model._traits.ties is not None), generator(key)
    mesh = read_mesh(mesh, key, model, data, solver, repeats)
    columns, drawn = (
        column_names(table.columns, data.X.shape[1]),
        [halves.draw(rng) for _ in range(repeats)],
    )
    # A half's fit is that of a fold which holds out the other rows. None of them is scored, since a
    # tie that only they would part is no choice.
    doubled = replace(data, weights=2 * data.weights)
    solver = replace(solver, scored=np.zeros(halves.n_rows, bool))
    most = max(1, KEPT_NUMBERS // (sum(data.X.shape) * (data.n_classes or 1)))

    tally, status = _Tally(), np.zeros(repeats, np.int32)
    with progress_bar(repeats, "half", progress) as bar:
        for start in range(0, repeats, most):
            some = drawn[start : start + most]
            folds = Folds.of_marks(np.array([~halves.rows_in(half) for half in some]))
            task = Task(
                model=model,
                data=doubled,
                solver=solver,
                width=folds.width,
                plain=optimizer is not None,
                keep_params=True,
                mesh=mesh,
            )
            fits = on_host(model._hold_out(task, folds, Share(bar.update, len(some))))
            for place, half in enumerate(some):
                flags = fits.status[place] | int(Status.MISSING_CLASS) * halves.lacks_class(half)
                params = jax.tree.map(itemgetter(place), fits.params)
                tally.add(model._fit_reader(params).selection(columns), counts=not flags)
                status[start + place] = flags

    features, counts = tally.totals()
    fitted = int(np.sum(status == 0))
    if fitted < repeats:
        left = f"The frequencies are of the other {fitted} halves, which may not be typical."
        warn_of(
            [
                *explain_flags(status, model._traits.advice, "halves"),
                *name_culprits(model, table, status),
                left if fitted else "No half is left, so the frequencies are NaN.",
            ]
        )
    if fitted and not counts.any():
        raise ValueError(
            f"None of {fitted} halves selects any feature, so there is nothing to count. Lower "
            "l1: jl.l1_grid gives the values at which features enter."
        )
    frequency = counts / fitted if fitted else np.full(len(features), np.nan)
    return Stability(features=features, frequency=frequency, status=status)


class _Tally:
    """Counts of selections. Under `Tuned`, halves may choose models with different features."""

    def __init__(self) -> None:
        self._counts: dict[tuple[Any, ...], np.ndarray] = {}

    def add(self, selected: Selected, *, counts: bool) -> None:
        """A fit that does not count still names its features."""
        total = self._counts.setdefault(selected.features, np.zeros(len(selected.features), int))
        total += selected.marks & counts

    def totals(self) -> tuple[tuple[Any, ...], np.ndarray]:
        if len(self._counts) == 1:
            return next(iter(self._counts.items()))
        by_name = Counter[Any]()
        for features, counts in self._counts.items():
            by_name.update(dict(zip(features, counts.tolist(), strict=True)))
        return tuple(by_name), np.array(list(by_name.values()))
