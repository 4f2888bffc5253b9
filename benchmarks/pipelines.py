"""Steps within each fold: imputation, nested selection, and principal components.

python -m benchmarks.pipelines --data DIR [--only NAME]
"""

import itertools
from functools import partial
from typing import Any

import jax
import numpy as np
import pandas as pd
from scipy.stats import zscore
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import jaxlin as jl
from benchmarks import baseline, datasets
from benchmarks.timing import in_new_process, median_time, print_table, show, timed, warm_time

ROUNDS = 3
KS, PENALTIES = [5, 20, 50], np.logspace(-1, 3, 5)
TIGHT = {"solver": "newton-cholesky", "tol": 1e-12}


def error_of(held: jl.HeldOut, peer: Any, X: Any, y: np.ndarray, rows: Any) -> str:
    """The largest in a log probability, over these rows."""
    errors = []
    for row in rows:
        kept = np.arange(len(y)) != row
        score = peer.fit(X[kept], y[kept]).decision_function(X[~kept])[0]
        errors.append(np.abs(held.log_proba[row] + np.logaddexp(0, [score, -score])).max())
    return f"{max(errors):.0e}"


def fastest(pipeline: Any, X: np.ndarray, y: np.ndarray) -> str:
    """The solver with which `pipeline(solver)` is quickest."""
    seconds = {
        solver: baseline.refit(pipeline(solver), X, y, np.arange(5))[1]
        for solver in baseline.SOLVERS
    }
    return min(seconds, key=seconds.__getitem__)


def credit(frame: pd.DataFrame) -> list[str]:
    jax.config.update("jax_enable_x64", True)
    X, y = frame.drop(columns="target"), (frame["target"] == "good").to_numpy(int)
    typical = {**X.mode().iloc[0], **X.mean(numeric_only=True)}
    model = jl.Encoded(jl.Logistic(standardize=True), impute=True)
    imputed, filled = (partial(jl.loo, model, rows, y) for rows in (X, X.fillna(typical)))
    first = timed(imputed)
    ours, theirs = np.median([[warm_time(imputed), warm_time(filled)] for _ in range(ROUNDS)], 0)

    text = make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder(drop="first"))
    numbers = make_column_selector(dtype_include="number")
    columns = make_column_transformer(
        (SimpleImputer(), numbers), remainder=text, sparse_threshold=0
    )
    peer = make_pipeline(columns, StandardScaler(), LogisticRegression(**TIGHT))
    rows = np.append(np.arange(10), np.flatnonzero(X.isna().any(axis=1))[:10])
    error = error_of(imputed(), peer, X, y, rows)
    cells = f"{show(theirs)}, filled beforehand", f"**{ours / theirs:.1f}** as long"
    return ["credit, 455 missing values", show(ours), *cells, error, show(first)]


def colon(X: np.ndarray, y: np.ndarray) -> list[str]:
    jax.config.update("jax_enable_x64", True)
    X, n = zscore(np.log(X)), len(y)
    model = jl.Tuned(jl.SelectFeatures(jl.Logistic(), k=5), grid={"k": KS, "model.l2": PENALTIES})
    call = partial(jl.loo, model, X, y)
    first = timed(call)

    def pipeline(k: int, l2: float, **options: Any) -> Any:
        return make_pipeline(SelectKBest(k=k), LogisticRegression(C=1 / l2, **options))

    settings = list(itertools.product(KS, PENALTIES))
    solvers = {
        each: fastest(lambda solver, each=each: pipeline(*each, solver=solver), X, y)
        for each in settings
    }

    def peer() -> float:
        folds = (
            baseline.refit(pipeline(*each, solver=solver), X, y, np.arange(6))
            for each, solver in solvers.items()
        )
        return sum(seconds for _, seconds in folds) * n * (n - 1) / baseline.CORES

    ours, theirs = np.median([[warm_time(call), peer()] for _ in range(ROUNDS)], 0)

    def inner_loss(setting: Any) -> float:
        """Within the first fold."""
        values = baseline.refit(pipeline(*setting, **TIGHT), X[1:], y[1:], np.arange(n - 1))[0]
        return -values[np.arange(n - 1), y[1:]].mean()

    error = error_of(call(), pipeline(*min(settings, key=inner_loss), **TIGHT), X, y, [0])
    cells = f"{show(theirs)} (each setting's fastest)", f"**{theirs / ours:.0f}**"
    return ["colon, nested over 3 `k` and 5 `l2`", show(ours), *cells, error, show(first)]


def golub(X: np.ndarray, y: np.ndarray) -> list[str]:
    jax.config.update("jax_enable_x64", True)
    X = zscore(X)
    call = partial(jl.loo, jl.PrincipalComponents(jl.Logistic(), k=10), X, y)
    first = timed(call)

    def pipeline(svd_solver: str, **options: Any) -> Any:
        return make_pipeline(PCA(10, svd_solver=svd_solver), LogisticRegression(**options))

    peers = {svd: pipeline(svd) for svd in ("randomized", "full", "arpack")}
    svd = min(peers, key=lambda svd: baseline.refit(peers[svd], X, y, np.arange(5))[1])
    solver = fastest(lambda solver: pipeline(svd, solver=solver), X, y)

    def peer() -> float:
        per_fold = baseline.refit(pipeline(svd, solver=solver), X, y, np.arange(20))[1]
        return per_fold * len(y) / baseline.CORES

    median_time(call, 0)
    ours, theirs = np.median([[median_time(call), peer()] for _ in range(ROUNDS)], 0)
    error = error_of(call(), pipeline("full", **TIGHT), X, y, range(20))
    cells = f"{show(theirs)} ({svd}, {solver})", f"**{theirs / ours:.0f}**"
    return ["Golub, ten components", show(ours), *cells, error, show(first)]


def main() -> None:
    options = datasets.parser(__doc__, ["credit", "colon", "Golub"]).parse_args()
    print(in_new_process(datasets.versions))
    rows = []
    for name, job in {"credit": credit, "colon": colon, "Golub": golub}.items():
        if options.only in (None, name) and datasets.exists(name, options.data):
            table = (datasets.read_table(options.data, name),) if job is credit else None
            rows.append(in_new_process(job, *(table or datasets.load(name, options.data))))
    print_table("job|jaxlin, warm|baseline, extrapolated|ratio|error|first call", rows)


if __name__ == "__main__":
    main()
