"""The progress bar of a long call."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeAlias

import jax
from tqdm import tqdm  # as text, which a notebook shows with or without ipywidgets

Tick: TypeAlias = Callable[[int], Any]


class Share(NamedTuple):
    """A part of a caller's bar, on which a run for one setting is `worth` so many ticks."""

    tick: Tick
    worth: int = 1


Progress: TypeAlias = bool | Share | None


@contextmanager
def counting(total: int, unit: str, progress: Progress, n_settings: int = 1) -> Iterator[Tick]:
    """Counts to `total` on a bar of its own, or on a share of the caller's."""
    if not isinstance(progress, Share):
        with progress_bar(total, unit, progress) as bar:
            yield bar.update
        return
    done, worth = 0, progress.worth * n_settings

    def tick(count: int) -> None:
        nonlocal done
        progress.tick((done + count) * worth // total - done * worth // total)
        done += count

    yield tick


def progress_bar(total: int | None, unit: str, progress: bool | None, **options: Any) -> Any:
    """By default it appears after a second, on the first host's terminal or notebook."""
    if progress is not None:
        return tqdm(total=total, unit=unit, disable=not progress, leave=False, **options)
    # With `None`, tqdm hides itself unless on a terminal, which a notebook's output is not.
    hidden = jax.process_index() > 0 or (False if _in_notebook() else None)
    return tqdm(total=total, unit=unit, disable=hidden, delay=1, leave=False, **options)


def _in_notebook() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return shell is not None and "IPKernelApp" in shell.config
