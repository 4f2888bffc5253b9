"""Exact leave-one-out along the lasso's path, beside glmnet's refits.

python -m benchmarks.lasso [--data DIR] [--only NAME]
"""

import os
import shutil
import subprocess
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import jax
import numpy as np
from scipy.special import expit
from scipy.stats import zscore
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

import jaxlin as jl
from benchmarks import baseline, datasets
from benchmarks.regression import in_turns
from benchmarks.timing import in_new_process, peak_memory, print_row, print_table, show, timed

MODEL = jl.Logistic(l2=0.0)
TARGETS = {"breast cancer": 8, "spambase": 15, "sonar": 2, "Golub": 2}
PEER_FOLDS, CHECKED_FOLDS = 30, 8


def has_glmnet() -> bool:
    command = ["Rscript", "-e", "library(glmnet)"]
    return (
        bool(shutil.which("Rscript"))
        and not subprocess.run(command, capture_output=True, check=False).returncode
    )


def glmnet(mode: str, **arrays: Any) -> np.ndarray:
    """What glmnet_refits.R writes, from a run on one thread."""
    with tempfile.TemporaryDirectory() as folder:
        for name, values in arrays.items():
            np.asarray(values, float).tofile(Path(folder, name))
        command = ["Rscript", str(Path(__file__).with_name("glmnet_refits.R")), folder, mode]
        subprocess.run(command, check=True, env=os.environ | {"OPENBLAS_NUM_THREADS": "1"})
        return np.fromfile(Path(folder, "result"))


def refits(X: np.ndarray, y: np.ndarray, l1: np.ndarray, rows: np.ndarray) -> tuple[float, Any]:
    """The peer's mean seconds for a fold's whole path, and its held-out logits."""
    if has_glmnet():
        found = glmnet("default", X=X, y=y, l1=l1, rows=rows)
        return found[0], found[1:].reshape(len(rows), -1)
    # liblinear is scikit-learn's quickest here. A long constant column all but frees its intercept.
    peer = LogisticRegression(l1_ratio=1, solver="liblinear", intercept_scaling=100)
    logits, start = np.zeros((len(rows), len(l1))), time.perf_counter()
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        for place, row in enumerate(rows):
            training = np.delete(X, row, axis=0), np.delete(y, row)
            for point, peer.C in enumerate(1 / l1):
                logits[place, point] = peer.fit(*training).decision_function(X[[row]])[0]
    return (time.perf_counter() - start) / len(rows), logits


def tight_logit(X: np.ndarray, y: np.ndarray, l1: float, row: int, start: Any) -> float:
    """Newton steps on the deleted row's support, and then a check of the optimality conditions.

    Those conditions make it the optimum, whatever `start` suggested the support.
    """
    design = np.column_stack([X, np.ones(len(y))])
    A, labels, coef = np.delete(design, row, axis=0), np.delete(y, row), start.copy()
    pull = np.append(l1 * np.sign(coef[:-1]), 0)
    used = np.append(coef[:-1] != 0, True)
    for _ in range(4):
        p = expit(A[:, used] @ coef[used])
        hessian = (A[:, used].T * p * (1 - p)) @ A[:, used]
        coef[used] -= np.linalg.solve(hessian, (p - labels) @ A[:, used] + pull[used])
    gradient = (expit(A @ coef) - labels) @ A
    assert np.all(coef * pull >= 0) and np.all(np.abs(gradient[~used]) <= l1)
    assert np.abs(gradient + pull)[used].max() < 1e-9
    return float(design[row] @ coef)


def distances(X: np.ndarray, y: np.ndarray, l1: np.ndarray) -> list[str]:
    """Each side's largest error in a held-out logit, over the path and some rows."""
    worst = np.argsort(jl.loo(jl.Logistic(l2=0.0, l1=l1[-1]), X, y).log_score)[: CHECKED_FOLDS // 2]
    rows = np.append(worst, np.linspace(0, len(y) - 1, CHECKED_FOLDS // 2, dtype=int))
    ours, tight = np.zeros((2, len(rows), len(l1)))
    for point, value in enumerate(l1):
        held = jl.loo(jl.Logistic(l2=0.0, l1=value), X, y, keep_params=True)
        ours[:, point] = np.diff(np.asarray(held.log_proba)[rows], axis=1)[:, 0]
        starts = np.column_stack([held.params.coef, held.params.intercept])
        tight[:, point] = [tight_logit(X, y, value, row, starts[row]) for row in rows]
    return [f"{np.abs(each - tight).max():.0e}" for each in (ours, refits(X, y, l1, rows)[1])]


def standardised(name: str, directory: Path | None) -> tuple[np.ndarray, np.ndarray]:
    jax.config.update("jax_enable_x64", True)
    warnings.filterwarnings("ignore", ".*edge of the grid")
    X, y = datasets.load(name, directory)
    return np.ascontiguousarray(zscore(X)), y


def whole_path(X: np.ndarray, y: np.ndarray, l1: np.ndarray) -> Any:
    result = jl.sweep(MODEL, X, y, grid={"l1": l1}, progress=False)
    assert not result.status.any()
    return result.log_loss


def warm(name: str, directory: Path | None) -> list[str]:
    X, y = standardised(name, directory)
    l1, rows = jl.l1_grid(MODEL, X, y), np.linspace(0, len(y) - 1, PEER_FOLDS, dtype=int)

    def theirs() -> float:
        return refits(X, y, l1, rows)[0] * len(y) / baseline.CORES

    ours, other, ratio = in_turns(lambda: whole_path(X, y, l1), theirs, rounds=3)
    times = [show(ours), show(other), f"{ratio:.1f}", str(TARGETS[name])]
    return [f"{name}, {len(y):,} x {X.shape[1]:,}", *times, *distances(X, y, l1)]


def first_call(name: str, directory: Path | None) -> str:
    X, y = standardised(name, directory)
    seconds = timed(lambda: whole_path(X, y, jl.l1_grid(MODEL, X, y)))
    line = f"First call on {name}, with its grid: {show(seconds)}, in {peak_memory()}."
    if not has_glmnet():
        return line
    theirs = glmnet("cv", X=X, y=y, l1=jl.l1_grid(MODEL, X, y))[0]
    return f"{line} cv.glmnet with a fold for each row: {show(theirs)}."


def main() -> None:
    options = datasets.parser(__doc__, [*TARGETS, "Singh"]).parse_args()
    print(in_new_process(datasets.versions))
    if not has_glmnet():
        print("R with glmnet was not found, so the baseline is scikit-learn's liblinear.")
    names = [name for name in [*TARGETS, "Singh"] if options.only in (None, name)]
    names = [
        name for name in names if name in datasets.BUNDLED or datasets.exists(name, options.data)
    ]
    print_table("data|jaxlin|baseline|times sooner|target|jaxlin's error|the baseline's", [])
    for name in names:
        if name in TARGETS:
            print_row(in_new_process(warm, name, options.data))
    for name in names:
        if name in ("Golub", "Singh"):
            print(in_new_process(first_call, name, options.data))


if __name__ == "__main__":
    main()
