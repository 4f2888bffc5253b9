"""Seven optimizers on logistic regression, for one fit and for all leave-one-out refits.

Gradient ascent also runs at many step sizes. Above 2 over the largest curvature its iterates
oscillate, and above 2 over the penalty they grow without limit.
"""

import warnings
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax
from matplotlib.figure import Figure
from scipy.stats import zscore
from sklearn.datasets import load_breast_cancer

import jaxlin as jl
from benchmarks.datasets import read_table
from benchmarks.experiment import Results, main
from benchmarks.timing import print_table, show, warm_time
from jaxlin import plot

MODEL = jl.Logistic(l2=1.0)
BATCH = 32
STEPS = {"one fit": 3000, "all refits": 300}
FIELDS = "gap", "seconds", "compile_seconds", "status"
WITH_RATE = {
    "gradient ascent": optax.sgd,
    "minibatch SGD": lambda rate: optax.sgd(lambda step: rate / (1 + step / 10)),
    "momentum": partial(optax.sgd, momentum=0.9),
    "Adam": optax.adam,
}
WITH_SEARCH = {
    "conjugate gradient": jl.optim.conjugate_gradient(),
    "L-BFGS": optax.lbfgs(),
    "Newton": jl.optim.newton(),
}


def curvatures(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The eigenvalues of the objective's Hessian at the optimum, rising."""
    p, design = jl.fit(MODEL, X, y).proba(X), np.column_stack([X, np.ones(len(X))])
    penalty = np.diag(np.append(np.full(X.shape[1], MODEL.l2), 0))
    return np.linalg.eigvalsh((design.T * np.prod(np.asarray(p), axis=1)) @ design + penalty)


def race(X: np.ndarray, y: np.ndarray, name: str, optimizers: dict, **options: Any) -> Any:
    batches = {"batch_size": BATCH, "key": jax.random.key(0)} if "minibatch" in name else {}
    return jl.compare_optimizers(MODEL, X, y, optimizers=optimizers, **batches, **options)


def best_rate(X: np.ndarray, y: np.ndarray, name: str, rates: np.ndarray, steps: int) -> float:
    """The one that arrives in the fewest steps or, if none does, gets closest."""
    with warnings.catch_warnings(action="ignore", category=jl.FitWarning):
        tried = race(X, y, name, {name: WITH_RATE[name]}, learning_rates=rates, max_steps=steps)
    return tried[name].learning_rate


def run_table(
    X: np.ndarray, y: np.ndarray, steps: dict[str, int], n_rates: int = 11, seconds: float = 5
) -> Results:
    low, *_, high = curvatures(X, y)
    grids = dict.fromkeys(WITH_RATE, np.geomspace(2**-4, 2**6, n_rates) / high)
    grids["Adam"] = np.geomspace(1e-4, 10, n_rates)  # its steps do not follow the gradient's size
    results: Results = {"condition": high / low}
    for job, most in steps.items():
        rates = {name: best_rate(X, y, name, grid, most) for name, grid in grids.items()}
        optimizers = {name: WITH_RATE[name](rate) for name, rate in rates.items()} | WITH_SEARCH
        options = {"max_steps": most, "leave_one_out": job == "all refits"}
        traces = {n: race(X, y, n, {n: each}, **options)[n] for n, each in optimizers.items()}
        results[job] = {
            name: {field: getattr(trace, field) for field in FIELDS} | {"rate": rates.get(name)}
            for name, trace in traces.items()
        }
        results[f"_{job}"] = traces
    results["loo_seconds"] = warm_time(lambda: jl.loo(MODEL, X, y), seconds)
    return results


def sweep_rates(X: np.ndarray, y: np.ndarray, rates: np.ndarray, steps: int = 300) -> Results:
    """Gradient ascent at all rates in one compiled call."""
    fitted = jl.fit(MODEL, X, y)

    def loss(params: jl.Linear) -> jax.Array:
        return -jl.log_posterior(MODEL, params, X, y)

    def descend(rate: jax.Array) -> Any:
        start = jax.tree.map(np.zeros_like, fitted.params)
        return jl.optim.minimize(loss, start, optax.sgd(rate), max_steps=steps, trace=True)

    found = jax.jit(jax.vmap(descend))(rates)
    gaps = np.asarray(found.trace.values - loss(fitted.params))
    limits = {"curvature": 2 / curvatures(X, y)[-1], "penalty": 2 / MODEL.l2}
    return {"rates": rates, "gaps": gaps, "status": np.asarray(found.status), "limits": limits}


def run(directory: Path) -> Results:
    pima = read_table(directory, "pima")
    tables = {
        "Pima, standardised": (zscore(pima.drop(columns="target").to_numpy()), pima["target"]),
        "breast cancer, raw": load_breast_cancer(return_X_y=True),
    }
    results = {name: run_table(X, np.asarray(y), STEPS) for name, (X, y) in tables.items()}
    for name, found in results.items():
        print(f"\n{name}: condition {found['condition']:.2g}, loo {show(found['loo_seconds'])}")
        rows = [[n, *(_cell(found[f"_{job}"][n]) for job in STEPS)] for n in found["one fit"]]
        print_table("|".join(["optimizer", *STEPS]), rows)
    steps = sweep_rates(*tables["Pima, standardised"], np.geomspace(1e-5, 10, 61))
    return {"tables": results, "step_sizes": steps}


def _cell(trace: Any) -> str:
    if trace.status:
        return f"gap {trace.gap[-1]:.2g} after {show(trace.seconds[-1])}"
    return f"{trace.steps} steps, {show(trace.seconds[-1])}"


def draw(results: Results) -> Figure:
    figure = Figure((12, 3.6 * len(results["tables"]) + 3.8), layout="constrained")
    *rows, last = figure.subplots(len(results["tables"]) + 1, 3)
    for row, (name, found) in zip(rows, results["tables"].items(), strict=True):
        views = ("one fit", "steps"), ("one fit", "seconds"), ("all refits", "seconds")
        for ax, (job, by) in zip(row, views, strict=True):
            plot.optimizer_traces(found[f"_{job}"], by=by, ax=ax).get_legend().remove()
            ax.set_title(f"{name}: {job}")
        row[2].axvline(found["loo_seconds"], color="0.6", linewidth=3, label="jl.loo, finished")
    figure.legend(*row[2].get_legend_handles_labels(), loc="outside upper center", ncols=8)
    _draw_step_sizes(last, **results["step_sizes"])
    return figure


def _draw_step_sizes(row: Any, rates: Any, gaps: Any, status: Any, limits: Any) -> None:
    low, high = limits["curvature"], limits["penalty"]
    examples = {
        "slow": low / 300,
        "quick": low / 2,
        "oscillating": 3 * low,
        "diverging": 1.3 * high,
    }
    looks = zip(("#0072B2", "#009E73", "#E69F00", "#D55E00"), ("--", "-", "-", ":"), strict=True)
    for (name, rate), (colour, dashes) in zip(examples.items(), looks, strict=True):
        nearest = np.argmin(np.abs(np.log(rates / rate)))
        for ax in row[:2]:
            label = f"{rates[nearest]:.2g}: {name}"
            ax.plot(gaps[nearest, :41], dashes, color=colour, label=label)
    row[0].set(yscale="log", ylim=(1e-7, 1e12), title="Pima: gradient ascent by step size")
    row[1].set(ylim=(0, 8 * gaps[0, 0]), title="The same, on a linear scale")
    for ax in row[:2]:
        ax.set(xlabel="steps", ylabel="gap to the optimum")
    row[0].legend(fontsize="small")
    ends = np.clip([each[np.isfinite(each)][-1] for each in gaps], 1e-12, 1e12)
    for kind, look in (("OK", "o"), ("MAX_STEPS", "s"), ("DIVERGED", "x")):
        chosen = status == jl.Status[kind]
        colour = {"o": "#009E73", "s": "#0072B2", "x": "#D55E00"}[look]
        row[2].loglog(rates[chosen], ends[chosen], look, color=colour, markersize=4, label=kind)
    for (name, limit), dashes in zip(limits.items(), ("--", ":"), strict=True):
        row[2].axvline(limit, color="0.4", linestyle=dashes, label=f"2 / {name}")
    title = f"After {gaps.shape[1] - 1} steps"
    row[2].set(xlabel="step size", ylabel="gap, cut to 1e-12 ... 1e12", title=title)
    row[2].legend(fontsize="small")


if __name__ == "__main__":
    main("optimizers", __doc__, run, draw, ["pima.csv.gz"])
