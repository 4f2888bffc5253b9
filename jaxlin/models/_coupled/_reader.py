"""The standard errors and the information of a `Cox` or an `Ordinal`."""

from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxlin._data.data import Data
from jaxlin._engine.fit_reader import FitReader
from jaxlin._engine.information import Information, NoInformation
from jaxlin._engine.jackknife import Jackknife, first_doubt
from jaxlin._glm.shapes import Shapes
from jaxlin._run.control import seldom
from jaxlin.models._coupled._posed import Posed
from jaxlin.models._inference import Evidence, column_sd
from jaxlin.models._jackknife import are_whole, may_be_doubted


class CoupledReader(FitReader):
    """Its evidence starts with a place for the absent intercept, and ends with any cutpoints."""

    def may_be_unpenalised(self) -> bool:
        return self.model._may_be_unpenalised

    def model_matrix(self, X: Any) -> Any:
        return X

    def may_jackknife(self, data: Data) -> bool:
        return self.model._may_be_unpenalised and may_be_doubted(data)

    def evidence(self, data: Data, *, jackknife: bool) -> Evidence:
        spec, n_cutpoints = self.model._spec_for(data), (data.n_classes or 1) - 1
        shapes = Shapes.of(spec, data)
        sd = jnp.pad(column_sd(data), (0, n_cutpoints), constant_values=jnp.nan)
        if shapes.selects or shapes.in_span or not (shapes.has_hessian and self.model._keeps_fit):
            return Evidence(sd, None)
        posed = Posed.at(spec, self.params, data, n_cutpoints)
        errors, covariance = posed.wald()
        doubt = first_doubt(data, counts=are_whole(data.weights))
        found = Jackknife.unmade(doubt, errors.shape, covariance if jackknife else None)
        if jackknife and data.groups is not None:
            found = posed.jackknife(doubt)
        elif jackknife:
            found = seldom(doubt != 0, posed.jackknife, doubt, otherwise=found)
        return Evidence(sd, errors, jackknife=found, covariance=covariance)

    def information(self, data: Data) -> Information | NoInformation:
        """That of the coefficients alone, with any cutpoints profiled out."""
        found = self.model._information_of_fit(self.params, data)
        if isinstance(found, NoInformation):
            return found
        lead, H = len(found.hessian) - len(found.scale), found.hessian
        profiled = H[lead:, lead:] - H[lead:, :lead] @ jnp.linalg.solve(
            H[:lead, :lead], H[:lead, lead:]
        )
        return replace(found, hessian=jnp.pad(profiled, (1, 0)), n_free=jnp.sum(found.scale > 0))

    def n_parameters(self) -> int:
        return np.shape(self.params.coef)[-1]
