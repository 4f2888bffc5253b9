"""What the models that wrap another have in common."""

from dataclasses import dataclass, replace
from typing import Any, Self

from jaxlin._data.data import Data
from jaxlin._data.features import Takes
from jaxlin._data.inputs import Table
from jaxlin._data.text import brief
from jaxlin._engine.fit_reader import FitReader, Selected, Sources
from jaxlin._engine.model import Model
from jaxlin._engine.posterior import Posterior
from jaxlin._engine.traits import Traits, customises


@dataclass(frozen=True)
class Wrapper(Model):
    """A model that changes the data, and hands the work on to `model`."""

    model: Model

    def __post_init__(self) -> None:
        if not isinstance(self.model, Model):
            raise TypeError(
                f"{type(self).__name__} wraps an instance of jl.Model, such as jl.Logistic(), not "
                f"{brief(self.model)}."
            )

    @property
    def _traits(self) -> Traits:
        return replace(self.model._traits.around(self.model), takes=Takes())

    def _checked(self, table: Table) -> Self:
        if customises(self, "init", "log_likelihood", "log_prior", "log_proba", "fit"):
            raise TypeError(
                f"{type(self).__name__} overrides methods of a wrapper, which fits by those of the "
                "model within. Subclass that model instead."
            )
        return self

    def _workspace(self, data: Data) -> int:
        return self.model._workspace(data)


class WrapperPosterior(Posterior):
    @property
    def inner(self) -> Posterior:
        return self.model.model._optimizer_view

    def unwrapped(self, data: Data) -> tuple[Model, Data]:
        raise TypeError(
            f"{type(self.model).__name__} makes several fits, so it has no one objective to "
            "minimise. Pass the model within."
        )

    def innermost(self, data: Data, columns: tuple[Any, ...]) -> tuple[Model, Data, Any]:
        return self.inner.innermost(data, columns)

    def check_optimizer(self) -> None:
        self.inner.check_optimizer()


class WrapperReader(FitReader):
    """The reader of a wrapper around a single fit, which asks that fit's own reader."""

    @property
    def inner(self) -> FitReader:
        return self.model.model._fit_reader(self.params.inner)

    def passed_on(self, columns: tuple[Any, ...]) -> tuple[Any, ...]:
        """The names of what the model within gets."""
        raise NotImplementedError

    def features(self, columns: tuple[Any, ...]) -> tuple[Any, ...]:
        return self.inner.features(self.passed_on(columns))

    def sources(self, of_columns: Sources) -> Sources | None:
        made = self.made_from(of_columns)
        return None if made is None else self.inner.sources(made)

    def made_from(self, of_columns: Sources) -> Sources | None:
        """The sources of what the model within gets."""
        return None

    def inverse_link(self, eta: Any) -> Any:
        return self.inner.inverse_link(eta)

    def may_be_unpenalised(self) -> bool:
        return self.model.model._fit_reader(None).may_be_unpenalised()

    def selects(self) -> bool:
        return self.model.model._fit_reader(None).selects()

    def families(self) -> list[Any]:
        return self.model.model._fit_reader(None).families()

    def may_jackknife(self, data: Data) -> bool:
        return self.model.model._fit_reader(None).may_jackknife(data)

    def selection(self, columns: tuple[Any, ...]) -> Selected:
        return self.inner.selection(self.passed_on(columns))

    def doubts(self) -> list[str]:
        return self.inner.doubts()

    def n_parameters(self) -> int:
        return self.inner.n_parameters()
