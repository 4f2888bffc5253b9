"""Logistic regression for two or more classes."""

from jaxlin.models.logistic._formulas import from_reference, log_likelihood, to_reference
from jaxlin.models.logistic._model import Logistic

__all__ = ["Logistic", "from_reference", "log_likelihood", "to_reference"]
