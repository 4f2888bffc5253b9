"""The `Gaussian` model."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxlin._data.data import Data, labelled
from jaxlin._data.entry import follows_values
from jaxlin._data.inputs import Table
from jaxlin._data.names import (
    Named,
    Names,
    has_names,
    names_of,
    order_of,
    reordered,
    square_in_order,
)
from jaxlin._data.numbers import read_setting
from jaxlin._data.precision import least_share
from jaxlin._data.ranges import FRACTION, Range
from jaxlin._data.record import Record
from jaxlin._engine.task import Task
from jaxlin._run.tracing import surely
from jaxlin.models._checks import refuse_labels
from jaxlin.models._closed_form import ClosedForm
from jaxlin.models._means import Means, class_means, from_mean
from jaxlin.models._shortcut import Densities, Downdate, HeldRows
from jaxlin.models.gaussian import _covariance, _formulas
from jaxlin.models.gaussian._covariance import Triangular, log_density
from jaxlin.models.gaussian._downdates import Separate
from jaxlin.models.gaussian._formulas import Normal


@dataclass(frozen=True, eq=False, kw_only=True)
class GaussianParams(Record):
    """A `mean` and a covariance, which is kept as a factor."""

    mean: Any
    _covariance: Any
    _remainder: Any = None

    @property
    @follows_values
    def cov(self) -> Float[Array, "features features"]:
        """The covariance matrix, which is formed on request."""
        *stack, d = np.shape(self.mean)
        _covariance.check_matrices(stack, d, "cov")
        return _covariance.matrices(len(stack), self._covariance)

    def _log_prob(self, X: Array) -> Float[Array, " rows"]:
        return log_density(self._covariance, from_mean(X, self.mean, self._remainder))


@dataclass(frozen=True, kw_only=True)
class Gaussian(Named, ClosedForm):
    r"""A density model of the rows. It takes no `y`.

    Attributes:
        shrinkage: $s$ from 0 to 1. The maximum-likelihood covariance $S$ becomes
            $(1 - s) S + s \operatorname{tr}(S) / d \cdot I$.
        mean_prior: A `Normal`, under which the mean is the MAP estimate. It needs `cov`.
        cov: A known covariance. A scalar is a multiple of the identity.

    Examples:
        >>> import jaxlin as jl
        >>> round(float(jl.loo(Gaussian(), [-1, 0, 1]).log_score[1]), 4)
        -0.9189
    """

    shrinkage: Any = 0.0
    mean_prior: Normal | None = None
    cov: Any = None

    _ranges: ClassVar[dict[str, Range]] = {"shrinkage": FRACTION}
    _singular_advice = _covariance.SINGULAR_ADVICE

    def __post_init__(self) -> None:
        if self.cov is not None:
            self._keep_names(names_of(self.cov), self._names)
            cov = square_in_order(self.cov, None, "cov")
            object.__setattr__(self, "cov", read_setting(cov, "cov"))

    def init(self, data: Data) -> GaussianParams:
        start = jnp.asarray(data.X)[jnp.argmax(data.weights)]
        spread = _covariance.starting_covariance(data.X - start[None], data.weights)
        return GaussianParams(mean=start, _covariance=spread if self.cov is None else None)

    def log_likelihood(self, params: GaussianParams, data: Data) -> Float[Array, " rows"]:
        if self.cov is not None:
            params = replace(params, _covariance=self._known(data.X.shape[1]))
        return params._log_prob(data.X)

    def log_prior(self, params: GaussianParams, data: Data) -> Float[Array, ""]:
        if self.mean_prior is None:
            return jnp.zeros(())
        return self.mean_prior.log_prob(params.mean[None])[0]

    def _log_jacobian(self, params: GaussianParams) -> Float[Array, ""]:
        return _covariance.log_jacobian(params._covariance) if self.cov is None else jnp.zeros(())

    def _closed_form(self, data: Data) -> GaussianParams:
        data = labelled(data)
        means = class_means(data)
        if self.cov is not None:
            return self._with_known_cov(means.mean[0], means.remainder[0], jnp.sum(data.weights))
        covariance = _covariance.pooled_covariance(means, data, self.shrinkage)
        return GaussianParams(
            mean=means.mean[0], _remainder=means.remainder[0], _covariance=covariance
        )

    def _with_known_cov(self, mean: Array, offset: Array, total: Array) -> GaussianParams:
        """From the sample's mean, which is `mean + offset`."""
        if (prior := self.mean_prior) is not None:
            near = Normal(mean=prior.mean - mean, cov=prior.cov)
            offset += _formulas.pull_to_prior(near, self._matrix(len(mean)), offset, total)
        rounded = mean + offset
        return GaussianParams(
            mean=rounded, _remainder=offset - (rounded - mean), _covariance=self._known(len(mean))
        )

    def _matrix(self, d: int) -> Any:
        return _formulas.read_cov(self.cov, d, "cov")

    def _known(self, d: int) -> Triangular:
        return Triangular.of(jnp.linalg.cholesky(self._matrix(d)))

    def _downdate(self, task: Task) -> Downdate:
        data = labelled(task.data)
        if self.cov is None:
            return Separate.of(data, self.shrinkage)
        return _KnownCovariance(self, class_means(data))

    def _checked(self, table: Table) -> Self:
        super()._checked(table)
        refuse_labels(self, table)
        d = table.data.X.shape[1]
        if self.mean_prior is not None:
            _formulas.check_mean_prior(self.mean_prior, d, "mean_prior")
            if self.cov is None:
                raise ValueError("mean_prior needs a known covariance of the rows. Pass cov too.")
        if self.cov is not None:
            _formulas.check_definite(self._matrix(d), "cov")
            if surely(bool, self.shrinkage):
                raise ValueError("shrinkage is for an estimated covariance. Leave out it or cov.")
        return self._in_order(table.columns or self._names)

    def _in_order(self, columns: Names) -> Self:
        """With `cov` and `mean_prior` in the order of `columns`, and no names of their own."""
        if not has_names(self):
            return self
        order = order_of(self._names, columns, "cov") if np.ndim(self.cov) else None
        prior = self.mean_prior and self.mean_prior._in_order(columns, "mean_prior")
        return replace(self, cov=reordered(self.cov, order, axes=2), mean_prior=prior, _names=None)

    def _accepts(self, data: Data) -> Bool[Array, ""]:
        if self.cov is None:
            return super()._accepts(data)
        priors = [] if self.mean_prior is None else [self.mean_prior.cov]
        definite = _formulas.are_definite(self._matrix(data.X.shape[1]), *priors)
        return super()._accepts(data) & definite & (self.shrinkage == 0)

    def _n_parameters(self, params: GaussianParams) -> int:
        d = len(params.mean)
        return d + d * (d + 1) // 2 * (self.cov is None)


@dataclass(frozen=True)
class _KnownCovariance(Downdate):
    model: Gaussian
    means: Means

    def numbers(self, width: int, *, quickly: bool) -> int:
        d = self.means.mean.shape[1]
        return d * max(width, d * (self.model.mean_prior is not None))

    def log_densities(self, rows: HeldRows) -> Densities:
        total = rows.totals[0]
        shift = rows.weights @ self.means.residuals(rows.X, rows.y) / total
        fold = self.model._with_known_cov(
            self.means.mean[0], self.means.remainder[0] - shift, total
        )
        moved = jnp.sqrt(fold._covariance.mahalanobis(shift[None])[0])
        return fold._log_prob(rows.X)[:, None], moved * least_share() > 1
