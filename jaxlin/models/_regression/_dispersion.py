r"""Whether the responses vary as much as their family says.

With Pearson's residuals $r_i = (y_i - \mu_i) / \sqrt{V(\mu_i)}$, the *dispersion* is
$\sum r_i^2 / (n - p)$, which is about 1 if the variance $V$ is right.

For small counts that sum is far from $\chi^2$, mostly by the skewness of $r_i$. So the test takes
$r_i^2 - \mathrm{skewness}_i\, r_i$, which has the same mean. If $V = a + b\mu + c\mu^2$, then its
variance is $2 (1 + c)$ whatever the mean: 2 for Poisson, and $2 (1 - 1/m)$ for a share of $m$
trials.

That sum gives every row the same say, but a coefficient's variance comes mostly from the rows with
most information, such as the largest counts. So a second test weighs each term by its information.
"""

from dataclasses import dataclass

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxlin import families
from jaxlin._data.data import Data
from jaxlin._data.precision import negligible
from jaxlin._glm.family_loss import built_in
from jaxlin.models._inference import Dispersion
from jaxlin.models._jackknife import are_whole

# One-sided levels of 5% and 1%, as normal quantiles. Too little variance costs only power.
TOO_HIGH, TOO_LOW = 1.645, -2.326
# A few rows, or a perfect fit, may vary too little by luck, and a jackknife would trust that luck.
ENOUGH_FOR_LOW, PERFECT = 20, 1e-3
SURELY_HIGH = 1.5  # a dispersion that spoils Wald's level, though a few rows may not prove it


@dataclass(frozen=True, kw_only=True)
class Residuals:
    """Of a fitted `GLM`, in the units of its linear predictor.

    Attributes:
        gradient: Of minus each row's log-likelihood, without its weight.
        curvature: The second derivative, or its expected value for a built-in family.
        n_free: The number of free parameters.
    """

    family: families.Family
    data: Data
    eta: Float[Array, " rows"]
    gradient: Float[Array, " rows"]
    curvature: Float[Array, " rows"]
    n_free: Float[Array, ""]

    def dispersion(self) -> Dispersion:
        known, weights = built_in(self.family), self.data.weights
        if known is None:
            return self._by_information()
        counts = self._is_unweighted if known._has_free_scale else are_whole(weights)
        # Shares that are all 0 or 1 are the rows of a logistic regression, with their counts.
        shares = known._support.shares & self._has_fractions
        copies = jnp.where(counts & ~shares, weights, weights > 0)
        freedom = jnp.sum(copies) - self.n_free
        # (y - mean)² / variance is the squared gradient over the expected curvature.
        statistic = self._sum(self._over_curvature(self.gradient**2))
        pearson = jnp.where(freedom > 0, statistic / freedom, jnp.nan)
        rejected = jnp.array(False)
        if not known._has_free_scale:
            rejected = self._is_rejected(known, copies) & (freedom > 0)
        return Dispersion(pearson=pearson, freedom=freedom, counts=counts, rejected=rejected)

    def _is_rejected(self, family: families._BuiltIn, copies: Array) -> Bool[Array, ""]:
        """`copies` counts the independent responses that each row stands for."""
        counted, weights = copies > 0, self.data.weights
        trials = jnp.where(counted, weights / copies, 1)
        c, means, shares = family._variance_curvature, family.mean(self.eta), family._support.shares
        # Skewness times r is (y - μ)·V'/V. Here -gradient / curvature is (y - μ) / V with the logit
        # link, and (y - μ) / μ with the log link.
        slope = (1 + 2 * c * means) / (1 if shares else 1 + c * means)
        terms = self._over_curvature(self.gradient * (trials * self.gradient + slope))
        information = jnp.where(counted, trials * self.curvature, 0)
        information /= copies @ information

        # Fitting takes a row's leverage out of its term. That is about its share of the parameters.
        importance = jnp.stack([jnp.ones_like(information), information])
        shares_of_fit = importance / (importance @ copies)[:, None]
        leverage, halves = jnp.minimum(self.n_free * shares_of_fit, 1), (1 + c / trials)[None]
        expected = 1 - leverage * jnp.minimum(halves, 1)
        total = (importance * (1 - leverage)) @ copies
        excess = (importance * (jnp.where(counted, terms, 0)[None] - expected)) @ copies / total
        variance = 2 * (importance**2 * halves * (1 - leverage)) @ copies / total**2
        z = _normal_score(excess, variance)
        far = jnp.any(z > TOO_HIGH) | (1 + excess[0] > SURELY_HIGH)
        far |= (z[0] < TOO_LOW) & (total[0] >= ENOUGH_FOR_LOW) & (1 + excess[0] > PERFECT)
        # A single trial cannot vary more than its mean says, but a share without trials can less.
        return jnp.where(variance[0] > 0, far, self._has_fractions)

    def _by_information(self) -> Dispersion:
        """Of a user's family. In any true likelihood, gradient² has the mean of the curvature."""
        weights = self.data.weights
        count, information = jnp.sum(weights), self._sum(self.curvature)
        freedom, plain = count - self.n_free, self._sum(self.gradient**2) / information
        if self.family._defines("log_proba"):  # two classes have no variance of their own
            none = jnp.full((), jnp.nan)
            return Dispersion(
                pearson=none, freedom=freedom, counts=are_whole(weights), rejected=jnp.array(False)
            )
        ratio = plain * count / freedom
        variance = self._sum(((self.gradient**2 / plain - self.curvature) / information) ** 2)
        z = _normal_score(ratio - 1, jnp.maximum(variance, negligible()))
        return Dispersion(
            pearson=jnp.where(freedom > 0, ratio, jnp.nan),
            freedom=freedom,
            counts=self._is_unweighted,
            rejected=((z > TOO_HIGH) | (z < TOO_LOW) | (ratio > SURELY_HIGH)) & (freedom > 0),
        )

    @property
    def _is_unweighted(self) -> Bool[Array, ""]:
        return jnp.all((self.data.weights == 0) | (self.data.weights == 1))

    @property
    def _has_fractions(self) -> Bool[Array, ""]:
        return jnp.any((self.data.weights > 0) & (self.data.y > 0) & (self.data.y < 1))

    def _over_curvature(self, values: Float[Array, " rows"]) -> Float[Array, " rows"]:
        return jnp.where(values != 0, values / self.curvature, 0)

    def _sum(self, terms: Float[Array, " rows"]) -> Float[Array, ""]:
        return self.data.weights @ jnp.where(self.data.weights > 0, terms, 0)


def _normal_score(excess: Array, variance: Array) -> Array:
    """Standardise a dispersion of `1 + excess`, as the cube root of a χ² is about normal."""
    return (jnp.maximum(1 + excess, 0) ** (1 / 3) - 1 + variance / 9) / jnp.sqrt(variance / 9)
