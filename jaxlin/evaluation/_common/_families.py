"""Which metrics can be compared across models of a numeric `y`."""

from typing import Any

import numpy as np

from jaxlin._engine.model import Model
from jaxlin._run.tracing import surely
from jaxlin.families import _BuiltIn

REMEDY = (
    'Go by "squared_error", or first set that dispersion from the rows, as in '
    'jl.tune(model, X, y, over="family.dispersion").model'
)


def incomparable(models: list[Model]) -> dict[str, str]:
    """Each metric that must not rank these models, and why, as a clause that can follow "since"."""
    families = [family for model in models for family in model._fit_reader(None).families()]
    known = [family for family in families if family is not None]
    # A negative binomial's deviance has its dispersion in it.
    fixed = [f for f in known if isinstance(f, _BuiltIn) and not f._has_free_scale]
    differ = surely(lambda fixed: any(family != fixed[0] for family in fixed), fixed)
    unlike = differ or len(set(map(type, known))) > 1
    found = {"deviance": "each family's deviance has a scale of its own"} if unlike else {}
    if len(set(map(type, families))) == 1:
        return found
    for kind in dict.fromkeys(map(type, families)):
        if all(has_default_dispersion(family) for family in families if type(family) is kind):
            found["log_loss"] = (
                f"the dispersion of {kind.__name__} is left at 1, so that the ranking of the "
                f"families would depend on the units of y. {REMEDY}"
            )
    return found


def has_default_dispersion(family: Any) -> bool:
    """Whether its log density rests on a dispersion that no fit estimates, and nobody has set."""
    free = isinstance(family, _BuiltIn) and family._has_free_scale
    return free and surely(np.equal, family._scale, 1)
