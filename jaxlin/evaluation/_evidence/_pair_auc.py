"""The area under the ROC curve, by leaving out pairs."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import optax
from jaxtyping import PRNGKeyArray

from jaxlin._data.entry import follows_rows
from jaxlin._data.inputs import Table
from jaxlin._data.record import Record, static
from jaxlin._data.status import (
    consequences,
    describe,
    explain_flags,
    warn_of,
)
from jaxlin._data.text import show
from jaxlin._engine.devices import Mesh
from jaxlin._engine.model import Model
from jaxlin._engine.traits import Prediction
from jaxlin.evaluation._common._arguments import (
    check_concrete,
    generator_or_fixed,
    read_arguments,
    read_count,
    read_solver_for,
)
from jaxlin.evaluation._common._culprits import name_culprits
from jaxlin.evaluation._common._metrics import standard_error
from jaxlin.evaluation._common._pairs import MAX_PAIRS, draw_pairs, hold_out_pairs, too_flat
from jaxlin.evaluation._common._scores import NO_INTERVALS
from jaxlin.evaluation._common._validation import Validation


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PairAUC(Record):
    """What `pair_auc` found.

    Attributes:
        auc: The weighted share of pairs in the right order. NaN if a fold failed.
        standard_error: DeLong's, which takes the fits as given, and the error of sampling pairs.
            It leaves out how the fits vary with their rows, so is often too small, and gives no
            95% interval. For that, use `report`.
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
            f"PairAUC {show(self.auc)}\n"
            f"  from {extent} {self.total_pairs:,} pairs\n"
            f"  status {describe(self.status, 'pairs')}\n"
            f"  {NO_INTERVALS}"
        )


@follows_rows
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
    _check_two_classes(model, table)
    rng = generator_or_fixed(key)
    pairs, total = draw_pairs(rng, limit, table.data.y, table.data.weights > 0)
    validation = Validation.of(model, table.data, solver, (), mesh, pairs)
    outcome = hold_out_pairs(model, validation, pairs, progress)
    wins = outcome.wins
    shares = table.data.weights[pairs].astype(float).prod(axis=1)
    auc = np.average(wins, weights=shares)
    error = _standard_error(pairs, (wins - auc) * shares / shares.sum(), len(pairs) / total)
    warn_of(
        explain_flags(outcome.status, model._traits.advice, "pairs")
        + name_culprits(model, table, outcome.status)
        + consequences(outcome.status, "The AUC is NaN.")
        + too_flat(outcome.gaps, outcome.widths, table.data.X)
    )
    return PairAUC(
        auc=auc, standard_error=error, pairs=pairs, total_pairs=total, status=outcome.status
    )


def _check_two_classes(model: Model, table: Table) -> None:
    if model._traits.prediction is Prediction.HAZARD:
        raise TypeError("pair_auc is for two classes. For censored times, jl.report ranks pairs.")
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


def _standard_error(pairs: np.ndarray, influences: np.ndarray, share: float) -> Any:
    """Each class's rows add a variance. Both count that of sampling pairs: take it off once."""
    variances = [
        standard_error(np.bincount(rows, influences), len(np.unique(rows))) ** 2 for rows in pairs.T
    ]
    return np.sqrt(max(sum(variances) - (1 - share) * influences @ influences, *variances))
