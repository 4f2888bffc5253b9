"""Sweeps under `jax.vmap`, beside what a user would otherwise run or write.

python -m benchmarks.vmapped [--data DIRECTORY] [--only JOB]

Only the searchlight needs a file.
"""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from scipy.spatial import KDTree
from scipy.stats import zscore
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import RidgeCV

import jaxlin as jl
from benchmarks import datasets
from benchmarks.brain import Scans
from benchmarks.timing import in_new_process, median_time, print_row, print_table, show, timed
from tests.reference import sample

ROUNDS = 3
PENALTIES = np.logspace(-1, 4, 11)
RATES, SEEDS, BATCH, STEPS = np.logspace(-5, -1, 7), 10, 32, 1000
OPTIMIZERS = {
    "SGD": optax.sgd,
    "momentum": partial(optax.sgd, momentum=0.9),
    "Adagrad": optax.adagrad,
    "RMSProp": optax.rmsprop,
    "Adam": optax.adam,
}
POISSON = jl.GLM(jl.families.Poisson())


def race(job: str, ours: Callable[[], Any], peer: str, theirs: Callable[[], Any]) -> list[str]:
    """A row of the table. Both calls give the same numbers, and take turns."""
    first, _ = timed(ours), timed(theirs)
    times = np.median(
        [[median_time(ours, 1), median_time(theirs, 1)] for _ in range(ROUNDS)], axis=0
    )
    apart = np.nanmax(np.abs(np.asarray(ours()) - np.asarray(theirs())))
    ratio = f"**{times[0] / times[1]:.2g}**"
    first_call = "" if job.startswith("the same") else show(first)  # the row above compiled it
    return [job, show(times[0]), peer, show(times[1]), ratio, f"{apart:.0e}", first_call]


def simulated_outcomes(n_rows: int, n_features: int, count: int) -> tuple[Any, Any]:
    """Rows, and a linear predictor of variance about 1 for each outcome, along the first axis."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, n_features))
    return X, rng.normal(size=(count, n_features)) @ X.T / n_features**0.5


def simulated_counts(n_rows: int, n_features: int, count: int) -> tuple[Any, Any]:
    X, eta = simulated_outcomes(n_rows, n_features, count)
    return X, np.random.default_rng(1).poisson(np.exp(1 + eta / 2)).astype(float)


def ridge_sweep(X: Any, y: Any) -> Any:
    return jl.sweep(jl.GLM(), X, y, grid={"l2": PENALTIES}).squared_error


def ridge_by_hand(X: Any, outcomes: Any) -> Any:
    U, s, _ = jnp.linalg.svd(X - X.mean(axis=0), full_matrices=False)
    Y = outcomes - outcomes.mean(axis=1, keepdims=True)

    def error(penalty: Any) -> Any:
        kept = s**2 / (s**2 + penalty)
        return jnp.mean(((Y - (Y @ U * kept) @ U.T) / (1 - 1 / len(X) - U**2 @ kept)) ** 2, axis=1)

    return jax.lax.map(error, PENALTIES).T


def ridge(directory: Path, shape: tuple[int, ...] = (600, 100, 2000)) -> Iterator[list[str]]:
    X, eta = simulated_outcomes(*shape)
    outcomes = eta + np.random.default_rng(1).normal(size=eta.shape)
    ours = partial(jax.jit(jax.vmap(ridge_sweep, (None, 0))), X, outcomes)
    job = "ridge, 11 penalties, {:,} x {:,}, {:,} outcomes".format(*shape)

    def peer() -> Any:
        return -RidgeCV(PENALTIES, alpha_per_target=True).fit(X, outcomes.T).best_score_

    yield race(job, lambda: np.min(np.asarray(ours()), axis=1), "`RidgeCV`", peer)
    yield race("the same", ours, "JAX, by hand", partial(jax.jit(ridge_by_hand), X, outcomes))


def poisson_loo(X: Any, y: Any) -> Any:
    return jl.loo(POISSON, X, y).predictions


def poisson(directory: Path, shape: tuple[int, ...] = (200, 10, 200)) -> Iterator[list[str]]:
    X, counts = simulated_counts(*shape)
    mapped = jax.jit(jax.vmap(poisson_loo, (None, 0)))
    looped = jax.jit(lambda X, counts: jax.lax.map(partial(poisson_loo, X), counts))
    job = "Poisson, {:,} x {:,}, {:,} outcomes".format(*shape)
    yield race(job, partial(mapped, X, counts), "`lax.map`", partial(looped, X, counts))
    with_zeros = np.vstack([0 * counts[0], counts[1:]])
    yield race(
        "the same, one of them all 0",
        lambda: np.asarray(mapped(X, with_zeros))[1:],
        "`vmap`, without it",
        lambda: np.asarray(mapped(X, counts))[1:],
    )


def newton_by_hand(steps: int, X: Any, y: Any, runs: Any) -> Any:
    """Each row's held-out log probability of class 1, after so many steps from 0."""
    A, prior = jnp.column_stack([jnp.ones(len(X)), X]), jnp.ones(1 + X.shape[1]).at[0].set(0)

    def fit(weights: Any) -> Any:
        def step(_: Any, w: Any) -> Any:
            p = jax.nn.sigmoid(A @ w)
            hessian = (A.T * (weights * p * (1 - p))) @ A + jnp.diag(prior)
            return w - jnp.linalg.solve(hessian, A.T @ (weights * (p - y)) + prior * w)

        return jax.lax.fori_loop(0, steps, step, jnp.zeros(A.shape[1]))

    fits = jax.vmap(fit)(1.0 * (runs[None] != np.unique(runs)[:, None]))
    return jax.nn.log_sigmoid(jnp.sum(A * fits[runs], axis=1))


def searchlight(directory: Path, size: int = 9) -> Iterator[list[str]]:
    """Faces against houses. The peer takes the fewest steps that bring it within `tol`."""
    if not datasets.exists("Haxby", directory):
        return
    arrays = datasets.read_arrays(directory, "haxby_slice")
    scans = Scans.of(arrays["X"], arrays["y"], arrays["group"]).showing(["face", "house"])
    X, y, runs = jnp.asarray(scans.X), (scans.y == "house").astype(int), scans.runs
    sets = KDTree(arrays["voxel_ij"]).query(arrays["voxel_ij"], size)[1]

    def over_sets(fn: Callable[[Any], Any]) -> Callable[[], Any]:
        return partial(jax.jit(jax.vmap(lambda X, own: fn(X[:, own]), (None, 0))), X, sets)

    def held_out(X: Any) -> Any:
        held = jl.loo(jl.Logistic(), X, y, groups=runs)
        return jnp.where(held.error_bound <= 1e-6, held.log_proba[:, 1], jnp.inf)

    def peer(steps: int) -> Callable[[], Any]:
        return over_sets(partial(newton_by_hand, steps, y=y, runs=runs))

    exact = peer(20)()
    steps = next(k for k in range(4, 20) if np.abs(peer(k)() - exact).max() <= 1e-6)
    job = f"searchlight, {len(sets)} sets of {size} voxels, by run"
    yield race(job, over_sets(held_out), f"{steps} Newton steps, by hand", peer(steps))


def first_gradient(with_gradient: bool, method: Any) -> list[str]:
    X, y = sample(200, 10, 2)

    def loss(l2: Any) -> Any:
        return jl.loo(jl.Logistic(l2=l2), X, y, method=method).log_loss

    jax.config.update("jax_enable_x64", True)
    jax.jit(lambda x: x + 1)(1.0)  # which starts the compiler
    lowered: list[Any] = []
    tracing = timed(
        lambda: lowered.append(jax.jit(jax.grad(loss) if with_gradient else loss).lower(1.0))
    )
    compiling, warm = timed(lowered[0].compile), median_time(partial(lowered[0].compile(), 1.0))
    name = "`jit(grad(loo))`" if with_gradient else "`jit(loo)`"
    name += ', `method="refit"`' * (method == "refit")
    return [name, *map(show, (tracing, compiling, tracing + compiling, warm))]


def runs_by_hand(X: Any, y: Any, make: Callable[[Any], Any]) -> Any:
    """The objective after each step, by rate and seed. Each batch is drawn with replacement."""

    def loss(w: Any, rows: Any) -> Any:
        terms = jax.nn.softplus((1 - 2 * y[rows]) * (X[rows] @ w[1:] + w[0]))
        return len(y) * terms.mean() + w[1:] @ w[1:] / 2

    def run(rate: Any, key: Any) -> Any:
        optimizer, start = make(rate), jnp.zeros(1 + X.shape[1])

        def step(carry: Any, rows: Any) -> Any:
            update, state = optimizer.update(jax.grad(loss)(carry[0], rows), carry[1], carry[0])
            return (w := carry[0] + update, state), loss(w, slice(None))

        batches = jax.random.randint(key, (STEPS, BATCH), 0, len(y))
        return jax.lax.scan(step, (start, optimizer.init(start)), batches)[1]

    keys = jax.random.split(jax.random.key(0), SEEDS)
    return jax.jit(jax.vmap(jax.vmap(run, (None, 0)), (0, None)))(RATES, keys)


def time_optimizers(by_hand: bool) -> list[float]:
    """A first call, and a second."""
    jax.config.update("jax_enable_x64", True)
    X, y = load_breast_cancer(return_X_y=True)
    X, options = zscore(X), {"learning_rates": RATES, "repeats": SEEDS, "batch_size": BATCH}

    def call(seed: int) -> Any:
        if by_hand:
            return [runs_by_hand(*map(jnp.asarray, (X, y)), make) for make in OPTIMIZERS.values()]
        key = jax.random.key(seed)
        return jl.compare_optimizers(jl.Logistic(), X, y, optimizers=OPTIMIZERS, key=key, **options)

    return [timed(partial(call, seed)) for seed in range(2)]


def compare_optimizers() -> None:
    turns = [[in_new_process(time_optimizers, side) for side in (0, 1)] for _ in range(ROUNDS)]
    (ours, again), (theirs, _) = np.median(turns, axis=0)
    job = f"{len(OPTIMIZERS) * len(RATES) * SEEDS} runs of {STEPS:,} steps"
    row = [job, show(ours), show(theirs), f"**{ours / theirs:.2g}**", show(again)]
    print_table("job|first call|JAX, by hand|times as long|with a new key", [row])


WAYS = (False, "auto"), (True, "auto"), (True, "refit")
JOBS = {"ridge": ridge, "poisson": poisson, "searchlight": searchlight}


def rows_of(name: str, directory: Path) -> list[list[str]]:
    jax.config.update("jax_enable_x64", True)
    return list(JOBS[name](directory))


def main() -> None:
    options = datasets.parser(__doc__, [*JOBS, "compiling", "optimizers"]).parse_args()
    print(in_new_process(datasets.versions))
    print_table("job|`vmap`, warm|peer|peer, warm|times as long|apart|first call", [])
    for name in JOBS:
        if options.only in (None, name):
            for row in in_new_process(rows_of, name, options.data):
                print_row(row)
    if options.only in (None, "optimizers"):
        compare_optimizers()
    if options.only in (None, "compiling"):
        rows = [in_new_process(first_gradient, *way) for way in WAYS]
        print_table("logistic, 200 x 10|tracing|compiling|in all|warm", rows)


if __name__ == "__main__":
    main()
