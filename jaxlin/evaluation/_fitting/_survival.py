"""Survival curves, from the baseline hazard of a fit or of each fold."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxlin._data.data import Data
from jaxlin._data.matrix import take_rows
from jaxlin._data.record import Record
from jaxlin._data.status import warn_of
from jaxlin._data.survival import read_times
from jaxlin._engine.folds import Folds, partition, without
from jaxlin._engine.forecast import rows_of
from jaxlin._engine.model import Model
from jaxlin._likelihoods.partial import Baseline, RiskSets
from jaxlin._run.blockwise import map_each
from jaxlin._run.memory import check_fits
from jaxlin._run.program import Program
from jaxlin._run.tracing import is_traced, namespace

NOT_CENSORED = "survival needs a model of times and events, such as jl.Cox."


def baseline_of(model: Model, params: Any, data: Data) -> Baseline | None:
    """Of a fit to `data`, if its model is one of hazards."""
    if (ties := model._traits.ties) is None:
        return None
    eta = model._fit_reader(params).means(data)
    return RiskSets.of(data.y, ties).weighted(data.weights).baseline(eta)


@dataclass(frozen=True)
class FoldFits(Record):
    """All that the folds' curves follow from. `params` are stacked by fold."""

    model: Model
    params: Any
    data: Data

    def survival(self, times: Any) -> Float[Array, "rows times"]:
        data, xp = self.data, namespace(self.data)
        times = read_times(times, xp.max(xp.where(data.weights > 0, data.y[:, 0], 0)))
        check_fits(24 * len(data.weights) * len(times), "These curves", "Ask for fewer times.")
        folds, fold_of_row = partition(data := data if is_traced(data) else jax.device_get(data))
        if not is_traced(data, times):
            warn_of(_unfollowed(data, fold_of_row, np.max(times, initial=0)))
        return _of_each_fold(self, RiskSets.of(data.y, str(self.model._traits.ties)), folds, times)


def _unfollowed(data: Data, fold_of_row: np.ndarray, time: float) -> list[str]:
    """A line if a fold holds out events by that time, and trains on no row that lasts so long."""
    times, events = np.where(data.weights[:, None] > 0, data.y, 0).T
    longest = fold_of_row == fold_of_row[times.argmax()]
    last = times[~longest].max()
    if not np.any((events > 0) & (times > last) & (times <= time)):
        return []
    return [
        f"The fold of row {times.argmax()} has no training row beyond time {last:g}, so its "
        f"{longest.sum()} curve(s) are flat from there, though it has later events."
    ]


@Program
def _of_each_fold(fits: FoldFits, sets: RiskSets, folds: Folds, times: Array) -> Array:
    data, n_rows = fits.data, len(fits.data.weights)

    def of_fold(fold: tuple[Int[Array, ""], Any]) -> tuple[Array, Array]:
        number, params = fold
        members, eta = folds.members(number, n_rows), fits.model._fit_reader(params).means(data)
        baseline = sets.weighted(without(data, members).weights).baseline(eta)
        return take_rows(eta, members), baseline.at(times)

    eta, log_hazards = map_each(jax.checkpoint(of_fold), (np.arange(folds.count), fits.params))
    entries = jnp.argsort(folds.rows)
    fold = folds.owners[entries]
    return survival_from(
        eta[fold, entries - folds.starts[fold]][:, None] + rows_of(log_hazards, fold)
    )


def survival_from(log_hazard: Array) -> Array:
    """exp(-H), from the log of the cumulative hazard H."""
    return jnp.exp(-jnp.exp(jnp.minimum(log_hazard, 10)))
