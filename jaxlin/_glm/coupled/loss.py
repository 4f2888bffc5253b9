"""What the solver asks of a loss in which the rows are coupled, by risk sets or by cutpoints.

It has one score. After the data's rows, the design has *extra rows*, whose `eta` holds what all
rows share. A row's outputs move by at most its own change plus the largest of theirs.

`residual` is still the gradient in `eta` over each row's weight. `curvature` is a diagonal that
is at least the Hessian in the data's `eta`, and `hessian_root` gives the Hessian itself.
"""

from dataclasses import dataclass
from typing import Any, Self

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxlin._glm.loss import Loss
from jaxlin._glm.space import Space


@dataclass(frozen=True)
class CoupledLoss(Loss):
    """`weights` are those of the data's rows."""

    weights: Float[Array, " rows"]

    @property
    def extra_weights(self) -> Float[Array, " extra"]:
        """They are 0 for an extra row that the loss does not depend on."""
        raise NotImplementedError

    def extended(self, space: Space) -> Space:
        """With the extra rows, and any further intercepts."""
        raise NotImplementedError

    def reweighted(self, weights: Float[Array, " rows"]) -> tuple[Self, Bool[Array, ""]]:
        """A fold's loss in the same space, and whether that space serves it."""
        raise NotImplementedError

    def without_rare_cases(self) -> Self:
        """Quicker to compile, but NaN at extreme `eta`: for a stage that can pass a fold on."""
        return self

    def hessian_root(self, eta: Array, design: Array) -> tuple[Array, Int[Array, " rank"]]:
        """B, such that B'B is the Hessian in the design's coordinates; and each line's data row."""
        raise NotImplementedError

    def row_gradients(self, eta: Array, design: Array) -> Float[Array, "rows size"]:
        """To first order, what the gradient loses with each row."""
        raise NotImplementedError

    def lost_curvature(self, eta: Array, design: Array) -> Float[Array, " rows"]:
        """Summed over any fold, at least the norm of what the Hessian loses with it."""
        root, owners = self.hessian_root(eta, design)
        return jnp.zeros_like(self.weights).at[owners].add(jnp.sum(root**2, axis=1))

    def output_bounds(self, bounds: Float[Array, " rows"]) -> Float[Array, " rows"]:
        extra = bounds[len(self.weights) :]
        return bounds + jnp.max(extra) if len(extra) else bounds

    @property
    def tol_share(self) -> Any:
        return 0.5
