"""`Cox` and `Ordinal`, beside refits in R. It needs R with survival, MASS and glmnet.

python -m benchmarks.coupled --data DIR [--only NAME]
"""

import os
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax
from scipy.stats import zscore

import jaxlin as jl
from benchmarks import baseline, datasets
from benchmarks.regression import in_turns
from benchmarks.timing import in_new_process, peak_memory, print_row, print_table, show, timed

LASSO = jl.Cox(l2=0.0, standardize=True, ties="breslow")  # as glmnet has it
# The model, R's quickest way to refit it, and the calls that a user of R would loop over.
CASES = {
    "pbc": (jl.Cox(l2=0.0), "coxph.fit", ["coxph", "coxph of a matrix"]),
    "rotterdam": (jl.Cox(l2=0.0), "coxph.fit", ["coxph"]),
    "Golub": (LASSO, "glmnet", ["glmnet"]),
    "housing": (jl.Ordinal(l2=0.0), "polr", ["polr"]),
}
PEER_FOLDS, CHECKED_FOLDS = 60, 6


def load(name: str, directory: Path) -> tuple[np.ndarray, np.ndarray]:
    """The complete rows. Golub's times are simulated from five genes, and a third are censored."""
    if name == "Golub":
        X, rng = datasets.load(name, directory)[0], np.random.default_rng(0)
        eta = zscore(X[:, rng.choice(X.shape[1], 5, replace=False)]) @ np.full(5, 0.6)
        times, ends = rng.exponential(np.exp(-eta)), rng.exponential(2.5, len(X))
        return X, np.column_stack([np.minimum(times, ends), times <= ends])
    frame = datasets.read_table(directory, name).dropna()
    if name == "housing":
        y = frame.pop("target").map({"Low": 0, "Medium": 1, "High": 2}).to_numpy()
    else:
        y = np.column_stack([frame.pop("time"), frame.pop("target")]).astype(float)
    return np.ascontiguousarray(pd.get_dummies(frame, drop_first=True).to_numpy(float)), y


def in_r(job: str, X: Any, y: Any, rows: Any, l1: Any = 0, *, tight: bool = False) -> Any:
    """The seconds for these folds on one thread, and their predictions."""
    arrays = {"X": X, "y": y, "n": len(X), "rows": rows, "l1": l1, "tight": tight}
    with tempfile.TemporaryDirectory() as folder:
        for name, values in arrays.items():
            np.asarray(values, float).tofile(Path(folder, name))
        command = ["Rscript", str(Path(__file__).with_name("coupled_refits.R")), folder, job]
        subprocess.run(command, check=True, env=os.environ | {"OPENBLAS_NUM_THREADS": "1"})
        found = np.fromfile(Path(folder, "result"))
    return found[0], found[1:].reshape(len(rows), -1)


def validate(model: jl.Model, X: Any, y: Any, l1: Any) -> Any:
    if model is LASSO:
        result = jl.sweep(model, X, y, grid={"l1": l1}, progress=False)
    else:
        result = jl.loo(model, X, y, progress=False)
    assert not result.status.any()
    return result.log_loss


def predictions(model: jl.Model, X: Any, y: Any) -> np.ndarray:
    held = jl.loo(model, X, y)
    return held.predictions[:, None] if held.classes is None else held.log_proba


def lasso_refit(model: jl.Cox, X: np.ndarray, y: np.ndarray, row: int) -> float:
    """Newton steps on a support without that row, and then a check of the optimality conditions."""
    rows, (times, events) = np.delete(X, row, axis=0), np.delete(y, row, axis=0).T
    sd, Z = rows.std(axis=0), zscore(rows)
    coef = jl.fit(model, rows, np.delete(y, row, axis=0)).params.coef * sd
    on, at_risk = coef != 0, np.where(times >= times[events > 0, None], 0, -np.inf)
    for _ in range(5):
        p = softmax(Z @ coef + at_risk, axis=1)
        gradient, means = (p.sum(axis=0) - events) @ Z, p @ Z[:, on]
        hessian = Z[:, on].T * p.sum(axis=0) @ Z[:, on] - means.T @ means
        coef[on] -= np.linalg.solve(hessian, slope := gradient[on] + model.l1 * np.sign(coef[on]))
    assert np.abs(slope).max() < 1e-9 and np.abs(gradient).max() <= model.l1 + 1e-9
    return X[row] @ (coef / sd)


def warm(name: str, directory: Path) -> list[str]:
    (X, y), (model, job, _) = load(name, directory), CASES[name]
    l1 = jl.l1_grid(model, X, y) if model is LASSO else 0
    rows = np.linspace(0, len(X) - 1, PEER_FOLDS // (1 + 5 * (model is LASSO)), dtype=int)

    def theirs() -> float:
        return in_r(job, X, y, rows, l1)[0] * len(X) / len(rows) / baseline.CORES

    own, other, ratio = in_turns(lambda: validate(model, X, y, l1), theirs, rounds=5)
    checked = rows[:: len(rows) // CHECKED_FOLDS]
    usual = in_r(job, X, y, checked, l1)[1]
    if model is LASSO:
        model, usual = replace(model, l1=l1[25]), usual[:, 25:26]
        tight = np.array([[lasso_refit(model, X, y, row)] for row in checked])
    else:
        tight = in_r(job, X, y, checked, tight=True)[1]
    errors = [f"{np.abs(e - tight).max():.0e}" for e in (predictions(model, X, y)[checked], usual)]
    title = f"`{type(model).__name__}`, {name}, {len(X):,} x {X.shape[1]:,}"
    return [title, f"`{job}`", show(own), show(other), f"**{ratio:.1f}**", *errors]


def first_call(name: str, directory: Path) -> list[str]:
    (X, y), (model, _, jobs), l1 = load(name, directory), CASES[name], []

    def script() -> Any:
        l1.extend(jl.l1_grid(model, X, y) if model is LASSO else [0])
        return validate(model, X, y, np.array(l1))

    own, memory = timed(script), peak_memory()
    rows = np.linspace(0, len(X) - 1, min(len(X), 20 if model is LASSO else 300), dtype=int)
    loops = [f"{job}, {show(in_r(job, X, y, rows, l1)[0] * len(X) / len(rows))}" for job in jobs]
    return [show(own), "; ".join(loops), memory]


def main() -> None:
    options = datasets.parser(__doc__, list(CASES)).parse_args()
    print(in_new_process(datasets.versions))
    header = "case|peer|jaxlin, warm|baseline|times as fast|jaxlin's error|the peer's"
    print_table(f"{header}|first call|a loop in R|peak memory", [])
    for name in CASES:
        if options.only in (None, name) and datasets.exists(name, options.data):
            parts = (in_new_process(part, name, options.data) for part in (warm, first_call))
            print_row([cell for part in parts for cell in part])


if __name__ == "__main__":
    main()
