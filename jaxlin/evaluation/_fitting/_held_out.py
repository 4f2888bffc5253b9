"""The result of `loo`."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxlin._data.entry import follows_result
from jaxlin._data.labels import Labels
from jaxlin._data.record import Record, added, static
from jaxlin._data.status import describe
from jaxlin._data.text import is_printable, with_notes
from jaxlin._engine.forecast import Forecast
from jaxlin._engine.route import Route
from jaxlin.evaluation._common import _metrics
from jaxlin.evaluation._common._chance import chance_note
from jaxlin.evaluation._fitting._stored_fits import stored_predictions
from jaxlin.evaluation._fitting._survival import NOT_CENSORED, FoldFits

_in_own_precision = follows_result("error_bound")


@dataclass(frozen=True, eq=False, repr=False)
class HeldOut(Record):
    """What the model fitted without a row, or without its group, says of that row.

    Every array has one entry per row of `X`. The metrics pool all rows by their weights, flagged
    rows included.

    Attributes:
        error_bound: A proven bound, with an allowance for rounding, on how far any entry of the
            row's `log_proba` is from the exact refit's; `inf` where none is proven. For a numeric
            or censored `y`, it is on the linear predictor.
        status: `Status` flags.
        params: With `keep_params=True`, the parameters fitted without each row, stacked.
        fold: Each row's fold, as a number. It is `None` in a result that an earlier jaxlin stored.
    """

    error_bound: Float[Array, " rows"]
    status: Int[Array, " rows"]
    params: Any
    _log_score: Float[Array, " rows"]
    _scores: Float[Array, "rows classes"] | None
    _ambiguous: Bool[Array, " rows"] | None
    _y: Int[Array, " rows"] | None
    _weights: Float[Array, " rows"]
    _labels: Labels | None = static()
    # Not static, so that results by different routes can be mapped over together.
    _route: Int[Array, " rows"] | None = added(None, since=2)
    _means: Float[Array, "rows ..."] | None = added(None, since=2)
    _deviances: Float[Array, " rows"] | None = added(None, since=2)
    _fits: Any = added(None, since=2)  # only from pickles of format 2: see `stored_predictions`
    fold: Int[Array, " rows"] | None = added(None, since=3)
    _fold_fits: FoldFits | None = added(None, since=3)

    @property
    def classes(self) -> np.ndarray | None:
        """The labels, in the order of `log_proba`'s columns."""
        return None if self._labels is None else self._labels.array

    @property
    def log_proba(self) -> Float[Array, "rows classes"]:
        """Each class's held-out log probability."""
        self._check_probabilities()
        return self._classified()[0]

    @property
    def log_score(self) -> Float[Array, " rows"]:
        """The log probability of the row's own `y`, or of the row for a density model.

        For `Cox`, a fold's score is the log partial likelihood of all rows less that of its
        training rows, both at its own coefficients. Its rows each have that over their weight.
        """
        self._check_probabilities()
        return self._log_score

    @property
    @_in_own_precision
    def proba(self) -> Float[Array, "rows classes"]:
        """Each class's held-out probability."""
        return _metrics.probabilities(self.log_proba)

    @property
    @_in_own_precision
    def predictions(self) -> Any:
        """The means of a numeric `y`, or else the most probable labels.

        For `Cox` they are x·coef + offset. These have no common origin, so rank no two folds' rows.
        A tie between labels, to within `error_bound`, goes to the first class.
        """
        if self._fold_fits is not None:
            return self._means
        if self._scores is None:
            return self._forecast("predictions").mean
        scores, _, labels = self._classified()
        return labels.decode(_metrics.most_probable(scores, self.error_bound))

    @_in_own_precision
    def survival(self, times: Any) -> Float[Array, "rows times"]:
        """For `Cox`, each row's probability of being free of the event after each time.

        It is `Fit.survival` of the row's own fold. For that, this result holds the rows and each
        fold's coefficients, and so does its pickle. A time beyond all follow-up is refused.
        A curve stays flat after the last of its own training rows.
        """
        if self._fold_fits is None:
            raise TypeError(NOT_CENSORED)
        if np.ndim(self.status) > 1:
            raise ValueError("This HeldOut stacks results. Map over them with jax.vmap.")
        return self._fold_fits.survival(times)

    @property
    @_in_own_precision
    def ambiguous(self) -> Bool[Array, " rows"]:
        """The rows that a one-versus model's fits do not settle. Other models have none."""
        none = np.zeros(np.shape(self.status), bool)
        return jax.device_put(none) if self._ambiguous is None else self._ambiguous

    @property
    @_in_own_precision
    def log_loss(self) -> Float[Array, ""]:
        """Minus the mean of `log_score`."""
        return self._pooled("log_loss", self.log_score)

    @property
    @_in_own_precision
    def brier(self) -> Float[Array, ""]:
        """The mean of (p - y)² for two classes. For more, it is summed over the classes."""
        return self._pooled("brier", self.log_proba)

    @property
    @_in_own_precision
    def confusion(self) -> Float[Array, "classes classes"]:
        """The weight of each true label (rows) and prediction (columns)."""
        scores, y, _ = self._classified()
        return _metrics.confusion(scores, self.error_bound, y, self._weights)

    @property
    @_in_own_precision
    def error(self) -> Float[Array, ""]:
        """The share of wrong predictions."""
        return self._pooled("error", self._classified()[0])

    @property
    @_in_own_precision
    def balanced_error(self) -> Float[Array, ""]:
        """The mean of the classes' error rates."""
        return self._pooled("balanced_error", self._classified()[0])

    @property
    @_in_own_precision
    def squared_error(self) -> Float[Array, ""]:
        """The mean squared difference between a numeric `y` and its `predictions`."""
        return self._pooled("squared_error", self._forecast("squared_error"))

    @property
    @_in_own_precision
    def absolute_error(self) -> Float[Array, ""]:
        """The mean size of that difference."""
        return self._pooled("absolute_error", self._forecast("absolute_error"))

    @property
    @_in_own_precision
    def deviance(self) -> Float[Array, ""]:
        """The mean deviance of a `GLM`'s family, not divided by its dispersion."""
        if self._deviances is None:
            raise TypeError(f"There is no deviance: it needs {_metrics.METRICS['deviance'].needs}.")
        return self._pooled("deviance", self._with_means(None))

    @property
    @_in_own_precision
    def r2(self) -> Float[Array, ""]:
        """1 less `squared_error` over that of the mean of all rows. NaN if `y` is constant."""
        return _metrics.r_squared(self._forecast("r2"), self._y, self._weights)

    def _forecast(self, wanted: str) -> Forecast:
        if self._fold_fits is not None:
            raise TypeError(f"There is no {wanted} of censored times. Use log_loss, or jl.report.")
        if self._means is not None:
            return self._with_means(self._means)
        if self._fits is None:
            raise TypeError(
                f"There is no {wanted}: it needs {_metrics.METRICS['squared_error'].needs}."
            )
        return self._with_means(stored_predictions(self._fits, self._y))

    def _with_means(self, means: Any) -> Forecast:
        return Forecast(mean=means, deviance=self._deviances)

    def _pooled(self, metric: str, values: Any) -> Float[Array, ""]:
        return _metrics.pooled(metric, values, self.error_bound, self._y, self._weights)

    def _check_probabilities(self) -> None:
        if self._ambiguous is not None:
            raise TypeError(
                "A one-versus model predicts labels only: its two-class fits do not add up to "
                "probabilities. Use predictions, ambiguous, error, balanced_error or confusion."
            )

    def _classified(self) -> tuple[Array, Array, Labels]:
        if self._scores is None or self._y is None or self._labels is None:
            raise TypeError(
                "The model defines no log_proba, so there are only log_score and log_loss, and for "
                "a numeric y the predictions and their errors."
            )
        return self._scores, self._y, self._labels

    def __repr__(self) -> str:
        if not is_printable(self, self.status, ndim=1):
            return "HeldOut (traced or stacked)"
        if self._scores is None:
            metrics = f"log loss {self.log_loss:.6g}"
            if self._deviances is not None:
                metrics = f"deviance {self.deviance:.6g}, {metrics}"
            if self._means is not None and self._fold_fits is None:
                metrics = f"squared error {self.squared_error:.6g}, r2 {self.r2:.4g}, {metrics}"
        elif self._ambiguous is not None:
            metrics = f"error {self.error:.4g}, {np.asarray(self._ambiguous).sum()} rows ambiguous"
        else:
            metrics = (
                f"error {self.error:.4g}, log loss {self.log_loss:.6g}, Brier {self.brier:.4g}"
            )
        lines = [
            f"HeldOut, {len(self.status)} rows{_describe_route(self._route)}",
            f"  {metrics}",
            f"  {_describe_bounds(np.asarray(self.error_bound))}",
            f"  status {describe(self.status)}",
        ]
        if self._scores is None:
            return "\n".join(lines)
        log_loss = self.log_loss if self._ambiguous is None else None
        return with_notes(lines, chance_note(self._scores.shape[-1], self.error, log_loss))


def _describe_route(codes: Any) -> str:
    routes = [route.words for route in Route if codes is not None and route in np.asarray(codes)]
    return f", by {' and by '.join(routes)}" if routes else ""


def _describe_bounds(bounds: np.ndarray) -> str:
    proven = np.isfinite(bounds)
    if not proven.any():
        return "no error bound was proven"
    largest = f"largest error bound {bounds[proven].max():.2g}"
    if proven.all():
        return largest
    return f"no error bound was proven for {np.sum(~proven)} of the rows; otherwise, {largest}"
