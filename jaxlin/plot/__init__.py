"""Pictures of fits and results, on matplotlib.

Each function draws on `ax`, or on a new figure, and returns those axes.
"""

try:
    import matplotlib  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "jaxlin.plot needs the extra `plot`: run pip install matplotlib.", name=error.name
    ) from error

from jaxlin.plot._beliefs import prior_posterior
from jaxlin.plot._calibration import calibration
from jaxlin.plot._curves import learning_curves, optimizer_traces
from jaxlin.plot._decision_curve import decision_curve
from jaxlin.plot._effect import effect
from jaxlin.plot._forest import forest
from jaxlin.plot._histograms import fisher_projection, permutation_null
from jaxlin.plot._influence import influence
from jaxlin.plot._path import coefficient_path
from jaxlin.plot._predicted import predicted_observed
from jaxlin.plot._regions import decision_regions
from jaxlin.plot._roc import roc
from jaxlin.plot._survival import survival
from jaxlin.plot._sweep import sweep

__all__ = [
    "calibration",
    "coefficient_path",
    "decision_curve",
    "decision_regions",
    "effect",
    "fisher_projection",
    "forest",
    "influence",
    "learning_curves",
    "optimizer_traces",
    "permutation_null",
    "predicted_observed",
    "prior_posterior",
    "roc",
    "survival",
    "sweep",
]
