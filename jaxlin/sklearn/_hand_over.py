"""Answering a call here if it is covered, and else by scikit-learn, with a warning."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import sklearn
from sklearn.base import is_classifier
from sklearn.exceptions import EfficiencyWarning
from sklearn.model_selection import BaseShuffleSplit, check_cv
from sklearn.utils import indexable

from jaxlin.sklearn._problem import CrossValidation, read_problem
from jaxlin.sklearn._refusals import NotCovered, is_of_the_input
from jaxlin.sklearn._rehearsal import warning_once
from jaxlin.sklearn._splits import list_splits

CALLER = 3  # frames from `ours_or_theirs` up to the user's own


@dataclass
class Call:
    """The arguments that all of scikit-learn's cross-validation calls share."""

    estimator: Any
    X: Any
    y: Any
    groups: Any
    cv: Any
    params: dict[str, Any] | None

    def read_splitter(self) -> Any:
        self.X, self.y, self.groups = indexable(self.X, self.y, self.groups)
        routed = self.params or self.groups is not None
        if routed and sklearn.get_config()["enable_metadata_routing"]:
            raise NotCovered("params or groups is given while metadata routing is on")
        self.cv = check_cv(self.cv, self.y, classifier=is_classifier(self.estimator))
        return self.cv

    def read(self) -> CrossValidation:
        """The folds are kept, so that scikit-learn gets the same ones if the call goes there."""
        splitter = self.read_splitter()
        self.cv = list_splits(splitter, self.X, self.y, self.groups)
        return self.problem_of(splitter, self.cv, self.y)

    def problem_of(self, splitter: Any, listed: Any, y: Any) -> CrossValidation:
        problem = read_problem(self.estimator, self.X, y, listed, self.params)
        if not (problem.splits.complementary or isinstance(splitter, BaseShuffleSplit)):
            raise NotCovered("a fold does not train on just the rows outside its test set")
        return problem


def ours_or_theirs(
    call: Call, ours: Callable[[], tuple[Any, list[str]]], theirs: Callable[..., Any]
) -> Any:
    """`ours` gives the result, and remarks to warn of. `theirs` takes the arguments of `call`."""
    try:
        with warning_once(CALLER):
            result, remarks = ours()
    except Exception as error:
        if not is_of_the_input(error):
            raise
        reason = str(error).partition("\n")[0].rstrip(".")
    else:
        if remarks:
            warnings.warn(" ".join(dict.fromkeys(remarks)), EfficiencyWarning, stacklevel=CALLER)
        return result
    warnings.warn(f"Handed to scikit-learn: {reason}.", EfficiencyWarning, stacklevel=CALLER)
    options = {"groups": call.groups, "cv": call.cv, "params": call.params}
    return theirs(call.estimator, call.X, call.y, **options)
