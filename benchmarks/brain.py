"""Telling what a person saw from a slice of their brain (Haxby et al., 2001), a run held out."""

import itertools
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from matplotlib.figure import Figure
from scipy.stats import zscore

import jaxlin as jl
from benchmarks.datasets import read_arrays
from benchmarks.experiment import Results, main
from benchmarks.timing import print_table, show, timed, warm_time
from jaxlin import plot

VOXELS = 50
PERMUTATIONS = 99
WHOLE_BRAIN = 15_000
MODELS = {
    "Gaussian naive Bayes": jl.SelectFeatures(jl.GaussianNB(), k=VOXELS),
    "shrinkage LDA": jl.SelectFeatures(jl.LDA(shrinkage=0.5), k=VOXELS),
    "logistic regression": jl.SelectFeatures(jl.Logistic(l2=10.0), k=VOXELS),
}


@dataclass(frozen=True)
class Scans:
    """Volumes in the order of time. A block is an unbroken showing of one category in one run."""

    X: np.ndarray
    y: np.ndarray
    runs: np.ndarray
    blocks: np.ndarray

    @classmethod
    def of(cls, X: np.ndarray, y: np.ndarray, runs: np.ndarray) -> "Scans":
        """Each voxel is z-scored within each run. That uses no label and no other run."""
        scored = np.empty(X.shape)
        for run in np.unique(runs):
            scored[runs == run] = zscore(X[runs == run].astype(float))
        starts = np.append(True, (y[1:] != y[:-1]) | (runs[1:] != runs[:-1]))
        return cls(scored, y, runs, np.cumsum(starts))

    def showing(self, categories: Any) -> "Scans":
        return Scans(*(each[np.isin(self.y, categories)] for each in vars(self).values()))

    def test(self, model: jl.Model, n_permutations: int) -> jl.PermutationTest:
        design = {"groups": self.runs, "blocks": self.blocks, "within": self.runs}
        key = jax.random.key(0)
        return jl.permutation_test(
            key, model, self.X, self.y, n_permutations=n_permutations, **design
        )


def decode(scans: Scans, model: jl.Model, n_permutations: int) -> Results:
    """For each pair of categories, and for all at once."""
    categories = np.unique(scans.y)
    accuracy, p_value = np.full((2, len(categories), len(categories)), np.nan)
    for i, j in itertools.combinations(range(len(categories)), 2):
        test = scans.showing(categories[[i, j]]).test(model, n_permutations)
        accuracy[j, i], p_value[j, i] = 1 - test.statistic, test.p_value
    test = scans.test(model, n_permutations)
    overall = {"accuracy": 1 - test.statistic, "p_value": test.p_value}
    return {"accuracy": accuracy, "p_value": p_value, "all": overall, "_test": test}


def analyse(scans: Scans, places: np.ndarray, n_permutations: int) -> Results:
    fitted = jl.fit(jl.GaussianNB(), scans.X, scans.y)
    maps = np.full((len(fitted.classes), *(np.ptp(places, axis=0) + 1)), np.nan)
    maps[:, *(places - places.min(axis=0)).T] = fitted.params.mean
    models = {name: decode(scans, model, n_permutations) for name, model in MODELS.items()}
    return {"categories": fitted.classes, "means": maps, "models": models}


def simulated_times(like: Scans, n_voxels: int, n_permutations: int) -> Results:
    """On Gaussian noise under the real design, with a weak effect in a hundred voxels."""
    rng, codes = np.random.default_rng(0), np.unique(like.y, return_inverse=True)[1]
    X = rng.normal(size=(len(codes), n_voxels))
    X[:, :100] += 0.3 * rng.normal(size=(codes.max() + 1, 100))[codes]
    scans, times = Scans(X, like.y, like.runs, like.blocks), {}
    for name, model in MODELS.items():
        held_out = partial(jl.loo, model, X, scans.y, groups=scans.runs)
        times[name] = {"first call": timed(held_out), "warm": warm_time(held_out)}
        times[name]["permutations"] = timed(partial(scans.test, model, n_permutations))
    return times


def run(directory: Path) -> Results:
    arrays = read_arrays(directory, "haxby_slice")
    scans = Scans.of(arrays["X"], arrays["y"], arrays["group"])
    scans = scans.showing(np.setdiff1d(scans.y, "rest"))
    results = analyse(scans, arrays["voxel_ij"], PERMUTATIONS)
    rows = [
        [name, *(f"{fn(each['accuracy']):.1%}" for fn in (np.nanmean, np.nanmin, np.nanmax))]
        + [f"{np.sum(each['p_value'] <= level)}" for level in (0.05, 0.01)]
        + [f"{each['all']['accuracy']:.1%}", f"{each['all']['p_value']:.3g}"]
        for name, each in results["models"].items()
    ]
    print_table("model|mean of pairs|worst|best|p <= 0.05|p <= 0.01|all eight|p", rows)
    times = simulated_times(scans.showing(["face", "house"]), WHOLE_BRAIN, PERMUTATIONS)
    rows = [[name, *map(show, seconds.values())] for name, seconds in times.items()]
    print_table(
        f"simulated, {WHOLE_BRAIN} voxels|first call|warm|{PERMUTATIONS} permutations", rows
    )
    return results | {"simulated_whole_brain_seconds": times}


def draw(results: Results) -> Figure:
    figure, names = Figure((12, 11), layout="constrained"), results["categories"]
    pairs, nulls, maps = figure.subfigures(3, 1, height_ratios=[1.5, 0.9, 1.3])
    pairs.suptitle("Accuracy in percent, one run held out. Brackets: p above 0.05")
    count = len(results["models"])
    for place, (name, found) in enumerate(results["models"].items(), 1):
        ax, below = pairs.add_subplot(1, count, place), nulls.add_subplot(1, count, place)
        accuracy, p_value = 100 * found["accuracy"][1:, :-1], found["p_value"][1:, :-1]
        ax.imshow(accuracy, cmap="cividis", vmin=50, vmax=100)
        for i, j in np.argwhere(np.isfinite(accuracy)):
            text = f"{accuracy[i, j]:.0f}" if p_value[i, j] <= 0.05 else f"({accuracy[i, j]:.0f})"
            ax.text(j, i, text, ha="center", va="center", color="k" if accuracy[i, j] > 77 else "w")
        ax.set_xticks(range(len(names) - 1), names[:-1], rotation=40, ha="right")
        ax.set_yticks(range(len(names) - 1), names[1:])
        ax.set(title=name, xlabel="one category", ylabel="the other")
        plot.permutation_null(found["_test"], ax=below).set_title(f"All {len(names)} categories")
    maps.suptitle("Each category's mean, by voxel")
    limit, axes = np.nanmax(np.abs(results["means"])), maps.subplots(2, -(-len(names) // 2))
    for ax, name, mean in zip(axes.flat, names, results["means"], strict=False):
        image = ax.imshow(mean.T, cmap="RdBu_r", vmin=-limit, vmax=limit, origin="lower")
        ax.set(title=name, facecolor="0.85", xlabel="voxel i", ylabel="voxel j")
        ax.label_outer()
    maps.colorbar(image, ax=axes, label="z-score within the run")
    return figure


if __name__ == "__main__":
    main("brain", __doc__, run, draw, ["haxby_slice.npz"])
