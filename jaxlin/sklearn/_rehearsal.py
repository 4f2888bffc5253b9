"""scikit-learn's own errors and warnings, from the least work that brings them out."""

import functools
import pickle
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from sklearn import model_selection
from sklearn.dummy import DummyClassifier
from sklearn.exceptions import ConvergenceWarning

import jaxlin as jl
from jaxlin.sklearn._capture import captured_warnings
from jaxlin.sklearn._problem import CrossValidation


@contextmanager
def warning_once(stacklevel: int) -> Iterator[None]:
    """Gives each warning once, at the end, and none after an error: scikit-learn then runs anew."""
    with captured_warnings() as caught:
        yield
    for each in {(type(each), str(each)): each for each in caught}.values():
        if not isinstance(each, jl.FitWarning):
            warnings.warn(each, stacklevel=stacklevel + 2)


def rehearse(estimator: Any, classes: np.ndarray, n_features: int) -> None:
    """Fit a copy to a few made-up rows, so that it refuses or warns of its settings."""
    recipe = pickle.dumps((type(estimator), estimator.get_params(deep=False), classes))
    for message in _warnings_of_fit(recipe, n_features):
        warnings.warn(message, stacklevel=2)


@functools.lru_cache  # even this fit takes a good part of a warm call's time
def _warnings_of_fit(recipe: bytes, n_features: int) -> list[Any]:
    kind, params, classes = pickle.loads(recipe)
    # Every class has the same rows, so an iterative solver starts at the optimum.
    rows = np.tile(np.arange(1.0, 4)[:, None], (len(classes), n_features))
    if params.get("random_state", 0) is None:
        params["random_state"] = 0  # or it would draw from NumPy's global generator
    with captured_warnings() as caught:
        kind(**params).fit(rows, classes.repeat(3))
    of_the_rows = ConvergenceWarning, RuntimeWarning
    return [each for each in caught if not isinstance(each, of_the_rows)]


def warn_of_lacking_classes(problem: CrossValidation, method: str) -> None:
    """As scikit-learn does where it must add a column for a class that a fold has not seen."""
    codes = np.arange(len(problem.classes))
    for seen in np.unique(problem.seen[~problem.seen.all(axis=1)], axis=0):
        y = np.append(codes, codes[seen])
        every, some = np.split(np.arange(len(y)), [len(codes)])
        folds = [(some, every), (every, some)]
        with np.errstate(divide="ignore"):
            model_selection.cross_val_predict(DummyClassifier(), y, y, cv=folds, method=method)
