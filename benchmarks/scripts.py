"""Ordinary scikit-learn scripts, as they are and with one import changed.

python -m benchmarks.scripts [--only NUMBER]

scikit-learn has its default tolerance, and runs on one thread, where it is quickest. Both errors
are the largest difference from its result at a tight tolerance.
"""

import argparse
import warnings
from functools import partial
from typing import Any

import numpy as np
from sklearn import model_selection as ms
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_breast_cancer, load_diabetes
from sklearn.decomposition import PCA
from sklearn.exceptions import EfficiencyWarning
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, StandardScaler
from threadpoolctl import threadpool_limits

import jaxlin.sklearn
from benchmarks import datasets
from benchmarks.timing import in_new_process, print_row, print_table, show, timed

REPEATS = 3


def scripts() -> dict[str, tuple[str, Any, Any, Any, dict[str, Any]]]:
    """Each is a call's name, an estimator, the rows, the response and the other arguments."""
    frame, y = load_breast_cancer(return_X_y=True, as_frame=True)
    X, y, random = frame.to_numpy(), y.to_numpy(), np.random.default_rng(0)
    incomplete = np.where(random.random(X.shape) < 0.01, np.nan, X)
    sites = random.choice(list("ABCDE"), len(y))
    mixed = frame.mask(np.isnan(incomplete)).assign(site=sites)
    patients, progress = load_diabetes(return_X_y=True, scaled=False)

    def scaled(*steps: Any) -> Any:
        return make_pipeline(StandardScaler(), *steps)

    logistic = LogisticRegression()
    usual, filled = scaled(logistic), make_pipeline(SimpleImputer(), StandardScaler())
    by_column = make_column_transformer((filled, list(frame)), (OneHotEncoder(), ["site"]))
    search = ms.GridSearchCV(usual, {"logisticregression__C": [0.1, 1, 10]}, scoring="neg_log_loss")
    weights = {"logisticregression__sample_weight": random.uniform(0.5, 2, len(y))}
    lasso = LogisticRegression(l1_ratio=1, solver="liblinear")

    def predict(estimator: Any, X: Any = X, y: Any = y, **options: Any) -> Any:
        method = "predict_proba" if hasattr(estimator, "predict_proba") else "predict"
        return (
            "cross_val_predict",
            estimator,
            X,
            y,
            {"cv": ms.LeaveOneOut(), "method": method} | options,
        )

    def score(
        cv: Any, rows: slice = slice(None), call: str = "cross_val_score", **options: Any
    ) -> Any:
        return call, usual, X[rows], y[rows], {"cv": cv, "scoring": "neg_brier_score"} | options

    several = ["accuracy", "roc_auc", "neg_log_loss"]
    return {
        "1. scaler, logistic": predict(usual),
        "2. 114 groups": predict(usual, cv=ms.LeaveOneGroupOut(), groups=np.arange(len(y)) // 5),
        "3. three scorers, ten folds": score(10, call="cross_validate", scoring=several),
        "4. ten folds, ten times": score(ms.RepeatedStratifiedKFold(n_splits=10, random_state=0)),
        "5. ten shuffled splits": score(ms.ShuffleSplit(random_state=0)),
        "5. all pairs of 57 rows": score(ms.LeavePOut(2), slice(None, None, 10), scoring=None),
        "6. imputer, 1% missing values": predict(make_pipeline(filled, logistic), incomplete),
        "7. columns of a frame": predict(make_pipeline(by_column, logistic), mixed),
        "8. ten components": predict(scaled(PCA(10), logistic)),
        "9. search, five folds in five": predict(search, cv=5),
        "10. L1, liblinear": predict(scaled(lasso)),
        "11. `Ridge`": predict(scaled(Ridge()), patients, progress),
        "11. `PoissonRegressor`": predict(scaled(PoissonRegressor()), patients, progress),
        "12. 100 permutations, five folds": score(5, call="permutation_test_score"),
        "13. `sample_weight`": predict(usual, params=weights),
        "14. `MinMaxScaler`": predict(make_pipeline(MinMaxScaler(), logistic)),
    }


def tight(estimator: Any) -> Any:
    copy = clone(estimator)
    last = getattr(copy, "estimator", copy)[-1]
    if getattr(last, "solver", None) == "liblinear":
        last.set_params(tol=1e-10, max_iter=1000, random_state=0)
    elif not isinstance(last, Ridge):
        last.set_params(solver="newton-cholesky", tol=1e-12)
    return copy


def numbers(result: Any) -> np.ndarray:
    if isinstance(result, dict):
        result = [scores for name, scores in result.items() if name.startswith("test_")]
    return np.hstack(result) if isinstance(result, list | tuple) else result


def measure(name: str) -> list[str]:
    warnings.simplefilter("ignore")
    warnings.simplefilter("error", EfficiencyWarning)
    call, estimator, X, y, options = scripts()[name]
    ours, theirs = (
        partial(getattr(each, call), X=X, y=y, **options) for each in (jaxlin.sklearn, ms)
    )
    first = timed(partial(ours, estimator))
    later = min(timed(partial(ours, estimator)) for _ in range(REPEATS))
    with threadpool_limits(1):  # with which its small fits are quickest
        peer = min(timed(partial(theirs, estimator)) for _ in range(2))
        exact, loose = numbers(theirs(tight(estimator))), numbers(theirs(estimator))
    size = max(1, np.abs(exact).max())
    errors = (np.abs(each - exact).max() / size for each in (numbers(ours(estimator)), loose))
    return [name, *map(show, (first, later, peer)), *(f"{error:.0e}" for error in errors)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", help="the number of one script")
    only = parser.parse_args().only
    print(in_new_process(datasets.versions))
    print_table("script|jaxlin, first call|later calls|scikit-learn|error|its error", [])
    for name in scripts():
        if only in (None, name.partition(".")[0]):
            print_row(in_new_process(measure, name))


if __name__ == "__main__":
    main()
