"""The area under the ROC curve, by leaving out pairs."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
import optax
from jaxtyping import PRNGKeyArray

from jaxlin._data.constant import is_constant
from jaxlin._data.inputs import Table
from jaxlin._data.precision import negligible
from jaxlin._data.record import Record, static
from jaxlin._data.sparse import Sparse
from jaxlin._data.status import (
    FitWarning,
    consequences,
    converged,
    describe,
    explain_flags,
    warn_of,
)
from jaxlin._data.text import show
from jaxlin._engine.devices import Mesh
from jaxlin._engine.folds import Folds
from jaxlin._engine.model import Model
from jaxlin._engine.rule import Outcome, tie_width
from jaxlin._engine.traits import Prediction
from jaxlin.evaluation._common._arguments import (
    check_concrete,
    generator,
    read_arguments,
    read_count,
    read_solver_for,
)
from jaxlin.evaluation._common._metrics import standard_error
from jaxlin.evaluation._common._validation import Validation

MAX_PAIRS = 100_000


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PairAUC(Record):
    """What `pair_auc` found.

    Attributes:
        auc: The weighted share of pairs in the right order. NaN if a fold failed.
        standard_error: DeLong's, which takes the fits as given, and the error of sampling pairs.
        pairs: Shape `(pairs, 2)`: the row of the first class and of the second, in each fold.
        total_pairs: How many there are. If `pairs` has fewer, they are a random sample.
        status: For each of `pairs`.
    """

    auc: Any
    standard_error: Any
    pairs: Any
    total_pairs: int = static()
    status: Any

    def __repr__(self) -> str:
        sampled = len(self.pairs) < self.total_pairs
        extent = f"a random {len(self.pairs):,} of" if sampled else "all"
        return (
            f"PairAUC {show(self.auc)} +/- {self.standard_error:.2g}\n"
            f"  from {extent} {self.total_pairs:,} pairs\n"
            f"  status {describe(self.status, 'pairs')}"
        )


def pair_auc(
    model: Model,
    X: Any,
    y: Any = None,
    *,
    max_pairs: int | None = None,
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
) -> PairAUC:
    """How often the fit without a row of each class ranks those two rightly. A tie counts half.

    An AUC pooled from `loo` compares different fits, and is biased low. The arguments not listed
    here are those of `loo`, but `groups` is refused.

    Args:
        max_pairs: If there are more, a random sample of this many is used. By default 100,000.
        key: Draws that sample. By default it is `jax.random.key(0)`.

    Examples:
        >>> import jaxlin as jl
        >>> float(jl.pair_auc(jl.Logistic(), [0, 0, 0, 0, 0, 0], [0, 0, 0, 1, 1, 1]).auc)
        0.5

    References:
        Airola et al., Computational Statistics & Data Analysis 55 (2011), 1828-1844.
    """
    if groups is not None:
        raise ValueError(
            "pair_auc refuses groups: it holds out two rows at a time, so the rest of their groups "
            "would be trained on. Pass one row for each group, or use loo."
        )
    limit = MAX_PAIRS if max_pairs is None else read_count("max_pairs", max_pairs)
    model, table = read_arguments(model, X, y, weights, None, n_classes, n_groups, offset)
    solver = read_solver_for(model, optimizer, tol, max_steps)
    check_concrete("pair_auc", key, model, table.data, solver)
    first, second = _two_classes(model, table)
    total = len(first) * len(second)
    numbers = np.arange(min(total, limit))
    if total > limit:
        rng = generator(jax.random.key(0) if key is None else key)
        numbers = np.sort(rng.choice(total, limit, replace=False))
    pairs = np.column_stack([first[numbers // len(second)], second[numbers % len(second)]])

    validation = replace(
        Validation.of(model, table.data, solver, (), mesh, pairs), folds=Folds.of_pairs(pairs)
    )
    outcome = validation.outcome(model, progress)
    gaps, widths = _settled_gaps(model, validation, outcome)
    wins = np.where(np.abs(gaps) <= widths, 0.5, (1.0 + np.sign(gaps).astype(float)) / 2)
    wins = np.where(converged(outcome.status), wins, np.nan)
    shares = table.data.weights[pairs].astype(float).prod(axis=1)
    auc = np.average(wins, weights=shares)
    error = _standard_error(pairs, (wins - auc) * shares / shares.sum(), len(pairs) / total)
    warn_of(
        explain_flags(outcome.status, model._traits.singular_advice, "pairs")
        + consequences(outcome.status, "The AUC is NaN.")
        + _too_flat(gaps, widths, table.data.X)
    )
    return PairAUC(
        auc=auc, standard_error=error, pairs=pairs, total_pairs=total, status=outcome.status
    )


def _two_classes(model: Model, table: Table) -> list[np.ndarray]:
    """Each class's rows of positive weight."""
    if model._traits.prediction is not Prediction.PROBABILITIES:
        raise TypeError("pair_auc ranks rows by their probabilities, and this model gives none.")
    assert table.labels is not None
    data, labels = table.data, table.labels.values
    if len(labels) != 2:
        raise ValueError(f"pair_auc needs two classes, but y has {len(labels)}. Pass y == a class.")
    rows = [np.flatnonzero((data.y == code) & (data.weights > 0)) for code in range(2)]
    for label, own in zip(labels, rows, strict=True):
        if len(own) < 2:
            raise ValueError(
                f"Class {label!r} has {len(own)} row(s) of positive weight. pair_auc needs "
                "two: one to hold out, and one to fit."
            )
    return rows


def _settled_gaps(
    model: Model, validation: Validation, outcome: Outcome
) -> tuple[np.ndarray, np.ndarray]:
    """`_gaps`, solved further where the error bounds leave a pair's order open."""
    gaps, widths = _gaps(outcome)
    unsure = (np.abs(gaps) <= widths) & (gaps != 0) & (widths > 4 * negligible())
    if unsure.any() and not model._traits.closed_form:
        solver = replace(validation.solver, tol=np.full_like(validation.solver.tol, negligible()))
        folds = Folds.of_pairs(np.reshape(validation.folds.rows, (-1, 2))[unsure])
        with warnings.catch_warnings(
            action="ignore", category=FitWarning
        ):  # tol may be beyond reach
            new, narrow = _gaps(replace(validation, solver=solver, folds=folds).outcome(model))
        better = (narrow < widths[unsure]) & (np.abs(new - gaps[unsure]) <= widths[unsure])
        places = np.flatnonzero(unsure)[better]
        gaps[places], widths[places] = new[better], narrow[better]
    return gaps, widths


def _gaps(outcome: Outcome) -> tuple[np.ndarray, np.ndarray]:
    """By how much each pair's log odds are in the right order, and up to what size it is a tie."""
    low, high = np.diff(outcome.values)[:, 0].reshape(-1, 2).T
    widths = np.asarray(tie_width(outcome.error_bound)).reshape(-1, 2).sum(axis=1)
    widths += negligible() * np.nan_to_num(np.minimum(np.abs(low), np.abs(high)), posinf=0)
    return np.subtract(high, low, out=np.zeros_like(low), where=high != low), widths


def _too_flat(gaps: np.ndarray, widths: np.ndarray, X: Any) -> list[str]:
    tied = np.abs(gaps) <= widths
    if not tied.any() or not np.abs(gaps).max() < 1000 * np.median(widths[tied]):
        return []
    if not isinstance(X, Sparse) and is_constant(X.min(axis=0), X.max(axis=0)).all():
        return []
    return [
        f"The held-out probabilities hardly vary, and {tied.sum()} pairs count as ties, perhaps by "
        "rounding. Scale the columns, lower the penalty or use float64."
    ]


def _standard_error(pairs: np.ndarray, influences: np.ndarray, share: float) -> Any:
    """Each class's rows add a variance. Both count that of sampling pairs: take it off once."""
    variances = [
        standard_error(np.bincount(rows, influences), len(np.unique(rows))) ** 2 for rows in pairs.T
    ]
    return np.sqrt(max(sum(variances) - (1 - share) * influences @ influences, *variances))
