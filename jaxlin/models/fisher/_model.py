"""The `Fisher` model."""

from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxlin._data.data import Data
from jaxlin._data.inputs import Table
from jaxlin._data.precision import epsilon, negligible
from jaxlin._data.record import static
from jaxlin._engine.task import Task
from jaxlin._run.tracing import surely
from jaxlin.models._discriminant import LDA

THRESHOLDS = ("gaussian", "midpoint", "min_error")


@dataclass(frozen=True, kw_only=True)
class Fisher(LDA):
    """Two classes, projected on Fisher's direction and cut at a threshold.

    Its log odds are those of `LDA`, shifted to be 0 at the cut. Its `params` are LDA's too, with
    that shift in the classes' probabilities.

    Attributes:
        threshold: `"gaussian"` cuts where LDA's posteriors meet, `"midpoint"` halfway between the
            projected means, and `"min_error"` where the training error is least. That is halfway
            between two neighbouring rows, at the lowest such place, or else 1 unit of log odds
            beyond the outermost row if one class for all is better still.
        shrinkage: As in `LDA`. At 1, the direction is the difference of the means.
        class_prior: As in `LDA`, for the `"gaussian"` threshold.
        class_alpha: As in `LDA`, for the `"gaussian"` threshold.

    Examples:
        >>> import jaxlin as jl
        >>> fitted = jl.fit(Fisher(threshold="min_error"), [0, 1, 2, 4, 20], [0, 0, 0, 1, 1])
        >>> round(float(-fitted.linear.intercept / fitted.linear.coef[0]), 6)
        3.0
    """

    threshold: Literal["gaussian", "midpoint", "min_error"] = static("gaussian")

    def _class_logits(self, totals: Array) -> Array:
        return super()._class_logits(totals) if self.threshold == "gaussian" else 0 * totals

    def _closed_form(self, data: Data) -> Any:
        params = super()._closed_form(data)
        if self.threshold != "min_error":
            return params
        odds = jnp.diff(params._contrasts(data.X), axis=1)[:, 0]
        cut = least_error_cut(odds, data.y, data.weights)
        logits = jax.nn.log_softmax(params.class_logits - jnp.append(0, cut))
        return replace(params, class_logits=logits)

    def _can_downdate(self, task: Task) -> bool:
        return super()._can_downdate(task) and self.threshold != "min_error"

    def _checked(self, table: Table) -> Self:
        if self.threshold not in THRESHOLDS:
            raise ValueError(f"threshold must be one of {THRESHOLDS}, not {self.threshold!r}.")
        if table.data.n_classes != 2:
            raise ValueError(
                f"Fisher is for two classes, but y has {table.data.n_classes}. Use LDA, "
                "OneVsRest or OneVsOne, or jaxlin.models.fisher.projection."
            )
        super()._checked(table)
        smoothed = surely(bool, self.class_alpha)
        if self.threshold != "gaussian" and (self.class_prior is not None or smoothed):
            raise ValueError('class_prior and class_alpha only apply with threshold="gaussian".')
        return self

    def _check_optimizer(self) -> None:
        super()._check_optimizer()
        if self.threshold != "gaussian":
            raise ValueError(
                f"The threshold {self.threshold!r} is not the maximum of log_posterior, so an "
                "optimizer would find another. Leave out the optimizer."
            )

    def _n_parameters(self, params: Any) -> int:
        return params._n_features + 1


def least_error_cut(odds: Float[Array, " rows"], y: Array, weights: Array) -> Float[Array, ""]:
    """Halfway between two neighbouring training rows, the lowest of the best such places.

    If calling all rows one class is strictly better, the cut lies 1 beyond the outermost.
    """
    kept = weights > 0
    lowest, highest = odds.min(where=kept, initial=jnp.inf), odds.max(where=kept, initial=-jnp.inf)
    odds = jnp.where(kept, odds, highest)
    order = jnp.argsort(odds)
    odds, gains = odds[order], jnp.where(y == 1, weights, -weights)[order]
    errors = jnp.cumsum(gains)  # of a cut above each row, less that of a cut below all
    distinct = jnp.diff(odds) > negligible() * jnp.maximum(jnp.abs(odds[1:]), 1)
    errors = jnp.concatenate([jnp.where(distinct, errors[:-1], jnp.inf), jnp.append(0, errors[-1])])
    cuts = jnp.concatenate([(odds[:-1] + odds[1:]) / 2, jnp.append(lowest - 1, highest + 1)])
    return cuts[jnp.argmax(errors <= errors.min() + 8 * epsilon() * jnp.sum(weights))]
