"""Checking what is to be drawn."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import scipy.sparse
from jaxtyping import Bool, Float, Int

import jaxlin as jl
from jaxlin.plot._style import METRICS


def expect(value: Any, kind: type, source: str) -> None:
    if not isinstance(value, kind):
        raise TypeError(f"This plot draws the result of {source}, not a {type(value).__name__}.")


def columns_of(X: Any, names: tuple[Any, ...] | None) -> list[np.ndarray]:
    """Floats with NaN for gaps, or else objects with `None`. They are in the order of `names`."""
    if isinstance(frame := nw.from_native(X, pass_through=True), nw.DataFrame):
        if lacking := [name for name in names or () if name not in frame.columns]:
            raise ValueError(f"X does not have the columns of the fit: it lacks {lacking[:5]}.")
        frame = frame[:, [frame.columns.index(name) for name in names or frame.columns]]
        table: Any = np.array(frame.rows(), object)
        gaps = np.column_stack([column.is_null().to_numpy() for column in frame.iter_columns()])
        numeric = [dtype.is_numeric() for dtype in frame.schema.dtypes()]
    else:
        X = X.toarray() if scipy.sparse.issparse(X) else X
        table = np.asarray(np.ma.array(X, object).filled(np.nan)).reshape(len(X), -1)
        gaps = table != table
        numeric = [not any(isinstance(each, str | bool) for each in column) for column in table.T]
    table[gaps] = None
    return [c.astype(float) if number else c for c, number in zip(table.T, numeric, strict=True)]


def class_codes(y: Any, classes: np.ndarray | None, n_rows: int) -> Int[np.ndarray, " rows"]:
    """Each label's place among `classes`."""
    if classes is None:
        raise TypeError("This plot is for a classifier, and the model has no classes.")
    labels = np.ma.asarray(y)  # a masked label becomes None, which is no class
    if labels.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(f"y has shape {labels.shape}, but there are {n_rows} rows.")
    places = {label: place for place, label in enumerate(classes.tolist())}
    given = labels.ravel().tolist()
    # jl.loo has merged the spellings that differ only by blanks.
    kept = {label.strip(): label for label in places if isinstance(label, str)}
    others = {label for label in given if isinstance(label, str) and label not in places}
    places |= {each: places[kept[each.strip()]] for each in others if each.strip() in kept}
    if unknown := [label for label in given if label not in places]:
        raise ValueError(
            f"y holds {unknown[0]!r}, which is none of the classes {classes.tolist()}."
        )
    return np.array([places[label] for label in given])


def held_out_codes(held_out: jl.HeldOut, y: Any) -> Int[np.ndarray, " rows"]:
    """The class codes of `y`, which must be the labels that `jl.loo` was given."""
    log_proba = np.asarray(held_out.log_proba)
    codes = class_codes(y, held_out.classes, len(log_proba))
    if not np.array_equal(log_proba[np.arange(len(codes)), codes], held_out.log_score, True):
        raise ValueError("y is not what jl.loo was given. Pass the same labels, in the same order.")
    return codes


def read_weights(weights: Any, n_rows: int) -> Float[np.ndarray, " rows"]:
    weights = np.ones(n_rows) if weights is None else np.asarray(weights, float).ravel()
    if weights.shape != (n_rows,) or not np.all(np.isfinite(weights) & (weights >= 0)):
        raise ValueError(f"weights must be {n_rows} numbers, 0 or more.")
    return weights


def rows_to_draw(
    held_out: jl.HeldOut, weights: np.ndarray
) -> tuple[Bool[np.ndarray, " rows"], str | None]:
    """Those of positive weight whose fit converged, and a legend's title that counts the failed."""
    failed = (np.asarray(held_out.status) & ~int(jl.Status.MISSING_CLASS) != 0) & (weights > 0)
    if not (kept := (weights > 0) & ~failed).any():
        raise ValueError("Every row's fit failed, so there is nothing to draw. See `status`.")
    return kept, f"{failed.sum()} failed rows left out" if failed.any() else None


def gives_metric(losses: np.ndarray, weights: np.ndarray, metric: Any) -> bool:
    """Whether the losses' weighted mean is a result's metric, as it is for that result's own input.

    A metric that a failed fit has made NaN or infinite shows nothing, and passes.
    """
    metric, used = np.asarray(metric), weights > 0
    mean, precision = np.average(losses[used], weights=weights[used]), np.finfo(metric.dtype).eps
    close = np.isclose(mean, metric, rtol=precision**0.5, atol=0)
    return bool(close or not np.isfinite(metric))


def metric_of(result: Any, metric: str) -> np.ndarray:
    if metric not in METRICS:
        raise ValueError(f"metric must be one of {tuple(METRICS)}, not {metric!r}.")
    return np.asarray(getattr(result, metric), float)


def check_same_index(X: Any, name: str, other: Any) -> None:
    """Rows are matched by position, so refuse pandas indexes that would match them otherwise."""
    if all(hasattr(each, "iloc") for each in (X, other)):
        ours, theirs = list(X.index), list(other.index)
        if ours != theirs and not set(ours).isdisjoint(theirs):
            raise ValueError(f"{name} and X have different indexes. Pass {name}.loc[X.index].")


def equal_bins(values: np.ndarray, weights: np.ndarray, bins: int) -> Int[np.ndarray, " rows"]:
    """Each row's bin, from the lowest values up. Their weights are alike, and equals share one."""
    levels = np.unique(values.round(6), return_inverse=True)[1]
    totals = np.bincount(levels, weights)
    middles = (np.cumsum(totals) - totals / 2) / totals.sum()
    return np.unique(np.floor(bins * middles), return_inverse=True)[1][levels]
