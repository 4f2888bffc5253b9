"""Classical probabilistic and linear models, with exact leave-one-out of all rows at once."""

from jaxlin import basis, optim
from jaxlin._data.data import Data
from jaxlin._data.record import static
from jaxlin._data.status import FitWarning, PrecisionWarning, Status
from jaxlin._engine.model import Model
from jaxlin._quadratic import Quadratic
from jaxlin.evaluation._fit import Fit, fit
from jaxlin.evaluation._held_out import HeldOut
from jaxlin.evaluation._kfold import kfold
from jaxlin.evaluation._log_posterior import log_posterior
from jaxlin.evaluation._loo import loo
from jaxlin.linear import Linear, is_separable
from jaxlin.models._one_versus import OneVsOne, OneVsRest
from jaxlin.models._with_basis import WithBasis
from jaxlin.models.discriminant import LDA, QDA
from jaxlin.models.fisher import Fisher
from jaxlin.models.gaussian import Gaussian, Normal
from jaxlin.models.logistic import Logistic
from jaxlin.models.naive_bayes import (
    BernoulliNB,
    CategoricalNB,
    GaussianNB,
    MixedNB,
    MultinomialNB,
    PoissonNB,
)
from jaxlin.models.poisson import Gamma, Poisson

__all__ = [
    "LDA",
    "QDA",
    "BernoulliNB",
    "CategoricalNB",
    "Data",
    "Fisher",
    "Fit",
    "FitWarning",
    "Gamma",
    "Gaussian",
    "GaussianNB",
    "HeldOut",
    "Linear",
    "Logistic",
    "MixedNB",
    "Model",
    "MultinomialNB",
    "Normal",
    "OneVsOne",
    "OneVsRest",
    "Poisson",
    "PoissonNB",
    "PrecisionWarning",
    "Quadratic",
    "Status",
    "WithBasis",
    "basis",
    "fit",
    "is_separable",
    "kfold",
    "log_posterior",
    "loo",
    "optim",
    "static",
]
