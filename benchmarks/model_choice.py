"""Sweeps, gradients, permutations, nested leave-one-out and pairs, beside scikit-learn's refits.

python -m benchmarks.model_choice [--data DIR] [--only NAME]
"""

import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from sklearn.preprocessing import StandardScaler

import jaxlin as jl
from benchmarks import baseline, datasets
from benchmarks.timing import in_new_process, median_time, peak_memory, print_table, show, timed

ROUNDS = 5  # each times both sides, so that a change in the machine's load meets both
PEER_SECONDS = 1.5  # of refits in each round
PERMUTATIONS = 999
SWEEP, NESTED, ONE = np.logspace(-3, 3, 25), np.logspace(-3, 3, 13), np.ones(1)
MODEL = jl.Logistic(l2=1.0)


@dataclass(frozen=True)
class Job:
    """jaxlin's call, and the same work as `count` folds of the peer's, each along `penalties`.

    Attributes:
        fold: Draws one of those folds: its labels, and the rows that it holds out.
        error: The distance of a result from tightly solved refits.
    """

    name: str
    data: str
    target: int
    call: Callable[[Any, Any], Any]
    penalties: np.ndarray
    count: Callable[[Any], int]
    fold: Callable[[Any, Any], tuple[Any, Any]]
    error: Callable[[Any, Any, Any], float]


def run_sweep(X, y):
    return jl.sweep(MODEL, X, y, grid={"l2": SWEEP})


def run_permutations(X, y):
    return jl.permutation_test(jax.random.key(0), MODEL, X, y, n_permutations=PERMUTATIONS)


def run_nested(X, y):
    return jl.loo(jl.Tuned(MODEL, grid={"l2": NESTED}), X, y)


def run_pairs(X, y):
    return jl.pair_auc(MODEL, X, y)


def one_row(y, rng):
    return y, rng.choice(len(y), 1)


def shuffled(y, rng):
    return one_row(rng.permutation(y), rng)


def two_rows(y, rng):
    return y, rng.choice(len(y), 2, replace=False)


def one_of_each(y, rng):
    return y, np.array([rng.choice(np.flatnonzero(y == code)) for code in (0, 1)])


def in_row_space(X):
    """The same fits as `X` gives, so that all folds can be refitted tightly in seconds."""
    return X if X.shape[1] < len(X) else np.linalg.qr(X.T)[1].T


def tight(X, y, l2, rows=None):
    """Dividing the columns by the root of `l2` is the same as that penalty."""
    return baseline.tight_refits(
        False, X / np.sqrt(l2), y, np.arange(len(y)) if rows is None else rows
    )


def tight_loss(X, y, l2):
    return -tight(X, y, l2)[np.arange(len(y)), y].mean()


def sweep_error(found, X, y):
    """In the log loss, at both ends of the grid and in its middle."""
    X = in_row_space(X)
    return max(abs(found.log_loss[place] - tight_loss(X, y, SWEEP[place])) for place in (0, 12, 24))


def permutation_error(found, X, y):
    """In the statistic."""
    return abs(found.statistic - np.mean(tight(in_row_space(X), y, 1).argmax(axis=1) != y))


def nested_error(held, X, y):
    """In the log probabilities of the two worst rows, each by the whole explicit inner loop."""
    X, errors = in_row_space(X), []
    for row in np.argsort(held.log_score)[:2]:
        losses = [tight_loss(np.delete(X, row, axis=0), np.delete(y, row), l2) for l2 in NESTED]
        exact = tight(X, y, NESTED[np.argmin(losses)], [row])[0]
        errors.append(np.abs(held.log_proba[row] - exact).max())
    return max(errors)


def pair_error(found, X, y):
    """In the AUC."""
    X, wins = in_row_space(X), []
    peer = baseline.estimator(False, solver="newton-cholesky", tol=1e-10)
    for pair in found.pairs:
        low, high = peer.fit(np.delete(X, pair, 0), np.delete(y, pair)).decision_function(X[pair])
        wins.append(high > low)
    return abs(found.auc - np.mean(wins))


def count_permutations(y):
    return (1 + PERMUTATIONS) * len(y)


def count_nested(y):
    return len(y) * (len(y) - 1)


def count_pairs(y):
    return np.prod(np.bincount(y))


JOBS = (
    Job("25 penalties", "breast cancer", 60, run_sweep, SWEEP, len, one_row, sweep_error),
    Job("25 penalties", "Golub", 100, run_sweep, SWEEP, len, one_row, sweep_error),
    Job(
        "999 permutations",
        "Golub",
        150,
        run_permutations,
        ONE,
        count_permutations,
        shuffled,
        permutation_error,
    ),
    Job(
        "nested, 13 penalties",
        "Golub",
        150,
        run_nested,
        NESTED,
        count_nested,
        two_rows,
        nested_error,
    ),
    Job("`pair_auc`", "Golub", 100, run_pairs, ONE, count_pairs, one_of_each, pair_error),
)


def peer_seconds(job: Job, solver: str, order: int, X, y, rng, seconds: float) -> float:
    """The mean time of a fold, over as many as fill `seconds`."""
    times, start = [], time.perf_counter()
    while not times or time.perf_counter() - start < seconds:
        times.append(baseline.refit_path(solver, job.penalties[::order], X, *job.fold(y, rng)))
    return float(np.mean(times))


def measure(job: Job, X: np.ndarray, y: np.ndarray) -> list[str]:
    """This runs in a process of its own, so that its first call is one."""
    jax.config.update("jax_enable_x64", True)
    warnings.filterwarnings("ignore", "The best l2")
    first, peak = timed(lambda: job.call(X, y)), peak_memory()
    rng = np.random.default_rng(0)
    ways = [(solver, order) for solver in baseline.solvers_for(X, y) for order in (1, -1)]
    quick = sorted(ways, key=lambda way: peer_seconds(job, *way, X, y, rng, 0.2))[:4]
    solver, order = min(quick, key=lambda way: peer_seconds(job, *way, X, y, rng, PEER_SECONDS))
    ours, theirs = [], []
    for _ in range(ROUNDS):
        ours.append(median_time(lambda: job.call(X, y), 1))
        per_fold = peer_seconds(job, solver, order, X, y, rng, PEER_SECONDS)
        theirs.append(per_fold * job.count(y) / baseline.CORES)
    found = job.call(X, y)
    assert not found.status.any()
    return [
        f"{job.name}, {job.data}",
        show(np.median(ours)),
        f"{show(np.median(theirs))} ({solver})",
        f"**{np.median(np.divide(theirs, ours)):.0f}**",
        str(job.target),
        f"{job.error(found, X, y):.1g}",
        show(first),
        peak,
    ]


def measure_gradient(standardize: bool, X: np.ndarray, y: np.ndarray) -> list[str]:
    jax.config.update("jax_enable_x64", True)
    l2 = np.ones(X.shape[1])

    def loss(l2, X, y, **options):
        model = jl.Logistic(l2=l2, standardize=standardize)
        return jl.loo(model, X, y, n_classes=2, **options).log_loss

    both = jax.jit(jax.value_and_grad(loss))
    first = timed(lambda: both(l2, X, y))
    loss(l2, X, y)
    rounds = [
        (median_time(lambda: both(l2, X, y)), median_time(lambda: loss(l2, X, y)))
        for _ in range(ROUNDS)
    ]
    slopes = [
        (loss(l2 + step, X, y, tol=1e-10) - loss(l2 - step, X, y, tol=1e-10)) / 2e-4
        for step in 1e-4 * np.eye(len(l2))
    ]
    return [
        "raw, `standardize=True`" if standardize else "standardised beforehand",
        *map(show, np.median(rounds, axis=0)),
        f"**{np.median(np.divide(*np.transpose(rounds))):.1f}**",
        "4",
        f"{np.abs(both(l2, X, y)[1] - np.array(slopes)).max() / np.abs(slopes).max():.1g}",
        show(first),
    ]


def main() -> None:
    sets = datasets.from_command_line(__doc__, [job.data for job in JOBS])
    raw = {name: rows for name, rows in sets.items() if rows is not None}
    scaled = {name: (StandardScaler().fit_transform(X), y) for name, (X, y) in raw.items()}
    print_table(
        "job|jaxlin, warm|baseline, extrapolated|ratio|target|error|first call|peak memory",
        [in_new_process(measure, job, *scaled[job.data]) for job in JOBS if job.data in scaled],
    )
    if "breast cancer" in raw:
        cases = (False, scaled["breast cancer"]), (True, raw["breast cancer"])
        print_table(
            "columns|value and gradient|one `loo`|ratio|target|error|first call",
            [in_new_process(measure_gradient, standardize, *rows) for standardize, rows in cases],
        )


if __name__ == "__main__":
    main()
