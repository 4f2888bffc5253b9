"""The multivariate Gaussian."""

from jaxlin.models.gaussian._formulas import Normal, mean_posterior, mle
from jaxlin.models.gaussian._model import Gaussian

__all__ = ["Gaussian", "Normal", "mean_posterior", "mle"]
