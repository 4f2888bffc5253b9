"""What stands for the estimator at the end of a pipeline."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

import jaxlin as jl


@dataclass(frozen=True)
class Translation:
    """`model` on `X` predicts as the estimator does.

    Attributes:
        unsure: The folds that this may not hold for.
        factors: What multiplies each row's weight.
        on_mean: Whether the penalty is on the mean loss. The model's `l1` and `l2` are then still
            to be multiplied by the total weight of a fold's training rows.
        iterative: Whether the estimator is fitted to a tolerance, and not in closed form.
        tight: For such a one, the steps with which scikit-learn reaches the optimum, if any do.
        tight_cost: How many of its ordinary fits those take.
    """

    model: jl.Model
    X: Any
    unsure: Bool[np.ndarray, " folds"] | bool = False
    factors: Float[np.ndarray, " rows"] | None = None
    on_mean: bool = False
    iterative: bool = False
    tight: tuple[Any, ...] = ()
    tight_cost: float = 1
