"""A jaxlin model of a numeric `y` behind scikit-learn's interface."""

from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils import Tags

import jaxlin as jl
from jaxlin.sklearn._adapter import Adapter
from jaxlin.sklearn._tags import describe


class Regressor(RegressorMixin, Adapter):
    """A `GLM`, or a model of your own that has `predict`, as a scikit-learn estimator.

    The model's fields are parameters, such as `model__l2` and `model__family__dispersion`. A frame
    reaches the model as it is, with names, text and missing values. `y` has one number per row.

    Args:
        model: Such as `jl.GLM(jl.families.Poisson())`.
        optimizer: As for `jl.fit`.
        tol: As for `jl.fit`.
        max_steps: As for `jl.fit`.

    Attributes:
        fit_: The `jl.Fit`.

    Examples:
        >>> import jaxlin as jl
        >>> regressor = Regressor(jl.GLM()).set_params(model__l2=0.0)
        >>> regressor.fit([[0], [1], [2]], [1, 3, 5]).predict([[3]]).round(6).tolist()
        [7.0]
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model. Rows are matched by position, whatever their index."""
        if isinstance(self.model, jl.Model) and not jl.traits(self.model).predicts_numbers:
            raise TypeError(
                f"{self.model} predicts no numbers. For a classifier, use Classifier. Otherwise, "
                "give its family a mean, or the model a predict."
            )
        y = self._read_response(y, y_numeric=True)
        self.fit_ = self._fit(self._read(X, reset=True), y, sample_weight)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Each row's mean."""
        return self._ask("predict", X)

    @property
    def coef_(self) -> np.ndarray:
        """Of the linear predictor, with shape `(features,)`."""
        return self._linear().coef

    @property
    def intercept_(self) -> float:
        """Of the linear predictor."""
        return float(self._linear().intercept)

    def __sklearn_tags__(self) -> Tags:
        return describe(self.model, super().__sklearn_tags__())
