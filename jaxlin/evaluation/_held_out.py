"""The result of `loo`."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxlin._data.labels import Labels
from jaxlin._data.record import Record, static
from jaxlin._data.status import describe
from jaxlin._data.tracing import is_traced
from jaxlin.evaluation import _metrics


@dataclass(frozen=True, eq=False, repr=False)
class HeldOut(Record):
    """What the model fitted without a row, or without its group, says of that row.

    Every array has one entry per row of `X`. The metrics pool all rows by their weights, flagged
    rows included.

    Attributes:
        log_score: The log probability of the row's own label, or of the row for a density model.
        error_bound: A proven bound, rounding aside, on how far any entry of the row's `log_proba`
            is from the exact refit's; `inf` where none is proven.
        status: `Status` flags.
        params: With `keep_params=True`, the parameters fitted without each row, stacked.
    """

    log_score: Float[Array, " rows"]
    error_bound: Float[Array, " rows"]
    status: Int[Array, " rows"]
    params: Any
    _log_proba: Float[Array, "rows classes"] | None
    _y: Int[Array, " rows"] | None
    _weights: Float[Array, " rows"]
    _labels: Labels | None = static()

    @property
    def classes(self) -> np.ndarray | None:
        """The sorted labels, in the order of `log_proba`'s columns."""
        return None if self._labels is None else self._labels.array

    @property
    def log_proba(self) -> Float[Array, "rows classes"]:
        """Each class's held-out log probability."""
        return self._classified()[0]

    @property
    def proba(self) -> Float[Array, "rows classes"]:
        """Each class's held-out probability."""
        return jnp.exp(self.log_proba)

    @property
    def predictions(self) -> Any:
        """The most probable labels. A tie, to within `error_bound`, goes to the first class."""
        log_proba, _, labels = self._classified()
        return labels.decode(_metrics.choose(log_proba, self.error_bound))

    @property
    def log_loss(self) -> Float[Array, ""]:
        """Minus the mean of `log_score`."""
        return _metrics.log_loss(self.log_score, self._weights)

    @property
    def brier(self) -> Float[Array, ""]:
        """The mean squared error of `proba`, summed over classes."""
        log_proba, y, _ = self._classified()
        return _metrics.brier(log_proba, y, self._weights)

    @property
    def confusion(self) -> Float[Array, "classes classes"]:
        """The weight of each true label (rows) and prediction (columns)."""
        log_proba, y, _ = self._classified()
        return _metrics.confusion(log_proba, self.error_bound, y, self._weights)

    @property
    def error(self) -> Float[Array, ""]:
        """The share of wrong predictions."""
        return _metrics.error(self.confusion)

    @property
    def balanced_error(self) -> Float[Array, ""]:
        """The mean of the classes' error rates."""
        return _metrics.balanced_error(self.confusion)

    def _classified(self) -> tuple[Array, Array, Labels]:
        if self._log_proba is None or self._y is None or self._labels is None:
            raise TypeError(
                "The model defines no log_proba, so there are only log_score and log_loss."
            )
        return self._log_proba, self._y, self._labels

    def __repr__(self) -> str:
        if is_traced(self) or getattr(self.status, "ndim", None) != 1:
            return "HeldOut (traced or stacked)"
        metrics = f"log loss {self.log_loss:.6g}"
        if self._log_proba is not None:
            metrics = f"error {self.error:.4g}, {metrics}, Brier {self.brier:.4g}"
        return (
            f"HeldOut, {len(self.status)} rows\n"
            f"  {metrics}\n"
            f"  largest error bound {np.max(self.error_bound):.2g}\n"
            f"  status {describe(self.status)}"
        )
