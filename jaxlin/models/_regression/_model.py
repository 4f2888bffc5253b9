"""The `GLM` model."""

from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxlin import families
from jaxlin._data.absent import ABSENT
from jaxlin._data.data import Data, plus_offset
from jaxlin._data.features import Takes
from jaxlin._data.inputs import Table
from jaxlin._data.lineage import Level
from jaxlin._data.record import added, static
from jaxlin._data.rows import or_one_row
from jaxlin._engine.fit_reader import FitReader
from jaxlin._engine.folds import Folds
from jaxlin._engine.forecast import Forecast, means_for
from jaxlin._engine.model import Model
from jaxlin._engine.progress import Progress
from jaxlin._engine.shared import Shared
from jaxlin._engine.stage import Plan
from jaxlin._engine.task import Outcome, Task
from jaxlin._engine.traits import Prediction, Traits, customises, defines_predict
from jaxlin._glm.family_loss import Responses, built_in, log_likelihood
from jaxlin._glm.plan import plan
from jaxlin._glm.shapes import MAX_RANK
from jaxlin._glm.specification import Specification
from jaxlin._glm.spectral import Spectrum, ridge_of
from jaxlin._run.program import Program
from jaxlin._run.tracing import surely
from jaxlin.families import Family
from jaxlin.linear import Linear
from jaxlin.models._checks import check_switches
from jaxlin.models._penalised import Penalised
from jaxlin.models._regression._checks import (
    accepts,
    advice_on_promises,
    check_family,
    check_is_family,
)
from jaxlin.models._regression._forecasts import forecast, overflow_safe, with_own_values
from jaxlin.models._regression._reader import GLMReader
from jaxlin.models._regression._ridge import hold_out_ridge

_responses = Program(Responses.of)
_or_one_row = or_one_row(lambda self, params: np.shape(params.coef)[-1])


@dataclass(frozen=True)
class GLM(Penalised):
    r"""A generalised linear model, whose `params` are a `Linear` in the units of `X`.

    $$\min\ -\sum_i w_i \log p(y_i \mid \eta_i) + \tfrac12 \sum_j \mathrm{l2}_j\, \mathrm{coef}_j^2
    + \sum_j \mathrm{l1}_j\, |\mathrm{coef}_j|,
    \qquad \eta_i = \mathrm{intercept} + \mathrm{coef} \cdot x_i + \mathrm{offset}_i$$

    The intercept is not penalised, and `X` may have no columns. An unpenalised Poisson model then
    estimates the total count over the total exposure, as `jl.Poisson` does without a prior.

    `tol` limits the error in $\eta$, which for a mean of $e^\eta$ is the mean's relative error.
    With `Gaussian` it is relative to the standard deviation of `y`, unless `y` is constant. The
    penalty that `sweep`, `tune` and `Tuned` choose does not depend on the units of `y`.

    Attributes:
        family: One of `jl.families`, or a `jl.Family` of your own. With `Gaussian`, the model is
            scikit-learn's `Ridge(alpha=l2 * dispersion)`.
        l2: A scalar, or one value per feature, which a series or a dict gives by name. 0 is
            allowed.
        l1: The lasso's penalty, given in the same way. It sets coefficients to exactly 0. A
            pure lasso also says `l2=0`.
        penalty_factor: Multiplies `l1` and `l2`, column by column: one value for each column of
            `X`, or a dict by name that leaves the others at 1. A column with 0 stays in the model.
            A factor covers all the features that wrappers make from its column.
        standardize: Penalise as if each feature were divided by its standard deviation in the
            training rows. A constant feature gets coefficient 0. A list of one boolean per feature
            standardises only some.
        intercept: Whether to fit an intercept.

    Examples:
        >>> import jaxlin as jl
        >>> fitted = jl.fit(GLM(jl.families.Poisson(), l2=0.0), [0, 0, 1, 1], [1, 3, 5, 7])
        >>> [round(mean, 4) for mean in fitted.predict([0, 1]).tolist()]
        [2.0, 6.0]
    """

    family: Family = families.Gaussian()
    _: KW_ONLY
    l2: Any = 1.0
    l1: Any = added(ABSENT, since=2)
    penalty_factor: Any = added(None, since=3)
    standardize: bool | tuple[bool, ...] = static(False)
    intercept: bool = static(True)
    _levels: tuple[Level, ...] = added((), since=3, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_is_family(self.family)

    def init(self, data: Data) -> Linear:
        responses = self._responses(data)
        start = responses.origin + responses.unit * responses.centre
        if data.offset is not None:
            start -= jnp.average(data.offset, weights=data.weights)
        return Linear(coef=jnp.zeros(data.X.shape[1]), intercept=start * self.intercept)

    def log_likelihood(self, params: Linear, data: Data) -> Float[Array, " rows"]:
        return overflow_safe(partial(log_likelihood, self.family, y=data.y), _eta(params, data))

    @_or_one_row
    def log_proba(self, params: Linear, X: Any) -> Float[Array, "rows 2"]:
        return self.family.log_proba(params.scores(X))

    @property
    def _keeps_fit(self) -> bool:
        return super()._keeps_fit and not defines_predict(self)

    def _responses(self, data: Data) -> Responses:
        return _responses(self.family, data.y, data.weights, data.offset, self.intercept)

    @property
    def _fits_intercept(self) -> bool:
        return self.intercept

    def _spec_for(self, data: Data) -> Specification:
        return Specification(
            likelihood=self._responses(data),
            penalty=self._solver_penalty,
            intercept=self.intercept,
        )

    @property
    def _traits(self) -> Traits:
        family, known = self.family, built_in(self.family)
        numeric = not family._defines("log_proba")
        prediction = Prediction.FORECAST if numeric else Prediction.PROBABILITIES
        return replace(
            self._penalised_traits(prediction, Takes(sparse=True, no_columns=True)),
            has_mean=numeric and (defines_predict(self) or family._defines("mean")),
            has_deviance=numeric and family._defines("deviance"),
            scored_by_user=numeric and customises(self, "log_likelihood"),
            supports=(known._support,) if known else (),
            invalid_advice=advice_on_promises(family),
        )

    def _checked(self, table: Table) -> Self:
        check_family(self.family, table.data)
        check_switches(self, "intercept")
        return super()._checked(table)

    def _accepts(self, data: Data) -> Bool[Array, ""]:
        return super()._accepts(data) & accepts(self.family, data.y)

    def _fit_reader(self, params: Any) -> FitReader:
        return GLMReader(self, params)

    def _row_values(self, params: Linear, data: Data) -> Any:
        if self._traits.is_classifier:
            if data.offset is None:
                return self.log_proba(params, data.X)
            return self.family.log_proba(_eta(params, data))
        found: Forecast = forecast(self.family, _eta(params, data), data.y)
        if defines_predict(self):
            found = replace(found, mean=means_for(self, params, data), slopes=None)
        if not customises(self, "log_likelihood"):
            return found
        return replace(found, floor=0 * found.floor, excess=-self.log_likelihood(params, data))

    def _hold_out(self, task: Task, folds: Folds, progress: Progress) -> Outcome:
        values_only = not (task.plain or task.keep_params or task.differentiated)
        suits = task.differentiable and values_only
        suits &= task.design is None and folds.width <= MAX_RANK
        suits &= task.mesh is None  # whose devices must not each choose a way by their own rounding
        if suits and self._is_ridge(task.data.X) and not surely(np.logical_not, task.data.weights):
            return hold_out_ridge(task, folds)
        return super()._hold_out(task, folds, progress)

    def _solver_plan(self, spec: Specification, task: Task, folds: Folds) -> Plan:
        stages = plan(spec, task, folds, self._spectrum_for(task))
        return Plan(stages, partial(with_own_values, task, folds))

    def _is_ridge(self, X: Any) -> bool:
        """Whether one decomposition of these rows gives its folds at any penalty."""
        gaussian = isinstance(built_in(self.family), families.Gaussian)
        return gaussian and self._fits_any_rotation_alike(X) and min(X.shape) > 1

    def _spectrum_for(self, task: Task) -> Spectrum | None:
        """A single run decomposes only wide rows, where 1 - leverage may cancel."""
        X, values_only = task.data.X, not (task.traced or task.keep_params)
        if not (values_only and task.design is None and X.shape[1] >= X.shape[0]):
            return None
        ridge = self._as_ridge(Shared(X, task.data.weights))
        return None if ridge is None else ridge.spectrum

    def _simplified(self, rows: Shared) -> tuple[Model, Shared]:
        ridge = self._as_ridge(rows)
        return super()._simplified(rows) if ridge is None else (ridge, rows)

    def _as_ridge(self, rows: Shared) -> "_Ridge | None":
        """The model with the rows' spectrum, if its folds follow from that."""
        X, weights = rows.X, rows.weights
        if not self._is_ridge(X):
            return None
        if weights is None or not np.all(weights) or not (ridge := ridge_of(self.l2, self.family)):
            return None
        make = partial(Spectrum.of, weights=weights, intercept=self.intercept)
        spectrum = rows.derived((Spectrum, self.intercept), make).X
        if not spectrum.serves(ridge):
            return None
        return _Ridge(self.family, l2=self.l2, intercept=self.intercept, spectrum=spectrum)


@dataclass(frozen=True, kw_only=True)
class _Ridge(GLM):
    """For runs that keep the rows and the weights that `spectrum` is of."""

    spectrum: Spectrum

    def _spectrum_for(self, task: Task) -> Spectrum:
        return self.spectrum


def _eta(params: Linear, data: Data) -> Float[Array, " rows"]:
    return plus_offset(params.scores(data.X), data.offset)
