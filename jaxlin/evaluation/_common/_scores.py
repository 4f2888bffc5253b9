"""Metrics with their standard errors, as results hold them."""

from dataclasses import dataclass
from typing import Any, TypeVar

import jax
import numpy as np

from jaxlin._data.record import Record
from jaxlin._data.text import show
from jaxlin._engine.model import Model
from jaxlin._engine.traits import Prediction
from jaxlin.evaluation._common._metrics import METRICS, OWN, look_up, name_of

T = TypeVar("T")

# Printed under every standard error of a held-out metric, lest it be doubled into an interval.
NOT_AN_INTERVAL = (
    "Standard errors treat folds as independent, so are often too small. For intervals, use "
    "jl.report."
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
        if name not in self._values:
            needs = "a function as metric" if name == OWN else METRICS[name].needs
            raise TypeError(
                f"There is no {name} for this model, only {', '.join(self._values)}. It needs "
                f"{needs}."
            )
        return self._values[name]

    def __repr__(self) -> str:
        # Only a result's `standard_error` is of this very class.
        line = ", ".join(f"{name} {show(value)}" for name, value in self._values.items())
        return f"{line}\n  {NOT_AN_INTERVAL}"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Estimates(Metrics):
    """Metrics with their standard errors, which print after `+/-`.

    A standard error treats the held-out losses of rows, or of groups, as independent. The folds
    share training rows, so it is often too small: in simulations, 1.96 of them on either side
    covered only 70% to 93% of the time. For an interval, use `report`.

    Attributes:
        standard_error: Has the same fields, such as `standard_error.log_loss`.
    """

    standard_error: Metrics

    def _columns(self) -> dict[str, list[Any]]:
        """Each metric and its standard error, flattened for a data frame."""
        columns = {}
        for name in self._values:
            columns[name] = np.ravel(self._values[name]).tolist()
            columns[f"{name}_standard_error"] = np.ravel(self.standard_error._values[name]).tolist()
        return columns

    def _shown(self, name: str, index: Any = ()) -> str:
        value, error = self._values[name][index], self.standard_error._values[name][index]
        return "none" if np.isnan(value) else f"{show(value)} +/- {error:.2g}"

    def __repr__(self) -> str:
        line = ", ".join(f"{name} {self._shown(name)}" for name in self._values)
        return f"{line}\n  {NOT_AN_INTERVAL}"
