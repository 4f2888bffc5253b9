"""Using a CPU's cores, without LAPACK's threads competing with XLA's.

On a CPU, XLA factors matrices with SciPy's LAPACK. Even a matrix of a few dozen rows wakes the
threads of its BLAS. They then spin for about a tenth of a second, on the cores that XLA's own
threads need for the products that follow.
"""

import functools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import jax
from threadpoolctl import ThreadpoolController

SMALL = 1024  # rows of a matrix, up to which more threads save less than their spinning costs
MOST_THREADS = 8  # calls that run side by side, each with memory of its own
MANAGERS = "_ExecutorManagerThread", "ExecutorManagerThread"  # of process pools, joblib's too
COMPILER = "jaxlin-compiler"

_controller = functools.cache(ThreadpoolController)  # finding the libraries takes milliseconds


@contextmanager
def blas_threads_for(size: int) -> Iterator[None]:
    """One thread within this block, if no matrix to be factored is larger than `size`.

    The limit is the whole process's. Another thread that set a limit of its own meanwhile would
    take ours for the original, and restore that for good. So none is set beside other threads.
    """
    if size > SMALL or not _is_alone():
        yield
        return
    # A library that has one thread may be under such a limit, which will end by itself.
    blas = _controller().select(user_api="blas")
    several = [each.filepath for each in blas.lib_controllers if each.num_threads > 1]
    with blas.select(filepath=several).limit(limits=1):
        yield


def _is_alone() -> bool:
    """Whether this is the main thread, and the only one that may compute.

    Daemons, such as a notebook's or a progress bar's, are taken only to pass messages.
    """
    main = threading.main_thread()
    return threading.current_thread() is main and all(
        thread is main
        or thread.daemon
        or type(thread).__name__ in MANAGERS
        or thread.name.startswith(COMPILER)
        for thread in threading.enumerate()
    )


def on_threads(executable: Callable[..., Any], calls: Sequence[Any]) -> Iterator[Any]:
    """The results of `calls`, in order. JAX runs one thread's calls in turn, so this takes several.

    After Ctrl-C or an error, the calls that have begun are finished, and the others are dropped.
    """
    pool, x64 = ThreadPoolExecutor(count_threads()), jax.enable_x64.value

    def run(arguments: Any) -> Any:
        with jax.enable_x64(x64):  # which holds for one thread
            return jax.block_until_ready(executable(*arguments))

    try:
        yield from pool.map(run, calls)
    finally:
        pool.shutdown(cancel_futures=True)


def count_threads() -> int:
    """The cores that this process may run on, up to `MOST_THREADS`."""
    allowed = getattr(os, "sched_getaffinity", None)  # macOS and Windows have none
    return min(len(allowed(0)) if allowed else os.cpu_count() or 1, MOST_THREADS)


def compile_safely(lowered: Any) -> Any:
    """`lowered.compile()`, which Python waits for before it exits.

    Ctrl-C in JAX's own wait leaves the compiler running on a thread that Python does not know, and
    an exit in that time ends in a segmentation fault.
    """
    pool = ThreadPoolExecutor(1, COMPILER)
    try:
        return pool.submit(lowered.compile).result()
    finally:
        pool.shutdown(wait=False)
