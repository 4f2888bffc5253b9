"""The progress bar of a long call."""

from typing import Any

import jax
from tqdm.auto import tqdm


def progress_bar(total: int | None, unit: str, progress: bool | None) -> Any:
    """By default it appears after a second, on the first host's terminal or notebook."""
    hidden = (jax.process_index() > 0 or None) if progress is None else not progress
    return tqdm(total=total, unit=unit, disable=hidden, delay=0 if progress else 1, leave=False)
