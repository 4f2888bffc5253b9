"""Logistic leave-one-out in the working tree, in an earlier commit and in scikit-learn, in turns.

python -m benchmarks.beside_commit --commit COMMIT [--data DIR] [--only NAME]
"""

import contextlib
import multiprocessing
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np
from sklearn.preprocessing import StandardScaler

import jaxlin as jl
from benchmarks import baseline, datasets, logistic_loo, tall_loo
from benchmarks.timing import in_new_process, print_row, show, timed

ROUNDS = 5
LONG = 30  # seconds of a first call, from which one warm round must do


def seconds(standardize: bool, X: Any, y: np.ndarray, warm: bool) -> float:
    """In a worker. A warm time is the median of as many calls as fill half a second."""
    jax.config.update("jax_enable_x64", True)
    model, calls = jl.Logistic(standardize=standardize), []
    # The first release has no `compilation`, and always compiles.
    with (
        jl.compilation("always")
        if warm and hasattr(jl, "compilation")
        else contextlib.nullcontext()
    ):
        while not calls or (warm and sum(calls) < 0.5):
            calls.append(timed(lambda: jl.loo(model, X, y)))
    return float(np.median(calls))


@contextlib.contextmanager
def worker(folder: str) -> Iterator[ProcessPoolExecutor]:
    """A new process that imports jaxlin from this folder."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        sys.path.insert(0, folder)  # a new process starts with this one's path
        assert Path(pool.submit(source).result()).is_relative_to(folder)
        sys.path.pop(0)
        yield pool


def source() -> str:
    return jl.__file__


def measure(earlier: str, standardize: bool, X: Any, y: np.ndarray) -> list[str]:
    solver, sample = baseline.fastest_solver(standardize, X, y), np.random.default_rng(0)
    peer, rounds = baseline.estimator(standardize, solver=solver), []
    with worker(earlier) as old, worker(str(Path(jl.__file__).parents[1])) as new:

        def both(*, warm: bool) -> list[float]:
            return [side.submit(seconds, standardize, X, y, warm).result() for side in (old, new)]

        first = both(warm=False)
        if short := max(first) < LONG:
            both(warm=True)  # this compiles what the first call evaluated
        for _ in range(ROUNDS if short else 1):
            per_fold = baseline.refit(peer, X, y, sample.choice(len(y), 10, replace=False))[1]
            rounds.append([*both(warm=True), per_fold * len(y) / baseline.CORES])
    old_time, new_time, theirs = np.transpose(rounds)
    return [
        " / ".join(show(np.median(side)) for side in (old_time, new_time)),
        f"**{np.median(old_time / new_time):.2f}**",
        " / ".join(f"{np.median(theirs / side):.0f}" for side in (old_time, new_time)),
        " / ".join(map(show, first)),
    ]


def cases(directory: Path | None, only: str | None) -> Iterator[tuple[str, bool, Any, np.ndarray]]:
    for case in logistic_loo.CASES:
        if only in (None, case.data) and (rows := datasets.load(case.data, directory)):
            X = rows[0] if case.standardize else StandardScaler().fit_transform(rows[0])
            yield case.name, case.standardize, X, rows[1]
    for name in tall_loo.RATIOS:
        if only in (None, name) and datasets.exists(name, directory):
            yield name, False, *tall_loo.load(name, directory)


def main() -> None:
    parser = datasets.parser(
        __doc__, [*(case.data for case in logistic_loo.CASES), *tall_loo.RATIOS]
    )
    parser.add_argument("--commit", required=True)
    options = parser.parse_args()
    print(in_new_process(datasets.versions), "\nEach pair is the commit's, then the tree's.\n")
    print_row(["data", "warm", "times sooner", "times the baseline", "first call"])
    print_row(["---"] * 5)
    with tempfile.TemporaryDirectory() as earlier:
        files = subprocess.check_output(["git", "archive", options.commit, "jaxlin"])
        subprocess.run(["tar", "-x", "-C", earlier], input=files, check=True)
        for name, *problem in cases(options.data, options.only):
            print_row([name, *measure(earlier, *problem)])


if __name__ == "__main__":
    main()
