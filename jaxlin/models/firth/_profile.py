"""Intervals and tests from the profile of the penalised likelihood."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
import scipy.special
from jaxtyping import Array

from jaxlin._data.tracing import compiled
from jaxlin.models.firth._objective import Design, loss
from jaxlin.optim._descend import descend
from jaxlin.optim._solver import Solver, read_solver

MAX_STEPS = 400  # along a profile, to one limit


@dataclass(frozen=True)
class Profile:
    """The least loss at each value of one coefficient, `direction @ w`.

    Attributes:
        slope: How `w` follows that value at first.
        error: The coefficient's standard error.
    """

    design: Design
    optimum: np.ndarray
    direction: np.ndarray
    slope: np.ndarray
    error: float

    def limit(self, side: int, level: float) -> float:
        """Where the likelihood ratio first passes its quantile; NaN if a fit on the way failed."""
        from scipy.optimize import brentq  # a slow import, which few programs need

        target, centre = scipy.special.ndtri(0.5 + level / 2) ** 2, self.direction @ self.optimum
        inside, w = 0.0, self.optimum
        for _ in range(MAX_STEPS):
            # Short steps keep to the ridge that starts at the optimum.
            outside = inside + side * max(self.error, abs(inside) / 4)
            ratio, reached = self._ratio(centre + outside, w)
            if np.isnan(ratio):
                break
            if ratio > target:
                try:
                    excess = lambda at, w=w: self._ratio(centre + at, w)[0] - target  # noqa: E731
                    return centre + brentq(excess, inside, outside, xtol=1e-10 * self.error)
                except ValueError:  # it met a NaN
                    break
            inside, w = outside, reached
        return np.nan

    def p_value(self) -> float:
        centre, w = self.direction @ self.optimum, self.optimum
        count = int(np.clip(np.ceil(abs(centre) / self.error), 1, 30))
        for value in np.linspace(centre, 0, count + 1)[1:]:
            ratio, w = self._ratio(value, w)
        return scipy.special.chdtrc(1, np.maximum(ratio, 0))

    def _ratio(self, value: float, near: np.ndarray) -> tuple[float, np.ndarray]:
        """Twice the rise of the loss, and the `w` that has it."""
        start = near + self.slope * (value - self.direction @ near)
        rise, w = _constrained(self.design, self.optimum, self.direction, start, read_solver())
        return 2 * float(rise), np.asarray(w)


@compiled
def _constrained(
    design: Design, optimum: Any, direction: Any, start: Any, solver: Solver
) -> tuple[Array, Array]:
    """The best `w` that has `start`'s value of `direction @ w`, and the rise of the loss there."""
    pivot = jnp.argmax(jnp.abs(direction))

    def moved(step: Array) -> Array:
        return start + step.at[pivot].add(-direction @ step / direction[pivot])

    def objective(step: Array) -> Array:
        return loss(moved(step), design) + step[pivot] ** 2 / 2

    end, status = descend(objective, jnp.zeros_like(start), solver)
    rise = loss(moved(end.params), design) - loss(optimum, design)
    return jnp.where(status == 0, rise, jnp.nan), moved(end.params)
