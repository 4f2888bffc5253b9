"""From whatever holds numbers to arrays of finite floats."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import narwhals.stable.v2 as nw
import numpy as np

from jaxlin._data.precision import float_dtype
from jaxlin._data.status import PrecisionWarning, warn
from jaxlin._run.tracing import is_traced

BEYOND_NUMPY = nw.Int128, nw.UInt128
# NumPy's versions of these have a `__float__` too.
NO_NUMBERS = str, bytes, complex, np.complexfloating, np.datetime64, np.timedelta64
FROM_DURATIONS = "For a number of days, take column / datetime.timedelta(days=1)."
FROM_DATES = "For a number of days, take (column - column.min()) / datetime.timedelta(days=1)."


def as_array(values: Any, name: str) -> Any:
    """A NumPy array, or a JAX array if `values` is traced. Masked cells become NaN."""
    if isinstance(values, jax.core.Tracer):
        return values
    if isinstance(values, list | tuple) and any(map(np.ma.is_masked, values)):
        values = np.ma.stack(values)  # `np.asarray` would drop the rows' masks
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        return np.ma.filled(values.astype(object), np.nan)
    try:
        array = np.asarray(values)
    except jax.errors.TracerArrayConversionError:
        return jnp.asarray(values)
    except ValueError as error:
        raise ValueError(f"{name} has rows of different lengths.") from error
    if array.ndim == 0 and array.dtype == object and values is not None:
        remedy = (
            "Call collect() on it." if hasattr(values, "collect") else "Pass an array or a frame."
        )
        raise TypeError(f"{name} is a {type(values).__name__}. {remedy}")
    return array


def unlisted(value: Any, name: str) -> Any:
    """A list, a series, a frame or a masked array as an array. Any other value stays as it is."""
    listed = isinstance(value, list | tuple | np.ma.MaskedArray) or hasattr(value, "to_numpy")
    return as_array(value, name) if listed else value


def as_objects(values: Sequence[Any]) -> np.ndarray:
    """A flat array of these very objects, whatever they hold."""
    return np.fromiter(values, object, len(values))


def as_narwhals(values: Any) -> Any:
    """A frame or a series of any library in one form, and anything else as it is."""
    if isinstance(values, np.ndarray | jax.Array):
        return values  # narwhals takes longer to say so than a small fit takes
    return nw.from_native(values, eager_only=True, allow_series=True, pass_through=True)


def as_vector(values: Any, name: str, n_rows: int | None, *, tuples: bool = False) -> Any:
    """One value for each row, from a flat sequence or a single column.

    With `tuples`, a tuple is one value, as in the name of a group.
    """
    if isinstance(values, str):
        raise TypeError(f"{name} is {values!r}. Pass the column itself, as in frame[{values!r}].")
    series = as_narwhals(values)
    if isinstance(series, nw.DataFrame) and series.shape[1] == 1:
        series = series[:, 0]
    if isinstance(series, nw.Series):
        # As Python objects, nullable and categorical columns keep their values' own type.
        plain = (
            series.dtype.is_numeric()
            and series.dtype not in BEYOND_NUMPY
            and not series.null_count()
        )
        values = series.to_numpy() if plain else series.to_list()
    listed = isinstance(values, list | tuple) and not is_traced(values[:1])
    if listed and tuples and any(isinstance(value, tuple) for value in values):
        values, listed = as_objects(values), False
    vector = as_array(values, name)
    if vector.dtype.kind == "T" or (vector.dtype.kind in "US" and vector is not values):
        vector = np.asarray(values, dtype=object)  # NumPy would spell a NaN among text as "nan"
    elif listed and not is_traced(vector) and has_rounded_integers(vector):
        vector = np.asarray(values, dtype=object)
    if vector.ndim == 2 and vector.shape[1] == 1:
        vector = vector[:, 0]
    if vector.ndim != 1:
        raise ValueError(f"{name} must hold one value per row, but has shape {vector.shape}.")
    if n_rows is not None and len(vector) != n_rows:
        raise ValueError(f"{name} has {len(vector)} rows, but X has {n_rows}. They must be equal.")
    return vector


def has_rounded_integers(array: np.ndarray) -> bool:
    """Whether it may have: NumPy makes floats of a list with both 1 and 2**63."""
    return array.dtype.kind == "f" and bool(np.any(np.isfinite(array) & (np.abs(array) >= 2.0**53)))


def as_floats(
    values: Any, name: str, place: Callable[..., str] = "row {}".format, *, missing: bool = False
) -> Any:
    """An array in the working precision. If it is concrete, refuse anything but finite numbers.

    With `missing`, a missing value is let through, as NaN.
    """
    if values.dtype.kind in "cmMSTU":
        raise TypeError(f"{name} holds {values.dtype} values, not real numbers. Convert them.")
    if is_traced(values):
        return values.astype(float_dtype())
    if values.dtype == object:
        values = values.copy()
        for index, value in np.ndenumerate(values):
            if is_missing(value):
                if not missing:
                    raise _not_finite(name, "a missing value", place(*index))
                values[index] = np.nan
            elif not is_number(value):
                shown = f"a {type(value).__name__}" if is_container(value) else repr(value)
                raise TypeError(f"{name} holds {shown} at {place(*index)}. It must be a number.")
    with np.errstate(over="ignore"):
        floats = np.asarray(values, dtype=float_dtype(), order="C")
    if (bad := np.isinf(floats) if missing else ~np.isfinite(floats)).any():
        index = tuple(np.argwhere(bad)[0].tolist())
        value = float(values[index])
        fault = f"{value:g}, too large for {floats.dtype}," if np.isfinite(value) else "infinity"
        raise _not_finite(name, "NaN" if np.isnan(value) else fault, place(*index))
    return floats


def read_numbers(values: Any, name: str) -> Any:
    """`as_floats` of a scalar or an array of any shape."""

    def place(*index: int) -> str:
        return f"place {list(index)}" if index else "its only place"

    return as_floats(as_array(values, name), name, place)


def is_missing(value: Any) -> bool:
    """Whether `value` is None, NaN, NaT or pandas' NA, whose comparisons give NA again."""
    if value is None or is_container(value):
        return value is None
    same = value == value
    return not (isinstance(same, bool | np.bool_ | jax.Array) and same)


def is_container(value: Any) -> bool:
    """Whether one cell holds a list, an array or the like."""
    if isinstance(value, (float, int, str, bytes)):
        return False
    return isinstance(value, Collection) and getattr(value, "ndim", 1) > 0


def is_number(value: Any) -> bool:
    return hasattr(value, "__float__") and not (
        isinstance(value, NO_NUMBERS) or is_container(value)
    )


def warn_of_narrowing(*arrays: Any) -> None:
    if float_dtype() == np.float64 or is_traced(arrays):
        return
    for values in arrays:
        if _is_narrowed(values):
            warn(
                f"X is {values.dtype}, and JAX will narrow it to float32. For full precision call "
                'jax.config.update("jax_enable_x64", True) first; or pass float32.',
                PrecisionWarning,
            )
            return


def _is_narrowed(values: np.ndarray) -> bool:
    if values.dtype == object:
        numbers = np.array([value for value in values.flat if not is_missing(value)], float)
        return bool(np.any(numbers.astype(np.float32) != numbers))
    whole = values.dtype.kind in "iu" and values.size > 0
    return values.dtype == np.float64 or (whole and np.abs(values).max() > 2**24)


def _not_finite(name: str, fault: str, place: str) -> ValueError:
    gap = name == "X" and fault in ("NaN", "a missing value")
    filling = " jl.Encoded(model, impute=True) fills missing values in." * gap
    return ValueError(
        f"{name} holds {fault} at {place}. Replace the value or drop the row.{filling}"
    )
