"""The `Logistic` model."""

from dataclasses import dataclass, replace
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxlin._data.absent import ABSENT
from jaxlin._data.columns import typical_value
from jaxlin._data.data import Data
from jaxlin._data.features import Takes
from jaxlin._data.inputs import Table
from jaxlin._data.lineage import Level
from jaxlin._data.record import added, static
from jaxlin._data.rows import or_one_row
from jaxlin._engine.fit_reader import FitReader
from jaxlin._engine.information import Information, NoInformation
from jaxlin._engine.smooth_reader import SmoothReader
from jaxlin._engine.summary import Summary
from jaxlin._engine.summary_request import Request
from jaxlin._engine.traits import Prediction, Traits
from jaxlin._glm.class_losses import Classes
from jaxlin._glm.specification import Specification
from jaxlin._run.program import Program
from jaxlin.linear import Linear
from jaxlin.models._checks import check_switches
from jaxlin.models._inference import Evidence, gather, summarise
from jaxlin.models._jackknife import may_be_doubted
from jaxlin.models._penalised import Penalised
from jaxlin.models.logistic import _formulas


@dataclass(frozen=True, kw_only=True)
class Logistic(Penalised):
    r"""Logistic regression, whose `params` are a `Linear` in the units of `X`.

    $$\min\ -\sum_i w_i \log p(y_i \mid x_i) + \tfrac12 \sum_j \mathrm{l2}_j\, \mathrm{coef}_j^2
    + \sum_j \mathrm{l1}_j\, |\mathrm{coef}_j|$$

    Two classes have one coefficient vector, and a positive score favours the second. More have
    one each, and without `l1` these sum to zero over the classes. The intercept is not penalised.
    With two classes, an `offset` is added to the score.

    Attributes:
        l2: A scalar, or one value per feature, which a series or a dict gives by name. 0 is
            allowed. It is scikit-learn's `1 / C`.
        l1: The lasso's penalty, given in the same way. It sets coefficients to exactly 0. A
            pure lasso also says `l2=0`.
        penalty_factor: Multiplies `l1` and `l2`, column by column: one value for each column of
            `X`, or a dict by name that leaves the others at 1. A column with 0 stays in the model.
            A factor covers all the features that wrappers make from its column.
        standardize: Penalise as if each feature were divided by its standard deviation in the
            training rows. A constant feature gets coefficient 0. A list of one boolean per feature
            standardises only some.
        intercept: Whether to fit an intercept.
        balanced: Multiply a row's weight by `n / (K * n_k)`, from the training rows' weights.

    Examples:
        >>> import jaxlin as jl
        >>> fitted = jl.fit(Logistic(l2=0.0), [0, 0, 0, 0, 1, 1, 1, 1], [0, 0, 0, 1, 0, 1, 1, 1])
        >>> [round(p, 4) for p in fitted.proba([0, 1])[:, 1].tolist()]
        [0.25, 0.75]
    """

    l2: Any = 1.0
    l1: Any = added(ABSENT, since=2)
    penalty_factor: Any = added(None, since=3)
    standardize: bool | tuple[bool, ...] = static(False)
    intercept: bool = static(True)
    balanced: bool = static(False)
    _levels: tuple[Level, ...] = added((), since=3, repr=False)

    def init(self, data: Data) -> Linear:
        classes = () if (scores := Classes().n_scores(data)) == 1 else (scores,)
        return Linear(coef=jnp.zeros((*classes, data.X.shape[1])), intercept=jnp.zeros(classes))

    def log_likelihood(self, params: Linear, data: Data) -> Float[Array, " rows"]:
        if data.offset is None:
            return _formulas.log_likelihood(params, data.X, data.y)
        return _formulas.of_own_class(self._row_values(params, data), data.y)

    @or_one_row(lambda self, params: np.shape(params.coef)[-1])
    def log_proba(self, params: Linear, X: Any) -> Float[Array, "rows classes"]:
        return _formulas.log_proba(params.scores(X))

    @property
    def _spec(self) -> Specification:
        return Specification(
            likelihood=Classes(),
            penalty=self._solver_penalty,
            intercept=self.intercept,
            balanced=self.balanced,
        )

    @property
    def _fits_intercept(self) -> bool:
        return self.intercept

    def _spec_for(self, data: Data) -> Specification:
        if data.offset is None or not self.intercept:
            return self._spec
        return replace(self._spec, likelihood=Classes(_typical(data.offset, data.weights)))

    @property
    def _traits(self) -> Traits:
        return self._penalised_traits(Prediction.PROBABILITIES, Takes(sparse=True))

    def _checked(self, table: Table) -> Self:
        check_switches(self, "balanced", "intercept")
        _check_offset(table.data.offset, two_classes=table.data.n_classes == 2)
        return super()._checked(table)

    def _row_values(self, params: Linear, data: Data) -> Float[Array, "rows classes"]:
        if data.offset is None:
            return self.log_proba(params, data.X)
        _check_offset(data.offset, two_classes=np.ndim(params.coef) == 1)
        return _formulas.log_proba(params.scores(data.X) + data.offset)

    def _fit_reader(self, params: Any) -> FitReader:
        return _LogisticReader(self, params)


class _LogisticReader(SmoothReader):
    def may_be_unpenalised(self) -> bool:
        return self.model._may_be_unpenalised

    def model_matrix(self, X: Any) -> Any:
        return X if self.model._keeps_fit else super().model_matrix(X)

    def may_jackknife(self, data: Data) -> bool:
        return self.model._may_be_unpenalised and may_be_doubted(data)

    def evidence(self, data: Data, *, jackknife: bool) -> Any:
        if not self.model._keeps_fit:
            return super().evidence(data, jackknife=jackknife)
        return gather(self.model._spec, self.params, data, jackknife=jackknife)

    def information(self, data: Data) -> Information | NoInformation:
        return self.model._information_of_fit(self.params, data)

    def summary(self, evidence: Evidence | None, request: Request) -> Summary:
        if not self.model._keeps_fit:
            return super().summary(evidence, request)
        return summarise(self.model, self.params, evidence, request, balanced=self.model.balanced)

    def n_parameters(self) -> int:
        *classes, n_features = np.shape(self.params.coef)
        return (classes[0] - 1 if classes else 1) * (n_features + self.model.intercept)


_typical = Program(typical_value)


def _check_offset(offset: Any, *, two_classes: bool) -> None:
    if offset is not None and not two_classes:
        raise ValueError(
            "offset is added to the log odds of the second of two classes, and y has more. Leave "
            "it out."
        )
