"""The Gaussian density, and estimates of its parameters."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_factor, cho_solve
from jaxtyping import Array, Bool, Float

from jaxlin._data.constant import levelled
from jaxlin._data.data import Data, is_valid, labelled
from jaxlin._data.entry import follows_rows, follows_values
from jaxlin._data.features import Takes
from jaxlin._data.inputs import Response, Table, read_table
from jaxlin._data.memory import check_array
from jaxlin._data.names import Named, Names, names_of, order_of, reordered, square_in_order
from jaxlin._data.numbers import read_numbers, read_setting
from jaxlin._data.precision import negligible
from jaxlin._data.ranges import REAL, Range
from jaxlin._data.rows import first_entry, is_keyed, read_named_rows
from jaxlin._data.settings import Settings
from jaxlin._data.text import brief
from jaxlin._engine.estimate import nan_unless
from jaxlin._run.program import Program
from jaxlin._run.tracing import namespace, surely
from jaxlin.models._means import class_means
from jaxlin.models.gaussian._covariance import Triangular, log_density


@dataclass(frozen=True, kw_only=True)
class Normal(Named, Settings):
    """A multivariate Gaussian: of rows, or of a mean as its prior or posterior.

    Attributes:
        mean: Shape `(features,)`. A scalar is one feature.
        cov: Shape `(features, features)`. A scalar is a multiple of the identity.

    If they are a series or a frame, they are matched by name, to each other and to a frame of rows.
    """

    mean: Any
    cov: Any

    _ranges: ClassVar[dict[str, Range]] = {"mean": REAL}

    def __post_init__(self) -> None:
        mean = read_setting(self.mean, "mean")
        if mean.ndim > 1:
            raise ValueError(f"mean must have shape (features,), but has shape {mean.shape}.")
        self._keep_names(names_of(self.mean), self._names, names_of(self.cov))
        cov = square_in_order(self.cov, self._names, "cov", "those of mean")
        object.__setattr__(self, "mean", mean.reshape(-1))
        object.__setattr__(self, "cov", read_cov(cov, mean.size, "cov"))

    def _in_order(self, columns: Names, name: str) -> "Normal":
        """With its features in the order of `columns`, and no names of its own."""
        if self._names is None:
            return self
        order = order_of(self._names, columns, name)
        return Normal(mean=reordered(self.mean, order), cov=reordered(self.cov, order, axes=2))

    @follows_values
    def log_prob(self, X: Any) -> Float[Array, "..."]:
        r"""The log density of each row, or of a single point of several features.

        $$-\tfrac12 \lVert L^{-1}(x - \mu) \rVert^2 - \log\det L - \tfrac d2 \log 2\pi,
        \quad \Sigma = L L^\top$$

        Examples:
            >>> round(float(Normal(mean=[0, 0], cov=[[2, 1], [1, 1]]).log_prob([1, 1])), 4)
            -2.3379
        """
        check_definite(self.cov, "cov")
        d = len(self.mean)
        if not is_keyed(X) and np.ndim(X) == (d > 1):
            point, names = read_numbers(X, "X").reshape(1, -1), names_of(X)
            return first_entry(self._in_order(names, "The Normal").log_prob(point))
        X, names = read_named_rows(X, d, Takes(), self._names)
        return _log_prob(self._in_order(names, "The Normal"), X)


@follows_rows
def mle(X: Any, *, weights: Any = None) -> Normal:
    r"""The maximum-likelihood mean and covariance.

    $$\hat\mu = \tfrac1n \textstyle\sum_i x_i, \qquad
    \hat\Sigma = \tfrac1n \sum_i (x_i - \hat\mu)(x_i - \hat\mu)^\top$$

    Examples:
        >>> mle([[0, 1], [2, 5]]).cov.tolist()
        [[1.0, 2.0], [2.0, 4.0]]
    """
    return _mle(_read_rows(X, weights).data)


@follows_rows
def mean_posterior(prior: Normal, cov: Any, X: Any, *, weights: Any = None) -> Normal:
    r"""The distribution of the mean of rows with covariance `cov`. Its mean is the MAP estimate.

    $$\Sigma_n^{-1} = \Sigma_0^{-1} + n \Sigma^{-1}, \qquad
    \mu_n = \Sigma_n (\Sigma_0^{-1} \mu_0 + n \Sigma^{-1} \bar x)$$

    Examples:
        >>> mean_posterior(Normal(mean=0, cov=1), 1, [3, 4, 5]).mean.tolist()
        [3.0]
    """
    table = _read_rows(X, weights)
    d = table.data.X.shape[1]
    check_mean_prior(prior, d, "prior")
    names = table.columns or prior._names
    cov = read_cov(square_in_order(cov, names, "cov"), d, "cov")
    check_definite(cov, "cov")
    return _mean_posterior(prior._in_order(names, "prior"), cov, table.data)


def pull_to_prior(prior: Normal, cov: Array, mean: Array, total: Array) -> Array:
    """The MAP estimate less the sample's `mean`. No inverse of either covariance is needed."""
    return cov @ cho_solve(cho_factor(total * prior.cov + cov), prior.mean - mean)


def read_cov(cov: Any, d: int, name: str) -> Any:
    cov = read_setting(cov, name)
    if cov.ndim == 0:
        check_array((d, d), f"As a matrix, {name}", "Fit fewer columns.")
        return cov * namespace(cov).eye(d, dtype=cov.dtype)
    if cov.shape != (d, d):
        raise ValueError(
            f"{name} must be a scalar or have shape ({d}, {d}), but has shape {cov.shape}. For "
            "independent features, pass np.diag(variances)."
        )
    return cov


def is_definite(cov: Any) -> Any:
    """Whether `cov` is symmetric, and positive definite by more than rounding, in any units."""
    xp = namespace(cov)
    diagonal = xp.diagonal(cov)
    scale = 1 / xp.sqrt(xp.where(diagonal > 0, diagonal, 1))
    correlation = cov * scale[:, None] * scale[None]
    symmetric = xp.abs(correlation - correlation.T).max() < 1e-5
    return symmetric & (xp.linalg.eigvalsh(correlation)[0] > negligible())


def check_definite(cov: Any, name: str) -> None:
    if surely(lambda cov: not is_definite(np.asarray(cov)), cov):
        raise ValueError(
            f"{name} must be symmetric and positive definite. An estimate is not if a column is "
            "constant or a combination of others, or if the rows are too few: drop columns, or "
            "use Gaussian(shrinkage=0.1)."
        )


def check_mean_prior(prior: Any, d: int, name: str) -> None:
    if not isinstance(prior, Normal):
        raise TypeError(f"{name} must be a Normal(mean=..., cov=...), not {brief(prior)}.")
    if prior.mean.shape != (d,):
        raise ValueError(f"{name} is a Normal of {prior.mean.size} features, but X has {d}.")
    check_definite(prior.cov, f"{name}.cov")


def are_definite(*covs: Array) -> Bool[Array, ""]:
    return jnp.all(jnp.stack([is_definite(jnp.asarray(cov)) for cov in covs]))


def _read_rows(X: Any, weights: Any) -> Table:
    return read_table(X, None, weights=weights, response=Response.OPTIONAL, takes=Takes())


@Program
def _log_prob(normal: Normal, X: Array) -> Array:
    covariance = Triangular.of(jnp.linalg.cholesky(normal.cov))
    return log_density(covariance, X - normal.mean[None])


@Program
def _mle(data: Data) -> Normal:
    alternative = "jl.fit(jl.Gaussian(shrinkage=0.1), X) does without it."
    check_array(data.X.shape[1:] * 2, "The covariance", alternative)
    data = labelled(replace(data, X=levelled(data.X, data.weights)))
    means = class_means(data)
    residuals = means.residuals(data.X, data.y)
    cov = (residuals.T * data.weights[None]) @ residuals / jnp.sum(data.weights)
    return nan_unless(is_valid(data), Normal(mean=means.mean[0], cov=(cov + cov.T) / 2))


@Program
def _mean_posterior(prior: Normal, cov: Array, data: Data) -> Normal:
    mean, total = class_means(labelled(data)).mean[0], jnp.sum(data.weights)
    spread = prior.cov @ cho_solve(cho_factor(total * prior.cov + cov), cov)
    after = Normal(mean=mean + pull_to_prior(prior, cov, mean, total), cov=(spread + spread.T) / 2)
    return nan_unless(is_valid(data) & are_definite(cov, prior.cov), after)
