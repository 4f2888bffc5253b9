"""The metrics, and pooling them over rows. A row of weight 0 never counts, whatever it holds."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from jaxlin._engine.forecast import Forecast
from jaxlin._engine.task import tie_width
from jaxlin._engine.traits import Prediction, Traits
from jaxlin._run.program import Program
from jaxlin._run.tracing import namespace
from jaxlin._run.user_code import call_watched

# A name in `METRICS`, or a user's function of `y` and the predictions.
MetricName: TypeAlias = str | Callable[[Array, Array], Array]
OWN = "own_metric"  # the name that results give to such a function


@Program
def probabilities(log_proba: Float[Array, "*rows classes"]) -> Float[Array, "*rows classes"]:
    return jnp.exp(log_proba)


@Program
def most_probable(
    log_proba: Float[Array, "*rows classes"], error_bound: Float[ArrayLike, "*rows"]
) -> Array:
    """The first class that may be the most probable: a solver's last digits must not break ties."""
    best = jnp.max(log_proba, axis=-1) - tie_width(error_bound)
    return jnp.argmax(log_proba >= best[..., None], axis=-1)


@Program
def confusion(
    log_proba: Float[Array, "*rows classes"],
    error_bound: Array,
    y: Int[Array, "*rows"],
    weights: Array,
) -> Float[Array, "... true predicted"]:
    n_classes = log_proba.shape[-1]
    # A row of NaN would otherwise pass for a vote for the first class.
    weights = jnp.where(jnp.isnan(log_proba).any(axis=-1) & (weights != 0), jnp.nan, weights)
    true, predicted = (
        jax.nn.one_hot(y, n_classes),
        jax.nn.one_hot(most_probable(log_proba, error_bound), n_classes),
    )
    return jnp.einsum("...it,...ip->...tp", weights[..., None] * true, predicted)


def _log_loss(values: Any, error_bound: Array, y: Array) -> Array:
    """Of a `Forecast`, without its floor."""
    if isinstance(values, Forecast):
        return values.excess
    if values.ndim == error_bound.ndim:  # they are log scores
        return -values
    return -jnp.take_along_axis(values, y[..., None], axis=-1)[..., 0]


def _brier(log_proba: Array, error_bound: Array, y: Array) -> Array:
    """(p - y)² of the second class if there are two, and otherwise its sum over the classes."""
    n_classes = log_proba.shape[-1]
    total = jnp.sum((jnp.exp(log_proba) - jax.nn.one_hot(y, n_classes)) ** 2, axis=-1)
    return total / 2 if n_classes == 2 else total


def _wrong(log_proba: Array, error_bound: Array, y: Array) -> Array:
    failed = jnp.isnan(log_proba).any(axis=-1)
    return jnp.where(failed, jnp.nan, most_probable(log_proba, error_bound) != y)


def _of_errors(size: Callable[[Array], Array], values: Any, error_bound: Array, y: Array) -> Array:
    """Where a row has several responses, the mean over them."""
    return size(y - values.mean).reshape(*error_bound.shape, -1).mean(axis=-1)


def _deviance(values: Any, error_bound: Array, y: Array) -> Array:
    return values.deviance


def _own(fn: Callable[[Array, Array], Array], values: Any, error_bound: Array, y: Array) -> Array:
    try:
        predictions = values.mean if isinstance(values, Forecast) else values
        losses = jnp.asarray(call_watched(fn, y, predictions), float)
    except jax.errors.JAXTypeError as error:
        error.add_note("A metric of your own is traced, so write it with jax.numpy.")
        raise
    if losses.shape != error_bound.shape:
        raise ValueError(
            f"metric must give each row's loss, of shape {error_bound.shape}, but gave shape "
            f"{losses.shape}. jaxlin takes their weighted mean itself."
        )
    return losses


def _gives_probabilities(traits: Traits) -> bool:
    return traits.prediction is Prediction.PROBABILITIES


@dataclass(frozen=True, kw_only=True)
class Metric:
    """A weighted mean of the rows' losses.

    Attributes:
        losses: Each row's, from the model's values, their error bound and `y`.
        applies: Whether a model has it.
        needs: The same in words.
        of_means: Whether it is a loss of predictions, which may have any units.
        smooth: Whether it moves with a solver's error. A count of wrong labels does not.
        balanced: Whether every class gets the same total weight.
        infinite_if_unseen: Whether it is infinite for a row whose class the fold lacks. Where
            validations are compared, such rows are left out.
    """

    losses: Callable[[Any, Array, Array], Float[Array, "*rows"]]
    applies: Callable[[Traits], bool]
    needs: str
    of_means: bool = False
    smooth: bool = True
    balanced: bool = False
    infinite_if_unseen: bool = False


_ERROR = Metric(
    losses=_wrong, applies=lambda traits: traits.is_classifier, needs="a classifier", smooth=False
)
_SQUARED = Metric(
    losses=partial(_of_errors, jnp.square),
    applies=lambda traits: traits.has_mean,
    needs="predictions of a numeric y, from a family's mean or a model's predict",
    of_means=True,
)
METRICS = {
    "log_loss": Metric(
        losses=_log_loss,
        applies=lambda traits: traits.prediction is not Prediction.LABEL,
        needs="probabilities or densities",
        infinite_if_unseen=True,
    ),
    "error": _ERROR,
    "balanced_error": replace(_ERROR, balanced=True),
    "brier": Metric(losses=_brier, applies=_gives_probabilities, needs="class probabilities"),
    "squared_error": _SQUARED,
    "absolute_error": replace(_SQUARED, losses=partial(_of_errors, jnp.abs)),
    "deviance": Metric(
        losses=_deviance,
        applies=lambda traits: traits.has_deviance,
        needs="a GLM of a numeric y, whose family defines deviance",
    ),
}


def look_up(metric: MetricName) -> Metric:
    if isinstance(metric, str):
        return METRICS[metric]
    return Metric(
        losses=partial(_own, metric),
        applies=lambda traits: traits.has_mean or _gives_probabilities(traits),
        needs="class probabilities, or predictions of a numeric y",
        of_means=True,
    )


def name_of(metric: MetricName) -> str:
    return metric if isinstance(metric, str) else OWN


@partial(Program, n_static=1)
def pooled(metric: MetricName, values: Any, error_bound: Array, y: Any, weights: Array) -> Array:
    """`values` are log probabilities with a column for each class, log scores or a `Forecast`."""
    floor, _ = floor_of(metric, values, weights)
    return floor + _terms(metric, values, error_bound, y, weights)[0]


@Program
def r_squared(values: Forecast, y: Any, weights: Float[Array, "*rows"]) -> Float[Array, "..."]:
    """NaN if `y` is constant."""
    rows, y = weights.ndim - 1, y.astype(float)
    shares = (weights / weights.sum(axis=-1, keepdims=True)).reshape(
        weights.shape + (1,) * (y.ndim - weights.ndim)
    )
    heaviest = jnp.argmax(shares, axis=rows, keepdims=True)
    shifted = y - jnp.take_along_axis(y, heaviest, axis=rows)  # exact zeros, if it is constant
    guess = replace(values, mean=jnp.sum(shares * shifted, axis=rows, keepdims=True))
    total = pooled("squared_error", guess, weights, shifted, weights)
    return jnp.where(
        total > 0, 1 - pooled("squared_error", values, weights, y, weights) / total, jnp.nan
    )


def with_influence(
    metric: MetricName, values: Any, error_bound: Array, y: Any, weights: Array
) -> tuple[Float[Array, ""], Float[Array, ""], Float[Array, " rows"]]:
    """`pooled`, as its floor and the rest; and each row's weight times its derivative in it."""
    mean, losses, shares = _terms(metric, values, error_bound, y, weights)
    centre = mean
    if look_up(metric).balanced:
        centre = _class_sums(shares * losses, y, values) * jnp.sum(_classes(shares, y, values) > 0)
    floor, deviations = floor_of(metric, values, weights)
    return floor, mean, shares * (losses - centre + deviations)


def floor_of(metric: MetricName, values: Any, weights: Array) -> tuple[Any, Any]:
    """The mean of the part of the losses that no prediction changes, and each row's less that."""
    if metric != "log_loss" or not isinstance(values, Forecast):
        return jnp.zeros(weights.shape[:-1]), 0
    # Measured from one of them, floors that are all equal leave no rounding.
    first = jnp.take_along_axis(values.floor, weights.argmax(axis=-1, keepdims=True), axis=-1)
    shifted = jnp.where(weights > 0, values.floor - first, 0)
    mean = jnp.sum(weights * shifted, axis=-1, keepdims=True) / weights.sum(axis=-1, keepdims=True)
    return (first + mean)[..., 0], shifted - mean


def leeway(metric: MetricName, values: Any, bound: Array, y: Any, weights: Array) -> Array:
    """How far the rows' error bounds leave the metric open; `inf` if a row has none."""
    values, bound = jax.lax.stop_gradient((values, bound))

    def losses(values: Any) -> Array:
        return look_up(metric).losses(values, bound, y)

    if isinstance(values, Forecast) and values.slopes is not None:
        # Twice the first-order change, which covers the curvature within so small a bound.
        parts = replace(values, slopes=None), values.slopes
        ends = (jax.tree.map(lambda v, s, k=k: v + k * bound * s, *parts) for k in (2, -2))
        moves = jnp.maximum(*(jnp.abs(losses(end) - losses(values)) for end in ends))
    elif callable(metric) and not isinstance(values, Forecast):
        steps = bound[None, :, None] * jnp.eye(values.shape[1])[:, None]
        moves = jax.vmap(lambda step: jnp.abs(losses(values + step) - losses(values - step)))(steps)
        moves = moves.sum(axis=0)
    else:
        moves = 4 * bound  # the most that a log loss or a Brier score can change
    moves = jnp.where(weights > 0, jnp.where(jnp.isnan(moves), jnp.inf, moves), 0)
    return weights @ moves / jnp.sum(weights)


def standard_error(influences: Any, count: Any) -> Any:
    """Of a sum of `count` independent terms, each less their mean, along the last axis."""
    xp = namespace(influences, count)
    squares = xp.sum(influences**2, axis=-1) * count / xp.maximum(count - 1, 1)
    # The root's infinite slope at 0 would spoil the derivatives of the metrics themselves.
    return xp.where(squares == 0, 0, xp.sqrt(xp.where(squares == 0, 1, squares)))


def _terms(
    metric: MetricName, values: Any, bound: Array, y: Any, weights: Array
) -> tuple[Array, ...]:
    """The mean, and each row's loss and share in it."""
    losses = look_up(metric).losses(values, bound, y)
    losses = jnp.where((weights == 0) & ~jnp.isfinite(losses), 0, losses)
    if look_up(metric).balanced:
        totals = _class_sums(weights, y, values)
        weights = weights / jnp.where(totals == 0, 1, totals)
    total = jnp.sum(weights, axis=-1, keepdims=True)
    return jnp.sum(weights * losses, axis=-1) / total[..., 0], losses, weights / total


def _classes(terms: Array, y: Array, values: Array) -> Float[Array, "... classes"]:
    return jnp.einsum("...i,...ik->...k", terms, jax.nn.one_hot(y, values.shape[-1]))


def _class_sums(terms: Array, y: Array, values: Array) -> Float[Array, "*rows"]:
    """For each row, the sum of `terms` over its class."""
    return jnp.take_along_axis(_classes(terms, y, values), y, axis=-1)
