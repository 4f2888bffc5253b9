"""Metrics with their standard errors, as results hold them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxlin._data.record import Record
from jaxlin._data.text import show
from jaxlin._engine.model import Model
from jaxlin._engine.traits import Prediction
from jaxlin.evaluation._common._metrics import METRICS


def metrics_of(model: Model) -> tuple[str, ...]:
    if not model._traits.is_classifier:
        return tuple(name for name, metric in METRICS.items() if metric.of_densities)
    labels_only = model._traits.prediction is Prediction.LABEL
    return tuple(name for name, metric in METRICS.items() if not (labels_only and metric.smooth))


def check_metric(metric: Any, model: Model) -> None:
    if metric not in tuple(METRICS):
        raise ValueError(f"metric must be one of {tuple(METRICS)}, not {metric!r}.")
    if metric not in (known := metrics_of(model)):
        fault = "predicts labels only" if model._traits.is_classifier else "is no classifier"
        raise ValueError(f'This model {fault}, so it has no {metric}. Pass metric="{known[0]}".')


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Metrics(Record):
    """The metrics of `HeldOut`, each a number or an array. One is NaN where a fold failed."""

    _values: dict[str, Any]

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
        """The mean squared error of the probabilities, summed over classes."""
        return self._metric("brier")

    def _metric(self, name: str) -> Any:
        if name not in self._values:
            raise TypeError(f"There is no {name} for this model, only {', '.join(self._values)}.")
        return self._values[name]

    def __repr__(self) -> str:
        return ", ".join(f"{name} {show(value)}" for name, value in self._values.items())


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Estimates(Metrics):
    """Metrics, and how far each would vary over other samples of rows or groups.

    Attributes:
        standard_error: Has the same fields, such as `standard_error.log_loss`.
    """

    standard_error: Metrics

    def _shown(self, name: str, index: Any = ()) -> str:
        value, error = self._metric(name)[index], self.standard_error._metric(name)[index]
        return "none" if np.isnan(value) else f"{show(value)} +/- {error:.2g}"

    def __repr__(self) -> str:
        return ", ".join(f"{name} {self._shown(name)}" for name in self._values)
