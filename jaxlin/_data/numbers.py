"""From whatever holds numbers to arrays of finite floats."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import narwhals.stable.v2 as nw
import numpy as np

from jaxlin._data.precision import float_dtype
from jaxlin._data.status import PrecisionWarning, warn
from jaxlin._run.tracing import is_traced

BEYOND_NUMPY = nw.Int128, nw.UInt128


def as_array(values: Any, name: str) -> Any:
    """A NumPy array, or a JAX array if `values` is traced. Masked cells become NaN."""
    if isinstance(values, jax.core.Tracer):
        return values
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        return np.ma.filled(values.astype(object), np.nan)
    try:
        array = np.asarray(values)
    except jax.errors.TracerArrayConversionError:
        return jnp.asarray(values)
    except ValueError as error:
        raise ValueError(f"{name} has rows of different lengths.") from error
    if array.ndim == 0 and array.dtype == object and values is not None:
        raise TypeError(
            f"{name} is a {type(values).__name__}. Pass an array or an eager frame, by collect()."
        )
    return array


def as_narwhals(values: Any) -> Any:
    """A frame or a series of any library in one form, and anything else as it is."""
    if isinstance(values, np.ndarray | jax.Array):
        return values  # narwhals takes longer to say so than a small fit takes
    return nw.from_native(values, eager_only=True, allow_series=True, pass_through=True)


def as_vector(values: Any, name: str, n_rows: int | None) -> Any:
    """One value for each row, from a flat sequence or a single column."""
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
    vector = as_array(values, name)
    if vector.dtype.kind == "T" or (vector.dtype.kind in "US" and vector is not values):
        vector = np.asarray(values, dtype=object)  # NumPy would spell a NaN among text as "nan"
    if vector.ndim == 2 and vector.shape[1] == 1:
        vector = vector[:, 0]
    if vector.ndim != 1:
        raise ValueError(f"{name} must hold one value per row, but has shape {vector.shape}.")
    if n_rows is not None and len(vector) != n_rows:
        raise ValueError(f"{name} has {len(vector)} rows, but X has {n_rows}. They must be equal.")
    return vector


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
            elif isinstance(value, str | bytes | complex) or not hasattr(value, "__float__"):
                raise TypeError(f"{name} holds {value!r} at {place(*index)}. It must be a number.")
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
    return value is None or not ((same := value == value) is True or same is np.True_)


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
    filling = " jl.Encoded(model, impute=True) fills gaps from the training rows." * gap
    return ValueError(
        f"{name} holds {fault} at {place}. Replace the value or drop the row.{filling}"
    )
