"""Exact leave-one-out for logistic regression, beside scikit-learn's refits.

python -m benchmarks.logistic_loo [--data DIR] [--only NAME]

An error is the largest in any log probability, over the ten worst-predicted rows and ten others. On
raw columns, the baseline includes a `StandardScaler`.
"""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from sklearn.preprocessing import StandardScaler

import jaxlin as jl
from benchmarks import baseline, datasets
from benchmarks.one_step import one_step_log_proba
from benchmarks.timing import (
    in_new_process,
    median_time,
    peak_memory,
    print_table,
    show,
    timed,
    warm_time,
)

ROUNDS = 7  # each times both sides, so that a change in the machine's load meets both
PLAIN_FOLDS = 24


@dataclass(frozen=True)
class Case:
    data: str
    standardize: bool
    target: int

    @property
    def name(self) -> str:
        return f"{self.data}, raw, `standardize=True`" if self.standardize else self.data


CASES = (
    Case("breast cancer", False, 100),
    Case("sonar", False, 40),
    Case("spambase", False, 180),
    Case("Golub", False, 80),
    Case("digits", False, 30),
    Case("breast cancer", True, 100),
    Case("Golub", True, 30),
)


def measure(case: Case, X: np.ndarray, y: np.ndarray) -> tuple[list[str], list[str]]:
    """A row of each table. This runs in a process of its own, so that its first call is one."""
    jax.config.update("jax_enable_x64", True)
    model = jl.Logistic(l2=1.0, standardize=case.standardize)
    first = timed(lambda: jl.loo(model, X, y))
    peak = peak_memory()
    solver = baseline.fastest_solver(case.standardize, X, y)
    peer, sample = baseline.estimator(case.standardize, solver=solver), np.random.default_rng(0)
    ours, theirs = [], []
    for _ in range(ROUNDS):
        ours.append(median_time(lambda: jl.loo(model, X, y)))
        per_fold = baseline.refit(peer, X, y, sample.choice(len(y), 30, replace=False))[1]
        theirs.append(per_fold * len(y) / baseline.CORES)
    ratio = np.median(np.divide(theirs, ours))
    speed = [
        f"{case.name}, {X.shape[0]} x {X.shape[1]}",
        show(np.median(ours)),
        f"{show(np.median(theirs))} ({solver})",
        f"**{ratio:.0f}**",
        str(case.target),
        *distances(model, peer, X, y),
    ]
    costs = [case.name, show(first), peak, show(plain_seconds(model, X, y))]
    approximation = one_step_log_proba(model, X, y) - np.asarray(jl.loo(model, X, y).log_proba)
    return speed, [*costs, f"{np.abs(approximation).max():.2g}"]


def distances(model: jl.Logistic, peer: Any, X: np.ndarray, y: np.ndarray) -> list[str]:
    """Each side's largest distance from tight refits, on the 10 worst rows and 10 others."""
    held = jl.loo(model, X, y)
    assert not held.status.any()
    rows = np.append(np.argsort(held.log_score)[:10], np.linspace(0, len(y) - 1, 10, dtype=int))
    exact = baseline.tight_refits(model.standardize, X, y, rows)
    theirs = baseline.refit(peer, X, y, rows)[0]
    theirs = np.where(np.isfinite(theirs), theirs, exact)  # a probability that rounded to 0
    return [f"{np.abs(side - exact).max():.1g}" for side in (held.log_proba[rows], theirs)]


def plain_seconds(model: jl.Logistic, X: np.ndarray, y: np.ndarray) -> float:
    """`method="refit"`, warm. On long data only a few folds are timed, each of many rows."""
    folds = len(y) if len(y) < 1000 else PLAIN_FOLDS
    groups = jl.kfold(jax.random.key(0), y, folds)
    return warm_time(lambda: jl.loo(model, X, y, groups=groups, method="refit")) * len(y) / folds


def main() -> None:
    sets = datasets.from_command_line(__doc__, [case.data for case in CASES])
    results = []
    for case in CASES:
        if (rows := sets.get(case.data)) is not None:
            X = rows[0] if case.standardize else StandardScaler().fit_transform(rows[0])
            results.append(in_new_process(measure, case, X, rows[1]))
    print_table(
        "data|jaxlin, warm|baseline, extrapolated|ratio|target|jaxlin's error|baseline's error",
        [speed for speed, _ in results],
    )
    print_table(
        "data|first call|peak memory|plain path|error of one Newton step",
        [costs for _, costs in results],
    )


if __name__ == "__main__":
    main()
