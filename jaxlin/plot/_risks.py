"""Predicted probabilities beside the labels: those of held-out rows, or of a fit on new rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float, Int

import jaxlin as jl
from jaxlin.plot._inputs import (
    check_same_index,
    class_codes,
    gives_metric,
    held_out_codes,
    read_weights,
    rows_to_draw,
)


@dataclass(frozen=True, kw_only=True)
class Risks:
    """The rows that are drawn.

    Attributes:
        bound: How far a row's `log_proba` may be from the exact one.
        fold: Rows with the same number were predicted by one fit. `None` if that is not known.
        left_out: A legend's title that counts the failed rows, if there are any.
    """

    log_proba: Float[np.ndarray, "rows classes"]
    codes: Int[np.ndarray, " rows"]
    weights: Float[np.ndarray, " rows"]
    bound: Float[np.ndarray, " rows"]
    fold: Int[np.ndarray, " rows"] | None
    classes: list[Any]
    are_new: bool
    left_out: str | None = None

    @classmethod
    def read(cls, source: Any, y: Any, X: Any, offset: Any, weights: Any) -> "Risks":
        if not isinstance(source, jl.HeldOut | jl.Fit):
            kind = type(source).__name__
            raise TypeError(f"This plot draws the result of jl.loo or jl.fit, not a {kind}.")
        if source.classes is None:
            raise TypeError(
                "This plot is for classes. For a numeric y, use predicted_observed or survival."
            )
        if isinstance(source, jl.Fit):
            return cls._of_new_rows(source, y, X, offset, weights)
        if X is not None or offset is not None:
            raise TypeError("X and offset are for a Fit. The result of jl.loo has its predictions.")
        codes = held_out_codes(source, y)
        weights = read_weights(weights, len(codes))
        kept, left_out = rows_to_draw(source, weights)
        return cls(
            log_proba=np.asarray(source.log_proba)[kept],
            codes=codes[kept],
            weights=weights[kept],
            bound=np.asarray(source.error_bound)[kept],
            fold=None if source.fold is None else np.asarray(source.fold)[kept],
            classes=source.classes.tolist(),
            are_new=False,
            left_out=left_out,
        )

    @classmethod
    def _of_new_rows(cls, fitted: jl.Fit, y: Any, X: Any, offset: Any, weights: Any) -> "Risks":
        if X is None:
            raise TypeError("A Fit is drawn on rows that it has not seen. Pass them as X=.")
        if not fitted.converged:
            raise ValueError("This fit is flagged, so there is nothing to draw. See its `status`.")
        for name, other in (("y", y), ("weights", weights)):
            check_same_index(X, name, other)
        log_proba = np.asarray(fitted.log_proba(X, offset=offset))
        codes = class_codes(y, fitted.classes, len(log_proba))
        kept = (weights := read_weights(weights, len(codes))) > 0
        return cls(
            log_proba=log_proba[kept],
            codes=codes[kept],
            weights=weights[kept],
            bound=np.zeros(kept.sum()),
            fold=np.zeros(kept.sum(), int),
            classes=np.asarray(fitted.classes).tolist(),
            are_new=True,
        )

    def of_two_classes(self, plot: str, source: Any) -> "Risks":
        """Refuses more classes, and weights that are not those of a held-out `source`."""
        if len(self.classes) != 2:
            raise ValueError(
                f"{plot} needs two classes, but y has {len(self.classes)}. Fit y == a class."
            )
        brier = np.mean((np.exp(self.log_proba) - np.eye(2)[self.codes]) ** 2, axis=1)
        comparable = not (self.are_new or self.left_out)
        if comparable and not gives_metric(brier, self.weights, source.brier):
            raise ValueError(
                "weights are not what jl.loo was given. Pass the same, in the same order."
            )
        return self

    def event(self, code: int = 1) -> str:
        return f"y = {self.classes[code]!r}"
