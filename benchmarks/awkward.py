"""Awkward studies, each beside its tidy neighbour: gaps, unequal groups, faults, many unknowns.

python -m benchmarks.awkward [--data DIR] [--only NAME]
"""

import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from scipy.stats import zscore
from sklearn.datasets import load_breast_cancer

import jaxlin as jl
from benchmarks import baseline, datasets
from benchmarks.timing import (
    in_new_process,
    median_time,
    peak_memory,
    print_row,
    print_table,
    show,
    timed,
)

ROUNDS = 3
PENALTIES = np.logspace(-1, 3, 10)
SMOOTH = [
    "age",
    "bili",
    "chol",
    "albumin",
    "copper",
    "alk.phos",
    "ast",
    "trig",
    "platelet",
    "protime",
]


def beside(job: str, awkward: Callable[[], Any], tidy: Callable[[], Any], name: str) -> None:
    for call in (awkward, tidy):
        median_time(call, 0)
    times = np.array([(median_time(awkward), median_time(tidy)) for _ in range(ROUNDS)])
    ours, theirs = np.median(times, axis=0)
    ratio = np.median(times[:, 0] / times[:, 1])
    print_row([job, show(ours), f"{show(theirs)} ({name})", f"**{ratio:.1f}** times as long"])


def simulated(n: int, d: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, d))
    return X, (X[:, :3].sum(axis=1) + rng.logistic(size=n) > 0).astype(int)


def one_group(n: int, size: int) -> np.ndarray:
    """The first rows are one group, and each other row is its own."""
    return np.maximum(np.arange(n) - size + 1, 0)


def gaps(directory: Path) -> None:
    table = datasets.read_table(directory, "pbc")
    table = table[(table["time"] >= 1461) | (table["target"] == 1)]
    X, y = table.drop(columns=["time", "target"]), (table["time"] < 1461).to_numpy()
    spline = jl.basis.Columns(SMOOTH, jl.basis.Spline.at_quantiles(X[SMOOTH]))
    basis = spline + jl.basis.Columns([name for name in X if name not in SMOOTH])
    model = jl.Encoded(jl.WithBasis(jl.Logistic(standardize=True), basis), impute=True)
    grid, tables = {"model.model.l2": PENALTIES}, (X, X.fillna(X.mean(numeric_only=True)))
    sweeps = [partial(jl.sweep, model, rows, y, grid=grid) for rows in tables]
    beside("pbc, ten penalties, splines behind imputing", *sweeps, "filled beforehand")
    nests = [partial(jl.loo, jl.Tuned(model, grid), rows, y) for rows in tables]
    ours, theirs = ([timed(call) for _ in range(2)][1] for call in nests)
    cells = (
        show(ours),
        f"{show(theirs)} (filled beforehand)",
        f"**{ours / theirs:.1f}** times as long",
    )
    print_row(["the same, nested", *cells])


def groups(_: Any) -> None:
    def compare(job: str, model: jl.Model, n: int, size: int) -> None:
        X, y = simulated(n, 20)
        calls = [partial(jl.loo, model, X, y, groups=one_group(n, each)) for each in (size, 2)]
        beside(job, *calls, "one group of 2")

    compare("`Logistic`, 2,000 single rows and a group of 130", jl.Logistic(), 2130, 130)
    for n in (2000, 20_000):
        compare(f"`LDA`, half of {n:,} rows in one group", jl.LDA(), n, n // 2)
    compare("`GaussianNB`, half of 2,000 rows in one group", jl.GaussianNB(), 2000, 1000)


def tuned(_: Any) -> None:
    X, y = simulated(100_000, 3)
    model, groups = jl.Tuned(jl.Logistic(), {"l2": [1.0, 1e3]}), one_group(len(y), len(y) // 2)
    seconds = timed(partial(jl.fit, model, X, y, groups=groups))
    job = "`fit` of `Tuned`, 100,000 x 3, half in one group, first call"
    print_row([job, show(seconds), "", f"**{peak_memory()}**"])
    seconds = timed(partial(jl.loo, model, X, y, groups=-(-groups // 1000)))
    print_row(
        ["its `loo`, with the other half in 50 groups", show(seconds), "", f"**{peak_memory()}**"]
    )


def faults(_: Any) -> None:
    (X, y), model = simulated(2000, 20), jl.Logistic(l2=0.0)
    last_columns = {
        "a column is the sum of two others": X[:, 0] + X[:, 1],
        "a rare trait has no events": (y == 0) & (np.arange(len(y)) < 60),
        "a column separates the classes": X[:, -1] + 10 * y,
    }
    for fault, column in last_columns.items():
        calls = (partial(jl.loo, model, rows, y) for rows in (np.c_[X[:, :-1], column], X))
        beside(f"`l2=0`, 2,000 x 20, {fault}", *calls, "a sound fit")
    X, y = load_breast_cancer(return_X_y=True)
    calls = (partial(jl.loo, each, zscore(X), y) for each in (model, jl.Logistic()))
    beside("`l2=0`, breast cancer, which is separated", *calls, "`l2=1`")


def unknowns(directory: Path) -> None:
    """Two random layers of a network, under a softmax with 3,850 unknowns."""
    table, rng = datasets.read_table(directory, "optdigits")[:2000], np.random.default_rng(0)
    y, X = table.pop("target").to_numpy(), table.to_numpy(float)
    X = np.maximum((X / 16 - 0.3) @ rng.normal(size=(64, 512)) / 4, 0)
    X = np.maximum(X @ rng.normal(size=(512, 384)) / 16, 0)
    X = (X - X.mean(axis=0)) / np.where(X.std(axis=0) > 0, X.std(axis=0), 1)
    ours, rows = timed(partial(jl.loo, jl.Logistic(), X, y)), np.arange(0, 2000, 200)
    each, solver = min(
        (baseline.refit(baseline.estimator(False, solver=solver), X, y, rows)[1], solver)
        for solver in ("lbfgs", "newton-cg")
    )
    theirs = each * len(y) / baseline.CORES
    cells = show(ours), f"{show(theirs)} ({solver})", f"**{theirs / ours:.1f}** times as fast"
    print_row(["ten classes, 2,000 x 384, first call", *cells])


JOBS = {job.__name__: job for job in (gaps, groups, tuned, faults, unknowns)}
NEEDS = {"gaps": "pbc", "unknowns": "optdigits"}


def run(name: str, directory: Path | None) -> None:
    jax.config.update("jax_enable_x64", True)
    warnings.simplefilter("ignore")
    JOBS[name](directory)


def main() -> None:
    options = datasets.parser(__doc__, list(JOBS)).parse_args()
    print(in_new_process(datasets.versions))
    print_table("job|jaxlin|compared with|result", [])
    for name in JOBS:
        wanted = options.only in (None, name)
        if wanted and (name not in NEEDS or datasets.exists(NEEDS[name], options.data)):
            in_new_process(run, name, options.data)


if __name__ == "__main__":
    main()
