"""Models for those of scikit-learn's definitions that no built-in one has.

Each is a `fit` and a `log_proba`, so `jl.loo` refits its folds together. NaN marks a fold in which
scikit-learn would fail, or might differ.
"""

from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float

import jaxlin as jl


@dataclass(frozen=True)
class Scaled(jl.Model):
    """`model` after a `StandardScaler`."""

    model: jl.Model
    with_mean: bool = jl.static()
    with_std: bool = jl.static()

    def fit(self, data: jl.Data) -> Any:
        total = jnp.sum(data.weights)
        mean = (data.weights @ data.X / total)[None]
        sd = jnp.sqrt(data.weights @ (data.X - mean) ** 2 / total)[None]
        varies = sd > total * jnp.finfo(float).eps * jnp.abs(mean)
        shift, scale = mean * self.with_mean, jnp.where(varies & self.with_std, sd, 1)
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
    """`model` with a factor on each class's rows, which the steps before it do not see.

    Attributes:
        as_totals: Whether `factors` are instead the weights that the classes are to have in all.
    """

    model: jl.Model
    factors: Any
    as_totals: bool = jl.static(False)

    def fit(self, data: jl.Data) -> Any:
        factors = jnp.asarray(self.factors)
        if self.as_totals:
            factors /= _members(data).sum(axis=1)
        return self.model.fit(replace(data, weights=data.weights * factors[data.y]))

    def log_proba(self, params: Any, X: Any) -> Float[Array, "rows classes"]:
        return self.model.log_proba(params, X)


@dataclass(frozen=True)
class RegularisedQDA(jl.Model):
    """Each class's covariance is `(1 - reg_param) * S + reg_param * I`, in the units of `X`."""

    reg_param: Any
    class_prior: Any

    def fit(self, data: jl.Data) -> Any:
        d, members = data.X.shape[1], _members(data)

        def of_class(weights: Array) -> tuple[Array, Array]:
            shares = weights / weights.sum()
            mean = (shares @ data.X)[None]
            rows = jnp.sqrt((1 - self.reg_param) * shares)[:, None] * (data.X - mean)
            root = jnp.linalg.qr(jnp.vstack([rows, self.reg_param**0.5 * jnp.eye(d)]), mode="r")
            return mean, jnp.where(weights.sum() >= max(d, 2), root, jnp.nan)

        return _log_prior(self.class_prior, members), *jax.lax.map(of_class, members)

    def log_proba(self, params: Any, X: Any) -> Float[Array, "rows classes"]:
        def log_joint(log_prior: Array, mean: Array, root: Array) -> Array:
            white = solve_triangular(root.T, (X - mean).T, lower=True)
            return log_prior - jnp.sum(white**2, axis=0) / 2 - jnp.log(abs(jnp.diag(root))).sum()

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


def _members(data: jl.Data) -> Float[Array, "classes rows"]:
    """Each row's weight, under its own class."""
    assert data.n_classes is not None
    return jax.nn.one_hot(data.y, data.n_classes, axis=0) * data.weights[None]


def _log_prior(fixed: Any, members: Array) -> Float[Array, " classes"]:
    return jnp.log(members.sum(axis=1) if fixed is None else fixed)


def _columns(X: Array) -> np.ndarray:
    return np.arange(X.shape[1])[None]
