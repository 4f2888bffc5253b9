"""Why a call goes to scikit-learn as it is."""

import inspect
from typing import Any

import numpy as np


class NotCovered(Exception):
    """Says why the whole call goes to scikit-learn."""


def refusal(estimator: Any, name: str) -> NotCovered:
    setting = f"{name}={getattr(estimator, name)!r}"
    return NotCovered(f"{type(estimator).__name__} with {setting} is not covered")


def refuse_other_settings(estimator: Any, understood: str) -> None:
    """All but these must have their defaults, such as those that a later scikit-learn may add."""
    for name, default in defaults(estimator).items():
        if name not in understood.split() and not np.array_equal(getattr(estimator, name), default):
            raise refusal(estimator, name)


def defaults(estimator: Any) -> dict[str, Any]:
    settings = inspect.signature(type(estimator)).parameters
    return {name: setting.default for name, setting in settings.items()}
