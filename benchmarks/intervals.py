"""How often the intervals of `report` cover, and how wide they are, in simulated data.

python -m benchmarks.intervals [--repeats N] [--only NUMBER ...] [--figures]

An interval is for its figure's mean over data sets, which is taken from the same simulation. That
of a fit on new rows is for the figure in the population, which is taken from very many new rows.
"""

import argparse
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np
from scipy.special import expit, softmax
from scipy.stats import binom

import jaxlin as jl
from benchmarks.timing import in_new_process, print_row, print_table
from jaxlin.basis import Columns

NESTED_REPEATS = 200
FLOOR = 0.92  # no coverage may be significantly below this
Draw = Callable[[np.random.Generator], dict[str, Any]]


def two_classes(n_rows: int, n_features: int, signal: float, intercept: float = 0.0) -> Draw:
    """`signal` is the standard deviation of the true log odds."""

    def draw(rng: np.random.Generator) -> dict[str, Any]:
        X = rng.normal(size=(n_rows, n_features))
        y = rng.random(n_rows) < expit(intercept + signal * X[:, :4].sum(axis=1) / 2)
        return {"X": X, "y": y, "threshold": min(0.5, 2 * expit(intercept))}

    return draw


def centres(n_groups: int, size: int) -> Draw:
    """Each has its own risk and its own strength of the signal. The first is always the same."""

    def draw(rng: np.random.Generator) -> dict[str, Any]:
        groups = np.arange(n_groups * size) // size
        shifts, slopes = rng.normal(size=(2, n_groups)) * (np.arange(n_groups) > 0)
        X = rng.normal(size=(len(groups), 5))
        log_odds = shifts[groups] / 2 + (1 + slopes[groups] / 4) * X[:, :2].sum(axis=1)
        return {
            "X": X,
            "y": rng.random(len(X)) < expit(log_odds),
            "groups": groups,
            "threshold": 0.5,
        }

    return draw


def three_classes(rng: np.random.Generator) -> dict[str, Any]:
    X = rng.normal(size=(90, 5))
    return {"X": X, "y": rng.multinomial(1, softmax(X[:, :3], axis=1)).argmax(axis=1)}


def amounts(rng: np.random.Generator) -> dict[str, Any]:
    X = rng.normal(size=(50, 5))
    return {"X": X, "y": X[:, 0] + rng.standard_t(8, 50)}


def counts(rng: np.random.Generator) -> dict[str, Any]:
    X = rng.normal(size=(150, 5))
    return {"X": X, "y": rng.poisson(np.exp(1 + X[:, 0] / 3) * rng.gamma(8, 1 / 8, 150))}


def censored(n_rows: int, signal: float, follow_up: float, digits: int = 9) -> Draw:
    """Weibull times, censored uniformly up to `follow_up`. Few `digits` make ties."""

    def draw(rng: np.random.Generator) -> dict[str, Any]:
        X = rng.normal(size=(n_rows, 5))
        times = rng.weibull(1.5, n_rows) * np.exp(-signal * X[:, :4].sum(axis=1) / 3)
        ends = rng.uniform(0, follow_up, n_rows)
        y = np.column_stack([np.minimum(times, ends).round(digits), times <= ends])
        return {"X": X, "y": y, "horizon": 0.4 * follow_up}

    return draw


def in_folds(draw: Draw) -> Draw:
    return lambda rng: draw(rng) | {"folds": 10}


def with_marker(model: Callable[[jl.Model], jl.Model], marker: int) -> dict[str, jl.Model]:
    """Columns 0 to 2, without and with a marker. Column 3 has a signal, and column 4 has none."""
    choices = {"clinical": [0, 1, 2], "marker": [0, 1, 2, marker]}
    return {name: model(jl.WithBasis(LOGISTIC, Columns(own))) for name, own in choices.items()}


def tuned(model: jl.Model) -> jl.Model:
    return jl.Tuned(model, {"l2" if model is LOGISTIC else "model.l2": np.logspace(-1, 3, 5)})


def plain(model: jl.Model) -> jl.Model:
    return model


STRONGER = two_classes(150, 5, 2)


@dataclass(frozen=True)
class Elsewhere:
    """Models that are fitted once, to 150 rows with a stronger signal and more events."""

    models: Any
    population: Draw
    source: Draw = STRONGER

    def fits(self) -> Any:
        rows = self.source(np.random.default_rng(1))
        fit = partial(jl.fit, X=rows["X"], y=rows["y"])
        named = isinstance(self.models, dict)
        return {name: fit(m) for name, m in self.models.items()} if named else fit(self.models)


LOGISTIC, CLINIC = jl.Logistic(), partial(two_classes, n_features=5, signal=1.5, intercept=-1.5)
MANY, MANY_CENTRES = CLINIC(200_000), centres(10_000, 20)
DESIGNS: dict[str, tuple[Any, Draw]] = {
    "1. noise, 30 x 5": (LOGISTIC, two_classes(30, 5, 0)),
    "2. signal, 30 x 5": (LOGISTIC, two_classes(30, 5, 1.5)),
    "3. noise, 80 x 10": (LOGISTIC, two_classes(80, 10, 0)),
    "4. AUC near 1, 60 x 5": (LOGISTIC, two_classes(60, 5, 5)),
    "5. 5% events, 500 x 5": (LOGISTIC, two_classes(500, 5, 1, -3.3)),
    "6. wide, 40 x 200": (jl.Logistic(l2=10.0), two_classes(40, 200, 3)),
    "7. 5 centres of 60 rows": (LOGISTIC, centres(5, 60)),
    "8. 25 centres of 20 rows": (LOGISTIC, centres(25, 20)),
    "9. three classes, LDA, 90 x 5": (jl.LDA(), three_classes),
    "10. ridge, heavy tails, 50 x 5": (jl.GLM(), amounts),
    "11. overdispersed Poisson, 150 x 5": (jl.GLM(jl.families.Poisson()), counts),
    "12. noise, nearly constant predictions, 40 x 20": (
        jl.Logistic(l2=1e3),
        two_classes(40, 20, 0),
    ),
    "13. ten folds, signal, 40 x 5": (LOGISTIC, in_folds(two_classes(40, 5, 1.5))),
    "14. nested, signal, 100 x 10": (tuned(LOGISTIC), two_classes(100, 10, 1.5, -1.5)),
    "15. nested, noise, 60 x 10": (tuned(LOGISTIC), two_classes(60, 10, 0)),
    "16. difference, a useful marker, 100 rows": (with_marker(plain, 3), CLINIC(100)),
    "17. difference, a useless marker, 100 rows": (with_marker(plain, 4), CLINIC(100)),
    "18. difference, nested, a useful marker, 100 rows": (with_marker(tuned, 3), CLINIC(100)),
    "19. difference, a useless marker, 25 centres": (with_marker(plain, 4), centres(25, 20)),
    "20. difference, ridge, a useless marker, 50 rows": (
        {"clinical": jl.WithBasis(jl.GLM(), Columns([0, 1, 2, 3])), "marker": jl.GLM()},
        amounts,
    ),
    "21. new rows, 60": (Elsewhere(LOGISTIC, MANY), CLINIC(60)),
    "22. new rows, 300": (Elsewhere(LOGISTIC, MANY), CLINIC(300)),
    "23. new rows, 25 centres": (Elsewhere(LOGISTIC, MANY_CENTRES), centres(25, 20)),
    "24. difference, new rows, 200": (Elsewhere(with_marker(plain, 3), MANY), CLINIC(200)),
    "25. Cox, 45% censored, 50 x 5": (jl.Cox(), censored(50, 1, 2)),
    "26. Cox, ten folds, ties, 70% censored, 150 x 5": (
        jl.Cox(),
        in_folds(censored(150, 0.8, 1, 1)),
    ),
    "27. Cox, new rows, 150": (
        Elsewhere(jl.Cox(), censored(50_000, 1, 2), censored(150, 1.3, 3)),
        censored(150, 1, 2),
    ),
}


def figures_of(model: Any, rows: dict[str, Any]) -> dict[str, Any]:
    """Of several models, only their differences."""
    whole = jl.report(model, **rows, progress=False)
    whole = whole.difference["marker"] if isinstance(whole, jl.Reports) else whole
    is_external = "calibration_in_the_large" in whole.names
    found = {name: whole[name] for name in whole if is_external or name != "calibration_intercept"}
    first = whole.by_group[0] if whole.by_group and not is_external else {}
    return found | {f"first centre's {name}": first[name] for name in first}


def simulate(design: str, repeats: int) -> dict[str, np.ndarray]:
    """Each figure's estimate, low, high and true value in each data set."""
    jax.config.update("jax_enable_x64", True)
    warnings.simplefilter("error", jl.FitWarning)
    (model, draw), rng, found, population = DESIGNS[design], np.random.default_rng(2), {}, {}
    if isinstance(model, Elsewhere):
        model, rows = model.fits(), model.population(np.random.default_rng(3))
        population = figures_of(model, rows | {"groups": None})
    for _ in range(min(repeats, NESTED_REPEATS) if "nested" in design else repeats):
        for name, figure in figures_of(model, draw(rng)).items():
            found.setdefault(name, []).append([figure.estimate, figure.low, figure.high])
    for name, lines in found.items():
        true = population[name].estimate if population else np.nanmean(np.array(lines)[:, 0])
        found[name] = np.vstack([np.transpose(lines), np.full(len(lines), true)])
    return found


def judge(
    estimate: np.ndarray, low: np.ndarray, high: np.ndarray, true: np.ndarray
) -> tuple[float, float, int]:
    """The coverage, the median width over 3.92 standard deviations, and the intervals given."""
    if not (given := ~np.isnan(low)).any():
        return 1.0, np.nan, 0
    covered = ((low <= true) & (true <= high))[given]
    return covered.mean(), np.nanmedian(high - low) / (3.92 * np.nanstd(estimate)), given.sum()


def summarise(design: str, found: dict[str, np.ndarray]) -> list[str]:
    judged = {name: judge(*lines) for name, lines in found.items()}
    # The few data sets that give a slope on noise say little of its spread.
    rare = {name: n for name, (*_, n) in judged.items() if 2 * n < found[name].shape[1]}
    usual = {name: each for name, each in judged.items() if name not in rare}
    least, widest = min(usual, key=lambda n: usual[n][0]), max(usual, key=lambda n: usual[n][1])
    short = sum(binom.cdf(round(share * n), n, FLOOR) < 0.05 for share, _, n in judged.values())
    coverages, widths, _ = np.array(list(usual.values())).T
    return [
        design,
        str(len(judged)),
        f"{np.median(coverages):.1%}",
        f"{judged[least][0]:.1%} ({least})",
        str(short),
        f"{np.median(widths):.2f}",
        f"{judged[widest][1]:.2f} ({widest})",
        ", ".join(f"{name} (given in {n})" for name, n in rare.items()),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=500)
    parser.add_argument("--only", nargs="+", help="the numbers of some designs")
    parser.add_argument("--figures", action="store_true", help="also a line for each figure")
    options = parser.parse_args()
    coverage = "median coverage|lowest|significantly below 92%"
    print_table(f"design|figures|{coverage}|median width|widest|mostly left out", [])
    for design in DESIGNS:
        if not options.only or design.partition(".")[0] in options.only:
            found = in_new_process(simulate, design, options.repeats)
            print_row(summarise(design, found))
            for name, lines in found.items() if options.figures else ():
                share, width, given = judge(*lines)
                centre = f"mean {np.nanmean(lines[0]):.3g}, median {np.nanmedian(lines[0]):.3g}"
                print(f"    {name}: {centre}; {share:.1%} of {given} cover; width {width:.2f}")


if __name__ == "__main__":
    main()
