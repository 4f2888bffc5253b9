"""What a fold of a model of proportional hazards says of its held-out rows."""

from dataclasses import dataclass

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxlin._data.data import Data
from jaxlin._data.record import Record
from jaxlin._engine.forecast import Forecast
from jaxlin._likelihoods.partial import PartialLikelihood, RiskSets
from jaxlin._run.program import Program

_weighted = Program(RiskSets.weighted)


@dataclass(frozen=True)
class FollowUp(Record):
    """The partial likelihood of all rows, which scores their folds; and a report's horizon."""

    everyone: PartialLikelihood
    horizon: Float[Array, ""] | None

    @classmethod
    def of(cls, data: Data, ties: str) -> "FollowUp":
        return cls(_weighted(RiskSets.of(data.y, ties), data.weights), data._horizon)

    def forecast(
        self, training: PartialLikelihood, eta: Float[Array, " rows"], origin: Array | float = 0.0
    ) -> Forecast:
        """For every row, as if it were among those held out. Its prediction is `eta - origin`.

        A held-out row has no likelihood of its own. So a fold's score is Verweij and van
        Houwelingen's: that of all rows less that of its training rows. Its rows share that.
        """
        weight = jnp.sum(self.everyone.weights - training.weights)
        score = self.everyone.gain_over(training, eta) / jnp.where(weight > 0, weight, 1)
        at_horizon = None
        if self.horizon is not None:
            at_horizon = eta + training.baseline(eta).at(self.horizon[None])[0]
        zeros = jnp.zeros_like(eta)
        return Forecast(floor=zeros, excess=zeros - score, mean=eta - origin, log_hazard=at_horizon)
