"""How sharply the rows determine a fit's coefficients, which gives their changes a scale."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxlin._data.record import Record, static
from jaxlin.linear import Linear


@dataclass(frozen=True)
class NoInformation(Record):
    """Why a fit has no `Information`, as a clause that can follow "since"."""

    reason: str = static()


@dataclass(frozen=True, kw_only=True)
class Information(Record):
    """The Hessian H of a fit's objective, its penalty included.

    Attributes:
        hessian: In the intercept and the coefficients of the columns `(X - shift) * scale`, in
            which a column far from 0 costs no digits. A column that is left out has scale 0.
        errors: The roots of the diagonal of H⁻¹ in the units of `X`, in the shape of `coef`. They
            are NaN for a column that is left out.
        n_free: The number of free parameters.
        singular: Whether H leaves some combination of the coefficients undetermined.
        dispersion: That which H assumes, if the rows are to estimate their own. Otherwise `None`.
    """

    hessian: Float[Array, "size*scores size*scores"]
    shift: Float[Array, " features"]
    scale: Float[Array, " features"]
    errors: Float[Array, "... features"]
    n_free: Int[Array, ""]
    singular: Bool[Array, ""]
    dispersion: Any = None

    def squared_lengths(self, changes: Linear) -> Float[np.ndarray, " folds"]:
        """δᵀHδ for each of the stacked changes δ. All must be NumPy arrays."""
        count = len(changes.coef)
        intercept = changes.intercept.reshape(count, -1)
        coef = changes.coef.reshape(*intercept.shape, len(self.scale))
        scaled = coef / np.where(self.scale > 0, self.scale, np.inf)
        steps = np.concatenate([(intercept + coef @ self.shift)[..., None], scaled], axis=2)
        steps = steps.transpose(0, 2, 1).reshape(count, -1)
        return np.maximum(np.sum(steps @ self.hessian * steps, axis=1), 0)
