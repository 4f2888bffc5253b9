"""What the models that wrap another have in common."""

from dataclasses import dataclass
from typing import Self

from jaxtyping import Array, Bool

from jaxlin._data.data import Data
from jaxlin._data.inputs import Table
from jaxlin._engine.model import Model


@dataclass(frozen=True)
class Wrapper(Model):
    """It changes the data, and hands the work on to `model`."""

    model: Model

    def __post_init__(self) -> None:
        if not isinstance(self.model, Model):
            raise TypeError(
                f"{type(self).__name__} wraps an instance of jl.Model, such as jl.Logistic(), not "
                f"{self.model!r}."
            )

    @property
    def _is_classifier(self) -> bool:
        return self.model._is_classifier

    @property
    def _is_closed_form(self) -> bool:
        return self.model._is_closed_form

    @property
    def _singular_advice(self) -> str | None:
        return self.model._singular_advice

    def _ambiguous(self, scores: Array) -> Bool[Array, " rows"] | None:
        return self.model._ambiguous(scores)

    def _checked(self, table: Table) -> Self:
        if self._customises("init", "log_likelihood", "log_prior", "log_proba", "fit"):
            raise TypeError(
                f"{type(self).__name__} overrides methods of a wrapper, which fits by those of the "
                "model within. Subclass that model instead."
            )
        return self

    def _workspace(self, data: Data) -> int:
        return self.model._workspace(data)

    def _unwrapped(self, data: Data) -> tuple[Model, Data]:
        raise TypeError(
            f"{type(self).__name__} makes several fits, so it has no one objective to minimise. "
            "Pass the model within."
        )

    def _check_optimizer(self) -> None:
        self.model._check_optimizer()
