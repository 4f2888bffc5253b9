"""When Wald's standard errors do not hold, and the jackknife's that then take their place."""

import enum
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxlin._data.data import Data
from jaxlin._data.record import Record
from jaxlin._engine.covariance import CentredCovariance, by_student
from jaxlin._engine.summary_request import Request

LEAST_UNITS = 3  # effective ones. A treatment that 2 of 30 groups were given rejects 16% of nulls
INDEPENDENT = "Rows are taken as independent, and weights as counts."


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
    """What the deletions have shown, in the shape of Wald's errors; NaN if none were made.

    Attributes:
        doubt: A `Doubt`.
        count: The groups or rows that were deleted.
        effective: How many of them determine each coefficient, in effect.
    """

    doubt: Int[Array, ""]
    count: Float[Array, ""]
    errors: Float[Array, "*classes 1+features"]
    effective: Float[Array, "*classes 1+features"]
    covariance: CentredCovariance | None

    @classmethod
    def unmade(cls, doubt: Array, shape: tuple[int, ...], like: Any = None) -> "Jackknife":
        """`like` is a covariance of the shape that a made one would have."""
        blank, count = jnp.full(shape, jnp.nan, float), jnp.full((), jnp.nan, float)
        covariance = jax.tree.map(lambda each: jnp.full_like(each, jnp.nan), like)
        return cls(doubt=doubt, count=count, errors=blank, effective=blank, covariance=covariance)

    def inference(
        self, request: Request, coef: Any, known: Any, limit: str = "while it is sparse"
    ) -> tuple[dict[str, Any], Request]:
        """What `Request.answer` takes of the inference, and the request that describes it.

        Args:
            known: Marks the coefficients that have an estimate, and are of no constant column.
            limit: Why no deletions were made, if none were.
        """
        doubt, count = Doubt(int(self.doubt)), float(self.count)
        if request.objection is not None:
            return {}, request
        if np.isnan(count):
            return {}, request.objecting(
                f"{doubt.words}, and X is too large for a jackknife {limit}"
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
        found = by_student(coef, errors, freedom, request.level, self.covariance, jackknifed=True)
        return found | {"freedom": freedom}, request


def first_doubt(data: Data, *, counts: Any, rejected: Any = False) -> Int[Array, ""]:
    """The `Doubt` of a fit, given whether its weights are `counts`, and its variance `rejected`."""
    if data.groups is not None:
        return jnp.asarray(np.int32(Doubt.GROUPS))
    of_variance = jnp.where(rejected, np.int32(Doubt.DISPERSION), np.int32(Doubt.NONE))
    return jnp.where(counts, of_variance, np.int32(Doubt.WEIGHTS))


def taken_as_independent(request: Request, jackknife: Jackknife | None, method: str) -> Request:
    """With the name of a method that takes the rows as independent, and a note that says so."""
    if jackknife is not None:
        return request.with_errors(method).noting(INDEPENDENT)
    advice = (
        "If it had groups, weights or overdispersion, fit it again for errors that allow for them."
    )
    return request.with_errors(f"{method}, as an earlier jaxlin stored them").noting(
        f"{INDEPENDENT} {advice}"
    )
