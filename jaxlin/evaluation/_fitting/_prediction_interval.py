"""Intervals for the responses of new rows, by jackknife+."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from jaxlin._data.data import Data
from jaxlin._data.entry import follows_rows
from jaxlin._data.extent import extent_of
from jaxlin._data.matrix import dense, take_rows
from jaxlin._data.record import Record, added, static
from jaxlin._data.status import consequences, converged, describe, explain_flags, warn_of
from jaxlin._data.text import tabulate, with_notes
from jaxlin._engine.forecast import means_for, rows_of
from jaxlin._engine.model import Model
from jaxlin._engine.refits import BLOCK_NUMBERS
from jaxlin._run.program import Program, to_device
from jaxlin._run.tracing import on_host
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
INDEPENDENT = "Rows are taken as independent. If several are of one patient or site, pass groups."
NEW_GROUP = "Each interval is for a row of a new group."
WIDENED = (
    "The intervals of large means are widened, since those rows vary more than the family says."
)
CLEAR = 2.33  # standard errors, which a trend that is not there exceeds in 1% of data sets
LEAST_IN_A_THIRD = 10  # rows, for a trend


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PredictionInterval(Record):
    """What `prediction_interval` found. Each array has an entry for each new row.

    Attributes:
        level: As asked for.
        status: All flags of the folds that the limits rest on.
    """

    lower: Any
    upper: Any
    status: Any
    level: float = static()
    _notes: tuple[str, ...] = added((), since=3, static=True)

    def __repr__(self) -> str:
        count, limits = len(self.lower), {"lower": self.lower[:SHOWN], "upper": self.upper[:SHOWN]}
        lines = [
            f"PredictionInterval for {count} rows, at level {self.level:g}",
            *tabulate({"row": np.arange(min(count, SHOWN)), **limits}),
            *[f"  ... and {count - SHOWN} more"] * (count > SHOWN),
            f"  status {describe(self.status)}",
        ]
        return with_notes(lines, list(self._notes))


@follows_rows
def prediction_interval(
    model: Model,
    X: Any,
    y: Any,
    *,
    new: Any,
    level: float = 0.9,
    groups: Any = None,
    offset: Any = None,
    new_offset: Any = None,
) -> PredictionInterval:
    r"""An interval for the response of each new row, from the folds of `loo`.

    Let the fit without row $i$ have the mean $\mu_i$ and the standard deviation $\sigma_i$, which
    is the root of `Family.variance`, or 1 if there is none. The row's residual is
    $R_i = |y_i - \mu_i(x_i)| / \sigma_i(x_i)$. The upper limit at $x$ is the $k$-th smallest of
    $\mu_i(x) + R_i\, \sigma_i(x)$, for $k = \lceil \mathrm{level}\,(n + 1) \rceil$, and the lower
    one the $k$-th largest of $\mu_i(x) - R_i\, \sigma_i(x)$. Both are clipped to the family's
    range. If the residuals clearly grow with the mean, the limits of large means are widened.

    If the old rows and the new one are exchangeable, it covers with probability at least
    `2 * level - 1`, and usually about `level`. That is on average over rows, and not for each.

    Args:
        model: A model of a numeric `y` that predicts, such as a `GLM`.
        new: The new rows, with the columns of `X`.
        groups: Names of the rows' groups, such as patients. The interval is then for a row of a new
            group. Each of the G groups is held out whole, and has the weight 1 / (G + 1).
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
    check_concrete("prediction_interval", model, X, y, new, level, groups, offset, new_offset)
    model, table = read_arguments(model, X, y, groups=groups, offset=offset)
    data, traits = table.data, model._traits
    if traits.ties is not None:
        raise TypeError(
            "prediction_interval needs each row's residual, and a censored row has none. For the "
            "distribution of a new row's time, use the fit's survival."
        )
    if not traits.has_mean or np.ndim(data.y) != 1:
        raise TypeError(
            "prediction_interval needs a model that predicts one number for each row, such as a "
            "GLM whose family has a mean, or a Model with predict."
        )
    check_folds(table)
    read_level(level)
    if new_offset is not None and offset is None:
        raise ValueError("new_offset is given, but the rows of X have no offset. Pass both.")
    try:
        unfitted = Fit._of(model, table, extent=extent_of(data))
        rows = unfitted._read(new, new_offset, "new_offset")
    except (TypeError, ValueError) as error:
        error.add_note("That concerns the rows in `new`.")
        raise

    held = hold_out_rows(model, table, read_solver(), keep_params=True)
    status, means = np.asarray(held.status), np.asarray(held.predictions)
    spreads = np.asarray(_own_spreads(model, held.params, data))
    if (invalid := converged(status) & ~(spreads >= 0)).any():
        raise ValueError(f"The family's variance is negative or NaN at row {np.argmax(invalid)}.")
    with np.errstate(all="ignore"):
        # A fold that failed says nothing, and so counts against both limits.
        residuals = np.where(converged(status), np.abs(data.y - means) / spreads, np.nan)
    folds = np.arange(len(means)) if data.groups is None else data.groups
    ranking, units = _Ranking.of(folds, level), "rows" if data.groups is None else "groups"
    if ranking.share > 1:
        lower, upper = np.full((2, len(rows.weights)), [[-np.inf], [np.inf]], data.weights.dtype)
        notes = [f"There are too few {units} for limits at this level."]
    else:
        params = rows_of(on_host(held.params), ranking.first_rows)
        trend = _Trend.if_clear(means, residuals)
        lower, upper = _limits(to_device((model, params, rows)), residuals, ranking, trend)
        notes = [INDEPENDENT if data.groups is None else NEW_GROUP, *[WIDENED] * bool(trend)]
    low, high = traits.limits
    warn_of(
        explain_flags(status, traits.advice, "folds")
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
        _notes=tuple(notes),
    )


@dataclass(frozen=True)
class _Ranking:
    """The quantile that gives a limit. Each of G folds weighs 1 / (G + 1), and so does infinity.

    Attributes:
        folds: Each row's, numbered from 0 without gaps.
        weights: Each row's part of its fold's weight, or `None` if the folds are of one size.
        share: The level, as a share of the folds' weight. Above 1, the limit is infinite.
    """

    folds: Int[np.ndarray, " rows"]
    first_rows: Int[np.ndarray, " folds"]
    weights: Float[np.ndarray, " rows"] | None
    share: float

    @classmethod
    def of(cls, codes: Int[np.ndarray, " rows"], level: Any) -> "_Ranking":
        _, first_rows, folds, sizes = np.unique(codes, True, True, True)
        # 0.07 * 100 is 7.000000000000001, whose ceiling must still be 7. Sums of weights round too.
        rounding = max(4 * float(np.finfo(getattr(level, "dtype", float)).eps), 1e-10)
        share = float(level) * (1 + 1 / len(sizes)) * (1 - rounding)
        return cls(folds, first_rows, 1 / sizes[folds] if np.ptp(sizes) else None, share)

    def quantile(self, values: Float[np.ndarray, "*new rows"]) -> Float[np.ndarray, "*new"]:
        """Along the last axis, where NaN counts as infinite."""
        values = np.where(np.isnan(values), np.inf, values)
        return np.quantile(values, self.share, -1, method="inverted_cdf", weights=self.weights)


@dataclass(frozen=True)
class _Trend:
    """Scaled residuals that grow as exp(slope·r), where r from 0 to 1 is the rank of the mean."""

    held_out: Float[np.ndarray, " rows"]
    ranked: Float[np.ndarray, " sound"]
    slope: float

    @classmethod
    def if_clear(cls, means: np.ndarray, residuals: np.ndarray) -> "_Trend | None":
        """From the mean squares in the lowest and the highest third, whose ranks differ by 2/3."""
        sound = np.flatnonzero(np.isfinite(residuals))
        order, size = sound[np.argsort(means[sound], kind="stable")], len(sound) // 3
        if size < LEAST_IN_A_THIRD:
            return None
        with np.errstate(all="ignore"):  # residuals of 0 give NaN, and so no trend
            squares = (residuals[[order[:size], order[-size:]]] / residuals[sound].max()) ** 2
            low, high = squares.mean(axis=1)
            error = np.sqrt((squares[0].var() / low**2 + squares[1].var() / high**2) / size)
            growth = np.log(high / low)
        return cls(means, means[order], 0.75 * growth) if growth > CLEAR * error else None

    def factors(self, means: Float[np.ndarray, "new rows"]) -> Float[np.ndarray, "new rows"]:
        """What takes each row's residual from its own mean to that of a new row."""
        new, own = (np.searchsorted(self.ranked, each) for each in (means, self.held_out))
        return np.exp(self.slope * (new - own) / len(self.ranked))


def _limits(
    fits: tuple[Model, Any, Data],
    residuals: Float[np.ndarray, " rows"],
    ranking: _Ranking,
    trend: _Trend | None,
) -> tuple[np.ndarray, np.ndarray]:
    """A few new rows at a time, since every fold predicts each of them."""
    count, n_features = fits[2].X.shape
    size = min(count, max(1, BLOCK_NUMBERS // max(len(residuals), n_features)))
    lower, upper = [], []
    for start in range(0, count, size):
        found = _predict_by_all_folds(*fits, start + np.arange(size))
        means, spreads = (np.asarray(each)[: count - start, ranking.folds] for each in found)
        with np.errstate(invalid="ignore", over="ignore"):
            margins = [residuals * spreads]
            if trend is not None:  # it only widens, so the guarantee stands
                margins.append(margins[0] * trend.factors(means).astype(means.dtype))
            lower.append(-np.max([ranking.quantile(each - means) for each in margins], axis=0))
            upper.append(np.max([ranking.quantile(means + each) for each in margins], axis=0))
    return np.concatenate(lower), np.concatenate(upper)


@Program
def _own_spreads(model: Model, params: Any, data: Data) -> Float[Array, " rows"]:
    """Each row's, by the fit without it. A dense `X` is no larger than all those fits."""

    def spread(row: tuple[Any, Array, Any]) -> Array:
        own, x, offset = row
        one = Data(X=x[None], offset=None if offset is None else offset[None])
        return model._fit_reader(own).spreads(one)[0]

    return jax.lax.map(spread, (params, dense(data.X), data.offset), batch_size=BATCH)


@Program
def _predict_by_all_folds(
    model: Model, params: Any, new: Data, rows: Int[Any, " some"]
) -> tuple[Float[Array, "some folds"], Float[Array, "some folds"]]:
    """The means and the standard deviations."""
    offset = None if new.offset is None else take_rows(new.offset, rows)
    some = Data(X=take_rows(new.X, rows), y=np.zeros(len(rows)), offset=offset)  # y gives a shape

    def predict(own: Any) -> tuple[Array, Array]:
        return means_for(model, own, some), model._fit_reader(own).spreads(some)

    means, spreads = jax.lax.map(predict, params, batch_size=BATCH)
    return means.T, spreads.T
