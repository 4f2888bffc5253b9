"""The progress bar of a long call."""

import sys
import time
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


class _Bar(tqdm):  # type: ignore[misc]
    _pace_since: tuple[float, float] | None = None  # a time, and the count then

    def measure_from_here(self) -> None:
        """Foretell the time left by the mean pace from now on, and not by the latest ticks'."""
        self._pace_since = time.perf_counter(), self.n

    @property
    def format_dict(self) -> Any:
        fields = super().format_dict
        if self._pace_since is not None:
            start, count = self._pace_since
            fields["rate"] = (self.n - count) / max(time.perf_counter() - start, 1e-9)
        return fields


def progress_bar(total: int | None, unit: str, progress: bool | None) -> Any:
    """By default it appears after a second, on the first host's terminal or notebook."""
    if progress is not None:
        return _Bar(total=total, unit=unit, disable=not progress, leave=False)
    # With `None`, tqdm hides itself unless on a terminal, which a notebook's output is not.
    hidden = jax.process_index() > 0 or (False if _in_notebook() else None)
    return _Bar(total=total, unit=unit, disable=hidden, delay=1, leave=False)


def _in_notebook() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return shell is not None and "IPKernelApp" in shell.config
