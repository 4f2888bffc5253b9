"""Logistic leave-one-out for many rows, many classes, and many sparse columns.

python -m benchmarks.tall_loo [--data DIR] [--only NAME] [--float32]
"""

import time
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
from scipy.special import expit
from scipy.stats import zscore

import jaxlin as jl
from benchmarks import baseline, datasets
from benchmarks.timing import (
    in_new_process,
    in_precision,
    median_time,
    peak_memory,
    print_table,
    show,
)

MODEL = jl.Logistic(l2=1.0)
ROUNDS = 3  # each times both sides, so that a change in the machine's load meets both
PEER_FOLDS = 10
FITS = {100_000: 6, 1_000_000: 4}  # by rows, the most fits that all folds should cost
RATIOS = {"magic gamma": 500, "shuttle": 500, "adult": 150, "letter": 90, "20 Newsgroups": 20}
NEWSGROUPS = ["rec.sport.baseball", "rec.sport.hockey"]


def simulated(n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 20))
    return X, (rng.random(n_rows) < expit(X @ rng.normal(size=20) / 3)).astype(int)


def load(name: str, directory: Path) -> tuple[Any, np.ndarray]:
    if name == "20 Newsgroups":
        arrays = datasets.read_arrays(directory, "20newsgroups")
        names = arrays["target_names"][arrays["y"]]
        X = arrays["X"][(chosen := np.isin(names, NEWSGROUPS))].astype(float)
        return X[:, np.flatnonzero(X.getnnz(axis=0))], (names[chosen] == NEWSGROUPS[1]).astype(int)
    table = datasets.read_table(directory, datasets.PUBLISHED[name][0].split(".")[0]).dropna()
    labels = table.pop("target")
    if name == "shuttle":
        labels = labels == labels.mode()[0]
    X = zscore(pd.get_dummies(table).to_numpy(float))
    return np.ascontiguousarray(X), pd.factorize(labels, sort=True)[0]


def first_call(X: Any, y: np.ndarray) -> tuple[jl.HeldOut, list[str]]:
    """The result; and its time, and the peak memory after it."""
    start = time.perf_counter()
    held = jax.tree.map(np.asarray, jl.loo(MODEL, X, y))
    return held, [show(time.perf_counter() - start), peak_memory()]


def accuracy(held: jl.HeldOut, X: Any, y: np.ndarray, dtype: str) -> list[str]:
    """The largest bound, and the largest distance from tight refits of six telling rows."""
    X = X.astype(dtype, copy=False)
    moved = np.abs(held.log_proba - jl.fit(MODEL, X, y).log_proba(X)).max(axis=1)
    rows = np.append(np.argsort(-moved)[:3], np.argsort(-held.error_bound)[:3])
    error = np.abs(held.log_proba[rows] - baseline.tight_refits(False, X.astype(float), y, rows))
    flagged = f", {np.count_nonzero(held.status)} flagged" * bool(held.status.any())
    return [f"{held.error_bound.max():.1g}{flagged}", f"{error.max():.1g}"]


def beside_one_fit(n_rows: int, dtype: str) -> list[str]:
    X, y = simulated(n_rows)
    held, costs = first_call(given := in_precision(X, dtype), y)
    calls = (lambda: jl.loo(MODEL, given, y)), (lambda: jl.fit(MODEL, given, y))
    calls[1]()
    rounds = np.array([[median_time(call, 2) for call in calls] for _ in range(2 * ROUNDS)])
    ratio = f"**{np.median(np.divide(*rounds.T)):.1f}**"
    times = map(show, np.median(rounds, axis=0))
    errors = accuracy(held, X, y, dtype)
    return [f"{n_rows:,} x 20", *times, ratio, str(FITS[n_rows]), *errors, *costs]


def growth(dtype: str) -> float:
    """The time for the larger simulated set over that for the smaller. The two take turns."""
    calls = [partial(jl.loo, MODEL, in_precision(X, dtype), y) for X, y in map(simulated, FITS)]
    rounds = [[median_time(call, 2) for call in calls] for _ in range(1 + 2 * ROUNDS)]
    return float(np.median([large / small for small, large in rounds[1:]]))


def wild_cell(dtype: str) -> float:
    """The time with one code of 99999, on its own class's side, over that without."""
    rng = np.random.default_rng(0)
    clean = rng.normal(size=(4099, 4))
    y, wild = rng.random(len(clean)) < expit(clean[:, 0]), clean.copy()
    wild[np.argmax(y), 0] = 99999
    calls = [partial(jl.loo, MODEL, in_precision(X, dtype), y) for X in (wild, clean)]
    rounds = [[median_time(call) for call in calls] for _ in range(1 + 2 * ROUNDS)]
    return float(np.median([slow / quick for slow, quick in rounds[1:]]))


def beside_refits(name: str, directory: Path, dtype: str) -> list[str]:
    X, y = load(name, directory)
    held, costs = first_call(given := in_precision(X, dtype), y)
    solver, sample = baseline.fastest_solver(False, X, y), np.random.default_rng(0)
    peer, rounds = baseline.estimator(False, solver=solver), []
    for _ in range(ROUNDS):
        per_fold = baseline.refit(peer, X, y, sample.choice(len(y), PEER_FOLDS, replace=False))[1]
        ours = median_time(lambda: jl.loo(MODEL, given, y), 2)
        rounds.append((ours, per_fold * len(y) / baseline.CORES))
    ours, theirs = np.median(rounds, axis=0)
    ratio = f"**{np.median([theirs / ours for ours, theirs in rounds]):.0f}**"
    shape = f"{name}, {X.shape[0]:,} x {X.shape[1]:,}"
    speed = [shape, show(ours), f"{show(theirs)} ({solver})", ratio, str(RATIOS[name])]
    return [*speed, *accuracy(held, X, y, dtype), *costs]


def main() -> None:
    parser = datasets.parser(__doc__, ["simulated", *RATIOS])
    parser.add_argument("--float32", action="store_const", const="float32", default="float64")
    options = parser.parse_args()
    print(in_new_process(datasets.versions), options.float32, sep=", ")
    rest = "ratio|target|largest bound|error|first call|peak memory"
    if options.only in (None, "simulated"):
        rows = [in_new_process(beside_one_fit, n_rows, options.float32) for n_rows in FITS]
        print_table(f"simulated|all folds, warm|one fit|{rest}", rows)
        factor = in_new_process(growth, options.float32)
        print(f"\nTen times the rows cost {factor:.1f} times as much; the target is at most 12.")
        factor = in_new_process(wild_cell, options.float32)
        print(f"One wild cell in 4,099 x 4 costs {factor:.1f} times as much; the target is 3.")
    names = [n for n in RATIOS if options.only in (None, n) and datasets.exists(n, options.data)]
    rows = [in_new_process(beside_refits, name, options.data, options.float32) for name in names]
    if rows:
        print_table(f"data|jaxlin, warm|baseline, extrapolated|{rest}", rows)


if __name__ == "__main__":
    main()
