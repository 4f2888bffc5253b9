"""What a script waits for at its first call: in a new process, after the imports, with no cache.

python -m benchmarks.first_call [--data DIR] [--only NAME]
"""

import os
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from sklearn.naive_bayes import GaussianNB

import jaxlin as jl
from benchmarks import baseline, datasets
from benchmarks.timing import in_new_process, peak_memory, print_row, print_table, show, timed

ROUNDS = 3  # each times both sides, so that a change in the machine's load meets both
STUDY = Path(__file__).parent.parent / "examples" / "study.py"
LOGISTIC, PIPELINE = jl.Logistic(standardize=True), baseline.estimator(standardize=True)
LARGER = {
    "spambase": LOGISTIC,
    "Golub": LOGISTIC,
    "digits": LOGISTIC,
    "magic gamma": LOGISTIC,
    "Singh": jl.GaussianNB(),
    "letter": jl.QDA(),
}


def loo(model: jl.Model, X: Any, y: np.ndarray) -> float:
    return timed(lambda: jl.loo(model, X, y).proba)


def refits(estimator: Any, X: np.ndarray, y: np.ndarray) -> float:
    return timed(
        lambda: cross_val_predict(estimator, X, y, cv=LeaveOneOut(), method="predict_proba")
    )


def one_row_fewer(job: Callable[..., float], X: np.ndarray, y: np.ndarray) -> float:
    job(X, y)
    return job(X[1:], y[1:])


def fit(X: np.ndarray, y: np.ndarray) -> float:
    return timed(lambda: jl.fit(LOGISTIC, X, y))


def five_folds(X: np.ndarray, y: np.ndarray) -> float:
    return timed(lambda: jl.loo(LOGISTIC, X, y, groups=jl.kfold(jax.random.key(0), y, 5)).proba)


def penalties(X: np.ndarray, y: np.ndarray) -> float:
    return sum(loo(jl.Logistic(l2=l2, standardize=True), X, y) for l2 in np.logspace(-1, 2, 300))


def after_penalties(X: np.ndarray, y: np.ndarray) -> float:
    """The warm time that a long loop comes to."""
    penalties(X, y)
    return float(np.median([loo(LOGISTIC, X, y) for _ in range(200)]))


def study(X: np.ndarray, y: np.ndarray) -> float:
    """The whole script, with Python's start and the imports. It has rows of its own."""
    return timed(lambda: subprocess.run([sys.executable, STUDY], check=True, capture_output=True))


@dataclass(frozen=True)
class Job:
    """Each side takes the rows and gives its seconds.

    Attributes:
        peer: scikit-learn's. Without one, the job is compared with itself, always compiling.
        target: The least that the other side's time should be, as a multiple of ours.
    """

    name: str
    ours: Callable[..., float]
    target: float
    peer: Callable[..., float] | None = None


FIRST = Job("`loo` of `Logistic`", partial(loo, LOGISTIC), 5, partial(refits, PIPELINE))
JOBS = {
    "loo": FIRST,
    "next": Job(
        "the next call, with one row fewer",
        partial(one_row_fewer, FIRST.ours),
        8,
        partial(one_row_fewer, FIRST.peer),
    ),
    "GaussianNB": Job(
        "`loo` of `GaussianNB`", partial(loo, jl.GaussianNB()), 4, partial(refits, GaussianNB())
    ),
    "LDA": Job(
        "`loo` of `LDA`", partial(loo, jl.LDA()), 4, partial(refits, LinearDiscriminantAnalysis())
    ),
    "fit": Job("`fit`", fit, 6),
    "kfold": Job("five folds from `kfold`", five_folds, 4),
    "study": Job("examples/study.py, from start to end", study, 3),
    "penalties": Job("300 calls with new penalties", penalties, 0.5),
    "warm": Job("each call after those", after_penalties, 1),
}


def measure(job: Callable[..., float], mode: str, X: Any, y: np.ndarray) -> tuple[float, str]:
    """The seconds and the peak memory. This must run in a new process."""
    os.environ["JAXLIN_COMPILATION"] = mode
    jax.config.update("jax_enable_x64", True)
    return job(X, y), peak_memory()


def in_turns(job: Job, X: Any, y: np.ndarray) -> list[str]:
    sides = (job.ours, "auto"), (job.peer or job.ours, "always")
    rounds = [[in_new_process(measure, *side, X, y) for side in sides] for _ in range(ROUNDS)]
    ours, theirs = np.transpose([[seconds for seconds, _ in each] for each in rounds])
    other = "scikit-learn" if job.peer else "always compiling"
    return [
        job.name,
        show(np.median(ours)),
        f"{show(np.median(theirs))} ({other})",
        f"**{np.median(theirs / ours):.1f}**",
        str(job.target),
        " / ".join(memory for _, memory in rounds[-1]),
    ]


def main() -> None:
    options = datasets.parser(__doc__, [*JOBS, *LARGER]).parse_args()
    print(in_new_process(datasets.versions))
    print_table("job|jaxlin|beside|times sooner|target|peak memory of each", [])
    for name, job in JOBS.items():
        if options.only in (None, name):
            print_row(in_turns(job, *datasets.load("breast cancer", None)))
    for name, model in LARGER.items():
        if options.only in (None, name) and (rows := datasets.load(name, options.data)):
            job = Job(f"{name}, `loo` of `{type(model).__name__}`", partial(loo, model), 1)
            print_row(in_turns(job, *rows))


if __name__ == "__main__":
    main()
