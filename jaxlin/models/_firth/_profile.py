"""Intervals and tests from the profile of the penalised likelihood."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
import scipy.special
from jaxtyping import Array

from jaxlin._data.precision import negligible
from jaxlin._run.program import Program
from jaxlin.models._firth._maxima import best_of_starts
from jaxlin.models._firth._objective import FirthRows, loss
from jaxlin.optim._solver import Solver, read_solver

MAX_STEPS = 400  # along a profile, to one limit
BEYOND = 4  # how far past the quantile a profile is followed, in case it turns back


@dataclass(frozen=True)
class Profile:
    """The least loss at each value of one coefficient, `direction @ w`.

    Attributes:
        slope: How `w` follows that value at first.
        error: The coefficient's standard error.
    """

    design: FirthRows
    optimum: np.ndarray
    direction: np.ndarray
    slope: np.ndarray
    error: float

    def limit(self, side: int, level: float) -> float:
        """Where the likelihood ratio last passes its quantile; NaN if a fit on the way failed."""
        from scipy.optimize import brentq  # a slow import, which few programs need

        target, centre = scipy.special.ndtri(0.5 + level / 2) ** 2, self.direction @ self.optimum
        distance, ratio, w = 0.0, 0.0, self.optimum
        for _ in range(MAX_STEPS):
            further = distance + side * max(self.error, abs(distance) / 4)
            if ratio <= target:
                bracket, near = (distance, further), w
            distance, (ratio, w) = further, self._ratio(centre + further, w)
            if not ratio <= target + BEYOND:
                break

        @functools.cache  # `brentq` asks for the bracket's end again
        def excess(at: float) -> float:
            """The ratio's root is nearly linear, so the search needs fewer fits."""
            return math.sqrt(self._ratio(centre + at, near)[0]) - math.sqrt(target)

        if not excess(bracket[1]) > 0:
            return np.nan
        try:
            return centre + brentq(excess, *bracket, xtol=1e-10 * self.error)
        except ValueError:  # it met a NaN
            return np.nan

    def p_value(self) -> float:
        centre, w = self.direction @ self.optimum, self.optimum
        count = int(np.clip(np.ceil(abs(centre) / self.error), 1, 8))
        for value in np.linspace(centre, 0, count + 1)[1:]:
            ratio, w = self._ratio(value, w)
        return scipy.special.chdtrc(1, ratio)

    def _ratio(self, value: float, near: np.ndarray) -> tuple[float, np.ndarray]:
        """Twice the rise of the loss, and the `w` that has it."""
        start = near + self.slope * (value - self.direction @ near)
        rise, w = _constrained(self.design, self.optimum, self.direction, start, read_solver())
        return 2 * float(rise), np.asarray(w)


@Program
def _constrained(
    design: FirthRows, optimum: Any, direction: Any, start: Any, solver: Solver
) -> tuple[Array, Array]:
    """The best `w` that has `start`'s value of `direction @ w`, and the rise of the loss there."""
    pivot = jnp.argmax(jnp.abs(direction))

    def place(step: Array) -> tuple[Array, Array]:
        along_constraint = step.at[pivot].add(-direction @ step / direction[pivot])
        return start + along_constraint, step[pivot] ** 2 / 2

    w, status = best_of_starts(design, solver, place)
    least = loss(optimum, design)
    rise = loss(w, design) - least
    # A loss below the fit's shows that the fit is not the best maximum.
    sound = (status == 0) & (rise > -solver.tol - 16 * negligible() * jnp.abs(least))
    return jnp.where(sound, jnp.maximum(rise, 0), jnp.nan), w
