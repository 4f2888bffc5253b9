"""Poisson counts, with the conjugate Gamma prior on their rate."""

from jaxlin.models.poisson._formulas import (
    log_evidence,
    log_likelihood,
    log_predictive,
    mle,
    posterior,
)
from jaxlin.models.poisson._gamma import Gamma
from jaxlin.models.poisson._model import Poisson

__all__ = [
    "Gamma",
    "Poisson",
    "log_evidence",
    "log_likelihood",
    "log_predictive",
    "mle",
    "posterior",
]
