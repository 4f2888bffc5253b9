"""Ng and Jordan's two claims on simulated data: the rows needed, and the error in the limit."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from matplotlib.figure import Figure
from scipy.stats import norm

import jaxlin as jl
from benchmarks.experiment import Results, main
from benchmarks.timing import print_table
from jaxlin import plot

MODELS = {"naive Bayes": jl.GaussianNB(tie_classes=True), "logistic": jl.Logistic(l2=1e-3)}
EXCESS = 0.05  # error above a model's own limit, within which it has enough rows
DEVIATION = 0.25  # of the worst class mean, within which naive Bayes has them all


@dataclass(frozen=True)
class Population:
    """Two equal classes, with means `-mean` and `mean`, and covariance `I + factor factor'`."""

    mean: np.ndarray
    factor: np.ndarray

    def sample(self, rng: np.random.Generator, *shape: int) -> tuple[np.ndarray, np.ndarray]:
        y = np.broadcast_to(np.arange(shape[-1]) % 2, shape)
        noise = (
            rng.normal(size=(*shape, len(self.mean))) + rng.normal(size=(*shape, 1)) * self.factor
        )
        return (2 * y - 1)[..., None] * self.mean + noise, y

    def error(self, coef: Any, intercept: Any = 0.0) -> Any:
        """Of a linear rule, exactly."""
        spread = np.sqrt(np.sum(coef**2, axis=-1) + (coef @ self.factor) ** 2)
        return sum(norm.sf((coef @ self.mean + side * intercept) / spread) for side in (-1, 1)) / 2

    def limit(self, name: str) -> float:
        """The error with endless rows. That of logistic regression is the least possible."""
        cov = np.eye(len(self.mean)) + np.outer(self.factor, self.factor)
        assumed = cov if name == "logistic" else np.diag(np.diag(cov))
        return self.error(np.linalg.solve(assumed, self.mean))


@jax.jit
def fit_each(model: jl.Model, X: Any, y: Any, weights: Any) -> jl.Fit:
    return jax.lax.map(lambda rows: jl.fit(model, *rows, weights=weights, n_classes=2), (X, y))


def rows_needed(shortfall: Callable[[int], float], most: int) -> float:
    """The size from which `shortfall` stays at or below 0, by interpolation from above."""
    size, before = most, shortfall(most)
    if before > 0:
        raise ValueError(f"{most} rows are not enough.")
    while (smaller := 2 * int(0.42 * size)) >= 4:
        if (now := shortfall(smaller)) > 0:
            return float(np.interp(0, [before, now], [size, smaller]))
        size, before = smaller, now
    return size


def needs(n_features: int, numbers: int) -> Results:
    """`numbers` is about how many are drawn for each curve, over all its training sets."""
    ones, rng = np.ones(n_features), np.random.default_rng(n_features)
    trait, diluted = (
        Population(0.5 * ones, 0.5 * ones),
        Population(ones / n_features**0.5, 0 * ones),
    )

    def needed(name: str, population: Population, most: int, measure: Any) -> float:
        X, y = population.sample(rng, int(np.clip(numbers / most / n_features, 10, 400)), most)
        fits = partial(fit_each, MODELS[name], jax.device_put(X), y)
        return rows_needed(lambda size: measure(fits(np.arange(most) < size)), most)

    def by_error(name: str, population: Population, most: int) -> float:
        def shortfall(fits: jl.Fit) -> float:
            assert not fits.status.any()
            planes = jax.tree.map(np.asarray, jax.vmap(lambda one: one.linear)(fits))
            errors = population.error(planes.coef, planes.intercept)
            return errors.mean() - population.limit(name) - EXCESS

        return needed(name, population, most, shortfall)

    def worst_mean(fits: jl.Fit) -> float:
        means = np.asarray(jax.vmap(lambda one: one.params.mean)(fits))
        return np.abs(means - [-trait.mean, trait.mean]).max(axis=(1, 2)).mean() - DEVIATION

    return {
        "logistic": by_error("logistic", trait, 12 * n_features + 20),
        "naive Bayes": by_error("naive Bayes", trait, 100),
        "naive Bayes, every mean": needed("naive Bayes", trait, 600, worst_mean),
        "naive Bayes, diluted signal": by_error("naive Bayes", diluted, 4 * n_features + 40),
    }


def limits(population: Population, sizes: list[int], repeats: int, n_rows: int) -> Results:
    X, y = population.sample(np.random.default_rng(0), n_rows)
    curves = {
        name: jl.learning_curve(jax.random.key(0), model, X, y, sizes=sizes, repeats=repeats)
        for name, model in MODELS.items()
    }
    errors = {name: curve.error.mean(axis=1) for name, curve in curves.items()}
    theory = {name: population.limit(name) for name in MODELS}
    return {"sizes": sizes, "error": errors, "limit": theory, "_curves": curves}


def run(directory: Path) -> Results:
    widths = [4, 8, 16, 32, 64, 128, 256, 512]
    found = [needs(width, 20_000_000) for width in widths]
    needed = {key: [each[key] for each in found] for key in found[0]}
    rows = [[key, *(f"{count:.0f}" for count in counts)] for key, counts in needed.items()]
    print_table("|".join(["features", *map(str, widths)]), rows)

    mean, sizes = np.repeat([0.5, 0.0], 5), [8, 16, 32, 64, 128, 256, 512, 1024, 4096]
    cases = {"independent": 0 * mean, "correlated": np.ones(10)}
    ample = {name: limits(Population(mean, f), sizes, 200, 200_000) for name, f in cases.items()}
    rows = [
        [name, *(f"{each['error'][m][-1]:.3f} ({each['limit'][m]:.3f})" for m in MODELS)]
        for name, each in ample.items()
    ]
    print_table("|".join([f"features, at {sizes[-1]} rows (limit)", *MODELS]), rows)
    return {"features": widths, "needed": needed, "ample": ample}


def draw(results: Results) -> Figure:
    figure = Figure((11, 7.5), layout="constrained")
    (both, bayes), lower = figure.subplots(2, 2)
    looks = ("s--", "#D55E00"), ("o-", "#0072B2"), ("^-.", "#009E73"), ("D:", "#CC79A7")
    for (key, counts), (look, colour) in zip(results["needed"].items(), looks, strict=True):
        both.loglog(results["features"], counts, look, color=colour, label=key)
        if key in ("naive Bayes", "naive Bayes, every mean"):
            bayes.semilogx(results["features"], counts, look, color=colour, label=key)
    for ax, title in ((both, "Slope 1 is growth like d"), (bayes, "A line is growth like log d")):
        ax.set(xlabel="features, d", ylabel="rows needed", title=title)
        ax.legend(fontsize="small")
    for ax, (name, found) in zip(lower, results["ample"].items(), strict=True):
        ax.axhline(found["limit"]["logistic"], color="0.4", linestyle=":", label="least possible")
        plot.learning_curves(found["_curves"], ax=ax).set(
            xscale="log", title=f"Ten {name} features"
        )
    return figure


if __name__ == "__main__":
    main("sample_complexity", __doc__, run, draw, [])
