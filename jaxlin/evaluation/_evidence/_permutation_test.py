"""Whether held-out predictions are better than chance."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
import optax
from jaxtyping import PRNGKeyArray

from jaxlin._data.entry import follows_rows
from jaxlin._data.inputs import check_same_order
from jaxlin._data.record import Record, added, static
from jaxlin._data.status import consequences, describe, explain_flags, warn_of
from jaxlin._data.text import show, with_notes
from jaxlin._engine.devices import Mesh, count_devices
from jaxlin._engine.forecast import rows_of
from jaxlin._engine.model import Model
from jaxlin._engine.progress import Tick, progress_bar
from jaxlin._engine.shared import Shared
from jaxlin._engine.traits import Prediction
from jaxlin.evaluation._common._arguments import (
    check_concrete,
    check_folds,
    check_key,
    generator,
    read_arguments,
    read_runs,
    read_solver_for,
)
from jaxlin.evaluation._common._chance import chance_note
from jaxlin.evaluation._common._culprits import name_culprits
from jaxlin.evaluation._common._metrics import MetricName, look_up, name_of
from jaxlin.evaluation._common._ranking import no_worse
from jaxlin.evaluation._common._runs import join, run_each
from jaxlin.evaluation._common._scores import SUMMED_BRIER, check_metric
from jaxlin.evaluation._common._validation import Score, Validation
from jaxlin.evaluation._evidence._shuffler import Shuffler, read_shuffler, responses_of

LABELS = 2**20  # that are drawn ahead


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PermutationTest(Record):
    """What `permutation_test` found.

    Attributes:
        statistic: The held-out `metric` with the true labels. NaN if a fold failed.
        null: The same for each permutation.
        p_value: (1 + the permutations that did as well, or failed) / (1 + all permutations).
        status: All flags of the folds with the true labels.
        null_status: The same for each permutation.
    """

    metric: str = static()
    statistic: Any
    null: Any
    p_value: Any
    status: Any
    null_status: Any
    _n_classes: int | None = added(None, since=3, static=True)

    def _migrated(self, number: int) -> dict[str, Any]:
        warn_of([SUMMED_BRIER] * self._has_summed_brier)  # its fields are read without any method
        return {}

    @property
    def _has_summed_brier(self) -> bool:
        return self.metric == "brier" and self._n_classes is None

    def __repr__(self) -> str:
        known = self.null[~np.isnan(self.null)]
        chance = (
            f"median {show(np.median(known))}, best {show(known.min())}" if known.size else "none"
        )
        failed = f" ({len(self.null) - known.size} failed)" * (known.size < len(self.null))
        lines = [
            f"PermutationTest, p = {show(self.p_value)}",
            f"  {self.metric} {show(self.statistic)}",
            f"  in {len(self.null)} permutations{failed}: {chance}",
            f"  status {describe(self.status)}",
        ]
        error = self.statistic if self.metric in ("error", "balanced_error") else None
        notes = [SUMMED_BRIER] * self._has_summed_brier + chance_note(self._n_classes, error)
        return with_notes(lines, notes)


@follows_rows
def permutation_test(
    key: PRNGKeyArray,
    model: Model,
    X: Any,
    y: Any = None,
    *,
    n_permutations: int = 999,
    metric: MetricName = "error",
    blocks: Any = None,
    within: Any = None,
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
) -> PermutationTest:
    """Test that the labels are independent of `X`, by `loo` on shuffled labels.

    The test is valid if every such shuffle was as likely as the true labels. Rows that are
    correlated need `blocks`. The arguments not listed here are those of `loo`.

    Args:
        key: A JAX key. With more permutations, the first ones stay the same. `permutations` gives
            their orders.
        metric: As for `sweep`. For a `GLM` of a numeric `y`, `"error"` means `"deviance"`, or
            `"log_loss"` if its family has none. For `Cox` it means `"log_loss"`.
        weights: Unequal ones are tried both in place and moving with `y`, and the result is that
            with the larger p-value. A binomial family's trials always move.
        offset: It moves with `y`.
        blocks: A name for each row. The rows of one block have one label, and keep a common one.
        within: A name for each row. Labels move only among the rows of one name.

    Examples:
        >>> import jax
        >>> import jaxlin as jl
        >>> X, y = np.arange(20.0), np.arange(20) // 10
        >>> float(jl.permutation_test(jax.random.key(0), jl.LDA(), X, y, n_permutations=99).p_value)
        0.01
    """
    check_key(key)
    n_permutations = read_runs("n_permutations", n_permutations)
    check_same_order(X=X, y=y, blocks=blocks, within=within)
    model, table = read_arguments(model, X, y, weights, groups, n_classes, n_groups, offset)
    solver = read_solver_for(model, optimizer, tol, max_steps)
    check_concrete("permutation_test", key, model, table.data, solver, blocks, within)
    shares = any(support.shares for support in model._traits.supports)
    shuffler = read_shuffler(table.data, blocks, within, shares=shares)
    if metric == "error" and model._traits.prediction in (Prediction.FORECAST, Prediction.HAZARD):
        metric = "deviance" if model._traits.has_deviance else "log_loss"
    check_metric(metric, model)
    check_folds(table)
    advice, shuffles = (
        model._traits.advice,
        (key, n_permutations, shuffler.blocks, shuffler.strata),
    )
    validation = Validation.of(model, table.data, solver, (metric,), mesh, shuffles)
    # Weights that follow from y, as precisions do, must move with it. Those that follow from X must
    # stay. Either mistake rejects too often, so both are tried, and the larger p-value is taken.
    weighted = bool(np.ptp(table.data.weights[shuffler.rows]))
    ways = (False,) if not weighted else (True,) if shares else (False, True)
    with progress_bar((1 + n_permutations) * len(ways), "permutation", progress) as bar:
        job = key, model, validation, shuffler, n_permutations, bar.update
        each = [_score_shuffles(*job, move_weights=way) for way in ways]
    p_values = [_p_value(scores, model, metric, solver.tol) for scores in each]
    scores, p_value = each[np.argmax(p_values)], np.max(p_values)
    statistic, null, status = scores.values[0][0], scores.values[0][1:], scores.status
    warn_of(
        shuffler.doubts()
        + explain_flags(status[0], advice)
        + name_culprits(model, table, status[0])
        + consequences(status[0], "The statistic and the p-value are NaN.")
        + explain_flags(status[1:], advice, "permutations")
        + consequences(
            status[1:], "A failed permutation counts as doing as well as the true labels."
        )
    )
    return PermutationTest(
        metric=name_of(metric),
        statistic=statistic,
        null=null,
        p_value=np.float64(p_value),
        status=status[0],
        null_status=status[1:],
        _n_classes=table.data.n_classes,
    )


def _score_shuffles(
    key: PRNGKeyArray,
    model: Model,
    validation: Validation,
    shuffler: Shuffler,
    count: int,
    tick: Tick,
    *,
    move_weights: bool,
) -> Score:
    """The scores of the true labels, and then of `count` shuffles."""
    data, rng = validation.data, generator(key)
    rows = Shared(data.X, None if move_weights else data.weights)
    simple, validation = validation.simplified(model, rows)
    moved, unshuffled = responses_of(data, weights=move_weights), np.arange(len(data.y))
    draws = itertools.chain([unshuffled], (shuffler.draw(rng) for _ in range(count)))
    parts, most = [], max(1, LABELS // data.y.size) * count_devices(validation.mesh)
    while orders := list(itertools.islice(draws, most)):
        labels = rows_of(moved, np.stack(orders))
        parts.append(run_each(_score_labels, validation, simple, labels, tick))
    return join(parts)


def _p_value(scores: Score, model: Model, metric: MetricName, tol: Any) -> float:
    """A solver's last digits must not turn a tie into a win for the true labels."""
    values, losses = scores.values[0], scores.comparable()
    in_units_of_y = model._traits.prediction is Prediction.FORECAST or look_up(metric).of_means
    widest = 8 * tol * (np.abs(losses[0]) if in_units_of_y else 1)
    leeway = np.minimum(scores.error_bound[0] + scores.error_bound[1:], widest)
    leeway = np.nan_to_num(leeway * look_up(metric).smooth)
    as_good = np.isnan(values[1:]) | no_worse(losses[1:] - leeway, losses[0])
    return np.nan if np.isnan(values[0]) else (1 + as_good.sum()) / len(values)


def _score_labels(validation: Validation, model: Model, moved: dict[str, Any]) -> Score:
    return validation.on(**moved).score(model)
