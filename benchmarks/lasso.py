"""The lasso and the elastic net, beside glmnet's refits. It needs R with glmnet.

python -m benchmarks.lasso [--data DIR] [--only NAME] [--part paths|first|studies]
"""

import os
import subprocess
import tempfile
import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import numpy as np
from matplotlib.figure import Figure
from scipy.special import log_softmax

import jaxlin as jl
from benchmarks import baseline, datasets
from benchmarks.regression import in_turns
from benchmarks.timing import in_new_process, peak_memory, print_row, print_table, show, timed
from jaxlin import plot

MODEL, KEY = jl.Logistic(l2=0.0, standardize=True), 0
PATHS = ["Golub", "Singh", "colon", "Khan", "sonar", "arrhythmia", "ionosphere", "breast cancer"]
PATHS += ["spambase"]
FIRST = ["Golub", "Singh", "colon", "sonar", "arrhythmia"]
PEER_FOLDS, CHECKED_FOLDS = 20, 6


def load(name: str, directory: Path | None) -> tuple[np.ndarray, np.ndarray]:
    """Arrhythmia is its largest class against the rest, in the columns that are not rare."""
    warnings.filterwarnings("ignore", category=jl.FitWarning)
    X, y = datasets.load(name, directory)
    if name == "arrhythmia":
        X = np.where(np.isnan(X), np.nanmean(X, axis=0), X)
        X = np.ascontiguousarray(X[:, np.sum(np.median(X, axis=0) != X, axis=0) >= 10])
        y = (y == np.bincount(y).argmax()).astype(int)
    return X, y


def glmnet(job: str, X: np.ndarray, y: np.ndarray, training: Any, l1: Any, l2: Any = 0) -> Any:
    """What glmnet_refits.R writes, from a run on one thread."""
    arrays = {"X": X, "y": y, "training": training, "l1": l1, "l2": l2 + np.zeros_like(l1)}
    family = "binomial" if y.max() == 1 else "multinomial"
    with tempfile.TemporaryDirectory() as folder:
        for name, values in arrays.items():
            np.asarray(values, float).tofile(Path(folder, name))
        command = ["Rscript", str(Path(__file__).with_name("glmnet_refits.R")), folder, job, family]
        environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
        subprocess.run(command, check=True, env=environment, stdout=subprocess.DEVNULL)
        return np.fromfile(Path(folder, "result"))


def without(rows: np.ndarray, n_rows: int) -> np.ndarray:
    return np.arange(n_rows)[None] != rows[:, None]


def tight_log_proba(X: np.ndarray, y: np.ndarray, l1: float, row: int, start: jl.Linear) -> Any:
    """Newton steps on the deleted row's support, and then a check of the optimality conditions.

    Those conditions make it the optimum, whatever `start` suggested the support.
    """
    kept, n_classes = np.arange(len(y)) != row, y.max() + 1
    mean, sd = X[kept].mean(axis=0), X[kept].std(axis=0)
    design = np.column_stack([(X - mean) / np.where(sd > 0, sd, np.inf), np.ones(len(y))])
    coef = np.atleast_2d(start.coef)
    coef = np.column_stack([coef * sd, start.intercept + coef @ mean])
    coef = np.pad(coef, ((n_classes - len(coef), 0), (0, 0)))  # of two classes, the first has 0
    pull = np.pad(l1 * np.sign(coef[:, :-1]), ((0, 0), (0, 1)))
    (classes, columns), own = np.nonzero(coef), np.eye(n_classes)[y[kept]]
    A = design[kept][:, columns]
    for _ in range(5):
        p = np.exp(log_softmax(design[kept] @ coef.T, axis=1))
        gradient, B = (p - own).T @ design[kept], A * p[:, classes]
        hessian = (B.T @ A) * (classes[:, None] == classes) - B.T @ B
        slope = (gradient + pull)[classes, columns]
        coef[classes, columns] -= np.linalg.lstsq(hessian, slope, rcond=1e-12)[0]
    assert np.all(coef * pull >= 0) and np.abs(gradient).max() <= l1 + 1e-9
    assert np.abs(slope).max() < 1e-9
    return log_softmax(design[row] @ coef.T)


def distances(X: np.ndarray, y: np.ndarray, l1: np.ndarray) -> list[str]:
    """Each side's largest error in a held-out log probability, on the hardest rows and others."""
    hardest = np.argsort(jl.loo(replace(MODEL, l1=l1[-1]), X, y).log_score)[: CHECKED_FOLDS // 2]
    rows = np.append(hardest, np.linspace(0, len(y) - 1, CHECKED_FOLDS // 2, dtype=int))
    eta = glmnet("predict", X, y, without(rows, len(y)), l1)[1:].reshape(len(rows), len(l1), -1)
    theirs = log_softmax(np.pad(eta, ((0, 0), (0, 0), (y.max() + 1 - eta.shape[2], 0))), axis=2)
    errors = []
    for point in range(len(l1) - 1, 0, -7):
        held = jl.loo(replace(MODEL, l1=l1[point]), X, y, keep_params=True)
        for place, row in enumerate(rows):
            start = jax.tree.map(lambda each, row=row: np.asarray(each)[row], held.params)
            tight = tight_log_proba(X, y, l1[point], row, start)
            errors.append(np.abs([held.log_proba[row] - tight, theirs[place, point] - tight]))
    return [f"{error:.0e}" for error in np.max(errors, axis=(0, 2))]


def whole_path(X: np.ndarray, y: np.ndarray, l1: np.ndarray) -> Any:
    result = jl.sweep(MODEL, X, y, grid={"l1": l1}, progress=False)
    assert not result.status.any()
    return result.log_loss


def compared(
    title: str, X: np.ndarray, ours: Callable[[], Any], theirs: Callable[[], float]
) -> Any:
    """`theirs` gives glmnet's seconds on one thread."""
    own, other, ratio = in_turns(ours, lambda: theirs() / baseline.CORES, rounds=3)
    return [f"{title}, {len(X):,} x {X.shape[1]:,}", show(own), show(other), f"**{ratio:.1f}**"]


def path(name: str, directory: Path | None) -> list[str]:
    X, y = load(name, directory)
    l1, rows = jl.l1_grid(MODEL, X, y), np.linspace(0, len(y) - 1, PEER_FOLDS, dtype=int)

    def theirs() -> float:
        return glmnet("predict", X, y, without(rows, len(y)), l1)[0] * len(y) / len(rows)

    return [*compared(name, X, lambda: whole_path(X, y, l1), theirs), *distances(X, y, l1)]


def first_call(name: str, directory: Path | None) -> list[str]:
    X, y = load(name, directory)
    seconds, memory = timed(lambda: whole_path(X, y, jl.l1_grid(MODEL, X, y))), peak_memory()
    theirs = glmnet("cv", X, y, np.ones(len(y)), jl.l1_grid(MODEL, X, y))[0]
    return [name, show(seconds), memory, show(theirs)]


def nested(X: np.ndarray, y: np.ndarray) -> tuple[Callable[[], Any], Callable[[], float]]:
    """Each of ten folds is chosen for by the other nine, among 20 penalties with l2 = l1."""
    folds, l1 = jl.kfold(jax.random.key(KEY), y, 10), jl.l1_grid(MODEL, X, y, size=20)
    model = jl.Tuned(MODEL, {("l1", "l2"): np.column_stack([l1, l1])})
    training = [(folds != outer) & (folds != inner) for outer in range(10) for inner in range(10)]
    return (
        lambda: jl.loo(model, X, y, groups=folds, progress=False),
        lambda: glmnet("predict", X, y, training, l1, l1)[0],
    )


def halves(X: np.ndarray, y: np.ndarray) -> tuple[Callable[[], Any], Callable[[], float]]:
    """glmnet fits each half at that one penalty, without a path."""
    l1, rng = jl.l1_grid(MODEL, X, y)[25], np.random.default_rng(KEY)
    training = [np.argsort(np.lexsort((rng.random(len(y)), y))) % 2 for _ in range(100)]
    return (
        lambda: jl.stability(jax.random.key(KEY), replace(MODEL, l1=l1), X, y, progress=False),
        lambda: glmnet("fit", X, y, training, [l1 / 2])[0],
    )


def picture(X: np.ndarray, y: np.ndarray) -> tuple[Callable[[], Any], Callable[[], float]]:
    """Each side draws on no device."""
    l1 = jl.l1_grid(MODEL, X, y)
    return (
        lambda: plot.coefficient_path(MODEL, X, y, l1=l1, ax=Figure().add_subplot()),
        lambda: glmnet("plot", X, y, np.ones((10, len(y))), l1)[0] / 10,
    )


def many_columns(X: np.ndarray, y: np.ndarray) -> tuple[Callable[[], Any], Callable[[], float]]:
    """Leave-one-out at the largest l1 that keeps 500 columns. glmnet fits that one penalty."""
    model = replace(MODEL, l2=10.0)
    fits = jl.l1_path(model, X, y)
    l1 = fits.l1[np.argmax(np.count_nonzero(fits.coef, axis=1) >= 500)]
    return (
        lambda: jl.loo(replace(model, l1=l1), X, y, progress=False),
        lambda: glmnet("predict", X, y, without(np.arange(len(y)), len(y)), [l1], 10.0)[0],
    )


STUDIES = {
    "an elastic net, nested in ten folds": (nested, ["Golub", "arrhythmia", "colon", "sonar"]),
    "`stability`, 100 halves": (halves, ["Golub", "arrhythmia", "colon"]),
    "`plot.coefficient_path`": (picture, ["Golub", "arrhythmia", "colon"]),
    "an elastic net that keeps 500 columns": (many_columns, ["Golub", "Singh"]),
}


def study(title: str, name: str, directory: Path | None) -> list[str]:
    X, y = load(name, directory)
    return [title, *compared(name, X, *STUDIES[title][0](X, y))]


def main() -> None:
    parser = datasets.parser(__doc__, PATHS)
    parser.add_argument("--part", choices=["paths", "first", "studies"])
    options = parser.parse_args()
    print(in_new_process(datasets.versions))
    subprocess.run(["Rscript", "-e", "cat('glmnet', format(packageVersion('glmnet')))"], check=True)
    wanted = [name for name in PATHS if options.only in (None, name)]
    names = [n for n in wanted if n in datasets.BUNDLED or datasets.exists(n, options.data)]
    if options.part in (None, "paths"):
        print_table("data|jaxlin, warm|baseline|times as fast|jaxlin's error|baseline's error", [])
        for name in names:
            print_row(in_new_process(path, name, options.data))
    if options.part in (None, "first"):
        print_table("data|jaxlin's first call|peak memory|`cv.glmnet`", [])
        for name in filter(FIRST.__contains__, names):
            print_row(in_new_process(first_call, name, options.data))
    if options.part in (None, "studies"):
        print_table("study|data|jaxlin, warm|baseline|times as fast", [])
        for title, (_, own) in STUDIES.items():
            for name in filter(own.__contains__, names):
                print_row(in_new_process(study, title, name, options.data))


if __name__ == "__main__":
    main()
