"""Classical probabilistic and linear models, with exact leave-one-out of all rows at once."""

from jaxlin import _stored, basis, families, optim  # noqa: F401  (`_stored` tells pickle of the classes)
from jaxlin._data.data import Data
from jaxlin._data.record import static
from jaxlin._data.status import FitWarning, PrecisionWarning, Status
from jaxlin._engine.model import Model
from jaxlin._engine.summary import Summary
from jaxlin._quadratic import Quadratic
from jaxlin._run.mode import compilation
from jaxlin.evaluation._choice._l1_grid import l1_grid
from jaxlin.evaluation._choice._l1_path import L1Path, l1_path
from jaxlin.evaluation._choice._sweep import Sweep, sweep
from jaxlin.evaluation._choice._tune import Tuning, tune
from jaxlin.evaluation._choice._tuned import Tuned
from jaxlin.evaluation._evidence._compare import Comparison, compare
from jaxlin.evaluation._evidence._influence import Influence, influence
from jaxlin.evaluation._evidence._learning_curve import LearningCurve, learning_curve
from jaxlin.evaluation._evidence._pair_auc import PairAUC, pair_auc
from jaxlin.evaluation._evidence._permutation_test import PermutationTest, permutation_test
from jaxlin.evaluation._evidence._permutations import permutations
from jaxlin.evaluation._evidence._stability import Stability, stability
from jaxlin.evaluation._fitting._effects import Contrast, Interval
from jaxlin.evaluation._fitting._fit import Fit, fit
from jaxlin.evaluation._fitting._held_out import HeldOut
from jaxlin.evaluation._fitting._kfold import kfold
from jaxlin.evaluation._fitting._log_posterior import log_posterior
from jaxlin.evaluation._fitting._loo import loo
from jaxlin.evaluation._fitting._prediction_interval import PredictionInterval, prediction_interval
from jaxlin.evaluation._model_traits import ModelTraits, traits
from jaxlin.evaluation._optimizers._compare_optimizers import compare_optimizers
from jaxlin.evaluation._optimizers._result import OptimizerComparison, OptimizerTrace
from jaxlin.evaluation._report._report import report
from jaxlin.evaluation._report._reports import Reports
from jaxlin.evaluation._report._result import Report
from jaxlin.families import Family
from jaxlin.linear import Linear, is_separable
from jaxlin.models._coupled._cox import Cox
from jaxlin.models._coupled._ordinal import Ordinal
from jaxlin.models._discriminant import LDA, QDA
from jaxlin.models._firth._model import Firth
from jaxlin.models._regression._model import GLM
from jaxlin.models._wrappers._encoded import Encoded
from jaxlin.models._wrappers._one_versus import OneVsOne, OneVsRest
from jaxlin.models._wrappers._principal_components import PrincipalComponents
from jaxlin.models._wrappers._selection._model import SelectFeatures
from jaxlin.models._wrappers._with_basis import WithBasis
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
    "GLM",
    "LDA",
    "QDA",
    "BernoulliNB",
    "CategoricalNB",
    "Comparison",
    "Contrast",
    "Cox",
    "Data",
    "Encoded",
    "Family",
    "Firth",
    "Fisher",
    "Fit",
    "FitWarning",
    "Gamma",
    "Gaussian",
    "GaussianNB",
    "HeldOut",
    "Influence",
    "Interval",
    "L1Path",
    "LearningCurve",
    "Linear",
    "Logistic",
    "MixedNB",
    "Model",
    "ModelTraits",
    "MultinomialNB",
    "Normal",
    "OneVsOne",
    "OneVsRest",
    "OptimizerComparison",
    "OptimizerTrace",
    "Ordinal",
    "PairAUC",
    "PermutationTest",
    "Poisson",
    "PoissonNB",
    "PrecisionWarning",
    "PredictionInterval",
    "PrincipalComponents",
    "Quadratic",
    "Report",
    "Reports",
    "SelectFeatures",
    "Stability",
    "Status",
    "Summary",
    "Sweep",
    "Tuned",
    "Tuning",
    "WithBasis",
    "basis",
    "compare",
    "compare_optimizers",
    "compilation",
    "families",
    "fit",
    "influence",
    "is_separable",
    "kfold",
    "l1_grid",
    "l1_path",
    "learning_curve",
    "log_posterior",
    "loo",
    "optim",
    "pair_auc",
    "permutation_test",
    "permutations",
    "prediction_interval",
    "report",
    "stability",
    "static",
    "sweep",
    "traits",
    "tune",
]
