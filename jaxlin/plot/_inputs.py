"""Checking what is to be drawn."""

from typing import Any

import numpy as np
from jaxtyping import Int

from jaxlin.plot._style import METRICS


def expect(value: Any, kind: type, source: str) -> None:
    if not isinstance(value, kind):
        raise TypeError(f"This plot draws the result of {source}, not a {type(value).__name__}.")


def class_codes(y: Any, classes: np.ndarray | None, n_rows: int) -> Int[np.ndarray, " rows"]:
    """Each label's place among `classes`."""
    if classes is None:
        raise TypeError("This plot is for a classifier, and the model has no classes.")
    labels = np.ma.asarray(y)  # a masked label becomes None, which is no class
    if labels.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(f"y has shape {labels.shape}, but there are {n_rows} rows.")
    places = {label: place for place, label in enumerate(classes.tolist())}
    given = labels.ravel().tolist()
    if unknown := [label for label in given if label not in places]:
        raise ValueError(f"y holds {unknown[0]!r}, which is none of the classes {list(places)}.")
    return np.array([places[label] for label in given])


def metric_of(result: Any, metric: str) -> np.ndarray:
    if metric not in METRICS:
        raise ValueError(f"metric must be one of {tuple(METRICS)}, not {metric!r}.")
    return np.asarray(getattr(result, metric), float)
