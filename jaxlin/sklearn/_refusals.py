"""Why a call goes to scikit-learn as it is."""

import inspect
import traceback
from typing import Any

import numpy as np


class NotCovered(Exception):
    """Says why the whole call goes to scikit-learn."""


def is_of_the_input(error: Exception) -> bool:
    """Whether scikit-learn should answer instead: it has its own errors, and its `error_score`.

    An error of a kind that a fault in the code gives counts only if scikit-learn has raised it.
    """
    if isinstance(error, NotCovered | ValueError | NotImplementedError | MemoryError):
        return True
    packages = [
        frame.f_globals.get("__name__", "").partition(".")[0]
        for frame, _ in traceback.walk_tb(error.__traceback__)
    ]
    innermost = [name for name in packages if name in ("jaxlin", "joblib", "sklearn")][-1]
    return isinstance(error, AttributeError | LookupError | TypeError) and innermost == "sklearn"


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
