"""Linear and quadratic discriminant analysis: a full Gaussian for each class."""

from jaxlin.models._discriminant._lda import LDA
from jaxlin.models._discriminant._qda import QDA

__all__ = ["LDA", "QDA"]
