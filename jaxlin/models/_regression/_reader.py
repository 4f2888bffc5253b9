"""The means and the summary of a fitted `GLM`."""

from dataclasses import replace
from typing import Any, cast

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxlin import families
from jaxlin._data.data import Data, plus_offset
from jaxlin._data.precision import negligible
from jaxlin._engine.fit_reader import FitReader
from jaxlin._engine.information import Information, NoInformation
from jaxlin._engine.summary import Request, Summary
from jaxlin._glm.family_loss import FamilyLoss, Link, built_in, link_of
from jaxlin._glm.problem import Problem
from jaxlin._run.program import Program
from jaxlin.models._inference import Evidence, gather, summarise

OVERDISPERSED = 1.5  # Pearson's statistic over its degrees of freedom, from which a summary warns
RATIOS = {Link.LOG: "rate", Link.LOGIT: "odds"}

_link_of = Program(link_of)


class GLMReader(FitReader):
    def means(self, data: Data) -> Float[Array, " rows"]:
        if self.model._defines_predict:
            return super().means(data)
        return self.model.family.mean(plus_offset(self.params.scores(data.X), data.offset))

    def evidence(self, data: Data) -> Evidence | None:
        if not self.model._keeps_fit:
            return None
        known = built_in(self.model.family) is not None
        spec = self.model._spec_for(data)
        return gather(spec, self.params, data, self._at_its_means if known else None)

    def summary(self, evidence: Evidence | None, request: Request) -> Summary:
        if evidence is None:
            return super().summary(evidence, request)
        model, known = self.model, built_in(self.model.family)
        ratio = RATIOS.get(Link(int(_link_of(model.family))))
        request = replace(request, family=type(model.family).__name__, ratio=ratio)
        estimated = isinstance(known, families.Gaussian | families.Gamma)
        if known is None:
            request = request.noting("The standard errors use the observed information.")
        elif not request.status and evidence.pearson is not None:
            request = _of_dispersion(request, known, float(evidence.pearson), estimated=estimated)
        return summarise(model, self.params, evidence, request, estimated_dispersion=estimated)

    def information(self, data: Data) -> Information | NoInformation:
        known = built_in(self.model.family)
        expected = None if known is None else self._at_its_means
        found = self.model._information_of_fit(self.params, data, expected)
        if isinstance(found, Information) and isinstance(known, families.Gaussian | families.Gamma):
            return replace(found, dispersion=known.dispersion)
        return found

    def pearson_statistic(self, data: Data) -> Float[Array, ""]:
        known = built_in(self.model.family)
        if not isinstance(known, families.Gaussian | families.Gamma):
            return super().pearson_statistic(data)
        means = self.means(data)
        sd = means if isinstance(known, families.Gamma) else 1.0  # the root of V(mean)
        statistic, size = (
            data.weights @ jnp.where(data.weights > 0, each / sd, 0) ** 2
            for each in (data.y - means, data.y)
        )
        # The residuals of a perfect fit are rounding, which must not pass for a dispersion.
        return jnp.where(statistic <= negligible() ** 2 * size, 0, statistic)

    def n_parameters(self) -> int:
        return np.shape(self.params.coef)[-1] + self.model.intercept

    def _at_its_means(self, problem: Problem, eta: Float[Array, "rows 1"]) -> Problem:
        """Its Hessian is the expected information, since the curvature is linear in `y`."""
        means, loss = self.model.family.mean(problem.loss.outputs(eta)), problem.loss
        means -= cast(FamilyLoss, loss).responses.origin
        targets = jnp.where(
            loss.targets[:, 1:] > 0, loss.targets.at[:, :1].set(means), loss.targets
        )
        return replace(problem, loss=replace(loss, targets=targets))


def _of_dispersion(request: Request, family: Any, pearson: float, *, estimated: bool) -> Request:
    if estimated and np.isfinite(pearson):
        return request.noting(f"The dispersion is Pearson's, {pearson * family.dispersion:.4g}.")
    if family._support.whole and pearson > OVERDISPERSED:
        return request.noting(
            f"The counts vary {pearson:.3g} times as much as this family allows, so the standard "
            "errors are too small. Try NegativeBinomial, with its dispersion from tune."
        )
    return request
