"""Timing, peak memory and tables."""

import multiprocessing
import platform
import resource
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import scipy.sparse
from jax.experimental.sparse import BCOO

import jaxlin as jl


def timed(call: Callable[[], Any]) -> float:
    start = time.perf_counter()
    jax.block_until_ready(call())
    return time.perf_counter() - start


def median_time(call: Callable[[], Any], seconds: float = 0.4) -> float:
    """Warm, which means compiled, over as many calls as fill `seconds`.

    An earlier call may have compiled nothing. So take the median of several, or else `warm_time`.
    """
    with jl.compilation("always"):
        calls = [timed(call)]
        while sum(calls) < seconds:
            calls.append(timed(call))
    return statistics.median(calls)


def warm_time(call: Callable[[], Any], seconds: float = 0.4) -> float:
    """`median_time`, after a call that compiles."""
    median_time(call, 0)
    return median_time(call, seconds)


def peak_memory() -> str:
    """Of this whole process so far, or of a child that needed more."""
    whose = resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN
    peak = max(resource.getrusage(each).ru_maxrss for each in whose)
    return f"{peak * (1 if platform.system() == 'Darwin' else 1024) / 1e9:.2f} GB"


def show(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{1000 * seconds:.3g} ms"
    return f"{seconds:.3g} s" if seconds < 999.5 else f"{seconds:.0f} s"


def in_new_process(job: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(job, *arguments).result()


def print_table(header: str, rows: list[list[str]]) -> None:
    names = header.split("|")
    print()
    for row in (names, ["---"] * len(names), *rows):
        print_row(row)


def print_row(row: list[str]) -> None:
    print("| " + " | ".join(row) + " |", flush=True)


def in_precision(X: Any, dtype: str) -> Any:
    """Rows on the host are computed in float64. For float32, they must be a JAX array."""
    if dtype == "float64":
        return X
    X = X.astype(dtype)
    return BCOO.from_scipy_sparse(X) if scipy.sparse.issparse(X) else jnp.asarray(X)
