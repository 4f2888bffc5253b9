"""Models as a user would write them."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax.scipy.special import gammaln, log_ndtr
from jax.scipy.stats import norm

import jaxlin as jl


@dataclass(frozen=True)
class Probit(jl.Model):
    l2: float = 1.0

    def init(self, data):
        return jl.Linear(coef=jnp.zeros(data.X.shape[1]), intercept=0.0)

    def log_proba(self, params, X):
        return log_ndtr(jnp.outer(params.scores(X), jnp.array([-1.0, 1.0])))

    def log_likelihood(self, params, data):
        return log_ndtr((2 * data.y - 1) * params.scores(data.X))

    def log_prior(self, params, data):
        return -self.l2 * jnp.sum(params.coef**2) / 2


@dataclass(frozen=True)
class Softmax(jl.Model):
    """Its intercepts have a flat direction."""

    l2: float = 1.0

    def init(self, data):
        shape = (data.n_classes, data.X.shape[1])
        return jl.Linear(coef=jnp.zeros(shape), intercept=jnp.zeros(data.n_classes))

    def log_proba(self, params, X):
        return jax.nn.log_softmax(params.scores(X))

    def log_likelihood(self, params, data):
        return self.log_proba(params, data.X)[jnp.arange(len(data.y)), data.y]

    def log_prior(self, params, data):
        return -self.l2 * jnp.sum(params.coef**2) / 2


@dataclass(frozen=True)
class Normal(jl.Model):
    """A density model with a closed form."""

    scale: float = 1.0

    def init(self, data):
        return jnp.zeros(data.X.shape[1])

    def log_likelihood(self, params, data):
        return norm.logpdf(data.X, params[None], self.scale).sum(axis=1)

    def fit(self, data):
        return data.weights @ data.X / data.weights.sum()


@dataclass(frozen=True)
class PoissonRegression(jl.Model):
    """Its `y` holds counts, not labels."""

    start: float = jl.static(1.0)

    def init(self, data):
        return jnp.full(data.X.shape[1], self.start)

    def log_likelihood(self, params, data):
        log_rate = data.X @ params
        return data.y * log_rate - jnp.exp(log_rate) - gammaln(data.y + 1.0)


@dataclass(frozen=True)
class Counts(jl.Family):
    curvature_rate = 1.0

    def log_likelihood(self, eta, y):
        return y * eta - jnp.exp(eta) - gammaln(y + 1)

    def mean(self, eta):
        return jnp.exp(eta)


@dataclass(frozen=True)
class ConvexCounts(jl.Model):
    """The same, as a whole model."""

    l2: float = 1.0

    convex = True

    def init(self, data):
        return jl.Linear(coef=jnp.zeros(data.X.shape[1]), intercept=0.0)

    def log_likelihood(self, params, data):
        return Counts().log_likelihood(params.scores(data.X), data.y)

    def log_prior(self, params, data):
        return -self.l2 * jnp.sum(params.coef**2) / 2

    def predict(self, params, X):
        return jnp.exp(params.scores(X))
