"""Leave-one-out for the closed forms, beside a single scikit-learn fit.

python -m benchmarks.closed_form_loo [--data DIR] [--only NAME]

scikit-learn uses its quickest solver, on one thread or on all cores, whichever is quicker. Ten
times the rows can take over ten times as long, probably as the arrays outgrow the cache.
"""

import itertools
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from sklearn import discriminant_analysis, naive_bayes
from threadpoolctl import threadpool_limits

import jaxlin as jl
from benchmarks import baseline, datasets, refits
from benchmarks.timing import in_new_process, median_time, peak_memory, print_table, show, timed

ROUNDS = 7  # each times both sides, so that a change in the machine's load meets both
PEER_LDA = discriminant_analysis.LinearDiscriminantAnalysis
PEER_QDA = discriminant_analysis.QuadraticDiscriminantAnalysis


@dataclass(frozen=True)
class Case:
    """The quickest of `peers` counts. `predicts` says whether it also calls `predict_proba`."""

    data: str
    name: str
    model: jl.Model
    peers: tuple[Any, ...]
    target: int = 3
    predicts: bool = True

    def run(self, peer: Any, X: Any, y: np.ndarray) -> None:
        peer.fit(X, y)
        if self.predicts:
            peer.predict_proba(X)


NAIVE = "GaussianNB", jl.GaussianNB(), (naive_bayes.GaussianNB(),)
LINEAR = "LDA", jl.LDA(), tuple(PEER_LDA(solver=name) for name in ("svd", "lsqr", "eigen"))
# At its default `tol`, scikit-learn refuses the breast cancer data as rank deficient.
QUADRATIC = "QDA", jl.QDA(), tuple(PEER_QDA(solver=name, tol=1e-12) for name in ("svd", "eigen"))
CASES = (
    *(
        Case(data, *each)
        for data in ("breast cancer", "letter")
        for each in (NAIVE, LINEAR, QUADRATIC)
    ),
    Case("Singh", *NAIVE),
    Case("Singh", "LDA, `shrinkage=0.1`", jl.LDA(shrinkage=0.1), (PEER_LDA(),), 1, predicts=False),
    Case("20 Newsgroups", "MultinomialNB", jl.MultinomialNB(), (naive_bayes.MultinomialNB(),)),
)


def measure(case: Case, X: Any, y: np.ndarray) -> tuple[list[str], list[str]]:
    """A row of each table. This runs in a process of its own, so that its first call is one."""
    jax.config.update("jax_enable_x64", True)
    first, peak = timed(lambda: jl.loo(case.model, X, y)), peak_memory()

    def peer_time(choice: tuple[Any, int]) -> float:
        with threadpool_limits(choice[1]):
            return median_time(lambda: case.run(choice[0], X, y))

    quickest = min(itertools.product(case.peers, (1, baseline.CORES)), key=peer_time)
    rounds = [
        (median_time(lambda: jl.loo(case.model, X, y)), peer_time(quickest)) for _ in range(ROUNDS)
    ]
    ours, theirs = np.transpose(rounds)
    speed = [
        f"{case.data}, {X.shape[0]} x {X.shape[1]}",
        case.name,
        show(np.median(ours)),
        show(np.median(theirs)),
        f"**{np.median(ours / theirs):.2f}**",
        str(case.target),
        f"{distance(case.model, X, y):.0e}",
    ]
    return speed, [case.data, case.name, show(first), peak]


def distance(model: jl.Model, X: Any, y: np.ndarray) -> float:
    """The largest from refits, relative above 1, on the 10 worst rows and 10 others."""
    held = jl.loo(model, X, y)
    assert not held.status.any()
    rows = np.append(np.argsort(held.log_score)[:10], np.linspace(0, len(y) - 1, 10, dtype=int))
    exact = np.array([refits.held_out(model, X, y, row) for row in rows])
    return np.max(np.abs(held.log_proba[rows] - exact) / np.maximum(np.abs(exact), 1))


def growth(case: Case, X: Any, y: np.ndarray) -> list[str]:
    """Peak memory, and the factor in time, for ten copies of the rows."""
    jax.config.update("jax_enable_x64", True)
    copies = np.tile(np.arange(len(y)), 10)
    sizes = (X[copies], y[copies]), (X, y)
    timed(lambda: jl.loo(case.model, *sizes[0]))
    peak = peak_memory()
    timed(lambda: jl.loo(case.model, *sizes[1]))
    rounds = [
        [median_time(lambda rows=rows: jl.loo(case.model, *rows)) for rows in sizes]
        for _ in range(3)
    ]
    return [peak, f"{np.median(np.divide(*np.transpose(rounds))):.1f}"]


def main() -> None:
    sets = datasets.from_command_line(__doc__, [case.data for case in CASES])
    speeds, costs = [], []
    for case in CASES:
        if (rows := sets.get(case.data)) is not None:
            speed, cost = in_new_process(measure, case, *rows)
            speeds.append(speed)
            costs.append(cost + in_new_process(growth, case, *rows))
    print_table("data|model|all folds, warm|one scikit-learn fit|ratio|target|error", speeds)
    print_table(
        "data|model|first call|peak memory|at ten times the rows|time grows by a factor of", costs
    )


if __name__ == "__main__":
    main()
