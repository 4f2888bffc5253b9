"""Each fold's score, from the held-out predictions."""

import numbers
from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Float
from sklearn.linear_model import PoissonRegressor
from sklearn.metrics import get_scorer, make_scorer, mean_poisson_deviance

from jaxlin.sklearn._hold_out import Predictions
from jaxlin.sklearn._problem import CrossValidation
from jaxlin.sklearn._refusals import NotCovered, is_of_the_input
from jaxlin.sklearn._responses import Responder, responder_for

# Means over the rows, of the prediction and the truth. A scorer's own checks would take far longer.
BY_ROW: dict[str, Callable[[Any, Any], Any]] = {
    "accuracy": np.equal,
    "neg_mean_squared_error": lambda mean, y: -np.square(mean - y),
    "neg_mean_absolute_error": lambda mean, y: -np.abs(mean - y),
}


def check_scoring(scoring: Any) -> None:
    if not isinstance(scoring, str | None) and type(scoring) is not type(get_scorer("accuracy")):
        raise NotCovered("scoring is neither a name nor from make_scorer, and may need the fit")


def name_scorings(scoring: Any) -> dict[str, Any]:
    """The one or several that `cross_validate` takes, under their names in its result."""
    named = {"score": scoring}
    if isinstance(scoring, list | tuple | set | dict):
        named = scoring if isinstance(scoring, dict) else {each: each for each in scoring}
        if not 0 < len(named) == len(scoring) or not all(isinstance(name, str) for name in named):
            raise NotCovered("scoring is not a list of different names")
    for each in named.values():
        check_scoring(each)
    return named


def score_folds(
    found: Predictions, problem: CrossValidation, scoring: Any
) -> Float[np.ndarray, " folds"]:
    """`None` is the last step's own score."""
    numeric = problem.classes is None
    if scoring is None and isinstance(found.lasts[0], PoissonRegressor):
        scoring = make_scorer(_explained_deviance)
    scoring = scoring or ("r2" if numeric else "accuracy")
    if scoring in BY_ROW and numeric == (scoring != "accuracy"):
        predicted = found.values if numeric else found.codes
        return problem.splits.means(BY_ROW[scoring](predicted, problem.held_y))

    scorer, scores, known = get_scorer(scoring), [], dict[bytes, Any]()
    for fold in range(len(problem.splits)):
        # Small folds have few patterns of right and wrong, and a score of those is found once.
        entries = problem.splits.entries(fold)
        pattern = np.append(problem.y[problem.splits.rows[entries]], found.codes[entries]).tobytes()
        if pattern in known:
            scores.append(known[pattern])
            continue
        responder = responder_for(found, problem, fold)
        scores.append(_score_fold(scorer, responder, problem, fold))
        if isinstance(scoring, str) and isinstance(responder, Responder) and responder.only_labels:
            known[pattern] = scores[-1]
    return np.array(scores)


def _score_fold(scorer: Any, responder: Any, problem: CrossValidation, fold: int) -> Any:
    entries, labels = problem.splits.entries(fold), problem.labels(problem.splits.test(fold))
    try:
        score = np.squeeze(scorer(responder, entries, labels))[()]
    except Exception as error:  # `error_score` applies, unless the fault is jaxlin's own
        if isinstance(error, AttributeError | TypeError) and not is_of_the_input(error):
            raise
        raise NotCovered(f"scoring fails: {error}") from error
    if not isinstance(score, numbers.Number):
        raise NotCovered(f"scoring gives {score!r}, which is no number")
    return score


def _explained_deviance(y: Any, means: np.ndarray) -> float:
    """D² = 1 - deviance / that of the mean of `y`. `d2_tweedie_score` would refuse a single row."""
    y = np.asarray(y, float)
    if np.ptp(y) == 0:
        raise ValueError("D² has no value where the test rows have one y")
    return 1 - mean_poisson_deviance(y, means) / mean_poisson_deviance(y, np.full(len(y), y.mean()))
