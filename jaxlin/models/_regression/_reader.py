"""The means and the summary of a fitted `GLM`."""

from dataclasses import replace
from functools import partial
from typing import Any, cast

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxlin._data.data import Data, plus_offset
from jaxlin._data.precision import negligible
from jaxlin._engine.information import Information, NoInformation
from jaxlin._engine.smooth_reader import SmoothReader
from jaxlin._engine.summary import Summary
from jaxlin._engine.summary_request import Request
from jaxlin._engine.traits import defines_predict
from jaxlin._glm.family_loss import FamilyLoss, Link, built_in, link_of
from jaxlin._glm.problem import Problem
from jaxlin._run.program import Program
from jaxlin.families import Gamma
from jaxlin.models._inference import Dispersion, Evidence, gather, summarise
from jaxlin.models._jackknife import may_be_doubted
from jaxlin.models._regression._dispersion import Residuals

RATIOS = {Link.LOG: "rate", Link.LOGIT: "odds"}

_link_of = Program(link_of)


@Program
def _mean(family: Any, eta: Array) -> Array:
    return family.mean(eta)


class GLMReader(SmoothReader):
    def means(self, data: Data) -> Float[Array, " rows"]:
        if defines_predict(self.model):
            return super().means(data)
        return self.model.family.mean(plus_offset(self.params.scores(data.X), data.offset))

    def spreads(self, data: Data) -> Float[Array, " rows"]:
        if defines_predict(self.model) or not self.model.family._defines("variance"):
            return super().spreads(data)
        return jnp.sqrt(
            self.model.family.variance(plus_offset(self.params.scores(data.X), data.offset))
        )

    def families(self) -> list[Any]:
        return [self.model.family]

    def may_be_unpenalised(self) -> bool:
        return self.model._may_be_unpenalised

    def model_matrix(self, X: Any) -> Any:
        own = not self.model._keeps_fit or defines_predict(self.model)
        return super().model_matrix(X) if own else X

    def inverse_link(self, eta: Any) -> Any:
        return _mean(self.model.family, eta)

    def may_jackknife(self, data: Data) -> bool:
        tested = not (self._has_free_scale or self.model._traits.is_classifier)
        unpenalised = self.model._may_be_unpenalised or not data.X.shape[1]
        return unpenalised and (tested or may_be_doubted(data))

    def evidence(self, data: Data, *, jackknife: bool) -> Any:
        if not self.model._keeps_fit:
            return super().evidence(data, jackknife=jackknife)
        spec, examine = self.model._spec_for(data), partial(self._examine, data)
        return gather(spec, self.params, data, jackknife=jackknife, examine=examine)

    def summary(self, evidence: Evidence | None, request: Request) -> Summary:
        if evidence is None or not self.model._keeps_fit:
            return super().summary(evidence, request)
        model, known = self.model, built_in(self.model.family)
        ratio = RATIOS.get(Link(int(_link_of(model.family))))
        request = replace(request, family=type(model.family).__name__, ratio=ratio)
        if known is None:
            request = request.noting("The standard errors use the observed information.")
        if not request.status and evidence.pearson is not None and np.isfinite(evidence.pearson):
            scale = 1.0 if known is None else float(known._scale)
            request = replace(request, dispersion=scale * float(evidence.pearson))
        return summarise(
            model, self.params, evidence, request, estimated_dispersion=self._has_free_scale
        )

    def information(self, data: Data) -> Information | NoInformation:
        known = built_in(self.model.family)
        expected = None if known is None else self._at_its_means
        found = self.model._information_of_fit(self.params, data, expected)
        if isinstance(found, Information) and self._has_free_scale:
            return replace(found, dispersion=self.model.family.dispersion)
        return found

    def pearson_statistic(self, data: Data) -> Float[Array, ""]:
        if not self._has_free_scale:
            return super().pearson_statistic(data)
        means = self.means(data)
        sd = means if isinstance(self.model.family, Gamma) else 1.0  # the root of V(mean)
        statistic, size = (
            data.weights @ jnp.where(data.weights > 0, each / sd, 0) ** 2
            for each in (data.y - means, data.y)
        )
        # The residuals of a perfect fit are rounding, which must not pass for a dispersion.
        return jnp.where(statistic <= negligible() ** 2 * size, 0, statistic)

    def n_parameters(self) -> int:
        return np.shape(self.params.coef)[-1] + self.model.intercept

    @property
    def _has_free_scale(self) -> bool:
        known = built_in(self.model.family)
        return known is not None and known._has_free_scale

    def _examine(self, data: Data, problem: Problem, eta: Array) -> tuple[Problem, Dispersion]:
        """As `gather` takes it. A built-in family has the expected information."""
        family, loss = self.model.family, problem.loss
        known = built_in(family)
        observed = known is None or known._is_canonical
        informed = problem if observed else self._at_its_means(problem, eta)
        residuals = Residuals(
            family=family,
            data=data,
            eta=loss.outputs(eta)[:, 0],
            gradient=loss.unit * loss.residual(eta)[:, 0],
            curvature=informed.loss.curvature(eta)(0, 0),
            n_free=jnp.sum(problem.space.scale > 0, dtype=float) + self.model.intercept,
        )
        return informed, residuals.dispersion()

    def _at_its_means(self, problem: Problem, eta: Float[Array, "rows 1"]) -> Problem:
        """Its Hessian is the expected information, since the curvature is linear in `y`."""
        means, loss = self.model.family.mean(problem.loss.outputs(eta)), problem.loss
        means -= cast(FamilyLoss, loss).responses.origin
        targets = jnp.where(
            loss.targets[:, 1:] > 0, loss.targets.at[:, :1].set(means), loss.targets
        )
        return replace(problem, loss=replace(loss, targets=targets))
