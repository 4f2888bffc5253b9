"""Intervals for the responses of new rows, by jackknife+."""

import math
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from jaxlin._data.data import Data
from jaxlin._data.entry import follows_rows
from jaxlin._data.matrix import take_rows
from jaxlin._data.record import Record, static
from jaxlin._data.status import consequences, converged, describe, explain_flags, warn_of
from jaxlin._data.text import tabulate
from jaxlin._engine.forecast import means_for
from jaxlin._engine.model import Model
from jaxlin._engine.refits import BLOCK_NUMBERS
from jaxlin._run.program import Program, to_device
from jaxlin.evaluation._common._arguments import (
    check_concrete,
    check_folds,
    read_arguments,
    read_level,
)
from jaxlin.evaluation._common._culprits import name_culprits
from jaxlin.evaluation._fitting._fit import Fit
from jaxlin.evaluation._fitting._loo import hold_out_rows
from jaxlin.optim._solver import read_solver

SHOWN = 5
BATCH = 256  # folds that predict at once


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PredictionInterval(Record):
    """What `prediction_interval` found. Each array has an entry for each new row.

    Attributes:
        level: As asked for. The guaranteed coverage is `2 * level - 1`.
        status: All flags of the folds that the limits rest on.
    """

    lower: Any
    upper: Any
    status: Any
    level: float = static()

    def __repr__(self) -> str:
        count, least = len(self.lower), max(2 * self.level - 1, 0)
        limits = {"lower": self.lower[:SHOWN], "upper": self.upper[:SHOWN]}
        return "\n".join(
            [
                f"PredictionInterval for {count} rows, at level {self.level:g} "
                f"(guaranteed {least:g})",
                *tabulate({"row": np.arange(min(count, SHOWN)), **limits}),
                *[f"  ... and {count - SHOWN} more"] * (count > SHOWN),
                f"  status {describe(self.status)}",
            ]
        )


@follows_rows
def prediction_interval(
    model: Model,
    X: Any,
    y: Any,
    *,
    new: Any,
    level: float = 0.9,
    offset: Any = None,
    new_offset: Any = None,
) -> PredictionInterval:
    r"""An interval for the response of each new row, from the folds of `loo`.

    Let $\mu_i$ be the fit without row $i$, and $R_i = |y_i - \mu_i(x_i)|$. The upper limit at $x$
    is the $k$-th smallest of $\mu_i(x) + R_i$, for $k = \lceil \mathrm{level}\,(n + 1) \rceil$, and
    the lower one the $k$-th largest of $\mu_i(x) - R_i$. Both are clipped to the family's range.

    If the old rows and the new one are exchangeable, it covers with probability at least
    `2 * level - 1`, and usually about `level`. That is on average over rows, and not for each.

    Args:
        model: A model of a numeric `y` that predicts, such as a `GLM`.
        new: The new rows, with the columns of `X`.
        offset: That of the rows of `X`.
        new_offset: That of the new rows.

    Examples:
        >>> import jaxlin as jl
        >>> x, y = np.arange(10), np.arange(10) + np.arange(10) % 2
        >>> found = jl.prediction_interval(jl.GLM(), x, y, new=[4.5])
        >>> found.lower.round(1).tolist(), found.upper.round(1).tolist()
        ([4.2], [5.8])

    References:
        Barber, Candès, Ramdas and Tibshirani, Annals of Statistics 49 (2021), 486-507.
    """
    check_concrete("prediction_interval", model, X, y, new, level, offset, new_offset)
    model, table = read_arguments(model, X, y, offset=offset)
    data, traits = table.data, model._traits
    if not traits.has_mean or np.ndim(data.y) != 1:
        raise TypeError(
            "prediction_interval needs a model that predicts one number for each row, such as a "
            "GLM whose family has a mean, or a Model with predict."
        )
    check_folds(table)
    read_level(level)
    if new_offset is not None and offset is None:
        raise ValueError("new_offset is given, but the rows of X have no offset. Pass both.")
    rank = _upper_rank(level, len(data.y))
    try:
        rows = Fit._of(model, table, None, None, None)._read(new, new_offset, "new_offset")
    except (TypeError, ValueError) as error:
        error.add_note("That concerns the rows in `new`.")
        raise

    held = hold_out_rows(model, table, read_solver(), keep_params=True)
    status = np.asarray(held.status)
    lower, upper = np.full((2, len(rows.weights)), [[-np.inf], [np.inf]], data.weights.dtype)
    if rank <= len(data.y):
        # A fold that failed says nothing, and so counts against both limits.
        residuals = np.where(
            converged(status), np.abs(data.y - np.asarray(held.predictions)), np.nan
        )
        lower, upper = _limits(to_device((model, held.params, rows)), residuals, rank)
    low, high = traits.limits
    warn_of(
        explain_flags(status, traits.singular_advice, "folds")
        + name_culprits(model, table, status, by_row=True)
        + consequences(
            status, "Those folds count as missing by any amount, which widens the limits."
        )
    )
    return PredictionInterval(
        lower=np.clip(lower, low, high),
        upper=np.clip(upper, low, high),
        status=np.full(len(lower), np.bitwise_or.reduce(status)),
        level=float(level),
    )


def _upper_rank(level: Any, n_rows: int) -> int:
    """0.07 * 100 is 7.000000000000001, whose ceiling must still be 7."""
    rounding = 4 * float(np.finfo(getattr(level, "dtype", float)).eps)
    return math.ceil(float(level) * (n_rows + 1) * (1 - rounding))


def _limits(
    fits: tuple[Model, Any, Data], residuals: Float[np.ndarray, " folds"], rank: int
) -> tuple[np.ndarray, np.ndarray]:
    """A few new rows at a time, since every fold predicts each of them."""
    count, n_features = fits[2].X.shape
    size = min(count, max(1, BLOCK_NUMBERS // max(len(residuals), n_features)))

    def kth_smallest(values: np.ndarray) -> np.ndarray:
        return np.partition(np.where(np.isnan(values), np.inf, values), rank - 1)[:, rank - 1]

    lower, upper = [], []
    for start in range(0, count, size):
        means = np.asarray(_means_of_all_folds(*fits, start + np.arange(size)))[: count - start]
        lower.append(-kth_smallest(residuals - means))
        upper.append(kth_smallest(means + residuals))
    return np.concatenate(lower), np.concatenate(upper)


@Program
def _means_of_all_folds(
    model: Model, params: Any, new: Data, rows: Int[Any, " some"]
) -> Float[Array, "some folds"]:
    offset = None if new.offset is None else take_rows(new.offset, rows)
    some = Data(X=take_rows(new.X, rows), y=np.zeros(len(rows)), offset=offset)  # y gives a shape
    return jax.lax.map(lambda own: means_for(model, own, some), params, batch_size=BATCH).T
