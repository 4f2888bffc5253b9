"""Every class that a pickle of a model or a result can hold, under the name that it is stored by.

Pickles name `blank` in this module, and no other private name, so the classes may move. A name
here, and the names and meanings of its class's fields, are part of the format.
"""

import copyreg
from functools import partial
from typing import Any

from jaxlin import basis, families
from jaxlin._data import categories, data, labels, lineage, sparse, status
from jaxlin._data.extent import Extent
from jaxlin._data.record import OWN_CLASSES
from jaxlin._engine import summary
from jaxlin._engine.covariance import CentredCovariance, Joint
from jaxlin._engine.jackknife import Jackknife
from jaxlin._engine.smooth import SmoothEvidence
from jaxlin._engine.terms import Covariance, Term, Terms
from jaxlin._likelihoods.cumulative import OrdinalParams
from jaxlin._likelihoods.partial import Baseline
from jaxlin._quadratic import Quadratic
from jaxlin.basis._base import _Crossed, _Joined
from jaxlin.evaluation._choice import (
    _candidates,
    _grid,
    _l1_path,
    _sweep,
    _tune,
    _tuned,
    _tuned_params,
)
from jaxlin.evaluation._common import _scores
from jaxlin.evaluation._evidence import (
    _compare,
    _influence,
    _learning_curve,
    _pair_auc,
    _permutation_test,
    _stability,
)
from jaxlin.evaluation._fitting import _effects, _fit, _held_out, _prediction_interval
from jaxlin.evaluation._fitting._survival import FoldFits
from jaxlin.evaluation._optimizers._result import OptimizerComparison, OptimizerTrace
from jaxlin.evaluation._report._reports import Reports
from jaxlin.evaluation._report._result import Figure, Report
from jaxlin.linear import Linear
from jaxlin.models import fisher, gaussian, logistic, naive_bayes, poisson
from jaxlin.models._coupled._cox import Cox
from jaxlin.models._coupled._ordinal import Ordinal
from jaxlin.models._discriminant import _lda, _qda
from jaxlin.models._firth import _model as firth
from jaxlin.models._firth._objective import FirthRows
from jaxlin.models._inference import Evidence
from jaxlin.models._regression._model import GLM
from jaxlin.models._wrappers import _encoded, _indicators, _one_versus, _with_basis
from jaxlin.models._wrappers._principal_components import ComponentParams, PrincipalComponents
from jaxlin.models._wrappers._selection._model import SelectFeatures, SelectionParams
from jaxlin.models.fisher._formulas import Scatters
from jaxlin.models.gaussian._covariance import LowRank, Triangular
from jaxlin.models.gaussian._model import GaussianParams
from jaxlin.models.naive_bayes import (
    _bernoulli,
    _categorical,
    _gaussian,
    _mixed,
    _multinomial,
    _poisson,
)
from jaxlin.models.poisson._model import PoissonParams
from jaxlin.optim._descend import Trace
from jaxlin.optim._minimize import Minimum

CLASSES: dict[str, type] = {
    # Models
    "BernoulliNB": naive_bayes.BernoulliNB,
    "CategoricalNB": naive_bayes.CategoricalNB,
    "Cox": Cox,
    "Ordinal": Ordinal,
    "Encoded": _encoded.Encoded,
    "Firth": firth.Firth,
    "Fisher": fisher.Fisher,
    "GLM": GLM,
    "Gaussian": gaussian.Gaussian,
    "GaussianNB": naive_bayes.GaussianNB,
    "LDA": _lda.LDA,
    "Logistic": logistic.Logistic,
    "MixedNB": naive_bayes.MixedNB,
    "MultinomialNB": naive_bayes.MultinomialNB,
    "OneVsOne": _one_versus.OneVsOne,
    "OneVsRest": _one_versus.OneVsRest,
    "Poisson": poisson.Poisson,
    "PoissonNB": naive_bayes.PoissonNB,
    "PrincipalComponents": PrincipalComponents,
    "QDA": _qda.QDA,
    "SelectFeatures": SelectFeatures,
    "Tuned": _tuned.Tuned,
    "WithBasis": _with_basis.WithBasis,
    # Their settings
    "Candidates": _candidates.Candidates,
    "Cohort": _candidates.Cohort,
    "Columns": basis.Columns,
    "Crossed": _Crossed,
    "Fourier": basis.Fourier,
    "Function": basis.Function,
    "Gamma": poisson.Gamma,
    "Grid": _grid.Grid,
    "Identity": basis.Identity,
    "Joined": _Joined,
    "Level": lineage.Level,
    "Norm": basis.Norm,
    "Normal": gaussian.Normal,
    "Options": _grid.Options,
    "Part": _mixed.Part,
    "Polynomial": basis.Polynomial,
    "Product": basis.Product,
    "RBF": basis.RBF,
    "Spline": basis.Spline,
    "Sum": basis.Sum,
    # Families
    "BinomialFamily": families.Binomial,
    "GammaFamily": families.Gamma,
    "GaussianFamily": families.Gaussian,
    "NegativeBinomialFamily": families.NegativeBinomial,
    "PoissonFamily": families.Poisson,
    # Parameters
    "BernoulliParams": _bernoulli.BernoulliParams,
    "CategoricalParams": _categorical.CategoricalParams,
    "ComponentParams": ComponentParams,
    "EncodedParams": _encoded.EncodedParams,
    "GaussianNBParams": _gaussian.GaussianNBParams,
    "GaussianParams": GaussianParams,
    "LDAParams": _lda.LDAParams,
    "Linear": Linear,
    "LowRank": LowRank,
    "MixedParams": _mixed.MixedParams,
    "MultinomialParams": _multinomial.MultinomialParams,
    "OneVersusParams": _one_versus.OneVersusParams,
    "OrdinalParams": OrdinalParams,
    "PoissonNBParams": _poisson.PoissonNBParams,
    "PoissonParams": PoissonParams,
    "QDAParams": _qda.QDAParams,
    "Quadratic": Quadratic,
    "SelectionParams": SelectionParams,
    "Triangular": Triangular,
    "TunedParams": _tuned_params.TunedParams,
    # Results
    "Comparison": _compare.Comparison,
    "Contrast": _effects.Contrast,
    "Covariance": Covariance,
    "Estimates": _scores.Estimates,
    "Figure": Figure,
    "Fit": _fit.Fit,
    "HeldOut": _held_out.HeldOut,
    "Influence": _influence.Influence,
    "Interval": _effects.Interval,
    "L1Path": _l1_path.L1Path,
    "LearningCurve": _learning_curve.LearningCurve,
    "Metrics": _scores.Metrics,
    "Minimum": Minimum,
    "OptimizerComparison": OptimizerComparison,
    "OptimizerTrace": OptimizerTrace,
    "PairAUC": _pair_auc.PairAUC,
    "PermutationTest": _permutation_test.PermutationTest,
    "PredictionInterval": _prediction_interval.PredictionInterval,
    "Report": Report,
    "Reports": Reports,
    "Scatters": Scatters,
    "Stability": _stability.Stability,
    "Summary": summary.Summary,
    "Sweep": _sweep.Sweep,
    "Term": Term,
    "Terms": Terms,
    "Trace": Trace,
    "Tuning": _tune.Tuning,
    # What they keep of the data
    "Baseline": Baseline,
    "FoldFits": FoldFits,
    "CentredCovariance": CentredCovariance,
    "Data": data.Data,
    "FirthDesign": FirthRows,
    "FirthEvidence": firth._Evidence,
    "Extent": Extent,
    "Joint": Joint,
    "Jackknife": Jackknife,
    "SmoothEvidence": SmoothEvidence,
    "Kinds": categories.Kinds,
    "Labels": labels.Labels,
    "Layout": _indicators.Layout,
    "LogisticEvidence": Evidence,
    "Sparse": sparse.Sparse,
}


def blank(name: str) -> Any:
    """An instance, for a pickle to fill."""
    if name not in CLASSES:
        raise ValueError(f"This pickle holds a {name}, from a later jaxlin. Upgrade jaxlin.")
    return object.__new__(CLASSES[name])


def _reduce(name: str, instance: Any) -> tuple[Any, ...]:
    return blank, (name,), instance.__getstate__()


OWN_CLASSES.update(CLASSES.values())
for _name, _class in CLASSES.items():
    copyreg.pickle(_class, partial(_reduce, _name))  # a user's subclass is stored as usual

for _class in (status.Status, status.FitWarning, status.PrecisionWarning):
    _class.__module__ = "jaxlin"
