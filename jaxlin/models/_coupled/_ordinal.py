"""The `Ordinal` model."""

import itertools
from dataclasses import dataclass, field, replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxlin._data.absent import ABSENT
from jaxlin._data.data import Data, plus_offset
from jaxlin._data.features import Takes
from jaxlin._data.lineage import Level
from jaxlin._data.record import static
from jaxlin._data.rows import or_one_row
from jaxlin._data.status import Status
from jaxlin._data.text import brief
from jaxlin._engine.fit_reader import FitReader
from jaxlin._engine.summary import Summary
from jaxlin._engine.summary_request import Request
from jaxlin._engine.traits import Prediction, Traits
from jaxlin._glm.coupled.ordinal import ProportionalOdds
from jaxlin._glm.specification import Specification
from jaxlin._likelihoods.cumulative import OrdinalParams, log_proba
from jaxlin.linear import Linear
from jaxlin.models._coupled._reader import CoupledReader
from jaxlin.models._inference import Evidence, summarise
from jaxlin.models._penalised import Penalised

SEPARATED = (
    "the fit keeps improving as coefficients grow, as when a column orders the levels perfectly, "
    "and no finite optimum was found. Add a penalty, such as `l2=1.0`"
)


@dataclass(frozen=True, kw_only=True)
class Ordinal(Penalised):
    r"""Proportional odds, for an ordered `y`. Its `params` have `coef` and `cutpoints`.

    $$P(y \le k \mid x) = \sigma(\mathrm{cutpoints}_k - \mathrm{coef} \cdot x - \mathrm{offset})$$

    `y` is an ordered categorical, or numbers, whose distinct values are the levels. The objective
    is that of `Logistic` with these probabilities, and the cutpoints are not penalised.

    Attributes:
        l2: As for `Logistic`, and so are `l1`, `penalty_factor` and `standardize`.

    Examples:
        >>> import jaxlin as jl
        >>> fitted = jl.fit(Ordinal(), [0, 0, 0, 0], [1, 2, 2, 3])
        >>> fitted.proba([[0]]).round(4).tolist()
        [[0.25, 0.5, 0.25]]

    References:
        McCullagh, Journal of the Royal Statistical Society B 42 (1980), 109-142.
    """

    l2: Any = 1.0
    l1: Any = ABSENT
    penalty_factor: Any = None
    standardize: bool | tuple[bool, ...] = static(False)
    _levels: tuple[Level, ...] = field(default=(), repr=False)

    def init(self, data: Data) -> OrdinalParams:
        loss = ProportionalOdds().loss(data)
        return loss.to_linear(jnp.zeros((data.X.shape[1], 1)), loss.centre)

    def log_likelihood(self, params: OrdinalParams, data: Data) -> Float[Array, " rows"]:
        return jnp.take_along_axis(self._row_values(params, data), data.y[:, None], axis=1)[:, 0]

    @or_one_row(lambda self, params: np.shape(params.coef)[-1])
    def log_proba(self, params: OrdinalParams, X: Any) -> Float[Array, "rows classes"]:
        return log_proba(params.cutpoints, _linear(params).scores(X))

    @property
    def _fits_intercept(self) -> bool:
        return True  # the cutpoints

    def _spec_for(self, data: Data) -> Specification:
        return Specification(likelihood=ProportionalOdds(), penalty=self._solver_penalty)

    @property
    def _traits(self) -> Traits:
        traits = self._penalised_traits(Prediction.PROBABILITIES, Takes(no_columns=True))
        return replace(traits, ordered=True, other_advice=((Status.SEPARATED, SEPARATED),))

    def _row_values(self, params: OrdinalParams, data: Data) -> Float[Array, "rows classes"]:
        if data.offset is None:
            return self.log_proba(params, data.X)
        return log_proba(params.cutpoints, plus_offset(_linear(params).scores(data.X), data.offset))

    def _fit_reader(self, params: Any) -> FitReader:
        return _OrdinalReader(self, params)


class _OrdinalReader(CoupledReader):
    def linear(self) -> Linear:
        return _linear(self.params)

    def summary(self, evidence: Evidence | None, request: Request) -> Summary:
        names = tuple(f"{low}|{high}" for low, high in itertools.pairwise(request.classes))
        subject = f"The odds are of a higher level of y, among {brief(list(request.classes))}."
        request = replace(request, cutpoints=names, subject=subject).noting(
            f"At a cutpoint such as {names[0]}, the log odds of a higher level are x·coef less it."
        )
        cutpoints = np.where(np.isinf(self.params.cutpoints), np.nan, self.params.cutpoints)
        both = Linear(coef=np.append(self.params.coef, cutpoints), intercept=0.0)
        return summarise(self.model, both, evidence, request)

    def n_parameters(self) -> int:
        return super().n_parameters() + np.shape(self.params.cutpoints)[-1]


def _linear(params: OrdinalParams) -> Linear:
    """x·coef, which has no intercept of its own."""
    return Linear(coef=params.coef, intercept=np.zeros(np.shape(params.coef)[:-1], np.float32))
