"""Classical probabilistic and linear models, with exact leave-one-out of all rows at once."""

from jaxlin import optim
from jaxlin._data.data import Data
from jaxlin._data.record import static
from jaxlin._data.status import FitWarning, PrecisionWarning, Status
from jaxlin._engine.model import Model
from jaxlin.evaluation._fit import Fit, fit
from jaxlin.evaluation._held_out import HeldOut
from jaxlin.evaluation._kfold import kfold
from jaxlin.evaluation._log_posterior import log_posterior
from jaxlin.evaluation._loo import loo
from jaxlin.linear import Linear
from jaxlin.models.logistic import Logistic

__all__ = [
    "Data",
    "Fit",
    "FitWarning",
    "HeldOut",
    "Linear",
    "Logistic",
    "Model",
    "PrecisionWarning",
    "Status",
    "fit",
    "kfold",
    "log_posterior",
    "loo",
    "optim",
    "static",
]
