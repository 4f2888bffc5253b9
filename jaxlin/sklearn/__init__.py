"""jaxlin's models as scikit-learn estimators, and quick cross-validation of scikit-learn's own.

Everything here computes in float64, leaves JAX's flag as it is, and returns NumPy arrays.
"""

try:
    import sklearn  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "jaxlin.sklearn needs the extra `sklearn`: run pip install scikit-learn.", name=error.name
    ) from error

from jaxlin.sklearn._classifier import Classifier
from jaxlin.sklearn._cross_validation import cross_val_predict, cross_val_score, cross_validate
from jaxlin.sklearn._permutations import permutation_test_score
from jaxlin.sklearn._regressor import Regressor

__all__ = [
    "Classifier",
    "Regressor",
    "cross_val_predict",
    "cross_val_score",
    "cross_validate",
    "permutation_test_score",
]

Classifier.__module__ = Regressor.__module__ = __name__  # which pickles record
