"""scikit-learn's two cross-validation calls, by `jl.loo`."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import sklearn
from sklearn import model_selection
from sklearn.base import is_classifier, is_regressor
from sklearn.exceptions import EfficiencyWarning
from sklearn.utils import indexable

from jaxlin.sklearn._hold_out import hold_out
from jaxlin.sklearn._pipeline import make_plan
from jaxlin.sklearn._problem import NotCovered, list_splits, read_problem
from jaxlin.sklearn._regression import Means, hold_out_means
from jaxlin.sklearn._rehearsal import warning_once
from jaxlin.sklearn._responses import Classified, check_method, check_scoring


def cross_val_predict(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    groups: Any = None,
    cv: Any = None,
    n_jobs: int | None = None,
    verbose: int = 0,
    params: dict[str, Any] | None = None,
    pre_dispatch: int | str | None = "2*n_jobs",
    method: str = "predict",
) -> Any:
    """scikit-learn's `cross_val_predict`, with all folds solved at once and tightly.

    A call that is not covered goes to scikit-learn, with one `EfficiencyWarning` that says why.
    Only then do `n_jobs` and `pre_dispatch` matter. A `verbose` above 0 shows a progress bar.

    Examples:
        >>> from sklearn.model_selection import LeaveOneOut
        >>> from sklearn.naive_bayes import GaussianNB
        >>> X, y = [[0], [1], [2], [7], [8], [9]], ["a", "a", "a", "b", "b", "b"]
        >>> cross_val_predict(GaussianNB(), X, y, cv=LeaveOneOut()).tolist()
        ['a', 'a', 'a', 'b', 'b', 'b']
    """
    options = {"n_jobs": n_jobs, "verbose": verbose, "params": params, "pre_dispatch": pre_dispatch}
    return _cross_validate(
        partial(model_selection.cross_val_predict, method=method),
        partial(check_method, estimator, method),
        lambda found: found.respond(method),
        *(estimator, X, y, groups, cv, options),
    )


def cross_val_score(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    groups: Any = None,
    scoring: Any = None,
    cv: Any = None,
    n_jobs: int | None = None,
    verbose: int = 0,
    params: dict[str, Any] | None = None,
    pre_dispatch: int | str | None = "2*n_jobs",
    error_score: Any = np.nan,
) -> np.ndarray:
    """scikit-learn's `cross_val_score`, in the same way as `cross_val_predict`.

    `scoring` is covered if it is a name, or comes from `make_scorer`.

    Examples:
        >>> from sklearn.naive_bayes import GaussianNB
        >>> X, y = [[0], [1], [2], [7], [8], [9]], ["a", "a", "a", "b", "b", "b"]
        >>> cross_val_score(GaussianNB(), X, y, cv=3).tolist()
        [1.0, 1.0, 1.0]
    """
    options = {"n_jobs": n_jobs, "verbose": verbose, "params": params, "pre_dispatch": pre_dispatch}
    return _cross_validate(
        partial(model_selection.cross_val_score, scoring=scoring, error_score=error_score),
        partial(check_scoring, scoring),
        lambda found: found.score_folds(scoring),
        *(estimator, X, y, groups, cv, options),
    )


def _cross_validate(
    theirs: Callable[..., Any],
    check: Callable[[], None],
    finish: Callable[[Classified | Means], Any],
    estimator: Any,
    X: Any,
    y: Any,
    groups: Any,
    cv: Any,
    options: dict[str, Any],
) -> Any:
    """`finish` of the held-out predictions; or else `theirs`, on the same folds."""
    (X, y), progress = indexable(X, y), bool(options["verbose"])
    try:
        if options["params"]:
            raise NotCovered(f"params, here {list(options['params'])}, are not covered")
        if groups is not None and sklearn.get_config()["enable_metadata_routing"]:
            raise NotCovered("groups is given while metadata routing is on")
        check()
        cv = model_selection.check_cv(cv, y, classifier=is_classifier(estimator))
        # A splitter may be a generator, or give other folds when it is asked again.
        cv = (splits := list_splits(cv, X, y, groups)) or cv
        with warning_once():
            if splits is None:
                next(cv.split(X, y, groups))  # it warns that it ignores groups
            problem = read_problem(estimator, X, y, splits)
            if is_regressor(estimator):
                result, remark = finish(hold_out_means(estimator, problem, progress)), ""
            else:
                found = hold_out(plan := make_plan(estimator, problem), problem, progress)
                result, remark = finish(Classified(plan.classifier, found, problem)), found.remark
    except (
        NotCovered,
        ValueError,
        TypeError,
        AttributeError,
        NotImplementedError,
        MemoryError,
    ) as error:
        # scikit-learn has its own errors for bad input, and its own `error_score`.
        reason = str(error).partition("\n")[0].rstrip(".")
    else:
        if remark:
            warnings.warn(remark, EfficiencyWarning, stacklevel=3)
        return result
    warnings.warn(f"Handed to scikit-learn: {reason}.", EfficiencyWarning, stacklevel=3)
    return theirs(estimator, X, y, groups=groups, cv=cv, **options)
