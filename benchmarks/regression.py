"""Exact leave-one-out for amounts and counts, and for a user's own likelihood.

python -m benchmarks.regression [--data DIR] [--only NAME]
"""

import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy.stats import zscore
from sklearn.linear_model import PoissonRegressor, Ridge, RidgeCV
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from threadpoolctl import threadpool_limits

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
from tests.user_models import ConvexCounts, Counts

ROUNDS = 5  # each times both sides, so that a change in the machine's load meets both
PEER_FOLDS = 30
POISSON = jl.GLM(jl.families.Poisson(), l2=1.0)
PENALTIES = np.logspace(-6, 2, 25)
DISPERSION = 0.45  # about the best for medpar


@dataclass(frozen=True)
class PlainCounts(ConvexCounts):
    convex = False


def nmes(directory: Path) -> tuple[np.ndarray, np.ndarray]:
    table = datasets.read_table(directory, "nmes_visits")
    y = table.pop("target").to_numpy(float)
    return np.ascontiguousarray(zscore(pd.get_dummies(table, drop_first=True).to_numpy(float))), y


def in_turns(ours: Callable[[], Any], theirs: Callable[[], float], rounds: int = ROUNDS) -> Any:
    """The median seconds of each side, warm, and the median of their ratios."""
    median_time(ours, 0)
    times = np.array([(median_time(ours), theirs()) for _ in range(rounds)])
    return *np.median(times, axis=0), np.median(times[:, 1] / times[:, 0])


def per_fold(predict: Callable[[np.ndarray], Any], folds: list[np.ndarray]) -> float:
    """The mean seconds on one thread. `predict` takes the marks of the held-out rows."""
    with threadpool_limits(1):
        start = time.perf_counter()
        for out in folds:
            predict(out)
        return (time.perf_counter() - start) / len(folds)


def telling_rows(held: jl.HeldOut) -> np.ndarray:
    """The ten worst predicted, and ten others."""
    others = np.linspace(0, len(held.status) - 1, 10, dtype=int)
    return np.append(np.argsort(held.log_score)[:10], others)


def poisson_refit(X: np.ndarray, y: np.ndarray, out: np.ndarray, **options: Any) -> np.ndarray:
    """The held-out linear predictors. scikit-learn penalises a mean loss."""
    peer = PoissonRegressor(alpha=POISSON.l2 / np.sum(~out), **options).fit(X[~out], y[~out])
    return X[out] @ peer.coef_ + peer.intercept_


def error_from_tight(means: Any, X: np.ndarray, y: np.ndarray, rows: np.ndarray) -> str:
    with warnings.catch_warnings(action="ignore"):  # its line search gives up at the last digits
        tight = partial(poisson_refit, X, y, solver="newton-cholesky", tol=1e-13)
        exact = np.concatenate([tight(np.arange(len(y)) == row) for row in rows])
    return f"{np.abs(np.log(means) - exact).max():.1g}"


def line(job: str, times: Any, beside: str, target: str, errors: list[str]) -> list[str]:
    ours, theirs, ratio = times
    return [job, show(ours), f"{show(theirs)} ({beside})", f"**{ratio:.3g}**", target, *errors]


def poisson(directory: Path) -> list[list[str]]:
    (X, y), sample = nmes(directory), np.random.default_rng(0)

    def refits(solver: str) -> float:
        folds = [np.arange(len(y)) == row for row in sample.choice(len(y), PEER_FOLDS)]
        each = per_fold(partial(poisson_refit, X, y, solver=solver), folds)
        return each * len(y) / baseline.CORES

    solver = min(("lbfgs", "newton-cholesky"), key=lambda name: min(refits(name), refits(name)))
    rows = telling_rows(held := jl.loo(POISSON, X, y))
    theirs = [poisson_refit(X, y, np.arange(len(y)) == row, solver=solver)[0] for row in rows]
    errors = [
        error_from_tight(each, X, y, rows) for each in (held.predictions[rows], np.exp(theirs))
    ]
    times = in_turns(lambda: jl.loo(POISSON, X, y), partial(refits, solver))
    return [line(f"Poisson, nmes, {X.shape[0]} x {X.shape[1]}", times, solver, "200", errors)]


def own_family(directory: Path) -> list[list[str]]:
    (X, y), model = nmes(directory), jl.GLM(Counts(), l2=POISSON.l2)
    built_in = partial(median_time, lambda: jl.loo(POISSON, X, y))
    built_in()
    times, rows = (
        in_turns(lambda: jl.loo(model, X, y), built_in),
        telling_rows(held := jl.loo(model, X, y)),
    )
    errors = [error_from_tight(held.predictions[rows], X, y, rows), ""]
    return [line("the same as a user's `Family`", times, "built in", "0.5", errors)]


def own_model(directory: Path) -> list[list[str]]:
    X, y = nmes(directory)
    rows = telling_rows(held := jl.loo(ConvexCounts(), X, y))
    plain = jl.loo(PlainCounts(), X, y)
    without = partial(median_time, lambda: jl.loo(PlainCounts(), X, y))
    times = in_turns(lambda: jl.loo(ConvexCounts(), X, y), without, rounds=1)
    errors = [error_from_tight(each.predictions[rows], X, y, rows) for each in (held, plain)]
    return [line("the same as a `Model`, with `convex`", times, "without", "10", errors)]


def negative_binomial(directory: Path) -> list[list[str]]:
    table = datasets.read_table(directory, "medpar")
    y, hospitals = table.pop("target").to_numpy(float), table.pop("group").to_numpy()
    X = table.drop(columns="type1").to_numpy(float)  # the three types sum to 1
    model, design = jl.GLM(jl.families.NegativeBinomial(DISPERSION), l2=0.0), sm.add_constant(X)

    def refit(out: np.ndarray, **options: Any) -> np.ndarray:
        family = sm.families.NegativeBinomial(alpha=DISPERSION)
        return design[out] @ sm.GLM(y[~out], design[~out], family).fit(**options).params

    def by(unit: str, groups: np.ndarray | None) -> list[str]:
        names = np.arange(len(y)) if groups is None else groups
        held, count = jl.loo(model, X, y, groups=groups), len(set(names))
        folds = [names == names[row] for row in telling_rows(held)]
        exact = np.concatenate([refit(out, tol=1e-14, tol_criterion="params") for out in folds])
        ours = np.concatenate([np.log(held.predictions)[out] for out in folds])
        errors = [
            f"{np.abs(side - exact).max():.1g}"
            for side in (ours, np.concatenate([*map(refit, folds)]))
        ]
        times = in_turns(
            lambda: jl.loo(model, X, y, groups=groups),
            lambda: per_fold(refit, folds) * count / baseline.CORES,
        )
        return line(f"negative binomial, medpar, by {unit}", times, "statsmodels", "", errors)

    return [by("row", None), by("hospital", hospitals)]


def ridge(directory: Path) -> list[list[str]]:
    table = datasets.read_table(directory, "meats")
    y, X = table.pop("target").to_numpy(), np.ascontiguousarray(table.to_numpy())
    ours = partial(jl.sweep, jl.GLM(), X, y, grid={"l2": PENALTIES}, metric="squared_error")
    times = in_turns(ours, partial(median_time, lambda: RidgeCV(PENALTIES).fit(X, y).alpha_))
    theirs = RidgeCV(PENALTIES, store_cv_results=True).fit(X, y).cv_results_.mean(axis=0)
    refits = cross_val_predict(Ridge(PENALTIES[0], solver="svd"), X, y, cv=LeaveOneOut())
    exact = np.mean((refits - y) ** 2)
    errors = [f"{abs(side[0] / exact - 1):.1g}" for side in (ours().squared_error, theirs)]
    return [line("25 ridge penalties, meats, 215 x 100", times, "`RidgeCV`", "0.5", errors)]


def tall(directory: Path | None) -> list[list[str]]:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1_000_000, 20))
    y = rng.poisson(np.exp(0.5 + X @ rng.normal(size=20) / 8)).astype(float)
    held, peak = jl.loo(POISSON, X, y), peak_memory()
    one_fit = partial(median_time, lambda: jl.fit(POISSON, X, y), 2)
    one_fit()
    times, rows = in_turns(lambda: jl.loo(POISSON, X, y), one_fit, 3), telling_rows(held)[8:12]
    errors = [error_from_tight(held.predictions[rows], X, y, rows), ""]
    return [line(f"Poisson, 1,000,000 x 20, in {peak}", times, "one `fit`", "0.33", errors)]


def _first_call(ours: bool, directory: Path) -> float:
    jax.config.update("jax_enable_x64", True)
    X, y = nmes(directory)
    if ours:
        return timed(lambda: jl.loo(POISSON, X, y).predictions)
    peer = PoissonRegressor(alpha=POISSON.l2 / (len(y) - 1))
    with threadpool_limits(1):  # on fits this small, more threads only slow it down
        return timed(lambda: cross_val_predict(peer, X, y, cv=LeaveOneOut()))


def first_call(directory: Path) -> list[list[str]]:
    sides = partial(in_new_process, _first_call)
    times = np.array([(sides(True, directory), sides(False, directory)) for _ in range(3)])
    medians = *np.median(times, axis=0), np.median(times[:, 1] / times[:, 0])
    return [line("first call, Poisson, nmes", medians, "`cross_val_predict`", "5", ["", ""])]


JOBS = {
    "poisson": (poisson, "nmes"),
    "family": (own_family, "nmes"),
    "model": (own_model, "nmes"),
    "medpar": (negative_binomial, "medpar"),
    "ridge": (ridge, "meats"),
    "tall": (tall, None),
    "first": (first_call, "nmes"),
}


def run(name: str, directory: Path | None) -> list[list[str]]:
    jax.config.update("jax_enable_x64", True)
    return JOBS[name][0](directory)


def main() -> None:
    options = datasets.parser(__doc__, list(JOBS)).parse_args()
    print(in_new_process(datasets.versions))
    print_table("job|jaxlin|beside|times sooner|target|jaxlin's error|the other's", [])
    for name, (_, data) in JOBS.items():
        if options.only in (None, name) and (not data or datasets.exists(data, options.data)):
            for row in in_new_process(run, name, options.data):
                print_row(row)


if __name__ == "__main__":
    main()
