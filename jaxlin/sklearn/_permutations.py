"""scikit-learn's permutation test, by `jl.loo`."""

import copy
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn import model_selection
from sklearn.utils import _safe_indexing, check_random_state, check_scalar

from jaxlin.sklearn._hand_over import Call, ours_or_theirs
from jaxlin.sklearn._hold_out import Resources
from jaxlin.sklearn._scoring import check_scoring, score_folds
from jaxlin.sklearn._search import own_scoring, predict_folds
from jaxlin.sklearn._splits import list_splits

MOST_PERMUTATIONS = 10**8  # their scores alone take gigabytes


def permutation_test_score(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    groups: Any = None,
    cv: Any = None,
    n_permutations: int = 100,
    n_jobs: int | None = None,
    random_state: Any = 0,
    verbose: int = 0,
    scoring: Any = None,
    params: dict[str, Any] | None = None,
) -> tuple[Any, np.ndarray, Any]:
    """scikit-learn's `permutation_test_score`, in the same way as `cross_val_score`.

    A `random_state` gives the same permutations as it does there.

    Examples:
        >>> from sklearn.naive_bayes import GaussianNB
        >>> X, y = [[row] for row in range(12)], [0] * 6 + [1] * 6
        >>> score, others, p = permutation_test_score(GaussianNB(), X, y, cv=3, n_permutations=9)
        >>> len(others), float(p)
        (9, 0.1)
    """
    if isinstance(n_permutations, int | np.integer) and n_permutations > MOST_PERMUTATIONS:
        raise ValueError(f"n_permutations must be at most {MOST_PERMUTATIONS:,}. Ask for fewer.")
    call = Call(estimator, X, y, groups, cv, params)
    options = {"random_state": random_state, "scoring": scoring, "n_permutations": n_permutations}

    def ours() -> tuple[Any, list[str]]:
        check_scoring(scoring)
        check_scalar(n_permutations, "n_permutations", int | np.integer, min_val=1)
        splitter, random = call.read_splitter(), check_random_state(random_state)
        # If the call goes to scikit-learn after all, that draws from the start.
        call.cv, options["random_state"] = copy.deepcopy((splitter, random))
        mean_score = partial(_mean_score, call, splitter, scoring)
        score, remarks = mean_score(call.y)
        permuted = _permuted(call.y, call.groups, random, n_permutations)
        results = Resources(n_jobs, verbose).map(mean_score, permuted)
        others = np.array([other for other, _ in results])
        return (score, others, (np.sum(others >= score) + 1.0) / (n_permutations + 1)), remarks

    def theirs(*arguments: Any, **shared: Any) -> Any:
        call_theirs = partial(
            model_selection.permutation_test_score, n_jobs=n_jobs, verbose=verbose
        )
        return call_theirs(*arguments, **shared, **options)

    return ours_or_theirs(call, ours, theirs)


def _mean_score(call: Call, splitter: Any, scoring: Any, y: Any) -> tuple[Any, list[str]]:
    """The folds are drawn again for each `y`, since they may be stratified by it."""
    problem = call.problem_of(splitter, list_splits(splitter, call.X, y, call.groups), y)
    problem = replace(problem, checks_convergence=y is call.y)
    found = predict_folds(call.estimator, problem, Resources())
    scores = score_folds(found, problem, scoring or own_scoring(call.estimator))
    return np.mean(scores), found.remarks


def _permuted(y: Any, groups: Any, random: Any, count: int) -> Iterator[Any]:
    """Shuffled within each group, from the first in sorted order to the last."""
    codes = np.zeros(len(y)) if groups is None else np.unique(groups, return_inverse=True)[1]
    members = [np.flatnonzero(codes == code) for code in np.unique(codes)]
    for _ in range(count):
        order = np.empty(len(y), int)
        for rows in members:
            order[rows] = random.permutation(rows)
        yield _safe_indexing(y, order)
