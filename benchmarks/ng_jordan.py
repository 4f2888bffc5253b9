"""Figure 1 of Ng and Jordan (2001): naive Bayes against logistic regression, by training size.

The paper leaves some details open. These choices are ours, and are the same for all panels:

- A split is random, with both classes in it, and is tested on at most `TEST_ROWS` other rows.
- Continuous inputs are scaled to [0, 1], and have one variance each, plus an epsilon. Ours is 0.001
  times the largest variance.
- Discrete inputs have Laplace smoothing. `ng_jordan_panels.py` says how they are coded.
- The paper's logistic regression has no penalty, and ours has the `VANISHING` one.
- For a separable set, the paper draws a random separating plane by MCMC. Ours comes from
  `separating_planes.py`, and a set counts as separable if the fitted model separates it.
- The paper calls lenses "hard vs. soft", but has 23 training rows. So our classes are "no lenses"
  and "either kind of lens".
"""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from matplotlib.figure import Figure
from threadpoolctl import threadpool_limits

import jaxlin as jl
from benchmarks.datasets import read_table
from benchmarks.experiment import Results, main
from benchmarks.ng_jordan_panels import RECIPES, Panel, load_panel
from benchmarks.separating_planes import random_plane
from benchmarks.timing import print_table

SPLITS = 1000
BLOCK = 20  # splits that are fitted together, and share a sample of test rows
TEST_ROWS = 1200
WEAK, VANISHING = 1e-2, 1e-6  # penalties
CURVES = {"naive_bayes": "naive Bayes", "logistic": "logistic", "weak": f"logistic, l2 = {WEAK}"}


def naive_bayes(panel: Panel) -> jl.Model:
    if panel.levels is None:
        return jl.GaussianNB(tie_classes=True, var_smoothing=1e-3, smooth_by_largest=True)
    return jl.CategoricalNB(n_categories=panel.levels, class_alpha=1.0)


def draw_rows(rng: np.random.Generator, y: np.ndarray, size: int) -> np.ndarray:
    while np.ptp(y[rows := rng.choice(len(y), size, replace=False)]) == 0:
        pass
    return rows


@jax.jit
def fit_each(model: jl.Model, X: Any, y: Any, weights: Any) -> jl.Fit:
    """In turn, since a `vmap` would take every fit as far as the slowest."""
    fit = partial(jl.fit, model, weights=weights, n_classes=2, tol=10.0)
    return jax.lax.map(lambda rows: fit(*rows), (X, y))


@jax.jit
@partial(jax.vmap, in_axes=(0, None))
def predict_each(rule: jl.Fit | jl.Linear, X: Any) -> Any:
    gaussian = isinstance(rule, jl.Fit) and isinstance(rule.model, jl.GaussianNB)
    return (rule.linear if gaussian else rule).predict(X)


plane_each = jax.jit(jax.vmap(random_plane, (0, 0, 0, 0, None)))


def in_blocks(fn: Any, *stacks: Any) -> Any:
    """`fn` of equal blocks along the first axis, so that one program serves any count."""
    count = len(stacks[-1])
    blocks = np.resize(np.arange(count), (-(-count // BLOCK), BLOCK))
    parts = [fn(*jax.tree.map(lambda each, b=block: each[b], stacks)) for block in blocks]
    return jax.tree.map(lambda *each: np.concatenate(each)[:count], *parts)


def fit_planes(rng: Any, X: Any, y: Any, weights: Any) -> tuple[jl.Linear, jl.Linear, Results]:
    """For each training set, the paper's plane and the weakly penalised one."""

    def fitted(l2: float, chosen: np.ndarray) -> jl.Fit:
        model = jl.Logistic(l2=l2)
        return in_blocks(lambda X, y: fit_each(model, X, y, weights), X[chosen], y[chosen])

    def separates(planes: jl.Linear) -> np.ndarray:
        scores = np.einsum("smd,sd->sm", X, planes.coef) + planes.intercept[:, None]
        return np.all((2 * y - 1) * scores > 0, axis=1)

    weak = fitted(WEAK, np.ones(len(X), bool))
    planes, failed = jax.tree.map(np.copy, weak.params), weak.status != 0
    if (rest := ~separates(planes)).any():
        free = fitted(VANISHING, rest)
        planes.coef[rest], planes.intercept[rest] = free.params.coef, free.params.intercept
        failed[rest] |= free.status != 0
    if (separable := separates(planes)).any():
        keys = rng.integers(2**32, size=(len(X), 2), dtype=np.uint32)
        starts = jax.tree.map(lambda each: each[separable], (keys, planes, X, y))
        drawn = in_blocks(lambda *block: plane_each(*block, 10 + int(weights.sum())), *starts)
        planes.coef[separable], planes.intercept[separable] = drawn.coef, drawn.intercept
    return planes, weak.params, {"separable": separable.mean(), "failed": failed.sum()}


def run_size(rng: Any, panel: Panel, size: int, padded: int, splits: int) -> Results:
    """Rows beyond `size` repeat the last, with weight 0."""
    drawn = np.array([draw_rows(rng, panel.y, size) for _ in range(splits)])
    rows, weights = np.pad(drawn, ((0, 0), (0, padded - size)), "edge"), np.arange(padded) < size
    *planes, facts = fit_planes(rng, panel.design[rows], panel.y[rows], weights)

    def errors(rows: np.ndarray, *planes: Any) -> np.ndarray:
        test = rng.choice(len(panel.y), min(len(panel.y), TEST_ROWS), replace=False)
        bayes = fit_each(naive_bayes(panel), panel.inputs[rows], panel.y[rows], weights)
        said = [predict_each(bayes, panel.inputs[test])]
        said += [predict_each(each, panel.design[test]) for each in planes]
        unseen = np.ones((len(rows), len(panel.y)), bool)
        np.put_along_axis(unseen, rows, False, axis=1)
        return np.mean(np.array(said) != panel.y[test], axis=2, where=unseen[:, test]).T

    means = in_blocks(lambda *block: errors(block[-1], *block[:-1]), *planes, rows).mean(axis=0)
    return dict(zip(CURVES, means, strict=True)) | facts


def run_panel(panel: Panel, sizes: list[int], splits: int) -> Results:
    began = time.perf_counter()
    jax.config.update("jax_enable_x64", True)
    rng = np.random.default_rng(0)
    with threadpool_limits(1):
        points = [run_size(rng, panel, size, max(sizes), splits) for size in sizes]
    curves = {key: np.array([point[key] for point in points]) for key in points[0]}
    return {"sizes": sizes, **curves, "seconds": time.perf_counter() - began}


def compared(ours: Results, published: Any) -> Results:
    paper = {key: published[f"{key}_error"].to_numpy() for key in ("naive_bayes", "logistic")}

    def leaders(curves: Results) -> list[str]:
        ahead = curves["naive_bayes"][[0, -1]] < curves["logistic"][[0, -1]]
        return np.where(ahead, "NB", "LR").tolist()

    distance = {key: np.abs(ours[key] - paper[key]).mean() for key in paper}
    distance["weak"] = np.abs(ours["weak"] - paper["logistic"]).mean()
    paper["leaders"] = leaders(paper)
    return ours | {"published": paper, "distance": distance, "leaders": leaders(ours)}


def run(directory: Path) -> Results:
    published = dict(list(read_table(directory, "ng_jordan_figure1").groupby("panel")))
    panels = {name: load_panel(name, directory) for name in RECIPES}
    # Small fits keep one core busy, so each core takes panels of its own, the longest first.
    order = sorted(panels, key=lambda n: -panels[n].design.shape[1] * published[n].m.sum())
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        jobs = {n: pool.submit(run_panel, panels[n], list(published[n].m), SPLITS) for n in order}
    results = {name: compared(jobs[name].result(), published[name]) for name in panels}
    rows = [
        [name, *(f"{value:.3f}" for value in found["distance"].values())]
        + [", ".join(each["leaders"]) for each in (found, found["published"])]
        + [f"{found['separable'].mean():.0%}", str(found["failed"].sum())]
        for name, found in results.items()
    ]
    print_table("panel|NB|LR|weak LR|leads first, last|in the paper|separable|failed", rows)
    return results


def draw(results: Results) -> Figure:
    figure = Figure((11, 2.5 * -(-len(results) // 3) + 0.6), layout="constrained")
    styles = {"naive_bayes": ("#0072B2", "-"), "logistic": ("#D55E00", "--"), "weak": ("k", ":")}
    for place, (name, found) in enumerate(results.items()):
        ax = figure.add_subplot(-(-len(results) // 3), 3, place + 1)
        for key, marker in (("naive_bayes", "o"), ("logistic", "s")):
            look = {"color": styles[key][0], "markersize": 4, "fillstyle": "none", "alpha": 0.6}
            label = f"{CURVES[key]}, published"
            ax.plot(found["sizes"], found["published"][key], marker, label=label, **look)
        for key, (colour, dashes) in styles.items():
            ax.plot(found["sizes"], found[key], dashes, color=colour, label=CURVES[key])
        ax.set(title=name.replace("_", " "), xlabel="training rows", ylabel="test error")
    figure.legend(*ax.get_legend_handles_labels(), loc="outside upper center", ncols=5)
    return figure


if __name__ == "__main__":
    tables = sorted({"ng_jordan_figure1", *(file for file, _ in RECIPES.values())})
    main("ng_jordan", __doc__, run, draw, [f"{name}.csv.gz" for name in tables])
