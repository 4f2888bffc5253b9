"""The Gamma distribution of a rate."""

from dataclasses import dataclass
from functools import reduce
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax.scipy.special import gammainc, gammaincc, ndtri
from jaxtyping import Array, Bool, Float

from jaxlin._data.entry import follows_values
from jaxlin._data.inputs import check_same_order
from jaxlin._data.masses import log_poisson
from jaxlin._data.numbers import as_array, read_numbers
from jaxlin._data.ranges import FRACTION, NOT_NEGATIVE, POSITIVE, Range
from jaxlin._data.settings import Settings
from jaxlin._run.program import Program

HALVINGS = 64  # of a range that holds the logarithm of every float
LARGE = (
    1000  # from this shape on, JAX's incomplete gamma function is slower and worse than a series
)


@dataclass(frozen=True, kw_only=True)
class Gamma(Settings):
    r"""A prior or a posterior of a Poisson rate.

    $$p(\lambda) = \beta^\alpha \lambda^{\alpha - 1} e^{-\beta \lambda} / \Gamma(\alpha)$$

    Attributes:
        shape: $\alpha$, above 0.
        rate: $\beta$. 0 gives an improper prior, such as Jeffreys' with `shape=0.5`.

    Examples:
        >>> [round(end, 3) for end in Gamma(shape=14, rate=4).quantile([0.025, 0.975]).tolist()]
        [1.913, 5.558]
    """

    shape: Any
    rate: Any

    _ranges: ClassVar[dict[str, Range]] = {"shape": POSITIVE, "rate": NOT_NEGATIVE}

    def __post_init__(self) -> None:
        check_same_order(shape=self.shape, rate=self.rate)
        for name, allowed in self._ranges.items():
            if isinstance(value := getattr(self, name), list | tuple):
                object.__setattr__(self, name, as_array(value, name))
            allowed.check(name, value)

    @property
    @follows_values
    @Program
    def mean(self) -> Float[Array, "..."]:
        r"""$\alpha / \beta$."""
        shape, rate = self._arrays()
        return shape / rate

    @property
    @follows_values
    @Program
    def mode(self) -> Float[Array, "..."]:
        r"""$\max(\alpha - 1, 0) / \beta$: the MAP estimate, for a posterior."""
        shape, rate = self._arrays()
        return jnp.maximum(shape - 1, 0) / rate

    @follows_values
    def log_prob(self, x: Any) -> Float[Array, "..."]:
        """The log density, which is -inf below 0."""
        return _log_prob(self, read_numbers(x, "x"))

    @follows_values
    def quantile(self, q: Any) -> Float[Array, "..."]:
        """The rate below which a share `q` lies. Two give a credible interval."""
        FRACTION.check("q", q)
        return _quantile(self, read_numbers(q, "q"))

    def _is_valid(self) -> Bool[Array, ""]:
        return jnp.all(POSITIVE.holds(self.shape)) & jnp.all(NOT_NEGATIVE.holds(self.rate))

    def _arrays(self, *others: Any) -> list[Array]:
        """`shape`, `rate` and `others` in one shape. The first two are NaN if out of range."""
        shape, rate, *rest = jnp.broadcast_arrays(
            *(jnp.asarray(each, float) for each in (self.shape, self.rate, *others))
        )
        spoil = jnp.where(POSITIVE.holds(shape) & NOT_NEGATIVE.holds(rate), 1, jnp.nan)
        return [shape * spoil, rate * spoil, *rest]


def check_prior(prior: Any) -> None:
    if not isinstance(prior, Gamma):
        raise TypeError(f"The prior must be a Gamma(shape=..., rate=...), not {prior!r}.")
    POSITIVE.check_scalar("prior.shape", prior.shape)
    NOT_NEGATIVE.check_scalar("prior.rate", prior.rate)


@Program
def _log_prob(gamma: Gamma, x: Array) -> Array:
    shape, rate, x = gamma._arrays(x)
    log_density = jnp.log(rate) + log_poisson(shape - 1, rate * jnp.where(x < 0, 1, x))
    return jnp.where(x < 0, -jnp.inf, log_density)


@Program
def _quantile(gamma: Gamma, q: Array) -> Array:
    shape, rate, q = gamma._arrays(q)
    inside = (q > 0) & (q < 1)
    ends = jnp.where(q == 0, 0, jnp.where(q == 1, jnp.inf, jnp.nan))
    large, q = shape >= LARGE, jnp.where(inside, q, 0.5)
    unit = jnp.where(
        large, _expanded_quantile(shape, q), _unit_quantile(jnp.where(large, 1, shape), q)
    )
    return jnp.where(inside, unit / rate, ends)


def _expanded_quantile(shape: Array, q: Array) -> Array:
    """The Cornish-Fisher series, in powers of the standard deviation."""
    z = ndtri(q)
    terms = (
        (12 * z**6 - 243 * z**4 - 923 * z**2 + 1472) / 204120,
        (9 * z**5 + 256 * z**3 - 433 * z) / 38880,
        -(3 * z**4 + 7 * z**2 - 16) / 810,
        (z**3 - 7 * z) / 36,
        (z**2 - 1) / 3,
        z,
    )
    step = jax.lax.rsqrt(jnp.maximum(shape, LARGE / 2))
    return shape + shape * reduce(lambda total, term: (total + term) * step, terms, 0 * z)


@jax.custom_jvp
def _unit_quantile(shape: Array, q: Array) -> Array:
    """Bisection on the logarithm, since a small shape has quantiles such as 1e-200."""

    def halve(_: Array, ends: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (ends[0] + ends[1]) / 2
        below = _excess(shape, q, shape * jnp.exp(middle)) < 0
        return jnp.where(below, middle, ends[0]), jnp.where(below, ends[1], middle)

    ends = jnp.full_like(shape, -800), jnp.log(4 + 100 / shape)
    return shape * jnp.exp(jax.lax.fori_loop(0, HALVINGS, halve, ends)[0])


@_unit_quantile.defjvp
def _unit_quantile_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    x = _unit_quantile(*primals)
    _, push = jax.jvp(lambda shape, q: _excess(shape, q, x), primals, tangents)
    return x, -push / jnp.exp(log_poisson(primals[0] - 1, x))


def _excess(shape: Array, q: Array, x: Array) -> Array:
    """The share below `x`, less `q`, from the nearer tail."""
    return jnp.where(q < 0.5, gammainc(shape, x) - q, (1 - q) - gammaincc(shape, x))
