"""When Wald's standard errors do not hold, and the jackknife's that then take their place."""

import enum
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxlin._data.data import Data
from jaxlin._data.precision import negligible
from jaxlin._data.record import Record
from jaxlin._data.sparse import Sparse
from jaxlin._engine.summary import Request, by_student
from jaxlin._glm.deletions import Deletions
from jaxlin._glm.problem import Problem
from jaxlin._run.control import seldom
from jaxlin._run.tracing import surely

LEAST_UNITS = 3  # effective ones. A treatment that 2 of 30 groups were given rejects 16% of nulls
MOST_CELLS = 2**25  # of a sparse X, since the jackknife makes it dense


class Doubt(enum.IntEnum):
    """Why Wald's errors do not hold. The numbers are stored."""

    NONE = 0
    GROUPS = 1
    WEIGHTS = 2
    DISPERSION = 3

    @property
    def words(self) -> str:
        return {
            Doubt.GROUPS: "the rows of a group may be correlated",
            Doubt.WEIGHTS: "the weights may not be counts of rows",
            Doubt.DISPERSION: "the residuals reject the family's variance",
        }[self]


@dataclass(frozen=True, kw_only=True)
class Jackknife(Record):
    """What `Deletions` found, in the shape of Wald's errors. It is NaN if it was not made.

    Attributes:
        doubt: A `Doubt`.
        count: The groups or rows that were deleted.
        effective: How many of them determine each coefficient, in effect.
    """

    doubt: Int[Array, ""]
    count: Float[Array, ""]
    errors: Float[Array, "*classes 1+features"]
    effective: Float[Array, "*classes 1+features"]

    @classmethod
    def of(
        cls, doubt: Array, problem: Problem, deletions: Callable[[], Deletions] | None
    ) -> "Jackknife":
        """It is made if there is a doubt, and a function that gives the `deletions`."""
        space, scores = problem.space, problem.shape[1]
        blank = jnp.full((scores,) * (scores > 1) + space.penalty.shape, jnp.nan)
        unmade = cls(doubt=doubt, count=jnp.full((), jnp.nan), errors=blank, effective=blank)
        too_large = isinstance(space.design, Sparse) and math.prod(space.design.shape) > MOST_CELLS
        if deletions is None or too_large:
            return unmade

        def make(units: Deletions) -> Jackknife:
            variances, effective = (each.reshape(blank.shape) for each in units.spread())
            to_units = jnp.broadcast_to(problem.loss.unit * space.to_units, blank.shape)
            errors = to_units * jnp.sqrt(variances)
            return cls(doubt=doubt, count=units.count, errors=errors, effective=effective)

        if (units := deletions()).groups is not None:
            return make(units)
        return seldom(doubt != 0, make, units, otherwise=unmade)

    def inference(self, request: Request, coef: Any, known: Any) -> tuple[dict[str, Any], Request]:
        """What `Request.answer` takes of the inference, and the request that describes it.

        Args:
            known: Marks the coefficients that have an estimate, and are of no constant column.
        """
        doubt, count = Doubt(int(self.doubt)), float(self.count)
        if request.objection is not None:
            return {}, request
        if np.isnan(count):
            return {}, request.objecting(
                f"{doubt.words}, and X is too large for a jackknife while it is sparse"
            )
        units = "groups" if doubt is Doubt.GROUPS else "rows"
        request = request.with_errors(f"jackknife over {count:.0f} {units}, since {doubt.words}")
        effective = np.where(known, np.asarray(self.effective, float), np.nan)
        sound = effective >= LEAST_UNITS
        request = request.withholding(
            effective == 0, f"there is no estimate once a certain {units[:-1]} is deleted"
        ).withholding(
            (effective > 0) & ~sound, f"in effect, under {LEAST_UNITS} {units} determine it"
        )
        errors = np.where(sound, np.asarray(self.errors, float), np.nan)
        freedom = np.where(sound, np.minimum(effective, count - 1), np.nan)
        request = request.noting(
            f"Intervals and p-values use Student's t. Its degrees of freedom, df, count the "
            f"{units} that in effect determine the coefficient."
        )
        return by_student(coef, errors, freedom, request.level) | {"freedom": freedom}, request


def may_be_doubted(data: Data) -> bool:
    """False if the rows are known to have no groups, and no weights but 0 and 1."""
    return data.groups is not None or not surely(lambda w: np.all(w * (w - 1) == 0), data.weights)


def are_whole(weights: Float[Array, " rows"]) -> Bool[Array, ""]:
    return jnp.all(jnp.abs(weights - jnp.round(weights)) <= negligible() * weights)


def first_doubt(data: Data, *, counts: Any, rejected: Any = False) -> Int[Array, ""]:
    """The `Doubt` of a fit, given whether its weights are `counts`, and its variance `rejected`."""
    if data.groups is not None:
        return jnp.asarray(np.int32(Doubt.GROUPS))
    of_variance = jnp.where(rejected, np.int32(Doubt.DISPERSION), np.int32(Doubt.NONE))
    return jnp.where(counts, of_variance, np.int32(Doubt.WEIGHTS))
