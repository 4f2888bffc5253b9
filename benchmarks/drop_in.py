"""`jaxlin.sklearn` beside scikit-learn's own calls, and the jobs in which scikit-learn wins.

python -m benchmarks.drop_in [--data DIR] [--only NAME]
"""

import warnings
from functools import partial
from typing import Any

import jax
import numpy as np
from sklearn import model_selection
from sklearn.datasets import load_breast_cancer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.exceptions import EfficiencyWarning
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import jaxlin as jl
from benchmarks import baseline, datasets, tall_loo
from benchmarks.timing import in_new_process, median_time, print_table, show, timed
from jaxlin.sklearn import cross_val_predict, cross_val_score

ROUNDS, TARGET, NEWS = 7, 50, "20 Newsgroups"
LOO, LOGISTIC = model_selection.LeaveOneOut(), baseline.estimator(standardize=True)
JOBS = {
    "scaler, logistic": (LOGISTIC, LOO),
    "the same in five folds": (LOGISTIC, 5),
    "`GaussianNB`": (GaussianNB(), LOO),
    "LDA": (LinearDiscriminantAnalysis(), LOO),
    "ten best columns, `GaussianNB`": (make_pipeline(SelectKBest(k=10), GaussianNB()), LOO),
    "scaler, QDA with `reg_param`": (
        make_pipeline(StandardScaler(), QuadraticDiscriminantAnalysis(reg_param=0.1)),
        LOO,
    ),
}


def against_baseline(name: str, X: np.ndarray, y: np.ndarray) -> list[str]:
    predict = partial(cross_val_predict, LOGISTIC, X, y, cv=LOO, method="predict_log_proba")
    score = partial(cross_val_score, LOGISTIC, X, y, cv=LOO)
    call = predict if name == "cross_val_predict" else score
    first, solver = timed(call), baseline.fastest_solver(True, X, y)
    peer, sample = baseline.estimator(True, solver=solver), np.random.default_rng(0)
    ours, theirs = [], []
    for _ in range(ROUNDS):
        ours.append(median_time(call))
        per_fold = baseline.refit(peer, X, y, sample.choice(len(y), 30, replace=False))[1]
        theirs.append(per_fold * len(y) / baseline.CORES)

    exact = baseline.tight_refits(True, X, y, np.arange(len(y)))
    error = np.abs(call() - (exact if call is predict else exact.argmax(axis=1) == y)).max()
    ratio, speeds = np.median(np.divide(theirs, ours)), [show(np.median(t)) for t in (ours, theirs)]
    cells = speeds[0], f"{speeds[1]} ({solver})", f"**{ratio:.0f}**", str(TARGET)
    return [f"`{name}`", *cells, f"{error:.1g}", show(first)]


def in_turns(ours: Any, theirs: Any) -> list[str]:
    """Our first call, and then the medians of both sides."""
    first = timed(ours)
    rounds = [(median_time(ours), median_time(theirs)) for _ in range(3)]
    return [show(seconds) for seconds in (first, *np.median(rounds, axis=0))]


def whole_job(name: str, X: np.ndarray, y: np.ndarray) -> list[str]:
    warnings.simplefilter("error", EfficiencyWarning)
    estimator, cv = JOBS[name]
    calls = cross_val_predict, model_selection.cross_val_predict
    return [name, *in_turns(*(partial(call, estimator, X, y, cv=cv) for call in calls))]


def one_fit(name: str, X: Any, y: np.ndarray) -> list[str]:
    jax.config.update("jax_enable_x64", True)
    ours, theirs = partial(jl.fit, jl.Logistic(), X, y), partial(LogisticRegression().fit, X, y)
    return [f"{name}, {X.shape[0]:,} x {X.shape[1]:,}", *in_turns(ours, theirs)]


def main() -> None:
    options = datasets.parser(__doc__, ["breast cancer", NEWS]).parse_args()
    print(in_new_process(datasets.versions))
    columns, fits = "jaxlin, first call|jaxlin, warm|scikit-learn", []
    if options.only != NEWS:
        rows = load_breast_cancer(return_X_y=True)
        names = "cross_val_predict", "cross_val_score"
        print_table(
            "call|jaxlin, warm|baseline, extrapolated|ratio|target|error|first call",
            [in_new_process(against_baseline, name, *rows) for name in names],
        )
        print_table(f"job|{columns}", [in_new_process(whole_job, name, *rows) for name in JOBS])
        fits.append(("breast cancer", StandardScaler().fit_transform(rows[0]), rows[1]))
    if options.only in (None, NEWS) and datasets.exists(NEWS, options.data):
        fits.append((NEWS, *tall_loo.load(NEWS, options.data)))
    print_table(f"one logistic fit|{columns}", [in_new_process(one_fit, *each) for each in fits])


if __name__ == "__main__":
    main()
