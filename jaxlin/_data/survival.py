"""Reading a censored `y`: each row's time, and whether it ended in an event."""

from datetime import timedelta
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxlin._data.numbers import (
    FROM_DURATIONS,
    as_array,
    as_floats,
    as_narwhals,
    as_vector,
    read_numbers,
)
from jaxlin._run.tracing import is_traced, namespace, surely

TIED = 1e-9  # of a time. Equal durations that were found by subtraction differ by less
# A time that is asked for meets those within this share of it, since either may have been float32.
MEETS = 2.0**-22
FORM = (
    "y needs two columns, the time and then the event, as in frame[['time', 'event']] or "
    "np.column_stack([time, event])"
)


def read_censored(y: Any, n_rows: int | None) -> Float[Array, "rows 2"]:
    """The times, and then 1 for an event and 0 for a censored row."""
    times, events = (
        _read_column(as_vector(column, "y", n_rows), name)
        for name, column in zip(("time", "event"), _two_columns(y), strict=True)
    )
    if not is_traced(times, events):
        _check_events(times, events)
        if (times < 0).any():
            row = np.argmax(times < 0)
            raise ValueError(
                f"y's time is negative at row {row}: {times[row]:g}. It is the length of that "
                "row's follow-up, so correct it or drop the row."
            )
    return namespace(times, events).stack([_with_ties_merged(times), events], axis=1)


def is_censored(y: Any) -> bool:
    """Whether `y` has the form of times and events, and not that of one value for each row."""
    return bool(getattr(getattr(y, "dtype", None), "names", None)) or np.shape(y)[1:] == (2,)


def refuse_censored(y: Any) -> None:
    """For a model of one value for each row."""
    if hasattr(y, "shape") and is_censored(y):
        form = f"shape {y.shape}" if len(y.shape) > 1 else "several fields"
        raise ValueError(
            f"y must hold one value per row, but has {form}. For times and events, use jl.Cox."
        )


def holds_censored(y: Float[Array, "rows 2"]) -> Bool[Array, ""]:
    """What `read_censored` would say of a traced `y`."""
    return ((y[:, 0] >= 0) & ((y[:, 1] == 0) | (y[:, 1] == 1))).all()


def check_any_event(y: Any, weights: Any) -> None:
    if surely(lambda y, weights: not np.any(np.asarray(y)[:, 1] * np.asarray(weights)), y, weights):
        raise ValueError(
            "y has no event among the rows of positive weight: its second column is 0 in all of "
            "them. That column must be 1 or True for an event, and 0 for a censored row."
        )


def read_times(
    times: Any, follow_up: Any, name: str = "times", whose: str = "in y"
) -> Float[Array, " times"]:
    """Those at which survival is asked for. The rows say nothing beyond their `follow_up`."""
    values = read_numbers(times, name)
    if values.ndim > 1:
        raise ValueError(f"{name} must be a number or a flat list, but has shape {values.shape}.")
    values = values.reshape(-1)
    if surely(lambda values: values < 0, values):
        raise ValueError(f"{name} holds {values.min():g}. A time must be 0 or more.")
    if surely(lambda values, last: values > np.asarray(last) * (1 + MEETS), values, follow_up):
        raise ValueError(
            f"{name} holds {values.max():g}, beyond the longest follow-up {whose}, which "
            f"is {float(follow_up):g}. Use an earlier time, in the units of y."
        )
    return values * (1 + MEETS)


def at_horizon(y: np.ndarray, horizon: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Marks the cases and the controls; and the time up to which each had to be followed."""
    cases, least = (y[:, 1] > 0) & (y[:, 0] <= horizon), horizon * (1 - 2 * MEETS)
    return cases, ~cases & (y[:, 0] >= least), np.where(cases, y[:, 0], least)


def _two_columns(y: Any) -> tuple[Any, Any]:
    if names := getattr(getattr(y, "dtype", None), "names", None):  # as scikit-survival has it
        if len(names) != 2:
            raise ValueError(f"{FORM}, but it has the fields {list(names)}.")
        first, second = (y[name] for name in names)
        return (second, first) if first.dtype == bool else (first, second)
    frame = as_narwhals(y)
    table: Any = frame if isinstance(frame, nw.DataFrame) else as_array(y, "y")
    if table.shape[1:] != (2,):
        raise ValueError(f"{FORM}, but it has shape {table.shape}.")
    if isinstance(table, nw.DataFrame):
        return tuple(column.to_native() for column in table.iter_columns())
    return table[:, 0], table[:, 1]


def _read_column(values: Any, name: str) -> Any:
    try:
        return as_floats(values, f"y's {name}")
    except TypeError as error:
        if name == "event":
            raise TypeError(f"{error} Mark the events, as in status == 'dead'.") from None
        if values.dtype.kind == "m" or any(isinstance(each, timedelta) for each in values):
            raise TypeError(f"{error} {FROM_DURATIONS}") from None
        raise


def _check_events(times: np.ndarray, events: np.ndarray) -> None:
    if (is_code := np.isin(events, (0, 1))).all():
        return
    row = np.argmin(is_code)
    fault = f"y's event is {events[row]:g} at row {row}, and must be 0 or 1."
    if np.isin(events, (1, 2)).all():
        remedy = "It is coded 1 and 2. If 2 is the event, as in R's Surv, pass event == 2."
    elif np.isin(times, (0, 1, 2)).all() and not np.isin(events, (0, 1, 2)).all():
        remedy = "The columns seem to be swapped: the time comes first, and then the event."
    else:
        remedy = "Mark the one kind of event, as in status == 2. Any other then censors its row."
    raise ValueError(f"{fault} {remedy}")


def _with_ties_merged(times: Any) -> Any:
    """Times that differ only by rounding all become the least of them."""
    xp = namespace(times)
    order = xp.argsort(times)
    ordered = times[order]
    apart = xp.append(True, xp.diff(ordered) > TIED * ordered[1:])
    least = ordered[xp.maximum.accumulate(xp.where(apart, xp.arange(len(times)), 0))]
    return xp.where(xp.isnan(times), times, least[xp.argsort(order)])
