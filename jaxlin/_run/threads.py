"""Using a CPU's cores, without LAPACK's threads competing with XLA's or waiting for them.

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

_controller = functools.cache(ThreadpoolController)  # finding the libraries takes milliseconds
_limiting = threading.Lock()


@contextmanager
def blas_threads_for(size: int) -> Iterator[None]:
    """One thread within this block, if no matrix to be factored is larger than `size`."""
    # The limit is the whole process's. If calls overlap, only the first may set and restore it.
    if size > SMALL or not _limiting.acquire(blocking=False):
        yield
        return
    try:
        with _controller().limit(limits=1, user_api="blas"):
            yield
    finally:
        _limiting.release()


def on_threads(executable: Callable[..., Any], calls: Sequence[Any]) -> Iterator[Any]:
    """The results of `calls`, in order. JAX runs one thread's calls in turn, so this takes several.

    The `executable` must not factor a batch of matrices: see `one_matrix_at_a_time`.
    """
    with ThreadPoolExecutor(min(os.cpu_count() or 1, MOST_THREADS)) as pool:
        yield from pool.map(lambda arguments: jax.block_until_ready(executable(*arguments)), calls)


def one_matrix_at_a_time(fn: Callable[..., Any]) -> Callable[..., Any]:
    """`fn`, which a CPU runs in a loop under `vmap`. It must hold no constant array.

    jaxlib hands the parts of a batch of matrices to XLA's threads, and makes one of those same
    threads wait for them. If as many devices or Python threads do so as there are cores, all wait
    for ever.
    """
    return jax.custom_batching.sequential_vmap(fn) if jax.default_backend() == "cpu" else fn
