"""scikit-learn's three cross-validation calls, by `jl.loo`."""

import time
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn import model_selection

from jaxlin.sklearn._hand_over import Call, ours_or_theirs
from jaxlin.sklearn._hold_out import Resources
from jaxlin.sklearn._refusals import NotCovered
from jaxlin.sklearn._responses import check_method, respond
from jaxlin.sklearn._scoring import check_scoring, name_scorings, score_folds
from jaxlin.sklearn._search import own_scoring, predict_folds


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
    `n_jobs` shares out the folds that are fitted one by one. A `verbose` above 0 shows progress.

    As in scikit-learn, no spellings of labels are merged, the classes of an ordered categorical are
    sorted, a scorer gets `y` in the type that was passed, and liblinear penalises the intercept.
    For float32 data, the result is scikit-learn's for `X.astype(float)`.

    A fold that changes what a step learns, such as a column's range, levels or median, gets steps
    of its own. Where the penalty is on the mean loss, a fold of another total weight gets its own
    penalty. Folds that agree in those are computed together.

    Examples:
        >>> from sklearn.model_selection import LeaveOneOut
        >>> from sklearn.naive_bayes import GaussianNB
        >>> X, y = [[0], [1], [2], [7], [8], [9]], ["a", "a", "a", "b", "b", "b"]
        >>> cross_val_predict(GaussianNB(), X, y, cv=LeaveOneOut()).tolist()
        ['a', 'a', 'a', 'b', 'b', 'b']
    """
    call, resources = (
        Call(estimator, X, y, groups, cv, params),
        Resources(n_jobs, verbose, pre_dispatch),
    )

    def ours() -> tuple[Any, list[str]]:
        check_method(estimator, method)
        problem = call.read()
        if not problem.splits.is_partition:
            raise NotCovered("the test sets do not hold each row once")
        if method != "predict":  # scikit-learn then fits to the codes, which a search scores
            problem = replace(problem, given_y=problem.y)
        found = predict_folds(estimator, problem, resources)
        return respond(found, problem, method), found.remarks

    theirs = partial(model_selection.cross_val_predict, method=method, **asdict(resources))
    return ours_or_theirs(call, ours, theirs)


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
    call, resources = (
        Call(estimator, X, y, groups, cv, params),
        Resources(n_jobs, verbose, pre_dispatch),
    )

    def ours() -> tuple[Any, list[str]]:
        check_scoring(scoring)
        found = predict_folds(estimator, problem := call.read(), resources)
        return score_folds(found, problem, scoring or own_scoring(estimator)), found.remarks

    options = {"scoring": scoring, "error_score": error_score, **asdict(resources)}
    return ours_or_theirs(call, ours, partial(model_selection.cross_val_score, **options))


def cross_validate(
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
    return_train_score: bool = False,
    return_estimator: bool = False,
    return_indices: bool = False,
    error_score: Any = np.nan,
) -> dict[str, Any]:
    """scikit-learn's `cross_validate`: `cross_val_score` for several scorers at once.

    The folds share their work, so `fit_time` and `score_time` give each an equal part of the whole.
    `return_train_score` and `return_estimator` need every fold's fit, and are not covered.

    Examples:
        >>> from sklearn.naive_bayes import GaussianNB
        >>> X, y = [[0], [1], [2], [7], [8], [9]], [0, 0, 0, 1, 1, 1]
        >>> scores = cross_validate(GaussianNB(), X, y, cv=3, scoring=["accuracy", "f1"])
        >>> scores["test_f1"].tolist()
        [1.0, 1.0, 1.0]
    """
    call, resources = (
        Call(estimator, X, y, groups, cv, params),
        Resources(n_jobs, verbose, pre_dispatch),
    )
    of_the_fits = {"return_train_score": return_train_score, "return_estimator": return_estimator}

    def ours() -> tuple[Any, list[str]]:
        for name, asked in of_the_fits.items():
            if asked:
                raise NotCovered(f"{name}=True is not covered")
        scorings, start = name_scorings(scoring), time.perf_counter()
        found = predict_folds(estimator, problem := call.read(), resources)
        fitted, splits = time.perf_counter(), problem.splits
        scores = {
            f"test_{name}": score_folds(found, problem, each or own_scoring(estimator))
            for name, each in scorings.items()
        }
        seconds = {"fit_time": fitted - start, "score_time": time.perf_counter() - fitted}
        result: dict[str, Any] = {
            name: np.full(len(splits), total / len(splits)) for name, total in seconds.items()
        }
        if return_indices:
            folds = range(len(splits))
            trains, tests = tuple(map(splits.train, folds)), tuple(map(splits.test, folds))
            result["indices"] = {"train": trains, "test": tests}
        return result | scores, found.remarks

    options = {"scoring": scoring, "error_score": error_score, "return_indices": return_indices}
    theirs = partial(model_selection.cross_validate, **options, **of_the_fits, **asdict(resources))
    return ours_or_theirs(call, ours, theirs)
