"""Held-out predictions of any estimator that is covered, a `GridSearchCV` among them."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.model_selection import GridSearchCV, ParameterGrid, check_cv

from jaxlin.sklearn._hold_out import Predictions, Resources, hold_out
from jaxlin.sklearn._problem import CrossValidation, read_problem
from jaxlin.sklearn._refusals import NotCovered, refusal, refuse_other_settings
from jaxlin.sklearn._scoring import check_scoring, score_folds
from jaxlin.sklearn._splits import list_splits
from jaxlin.sklearn._translation.steps import named_steps

UNDERSTOOD = (
    "estimator param_grid scoring n_jobs refit cv verbose pre_dispatch error_score "
    "return_train_score"
)


def predict_folds(estimator: Any, problem: CrossValidation, resources: Resources) -> Predictions:
    """A search is nested: each fold predicts with the candidate that its training rows choose."""
    candidates, chosen = [estimator], np.zeros(len(problem.splits), int)
    if type(estimator) is GridSearchCV:
        candidates = _candidates(estimator, problem)
        choose = partial(_choose, estimator, candidates, problem)
        outer = resources if resources.n_jobs else Resources(estimator.n_jobs, resources.verbose)
        chosen = np.array(outer.map(choose, range(len(problem.splits))))
    found = Predictions.blank(problem)
    for index in np.unique(chosen):
        hold_out(candidates[index], problem, chosen == index, found, resources)
    return found


def own_scoring(estimator: Any) -> Any:
    """What the estimator's `score` stands for. `None` is the score of its last step."""
    if type(estimator) is not GridSearchCV:
        return None
    if isinstance(scoring := estimator.scoring, list | tuple | set | dict):
        if estimator.refit not in scoring:
            raise refusal(estimator, "refit")
        scoring = scoring[estimator.refit] if isinstance(scoring, dict) else estimator.refit
    check_scoring(scoring)
    return scoring


def _candidates(search: Any, problem: CrossValidation) -> list[Any]:
    refuse_other_settings(search, UNDERSTOOD)
    if not search.refit or callable(search.refit):
        raise refusal(search, "refit")
    if problem.weights:
        raise NotCovered("params is not covered with a GridSearchCV")
    candidates = [
        clone(search.estimator).set_params(**clone(settings, safe=False))
        for settings in ParameterGrid(search.param_grid)
    ]
    if len({type(named_steps(each)[-1][1]) for each in candidates}) > 1:
        raise NotCovered("a GridSearchCV over several kinds of estimator is not covered")
    return candidates


def _choose(search: Any, candidates: list[Any], problem: CrossValidation, fold: int) -> int:
    """The first candidate with the best mean score within the fold's training rows."""
    train = problem.splits.train(fold)
    X, y = problem.rows(train), problem.labels(train)
    # scikit-learn clones the search for each fold, and with it any random state of the splitter.
    cv = check_cv(clone(search.cv, safe=False), y, classifier=is_classifier(search))
    inner = read_problem(search, X, y, list_splits(cv, X, y, None))
    inner = replace(inner, checks_convergence=problem.checks_convergence and fold == 0)
    scores = [
        score_folds(predict_folds(each, inner, Resources()), inner, own_scoring(search))
        for each in candidates
    ]
    if np.isnan(means := np.average(scores, axis=1)).any():
        raise NotCovered(f"the search within fold {fold} has a score that is NaN")
    return int(means.argmax())
