"""What each stage gains over `OwnNewton`, which could solve its folds too. It needs no files.

python -m benchmarks.stages [--only STAGE]
"""

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any
from unittest import mock

import numpy as np
import scipy.sparse
from scipy.stats import zscore
from sklearn.datasets import load_breast_cancer, load_diabetes

import jaxlin as jl
from benchmarks import datasets
from benchmarks.awkward import simulated
from benchmarks.timing import print_row, print_table, show, warm_time
from jaxlin._engine import hold_out


def cases() -> list[tuple[str, str, Callable[[], Any]]]:
    """A stage, and a call that it is meant for."""
    (X, y), rng = load_breast_cancer(return_X_y=True), np.random.default_rng(0)
    X, ridge, lasso = zscore(X), jl.Logistic(), jl.Logistic(l1=1.0, l2=0.0)
    gaps, imputing = np.where(rng.random(X.shape) < 0.01, np.nan, X), jl.Encoded(ridge, impute=True)
    words = scipy.sparse.csr_array(rng.poisson(0.01, (500, 5000)).astype(float))
    rows, amounts = load_diabetes(return_X_y=True)
    penalties = {"l2": np.logspace(-4, 2, 10)}
    wide = jl.Logistic(l1=6.0, l2=0.0, standardize=True), *simulated(80, 7000)
    columns, events = simulated(2000, 10)
    times = rng.exponential(np.exp(-columns[:, 0] / 2))
    censored = columns, np.column_stack([times, events])
    graded = columns, np.digitize(times, [0.5, 1.5])
    return [
        ("SharedSteps", "breast cancer", partial(jl.loo, ridge, X, y)),
        ("SharedSteps", "the same, 1% imputed", partial(jl.loo, imputing, gaps, y)),
        ("SharedChords", "Cox, 2,000 x 10", partial(jl.loo, jl.Cox(), *censored)),
        ("SharedChords", "Ordinal, 2,000 x 10", partial(jl.loo, jl.Ordinal(), *graded)),
        ("Expanded", "6,000 x 10", partial(jl.loo, ridge, *simulated(6000, 10))),
        ("DualSteps", "500 x 5,000, sparse", partial(jl.loo, ridge, words, np.arange(500) % 2)),
        (
            "Spectral",
            "diabetes, ten penalties",
            partial(jl.sweep, jl.GLM(), rows, amounts, grid=penalties),
        ),
        ("Frozen", "a lasso, 3,000 x 30", partial(jl.loo, lasso, *simulated(3000, 30))),
        ("OwnSupports", "a lasso, breast cancer", partial(jl.loo, lasso, X, y)),
        ("WorkingSets", "a lasso, 80 x 7,000", partial(jl.loo, *wide)),
    ]


def seconds_with(call: Callable[[], Any], *names: str) -> float:
    """Warm, with only these stages of the plan."""

    def plan(*arguments: Any, whole: Any = hold_out._plan) -> Any:
        found = whole(*arguments)
        return found._replace(stages=tuple(s for s in found.stages if type(s).__name__ in names))

    # Small runs would share one program, which would be found again whatever the stages.
    with (
        mock.patch.object(hold_out, "_plan", plan),
        mock.patch("jaxlin.evaluation._common._runs.SMALL", 0),
    ):
        return warm_time(call)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only")
    only = parser.parse_args().only
    print(datasets.versions())
    print_table("stage|case|with it|`OwnNewton` alone|times as fast", [])
    for stage, case, call in cases():
        if only in (None, stage):
            ours, floor = seconds_with(call, stage, "OwnNewton"), seconds_with(call, "OwnNewton")
            print_row([f"`{stage}`", case, show(ours), show(floor), f"**{floor / ours:.1f}**"])


if __name__ == "__main__":
    main()
