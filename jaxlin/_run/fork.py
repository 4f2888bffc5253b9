"""Refusing to run in a process that was forked after JAX had started its threads."""

import os

from jax._src import xla_bridge  # JAX's public functions would start the threads to answer

_ran_before_fork = _lacks_threads = False


def refuse_if_forked() -> None:
    if _lacks_threads:
        raise RuntimeError(
            "This process was forked after JAX had run. JAX's threads are not copied by a fork, so "
            "a call would wait for them for ever. Start workers with "
            'multiprocessing.get_context("spawn"), or with joblib\'s default backend.'
        )


def _before_fork() -> None:
    global _ran_before_fork
    _ran_before_fork = xla_bridge.backends_are_initialized()


def _in_child() -> None:
    global _lacks_threads
    _lacks_threads = _ran_before_fork


if hasattr(os, "register_at_fork"):  # Windows has no fork
    os.register_at_fork(before=_before_fork, after_in_child=_in_child)
