"""The penalised likelihood, in coordinates that are free of the columns' offsets and units."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxlin._data.log_probabilities import log_sigmoid
from jaxlin._data.record import Record
from jaxlin._glm.problem import Problem


@dataclass(frozen=True)
class FirthRows(Record):
    """Logits are `matrix @ w`.

    Attributes:
        signs: 1 for the second class, and -1 for the first.
        unused: Marks the constant columns, whose coordinates are held at 0.
    """

    matrix: Float[Array, "rows size"]
    signs: Float[Array, " rows"]
    weights: Float[Array, " rows"]
    unused: Bool[Array, " size"]

    @classmethod
    def of(cls, problem: Problem) -> "FirthRows":
        space = problem.space
        assert isinstance(space.design, jax.Array)
        return cls(space.design, problem.loss.targets[:, 0], problem.weights, space.penalty > 0)

    def information(self, logits: Float[Array, " rows"]) -> Float[Array, "size size"]:
        curvature = self.weights * jnp.exp(log_sigmoid(logits) + log_sigmoid(-logits))
        return self.matrix.T @ (curvature[:, None] * self.matrix) + jnp.diag(
            self.unused.astype(float)
        )

    def log_prior(self, logits: Float[Array, " rows"]) -> Float[Array, ""]:
        """Half the log determinant of the information."""
        return jnp.sum(jnp.log(jnp.diag(jnp.linalg.cholesky(self.information(logits)))))


def loss(w: Float[Array, " size"], design: FirthRows) -> Float[Array, ""]:
    return smoothed_loss(w, design, None) - design.log_prior(design.matrix @ w)


def smoothed_loss(w: Float[Array, " size"], design: FirthRows, share: Array | None) -> Array:
    """Without the prior; and as if each row had the other label too, at a `share` of its weight."""
    margins = design.signs * (design.matrix @ w)
    terms = log_sigmoid(margins) + (0 if share is None else share * log_sigmoid(-margins))
    return jnp.sum(jnp.where(design.unused, w, 0) ** 2) / 2 - design.weights @ terms
