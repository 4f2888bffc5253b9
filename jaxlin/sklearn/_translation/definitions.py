"""Models for those of scikit-learn's definitions that no built-in one has.

Each model is a `fit` and a `log_proba`, so `jl.loo` refits its folds together. NaN marks a fold
in which scikit-learn would fail, or might differ.
"""

from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float

import jaxlin as jl

OUTER_PRODUCTS = 2**22  # numbers, up to which those of all rows are held at once


@dataclass(frozen=True)
class Scaled(jl.Model):
    """`model` after a `StandardScaler`, whose switches are for all columns or for each."""

    model: jl.Model
    centred: Any
    scaled: Any

    def fit(self, data: jl.Data) -> Any:
        total = jnp.sum(data.weights)
        mean = (data.weights @ data.X / total)[None]
        sd = _scale(mean, jnp.sqrt(data.weights @ (data.X - mean) ** 2 / total)[None], total)
        shift = jnp.where(jnp.atleast_2d(self.centred), mean, 0)
        scale = jnp.where(jnp.atleast_2d(self.scaled), sd, 1)
        return shift, scale, self.model.fit(replace(data, X=(data.X - shift) / scale))

    def log_proba(self, params: Any, X: Any) -> Float[Array, "rows classes"]:
        shift, scale, inner = params
        return self.model.log_proba(inner, (X - shift) / scale)


@dataclass(frozen=True)
class Thresholded(jl.Model):
    """`model` on whether each value is above `threshold`."""

    model: jl.Model
    threshold: Any

    def fit(self, data: jl.Data) -> Any:
        return self.model.fit(replace(data, X=data.X - self.threshold))

    def log_proba(self, params: Any, X: Any) -> Float[Array, "rows classes"]:
        return self.model.log_proba(params, X - self.threshold)


@dataclass(frozen=True)
class Reweighted(jl.Model):
    """`model` with a factor on each row's weight, which the steps before it do not see."""

    model: jl.Model
    factors: Any

    def weights(self, data: jl.Data) -> Float[Array, " rows"]:
        return data.weights * self.factors

    def fit(self, data: jl.Data) -> Any:
        return self.model.fit(replace(data, weights=self.weights(data)))

    def log_proba(self, params: Any, X: Any) -> Float[Array, "rows classes"]:
        return self.model.log_proba(params, X)


@dataclass(frozen=True)
class PooledByPriors(Reweighted):
    """`factors` are the weights that the classes are to have in all."""

    def weights(self, data: jl.Data) -> Float[Array, " rows"]:
        return data.weights * (self.factors / _members(data).sum(axis=1))[data.y]


@dataclass(frozen=True)
class RowByRow(jl.Family):
    """`family` with a factor on each row's log-likelihood. The GLM's `y` is the row's number.

    Unlike `weights`, the factors stay out of the columns' means and variances, and unlike
    `Reweighted` this keeps the shortcut. It predicts minus the linear predictor: under a link
    that it knows, the GLM would take its start and the scale of `tol` from the row numbers.
    """

    family: jl.Family
    y: Any
    factors: Any

    curvature_rate = 1.0  # which no family within exceeds, and no factor changes

    def log_likelihood(self, eta: Array, y: Array) -> Float[Array, " rows"]:
        rows = y.astype(int)
        y, factors = jnp.asarray(self.y)[rows], jnp.asarray(self.factors)[rows]
        return factors * self.family.log_likelihood(eta, y)

    def mean(self, eta: Array) -> Float[Array, " rows"]:
        return -eta


@dataclass(frozen=True)
class Bernoulli(jl.Family):
    """Two classes, whose `y` is 0 or 1, and whose log odds are eta."""

    def log_likelihood(self, eta: Array, y: Array) -> Float[Array, " rows"]:
        return jax.nn.log_sigmoid((2 * y - 1) * eta)


@dataclass(frozen=True)
class PoissonRates(jl.Family):
    """The Poisson log-likelihood but for its constant, which lets `y` have fractions."""

    curvature_rate = 1.0

    def log_likelihood(self, eta: Array, y: Array) -> Float[Array, " rows"]:
        return y * eta - jnp.exp(eta)

    def mean(self, eta: Array) -> Float[Array, " rows"]:
        return jnp.exp(eta)


@dataclass(frozen=True)
class RegularisedQDA(jl.Model):
    """Each class's covariance is `(1 - reg_param) * S + reg_param * I`.

    Attributes:
        standardize: Whether that holds for standardised columns. In the units of `X`, their
            variances over all classes then take the place of `I`.
    """

    reg_param: Any
    class_prior: Any
    standardize: bool = jl.static(False)

    def fit(self, data: jl.Data) -> Any:
        d, members = data.X.shape[1], _members(data)
        totals = members.sum(axis=1)
        mean, covariance, squares = _class_moments(data, members / totals[:, None])
        target = jnp.ones((1, d))
        if self.standardize:
            shares = totals / totals.sum()
            centre = (shares @ mean)[None]
            variance = shares @ (_diagonals(covariance) + (mean - centre) ** 2)
            target = _scale(centre, jnp.sqrt(jnp.abs(variance))[None], totals.sum()) ** 2
        covariance = (1 - self.reg_param) * covariance + self.reg_param * jnp.diag(target[0])[None]
        root = jnp.linalg.cholesky(covariance)
        # A column that the others nearly explain has lost its digits in the squares.
        sound = jnp.all(_diagonals(root) ** 2 > 1e-6 * squares) & (totals.min() >= max(d, 2))
        return _log_prior(self.class_prior, members), mean[:, None], jnp.where(sound, root, jnp.nan)

    def log_proba(self, params: Any, X: Any) -> Float[Array, "rows classes"]:
        centre = jnp.mean(X, axis=0, keepdims=True)  # so that all folds multiply the same rows

        def log_joint(log_prior: Array, mean: Array, root: Array) -> Array:
            inverse = solve_triangular(root, jnp.eye(len(root)), lower=True)
            white = inverse @ (X - centre).T - inverse @ (mean - centre).T
            return log_prior - jnp.sum(white**2, axis=0) / 2 - jnp.log(jnp.diag(root)).sum()

        return jax.nn.log_softmax(jax.vmap(log_joint, out_axes=1)(*params))


@dataclass(frozen=True)
class CountedCategories(jl.Model):
    """Categorical naive Bayes that counts each column's categories in the training rows.

    Attributes:
        least: The fewest that each column has.
        most: More than any code, and at least `least`.
    """

    alpha: Any
    class_prior: Any
    least: Any
    most: int = jl.static()

    def fit(self, data: jl.Data) -> Any:
        members, codes = _members(data), data.X.astype(int)
        sizes = jnp.maximum(jnp.max(codes * (data.weights > 0)[:, None], axis=0) + 1, self.least)
        counts = jnp.zeros((len(sizes), self.most, len(members)))
        counts = counts.at[_columns(codes), codes, data.y[:, None]].add(data.weights[:, None])
        totals = members.sum(axis=1)[None] + self.alpha * sizes[:, None]
        return _log_prior(self.class_prior, members), (counts + self.alpha) / totals[:, None]

    def log_proba(self, params: Any, X: Any) -> Float[Array, "rows classes"]:
        log_prior, probability = params
        logs = jnp.log(probability)[_columns(X), X.astype(int)]
        return jax.nn.log_softmax(log_prior[None] + logs.sum(axis=1))


def _scale(mean: Array, sd: Array, total: Array) -> Array:
    """The standard deviation, or 1 for a column that a `StandardScaler` takes for constant."""
    return jnp.where(sd > total * jnp.finfo(float).eps * jnp.abs(mean), sd, 1)


def _class_moments(
    data: jl.Data, shares: Float[Array, "classes rows"]
) -> tuple[Array, Array, Array]:
    """Each class's mean and covariance, and the mean squares that its variances are taken from.

    The rows are centred without their weights. So all folds share their outer products, and the
    folds' covariances are one matrix product.
    """
    (n, d), every_row = data.X.shape, _members(replace(data, weights=jnp.ones(len(data.X))))
    centres = every_row @ data.X / every_row.sum(axis=1, keepdims=True)
    rows = data.X - centres[data.y]
    order: Any = [(1, 2), (0, 1)] if n * d * d <= OUTER_PRODUCTS else [(0, 1), (0, 1)]
    second, shift = (
        jnp.einsum("kn,ni,nj->kij", shares, rows, rows, optimize=order),
        shares @ rows,
    )
    return centres + shift, second - shift[:, :, None] * shift[:, None], _diagonals(second)


def _diagonals(matrices: Array) -> Array:
    return jnp.diagonal(matrices, axis1=1, axis2=2)


def _members(data: jl.Data) -> Float[Array, "classes rows"]:
    """Each row's weight, under its own class."""
    assert data.n_classes is not None
    return jax.nn.one_hot(data.y, data.n_classes, axis=0) * data.weights[None]


def _log_prior(fixed: Any, members: Array) -> Float[Array, " classes"]:
    return jnp.log(members.sum(axis=1) if fixed is None else fixed)


def _columns(X: Array) -> np.ndarray:
    return np.arange(X.shape[1])[None]
