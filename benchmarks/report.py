"""What `report` costs, beside one `loo`; and a nested one on pbc, beside one nested `loo`.

python -m benchmarks.report [--data DIR]
"""

from functools import partial
from typing import Any

import jax
import numpy as np
from sklearn.datasets import load_breast_cancer, load_diabetes, load_wine

import jaxlin as jl
from benchmarks import datasets
from benchmarks.timing import in_new_process, print_table, show, timed, warm_time
from jaxlin.basis import Columns, Spline

ROUNDS, FOUR_YEARS = 3, 1461
LOGISTIC = jl.Logistic(standardize=True)


def measure(name: str, model: jl.Model, X: Any, y: Any, groups: Any = None) -> list[str]:
    jax.config.update("jax_enable_x64", True)
    report, loo = (partial(verb, model, X, y, groups=groups) for verb in (jl.report, jl.loo))
    first = timed(report)
    ours, one = np.median([[warm_time(report), warm_time(loo)] for _ in range(ROUNDS)], axis=0)
    return [name, show(first), show(ours), show(one), f"**{ours / one:.0f}**"]


def pbc_first_call(frame: Any, verb: str) -> float:
    """Four-year deaths, with four splines and ten penalties. `loo` gets the rows already filled."""
    frame = frame[(frame["time"] > FOUR_YEARS) | (frame["target"] == 1)]
    X, y = frame.drop(columns=["time", "target"]), frame["time"] <= FOUR_YEARS
    curved, impute = ["age", "bili", "albumin", "protime"], verb == "report"
    others = [name for name in X if name not in curved]
    basis = Columns(curved, Spline.at_quantiles(X[curved])) + Columns(others)
    model = jl.Encoded(jl.WithBasis(LOGISTIC, basis), impute=impute)
    tuned = jl.Tuned(model, {"model.model.l2": np.logspace(-1, 2.5, 10)})
    rows = X if impute else X.fillna(X.mean(numeric_only=True))
    return timed(partial(getattr(jl, verb), tuned, rows, y, progress=False))


def main() -> None:
    options = datasets.parser(__doc__, ["indo_rct", "pbc"]).parse_args()
    print(in_new_process(datasets.versions))
    X, y = load_breast_cancer(return_X_y=True)
    jobs = [
        ("diabetes, ridge, 442 x 10", jl.GLM(standardize=True), *load_diabetes(return_X_y=True)),
        ("wine, three classes, 178 x 13", LOGISTIC, *load_wine(return_X_y=True)),
        ("breast cancer in 10 groups", LOGISTIC, X, y, np.arange(len(y)) % 10),
    ]
    if datasets.exists("indo_rct", options.data):
        frame = datasets.read_table(options.data, "indo_rct")
        trial = jl.Encoded(LOGISTIC), frame.drop(columns=["target", "group"]), frame["target"]
        jobs += [("indo_rct by its 4 sites", *trial, frame["group"])]
        jobs += [("indo_rct, 602 x 7, with 41,317 pairs", *trial)]
    rows = [in_new_process(measure, *job) for job in jobs]
    print_table("job|first call|warm|one `loo`, warm|times as long", rows)
    if datasets.exists("pbc", options.data):
        frame = datasets.read_table(options.data, "pbc")
        ours, one = (in_new_process(pbc_first_call, frame, verb) for verb in ("report", "loo"))
        row = ["pbc, 345 x 17", show(ours), show(one), f"**{ours / one:.1f}**", "6"]
        print_table("first calls|nested `report`|one nested `loo`|times as long|target", [row])


if __name__ == "__main__":
    main()
