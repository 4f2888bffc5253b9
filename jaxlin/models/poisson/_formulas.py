"""Estimating a rate from counts, each seen over its own exposure."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import narwhals.stable.v2 as nw
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxlin._data.entry import follows_rows
from jaxlin._data.inputs import check_same_order, other_orders, read_weights
from jaxlin._data.masses import log_negative_binomial, log_poisson
from jaxlin._data.numbers import as_narwhals, as_vector, read_numbers
from jaxlin._data.ranges import NOT_NEGATIVE
from jaxlin._data.record import Record
from jaxlin._data.status import warn_of
from jaxlin._run.program import Program
from jaxlin._run.tracing import namespace, surely
from jaxlin.models._counts import COUNT_REMEDY, is_no_count
from jaxlin.models.poisson._gamma import Gamma, check_prior


@follows_rows
def log_likelihood(rate: Any, counts: Any, *, exposure: Any = 1.0) -> Float[Array, "..."]:
    r"""The log probability of each count. It is -inf for a traced value that is no count.

    $$\log p(x \mid \lambda) = x \log(e \lambda) - e \lambda - \log x!$$

    Examples:
        >>> [round(value, 4) for value in log_likelihood(2.0, [0, 1]).tolist()]
        [-2.0, -1.3069]
    """
    NOT_NEGATIVE.check("rate", rate)
    check_same_order(counts=counts, rate=rate)
    rate, counts, exposure = _alike(rate, counts, exposure)
    rate, (counts, exposure) = read_numbers(rate, "rate"), _read_counts(counts, exposure)
    _check_axes("rate", rate, counts)
    return _log_likelihood(rate, counts, exposure)


@follows_rows
def mle(counts: Any, *, exposure: Any = 1.0, weights: Any = None) -> Float[Array, ""]:
    r"""The maximum-likelihood rate, which is unbiased.

    $$\hat\lambda = \textstyle\sum_i x_i \big/ \sum_i e_i$$

    Examples:
        >>> float(mle([3, 0, 9], exposure=[1, 0, 2]))
        4.0
    """
    sample = _read_sample(counts, exposure, weights)
    if surely(lambda sample: sample.weights @ sample.exposure == 0, sample):
        raise ValueError("exposure is 0 in every row that has weight, so there is no rate.")
    return _events_per_exposure(sample)


@follows_rows
def posterior(prior: Gamma, counts: Any, *, exposure: Any = 1.0, weights: Any = None) -> Gamma:
    r"""The rate's distribution after seeing `counts`.

    $$\lambda \mid x \sim \mathrm{Gamma}(\alpha + \textstyle\sum_i x_i,\ \beta + \sum_i e_i)$$

    Examples:
        >>> float(posterior(Gamma(shape=2.0, rate=1.0), [3, 5, 4]).mode)
        3.25
    """
    check_prior(prior)
    return _posterior(prior, _read_sample(counts, exposure, weights))


@follows_rows
def log_predictive(gamma: Gamma, counts: Any, *, exposure: Any = 1.0) -> Float[Array, "..."]:
    r"""The log probability of each new count, when the rate follows `gamma`.

    $$p(x) = \frac{\Gamma(\alpha + x)}{\Gamma(\alpha)\, x!}
    \frac{\beta^\alpha e^x}{(\beta + e)^{\alpha + x}}$$

    Examples:
        >>> round(float(jnp.exp(log_predictive(Gamma(shape=1, rate=1), 1))), 6)
        0.25
    """
    if not isinstance(gamma, Gamma):
        raise TypeError(f"gamma must be a Gamma(shape=..., rate=...), not {gamma!r}.")
    warn_of(other_orders(counts=counts, shape=gamma.shape, rate=gamma.rate))
    counts, exposure = _read_counts(*_alike(counts, exposure))
    _check_axes("gamma.shape", gamma.shape, counts)
    _check_axes("gamma.rate", gamma.rate, counts)
    return _log_predictive(gamma, counts, exposure)


@follows_rows
def log_evidence(
    prior: Gamma, counts: Any, *, exposure: Any = 1.0, weights: Any = None
) -> Float[Array, ""]:
    r"""The log probability of all `counts` together, with the rate integrated out.

    $$p(x) = p(x \mid \lambda)\, p(\lambda) \big/ p(\lambda \mid x) \quad\text{for any } \lambda$$

    Examples:
        >>> round(float(jnp.exp(log_evidence(Gamma(shape=1, rate=1), [0, 0, 0]))), 6)
        0.25
    """
    check_prior(prior)
    if surely(lambda prior: prior.rate == 0, prior):
        raise ValueError("A prior with rate 0 is improper, and has no evidence.")
    return _log_evidence(prior, _read_sample(counts, exposure, weights))


@dataclass(frozen=True)
class _Sample(Record):
    counts: Float[Array, " rows"]
    exposure: Float[Array, " rows"]
    weights: Float[Array, " rows"]


def _alike(*arguments: Any) -> list[Any]:
    """A frame of one column, beside a flat sequence, as that column."""
    if not any(np.ndim(each) == 1 for each in arguments):
        return list(arguments)
    frames = map(as_narwhals, arguments)
    return [
        frame[:, 0].to_native() if isinstance(frame, nw.DataFrame) and frame.shape[1] == 1 else each
        for each, frame in zip(arguments, frames, strict=True)
    ]


def _read_counts(counts: Any, exposure: Any) -> tuple[Any, Any]:
    check_same_order(counts=counts, exposure=exposure)
    counts, exposure = read_numbers(counts, "counts"), read_numbers(exposure, "exposure")
    NOT_NEGATIVE.check("exposure", exposure)
    if counts.ndim and exposure.ndim and counts.shape != exposure.shape:
        raise ValueError(
            f"exposure has shape {exposure.shape}, but counts has {counts.shape}. Pass a scalar, "
            "or one value for each count."
        )
    if surely(is_no_count, counts):
        bad = is_no_count(counts)
        place = f"counts[{np.argmax(bad)}]" if counts.ndim else "counts"
        raise ValueError(f"{place} is {counts.flat[np.argmax(bad)]:g}. {COUNT_REMEDY}")
    return counts, exposure


def _check_axes(name: str, values: Any, counts: Any) -> None:
    """A column against a flat sequence would broadcast to a square."""
    if np.ndim(values) and counts.ndim and np.ndim(values) != counts.ndim:
        raise ValueError(
            f"{name} has shape {np.shape(values)}, but counts has {counts.shape}. Pass a scalar, "
            "or give both the same number of axes."
        )


def _read_sample(counts: Any, exposure: Any, weights: Any) -> _Sample:
    check_same_order(counts=counts, exposure=exposure, weights=weights)
    counts = as_vector(counts, "counts", None)
    if np.ndim(exposure):
        exposure = as_vector(exposure, "exposure", None)
    counts, exposure = _read_counts(counts, exposure)
    exposure = namespace(exposure).broadcast_to(exposure, counts.shape)
    if surely(_without_exposure, counts, exposure):
        bad = _without_exposure(counts, exposure)
        raise ValueError(
            f"Row {np.argmax(bad)} has a count of {counts[np.argmax(bad)]:g} with exposure 0, "
            "which no rate explains. Correct its exposure or drop the row."
        )
    return _Sample(counts, exposure, read_weights(weights, len(counts)))


@Program
def _log_likelihood(rate: Array, counts: Array, exposure: Array) -> Array:
    rate, counts, exposure = jnp.broadcast_arrays(rate, counts, exposure)
    mass = log_poisson(jnp.where(counts < 0, 0, counts), rate * exposure)
    return _where_possible(mass, counts, (rate >= 0) & (exposure >= 0))


@Program
def _log_predictive(gamma: Gamma, counts: Array, exposure: Array) -> Array:
    shape, rate, counts, exposure = gamma._arrays(counts, exposure)
    mass = log_negative_binomial(jnp.where(counts < 0, 0, counts), shape, rate, exposure)
    return _where_possible(mass, counts, exposure >= 0)


def _where_possible(mass: Array, counts: Array, valid: Bool[Array, "..."]) -> Array:
    return jnp.where(valid, jnp.where(is_no_count(counts), -jnp.inf, mass), jnp.nan)


@Program
def _totals(sample: _Sample) -> tuple[Array, Array]:
    """NaN for a traced sample that a concrete call would refuse."""
    counts, exposure, weights = sample.counts, sample.exposure, sample.weights
    bad = is_no_count(counts) | (exposure < 0) | (weights < 0) | ((counts > 0) & (exposure == 0))
    weights = jnp.where(bad, jnp.nan, weights)
    return weights @ counts, weights @ exposure


@Program
def _events_per_exposure(sample: _Sample) -> Array:
    events, time = _totals(sample)
    return events / time


@Program
def _posterior(prior: Gamma, sample: _Sample) -> Gamma:
    (shape, rate), (events, time) = prior._arrays(), _totals(sample)
    return Gamma(shape=shape + events, rate=rate + time)


@Program
def _log_evidence(prior: Gamma, sample: _Sample) -> Array:
    after = _posterior(prior, sample)
    terms = _log_likelihood(after.mean, sample.counts, sample.exposure)
    return sample.weights @ terms + prior.log_prob(after.mean) - after.log_prob(after.mean)


def _without_exposure(counts: Any, exposure: Any) -> Any:
    return (counts > 0) & (exposure == 0)
