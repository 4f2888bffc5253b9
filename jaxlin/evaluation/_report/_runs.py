"""Held-out values in the validation of all rows, and again without each part of them."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxlin._data.constant import rounding_at
from jaxlin._engine.forecast import Forecast
from jaxlin._engine.task import tie_width
from jaxlin._engine.traits import Prediction
from jaxlin._run.program import Program
from jaxlin.evaluation._common._metrics import METRICS
from jaxlin.evaluation._report._intervals import Jackknife


def mean_by_run(values: Any, weights: Float[np.ndarray, "runs rows"]) -> Float[np.ndarray, " runs"]:
    """A row of weight 0 never counts, whatever it holds."""
    return np.sum(weights * values, axis=1, where=weights > 0) / weights.sum(axis=1)


def rounding_of(log_odds: np.ndarray) -> np.ndarray:
    """How far apart one fit may put the log odds of two equal rows."""
    return rounding_at(1 + np.abs(log_odds))


@dataclass(frozen=True)
class Pairs:
    """Pairs of a row and an event. `gaps` is 0 for a tie, and all are as in `HeldOutPairs`."""

    rows: Int[np.ndarray, "pairs 2"]
    gaps: Float[np.ndarray, "runs pairs"]
    wins: Float[np.ndarray, "runs pairs"] | None = None
    at_horizon: Float[np.ndarray, "runs pairs"] | None = None

    def weights(self, of_rows: Float[np.ndarray, "runs rows"]) -> Float[np.ndarray, "runs pairs"]:
        return of_rows[:, self.rows[:, 0]] * of_rows[:, self.rows[:, 1]]


@dataclass(frozen=True, kw_only=True)
class Runs:
    """Held-out values of each entry. The first run is of all, and `jackknife` describes the others.

    An entry is a row. With several splits into folds, each split has an entry for each row.

    Attributes:
        groups: Each entry's fold, unless all are of one fit, or each is of its own.
        weights: They are 0 in the part that a run lacks.
        values: Each metric's losses. A classifier has the `margin` of the true class's score over
            the best other's. Two classes also have their `log_odds`, and the `width` up to which
            a probability is unsure. A censored `y` has its predicted `risk`, that `width`, and its
            `log_hazard` at any `horizon`.
        status: All flags of each run's folds.
        all_pairs: For two classes that are held out row by row, those of the first run.
        some_pairs: Those of the other runs. With `groups` they are those of all runs.
        doubts: What to warn of, besides `status`.
        is_external: Whether the rows are new to one given fit.
        n_splits: The random splits into folds, if there are any.
        nests: Whether each fold has chosen its settings.
    """

    y: Any
    groups: Int[np.ndarray, " entries"] | None = None
    weights: Float[np.ndarray, "runs entries"]
    values: dict[str, Float[np.ndarray, "runs entries"]]
    status: Int[np.ndarray, " runs"]
    jackknife: Jackknife
    all_pairs: Pairs | None = None
    some_pairs: Pairs | None = None
    doubts: tuple[str, ...] = ()
    is_external: bool = False
    n_splits: int | None = None
    nests: bool = False
    horizon: float | None = None

    @property
    def is_censored(self) -> bool:
        return "risk" in self.values

    @property
    def copies(self) -> int:
        """The entries of each row."""
        return self.n_splits or 1

    def count(self, weights: Float[np.ndarray, " entries"]) -> float:
        """How many rows of equal weight would give a mean of the same variance."""
        shares = weights / weights.sum()
        return 1 / (shares @ shares) / self.copies

    def first(self) -> "Runs":
        """The run of all rows alone."""
        values = {name: each[:1] for name, each in self.values.items()}
        return replace(self, weights=self.weights[:1], values=values, status=self.status[:1])


@partial(Program, n_static=2)
def values_of(
    metrics: Any, kind: Prediction, predictions: Any, bound: Any, y: Any
) -> dict[str, Array]:
    """One run's `Runs.values`."""
    found = {name: METRICS[name].losses(predictions, bound, y) for name in metrics}
    if isinstance(predictions, Forecast):
        found["floor"] = predictions.floor  # which `losses` leaves out of the log loss
    if kind is Prediction.HAZARD:
        found |= {"risk": predictions.mean, "width": tie_width(bound)}
        found |= {} if predictions.log_hazard is None else {"log_hazard": predictions.log_hazard}
    if "error" in metrics:
        own = y[:, None] == jnp.arange(predictions.shape[1])[None]
        best, rival = (jnp.where(each, predictions, -jnp.inf).max(axis=1) for each in (own, ~own))
        found["margin"] = jnp.where(best == rival, 0, best - rival)
    if "brier" in metrics and predictions.shape[1] == 2:
        found |= {"log_odds": predictions[:, 1] - predictions[:, 0], "width": tie_width(bound)}
    return found
