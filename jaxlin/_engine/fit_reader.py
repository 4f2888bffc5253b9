"""What a `Fit` can tell of its parameters, besides probabilities and log scores."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jaxtyping import Array, Bool, Float

from jaxlin._data.data import Data
from jaxlin._engine.information import Information, NoInformation
from jaxlin._engine.summary import Summary
from jaxlin._engine.summary_request import Request
from jaxlin._quadratic import Quadratic
from jaxlin.linear import Linear

Sources: TypeAlias = tuple[tuple[int, ...], ...]  # for each feature, the places of columns of `X`


@dataclass(frozen=True)
class Selected:
    """The features that a fit could have used, and a mark on those that it does use."""

    features: tuple[Any, ...]
    marks: Bool[np.ndarray, " features"]


@dataclass(frozen=True)
class FitReader:
    """This one serves any model. A model that can tell more subclasses it."""

    model: Any
    params: Any

    def means(self, data: Data) -> Float[Array, "rows ..."]:
        """The predictions of a numeric `y`, for a model whose traits say that it has them."""
        return self.model.predict(self.params, data.X)

    def spreads(self, data: Data) -> Float[Array, " rows"]:
        """The standard deviation of each row's numeric `y`, or 1 if the model gives none."""
        return jnp.ones(len(data.weights))

    def features(self, columns: tuple[Any, ...]) -> tuple[Any, ...]:
        """The names of what the innermost model sees, from those of this model's columns."""
        return columns

    def sources(self, of_columns: Sources) -> Sources | None:
        """Where the innermost model's features come from, given that of this model's columns.

        It is `None` if a wrapper mixes columns in a way that it does not tell.
        """
        return of_columns

    def model_matrix(self, X: Any) -> Float[Array, "rows features"]:
        """The rows as the coefficients of `summary` multiply them."""
        raise TypeError(
            f"contrast and interval need the linear predictor of a GLM, a Logistic or a Firth, and "
            f"this {self._name} has a likelihood or a fit of its own. Use its summary's covariance."
        )

    def inverse_link(self, eta: Any) -> Any:
        """The mean, or the probability of the second class, at one linear predictor."""
        return scipy.special.expit(eta)

    def may_be_unpenalised(self) -> bool:
        """False if `summary` will surely have no intervals. This does not read the params."""
        return False

    def doubts(self) -> list[str]:
        """What to warn of after a concrete fit, besides its status."""
        return []

    def may_jackknife(self, data: Data) -> bool:
        """Whether `summary` may need a jackknife of these rows. This does not read the params.

        It is asked before the fit is traced, so that other fits neither trace nor compile one.
        """
        return False

    def evidence(self, data: Data, *, jackknife: bool) -> Any:
        """What a `Fit` must keep of the training rows for `summary`.

        Args:
            jackknife: What `may_jackknife` has said.
        """
        return None

    def summary(self, evidence: Any, request: Request) -> Summary:
        raise TypeError(
            f"This {self._name} has no summary, which is for GLM, Logistic, Firth, Cox, Ordinal "
            "and your own models. See the fit's params, or its `linear`."
        )

    def linear(self) -> Linear:
        if not isinstance(self.params, Linear):
            raise TypeError(f"{self._name} has no linear form: its params are no Linear.")
        return self.params

    def coefficients(self) -> Linear:
        """`linear`, but in a basis's features if there is a basis."""
        return self.linear()

    def coefficient_names(self, columns: tuple[Any, ...]) -> tuple[Any, ...]:
        """What those multiply. Unlike `features`, these are the same in every fold."""
        return columns

    def information(self, data: Data) -> Information | NoInformation:
        """The Hessian in the `coefficients`, from the training rows."""
        return NoInformation(f"{self._name} gives no Hessian")

    def pearson_statistic(self, data: Data) -> Float[Array, ""]:
        """Σ w·(y - mean)² / V(mean), where `information` has a dispersion to estimate."""
        return jnp.full((), jnp.nan)

    def families(self) -> list[Any]:
        """Each `Family` that a fit may use, with `None` for any other model. No params are read."""
        return [None]

    def selects(self) -> bool:
        """Whether a fit may leave features out. This does not read the params."""
        return self.model._traits.selects

    def selection(self, columns: tuple[Any, ...]) -> Selected:
        """The features that one concrete fit uses, for any of its classes."""
        if not self.selects():
            return Selected(columns, np.ones(len(columns), bool))
        coef = np.atleast_2d(np.asarray(self.linear().coef))
        return Selected(columns, np.count_nonzero(coef, axis=0) > 0)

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
