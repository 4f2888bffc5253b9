"""From whatever holds numbers to arrays of finite floats."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import narwhals.stable.v2 as nw
import numpy as np

from jaxlin._data.narrowing import check_spread, warn_of_narrowing
from jaxlin._data.precision import float_dtype
from jaxlin._data.typed_numbers import first_non_number
from jaxlin._run.tracing import in_transform, is_traced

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
    values: Any,
    name: str,
    place: Callable[..., str] = "row {}".format,
    *,
    missing: bool = False,
    subject: Callable[[int], str] | None = None,
) -> Any:
    """An array in the working precision. If it is concrete, refuse anything but finite numbers.

    Args:
        place: Puts a cell's index into words.
        missing: Whether a missing value is let through, as NaN.
        subject: Names the column at a position, for training rows, whose spread must be kept.
    """
    if values.dtype.kind in "TU":
        values = values.astype(object)
    if values.dtype.kind in "cmMS":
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
                raise _no_number(name, values, index, place)
    with np.errstate(over="ignore"):
        # A transformed call cannot wait until JAX has read the user's array, so it takes a copy.
        floats = np.array(values, float_dtype(), copy=in_transform() or None, order="C")
    if (bad := np.isinf(floats) if missing else ~np.isfinite(floats)).any():
        index = tuple(np.argwhere(bad)[0].tolist())
        value = float(values[index])
        fault = f"{value:g}, too large for {floats.dtype}," if np.isfinite(value) else "infinity"
        raise _not_finite(name, "NaN" if np.isnan(value) else fault, place(*index))
    if floats.dtype == np.float32 != values.dtype:
        exact = np.asarray(values, np.float64)
        if not np.array_equal(floats, exact, equal_nan=True):
            if subject is not None:
                check_spread(exact, floats, subject)
            warn_of_narrowing(name, values.dtype)
    return floats


def read_numbers(values: Any, name: str) -> Any:
    """`as_floats` of a scalar or an array of any shape."""

    def place(*index: int) -> str:
        return f"place {list(index)}" if index else "its only place"

    return as_floats(as_array(values, name), name, place)


def read_setting(values: Any, name: str) -> Any:
    """`read_numbers` for a constructor, which cannot know the precision of the calls to come."""
    if in_transform() or isinstance(values, jax.Array):
        return read_numbers(values, name)
    with jax.enable_x64(True):
        return read_numbers(values, name)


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


def _no_number(
    name: str, values: np.ndarray, index: tuple[int, ...], place: Callable[..., str]
) -> TypeError:
    """One slip turns a whole column of a file into text. The slip is named, and not row 0."""
    if isinstance(values[index], str) and (slip := first_non_number(values.flat)) is not None:
        index = next(at for at, value in np.ndenumerate(values) if value is slip)
    elif isinstance(values[index], str):
        return TypeError(
            f"{name} holds numbers as text, such as {values[index]!r} at {place(*index)}. Convert "
            "them to numbers."
        )
    shown = (
        f"a {type(values[index]).__name__}" if is_container(values[index]) else repr(values[index])
    )
    return TypeError(f"{name} holds {shown} at {place(*index)}. It must be a number.")


def _not_finite(name: str, fault: str, place: str) -> ValueError:
    gap = name == "X" and fault in ("NaN", "a missing value")
    filling = " jl.Encoded(model, impute=True) fills missing values in." * gap
    return ValueError(
        f"{name} holds {fault} at {place}. Replace the value or drop the row.{filling}"
    )
