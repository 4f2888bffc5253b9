"""Work on `X` that many runs have in common."""

from collections.abc import Callable
from typing import Any

from jaxlin._run.program import to_device


class Shared:
    """Concrete rows, and the last thing made of them. Keeping no more bounds the memory.

    Attributes:
        weights: The rows', if all runs have the same.
    """

    def __init__(self, X: Any, weights: Any = None) -> None:
        self.X, self.weights = to_device(X), weights
        self._last: tuple[Any, Shared] | None = None

    def derived(self, key: Any, make: Callable[[Any], Any]) -> "Shared":
        """`make(X)`, which an equal `key` need not make again."""
        if self._last is None or self._last[0] != key:
            self._last = key, Shared(make(self.X), self.weights)
        return self._last[1]
