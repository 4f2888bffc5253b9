"""A jaxlin classifier behind scikit-learn's interface."""

from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets

import jaxlin as jl
from jaxlin.sklearn._adapter import Adapter
from jaxlin.sklearn._tags import describe


def _has_probabilities(classifier: "Classifier") -> bool:
    return (
        not isinstance(classifier.model, jl.Model)
        or jl.traits(classifier.model).gives_probabilities
    )


class Classifier(ClassifierMixin, Adapter):
    """Any jaxlin classifier as a scikit-learn estimator.

    The model's fields are parameters, such as `model__l2`, or `model__model__l2` within a wrapper.
    A frame reaches the model as it is, with its names, text and missing values.

    Args:
        model: Such as `jl.Logistic()`.
        optimizer: As for `jl.fit`.
        tol: As for `jl.fit`.
        max_steps: As for `jl.fit`.

    Attributes:
        fit_: The `jl.Fit`.
        classes_: The sorted labels.

    Examples:
        >>> import jaxlin as jl
        >>> classifier = Classifier(jl.Logistic()).set_params(model__l2=0.1)
        >>> classifier.fit([[0], [1], [2], [3]], ["no", "no", "yes", "yes"]).predict([[3]]).tolist()
        ['yes']
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model. Rows are matched by position, whatever their index."""
        if isinstance(self.model, jl.Model) and not jl.traits(self.model).is_classifier:
            raise TypeError(
                f"{self.model} is no classifier: it defines no log_proba. Use Regressor."
            )
        categorical = None
        if hasattr(getattr(y, "dtype", None), "categories"):
            categorical = getattr(y, "array", y)  # with its type, but without its index
        y = self._read_response(y)
        X = self._read(X, reset=True)
        check_classification_targets(y)
        classes = np.unique(y)
        if len(classes) > 2 and not get_tags(self).classifier_tags.multi_class:
            raise ValueError(
                f"Only binary classification is supported by {self.model}, and y has "
                f"{len(classes)} classes. Wrap it in jl.OneVsRest."
            )
        n_classes = len(y) if len(classes) == len(y) else None  # which jl.fit would refuse
        self.fit_ = self._fit(
            X, y if categorical is None else categorical, sample_weight, n_classes
        )
        self.classes_ = classes
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The most probable label of each row."""
        labels = self._ask("predict", X)
        return self.classes_[np.searchsorted(np.asarray(self.fit_.classes), labels)]

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Each class's log probability. A one-versus model has none."""
        return self._ask("log_proba", X)

    @available_if(_has_probabilities)
    def predict_proba(self, X: Any) -> np.ndarray:
        """Each class's probability. A one-versus model has none."""
        return np.exp(self.predict_log_proba(X))

    @property
    def coef_(self) -> np.ndarray:
        """Of a linear boundary: shape `(1, features)` for two classes, else a row for each."""
        return np.atleast_2d(self._linear().coef)

    @property
    def intercept_(self) -> np.ndarray:
        """Of a linear boundary: one for each row of `coef_`."""
        return np.atleast_1d(self._linear().intercept)

    def __sklearn_tags__(self) -> Tags:
        return describe(self.model, super().__sklearn_tags__())
