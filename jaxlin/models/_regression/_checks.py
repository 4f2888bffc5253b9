"""Refusing what is no family, and a family that cannot work."""

import functools
import inspect
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from jaxlin import families
from jaxlin._data.data import Data
from jaxlin._data.precision import float_dtype
from jaxlin._data.ranges import NOT_NEGATIVE, Range
from jaxlin._engine.traits import customises
from jaxlin._glm.family_loss import built_in
from jaxlin.families import Family


def check_is_family(family: Any) -> None:
    if isinstance(family, Family):
        return
    kind = family if inspect.isclass(family) else type(family)
    name = (family if isinstance(family, str) else kind.__name__).replace("_", "").lower()
    known = [each for each in families.__all__ if each != "Family"]
    meant = [f"jl.families.{each}()" for each in known if each.lower() == name]
    if issubclass(kind, Family) and not meant:
        meant = [f"{kind.__name__}()"]
    remedy = f"Pass {meant[0]}." if meant else f"jl.families has {', '.join(known)}."
    raise TypeError(f"family must be an instance of jl.Family, not {family!r}. {remedy}")


def check_family(family: Family, data: Data) -> None:
    """Its settings, the shapes that a user's methods give, and the number of classes."""
    for name, allowed in _ranges(family).items():
        allowed.check_scalar(name, getattr(family, name))
    if built_in(family) is None:
        _check_shapes(family, len(data.weights))
    if data.n_classes not in (None, 2):
        raise ValueError(
            f"{type(family).__name__} defines log_proba, which is for two classes, and y has "
            f"{data.n_classes}. Put jl.OneVsRest around the GLM."
        )


def accepts(family: Family, y: Array) -> Bool[Array, ""]:
    """Whether its settings are in range, and it takes these responses."""
    checks = [allowed.holds(getattr(family, name)) for name, allowed in _ranges(family).items()]
    if (known := built_in(family)) is not None:
        checks.append(jnp.all(known._support.holds(y)))
    return jnp.all(jnp.array(checks, bool))


def advice_on_promises(family: Family) -> str | None:
    """Why a user's family gives `INVALID_INPUT`. Concrete input has passed all other checks."""
    name, states_rate = type(family).__name__, family.curvature_rate is not None
    if built_in(family) is not None and not customises(family, "curvature_rate"):
        return None
    too_fast = ", or its curvature changes faster than its `curvature_rate` says" * states_rate
    return (
        f"{name}.log_likelihood is not concave in `eta` at these rows{too_fast}. A `Family` must "
        "be concave, so write any other likelihood, such as Student's t, as a `jl.Model`"
        + ". If it is concave, raise `curvature_rate`, or leave it out"
        * states_rate
    )


def _ranges(family: Family) -> dict[str, Range]:
    rate = {} if family.curvature_rate is None else {"curvature_rate": NOT_NEGATIVE}
    return family._ranges | rate


def _call(method: str, family: Family, *arguments: Array) -> Array:
    return getattr(family, method)(*arguments)


def _check_shapes(family: Family, n_rows: int) -> None:
    leaves, structure = jax.tree.flatten(family)
    types = tuple((np.shape(leaf), jnp.result_type(leaf)) for leaf in leaves)
    _check_shapes_of(structure, types, n_rows, float_dtype())


@functools.lru_cache  # tracing would be a good part of a warm call
def _check_shapes_of(structure: Any, types: tuple[Any, ...], n_rows: int, dtype: Any) -> None:
    family = jax.tree.unflatten(structure, [jax.ShapeDtypeStruct(*each) for each in types])
    # Not as many as the rows, so that a field with a value for each row is found out.
    eta = jax.ShapeDtypeStruct((n_rows + 2,), dtype)
    y = jax.ShapeDtypeStruct(eta.shape, np.int32 if family._defines("log_proba") else eta.dtype)
    calls = {
        "log_likelihood": ((eta, y), ()),
        "deviance": ((eta, y), ()),
        "mean": ((eta,), ()),
        "log_proba": ((eta,), (2,)),
    }
    for method, (arguments, axes) in calls.items():
        if method != "log_likelihood" and not family._defines(method):
            continue
        name = f"{type(family).__name__}.{method}"
        try:
            shape = jax.eval_shape(functools.partial(_call, method), family, *arguments).shape
        except (TypeError, ValueError) as error:
            error.add_note(
                f"{name} must use jax.numpy, and take vectors of any length: it is given parts of "
                "the rows. What differs by row belongs in y, weights or offset."
            )
            raise
        if shape != (wanted := (*eta.shape, *axes)):
            raise ValueError(
                f"{name} must treat each row by itself. For {eta.shape[0]} rows it gave shape "
                f"{shape}, in place of {wanted}."
            )
