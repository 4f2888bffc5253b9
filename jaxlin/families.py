r"""The distributions of a response $y$, given its linear predictor $\eta$, that `GLM` takes."""

import inspect
from dataclasses import dataclass, field
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxlin._data.log_probabilities import log_sigmoid
from jaxlin._data.masses import log_negative_binomial, log_poisson, poisson_divergence, times_log
from jaxlin._data.methods import open_methods
from jaxlin._data.ranges import FRACTION, NOT_NEGATIVE, POSITIVE, REAL, Range, Support
from jaxlin._data.record import OWN_CLASSES
from jaxlin._data.settings import Settings

__all__ = ["Binomial", "Family", "Gamma", "Gaussian", "NegativeBinomial", "Poisson"]

_METHODS = "log_likelihood", "mean", "deviance", "variance", "log_proba"
_UNKNOWN: Any = None
_COUNTS = Support(
    NOT_NEGATIVE,
    "A count must be a whole number, 0 or more. For a rate, pass the count as y, with "
    "offset=np.log(exposure).",
    whole=True,
)
_DISPERSION = {"dispersion": Range(strict=True, simpler=None, by_log_loss_only=True)}


@dataclass(frozen=True)
class Family(Settings):
    r"""A likelihood of your own for `GLM`. Subclass it as a frozen dataclass.

    Write `log_likelihood`, and optionally `mean`, `variance`, `deviance` and `log_proba`, as pure
    JAX functions that take vectors and treat each entry by itself. Fields are traced, as a
    `Model`'s are. A call gets only some of the rows, so a field cannot hold a value for each row.
    Prefer functions such as `jnp.logaddexp` to formulas that can overflow.

    Attributes:
        curvature_rate: A class attribute. It promises an $M$ such that the derivatives in $\eta$
            satisfy $|\ell'''| \le M |\ell''|$ and $|\ell''''| \le M^2 |\ell''|$. Without it,
            `error_bound` is `inf`. One that the data refute gives `INVALID_INPUT`.

    Examples:
        >>> import jaxlin as jl
        >>> @dataclass(frozen=True)
        ... class Exponential(jl.Family):
        ...     curvature_rate = 1.0
        ...
        ...     def log_likelihood(self, eta, y):
        ...         return -eta - y * jnp.exp(-eta)
        >>> fitted = jl.fit(jl.GLM(Exponential(), l2=0.0), [0, 0, 1, 1], [1, 3, 5, 7])
        >>> round(float(jnp.exp(fitted.linear.coef[0])), 4)
        3.0
    """

    # An annotation would give it a place among the fields, ahead of a subclass's own.
    curvature_rate = _UNKNOWN

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "variance" in inspect.get_annotations(cls) and "variance" not in vars(cls):
            cls.variance = field()  # type: ignore[method-assign]  # or the method is its default
        open_methods(cls, Family, _METHODS, elementwise=True)

    def log_likelihood(self, eta: Float[Array, " rows"], y: Array) -> Float[Array, " rows"]:
        """Each row's log-likelihood, which must be concave in `eta`."""
        raise NotImplementedError(f"{type(self).__name__} must define log_likelihood(eta, y).")

    def mean(self, eta: Float[Array, " rows"]) -> Float[Array, " rows"]:
        """The inverse link, which gives the predictions."""
        raise TypeError(f"{type(self).__name__} defines no mean(eta), so it predicts nothing.")

    def variance(self, eta: Float[Array, " rows"]) -> Float[Array, " rows"]:
        """The variance of `y`. Its root scales the residuals of a `prediction_interval`."""
        raise TypeError(f"{type(self).__name__} defines no variance(eta).")

    def deviance(self, eta: Float[Array, " rows"], y: Array) -> Float[Array, " rows"]:
        """Each row's deviance, not divided by a dispersion."""
        raise TypeError(f"{type(self).__name__} defines no deviance(eta, y).")

    def log_proba(self, eta: Float[Array, " rows"]) -> Float[Array, "rows 2"]:
        """Defining this makes a classifier of two classes, whose `y` is 0 or 1.

        Its `error_bound` is on these log probabilities. If they change faster than `eta`, the bound
        can exceed `tol` by the same factor.
        """
        raise TypeError(
            f"This GLM is not a classifier: {type(self).__name__} defines no log_proba(eta). Use "
            "predict for the means, or log_score(X, y)."
        )

    def _defines(self, method: str) -> bool:
        found = getattr(type(self), method)  # a field may have that name
        return callable(found) and found is not getattr(Family, method)


OWN_CLASSES.add(Family)


@dataclass(frozen=True)
class _BuiltIn(Family):
    r"""An exponential family, in forms that keep their digits for vast or tiny responses.

    With the deviance $d$ and the scale $\phi$, the log-likelihood is that of a perfect fit, less
    $d / 2\phi$.
    """

    _support: ClassVar[Support]
    _has_free_scale: ClassVar[bool] = False  # whether φ is a setting, which no optimum depends on
    _is_canonical: ClassVar[bool] = True  # whether the curvature in η is free of y

    def log_likelihood(self, eta: Any, y: Any) -> Float[Array, " rows"]:
        eta, y = _floats(eta, y)
        return self._saturated(y) - self._half_deviance(eta, y) / self._scale

    def deviance(self, eta: Any, y: Any) -> Float[Array, " rows"]:
        return 2 * self._half_deviance(*_floats(eta, y))

    def mean(self, eta: Any) -> Float[Array, " rows"]:
        return jnp.exp(jnp.asarray(eta, float))

    @property
    def _scale(self) -> Any:
        return 1.0

    @property
    def _variance_curvature(self) -> Any:
        """The coefficient of the squared mean in the variance, for a family whose scale is 1."""
        return 0.0

    def _saturated(self, y: Array) -> Array:
        """The log-likelihood where the mean is `y` itself."""
        raise NotImplementedError

    def _half_deviance(self, eta: Array, y: Array) -> Array:
        raise NotImplementedError

    def _derivative(self, order: int, eta: Array, y: Array) -> Array:
        """The first, second or third in `eta` of minus the log-likelihood."""
        raise NotImplementedError

    def _log_curvature_limit(self, eta: Array, y: Array) -> Array:
        """As in the solver's `Loss`."""
        return jnp.zeros_like(eta)


@dataclass(frozen=True)
class Gaussian(_BuiltIn):
    r"""Amounts, with mean $\mu = \eta$ and variance `dispersion`. It gives ridge regression.

    Examples:
        >>> Gaussian().deviance([1.0], [4.0]).tolist()
        [9.0]
    """

    dispersion: Any = 1.0

    curvature_rate = 0.0
    _support = Support(REAL, "It must be finite.")
    _ranges = _DISPERSION
    _has_free_scale = True

    def mean(self, eta: Any) -> Float[Array, " rows"]:
        return jnp.asarray(eta, float)

    def variance(self, eta: Any) -> Float[Array, " rows"]:
        return jnp.full_like(self.mean(eta), self.dispersion)

    @property
    def _scale(self) -> Any:
        return self.dispersion

    def _saturated(self, y: Array) -> Array:
        return jnp.full_like(y, -jnp.log(2 * jnp.pi * self.dispersion) / 2)

    def _half_deviance(self, eta: Array, y: Array) -> Array:
        return (y - eta) ** 2 / 2

    def _derivative(self, order: int, eta: Array, y: Array) -> Array:
        return (eta - y if order == 1 else jnp.full_like(eta, order == 2)) / self.dispersion


@dataclass(frozen=True)
class Poisson(_BuiltIn):
    r"""Counts, with mean $\mu = e^\eta$ and variance $\mu$."""

    curvature_rate = 1.0
    _support = _COUNTS

    def variance(self, eta: Any) -> Float[Array, " rows"]:
        return self.mean(eta)

    def _saturated(self, y: Array) -> Array:
        return log_poisson(y, y)

    def _half_deviance(self, eta: Array, y: Array) -> Array:
        return poisson_divergence(y, eta)

    def _derivative(self, order: int, eta: Array, y: Array) -> Array:
        return jnp.exp(eta) - y if order == 1 else jnp.exp(eta)

    def _log_curvature_limit(self, eta: Array, y: Array) -> Array:
        return eta


@dataclass(frozen=True)
class NegativeBinomial(_BuiltIn):
    r"""Counts, with mean $\mu = e^\eta$ and variance $\mu + \mathrm{dispersion} \cdot \mu^2$."""

    dispersion: Any = 1.0

    curvature_rate = 1.0
    _support = _COUNTS
    _ranges = _DISPERSION
    _is_canonical = False

    def variance(self, eta: Any) -> Float[Array, " rows"]:
        return self.mean(eta) * (1 + self.dispersion * self.mean(eta))

    @property
    def _variance_curvature(self) -> Any:
        return self.dispersion

    def _saturated(self, y: Array) -> Array:
        size = jnp.full_like(y, 1 / self.dispersion)
        return log_negative_binomial(y, size, size, y)

    def _half_deviance(self, eta: Array, y: Array) -> Array:
        """That of y successes and `size` failures, at log odds of log(dispersion) + eta."""
        size, odds = jnp.full_like(y, 1 / self.dispersion), eta + jnp.log(self.dispersion)
        return _binomial_divergence(y, size, odds)

    def _derivative(self, order: int, eta: Array, y: Array) -> Array:
        return _binomial_derivative(order, y, 1 / self.dispersion, eta + jnp.log(self.dispersion))

    def _log_curvature_limit(self, eta: Array, y: Array) -> Array:
        return eta + jnp.log1p(self.dispersion * y)


@dataclass(frozen=True)
class Gamma(_BuiltIn):
    r"""Amounts above 0, of mean $\mu = e^\eta$ and variance $\mathrm{dispersion} \cdot \mu^2$."""

    dispersion: Any = 1.0

    curvature_rate = 1.0
    _support = Support(
        POSITIVE,
        "A Gamma response must be above 0. For amounts that can be 0, use Gaussian, or model the "
        "zeros apart.",
    )
    _ranges = _DISPERSION
    _has_free_scale = True
    _is_canonical = False

    def variance(self, eta: Any) -> Float[Array, " rows"]:
        return self.dispersion * self.mean(eta) ** 2

    @property
    def _scale(self) -> Any:
        return self.dispersion

    def _saturated(self, y: Array) -> Array:
        shape = jnp.asarray(1 / self.dispersion)
        return log_poisson(shape, shape) + jnp.log(shape) - jnp.log(y)

    def _half_deviance(self, eta: Array, y: Array) -> Array:
        log_ratio = jnp.log(y) - eta
        return jnp.expm1(log_ratio) - log_ratio

    def _derivative(self, order: int, eta: Array, y: Array) -> Array:
        ratio = y * jnp.exp(-eta)
        return (1 - ratio if order == 1 else (-1) ** order * ratio) / self.dispersion


@dataclass(frozen=True)
class Binomial(_BuiltIn):
    r"""Shares from 0 to 1, with mean $\mu = 1 / (1 + e^{-\eta})$. Pass the trials as `weights`.

    The log-likelihood is that of one trial: $y \log \mu + (1 - y) \log(1 - \mu)$.
    """

    curvature_rate = 1.0
    _support = Support(
        FRACTION,
        "A binomial response is a share from 0 to 1. Pass successes / trials as y, and the trials "
        "as weights.",
        shares=True,
    )

    def log_likelihood(self, eta: Any, y: Any) -> Float[Array, " rows"]:
        eta, y = _floats(eta, y)
        return y * log_sigmoid(eta) + (1 - y) * log_sigmoid(-eta)

    def mean(self, eta: Any) -> Float[Array, " rows"]:
        return jax.nn.sigmoid(jnp.asarray(eta, float))

    @property
    def _variance_curvature(self) -> Any:
        return -1.0

    def _saturated(self, y: Array) -> Array:
        return times_log(y, y) + times_log(1 - y, 1 - y)

    def _half_deviance(self, eta: Array, y: Array) -> Array:
        return _binomial_divergence(y, 1 - y, eta)

    def _derivative(self, order: int, eta: Array, y: Array) -> Array:
        return _binomial_derivative(order, y, 1 - y, eta)

    def _log_curvature_limit(self, eta: Array, y: Array) -> Array:
        return -jnp.abs(eta)


def _binomial_divergence(successes: Array, failures: Array, log_odds: Array) -> Array:
    """Half the deviance: that of two Poisson counts, whose means share out their total."""
    log_trials = jnp.log(successes + failures)
    of_successes = poisson_divergence(successes, log_trials + log_sigmoid(log_odds))
    return of_successes + poisson_divergence(failures, log_trials + log_sigmoid(-log_odds))


def _binomial_derivative(order: int, successes: Any, failures: Any, log_odds: Array) -> Array:
    p, q = jax.nn.sigmoid(log_odds), jax.nn.sigmoid(-log_odds)  # `1 - p` would cancel
    if order == 1:
        return failures * p - successes * q
    curvature = (successes + failures) * p * q
    return curvature if order == 2 else curvature * (q - p)


def _floats(eta: Any, y: Any) -> list[Array]:
    return jnp.broadcast_arrays(jnp.asarray(eta, float), jnp.asarray(y, float))
