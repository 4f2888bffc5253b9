"""Check jaxlin on this machine's accelerator, and time it beside the CPU, within ten minutes.

python -m benchmarks.accelerator

It needs only what jaxlin itself does, and simulates its data. It exits with 1 unless every check
has passed.
"""

import multiprocessing
import os
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from multiprocessing.pool import AsyncResult
from typing import Any
from unittest import mock

import jax
import numpy as np

import jaxlin as jl
from benchmarks.accelerator_checks import CHECKS, TOL, run_check
from benchmarks.timing import in_precision, median_time, print_row, print_table, show, timed
from tests.reference import sample

CHECKING, IN_ALL = 300, 560  # seconds from the start, after which the workers are stopped
CHECKERS = 6  # processes at most. Checking is mostly compiling, which is work for the CPU


def sweep(X: np.ndarray, y: np.ndarray) -> Any:
    return jl.sweep(jl.Logistic(), X, y, grid={"l2": np.logspace(-1, 3, 25)})


def permutations(X: np.ndarray, y: np.ndarray) -> Any:
    return jl.permutation_test(jax.random.key(0), jl.Logistic(), X, y, n_permutations=999)


def loo(X: np.ndarray, y: np.ndarray) -> Any:
    return jl.loo(jl.Logistic(), X, y)


def selecting(X: np.ndarray, y: np.ndarray) -> Any:
    return jl.loo(jl.SelectFeatures(jl.Logistic(), k=20), X, y)


def lasso_path(X: np.ndarray, y: np.ndarray) -> Any:
    return jl.sweep(jl.Logistic(l2=0.0), X, y, grid={"l1": np.geomspace(20, 1, 20)})


@jax.jit
def ridge_outcomes(X: Any, y: Any) -> Any:
    """The outcomes are 2,000 mixtures of the columns and the labels."""

    def errors(outcome: Any) -> Any:
        return jl.sweep(jl.GLM(), X, outcome, grid={"l2": np.logspace(-1, 4, 11)}).squared_error

    mixtures = jax.random.normal(jax.random.key(0), (2000, X.shape[1]))
    return jax.vmap(errors)(mixtures @ X.T + y[None])


@jax.jit
def searchlight(X: Any, y: Any) -> Any:
    """Each set is nine neighbouring columns, and each of 12 runs is held out."""

    def loss(columns: Any) -> Any:
        options = {"groups": np.arange(len(y)) % 12, "n_classes": 2}
        return jl.loo(jl.Logistic(), X[:, columns], y, **options).log_loss

    return jax.vmap(loss)(np.arange(X.shape[1] - 8)[:, None] + np.arange(9))


# The call, and the rows, columns and classes of its data.
JOBS: dict[str, tuple[Callable[..., Any], tuple[int, int, int]]] = {
    "sweep of 25 penalties": (sweep, (2000, 50, 2)),
    "999 permutations": (permutations, (100, 5000, 2)),
    "ten classes": (loo, (2000, 60, 10)),
    "selection in each fold": (selecting, (300, 2000, 2)),
    "lasso, 20 penalties": (lasso_path, (100, 2000, 2)),
    "`vmap` of a ridge sweep, 2,000 outcomes": (ridge_outcomes, (600, 100, 2)),
    "`vmap` of a searchlight": (searchlight, (216, 2000, 2)),
    "many rows": (loo, (1_000_000, 20, 2)),
}


def start_worker(platform: str | None) -> None:
    # Several processes share the device, and the first would otherwise claim most of its memory.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    os.environ["JAXLIN_COMPILATION"] = "always"  # as it is on an accelerator
    if platform is not None:
        jax.config.update("jax_platforms", platform)


def describe_device() -> tuple[str, str]:
    return jax.default_backend(), jax.devices()[0].device_kind


def time_job(name: str, dtype: str) -> tuple[float, float]:
    """The first call and a warm one."""
    job, shape = JOBS[name]
    X, y = sample(*shape)
    with jax.enable_x64(dtype == "float64"):
        call = partial(job, in_precision(X, dtype), y)
        return timed(call), median_time(call, 1)


def workers(count: int, platform: str | None = None) -> Any:
    """Leaving a pool's `with` block stops its processes, whatever they are doing."""
    return multiprocessing.get_context("spawn").Pool(count, start_worker, [platform])


def wait(result: AsyncResult, deadline: float) -> tuple[Any, str]:
    """The result, or else the reason that there is none."""
    try:
        return result.get(max(0, deadline - time.monotonic())), ""
    except multiprocessing.TimeoutError:
        return None, "out of time"
    except Exception as error:  # the other rows are still worth having
        return None, f"FAILED: {error!r:.200}"


def check_all(deadline: float) -> bool:
    print_table("check|precision|error|limit|verdict", [])
    cases, passed = [(name, dtype) for name in CHECKS for dtype in TOL], True
    one_thread_each = mock.patch.dict(os.environ, OPENBLAS_NUM_THREADS="1")  # for the references
    with one_thread_each, workers(min(CHECKERS, os.cpu_count() or 1)) as pool:
        for case, result in [(case, pool.apply_async(run_check, case)) for case in cases]:
            row, reason = wait(result, deadline)
            print_row(row := row or [*case, "", "", reason])
            passed &= row[-1] == "passed"
    return passed


def time_all(platforms: list[str], deadline: float) -> None:
    """The platforms take turns, each in a process of its own."""
    sides = "".join(f"|{platform}, first call|{platform}, warm" for platform in platforms)
    print_table(f"job|precision{sides}" + "|times faster, warm" * (len(platforms) > 1), [])
    with ExitStack() as stack:
        pools = [
            stack.enter_context(workers(1, "cpu" if platform == "cpu" else None))
            for platform in platforms
        ]
        for dtype in TOL:
            for name, (_, shape) in JOBS.items():
                row, warm = [f"{name}, {shape[0]:,} x {shape[1]:,}", dtype], []
                for pool in pools:
                    seconds, reason = wait(pool.apply_async(time_job, (name, dtype)), deadline)
                    row += map(show, seconds) if seconds else [reason, ""]
                    warm += [seconds[1]] if seconds else []
                print_row(row + ([f"**{warm[1] / warm[0]:.1f}**"] if len(warm) == 2 else []))


def main() -> int:
    start = time.monotonic()
    with workers(1) as pool:  # this process must not hold the device
        platform, kind = pool.apply_async(describe_device).get(CHECKING)
    print(f"{kind}, {os.cpu_count()} cores, jax {jax.__version__}")
    if platform == "cpu":
        print("JAX finds no accelerator, so all of this runs on the CPU.")
    passed = check_all(start + CHECKING)
    time_all(list(dict.fromkeys([platform, "cpu"])), start + IN_ALL)
    print("\nEvery check passed." if passed else "\nNot every check passed.")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
