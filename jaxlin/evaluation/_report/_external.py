"""Validating a fitted model on new rows, which needs no further fit."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
from jaxtyping import Int

from jaxlin._data.data import Data
from jaxlin._data.inputs import Response, Table, check_same_order, read_response, read_weights
from jaxlin._data.labels import encode
from jaxlin._data.narrowing import narrowed_params
from jaxlin._data.numbers import as_vector
from jaxlin._data.spelling import code_finder
from jaxlin._data.status import Status
from jaxlin._engine.model import Model
from jaxlin._likelihoods.partial import Baseline
from jaxlin._run.program import Program
from jaxlin.evaluation._fitting._fit import Fit
from jaxlin.evaluation._report._draws import MOST_PARTS, deal, units_of
from jaxlin.evaluation._report._intervals import Jackknife
from jaxlin.evaluation._report._runs import Runs, values_of

# A part costs no fit here, and more parts make the limits depend less on the key.
MANY_PARTS, MOST_ENTRIES = 200, 2**21
SEEN = (
    "These rows look like those that the fit was trained on, which would flatter it. Pass new "
    "rows, or pass the model to cross-validate it."
)


@dataclass(frozen=True)
class NewRows:
    """A fit, and the rows to validate it on, with `y` in the fit's own codes."""

    fitted: Fit
    table: Table

    @classmethod
    def read(cls, fitted: Fit, X: Any, y: Any, weights: Any, groups: Any, offset: Any) -> "NewRows":
        fitted = fitted if jax.enable_x64.value else narrowed_params(fitted, "The fit")
        fitted._single_params()  # which refuses a stack of fits
        rows, traits = fitted._read(X, offset), fitted.model._traits
        n_rows = rows.X.shape[0]
        check_same_order(X=X, y=y, weights=weights, groups=groups)
        if fitted._labels is None or y is None:
            response = Response.LABELS if fitted._labels else traits.response
            y, _ = read_response(y, n_rows, None, response)
        else:
            y = _codes_of_fit(fitted, as_vector(y, "y", n_rows))
        for support in traits.supports:
            support.check(y)
        codes, names = None, None
        if groups is not None:
            codes, names = encode(
                as_vector(groups, "groups", n_rows, tuples=True), "groups", None, ""
            )
        data = replace(
            rows,
            y=y,
            weights=read_weights(weights, n_rows),
            groups=codes,
            n_classes=None if fitted._labels is None else len(fitted._labels.values),
            n_groups=None if names is None else len(names.values),
        )
        return cls(fitted, Table(data, fitted._labels, fitted.columns, fitted._kinds, names))

    def draw_parts(self, rng: np.random.Generator) -> Int[np.ndarray, " rows"]:
        """Each row's part. A group lies within one."""
        kept = self.table.kept
        remedy = "Pass more rows." if self.table.groups is None else "Validate each by itself."
        units = units_of(self.table.data, remedy)
        most = np.clip(MOST_ENTRIES // len(units), MOST_PARTS, MANY_PARTS)
        parts = np.zeros(len(kept), int)
        parts[kept] = deal(rng, units.max() + 1, most)[units]
        return parts

    def runs(
        self, metrics: tuple[str, ...], parts: Int[np.ndarray, " rows"], level: float, horizon: Any
    ) -> Runs:
        fitted, data = self.fitted, self.table.data
        predictions = _predictions(fitted.model, fitted.params, data)
        status = int(fitted.status)
        if fitted._baseline is not None and horizon is not None:
            log_hazard = np.add(predictions.mean, _at(fitted._baseline, horizon[None]))
            predictions = replace(predictions, log_hazard=log_hazard)
        if status & Status.MISSING_CLASS and fitted.model._traits.is_classifier:
            _refuse_unfitted(self.table, np.isneginf(predictions).all(axis=0))
            status &= ~int(Status.MISSING_CLASS)
        found = values_of(
            metrics, fitted.model._traits.prediction, predictions, np.zeros(len(parts)), data.y
        )
        weights = data.weights * (np.arange(-1, parts.max() + 1)[:, None] != parts)
        values = {
            name: np.broadcast_to(np.asarray(each, float), weights.shape)
            for name, each in found.items()
        }
        # A closed form marks with NaN a row that its parameters do not determine.
        if not status and any(np.isnan(each[0, weights[0] > 0]).any() for each in values.values()):
            status = int(Status.SINGULAR)
        return Runs(
            y=data.y,
            weights=weights.astype(float),
            values=values,
            status=np.full(len(weights), status, np.int32),
            jackknife=Jackknife((len(weights) - 1,), level),
            doubts=(SEEN,) * bool(fitted._extent and fitted._extent.is_of(data)),
            is_external=True,
        )


def _codes_of_fit(fitted: Fit, y: np.ndarray) -> Int[np.ndarray, " rows"]:
    assert fitted._labels is not None
    codes, labels = encode(y, "y", None, "")
    places = list(map(code_finder(fitted._labels.values), labels.values))
    if None in places:
        code = places.index(None)
        raise ValueError(
            f"y holds {labels.values[code]!r} at row {np.argmax(codes == code)}, a class that the "
            f"fit never saw. Its classes are {list(fitted._labels.values)}. Code y as it was coded "
            "for the fit, or drop those rows."
        )
    return np.array(places, np.int32)[codes]


def _refuse_unfitted(table: Table, unfitted: np.ndarray) -> None:
    """Refuse rows of a class that the fit knows by name, but had no training rows of."""
    assert table.labels is not None
    if (rows := np.flatnonzero(unfitted[table.data.y] & table.kept)).size:
        raise ValueError(
            f"y holds {table.labels.values[table.data.y[rows[0]]]!r} at row {rows[0]}, a class "
            "that the fit never saw in a row of positive weight. Drop those rows."
        )


@Program
def _at(baseline: Baseline, times: Any) -> Any:
    return baseline.at(times)


@Program
def _predictions(model: Model, params: Any, rows: Data) -> Any:
    return model._row_values(params, rows)
