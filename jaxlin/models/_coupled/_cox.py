"""The `Cox` model."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxlin._data.absent import ABSENT
from jaxlin._data.data import Data, plus_offset
from jaxlin._data.features import Takes
from jaxlin._data.inputs import Table
from jaxlin._data.lineage import Level
from jaxlin._data.record import static
from jaxlin._data.status import Status
from jaxlin._data.survival import check_any_event, holds_censored
from jaxlin._data.text import brief
from jaxlin._engine.fit_reader import FitReader
from jaxlin._engine.forecast import Forecast
from jaxlin._engine.hazards import FollowUp
from jaxlin._engine.summary import Summary
from jaxlin._engine.summary_request import Request
from jaxlin._engine.traits import Prediction, Traits
from jaxlin._glm.coupled.cox import ProportionalHazards
from jaxlin._glm.specification import Specification
from jaxlin._likelihoods.partial import RiskSets
from jaxlin.linear import Linear
from jaxlin.models._coupled._reader import CoupledReader
from jaxlin.models._inference import Evidence, summarise
from jaxlin.models._penalised import Penalised

TIES = "efron", "breslow"
SEPARATED = (
    "the fit keeps improving as coefficients grow, as when a column orders the events perfectly or "
    "a level has no event, and no finite optimum was found. Add a penalty, such as `l2=1.0`"
)
SINGULAR = (
    "the training rows have no event, or do not determine the coefficients. Spread the events over "
    "several folds, drop collinear or constant columns, or raise the penalty"
)
DIVERGED = (
    "the hazards span more than the floats can hold, or an optimizer's step is too long. Look for "
    "a column that follows from the time itself, scale the columns or use float64"
)


@dataclass(frozen=True, kw_only=True)
class Cox(Penalised):
    r"""Cox's proportional hazards, whose `params` are a `Linear` with an intercept of 0.

    $$\min\ -\sum_{\text{events } i} w_i \Big(\eta_i - \log \sum_{t_j \ge t_i} w_j e^{\eta_j}\Big)
    + \tfrac12 \sum_j \mathrm{l2}_j\, \mathrm{coef}_j^2 + \sum_j \mathrm{l1}_j\, |\mathrm{coef}_j|,
    \qquad \eta_i = \mathrm{coef} \cdot x_i + \mathrm{offset}_i$$

    `y` has two columns: the time $t$, and then 1 for an event or 0 for a censored row. It may also
    be scikit-survival's structured array. The predictions are $\eta$, uncentred, and `tol` limits
    their error. A fit and a `HeldOut` also have `survival`.

    Attributes:
        l2: As for `Logistic`, and so are `l1`, `penalty_factor` and `standardize`.
        ties: `"efron"`, or `"breslow"` for the formula above. Efron's correction counts the tied
            rows, as R's does, so with it an event of weight 2 is not two copies.

    Examples:
        >>> import jaxlin as jl
        >>> fitted = jl.fit(Cox(l2=0.0), [1, 0, 1], [[1, 1], [2, 1], [3, 0]])
        >>> round(fitted.summary().hazard_ratio["x0"], 4)
        0.7071

    References:
        Cox, Journal of the Royal Statistical Society B 34 (1972), 187-220. Efron, Journal of the
        American Statistical Association 72 (1977), 557-565.
    """

    l2: Any = 1.0
    l1: Any = ABSENT
    penalty_factor: Any = None
    standardize: bool | tuple[bool, ...] = static(False)
    ties: str = static("efron")
    _levels: tuple[Level, ...] = field(default=(), repr=False)

    def init(self, data: Data) -> Linear:
        return Linear(coef=jnp.zeros(data.X.shape[1]), intercept=jnp.zeros(()))

    def log_likelihood(self, params: Linear, data: Data) -> Float[Array, " rows"]:
        """Each row's part of the log partial likelihood of `data`, which is 0 if it is censored."""
        return (
            RiskSets.of(data.y, self.ties).weighted(data.weights).log_likelihood(_eta(params, data))
        )

    @property
    def _fits_intercept(self) -> bool:
        return False

    def _spec_for(self, data: Data) -> Specification:
        likelihood = ProportionalHazards(FollowUp.of(data, self.ties))
        return Specification(likelihood=likelihood, penalty=self._solver_penalty)

    @property
    def _traits(self) -> Traits:
        return replace(
            self._penalised_traits(Prediction.HAZARD, Takes(no_columns=True)),
            likes_pairs=False,
            ties=self.ties,
            singular_advice=self._advice_on_ties or SINGULAR,
            other_advice=((Status.SEPARATED, SEPARATED), (Status.DIVERGED, DIVERGED)),
        )

    def _checked(self, table: Table) -> Self:
        if self.ties not in TIES:
            raise ValueError(f'ties must be "efron" or "breslow", not {brief(self.ties)}.')
        check_any_event(table.data.y, table.data.weights)
        return super()._checked(table)

    def _accepts(self, data: Data) -> Bool[Array, ""]:
        return super()._accepts(data) & holds_censored(data.y)

    def _row_values(self, params: Linear, data: Data) -> Forecast:
        return Forecast.of_users_model(self.log_likelihood(params, data), _eta(params, data))

    def _fit_reader(self, params: Any) -> FitReader:
        return _CoxReader(self, params)


class _CoxReader(CoupledReader):
    def means(self, data: Data) -> Float[Array, " rows"]:
        return _eta(self.params, data)

    def summary(self, evidence: Evidence | None, request: Request) -> Summary:
        subject = f"Proportional hazards, with {self.model.ties.title()}'s ties."
        request = replace(request, ratio="hazard", subject=subject)
        return summarise(self.model, self.params, evidence, request)


def _eta(params: Linear, data: Data) -> Float[Array, " rows"]:
    return plus_offset(params.scores(data.X), data.offset)
