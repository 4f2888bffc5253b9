"""How often `prediction_interval` covers a new response, in simulated data.

python -m benchmarks.coverage [--repeats N]
"""

import argparse
from collections.abc import Callable

import jax
import numpy as np

import jaxlin as jl
from benchmarks.timing import print_row, print_table

LEVEL, NEW = 0.9, 50  # the new rows of each data set
RIDGE, POISSON = jl.GLM(), jl.GLM(jl.families.Poisson())

# It gives X, y, and each row's true mean.
Draw = Callable[[np.random.Generator, int], tuple[np.ndarray, np.ndarray, np.ndarray]]


def linear(n_features: int) -> Draw:
    def draw(rng: np.random.Generator, n_rows: int) -> tuple[np.ndarray, ...]:
        X = rng.normal(size=(n_rows, n_features))
        return X, X[:, 0] + rng.normal(size=n_rows), X[:, 0]

    return draw


def curved(rng: np.random.Generator, n_rows: int) -> tuple[np.ndarray, ...]:
    X = rng.normal(size=(n_rows, 5))
    return X, X[:, 0] + X[:, 1] ** 2 + rng.standard_t(2, n_rows), X[:, 0]


def growing(respond: Callable[[np.random.Generator, np.ndarray], np.ndarray]) -> Draw:
    """The means run from 1 to 150."""

    def draw(rng: np.random.Generator, n_rows: int) -> tuple[np.ndarray, ...]:
        X = rng.random((n_rows, 3))
        return X, respond(rng, means := 150 ** X[:, 0]), means

    return draw


def overdispersed(rng: np.random.Generator, means: np.ndarray) -> np.ndarray:
    return rng.poisson(rng.gamma(4, means / 4))


def mild(rng: np.random.Generator, n_rows: int) -> tuple[np.ndarray, ...]:
    X = rng.normal(size=(n_rows, 5))
    return X, overdispersed(rng, means := np.exp(2 + X[:, 0] / 2)), means


def patients_of(sizes: list[int]) -> np.ndarray:
    return np.repeat(np.arange(len(sizes)), sizes)


def clustered(sizes: list[int]) -> Draw:
    """A patient's rows are nearly alike. Each new row is of a new patient."""

    def draw(rng: np.random.Generator, n_rows: int) -> tuple[np.ndarray, ...]:
        patient = patients_of([1] * NEW + sizes)
        X, y, means = (each[patient] for each in linear(5)(rng, NEW + len(sizes)))
        return X + rng.normal(size=X.shape) / 10, y + rng.normal(size=n_rows) / 10, means

    return draw


EQUAL, UNEQUAL = [10] * 10, [2, 4, 6, 20] * 6
# The model, what draws the rows, and their number or the sizes of their groups.
DESIGNS: dict[str, tuple[jl.Model, Draw, int | list[int]]] = {
    "a true linear model, 20 x 5": (RIDGE, linear(5), 20),
    "more columns than rows, 40 x 100": (RIDGE, linear(100), 40),
    "a missed curve and heavy tails, 100 x 5": (RIDGE, curved, 100),
    "Poisson, means from 1 to 150, 100 x 3": (POISSON, growing(np.random.Generator.poisson), 100),
    "Gamma, the same means": (
        jl.GLM(jl.families.Gamma(), l2=0.0),
        growing(lambda rng, means: rng.gamma(4, means / 4)),
        100,
    ),
    "negative binomial, the same means": (
        jl.GLM(jl.families.NegativeBinomial(), l2=0.0),
        growing(overdispersed),
        100,
    ),
    "those counts, fitted as Poisson": (POISSON, growing(overdispersed), 100),
    "the Gamma amounts, fitted as Gaussian": (
        RIDGE,
        growing(lambda rng, means: rng.gamma(4, means / 4)),
        100,
    ),
    "mildly overdispersed counts as Poisson, 100 x 5": (POISSON, mild, 100),
    "new patients, from 10 groups of 10 rows": (RIDGE, clustered(EQUAL), EQUAL),
    "new patients, from 24 groups of 2 to 20 rows": (RIDGE, clustered(UNEQUAL), UNEQUAL),
}


def coverage(model: jl.Model, draw: Draw, sizes: int | list[int], repeats: int) -> list[str]:
    rng, shares, high = np.random.default_rng(0), [], []
    groups = patients_of(sizes) if isinstance(sizes, list) else None
    for _ in range(repeats):
        X, y, means = draw(rng, int(np.sum(sizes)) + NEW)
        found = jl.prediction_interval(
            model, X[NEW:], y[NEW:], new=X[:NEW], level=LEVEL, groups=groups
        )
        covered = (found.lower <= y[:NEW]) & (y[:NEW] <= found.upper)
        shares.append(covered.mean())
        high.append(covered[np.argsort(means[:NEW])[-NEW // 10 :]].mean())
    return [f"{np.mean(shares):.1%}", f"{np.mean(high):.1%}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=1000)
    repeats = parser.parse_args().repeats
    jax.config.update("jax_enable_x64", True)
    print_table("design|coverage|in the top tenth of the means", [])
    for name, design in DESIGNS.items():
        print_row([name, *coverage(*design, repeats)])


if __name__ == "__main__":
    main()
