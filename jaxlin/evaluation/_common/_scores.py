"""Metrics with their standard errors, as results hold them."""

from dataclasses import dataclass
from typing import Any, TypeVar

import jax
import numpy as np

from jaxlin._data.record import Record, added
from jaxlin._data.status import warn_of
from jaxlin._data.text import show, with_notes
from jaxlin._engine.model import Model
from jaxlin._engine.traits import Prediction
from jaxlin.evaluation._common._chance import chance_note
from jaxlin.evaluation._common._metrics import METRICS, OWN, look_up, name_of

T = TypeVar("T")

NO_INTERVALS = "For confidence intervals, use jl.report."
# Printed with a standard error that was asked for, lest it be doubled into an interval.
NOT_AN_INTERVAL = (
    f"Standard errors treat folds as independent, so are often too small. {NO_INTERVALS}"
)
SUMMED_BRIER = (
    "An earlier jaxlin stored this result, with the Brier score summed over the classes, and "
    "without their number. If there were two, halve it to get today's."
)


def metrics_of(model: Model) -> tuple[str, ...]:
    traits = model._traits
    return tuple(name for name, metric in METRICS.items() if metric.applies(traits))


def check_metric(metric: Any, model: Model) -> None:
    if not callable(metric) and metric not in tuple(METRICS):
        raise ValueError(
            f"metric must be one of {tuple(METRICS)}, or a function of y and the predictions, not "
            f"{metric!r}."
        )
    if not (found := look_up(metric)).applies(traits := model._traits):
        kind = {
            Prediction.LABEL: "predicts labels only",
            Prediction.PROBABILITIES: "is a classifier",
            Prediction.HAZARD: "predicts censored times",
        }.get(traits.prediction, "is no classifier")
        known = " or ".join(f'"{name}"' for name in metrics_of(model))
        raise ValueError(
            f"The metric {name_of(metric)} needs {found.needs}. This model {kind}, and has no such "
            f"metric. Pass metric={known}."
        )


def own_copy(tree: T) -> T:
    """The user may go on to change their arrays."""
    return jax.tree.map(lambda leaf: leaf.copy() if isinstance(leaf, np.ndarray) else leaf, tree)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Metrics(Record):
    """The metrics of `HeldOut`, each a number or an array. One is NaN where a fold failed."""

    _values: dict[str, Any]
    _n_classes: int | None = added(None, since=3, static=True)
    # Whether `brier` is from before format 3, and could not be migrated.
    _summed_brier: bool = added(False, since=3, static=True)
    # The metrics that are left out, each with the reason.
    _withheld: tuple[tuple[str, str], ...] = added((), since=3, static=True)

    def _migrated(self, number: int) -> dict[str, Any]:
        return {"_summed_brier": number < 3 and "brier" in self._values}

    @property
    def log_loss(self) -> Any:
        """Minus the mean held-out log score, without the rows whose class a fold lacks."""
        return self._metric("log_loss")

    @property
    def error(self) -> Any:
        """The share of wrong predictions."""
        return self._metric("error")

    @property
    def balanced_error(self) -> Any:
        """The mean of the classes' error rates."""
        return self._metric("balanced_error")

    @property
    def brier(self) -> Any:
        """The mean of (p - y)² for two classes. For more, it is summed over the classes."""
        warn_of(self._brier_note())
        return self._metric("brier")

    @property
    def squared_error(self) -> Any:
        """The mean squared difference between a numeric `y` and its predictions."""
        return self._metric("squared_error")

    @property
    def absolute_error(self) -> Any:
        """The mean size of that difference."""
        return self._metric("absolute_error")

    @property
    def deviance(self) -> Any:
        """The mean deviance of a `GLM`'s family, not divided by its dispersion."""
        return self._metric("deviance")

    @property
    def own_metric(self) -> Any:
        """The mean loss by a function that was passed as `metric`."""
        return self._metric(OWN)

    def _metric(self, name: str) -> Any:
        if why := dict(self._withheld).get(name):
            raise TypeError(f"There is no {name} here, since {why}.")
        if name not in self._values:
            needs = "a function as metric" if name == OWN else METRICS[name].needs
            raise TypeError(
                f"There is no {name} for this model, only {', '.join(self._values)}. It needs "
                f"{needs}."
            )
        return self._values[name]

    @property
    def _advice(self) -> str:
        return NO_INTERVALS

    def _brier_note(self) -> list[str]:
        return [SUMMED_BRIER] * self._summed_brier

    def _notes(self) -> list[str]:
        """What a print adds under the figures."""
        metrics = map(self._values.get, ("error", "log_loss"))
        left_out = [f"The {name} is left out, since {why}." for name, why in self._withheld]
        return [*chance_note(self._n_classes, *metrics), *left_out, self._advice]

    def __repr__(self) -> str:
        # Only a result's `standard_error` is of this very class.
        line = ", ".join(f"{name} {show(value)}" for name, value in self._values.items())
        return with_notes([line], [*self._brier_note(), NOT_AN_INTERVAL])


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Estimates(Metrics):
    """Metrics with their standard errors, which serve the one-standard-error rule.

    A standard error treats the held-out losses of rows, or of groups, as independent. The folds
    share training rows, so it is often too small: in simulations, 1.96 of them on either side
    covered only 70% to 93% of the time. So they are not printed. For an interval, use `report`.

    Attributes:
        standard_error: Has the same fields, such as `standard_error.log_loss`.
    """

    standard_error: Metrics

    def _columns(self) -> dict[str, list[Any]]:
        """Each metric and its standard error, flattened for a data frame."""
        warn_of(self._brier_note())
        columns = {}
        for name in self._values:
            columns[name] = np.ravel(self._values[name]).tolist()
            columns[f"{name}_standard_error"] = np.ravel(self.standard_error._values[name]).tolist()
        return columns

    def _shown(self, name: str, index: Any = ()) -> str:
        return "none" if np.isnan(value := self._values[name][index]) else show(value)

    def __repr__(self) -> str:
        line = ", ".join(f"{name} {self._shown(name)}" for name in self._values)
        return with_notes([line], [*self._brier_note(), *self._notes()])
