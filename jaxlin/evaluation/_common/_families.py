"""Which metrics can be compared across models of a numeric `y`."""

from typing import Any

import numpy as np

from jaxlin._engine.model import Model
from jaxlin._run.tracing import surely
from jaxlin.families import _BuiltIn

DEVIANCES = "each family's deviance has a scale of its own"
REMEDY = (
    'Go by "squared_error", or first set that dispersion from the rows, as in '
    'jl.tune(model, X, y, over="family.dispersion").model'
)


def incomparable(models: list[Model]) -> dict[str, str]:
    """Each metric that must not rank these models, and why, as a clause that can follow "since"."""
    each = [model._fit_reader(None).families() for model in models]
    families = [family for own in each for family in own]
    if len(set(map(type, families))) <= 1:
        return {}
    found = {"deviance": DEVIANCES} if len({type(f) for f in families if f is not None}) > 1 else {}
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


def have_one_deviance(models: list[Model]) -> bool:
    """Whether no deviances differ by a setting, as by a negative binomial's dispersion."""
    families = [f for model in models for f in model._fit_reader(None).families() if f is not None]
    own = [f for f in families if isinstance(f, _BuiltIn) and not f._has_free_scale]
    return all(family == own[0] for family in own)
