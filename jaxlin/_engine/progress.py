"""The progress bar of a long call."""

import sys
from typing import Any

import jax
from tqdm import tqdm  # as text, which a notebook shows with or without ipywidgets


def progress_bar(total: int | None, unit: str, progress: bool | None) -> Any:
    """By default it appears after a second, on the first host's terminal or notebook."""
    if progress is not None:
        return tqdm(total=total, unit=unit, disable=not progress, leave=False)
    # With `None`, tqdm hides itself unless on a terminal, which a notebook's output is not.
    hidden = jax.process_index() > 0 or (False if _in_notebook() else None)
    return tqdm(total=total, unit=unit, disable=hidden, delay=1, leave=False)


def _in_notebook() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return shell is not None and "IPKernelApp" in shell.config
