"""What a `Fit` can tell of its parameters, besides probabilities and log scores."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float

from jaxlin._data.data import Data
from jaxlin._engine.summary import Request, Summary
from jaxlin._quadratic import Quadratic
from jaxlin.linear import Linear


@dataclass(frozen=True)
class FitReader:
    """This one serves any model. A model that can tell more subclasses it."""

    model: Any
    params: Any

    def means(self, data: Data) -> Float[Array, "rows ..."]:
        """The predictions of a numeric `y`, for a model whose traits say that it has them."""
        return self.model.predict(self.params, data.X)

    def features(self, columns: tuple[Any, ...]) -> tuple[Any, ...]:
        """The names of what the innermost model sees, from those of this model's columns."""
        return columns

    def doubts(self) -> list[str]:
        """What to warn of after a concrete fit, besides its status."""
        return []

    def evidence(self, data: Data) -> Any:
        """What a `Fit` must keep of the training rows for `summary`."""
        return None

    def summary(self, evidence: Any, request: Request) -> Summary:
        raise TypeError(
            f"This {self._name} has no summary, which is for GLM, two-class Logistic and Firth. "
            "See the fit's params, or its `linear`."
        )

    def linear(self) -> Linear:
        if not isinstance(self.params, Linear):
            raise TypeError(f"{self._name} has no linear form: its params are no Linear.")
        return self.params

    def quadratic(self) -> Quadratic:
        raise TypeError(
            f"This {self._name} has no quadratic form. QDA has one, and so has GaussianNB without "
            "tie_classes. For a linear boundary, use `linear`."
        )

    def n_parameters(self) -> int:
        return sum(np.size(leaf) for leaf in jax.tree.leaves(self.params))

    @property
    def _name(self) -> str:
        return type(self.model).__name__
