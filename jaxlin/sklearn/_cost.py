"""Whether `jl.loo` or scikit-learn's refits give some folds sooner.

Costs are estimated, and not timed, so that a script takes the same route each time it runs. Their
unit is one small fit by scikit-learn, which is mostly the checking of its arguments.
"""

from collections import Counter
from typing import Any

import jax
import numpy as np

import jaxlin as jl
from jaxlin.sklearn._classifier import Classifier
from jaxlin.sklearn._translation.plan import Plan, innermost

CELLS = 50_000  # of X, which add one unit to the cost of a fit
ROUND = 5  # fits that one call of `jl.loo` costs, once it is prepared
FOLD = 1 / 100  # fits that each of its folds adds
# Tracing and compiling, for a smooth shortcut, and for a lasso or a model without a shortcut.
FIRST_CALL, DEAR_FIRST_CALL = 60, 500
SHORTCUTS = (
    *(jl.Logistic, jl.GLM, jl.LDA, jl.QDA),
    *(jl.GaussianNB, jl.MultinomialNB, jl.BernoulliNB, jl.CategoricalNB),
)

# What `jl.loo` would have saved in earlier calls. A loop of small jobs pays for a first call too.
_forgone = Counter[Any]()


def may_pay(plan: Plan, n_folds: int) -> bool:
    """Before the folds are packed into rounds."""
    return n_folds * plan.translation.tight_cost > ROUND or _has_no_rival(plan)


def pays(plan: Plan, n_folds: int, n_rounds: int, n_checks: int, n_workers: int) -> bool:
    """Whether the time saved, with that forgone on the same job so far, covers a first call."""
    if _has_no_rival(plan):
        return True
    model, X, splits = plan.arguments.model, plan.arguments.X, plan.features.splits
    round_cost = ROUND + FOLD * splits.n_rows / splits.sizes.max()
    refits = (n_folds / n_workers - n_checks) * plan.translation.tight_cost
    saving = (refits - n_rounds * round_cost) * (1 + X.size / CELLS)
    if saving <= 0:
        return False
    job = jax.tree.structure(model), X.shape, int(splits.sizes.max())
    _forgone[job] += saving
    cheap = isinstance(model, SHORTCUTS) and not np.any(getattr(innermost(model), "l1", 0))
    return _forgone[job] > (FIRST_CALL if cheap else DEAR_FIRST_CALL)


def _has_no_rival(plan: Plan) -> bool:
    """Whether a refit would run jaxlin's solver too."""
    translation = plan.translation
    return isinstance(plan.last, Classifier) or (translation.iterative and not translation.tight)
