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

Draw = Callable[[np.random.Generator, int], tuple[np.ndarray, np.ndarray]]


def linear(n_features: int) -> Draw:
    def draw(rng: np.random.Generator, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
        X = rng.normal(size=(n_rows, n_features))
        return X, X[:, 0] + rng.normal(size=n_rows)

    return draw


def curved(rng: np.random.Generator, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    X = rng.normal(size=(n_rows, 5))
    return X, X[:, 1] ** 2 + rng.standard_t(2, n_rows)


def counts(rng: np.random.Generator, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    X = rng.normal(size=(n_rows, 5))
    return X, rng.poisson(np.exp(2 + X[:, 0] / 2) * rng.gamma(4, 1 / 4, n_rows))


def clustered(rng: np.random.Generator, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Each patient has ten rows that are nearly alike, and the new rows are of new patients."""
    (X, y), patient = linear(5)(rng, n_rows // 10), np.arange(n_rows) // 10
    return X[patient] + rng.normal(size=(n_rows, 5)) / 10, y[patient] + rng.normal(size=n_rows) / 10


DESIGNS = {
    "a true linear model, 20 x 5": (RIDGE, linear(5), 20),
    "more columns than rows, 40 x 100": (RIDGE, linear(100), 40),
    "a missed curve and heavy tails, 100 x 5": (RIDGE, curved, 100),
    "overdispersed counts as Poisson, 100 x 5": (POISSON, counts, 100),
    "10 patients of 10 rows each, and new patients": (RIDGE, clustered, 100),
}


def coverage(model: jl.Model, draw: Draw, n_rows: int, repeats: int) -> list[str]:
    rng, shares, high = np.random.default_rng(0), [], []
    for _ in range(repeats):
        X, y = draw(rng, n_rows + NEW)
        found = jl.prediction_interval(model, X[NEW:], y[NEW:], new=X[:NEW], level=LEVEL)
        covered = (found.lower <= y[:NEW]) & (y[:NEW] <= found.upper)
        shares.append(covered.mean())
        high.extend(covered[X[:NEW, 0] > 1])
    error = np.std(shares) / (repeats - 1) ** 0.5
    return [f"{np.mean(shares):.3f} ± {error:.3f}", f"{np.mean(high):.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=1000)
    repeats = parser.parse_args().repeats
    jax.config.update("jax_enable_x64", True)
    print_table("design|coverage, with its standard error|where the first column is over 1", [])
    for name, design in DESIGNS.items():
        print_row([name, *coverage(*design, repeats)])


if __name__ == "__main__":
    main()
